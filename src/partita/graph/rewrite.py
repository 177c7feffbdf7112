"""The one way to change a graph: build it again, with rules that may replace each node.

Building again runs every type rule and requires every check anew, so a rewrite can neither drop a
check nor yield an ill-typed graph. With no rules it is the verifier.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from partita.errors import FormatError
from partita.graph.builder import Builder, Rules
from partita.graph.control import Iteration, Part, branch, loop
from partita.graph.ir import Check, Graph, Node, TensorType, map_sizes
from partita.graph.prune import prune
from partita.graph.structure import Branch, Loop, Read, Result, varying_sizes
from partita.sym import Size, Symbol, Variable, substitute, variables_of

T = TypeVar("T")

Edits = Mapping[Node, Callable[["Replay"], Node]]
"""For some nodes of the old graph, how to build their values in another way.

A rule sees only what stands before a node. An edit is planned with the whole graph in view.
"""


def rewrite(graph: Graph, rules: Rules | None = None, edits: Edits | None = None) -> Graph:
    """`graph` under rules and edits, with constants folded, equal nodes shared, dead ones gone."""
    builder = Builder(share=True, rules=rules)
    replay = Replay(builder, edits)
    results = replay.run(graph, replay.parameters(graph))
    return prune(builder.finish(results, replay.sizes(graph.sizes)))


def inline(
    builder: Builder,
    body: Graph,
    arguments: Sequence[Node] = (),
    symbols: Mapping[Any, Size] | None = None,
) -> tuple[list[Node], tuple[Size, ...]]:
    """Emit a region traced earlier in `builder`, with these values. Gives its results and sizes."""
    replay = Replay(builder)
    replay.symbols.update(symbols or {})
    return replay.run(body, arguments), replay.sizes(body.sizes)


class Replay:
    """Emits the steps of an old graph into a builder."""

    def __init__(self, builder: Builder, edits: Edits | None = None) -> None:
        self.builder, self._edits = builder, edits or {}
        self.nodes: dict[Node, Node] = {}
        self.symbols: dict[Variable, Size] = {}
        self._results: dict[Node, list[Node]] = {}

    def input_types(self, graph: Graph) -> list[TensorType]:
        """Of a whole program's parameters, under new symbols that keep their names and order."""
        symbols = variables_of(*(size for node in graph.parameters for size in node.shape))
        for symbol in sorted(symbols, key=lambda symbol: symbol.order):
            self.symbols[symbol] = self.builder.symbol(symbol.name)
        return [self.sizes(node.type) for node in graph.parameters]

    def parameters(self, graph: Graph) -> list[Node]:
        pairs = zip(graph.parameters, self.input_types(graph), strict=True)
        return [self.builder.parameter(node.origin.place, type) for node, type in pairs]

    def sizes(self, value: T) -> T:
        return map_sizes(value, self._renamed)

    def _renamed(self, size: Any) -> Any:
        symbols = self.symbols
        is_same = all(symbols.get(v, v) is v and isinstance(v, Symbol) for v in size.variables)
        return size if is_same else substitute(size, symbols)

    def run(self, graph: Graph, arguments: Sequence[Node] = ()) -> list[Node]:
        self.nodes.update(zip(graph.parameters, arguments, strict=True))
        with self.builder.at(self.builder.origin):
            for step in graph.steps:
                if isinstance(step, Check):
                    self.builder.check(self.sizes(step))
                else:
                    self.builder.origin = step.origin
                    self._emit(step)
        return [self.nodes.get(node, node) for node in graph.results]

    def _emit(self, node: Node) -> None:
        operands = [self.nodes.get(operand, operand) for operand in node.operands]
        match node.op:
            case Read(symbol):
                value = self.builder.read(operands[0], symbol.name, signed=symbol.signed)
                self.symbols[symbol] = value
            case Loop():
                self._keep_results(node, node.op, self._loop(node.op, operands))
            case Branch(condition, first, second):
                chosen = self.sizes(condition)
                results = branch(
                    self.builder, chosen, lambda: self.run(first), lambda: self.run(second)
                )
                self._keep_results(node, node.op, results)
            case Result(position):
                self.nodes[node] = self._results[node.operands[0]][position]
            case _ if edit := self._edits.get(node):
                self.nodes[node] = edit(self)
            case op:
                self.nodes[node] = self.builder.emit(self.sizes(op), *operands)

    def _loop(self, op: Loop, initial: Sequence[Node]) -> list[Node]:
        carried = len(initial)
        # The loop builder makes the checks on its joins again, under their new symbols.
        filled = {join.filled for join in op.joins}
        steps = [s for s in op.body.steps if isinstance(s, Node) or not _mentions(s, filled)]

        def body(index: Symbol, parameters: list[Node]) -> Iteration:
            self.symbols[op.index] = index
            self._bind_varying(op, parameters)
            results = self.run(replace(op.body, steps=tuple(steps)), parameters)
            parts = [
                Part(node, join.dim, self.sizes(join.shape))
                for node, join in zip(results[carried:], op.joins, strict=True)
            ]
            return Iteration(results[:carried], parts, self.sizes(op.stop))

        varying = [
            (position, dim)
            for position, parameter in enumerate(op.body.parameters)
            for dim, size in enumerate(parameter.shape)
            if size in op.varying
        ]
        results = loop(self.builder, self.sizes(op.count), initial, body, varying)
        self.symbols.update({join.filled: self.sizes(join.shape[join.dim]) for join in op.joins})
        return results

    def _keep_results(self, node: Node, op: Loop | Branch, results: list[Node]) -> None:
        self._bind_varying(op, results)
        self._results[node] = results

    def _bind_varying(self, op: Loop | Branch, nodes: Sequence[Node]) -> None:
        for type, node in zip(op.result_types, nodes, strict=False):
            if len(type.shape) != len(node.shape):
                raise FormatError(f"a loop or a branch gives {node.type} in place of {type}")
        self.symbols.update(varying_sizes(op, (node.shape for node in nodes)).items())


def _mentions(check: Check, symbols: set[Symbol]) -> bool:
    return not variables_of(check.condition).isdisjoint(symbols)
