"""Damaged ONNX models. Each is refused with a `pt.Error`, or runs as on the reference back end."""

import random
import traceback
from collections import Counter
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import partita as pt
from partita import trees
from tests.fuzz import guards
from tests.fuzz.campaign import Sandbox

# Large ones are beyond any memory, as a model may rightly take long over a billion elements.
NUMBERS = [0, 0, 1, 1, -1, -1, 2, -2, 3, 4, 5, 7, -9, 33, 2**45, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.3, 3.0, 1e-30, 1e30, float("inf"), float("nan")]
_HEADING = '<ir_version: 10, opset_import: ["": 18]> '


@cache
def originals():
    texts = Path(__file__).with_name("onnx_models.txt").read_text().split("\n\n")
    return [onnx.parser.parse_model(_HEADING + text) for text in texts]


def _fields(message):
    for field, value in message.ListFields():
        yield message, field, value
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from _fields(inner)


def _another(rng, field, fields):
    if field.cpp_type == field.CPPTYPE_STRING:
        alike = [[*v] if f.is_repeated else [v] for _, f, v in fields if f == field]
        if field.name == "op_type" and rng.random() < 0.7:
            return rng.choice(onnx.defs.get_all_schemas()).name
        return rng.choice([*rng.choice(alike), *rng.choice(alike), type(alike[0][0])()])
    if field.cpp_type == field.CPPTYPE_FLOAT:
        return rng.choice(FLOATS)
    is_long = field.cpp_type == field.CPPTYPE_INT64 and field.name != "version"
    return rng.choice(NUMBERS) if is_long else rng.randrange(26)


def _mutate(rng, model):
    fields = list(_fields(model))
    # Numbers get past the checks of a model's form, and so reach the most code.
    weights = [6 if f.name in ("i", "ints", "int64_data", "dim_value") else 1 for _, f, _ in fields]
    ((message, field, value),) = rng.choices(fields, weights)
    if field.is_repeated and (field.message_type or rng.random() < 0.2):
        place = rng.randrange(len(value))
        rng.choice([lambda: value.pop(place), lambda: value.append(value[place])])()
    elif field.is_repeated:
        value[rng.randrange(len(value))] = _another(rng, field, fields)
    elif field.message_type or field.enum_type:
        message.ClearField(field.name)
    else:
        setattr(message, field.name, _another(rng, field, fields))


def mutant(seed):
    rng, model = random.Random(seed), onnx.ModelProto()
    model.CopyFrom(rng.choice(originals()))
    for _ in range(rng.choice([1, 1, 2, 3])):
        _mutate(rng, model)
    return model


def inputs_for(model, length):
    """Of the declared types, as far as those are small. Floats are exact in any type."""
    rng, arrays = np.random.default_rng(length), {}
    for value in model.graph.input:
        kind = value.type.tensor_type
        shape = [d.dim_value % 50 if d.HasField("dim_value") else length for d in kind.shape.dim]
        known = kind.elem_type in onnx.helper.get_all_tensor_dtypes()
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type if known else 1)
        values = (
            rng.integers(-4, 5, shape) / 4 if dtype.kind == "f" else rng.integers(2, size=shape)
        )
        arrays[value.name] = np.asarray(values).astype(dtype)
    return arrays


def _or_refusal(function, /, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except pt.Error as error:
        return error


def outcome(model):
    with guards.guarding():
        compiled = _or_refusal(pt.compile, model.SerializeToString(), threads=1)
        if isinstance(compiled, pt.Error):
            return "refused by compile"
        reference, verdict = pt.compile(model, device="reference"), "refused by each call"
        for length in (3, 0, 2):
            arrays = inputs_for(model, length)
            actual = _or_refusal(compiled, **arrays)
            if isinstance(actual, pt.AllocationError | pt.LimitError):
                continue
            wanted = _or_refusal(reference, **arrays)
            assert isinstance(actual, pt.Error) == isinstance(wanted, pt.Error), (actual, wanted)
            if not isinstance(actual, pt.Error):
                verdict = "ran"
                for ours, theirs in zip(trees.leaves(actual), trees.leaves(wanted), strict=True):
                    tolerance = 1e-3 if ours.itemsize > 2 else 5e-2
                    np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)
    return verdict


def _attempt(seed):
    try:
        return outcome(mutant(seed)), ""
    except Exception:
        return "failures", traceback.format_exc(-3)


def campaign(seeds):
    totals = Counter(failures=0)
    with Sandbox() as sandbox:
        for seed in seeds:
            try:
                verdict, detail = sandbox.run(_attempt, seed)
            except BrokenProcessPool:
                verdict, detail = "failures", "crashes or hangs"
            totals[verdict] += 1
            if detail:
                print(
                    f"# seed {seed}: {detail}\n{onnx.printer.to_text(mutant(seed))}\n", flush=True
                )
    return totals
