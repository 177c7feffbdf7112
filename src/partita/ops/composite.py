"""Operators that stay whole in the graph, so that a pass or a back end may take them whole."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from partita.dtypes import Array
from partita.graph import Builder, Node, Op, Origin
from partita.ops.tensor import Tensor


@dataclass(frozen=True)
class Composite(Op):
    """An operator that is defined by its decomposition. It still states its own type rule."""

    def decompose(self, *operands: Tensor) -> Tensor:
        raise NotImplementedError

    def expand(self, builder: Builder, operands: Sequence[Node]) -> Node:
        return self.decompose(*(Tensor(node, builder) for node in operands)).node

    def compute(self, *operands: Array) -> Array:
        builder = Builder(eager=True)
        with builder.at(Origin(self.name)):
            result = builder.value_of(self.expand(builder, list(map(builder.constant, operands))))
        assert result is not None
        return result
