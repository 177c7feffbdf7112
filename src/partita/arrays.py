"""Callers' arrays as NumPy arrays, and back, without copies."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from partita.dtypes import BFLOAT16, Array, as_dtype
from partita.errors import ArgumentError

_DLPACK_GPUS = (2, 13)  # CUDA's device memory, and its managed memory.


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: object) -> bool:
    """Whether `value` is an array of any library. NumPy's scalars count as numbers."""
    return hasattr(type(value), "__array__") and not isinstance(value, np.generic)


def is_on_gpu(value: Any) -> bool:
    if is_torch(value):
        return bool(value.is_cuda)
    if isinstance(value, np.ndarray) or not hasattr(type(value), "__dlpack_device__"):
        return False
    try:
        return value.__dlpack_device__()[0] in _DLPACK_GPUS
    except BufferError:  # It is spread over several devices, and only NumPy can gather it.
        return False


def to_host(value: Any) -> Array:
    """As `to_numpy`, but a tensor on a GPU is copied from there. For weights, not for inputs."""
    return to_numpy(value.cpu() if is_torch(value) and value.is_cuda else value)


def to_numpy(value: Any) -> Array:
    if is_torch(value):
        return _from_torch(value)
    if "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray):  # Slow to import.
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
    except RuntimeError as error:  # As for a subclass that holds no memory of its own.
        kind = type(tensor).__name__
        raise ArgumentError(
            f"expected a dense tensor, but cannot read this {kind}: {error}"
        ) from None
    return array.view(BFLOAT16) if bits else array.view(as_dtype(array.dtype))


def to_torch(array: Array) -> Any:
    torch = sys.modules["torch"]
    if not array.flags.writeable or min(array.strides, default=0) < 0:
        array = array.copy()  # PyTorch has neither read-only tensors nor negative strides.
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class Arrays:
    """How a back end takes the caller's arrays, and gives results back. These are NumPy's.

    A back end's own arrays need `shape`, `ndim`, `dtype`, slices, `transpose`, `reshape`, `tolist`,
    `item` and `__array__`, all as in NumPy.
    """

    def take(self, value: Any) -> Array:
        return to_numpy(value)

    def giver(self, given: Sequence[Any]) -> Callable[[Array], Any]:
        """What turns an array into the kind that the caller has given."""
        return to_torch if any(map(is_torch, given)) else lambda array: array

    def adapted(self, shortcut: Callable[..., Any], given: Sequence[Any]) -> Callable[..., Any]:
        """An executable's shortcut, for arguments of the kind that the caller has given."""
        if not given or not all(is_torch(value) and value.is_cpu for value in given):
            return shortcut
        torch = sys.modules["torch"]
        view, from_numpy = torch.Tensor.numpy, torch.from_numpy

        def wrap(array: Array) -> Any:
            return to_torch(array) if array.dtype is BFLOAT16 else from_numpy(array)

        def on_tensors(*tensors: Any) -> Any:
            try:
                arrays = [*map(view, tensors)]
            except (TypeError, RuntimeError):  # PyTorch refuses whatever needs more care.
                return NotImplemented
            if type(results := shortcut(*arrays)) is tuple:
                return tuple(map(wrap, results))
            return results if results is NotImplemented else wrap(results)

        return on_tensors

    def overlap(self, first: Array, second: Array) -> bool:
        return np.shares_memory(first, second)

    def write(self, given: Any, array: Array, contents: Array) -> None:
        """Change an input in place, as the source program does."""
        target = given if isinstance(given, np.ndarray) else array
        if not target.flags.writeable:
            raise ArgumentError("the model changes an input in place, but that is read-only")
        target[...] = contents
