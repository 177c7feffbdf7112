"""Replaces the composites that a back end does not claim by their definitions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from partita.graph import Builder, Graph, Node, Op, Rule, rewrite
from partita.ops.composite import Composite


def decompose(graph: Graph, claims: Callable[[Node], bool], rules: Sequence[Rule] = ()) -> Graph:
    def expand(builder: Builder, op: Op, operands: Sequence[Node]) -> Node | None:
        if not isinstance(op, Composite):
            return None
        whole = builder.emit(op, *operands)
        return whole if whole.op != op or claims(whole) else op.expand(builder, operands)

    def is_unclaimed(step: object) -> bool:
        return isinstance(step, Node) and isinstance(step.op, Composite) and not claims(step)

    while any(map(is_unclaimed, graph.walk())):  # A definition may use other composites.
        graph = rewrite(graph, [expand, *rules])
    return graph
