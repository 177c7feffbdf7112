"""From a program to its description in a file. Types are left out, as reading derives them."""

from __future__ import annotations

from typing import Any

from partita import stowage
from partita.dtypes import Array
from partita.errors import UnsupportedError
from partita.graph import (
    Branch,
    Check,
    Constant,
    Graph,
    Loop,
    Node,
    Origin,
    Read,
    Result,
    prune,
    rewrite,
)
from partita.passes.decompose import decompose
from partita.runtime.interface import Interface
from partita.runtime.program import Program
from partita.saving.calls import OUTPUT, VALUE
from partita.saving.fields import SHAPE
from partita.saving.operators import OPERATORS
from partita.saving.sizes import SizeWriter
from partita.sym import Symbol, variables_of


class Tensors:
    """The arrays of a file, by name. Equal constants are there once."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._names: dict[Any, str] = {}

    def name(self, array: Array) -> str:
        key = array.dtype, array.shape, stowage.digest(array)
        name = self._names.setdefault(key, f"t{len(self._names)}")
        self.arrays.setdefault(name, array)
        return name


def write_program(program: Program, tensors: Tensors) -> dict[str, Any]:
    return _Writer(tensors).program(program)


def _of_known_operators(graph: Graph) -> Graph:
    while edits := decompose(graph, lambda node: OPERATORS.holds(node.op)):
        graph = rewrite(graph, edits=edits)
    return prune(graph)


class _Writer:
    def __init__(self, tensors: Tensors) -> None:
        self._tensors, self._sizes = tensors, SizeWriter()
        self._numbers: dict[Node, int] = {}
        self._origins: dict[Origin, int] = {}

    def program(self, program: Program) -> dict[str, Any]:
        graph, size = _of_known_operators(program.graph), self._sizes.size
        symbols = variables_of(*(axis for node in graph.parameters for axis in node.shape))
        parameters = [
            {
                "name": node.origin.place,
                "dtype": node.dtype.name,
                "shape": SHAPE.write(node.shape, self._sizes),
                "gives": self._number(node),
            }
            for node in graph.parameters
        ]
        # An output reads sizes through symbols of its own, which need not be the graph's.
        own = SizeWriter()
        return {
            "symbols": [size(symbol) for symbol in sorted(symbols, key=lambda s: s.order)],
            "parameters": parameters,
            **self._body(graph),
            "sizes": self._sizes.table,
            "origins": [[origin.operator, origin.place] for origin in self._origins],
            "interface": self._interface(program.calls),
            "output": OUTPUT.write(program.output, own),
            "output_symbols": [
                [own.size(symbol), size(value)]
                for symbol, value in zip(program.symbols, graph.sizes, strict=True)
            ],
            "output_sizes": own.table,
            "writes": program.writes,
        }

    def _interface(self, interface: Interface) -> dict[str, Any]:
        return {
            "arguments": VALUE.write(dict(interface.arguments), self._sizes),
            "positional": interface.positional,
            "optional": interface.optional,
            "state": [self._tensors.name(array.copy()) for array in interface.state],
            "has_seed": interface.has_seed,
            "output_names": interface.output_names,
        }

    def _number(self, node: Node) -> int:
        return self._numbers.setdefault(node, len(self._numbers))

    def _body(self, graph: Graph, filled: frozenset[Symbol] = frozenset()) -> dict[str, Any]:
        """Checks on how far a loop's joins are `filled` are left out: reading makes them again."""
        steps = [
            {
                **(self._check(step) if isinstance(step, Check) else self._node(step)),
                "origin": self._origins.setdefault(step.origin, len(self._origins)),
            }
            for step in graph.steps
            if isinstance(step, Node) or filled.isdisjoint(variables_of(step.condition))
        ]
        return {"steps": steps, "results": list(map(self._number, graph.results))}

    def _check(self, check: Check) -> dict[str, Any]:
        message, size = check.message, self._sizes.size

        def shown(value: Any) -> Any:
            if isinstance(value, str):
                return {"text": value}
            return list(map(size, value)) if isinstance(value, tuple) else size(value)

        error = next(k for k in message.error.__mro__ if k.__module__ == "partita.errors")
        return {
            "op": "guard" if check.is_guard else "check",
            "condition": size(check.condition),
            "error": error.__name__,
            "message": message.template,
            "values": list(map(shown, message.values)),
        }

    def _node(self, node: Node) -> dict[str, Any]:
        operands = list(map(self._number, node.operands))
        return {**self._operator(node), "operands": operands, "gives": self._number(node)}

    def _operator(self, node: Node) -> dict[str, Any]:
        size = self._sizes.size
        match op := node.op:
            case Constant(array):
                return {"op": "constant", "tensor": self._tensors.name(array)}
            case Read(symbol):
                return {"op": "read", "symbol": size(symbol), "signed": symbol.signed}
            case Result(position):
                return {"op": "result", "position": position}
            case Loop():
                return {
                    "op": "loop",
                    "count": size(op.count),
                    "index": size(op.index),
                    "parameters": list(map(self._number, op.body.parameters)),
                    **self._body(op.body, frozenset(join.filled for join in op.joins)),
                    "stop": size(op.stop),
                    "joins": [
                        {"dim": j.dim, "shape": list(map(size, j.shape)), "filled": size(j.filled)}
                        for j in op.joins
                    ],
                    "varying": self._varying(op),
                }
            case Branch():
                return {
                    "op": "branch",
                    "condition": size(op.condition),
                    "if_true": self._body(op.if_true),
                    "if_false": self._body(op.if_false),
                    "varying": self._varying(op),
                }
        if not OPERATORS.holds(op):
            raise UnsupportedError(f"the file format has no operator for {op.name}")
        return OPERATORS.write(op, self._sizes)

    def _varying(self, op: Loop | Branch) -> list[list[Any]]:
        """Each symbol that `op` binds to an axis of a result, as [symbol, position, dim]."""
        return [
            [self._sizes.size(axis), position, dim]
            for position, type in enumerate(op.result_types)
            for dim, axis in enumerate(type.shape)
            if axis in op.varying
        ]
