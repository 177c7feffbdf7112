"""A graph as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields

from partita.graph.ir import Check, Graph, Node
from partita.graph.structure import Constant
from partita.sym import show


def show_graph(graph: Graph) -> str:
    return "\n".join(_Printer().lines(graph, "graph"))


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Node, str] = {}

    def _name(self, node: Node) -> str:
        return self._names.setdefault(node, f"%{len(self._names)}")

    def _list(self, nodes: Sequence[Node]) -> list[str]:
        return [self._name(node) for node in nodes]

    def lines(self, graph: Graph, title: str) -> Iterator[str]:
        parameters = (f"{self._name(node)}: {node.type}" for node in graph.parameters)
        yield f"{title}({', '.join(parameters)}):"
        for step in graph.steps:
            yield from ("  " + line for line in self._step(step))
        yield f"  return {', '.join([*self._list(graph.results), *map(show, graph.sizes)])}"

    def _step(self, step: Node | Check) -> Iterator[str]:
        if isinstance(step, Check):
            yield f"{'guard' if step.is_guard else 'check'} {show(step.condition)}"
            return
        call = f"{step.op.name}({', '.join([*self._list(step.operands), *_attributes(step)])})"
        yield f"{self._name(step)} = {call}" + ("" if step.op.regions else f": {step.type}")
        for region in step.op.regions:
            yield from ("  " + line for line in self.lines(region, "body"))


def _attributes(node: Node) -> list[str]:
    op = node.op
    if isinstance(op, Constant):
        return [str(op.array.tolist())] if op.array.size <= 4 else []
    values = ((field.name, getattr(op, field.name)) for field in fields(op))
    return [
        f"{name}={value}"
        for name, value in values
        if not isinstance(value, Graph) and not (isinstance(value, str) and value == op.name)
    ]
