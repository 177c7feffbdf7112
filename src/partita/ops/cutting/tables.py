"""Partitions whose starts and lengths are tensors: for a packed batch, and for long lists."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from partita import sym
from partita.dtypes import INT64
from partita.graph import Builder
from partita.ops.arithmetic import clamp, where
from partita.ops.primitives import Concat, Narrow, Reshape
from partita.ops.promotion import as_tensor, cast
from partita.ops.reductions import cumsum, reduce
from partita.ops.tensor import Tensor
from partita.partition import Listed, Partition, Piece, rules
from partita.sym import Size

FEW = 16
"""Up to this many pieces are worth relating to one another by size arithmetic."""


@dataclass(frozen=True, eq=False)
class Table(Partition):
    """Pieces of an axis of length `total`."""

    count: Size
    starts: Tensor
    lengths: Tensor
    total: Size
    is_tiling: bool

    @property
    def tiles(self) -> bool:
        return self.is_tiling

    def piece(self, index: Size) -> Piece:
        return _entry(self.starts, index, "start"), _entry(self.lengths, index, "length")

    def pieces(self, count: int) -> list[Piece]:
        if self.is_tiling and 0 < count <= FEW:  # Lengths as differences add up to the total.
            later = (_entry(self.starts, index, "start") for index in range(1, count))
            return [(start, stop - start) for start, stop in pairwise([0, *later, self.total])]
        return [self._evidently_inside(*self.piece(index)) for index in range(count)]

    def _evidently_inside(self, start: Size, length: Size) -> Piece:
        """The same piece, in a form that needs no check. Each check would slow later proofs."""
        start = sym.minimum(start, self.total)
        return start, sym.minimum(length, self.total - start)


def _entry(vector: Tensor, index: Size, name: str) -> Size:
    entry = vector.apply(Narrow(0, index, 1)).apply(Reshape(()))
    return vector.builder.read(entry.node, name, signed=False)


def vector_of(sizes: Sequence[Size], builder: Builder) -> Tensor:
    if all(isinstance(size, int) for size in sizes):
        return Tensor(builder.constant(np.array(sizes, INT64)), builder)
    first, *rest = (as_tensor(size, builder).apply(Reshape((1,))) for size in sizes)
    return first.apply(Concat(0), *rest)


def tabulate(listed: Listed, length: Size, builder: Builder) -> Table:
    """The same pieces, in a form that a symbolic index can pick from."""
    starts, lengths = vector_of(listed.starts, builder), vector_of(listed.lengths, builder)
    return Table(listed.count, starts, lengths, length, listed.tiles)


def split_sizes(length: Size, sizes: Tensor, *, allow_rest: bool = True) -> Table:
    """`rules.split_sizes` for a vector of any length."""
    builder, (count,) = sizes.builder, sizes.sizes
    rules.require_few("split", count, builder)
    allow_rest &= sizes.dtype.kind == "i"  # The greatest uint64 would pass for -1.
    sizes = cast(sizes, INT64)

    def summed(values: Tensor) -> Tensor:
        return reduce("add", cast(values, INT64), None, False)

    given = summed(sizes)
    lengths = where(sizes == -1, length - given - 1, sizes) if allow_rest else sizes
    # Sizes within the axis cannot wrap around when they are added up.
    outside = builder.read(summed((lengths < 0) | (lengths > length)).node, "bad_sizes")
    found = builder.read(summed(lengths).node, "sum_of_sizes")
    got = "{} sizes that add up to {} ({} out of range)"
    message = rules.wrong_sizes(length, got, count, found, outside, allow_rest=allow_rest)
    builder.require(sym.all_of(sym.eq(outside, 0), sym.eq(found, length)), message)
    return Table(count, cumsum(lengths, 0) - lengths, lengths, length, is_tiling=True)


def split_at(length: Size, indices: Tensor) -> Table:
    """`rules.split_at` for a vector of any length."""
    builder, count = indices.builder, indices.sizes[0] + 1
    rules.require_few("tensor_split", count, builder)
    indices = cast(indices, INT64)
    inner = clamp(where(indices < 0, indices + length, indices), 0, length)
    starts = vector_of((0,), builder).apply(Concat(0), inner)
    stops = inner.apply(Concat(0), vector_of((length,), builder))
    return Table(count, starts, clamp(stops - starts, 0), length, is_tiling=False)
