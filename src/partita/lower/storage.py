"""Where a tensor's elements lie in a buffer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from partita.dtypes import Array, as_dtype
from partita.graph import TensorType
from partita.lower.hints import guess
from partita.lower.plan import Buffer, BufferKind
from partita.ops.primitives import Index
from partita.ops.primitives.views import matching_groups
from partita.sym import Facts, Shape, Size, total


@dataclass(frozen=True)
class Storage:
    buffer: Buffer
    offset: Size
    strides: Shape

    def at(self, index: Index) -> Size:
        steps = (i * stride for i, stride in zip(index, self.strides, strict=True))
        return total((self.offset, *steps))

    @property
    def order(self) -> list[int]:
        """The axes, from the one that varies slowest in memory."""
        return sorted(range(len(self.strides)), key=lambda dim: -guess(self.strides[dim]))

    def shifted(self, dim: int, start: Size) -> Storage:
        return Storage(self.buffer, self.offset + start * self.strides[dim], self.strides)

    def permuted(self, order: Sequence[int]) -> Storage:
        return Storage(self.buffer, self.offset, tuple(self.strides[dim] for dim in order))

    def reshaped(self, own: Shape, shape: Shape, facts: Facts) -> Storage | None:
        """The same elements under another shape, if strides can express that."""
        strides: list[Size] = [0] * len(shape)
        for own_dims, dims in matching_groups(own, shape):
            for outer, inner in pairwise(own_dims):
                if not facts.equal(self.strides[outer], self.strides[inner] * own[inner]):
                    return None
            stride = self.strides[own_dims[-1]] if own_dims else 1
            for dim in reversed(dims):
                strides[dim], stride = stride, stride * shape[dim]
        return Storage(self.buffer, self.offset, tuple(strides))


def dense_in(buffer: Buffer, shape: Shape, order: Sequence[int] | None = None) -> Storage:
    strides: list[Size] = [0] * len(shape)
    stride: Size = 1
    for dim in reversed(order or range(len(shape))):
        strides[dim], stride = stride, stride * shape[dim]
    return Storage(buffer, 0, tuple(strides))


def dense(kind: BufferKind, type: TensorType, order: Sequence[int] | None = None) -> Storage:
    """A new buffer that holds exactly one tensor, row-major unless `order` says otherwise."""
    return dense_in(Buffer(kind, type.dtype, type.numel), type.shape, order)


def constant_storage(array: Array) -> Storage:
    """A buffer for an array. One whose axes are only permuted, as in a transpose, is not copied."""
    order = sorted(range(array.ndim), key=lambda dim: -array.strides[dim])
    contents = np.require(array.transpose(order), requirements=["C", "A"]).reshape(-1)
    return dense_in(
        Buffer("constant", as_dtype(array.dtype), array.size, contents), array.shape, order
    )
