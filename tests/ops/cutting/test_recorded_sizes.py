"""Every row of the table of sizes that other libraries gave, eagerly and compiled."""

import json
from collections import defaultdict
from itertools import accumulate
from pathlib import Path

import numpy as np
import pytest

import partita as pt

ROWS = defaultdict(list)
for line in (Path(__file__).parents[2] / "data" / "partitions.jsonl").read_text().splitlines():
    row = json.loads(line)
    if not row["op"].startswith("onnx."):
        ROWS[row["op"]].append(row)


def cutter(op, argument):
    if op == "narrow":
        return lambda x: [pt.narrow(x, 0, *argument)]
    return pt.unbind if op == "unbind" else lambda x: getattr(pt, op)(x, argument)


def check(row, run):
    x = np.arange(row["length"])
    if row.get("error"):
        with pytest.raises(pt.ShapeError):
            run(x)
        return
    starts = row.get("starts", accumulate(row["sizes"], initial=0))
    expected = [
        list(range(start, start + n)) for start, n in zip(starts, row["sizes"], strict=False)
    ]
    assert [piece.reshape(-1).tolist() for piece in run(x)] == expected, row


def compiled(function, length, device):
    """The model, or for a program that is refused at once, a function that raises that error."""
    try:
        return pt.compile(function, [pt.Spec((length,), "int64")], device=device)
    except pt.ShapeError as error:
        refusal = error

    def refuse(x):
        raise refusal

    return refuse


@pytest.mark.parametrize("op", ROWS)
def test_eager_cuts_give_the_recorded_pieces(op):
    for row in ROWS[op]:
        check(row, cutter(op, row["arg"]))


@pytest.mark.slow
@pytest.mark.parametrize("op", ROWS)
def test_cuts_of_a_static_axis_give_the_recorded_pieces(op, device):
    for row in ROWS[op]:
        check(row, compiled(cutter(op, row["arg"]), row["length"], device))


@pytest.mark.parametrize("op", ROWS)
def test_one_compilation_for_a_dynamic_axis_gives_the_recorded_pieces(op, device):
    models = {}
    for row in ROWS[op]:
        key = repr(row["arg"])
        if key not in models:
            models[key] = compiled(cutter(op, row["arg"]), "n", device)
        check(row, models[key])


@pytest.mark.parametrize("op", ["chunk", "split", "split_even", "tensor_split", "narrow"])
def test_integer_arguments_give_the_recorded_pieces(op, device):
    model = pt.jit(lambda x, argument: cutter(op, argument)(x), device=device)
    for row in ROWS[op]:
        check(row, lambda x, row=row: model(x, row["arg"]))
    forms = {len(row["arg"]) if isinstance(row["arg"], list) else None for row in ROWS[op]}
    assert len(model.compilations) == len(forms)


@pytest.mark.parametrize("op", ["split", "tensor_split"])
def test_a_vector_of_any_length_gives_the_recorded_pieces(op, device):
    model = pt.jit(lambda x, vector: getattr(pt, op)(x, vector), device=device)
    for row in ROWS[op]:
        if isinstance(row["arg"], list):
            check(row, lambda x, row=row: model(x, np.array(row["arg"], np.int64)))
    assert len(model.compilations) == 1
