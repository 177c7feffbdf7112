"""Files with a right checksum whose graphs would read or write outside their tensors."""

import dataclasses
import shutil

import numpy as np
import pytest

import partita as pt
from partita import saving
from tests.saving.samples import FILE, assert_same, edit, floats

VECTOR = pt.Spec(("n",))


@pytest.fixture
def edited(tmp_path, device):
    def load(function, inputs, change):
        pt.compile(function, inputs, device="reference").save(tmp_path / "m")
        edit(tmp_path / "m", change)
        return pt.load(tmp_path / "m", device=device)

    return load


def steps(program, op):
    for step in program["steps"]:
        yield from [step] * (step["op"] == op)
        for body in (step, step.get("if_true", {}), step.get("if_false", {})):
            yield from steps(body, op) if "steps" in body else ()


def first(program, op):
    return next(steps(program, op))


def drop_checks(program):
    program["steps"] = [step for step in program["steps"] if step["op"] != "check"]


def test_checks_that_a_file_drops_come_back(edited):
    def function(x, y):
        return pt.narrow(x, 0, 2, 5) + y.reshape(5)

    model = edited(function, [VECTOR, pt.Spec(("m",))], drop_checks)
    assert_same(model(floats(8), floats(5)), floats(8)[2:7] + floats(5))
    for x, y in [(floats(6), floats(5)), (floats(8), floats(4))]:
        with pytest.raises(pt.ShapeError):
            model(x, y)


def test_sizes_that_broadcast_are_checked_to_agree(edited):
    def only_the_size(program):
        drop_checks(program)
        (size,) = first(program, "expand")["shape"]
        program["steps"] = [{"op": "iota", "length": size, "operands": [], "gives": 9, "origin": 0}]
        program["results"] = [9]

    model = edited(lambda x, y: x + y, [VECTOR, pt.Spec(("m",))], only_the_size)
    assert_same(model(floats(1), floats(3)), np.arange(3))
    with pytest.raises(pt.ShapeError, match="equal or 1"):
        model(floats(2), floats(3))


def test_a_value_said_to_be_a_size_is_checked_not_to_be_negative(edited):
    def say_so(program):
        drop_checks(program)
        first(program, "read")["signed"] = False

    model = edited(lambda x, start: pt.narrow(x, 0, start, 1) * 2, [VECTOR, int], say_so)
    assert_same(model(floats(3), 1), floats(3)[1:2] * 2)
    with pytest.raises(pt.ShapeError, match="start is negative: -1000000"):
        model(floats(3), -1_000_000)


def test_a_remainder_by_zero_is_not_taken_to_be_small(edited):
    def start_at_remainder(program):
        n, m, k = program["symbols"]
        program["sizes"] |= {"q": ["floordiv", m, k], "r": ["sum", [1, m], [-1, k, "q"]]}
        program["sizes"] |= {"room": ["sum", [1, n], [-1, k]], "fits": [">=", "room"]}
        check = {**first(program, "check"), "condition": "fits"}
        drop_checks(program)
        program["steps"].insert(0, check)
        first(program, "narrow")["start"] = "r"

    inputs = [VECTOR, pt.Spec(("m",)), pt.Spec(("k",))]
    model = edited(lambda x, y, z: pt.narrow(x, 0, 0, 1) * 2, inputs, start_at_remainder)
    assert_same(model(floats(4), floats(7), floats(4)), floats(4)[3:] * 2)
    with pytest.raises(pt.ShapeError):
        model(floats(4), floats(100_000), floats(0))


def test_an_index_map_stays_inside_its_operand(edited):
    def shift(program):
        program["sizes"] |= {"a": ["axis", 0], "far": ["sum", [1000, "a"]]}
        first(program, "remap")["index"] = ["far"]

    x = floats(3)
    assert_same(edited(lambda x: x.flip(0) * 2, [VECTOR], shift)(x), x[[0, 2, 2]] * 2)


def _escape_from_loop(program):
    program["results"][0] = first(program, "loop")["results"][0]


def _index_outside_loop(program):
    program["output_symbols"][0][1] = first(program, "loop")["index"]


def _result_from_other_arm(program):
    branch = first(program, "branch")
    branch["if_false"]["results"] = branch["if_true"]["results"]


def _axis_as_size(program):
    first(program, "iota")["length"] = first(program, "remap")["index"][0]


def _unbound_symbol(program):
    program["sizes"]["free"] = ["symbol", "free"]
    program["symbols"].append("free")


def _growing_power(program):
    program["sizes"]["p0"] = ["sum", [1], *([1, name] for name in program["symbols"])]
    for n in range(40):
        program["sizes"][f"p{n + 1}"] = ["sum", [1, f"p{n}", f"p{n}"]]
    first(program, "iota")["length"] = "p40"


def _cycle(program):
    program["sizes"]["self"] = ["min", "self", 1]
    first(program, "iota")["length"] = "self"


def _with(op, /, **fields):
    return lambda program: first(program, op).update(fields)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (_escape_from_loop, "no value"),
        (_index_outside_loop, "used where it has no value"),
        (_result_from_other_arm, "no value"),
        (_axis_as_size, "outside the index"),
        (_unbound_symbol, "not an axis of any input"),
        (_growing_power, "too many factors"),
        (_cycle, "RecursionError"),
        (_with("iota", length=2**64 + 3), "does not fit in 64 bits"),
        (_with("permute", order=[0, 0]), "each axis"),
        (_with("reduce", combine="div"), "no choice 'div'"),
        (_with("cast", operands=[0, 0]), "2 operands"),
        (_with("bitcast", dtype="int64"), "bits of float32"),
        (_with("constant", tensor="other"), "no tensor"),
        (_with("softmax", op="eval"), "no op 'eval'"),
        (_with("check", message="{0.__class__}"), "does not fit its values"),
        (_with("check", error="__builtins__"), "no error"),
        (lambda program: program["parameters"][0]["shape"].append(-1), "out of range"),
        (lambda program: program.update(results=[]), "outputs do not match"),
        (lambda program: program.update(writes=[[1, 0]]), "cannot be changed"),
        (lambda program: program["interface"].update(has_seed=True), "do not match"),
    ],
)
def test_an_ill_formed_graph_is_refused_before_any_code_is_made(
    tmp_path, monkeypatch, change, cause
):
    shutil.copy(FILE, tmp_path / "m")
    edit(tmp_path / "m", change)
    monkeypatch.delattr("partita.pipeline.build")
    with pytest.raises(pt.FormatError, match=f"does not hold a valid model: .*{cause}"):
        pt.load(tmp_path / "m")


def lists(x):
    return pt.unbind(x), pt.split(x, 2).map(lambda piece: (piece * 2, piece.sum().item()))


@pytest.mark.parametrize(
    "change",
    [
        lambda cut, mapped: cut["partition"].update(step=2),
        lambda cut, mapped: cut["partition"].update(count=4),
        lambda cut, mapped: cut["partition"].update(count=-(2**70)),
        lambda cut, mapped: mapped["item"]["items"][1].update(position=0),
        lambda cut, mapped: mapped["item"].update(keys=["a"]),
        lambda cut, mapped: mapped.update(item=cut | {"dim": 5, "whole": mapped["item"]}),
        lambda cut, mapped: mapped.update(item=dict(mapped)),
        lambda cut, mapped: mapped.update(columns=[[2, 1], [2, 3]]),
    ],
)
def test_a_list_that_its_results_cannot_fill_is_an_error(edited, change):
    with pytest.raises(pt.Error):
        edited(lists, [VECTOR], lambda program: change(*program["output"]["items"]))(floats(3))


def test_an_output_does_not_take_a_divisor_to_be_other_than_zero(edited):
    def divide_by_length(program):
        ((n, _),) = program["output_symbols"]
        program["output_sizes"] |= {"q": ["floordiv", -1, n], "count": ["sum", [1, "q"], [2]]}
        program["output"]["count"] = "count"

    model = edited(lambda x: pt.split(x, 2).map(pt.abs), [VECTOR], divide_by_length)
    assert [len(model(floats(n))) for n in (3, 0)] == [1, 1]


def test_a_bool_that_is_neither_0_nor_1_is_refused(tmp_path):
    pt.compile(lambda: np.array([True, False]), [], device="reference").save(tmp_path / "m")
    tensors = {"t0": np.array([2, 0], np.uint8).view(bool)}
    saving.write(dataclasses.replace(saving.read(tmp_path / "m"), tensors=tensors), tmp_path / "m")
    with pytest.raises(pt.FormatError, match="neither 0 nor 1"):
        pt.load(tmp_path / "m")
