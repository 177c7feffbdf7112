"""A size's value at many points at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cache, reduce
from typing import Any

import numpy as np

from partita.sym.algebra import RELATIONS
from partita.sym.expr import (
    Broadcast,
    Compare,
    Extremum,
    FloorDiv,
    Junction,
    Select,
    Size,
    Sum,
    Symbolic,
    Variable,
    numbers_in,
)


def evaluate_on_arrays(size: Size, values: Mapping[Any, Any]) -> Any:
    """`size` with its variables given as NumPy arrays, which broadcast."""
    if any(abs(number) >= 2**31 for number in numbers_in(size)):  # int64 could wrap.
        values = {variable: np.asarray(array, object) for variable, array in values.items()}

    @cache
    def value(part: int | Symbolic) -> Any:
        return values[part] if isinstance(part, Variable) else apply_to_arrays(part, value)

    return value(size)


def apply_to_arrays(part: int | Symbolic, value: Callable[[Any], Any]) -> Any:
    """The outermost operation of `part`, on the `value` of each thing that it is made of."""
    match part:
        case Sum(items):
            return sum(math.prod(map(value, atoms), start=scale) for atoms, scale in items)
        case FloorDiv(dividend, int(divisor)):
            return value(dividend) // divisor
        case FloorDiv(dividend, divisor):
            return value(dividend) // np.where(value(divisor) == 0, 1, value(divisor))
        case Extremum(kind, members):
            return reduce(np.minimum if kind == "min" else np.maximum, map(value, members))
        case Select(condition, if_true, if_false):
            return np.where(value(condition), value(if_true), value(if_false))
        case Broadcast(members):
            return reduce(lambda a, b: np.where(a == 1, b, a), map(value, members))
        case Compare(relation, operand):
            return RELATIONS[relation](value(operand), 0)
        case Junction(kind, conditions):
            return reduce(
                np.logical_and if kind == "and" else np.logical_or, map(value, conditions)
            )
    return part
