"""A size's value at many points at once."""

from __future__ import annotations

import math
from collections.abc import Mapping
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
)


def evaluate_on_arrays(size: Size, values: Mapping[Any, Any]) -> Any:
    """`size` with its variables given as NumPy arrays, which broadcast."""

    @cache
    def value(part: int | Symbolic) -> Any:
        match part:
            case Variable():
                return values[part]
            case Sum(items):
                return sum(scale * math.prod(map(value, atoms)) for atoms, scale in items)
            case FloorDiv(dividend, divisor):
                return value(dividend) // value(divisor)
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

    return value(size)
