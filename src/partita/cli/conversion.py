"""Numbers as people have them, in the type that a model takes."""

from __future__ import annotations

from typing import Any

import numpy as np

from partita.dtypes import BFLOAT16, FLOAT64, Array, DType, is_float
from partita.errors import DTypeError, ShapeError

_EXACT_IN_FLOAT64 = 2.0**53


def converted(name: str, value: Any, dtype: DType) -> Array:
    """An array, a number or nested lists. A float may be rounded, but no integer may change."""
    given = value if isinstance(value, np.ndarray) else _listed(name, value)
    if given.dtype == dtype:
        return given
    if given.dtype.kind not in "biufO" and given.dtype != BFLOAT16:
        raise DTypeError(f'input "{name}" takes {dtype}, but holds {given.dtype}')
    with np.errstate(all="ignore"):
        try:
            result = _cast(given, dtype)
        except (OverflowError, ValueError):  # From one of a list's Python numbers.
            result = np.vectorize(lambda number: _or_zero(number, dtype), [dtype])(given)
        changed = _differs(given, result)
        if is_float(dtype):
            changed &= ~(_are_floats(given) & (np.isfinite(result) | (given != given)))
    if changed.any():
        index = tuple(np.argwhere(changed)[0].tolist())
        place = f" at {list(index)}" if index else ""
        raise DTypeError(f'input "{name}" takes {dtype}, which cannot hold {given[index]}{place}')
    return result


def _listed(name: str, value: Any) -> Array:
    """As Python's numbers, since NumPy would round a large integer that stands beside a float."""
    array = np.array(value, object)
    for item in array.flat:
        if isinstance(item, list):
            raise ShapeError(f'input "{name}" has lists of different lengths; pad them to one')
        if not isinstance(item, int | float):
            raise DTypeError(f'input "{name}" must hold numbers, but has {item!r:.60}')
    return array


def _cast(array: Array, dtype: DType) -> Array:
    """bfloat16 takes a large Python int only by way of a float."""
    return (array.astype(FLOAT64) if dtype == BFLOAT16 else array).astype(dtype)


def _or_zero(number: float, dtype: DType) -> Any:
    try:
        return _cast(np.array(number, object), dtype)[()]
    except (OverflowError, ValueError):
        return 0


def _are_floats(given: Array) -> Any:
    if given.dtype == object:
        return np.vectorize(lambda number: isinstance(number, float), [bool])(given)
    return is_float(given.dtype)


def _differs(given: Array, result: Array) -> Array:
    """Exactly. Python compares any two numbers so, and float64 does unless an integer is huge."""
    is_huge = (
        a.dtype.kind in "iu" and (abs(a / 1) >= _EXACT_IN_FLOAT64).any() for a in (given, result)
    )
    exact = object if given.dtype == object or any(is_huge) else FLOAT64
    return np.array(given.astype(exact) != result.astype(exact), bool)
