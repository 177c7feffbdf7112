"""Turns a join of many pieces, each computed in the same way, into one computation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, groupby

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
from partita.passes.likeness import Pieces, UnlikeError, like_runs, operands_of, same
from partita.passes.looping import as_loop
from partita.passes.strands import Strand, follow, restricted
from partita.sym import Size, total

MIN_ROLLED = 48
"""Fewer pieces than this are left to the lowering, which makes one kernel of them."""


def roll_pieces(builder: Builder, node: Node) -> Node | None:
    assert isinstance(node.op, Concat)
    if len(node.operands) < MIN_ROLLED:
        return None
    dim, pieces = node.op.dim, list[Node]()

    def attempt(way: Callable[[Builder, Pieces, int], Node], run: Pieces) -> Pieces:
        try:
            return (way(builder, run, dim),) if len(run) >= MIN_ROLLED else run
        except UnlikeError:
            return run

    for run in like_runs(node.operands):
        groups = groupby(attempt(_as_whole, run), builder.type_of)
        left = [piece for _, equal in groups for piece in attempt(_as_batch, tuple(equal))]
        pieces += [piece for rest in like_runs(left) for piece in attempt(as_loop, rest)]
    return builder.emit(node.op, *pieces) if len(pieces) < len(node.operands) else None


def _as_whole(builder: Builder, last: Pieces, dim: int) -> Node:
    """For work that treats each position of the joined axis alone: do it on the uncut tensor."""
    lengths = [piece.shape[dim] for piece in last]
    starts, whole = list(accumulate(lengths[:-1], initial=0)), total(lengths)

    @cache
    def joined(pieces: Pieces, strand: Strand | None) -> Node:
        if strand is None:
            return same(pieces)
        if strand.outer == 1 and len(mended := mend(builder, pieces, strand.dim)) == 1:
            return mended[0]
        strands = same([follow(p, strand, n) for p, n in zip(pieces, lengths, strict=True)])
        if strands is None:
            raise UnlikeError
        op = same(restricted(p, strand, -at, whole) for p, at in zip(pieces, starts, strict=True))
        with builder.at(pieces[0].origin):
            return builder.emit(op, *map(joined, operands_of(pieces), strands))

    return joined(last, Strand(dim))


def _as_batch(builder: Builder, last: Pieces, dim: int) -> Node:
    """For equal pieces: do the work once, with the pieces along a new first axis."""
    count, emit = len(last), builder.emit

    @cache
    def stacked(pieces: Pieces) -> Node:
        first, shape = pieces[0], same([builder.type_of(piece).shape for piece in pieces])
        ops = [map_sizes(piece.op, builder.facts.simplify) for piece in pieces]
        operands = operands_of(pieces)
        is_shared = [len(set(nodes)) == 1 for nodes in operands]
        if len(shape) >= limits.MAX_RANK - 1:
            raise UnlikeError
        if len(set(pieces)) == 1:
            return emit(Expand((count, *shape)), emit(Reshape((1, *shape)), first))
        if isinstance(first.op, Constant):
            return builder.constant(np.stack([op.compute() for op in ops]))
        if isinstance(first.op, Narrow) and is_shared[0]:
            return _windows(builder, first.operands[0], ops)
        op = same(ops)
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
    raise UnlikeError


def _windows(builder: Builder, source: Node, ops: Sequence[Op]) -> Node:
    """Evenly spaced ranges of `source`, along a new first axis."""
    cuts = [op for op in ops if isinstance(op, Narrow)]
    stride: Size = cuts[1].start - cuts[0].start
    cut = same([replace(cut, start=cut.start - n * stride) for n, cut in enumerate(cuts)])
    dim, count, shape = cut.dim, len(cuts), source.shape
    if stride == cut.length * cut.step:
        source = builder.emit(replace(cut, length=count * cut.length), source)
        source = builder.emit(Reshape((*shape[:dim], count, cut.length, *shape[dim + 1 :])), source)
        return builder.emit(Permute((dim, *range(dim), *range(dim + 1, len(shape) + 1))), source)
    shape = (count, *replaced(shape, dim, cut.length))
    piece, *index = Remap.axes(shape)
    position = cut.start + piece * stride + index[dim] * cut.step
    return builder.emit(Remap(shape, replaced(tuple(index), dim, position)), source)
