"""The caller's arrays as tensors on a GPU, and back, without copies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

import array_api_compat
import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from partita.arrays import Arrays, is_on_gpu, to_host, to_torch
from partita.backends.cuda import gpus
from partita.backends.cuda.kernels import ALIGNMENT
from partita.dtypes import BY_NAME, Array, as_dtype
from partita.errors import ArgumentError

TORCH_TYPES = {dtype: getattr(torch, name) for name, dtype in BY_NAME.items()}


class OnDevice:
    """A tensor, with as much of NumPy's interface as `Arrays` asks for."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self.dtype = tensor, as_dtype(tensor.dtype)
        self.shape, self.ndim = tuple(tensor.shape), tensor.ndim
        self.tolist, self.item = tensor.tolist, tensor.item

    def __getitem__(self, key: Any) -> OnDevice:
        return OnDevice(self.tensor[key])

    def transpose(self, order: Sequence[int]) -> OnDevice:
        return OnDevice(self.tensor.permute(tuple(order)))

    def reshape(self, shape: Sequence[int]) -> OnDevice:
        return OnDevice(self.tensor.reshape(shape))

    def __int__(self) -> int:
        return int(self.tensor)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(to_host(self.tensor), dtype, copy=copy or None)


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """As kernels read it: row-major and aligned. Any other is copied on the device."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.is_contiguous() and not tensor.data_ptr() % ALIGNMENT and not tensor.is_neg():
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def uploaded(array: Array, device: torch.device) -> torch.Tensor:
    plain = array.view(as_dtype(array.dtype))  # NumPy has two uint64s, and PyTorch takes one.
    return dense(to_torch(plain).to(device))


def _is_ours(value: Any) -> bool:
    if not gpus.is_interpreted():
        return is_on_gpu(value)
    if isinstance(value, torch.Tensor):
        return value.is_cpu
    return not isinstance(value, np.ndarray) and hasattr(type(value), "__dlpack__")


def _is_reversed(array: Any) -> bool:
    """PyTorch has no negative strides."""
    return min(getattr(array, "strides", None) or (0,)) < 0


def _span(tensor: torch.Tensor) -> range:
    """The addresses from its first element to the end of its last."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    count = last + 1 if tensor.numel() else 0
    return range(tensor.data_ptr(), tensor.data_ptr() + count * tensor.element_size())


class Tensors(Arrays):
    """Arrays in host memory stay NumPy's. The executable copies those that its kernels read."""

    def take(self, value: Any) -> Array:
        if not _is_ours(value):
            return super().take(value)
        if not isinstance(value, torch.Tensor):
            try:
                value = from_dlpack(value.copy() if _is_reversed(value) else value)
            except BufferError as error:  # Such as for CUDA's managed memory.
                raise ArgumentError(f"PyTorch cannot share this array: {error}") from None
        if type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            kind = type(value).__name__  # Its address is not that of its elements, and may be 0.
            raise ArgumentError(f"expected a dense tensor, but this one is a {kind}")
        if value.layout is not torch.strided or value.is_nested:
            raise ArgumentError(f"expected a dense tensor, but this one is {value.layout}")
        return cast(Array, OnDevice(value.detach()))

    def giver(self, given: Sequence[Any]) -> Callable[[Array], Any]:
        on_host = super().giver(given)
        if (first := next(filter(_is_ours, given), None)) is None:
            return on_host
        library = (
            None if isinstance(first, torch.Tensor) else array_api_compat.array_namespace(first)
        )

        def give(array: Any) -> Any:
            if not isinstance(array, OnDevice):
                return on_host(array)
            if library is None:
                return array.tensor
            # The other library's allocator knows nothing of this stream, and may reuse an input.
            gpus.at(array.tensor.device).wait()
            is_shared = array_api_compat.is_writeable_array(first)  # JAX takes only dense ones.
            return library.from_dlpack(array.tensor if is_shared else array.tensor.contiguous())

        return give

    def adapted(self, shortcut: Callable[..., Any], given: Sequence[Any]) -> Callable[..., Any]:
        return shortcut  # It takes tensors as they are.

    def overlap(self, first: Any, second: Any) -> bool:
        """On a GPU, tensors whose elements lie between each other's are taken to overlap."""
        own = [_span(x.tensor) for x in (first, second) if isinstance(x, OnDevice)]
        if len(own) == 2:
            return max(span.start for span in own) < min(span.stop for span in own)
        return not own and super().overlap(first, second)

    def write(self, given: Any, array: Any, contents: Any) -> None:
        if not isinstance(array, OnDevice):
            return super().write(given, array, np.asarray(contents))
        is_foreign = not isinstance(given, torch.Tensor)
        if is_foreign and (_is_reversed(given) or not array_api_compat.is_writeable_array(given)):
            raise ArgumentError("the model changes an input in place, but that is read-only")
        array.tensor.copy_(contents.tensor)
        return gpus.at(array.tensor.device).wait() if is_foreign else None
