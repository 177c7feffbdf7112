"""The element types, and PyTorch's rules for mixing them."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from partita.errors import DTypeError

DType = np.dtype[Any]
Array = NDArray[Any]

BOOL: DType = np.dtype("bool")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
UINT8: DType = np.dtype("uint8")
UINT16: DType = np.dtype("uint16")
UINT32: DType = np.dtype("uint32")
FLOAT16: DType = np.dtype("float16")
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")

_INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
_FLOATS = [FLOAT16, BFLOAT16, FLOAT32, FLOAT64]
BY_NAME: dict[str, DType] = {dtype.name: dtype for dtype in (BOOL, *_INTEGERS, *_FLOATS)}
_CANONICAL = {dtype: dtype for dtype in BY_NAME.values()}


def as_dtype(spec: Any) -> DType:
    """The supported type that a name, a NumPy type or a PyTorch type stands for."""
    if isinstance(spec, np.dtype) and spec in _CANONICAL:
        return _CANONICAL[spec]
    name = str(spec).removeprefix("torch.")
    try:
        return BY_NAME[name if name in BY_NAME or spec is None else np.dtype(spec).name]
    except (KeyError, TypeError, ValueError, SyntaxError):  # NumPy parses text as Python.
        raise DTypeError(f"dtype {name} is not one of {', '.join(BY_NAME)}") from None


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def category(dtype: DType) -> int:
    """0 for bool, 1 for integers and 2 for floats: the order in which they promote."""
    return 2 if is_float(dtype) else int(is_integer(dtype))


def computed_in(dtype: DType) -> DType:
    """The type that arithmetic uses: 16-bit floats are only a way to store float32."""
    return FLOAT32 if dtype in (FLOAT16, BFLOAT16) else dtype


def promote(first: DType, second: DType) -> DType:
    if first == second or category(first) != category(second):
        return max(first, second, key=category)
    if is_float(first):
        return max(FLOAT32, first, second, key=lambda dtype: dtype.itemsize)
    common = np.promote_types(first, second)
    if not is_integer(common):
        raise DTypeError(f"no integer type holds both {first} and {second}; cast one with .to()")
    return as_dtype(common)


def extremes(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value, which are infinite for floats."""
    if is_float(dtype):
        return -np.inf, np.inf
    return (False, True) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
