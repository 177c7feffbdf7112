import json
import zipfile

import pytest
import torch
from torch import nn
from torch.export import Dim

import partita as pt
from tests.frontends.pytorch.harness import Function, assert_as_eager, exported, randn


@pytest.mark.parametrize("strict", [False, True])
def test_the_users_own_branch_is_enforced(strict, device):
    def function(x):
        return x + 1 if x.size(0) % 3 == 0 and x.size(0) > 4 else x - 1

    model = pt.compile(exported(function, randn(6), strict=strict), device=device)
    assert_as_eager(model, function, randn(9))
    for n in (3, 7):
        with pytest.raises(pt.ShapeError, match=rf"\({n},\)"):
            model(randn(n))


def test_sizes_of_0_and_1_are_served_as_by_the_programs_module(device):
    program = exported(lambda x: x.squeeze(0) * 2, randn(4, 3))
    model = pt.compile(program, device=device)
    for n in (5, 1, 0):
        assert_as_eager(model, program.module(), randn(n, 3))


def test_declared_ranges_and_derived_sizes_are_enforced(device):
    n = Dim("n", min=3, max=9)
    module = Function(lambda x, y: x[::2] + y[1:])
    axes = (({0: 2 * n}, {0: n + 1}),)
    program = torch.export.export(module, (randn(8), randn(5)), dynamic_shapes=axes)
    model = pt.compile(program, device=device)
    assert_as_eager(model, module, randn(18), randn(10))
    for lengths in ((20, 11), (4, 3), (7, 5), (8, 2)):
        with pytest.raises(pt.ShapeError):
            model(*map(randn, lengths))


def test_the_declared_range_of_an_int_is_enforced(device):
    module, axes = Function(torch.add), ((None, Dim.DYNAMIC(min=4, max=9)),)
    program = torch.export.export(module, (randn(2), 7), dynamic_shapes=axes)
    model = pt.compile(program, device=device)
    assert_as_eager(model, module, randn(2), 9)
    for n in (3, 10):
        with pytest.raises(pt.ShapeError):
            model(randn(2), n)


def test_a_second_translation_has_the_weights_of_the_first(device):
    module = Function(lambda linear, x: linear(x).squeeze(0), nn.Linear(4, 4))
    program = torch.export.export(module, (randn(3, 4),), dynamic_shapes=(({0: Dim.AUTO},),))
    model, wanted = pt.compile(program, device=device), module(randn(1, 4))
    module.layers[0].weight.data = randn(4, 4)
    torch.testing.assert_close(model(randn(1, 4)), wanted)


class Keywords(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.register_buffer("shift", randn(4), persistent=False)

    def forward(self, x, parts, *, mode, count):
        y = self.linear(x) + self.shift + torch.tensor([1.0, 2, 3, 4])
        head = parts["a"] if parts["a"].size(0) > 2 else -parts["a"]
        return {"y": y.relu() if mode == "relu" else y, "sum": (head.sum() * count, None)}


@pytest.fixture(scope="module")
def program():
    axes = {"x": {0: Dim.AUTO}, "parts": {"a": {0: Dim.AUTO}}, "mode": None, "count": Dim.DYNAMIC}
    args, kwargs = (randn(3, 4), {"a": randn(5)}), {"mode": "relu", "count": 4}
    return torch.export.export(Keywords(), args, kwargs, dynamic_shapes=axes)


@pytest.fixture(scope="module")
def path(program, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.pt2"
    torch.export.save(program, path)
    return path


@pytest.mark.parametrize("form", ["program", "path"])
def test_nested_and_named_inputs_and_their_guards(form, program, request, device):
    model, module = pt.compile(request.getfixturevalue(form), device=device), program.module()
    assert_as_eager(model, module, randn(1, 4), {"a": randn(3)}, count=7, mode="relu")
    eager = Keywords()
    eager.load_state_dict(program.state_dict)
    assert_as_eager(model, eager, parts={"a": randn(9)}, x=randn(6, 4), count=2, mode="relu")
    with pytest.raises(pt.ShapeError, match=r"parts\['a'\]"):
        model(randn(1, 4), {"a": randn(2)}, count=7, mode="relu")
    with pytest.raises(pt.ArgumentError, match="exported with mode='relu', but got 'none'"):
        model(randn(1, 4), {"a": randn(3)}, count=7, mode="none")
    with pytest.raises(pt.ArgumentError, match='input "parts" is not nested'):
        model(randn(1, 4), [randn(3)], count=7, mode="relu")


def test_a_program_takes_no_inputs_option(program, device):
    with pytest.raises(pt.ArgumentError, match="leave out inputs="):
        pt.compile(program, inputs=[pt.Spec((3,))], device=device)


def test_a_decomposed_program(device):
    def function(norm, attention, convolution, x):
        x.mul_(2)
        return convolution(attention(norm(x)))

    layers = nn.LayerNorm(8), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    module = Function(function, *layers, nn.Sequential(nn.Conv1d(5, 4, 3), nn.BatchNorm1d(4)))
    program = torch.export.export(module, (randn(2, 5, 8),), dynamic_shapes=(({0: Dim.AUTO},),))
    model = pt.compile(program.run_decompositions(), device=device)
    assert_as_eager(model, module, randn(3, 5, 8))


def rewritten(path, target, name, change):
    """A copy of the archive in which `change` has edited one JSON file."""
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(target, "w") as copy:
        for entry in source.namelist():
            data = source.read(entry)
            if entry.endswith(name):
                data = change(data.decode(errors="replace"))
            if data is not None:
                copy.writestr(entry, data)
    return target


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"", "is empty"),
        (lambda data: b"some text", "not a .pt2 archive"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:00", "LFS pointer"),
        (lambda data: data.replace(randn(4).numpy().tobytes(), bytes(16)), "fails its checksum"),
    ],
)
def test_a_damaged_file_is_named_for_what_it_is(damage, cause, path, tmp_path, device):
    (tmp_path / "bad.pt2").write_bytes(damage(path.read_bytes()))
    with pytest.raises(pt.FormatError, match=f"bad.pt2.*{cause}"):
        pt.compile(tmp_path / "bad.pt2", device=device)


def test_a_missing_file_or_part_is_named(path, tmp_path, device):
    with pytest.raises(pt.FormatError, match=r"absent.pt2: No such file"):
        pt.compile(tmp_path / "absent.pt2", device=device)
    with pytest.raises(pt.FormatError, match="weight_0"):
        pt.compile(rewritten(path, tmp_path / "a.pt2", "weight_0", lambda _: None), device=device)
    torch.save({"weight": randn(2)}, tmp_path / "checkpoint.pt2")
    with pytest.raises(pt.FormatError, match="no exported program"):
        pt.compile(tmp_path / "checkpoint.pt2", device=device)


def test_pickled_weights_are_not_loaded(path, tmp_path, device):
    def pickled(text):
        return text.replace('"use_pickle": false', '"use_pickle": true')

    with pytest.raises(pt.UnsupportedError, match="is pickled"):
        pt.compile(rewritten(path, tmp_path / "a.pt2", "config.json", pickled), device=device)


def test_text_in_a_file_is_never_run(path, tmp_path, device):
    marker = tmp_path / "marker"
    code = f"open({str(marker)!r}, 'w')"

    def in_a_guard(text):
        return json.dumps({**json.loads(text), "guards_code": [code]})

    def in_a_size(text):
        return text.replace('"expr_str": "', f'"expr_str": "{code} and ', 1)

    with pytest.raises(pt.UnsupportedError, match="cannot read the condition"):
        pt.compile(rewritten(path, tmp_path / "a.pt2", "model.json", in_a_guard), device=device)
    with pytest.raises(pt.FormatError, match="not plain arithmetic"):
        pt.compile(rewritten(path, tmp_path / "b.pt2", "model.json", in_a_size), device=device)
    assert not marker.exists()
