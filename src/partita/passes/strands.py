"""Follows an axis from a result back to the operands, through operators that treat each of its
positions on their own. Along such an axis, cutting or joining commutes with the operator.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from partita.graph import Node, Op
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
    Gather,
    MatMul,
    Narrow,
    Permute,
    Reduce,
    Reshape,
    Scan,
)
from partita.ops.primitives.views import replaced
from partita.sym import Shape, Size, divide, product
from partita.sym.expr import terms_of


@dataclass(frozen=True)
class Strand:
    """An axis, or the middle factor of one that a reshape has made of (outer, strand, inner)."""

    dim: int
    outer: Size = 1
    inner: Size = 1

    def resized(self, shape: Shape, length: Size) -> Shape:
        return replaced(shape, self.dim, self.outer * length * self.inner)


def follow(node: Node, strand: Strand, length: Size) -> Sequence[Strand | None] | None:
    """Where a strand of `length` runs in each operand; None for one that is the same all along it.

    The whole answer is None if the operator mixes positions along the strand.
    """
    dim, count = strand.dim, len(node.operands)
    from_end = dim - len(node.shape)
    match node.op:
        case Elementwise() | Cast() | Bitcast():
            return [strand] * count
        case Reduce(_, dims) if dim not in dims:
            return [strand]
        case Scan(_, own) | Softmax(own) | Narrow(own) | Concat(own) if dim != own:
            return [strand] * count
        case Argsort() if from_end != -1:
            return [strand]
        case Gather():
            return [None, *[strand] * (count - 1)]
        case MatMul():
            return [None if from_end == -1 else strand, None if from_end == -2 else strand]
        case Convolution() if dim == 0:
            return [strand, None]
        case Attention() if from_end < -2:
            return [strand] * count
        case Attention() if from_end == -2 and strand == Strand(dim):
            return [strand, None, None, strand][:count]
        case Permute(order):
            return [replace(strand, dim=order[dim])]
        case Expand() if (own_size := node.operands[0].shape[dim]) in (node.shape[dim], 1):
            return [strand if own_size == node.shape[dim] else None]
        case Reshape():
            before = product(node.shape[:dim]) * strand.outer
            found = _find_strand(node.operands[0].shape, before, length)
            return None if found is None else [found]
    return None


def _find_strand(shape: Shape, before: Size, length: Size) -> Strand | None:
    for dim, size in enumerate(shape):
        if (outer := _exact_quotient(before, product(shape[:dim]))) is not None:
            if (inner := _exact_quotient(size, outer * length)) is not None:
                return Strand(dim, outer, inner)
    return None


def _exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    if divisor == 0:
        return None
    quotient, rest = divide(dividend, divisor)
    return quotient if rest == 0 and all(n > 0 for n in terms_of(quotient).values()) else None


def restricted(node: Node, strand: Strand, start: Size, length: Size) -> Op:
    """The operator that gives `length` positions from `start` on, from operands cut likewise."""
    match op := node.op:
        case Reshape() | Expand():
            return replace(op, shape=strand.resized(node.shape, length))
        case Attention() if op.diagonal is not None and strand.dim == len(node.shape) - 2:
            return replace(op, diagonal=op.diagonal + start)
    return op
