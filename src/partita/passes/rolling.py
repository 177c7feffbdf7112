"""Turns a join of many pieces, each computed in the same way, into one computation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, groupby
from typing import TypeVar

import numpy as np

from partita import limits
from partita.graph import Builder, Constant, Node, Op, map_sizes
from partita.ops.nn.activations import Softmax
from partita.ops.nn.attention import Attention
from partita.ops.nn.convolution import Convolution
from partita.ops.primitives import (
    Argsort,
    Bitcast,
    Cast,
    Concat,
    Elementwise,
    Expand,
    MatMul,
    Narrow,
    Permute,
    Reduce,
    Remap,
    Reshape,
    Scan,
)
from partita.ops.primitives.views import replaced
from partita.passes.joins import mend
from partita.passes.strands import Strand, follow, restricted
from partita.sym import Size, total

T = TypeVar("T")
Pieces = tuple[Node, ...]

MIN_ROLLED = 48
"""Fewer pieces than this are left to the lowering, which makes one kernel of them."""

_MAX_DEPTH = 100


class _UnlikeError(Exception):
    """The pieces are not computed in one way."""


def roll_pieces(builder: Builder, node: Node) -> Node | None:
    assert isinstance(node.op, Concat)
    if len(node.operands) < MIN_ROLLED:
        return None
    dim, pieces = node.op.dim, list[Node]()
    for run in _like_runs(node.operands):
        if whole := _attempt(_as_whole, builder, run, dim):
            pieces.append(whole)
            continue
        for _, members in groupby(run, builder.type_of):
            equal = tuple(members)
            batch = _attempt(_as_batch, builder, equal, dim)
            pieces += [batch] if batch else equal
    return builder.emit(node.op, *pieces) if len(pieces) < len(node.operands) else None


def _attempt(
    way: Callable[[Builder, Pieces, int], Node], builder: Builder, pieces: Pieces, dim: int
) -> Node | None:
    try:
        return way(builder, pieces, dim) if len(pieces) >= MIN_ROLLED else None
    except _UnlikeError:
        return None


def _like_runs(pieces: Pieces) -> Iterator[Pieces]:
    """Runs of pieces that the same kinds of operator compute, whatever their sizes."""

    @cache
    def are_alike(left: Node, right: Node, depth: int) -> bool:
        if left is right or depth > _MAX_DEPTH:
            return left is right
        kinds = [(n.op.name, n.dtype, len(n.shape), len(n.operands)) for n in (left, right)]
        pairs = zip(left.operands, right.operands, strict=True)
        return kinds[0] == kinds[1] and all(are_alike(a, b, depth + 1) for a, b in pairs)

    start = 0
    for end in range(1, len(pieces) + 1):
        if end == len(pieces) or not are_alike(pieces[start], pieces[end], 0):
            yield pieces[start:end]
            start = end


def _same(items: Iterator[T] | Sequence[T]) -> T:
    first, *rest = items
    if any(item != first for item in rest):
        raise _UnlikeError
    return first


def _operands_of(pieces: Pieces) -> Iterator[Pieces]:
    return zip(*(piece.operands for piece in pieces), strict=True)


def _as_whole(builder: Builder, last: Pieces, dim: int) -> Node:
    """For work that treats each position of the joined axis alone: do it on the uncut tensor."""
    lengths = [piece.shape[dim] for piece in last]
    starts, whole = list(accumulate(lengths[:-1], initial=0)), total(lengths)

    @cache
    def joined(pieces: Pieces, strand: Strand | None) -> Node:
        if strand is None:
            return _same(pieces)
        if strand.outer == 1 and len(mended := mend(builder, pieces, strand.dim)) == 1:
            return mended[0]
        strands = _same([follow(p, strand, n) for p, n in zip(pieces, lengths, strict=True)])
        if strands is None:
            raise _UnlikeError
        op = _same(restricted(p, strand, -at, whole) for p, at in zip(pieces, starts, strict=True))
        with builder.at(pieces[0].origin):
            return builder.emit(op, *map(joined, _operands_of(pieces), strands))

    return joined(last, Strand(dim))


def _as_batch(builder: Builder, last: Pieces, dim: int) -> Node:
    """For equal pieces: do the work once, with the pieces along a new first axis."""
    count, emit = len(last), builder.emit

    @cache
    def stacked(pieces: Pieces) -> Node:
        first, shape = pieces[0], _same([builder.type_of(piece).shape for piece in pieces])
        ops = [map_sizes(piece.op, builder.facts.simplify) for piece in pieces]
        operands = list(_operands_of(pieces))
        is_shared = [len(set(nodes)) == 1 for nodes in operands]
        if len(shape) >= limits.MAX_RANK - 1:
            raise _UnlikeError
        if len(set(pieces)) == 1:
            return emit(Expand((count, *shape)), emit(Reshape((1, *shape)), first))
        if isinstance(first.op, Constant):
            return builder.constant(np.stack([op.compute() for op in ops]))
        if isinstance(first.op, Narrow) and is_shared[0]:
            return _windows(builder, first.operands[0], ops)
        op = _same(ops)
        if isinstance(op, MatMul | Convolution) and is_shared[1]:
            if isinstance(op, Convolution) or len(shape) == 2:  # The pieces are just more rows.
                rows, *rest = first.operands[0].shape
                left = emit(Reshape((count * rows, *rest)), stacked(operands[0]))
                return emit(Reshape((count, *shape)), emit(op, left, first.operands[1]))
        op = _with_batch_axis(op, count)
        with builder.at(first.origin):
            return emit(op, *map(stacked, operands))

    shape = last[0].shape
    order = (*range(1, dim + 1), 0, *range(dim + 1, len(shape) + 1))
    moved = emit(Permute(order), stacked(last))
    return emit(Reshape(replaced(shape, dim, count * shape[dim])), moved)


def _with_batch_axis(op: Op, count: int) -> Op:
    match op:
        case Elementwise() | Cast() | Bitcast() | MatMul() | Attention() | Argsort():
            return op
        case Reshape() | Expand():
            return replace(op, shape=(count, *op.shape))
        case Permute(order):
            return Permute((0, *(dim + 1 for dim in order)))
        case Reduce(combine, dims):
            return Reduce(combine, tuple(dim + 1 for dim in dims))
        case Scan() | Softmax() | Narrow() | Concat():
            return replace(op, dim=op.dim + 1)
    raise _UnlikeError


def _windows(builder: Builder, source: Node, ops: Sequence[Op]) -> Node:
    """Evenly spaced ranges of `source`, along a new first axis."""
    cuts = [op for op in ops if isinstance(op, Narrow)]
    stride: Size = cuts[1].start - cuts[0].start
    cut = _same([replace(cut, start=cut.start - n * stride) for n, cut in enumerate(cuts)])
    dim, count, shape = cut.dim, len(cuts), source.shape
    if stride == cut.length * cut.step:
        source = builder.emit(replace(cut, length=count * cut.length), source)
        source = builder.emit(Reshape((*shape[:dim], count, cut.length, *shape[dim + 1 :])), source)
        return builder.emit(Permute((dim, *range(dim), *range(dim + 1, len(shape) + 1))), source)
    shape = (count, *replaced(shape, dim, cut.length))
    piece, *index = Remap.axes(shape)
    position = cut.start + piece * stride + index[dim] * cut.step
    return builder.emit(Remap(shape, replaced(tuple(index), dim, position)), source)
