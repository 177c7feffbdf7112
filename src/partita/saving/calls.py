"""A program's arguments and outputs in a file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from partita.dtypes import BY_NAME
from partita.errors import FormatError, UnsupportedError
from partita.partition import Balanced, Blocks, Listed, Partition
from partita.runtime import results
from partita.runtime.interface import Slot
from partita.saving.fields import (
    COUNT,
    FLAG,
    FLOAT,
    SHAPE,
    SIZE,
    SIZE_OR_CONDITION,
    Field,
    Records,
    SizeCoder,
    chosen,
    many,
    one_of,
)
from partita.saving.operators import OPERATORS


def _write_value(value: Any, sizes: SizeCoder) -> Any:
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return {"float": FLOAT.write(value, sizes)}
    if isinstance(value, Slot):
        return {"slot": value.value}
    if isinstance(value, tuple | list):
        return {"tuple" if isinstance(value, tuple) else "list": _VALUES.write(value, sizes)}
    if isinstance(value, dict):
        return {"dict": [_VALUES.write(pair, sizes) for pair in value.items()]}
    if isinstance(value, np.generic) and value.dtype.name in BY_NAME:
        return {"scalar": [value.dtype.name, _write_value(value.item(), sizes)]}
    raise UnsupportedError(
        f"it takes or gives {value!r:.60}, a {type(value).__name__}; a file holds only arrays, "
        "numbers, strings and None, in tuples, lists and dicts"
    )


def _read_value(value: Any, sizes: SizeCoder) -> Any:
    match value:
        case None | int() | str():
            return value
        case {"float": text}:
            return FLOAT.read(text, sizes)
        case {"slot": name}:
            return Slot(name)
        case {"tuple": items}:
            return _VALUES.read(items, sizes)
        case {"list": items}:
            return list(_VALUES.read(items, sizes))
        case {"dict": pairs}:
            return dict(many(_VALUES).read(pairs, sizes))
        case {"scalar": [dtype, number]}:
            return chosen(BY_NAME, dtype, "dtype").type(_read_value(number, sizes))
    raise FormatError(f"{value!r:.60} is not a value")


VALUE = Field(_write_value, _read_value)
"""A fixed Python value, or an argument with slots."""
_VALUES = many(VALUE)

_PARTITIONS = Records(
    "pieces",
    {
        "blocks": (Blocks, dict.fromkeys(("count", "step", "total", "when_empty"), SIZE)),
        "balanced": (Balanced, dict.fromkeys(("count", "step", "longer"), SIZE)),
        "listed": (Listed, {"starts": SHAPE, "lengths": SHAPE, "is_tiling": FLAG}),
    },
)

OUTPUT = Field(lambda *given: _OUTPUTS.write(*given), lambda *given: _OUTPUTS.read(*given))

_PARTITION = Field(
    lambda value, sizes: (
        _PARTITIONS.field if isinstance(value, Partition) else many(OUTPUT)
    ).write(value, sizes),
    lambda value, sizes: (_PARTITIONS.field if isinstance(value, dict) else many(OUTPUT)).read(
        value, sizes
    ),
)

_KINDS: Mapping[str, tuple[type, Mapping[str, Field]]] = {
    "array": (
        results.ArrayOutput,
        {"source": one_of("inputs", "results"), "position": COUNT, "views": many(OPERATORS.field)},
    ),
    "cut": (
        results.CutOutput,
        {"whole": OUTPUT, "dim": COUNT, "partition": _PARTITION, "drops_axis": FLAG},
    ),
    "mapped": (
        results.MappedOutput,
        {"count": SIZE, "columns": many(many(COUNT)), "item": OUTPUT},
    ),
    "size": (results.SizeOutput, {"value": SIZE_OR_CONDITION}),
    "number": (results.NumberOutput, {"position": COUNT}),
    "fixed": (results.FixedOutput, {"value": VALUE}),
    "container": (
        results.ContainerOutput,
        {"kind": one_of("tuple", "list", "dict"), "items": many(OUTPUT), "keys": _VALUES},
    ),
}
_OUTPUTS: Records = Records("output", _KINDS)
