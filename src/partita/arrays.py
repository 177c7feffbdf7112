"""Callers' arrays as NumPy arrays, and back, without copies."""

import sys
from typing import Any

import numpy as np

from partita.dtypes import BFLOAT16, Array, as_dtype
from partita.errors import ArgumentError


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: object) -> bool:
    """Whether `value` is an array of any library. NumPy's scalars count as numbers."""
    return hasattr(type(value), "__array__") and not isinstance(value, np.generic)


def to_numpy(value: Any) -> Array:
    if is_torch(value):
        return _from_torch(value)
    if isinstance(value, np.ma.MaskedArray):
        raise ArgumentError("a masked array would lose its mask; pass array.filled(value)")
    array = np.asarray(value)
    return array.astype(as_dtype(array.dtype), copy=False)


def _from_torch(tensor: Any) -> Array:
    torch = sys.modules["torch"]
    if not tensor.is_cpu or tensor.layout is not torch.strided:
        kind = f"{tensor.layout} on {tensor.device}"
        raise ArgumentError(f"expected a dense tensor on the CPU, but this one is {kind}")
    bits = tensor.dtype is torch.bfloat16
    try:
        array: Array = (tensor.detach().view(torch.int16) if bits else tensor).numpy(force=True)
    except TypeError:
        as_dtype(tensor.dtype)  # Names the type that NumPy lacks.
        raise
    return array.view(BFLOAT16) if bits else array.view(as_dtype(array.dtype))


def to_torch(array: Array) -> Any:
    torch = sys.modules["torch"]
    if not array.flags.writeable or min(array.strides, default=0) < 0:
        array = array.copy()  # PyTorch has neither read-only tensors nor negative strides.
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
