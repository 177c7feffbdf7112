"""Programs and sizes that reach each of the CPU's special schedules."""

import numpy as np
import pytest

import partita as pt
from partita.backends.cpu.cores import available_cores
from tests.ops.oracle import Input, agree, cases, constant, each


@pytest.mark.parametrize("dtype", ["float32", "uint8", "float16", "int64"])
def test_transposing_tiles(dtype):
    sizes = each("m n", (1, 1), (16, 16), (17, 33), (300, 5), (40, 270))
    agree(
        "cpu",
        lambda t, x, y: t.maximum(x.mT, y),
        [Input("2 m n", dtype), Input("n m", dtype)],
        sizes,
    )


@cases(
    {
        "steps": lambda t, x: x[:, ::2] * x[:, :1] + x[:, 1::3].sum(1, keepdim=True),
        "channels first": lambda t, x: x.mT * 2,
        "repeated": lambda t, x: t.repeat_interleave(x, 2, dim=0).flatten() + 1,
        "reflected": lambda t, x: t.pad(x.mT, (1, 1), mode="reflect"),
        "summed": lambda t, x: x.sum(1),
    }
)
def test_last_axes_too_short_for_a_vector(case):
    agree("cpu", case, ["n 3"], each("n", 2, 16, 31, 100))


@pytest.mark.parametrize("width", [8, 20, 128])
def test_short_rows_go_together(width):
    def function(t, x):
        return (
            t.layer_norm(x[..., 1:], (width,)).tanh(),
            t.softmax(x[..., :width], -1),
            x[..., 1:].amax(-1),
        )

    agree("cpu", function, [f"b n {width + 1}"], each("b n", (1, 1), (1, 4), (3, 17), (2, 500)))


def test_a_convolution_between_channels_first_tensors():
    dense, depthwise = constant(24, 20, 3, 3), constant(20, 1, 3, 3)

    def function(t, x):
        return t.conv2d(x, dense, padding=1), t.conv2d(x, depthwise, groups=20).relu()

    agree("cpu", function, ["b 20 h w"], each("b h w", (1, 3, 4), (2, 5, 37)))


def test_rows_of_taps_are_written_out():
    square, long = constant(20, 1, 7, 7), constant(20, 1, 15)

    def function(t, x):
        along = t.conv1d(x[:, :, 0], long, padding=7, groups=20)
        return t.conv2d(x, square, padding=3, groups=20), along, t.max_pool2d(x, 5, 1, 2)

    agree("cpu", function, ["b 20 h w"], each("b h w", (1, 1, 1), (2, 9, 37)))


def test_transposed_tiles_are_interleaved():
    weight = constant(8, 20, 4, 4)

    def function(t, x):
        return t.conv_transpose2d(x, weight, stride=2, padding=1)

    agree("cpu", function, ["b 8 h w"], each("b h w", (1, 1, 1), (2, 3, 37)))


def test_results_too_large_for_the_caches():
    model = pt.compile(lambda x: pt.cat([x[:, 5:], -x], 1), [pt.Spec(("m", "n"))])
    for shape in [(2500, 1029), (2501, 1000)]:
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        np.testing.assert_array_equal(model(x), np.concatenate([x[:, 5:], -x], 1))


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pod/app", {"pod/cpu.max": "50000 100000", "pod/app/cpu.max": "max 100000"}),
        (
            "3:cpu,cpuacct:/app",
            {"cpu,cpuacct/cpu.cfs_quota_us": "100000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
        ),
    ],
)
def test_the_default_threads_respect_quotas_and_affinity(tmp_path, monkeypatch, membership, files):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 3, 5}, raising=False)
    (tmp_path / "cgroup").write_text(membership + "\n")
    assert available_cores(tmp_path, tmp_path / "cgroup") == 3
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_cores(tmp_path, tmp_path / "cgroup") == 1


def test_short_rows_do_not_depend_on_the_number_of_threads():
    models = [
        pt.compile(lambda x: pt.softmax(x, 1), [pt.Spec(("n", 100))], threads=n) for n in (1, 3)
    ]
    for rows in range(200, 700, 7):
        x = np.random.default_rng(rows).standard_normal((rows, 100), np.float32)
        np.testing.assert_array_equal(*(model(x) for model in models))


def test_positions_that_wrap_round_a_dynamic_axis():
    sizes = each("m n", (1, 1), (2, 7), (3, 49), (2, 1000))
    agree("cpu", lambda t, x: t.tile(x, (2, 3))[:, 1::2] + 1, ["m n"], sizes)
