"""Closing a graph: from what traced code returned to a program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from partita import trees
from partita.errors import TraceError
from partita.graph import Builder, Node, Op, Parameter, sizes_in
from partita.ops.calling import admit, operating
from partita.ops.cutting.joins import join_in_loop
from partita.ops.cutting.sequence import Cut, Pieces
from partita.ops.cutting.tables import Table, vector_of
from partita.ops.primitives import Narrow, Permute, Reshape
from partita.ops.promotion import as_tensor
from partita.ops.tensor import Tensor
from partita.runtime.program import Program
from partita.runtime.results import (
    ArrayOutput,
    ContainerOutput,
    CutOutput,
    FixedOutput,
    MappedOutput,
    NumberOutput,
    Output,
    SizeOutput,
)
from partita.sym import Expr, Predicate, Symbol


class Outputs:
    """Collects a graph's results. With `share_inputs`, a view of an input is returned as a view."""

    def __init__(self, builder: Builder, *, share_inputs: bool) -> None:
        self._builder, self._share_inputs = builder, share_inputs
        self._results: list[Node] = []

    def describe(self, value: Any) -> Output:
        """How to rebuild `value`, which may nest tensors, sizes and constants, on each call."""
        value = admit(value, self._builder)
        if isinstance(value, Tensor):
            if value.is_number:
                return NumberOutput(self._result(value.node))
            return self._array(value.node)
        if isinstance(value, Expr | Predicate):
            return SizeOutput(value)
        if isinstance(value, Pieces):
            return self._cut(value) if isinstance(value, Cut) else self._mapped(value)
        if isinstance(value, dict):
            return ContainerOutput("dict", tuple(map(self.describe, value.values())), tuple(value))
        if isinstance(value, tuple | list):
            items, make = tuple(map(self.describe, value)), getattr(value, "_make", None)
            return ContainerOutput("list" if isinstance(value, list) else "tuple", items, make=make)
        if value is None or isinstance(value, int | float | str):
            return FixedOutput(value)
        raise TraceError(
            f"a compiled function cannot return a {type(value).__name__}; "
            "return tensors and numbers, in tuples, lists and dicts"
        )

    def _array(self, node: Node) -> ArrayOutput:
        base, views = node, list[Op]()
        while isinstance(base.op, Narrow | Permute | Reshape):
            views.insert(0, base.op)
            (base,) = base.operands
        if self._share_inputs and isinstance(base.op, Parameter):
            return ArrayOutput("inputs", self._builder.parameters.index(base), tuple(views))
        return ArrayOutput("results", self._result(node))

    def _cut(self, cut: Cut) -> CutOutput:
        partition: Any = cut.partition
        if isinstance(partition, Table):
            partition = self._array(partition.starts.node), self._array(partition.lengths.node)
        return CutOutput(self._array(cut.whole.node), cut.dim, partition, cut.drops_axis)

    def _mapped(self, pieces: Pieces) -> MappedOutput:
        builder, items = self._builder, list[Output]()

        def parts_of(piece: Any) -> list[tuple[Tensor, int]]:
            row = Outputs(builder, share_inputs=False)
            items.append(row.describe(trees.map_leaves(lambda x: _sizes_held(x, builder), piece)))
            parts = []
            for node in row._results:
                values = Tensor(node, builder).apply(Reshape((node.type.numel,)))
                shape = vector_of(node.shape, builder).apply(Reshape((1, len(node.shape))))
                parts += [(values, 0), (shape, 0)]
            return parts

        with operating("map", builder):
            positions = [self._result(tensor.node) for tensor in join_in_loop(pieces, parts_of)]
        columns = tuple(zip(positions[::2], positions[1::2], strict=True))
        return MappedOutput(pieces.count, columns, items[-1])

    def _result(self, node: Node) -> int:
        self._results.append(node)
        return len(self._results) - 1

    def finish(self, output: Output, writes: Sequence[tuple[int, Tensor]] = ()) -> Program:
        """`writes` pairs the position of each input that is changed with its new contents."""
        written = tuple((position, self._result(new.node)) for position, new in writes)
        variables = {v for size in sizes_in(output) for v in size.variables}
        symbols = sorted((v for v in variables if isinstance(v, Symbol)), key=lambda s: s.order)
        return Program(self._builder.finish(self._results, symbols), output, (*symbols,), written)


def _sizes_held(value: Any, builder: Builder) -> Any:
    """A size that differs between pieces leaves a loop as a tensor."""
    value = admit(value, builder)
    return as_tensor(value, builder) if isinstance(value, Expr | Predicate) else value


def finish(builder: Builder, value: Any, *, share_inputs: bool) -> Program:
    trees.require_shallow(value)
    outputs = Outputs(builder, share_inputs=share_inputs)
    return outputs.finish(outputs.describe(value))
