"""The back end that runs each operator's NumPy meaning. It is the oracle for the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from partita.dtypes import Array
from partita.graph import (
    Branch,
    Check,
    CheckFailed,
    Graph,
    Loop,
    Node,
    Read,
    Result,
    map_sizes,
    varying_sizes,
)
from partita.runtime.inputs import bind_symbols
from partita.runtime.options import Options
from partita.sym import Symbol, evaluate, substitute


class Interpreter:
    """One run. It keeps every value, so a graph that has grown can be run on from where it was."""

    def __init__(self, graph: Graph, inputs: Sequence[Array]) -> None:
        self.symbols: dict[Symbol, int] = bind_symbols(graph, inputs)
        self._values: dict[Node, Any] = dict(zip(graph.parameters, inputs, strict=True))

    def run(self, graph: Graph, *, resume: bool = False) -> list[Array]:
        for step in graph.steps:
            if isinstance(step, Check):
                if not self.size(step.condition):
                    raise CheckFailed(step, dict(self.symbols))
            elif not resume or step not in self._values:
                self._values[step] = self._compute(step)
        return [self._values[node] for node in graph.results]

    def size(self, size: Any) -> int:
        return evaluate(size, self.symbols)

    def _compute(self, node: Node) -> Any:
        operands = [self._values[operand] for operand in node.operands]
        match op := node.op:
            case Read(symbol):
                self.symbols[symbol] = int(operands[0])
                return operands[0]
            case Loop():
                return self._loop(op, operands)
            case Branch(condition, if_true, if_false):
                results = self.run(if_true if self.size(condition) else if_false)
                self._bind(op, results)
                return results
            case Result(position):
                return operands[0][position]
        with np.errstate(all="ignore"):
            known = map_sizes(op, lambda size: substitute(size, self.symbols))
            return np.asarray(known.compute(*operands))

    def _loop(self, op: Loop, carried: list[Array]) -> list[Array]:
        types = op.result_types
        joined = [np.empty([*map(self.size, t.shape)], t.dtype) for t in types[len(carried) :]]
        self.symbols.update({join.filled: 0 for join in op.joins})
        self._bind(op, carried)
        for index in range(self.size(op.count)):
            self.symbols[op.index] = index
            self._values.update(zip(op.body.parameters, carried, strict=True))
            results = self.run(op.body)
            stop = self.size(op.stop)
            carried, pieces = results[: len(carried)], results[len(carried) :]
            for join, whole, piece in zip(op.joins, joined, pieces, strict=True):
                start = self.symbols[join.filled]
                end = self.symbols[join.filled] = start + piece.shape[join.dim]
                whole[(slice(None),) * join.dim + (slice(start, end),)] = piece
            self._bind(op, carried)
            if stop:
                break
        return [*carried, *joined]

    def _bind(self, op: Loop | Branch, arrays: Sequence[Array]) -> None:
        self.symbols.update(varying_sizes(op, (array.shape for array in arrays)))


@dataclass(frozen=True)
class _Executable:
    graph: Graph
    plan: None = None

    def run(self, inputs: Sequence[Array]) -> tuple[list[Array], list[int]]:
        interpreter = Interpreter(self.graph, inputs)
        results = [np.array(result, order="C") for result in interpreter.run(self.graph)]
        return results, [interpreter.size(size) for size in self.graph.sizes]

    def kernel_seconds(self, inputs: Sequence[Array]) -> dict[Any, float]:
        return {}

    def listings(self) -> dict[str, str]:
        return {}

    def shortcut(self) -> None:
        return None


def claims(node: Node) -> bool:
    return True


def compile(graph: Graph, options: Options) -> _Executable:
    return _Executable(graph)
