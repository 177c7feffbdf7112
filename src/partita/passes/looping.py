"""Like pieces that differ in length, or that have no batched form, as the iterations of a loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from partita.dtypes import INT64, Array
from partita.graph import Builder, Constant, Iteration, Node, Op, Part, SizeValue, loop
from partita.ops.primitives import Expand, Iota, Narrow, Reshape
from partita.ops.primitives.views import replaced
from partita.partition import rules
from partita.passes.likeness import Pieces, UnlikeError, operands_of, same
from partita.sym import Shape, Size, Symbol, divide, le, total


def as_loop(builder: Builder, pieces: Pieces, dim: int) -> Node:
    shape = replaced(pieces[0].shape, dim, total(piece.shape[dim] for piece in pieces))

    def body(index: Symbol, _: list[Node]) -> Iteration:
        return Iteration(parts=[Part(_Body(builder, index).node(pieces), dim, shape)])

    return loop(builder, len(pieces), [], body)[0]


class _Body:
    """Given one value for each piece, builds the value that belongs to the piece at `index`."""

    def __init__(self, builder: Builder, index: Symbol) -> None:
        self._builder, self._index = builder, index
        self._nodes: dict[Pieces, Node] = {}
        self._sizes: dict[Shape, Size] = {}

    def node(self, pieces: Pieces) -> Node:
        if len(set(pieces)) == 1:
            return pieces[0]
        if pieces not in self._nodes:
            operands = [self.node(nodes) for nodes in operands_of(pieces)]
            ops = [piece.op for piece in pieces]
            with self._builder.at(pieces[0].origin):
                if isinstance(ops[0], Constant):
                    same(piece.shape for piece in pieces)
                    self._nodes[pieces] = self._row(np.stack([op.compute() for op in ops]))
                else:
                    self._nodes[pieces] = self._builder.emit(self._op(ops), *operands)
        return self._nodes[pieces]

    def _op(self, ops: Sequence[Any]) -> Op:
        match first := ops[0]:
            case Narrow():
                same((op.dim, op.step) for op in ops)
                starts, lengths = tuple(op.start for op in ops), tuple(op.length for op in ops)
                self._note_if_balanced(starts, lengths)
                return replace(first, length=self._size(lengths), start=self._size(starts))
            case Reshape() | Expand():
                columns = zip(*(op.shape for op in ops), strict=True)
                return replace(first, shape=tuple(map(self._size, columns)))
            case Iota():
                return Iota(self._size(tuple(op.length for op in ops)))
            case SizeValue():
                return SizeValue(self._size(tuple(op.size for op in ops)))
        only: Op = same(ops)
        return only

    def _note_if_balanced(self, starts: Shape, lengths: Shape) -> None:
        """The pieces of `tensor_split` follow from the index, though not linearly."""
        facts = self._builder.facts
        if not facts.proves(le(lengths[0], lengths[-1] + 1)):
            return
        cut = rules.tensor_split(total(lengths), len(lengths), self._builder)
        for position, (start, length) in enumerate(zip(starts, lengths, strict=True)):
            if not facts.same_shape(cut.piece(position), (start - starts[0], length)):
                return
        offset, length = cut.piece(self._index)
        self._sizes.update({starts: starts[0] + offset, lengths: length})

    def _size(self, sizes: Shape) -> Size:
        if len(set(sizes)) == 1:
            return sizes[0]
        if sizes not in self._sizes:
            self._sizes[sizes] = self._derive(sizes)
        return self._sizes[sizes]

    def _derive(self, sizes: Shape) -> Size:
        """As a linear function of the index or of a size met before, or else from a table."""
        for basis, value in ((tuple(range(len(sizes))), self._index), *self._sizes.items()):
            other = next((n for n, size in enumerate(basis) if size != basis[0]), None)
            if other is not None:
                slope = divide(sizes[other] - sizes[0], basis[other] - basis[0])[0]
                rest = sizes[0] - slope * basis[0]
                if self._builder.facts.same_shape(tuple(slope * n + rest for n in basis), sizes):
                    return slope * value + rest
        if not all(isinstance(size, int) and 0 <= size < 2**62 for size in sizes):
            raise UnlikeError
        return self._builder.read(self._row(np.array(sizes, INT64)), "size", signed=False)

    def _row(self, table: Array) -> Node:
        row = self._builder.emit(Narrow(0, self._index, 1), self._builder.constant(table))
        return self._builder.emit(Reshape(table.shape[1:]), row)
