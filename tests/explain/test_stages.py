import re

import llvmlite.binding as llvm
import numpy as np
import pytest

import partita as pt
from tests.frontends.onnx.oracle import floats


def dumped(folder, function, *arrays):
    paths = pt.jit(function).explain(*arrays).dump(folder)
    assert paths == sorted(folder.iterdir())
    return {path.name.partition("-")[2]: path.read_text() for path in paths}


def test_every_stage_is_written_in_order(tmp_path):
    stages = dumped(tmp_path / "new", lambda x: pt.softmax(x, 1), floats(3, 5))
    assert list(stages)[:2] == ["source.txt", "simplify.txt"]
    assert "softmax(" in stages["source.txt"] and "softmax(" not in stages["decompose.txt"]
    modules = [text for name, text in stages.items() if name.endswith(".ll")]
    assert len(modules) >= 2
    for name in (name.removesuffix(".ll") for name in stages if name.endswith(".ll")):
        assert not llvm.parse_assembly(stages[f"{name}.ll"]).get_function(name).is_declaration
        assert f"{name}:" in stages[f"{name}.s"]


def test_a_kernel_reads_like_its_loops(tmp_path):
    model = pt.compile(lambda x: x[:, 2:] - x.sum(1, keepdim=True), inputs=[pt.Spec(("n", 8))])
    (plan,) = (path for path in model.explain().dump(tmp_path) if path.name.endswith("plan.txt"))
    nest = re.sub(r"(x\d) \+ (\d\*x0)", r"\2 + \1", plan.read_text().split("\n\n")[-1])
    assert nest.splitlines() == [
        "nest0:",
        "  for x0 < n, x1 < 6:",
        "    v0 = add over x2 < 8:",
        "      s2[8*x0 + x2]",
        "    s0[6*x0 + x1] = sub(s1[8*x0 + x1], v0)",
    ]


def test_every_kind_of_step_and_nest_has_a_text(tmp_path):
    def everything(x, lengths):
        pieces = pt.split(x, lengths).map(lambda piece: piece.cumsum(0))
        order = pt.cat(pieces).argsort(0)
        return pt.scaled_dot_product_attention(x, x, x).scatter(0, order, x)

    plan = dumped(tmp_path, everything, floats(4, 16), np.array([1, 3]))["plan.txt"]
    for word in ("check ", " = read ", "reserve:", "release ", ", until ", "running", "sort"):
        assert word in plan
    assert "attend" in plan and "update" in plan and " where " in plan
    assert "Term" not in plan and "dtype=" not in plan


def test_a_folder_that_cannot_be_written_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    model = pt.compile(lambda x: x + 1, [pt.Spec((1,))], device="reference")
    with pytest.raises(pt.FileError, match="cannot write to"):
        model.explain().dump(tmp_path / "file")
