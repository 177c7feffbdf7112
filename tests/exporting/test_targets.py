"""Libraries for other processors, under QEMU's emulation of them."""

import ml_dtypes
import numpy as np
import pytest

import partita as pt
from partita import trees
from partita.arrays import to_numpy, to_torch
from partita.backends.cpu.export.api import Outcome
from tests.exporting.harness import Caller, Failure
from tests.fuzz import oracle
from tests.fuzz.generator import generate
from tests.saving.samples import assert_same, floats

pytestmark = pytest.mark.slow

WIDE = floats(96, 200) / 8
EXACT_IN_16_BITS = [
    WIDE.astype(kind).astype(np.float32) for kind in (np.float16, ml_dtypes.bfloat16)
]
FILTERS, TABLE = floats(20, 6, 3, 3) / 8, floats(50, 33)


def products(x):
    gate, up = pt.chunk(x @ WIDE, 2, 1)
    return pt.silu(gate) * up, x.mT @ x / 16, [x @ weight for weight in EXACT_IN_16_BITS]


def attention(x):
    q, k, v = (part.reshape(-1, 2, 16).transpose(0, 1) for part in pt.chunk(x, 3, 1))
    mask = (x[:, 0] > -1)[None]
    attend = pt.scaled_dot_product_attention
    return attend(q, k, v, is_causal=True), attend(q, k, v, mask)


def reductions(x):
    sums = x.sum(0), x.mean(1), x.amax(1), x.argmax(1), x.cumsum(0), (x > 0).sum()
    return sums, pt.softmax(x, 0), pt.layer_norm(x, (96,)), pt.sort(x, dim=1)[1]


def functions(x):
    ints = (x * 100).to("int32")
    halves = [(x.to(kind) * 2).to("float32") for kind in ("float16", "bfloat16")]
    return (
        x.exp(),
        x.tanh(),
        pt.gelu(x),
        x.abs().log1p(),
        (x.to("float64") * 1e7).sin(),
        ints % 7,
        halves,
    )


def windows(x):
    image = x.reshape(-1, 6, 4, 4)
    return pt.conv2d(image, FILTERS, padding=1).relu(), pt.max_pool2d(image, 3, 2, 1)


def sizes_from_data(x):
    rows = (x[:, :5].abs() * 10).to("int64") % 50
    blocks = pt.split(x, 7).map(lambda block: block - block.mean(0))
    return x[x > 1], pt.embedding(rows, TABLE), pt.cat(blocks), x.flip(1)[:, ::3] + 1


@pytest.mark.parametrize(
    "function", [products, attention, reductions, functions, windows, sizes_from_data]
)
def test_aarch64_code_agrees_with_the_reference(tmp_path, function):
    model = pt.compile(function, [pt.Spec(("n", 96))], device="reference")
    calls = [[floats(n, 96)] for n in (0, 1, 3, 17, 150)]
    caller = Caller(model, tmp_path, "aarch64")
    for threads in (1, 4):
        for call, outputs in zip(calls, caller.run(calls, threads), strict=True):
            assert_same(outputs, list(trees.leaves(model(*call))), 1e-4)


def random_program_agrees(seed, folder, target):
    """How many of the program's calls could be compared."""
    program, compared = generate(seed), 0
    constants = program.tensors("constant", {})

    def function(*inputs):
        given = dict(zip(program.inputs, inputs, strict=True))
        return program.run(pt, {name: to_numpy(x) for name, x in constants.items()} | given)

    try:
        specs = program.specs
        caller = Caller(pt.compile(function, specs, device="reference"), folder, target)
    except (pt.ShapeError, pt.BoundsError, pt.DivisionError):  # It fails at every size.
        return 0
    for sizes in program.calls:
        values = program.tensors("input", sizes) | constants
        try:
            wanted = oracle.expected(program, values)
            if not isinstance(wanted, Exception):
                (outputs,) = caller.run([[to_numpy(values[name]) for name in program.inputs]], 3)
                if isinstance(outputs, Failure) and "out of" in outputs.message:
                    raise oracle.NoVerdictError  # For an empty result PyTorch ignores indices.
                assert not oracle.difference(program, values, wanted, [*map(to_torch, outputs)])
                compared += 1
        except oracle.NoVerdictError:
            continue
    return compared


def test_random_programs_for_aarch64_agree_with_pytorch(tmp_path):
    assert sum(random_program_agrees(seed, tmp_path, "aarch64") for seed in range(20)) > 40


@pytest.mark.parametrize(
    ("target", "enough", "too_old"),
    [
        ("x86-64", "qemu64", {}),
        ("x86-64-v2", "Nehalem", {"core2duo": "popcnt"}),
        (
            "x86-64-v3",
            "Haswell",
            {"SandyBridge": "avx2", "Haswell,-fma": "fma", "Haswell,-xsave": "xsave"},
        ),
        ("x86-64-v4", None, {"Haswell": "avx512bw", "qemu64": "popcnt"}),
    ],
)
def test_a_library_runs_on_its_level_and_refuses_to_load_below(tmp_path, target, enough, too_old):
    model, x = pt.compile(products, [pt.Spec(("n", 96))], device="reference"), floats(23, 96)
    caller = Caller(model, tmp_path, target)
    if enough:
        caller.prefix = ["qemu-x86_64", "-cpu", enough]
        assert_same(caller.run([[x]], 2), [list(trees.leaves(model(x)))], 1e-4)
    for processor, feature in too_old.items():
        caller.prefix = ["qemu-x86_64", "-cpu", processor]
        message = f"this library is for {target}, but this processor lacks {feature}"
        assert caller.run([]) == Failure(Outcome.WRONG_CPU, message)
