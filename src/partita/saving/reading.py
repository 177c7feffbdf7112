"""From a description to a program, trusting nothing in it.

Every step goes through the builder, whose type rules require whatever memory safety rests on. So
a file that lacks a check gets it back, and one that is ill-typed is refused.
"""

from __future__ import annotations

import string
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from partita import errors, sym, trees
from partita.dtypes import INT64, Array
from partita.errors import FormatError
from partita.graph import (
    Builder,
    Check,
    Iteration,
    Node,
    Origin,
    Part,
    TensorType,
    branch,
    loop,
    prune,
    sizes_in,
)
from partita.ops.primitives import Remap
from partita.runtime.interface import Interface, Slot
from partita.runtime.program import Program
from partita.saving.calls import OUTPUT, VALUE
from partita.saving.fields import COUNT, DTYPE, SHAPE, TEXT, chosen, expect, integer, many
from partita.saving.operators import OPERAND_COUNTS, OPERATORS
from partita.saving.outputs import verify_output
from partita.saving.sizes import SizeReader
from partita.sym import Message, Size, Symbol, say

_ERRORS = {name: kind for name, kind in vars(errors).items() if isinstance(kind, type)}


def read_program(record: Any, tensors: Mapping[str, Array], state: dict[str, Array]) -> Program:
    """`state` gathers the buffers that the programs of one model share."""
    return _Reader(expect(record, dict), tensors).program(state)


class _Reader:
    def __init__(self, record: Mapping[str, Any], tensors: Mapping[str, Array]) -> None:
        self._record, self._tensors = record, tensors
        self._builder = Builder(share=True)
        self._sizes = SizeReader(record["sizes"], self._builder)
        self._origins = [
            Origin(*pair) for pair in many(many(TEXT)).read(record["origins"], self._sizes)
        ]
        self._nodes: ChainMap[int, Node] = ChainMap()
        self._results: ChainMap[int, list[Node]] = ChainMap()  # Of loops and branches.

    def program(self, state: dict[str, Array]) -> Program:
        record, builder = self._record, self._builder
        self._parameters()
        results = self._body(record)
        own = SizeReader(record["output_sizes"], builder)
        for name, value in expect(record["output_symbols"], list):
            own.bind(name, self._sizes.size(value))
        output = OUTPUT.read(record["output"], own)
        verify_output(output, builder, results)
        writes = many(many(COUNT)).read(record["writes"], own)
        for position, result in writes:
            self._require_same_type(builder.parameters[position], results[result])
        interface = self._interface(expect(record["interface"], dict), state)
        used = {v for size in sizes_in(output) for v in size.variables if isinstance(v, Symbol)}
        symbols = tuple(sorted(used, key=lambda symbol: symbol.order))
        return Program(prune(builder.finish(results, symbols)), output, symbols, writes, interface)

    def _parameters(self) -> None:
        builder, sizes, declared = self._builder, self._sizes, set()
        for name in expect(self._record["symbols"], list):
            declared.add(symbol := builder.symbol(sizes.symbol_name(name)))
            sizes.bind(name, symbol)
        axes: set[Size] = set()
        for given in expect(self._record["parameters"], list):
            shape = SHAPE.read(given["shape"], sizes)
            axes.update(axis for axis in shape if axis in declared or integer(axis, 0) < 0)
            type = TensorType(shape, DTYPE.read(given["dtype"], sizes))
            self._keep(given["gives"], builder.parameter(expect(given["name"], str), type))
        if axes != declared:
            raise FormatError("a symbol is not an axis of any input")

    def _require_same_type(self, old: Node, new: Node) -> None:
        if old.dtype != new.dtype or len(old.shape) != len(new.shape):
            raise FormatError(f"an input of {old.type} cannot be changed to {new.type}")
        message = say("an input of shape {} cannot be changed to {}", old.shape, new.shape)
        self._builder.require(sym.all_of(*map(sym.eq, old.shape, new.shape)), message)

    def _interface(self, record: Mapping[str, Any], state: dict[str, Array]) -> Interface:
        def names(key: str) -> Any:
            return many(TEXT).read(record[key], self._sizes)

        arguments = expect(VALUE.read(record["arguments"], self._sizes), dict)
        # Buffers that start out equal are one tensor in the file, but must change apart.
        buffers = tuple(
            state.setdefault(f"{place} {name}", chosen(self._tensors, name, "tensor").copy())
            for place, name in enumerate(names("state"))
        )
        has_seed = expect(record["has_seed"], bool)
        slots = sum(isinstance(leaf, Slot) for leaf in trees.leaves(arguments))
        hidden = [TensorType(x.shape, x.dtype) for x in buffers] + [
            TensorType((), INT64)
        ] * has_seed
        parameters = [node.type for node in self._builder.parameters]
        if slots > len(parameters) or parameters[slots:] != hidden:
            raise FormatError("the arguments do not match the graph's parameters")
        if any(
            isinstance(leaf, Slot) for n in names("optional") for leaf in trees.leaves(arguments[n])
        ):
            raise FormatError("an argument that holds an array is optional")
        if not all(isinstance(name, str) for name in arguments):
            raise FormatError("an argument's name is not text")
        return Interface(
            arguments,
            names("positional"),
            names("optional"),
            buffers,
            has_seed,
            names("output_names"),
        )

    def _keep(self, number: Any, node: Node) -> None:
        self._nodes[integer(number)] = node

    def _named(self, numbers: Any) -> list[Node]:
        return [chosen(self._nodes, number, "value") for number in expect(numbers, list)]

    @contextmanager
    def _scope(self) -> Iterator[None]:
        """A body, whose values and symbols are unknown outside it."""
        outer = self._nodes, self._results
        self._nodes, self._results = self._nodes.new_child(), self._results.new_child()
        with self._sizes.scope(), self._builder.at(self._builder.origin):
            yield
        self._nodes, self._results = outer

    def _body(self, body: Mapping[str, Any]) -> list[Node]:
        for step in expect(body["steps"], list):
            self._builder.origin = self._origins[integer(step["origin"], 0)]
            self._step(step)
        return self._named(body["results"])

    def _step(self, step: Mapping[str, Any]) -> None:
        builder = self._builder
        match step["op"]:
            case "check" | "guard" as kind:
                message = self._message(step)
                with self._sizes.failing_with(message):
                    condition = self._sizes.condition(step["condition"])
                builder.check(Check(condition, message, builder.origin, kind == "guard"))
            case "constant":
                array = chosen(self._tensors, step["tensor"], "tensor")
                self._keep(step["gives"], builder.constant(array))
            case "read":
                self._read(step)
            case "loop":
                self._keep_results(step, self._loop(step))
            case "branch":
                self._keep_results(step, self._branch(step))
            case "result":
                (number,) = step["operands"]
                results = chosen(self._results, number, "loop or branch")
                self._keep(step["gives"], results[integer(step["position"], 0)])
            case name:
                op, operands = OPERATORS.read(step, self._sizes), self._named(step["operands"])
                if len(operands) != OPERAND_COUNTS.get(name, len(operands)):
                    raise FormatError(f"{name} does not take {len(operands)} operands")
                op = _with_axes(op) if isinstance(op, Remap) else op
                self._keep(step["gives"], builder.emit(op, *operands))

    def _message(self, step: Mapping[str, Any]) -> Message:
        sizes, template = self._sizes.for_wording(), expect(step["message"], str)

        def shown(value: Any) -> Any:
            if isinstance(value, dict):
                return expect(value["text"], str)
            return SHAPE.read(value, sizes) if isinstance(value, list) else sizes.either(value)

        values = tuple(map(shown, expect(step["values"], list)))
        holes = [part[1:] for part in string.Formatter().parse(template) if part[1] is not None]
        if len(holes) > len(values) or any(hole != ("", "", None) for hole in holes):
            raise FormatError(f"the message {template!r:.60} does not fit its values")
        return Message(template, values, chosen(_ERRORS, step["error"], "error"))

    def _read(self, step: Mapping[str, Any]) -> None:
        """The file's word that a value is not negative becomes a check."""
        (operand,), name = self._named(step["operands"]), self._sizes.symbol_name(step["symbol"])
        if operand.type != TensorType((), INT64):
            raise FormatError(f"a size cannot be read from {operand.type}")
        value = self._builder.read(operand, name)
        if not expect(step["signed"], bool):
            self._builder.require(sym.ge(value, 0), say("{} is negative: {}", name, value))
        self._sizes.bind(step["symbol"], value)

    def _bind_varying(self, step: Mapping[str, Any], nodes: Sequence[Node]) -> None:
        for name, position, dim in step["varying"]:
            self._sizes.bind(name, nodes[integer(position, 0)].shape[integer(dim, 0)])

    def _keep_results(self, step: Mapping[str, Any], results: list[Node]) -> None:
        self._bind_varying(step, results)
        self._results[integer(step["gives"])] = results

    def _loop(self, step: Mapping[str, Any]) -> list[Node]:
        sizes, initial = self._sizes, self._named(step["operands"])
        joins = [(integer(j["dim"], 0), SHAPE.read(j["shape"], sizes)) for j in step["joins"]]

        def body(index: Symbol, parameters: list[Node]) -> Iteration:
            with self._scope():
                sizes.bind(step["index"], index)
                self._bind_varying(step, parameters)
                for number, parameter in zip(step["parameters"], parameters, strict=True):
                    self._keep(number, parameter)
                results = self._body(step)
                pieces = zip(results[len(initial) :], joins, strict=True)
                parts = [Part(node, dim, shape) for node, (dim, shape) in pieces]
                return Iteration(results[: len(initial)], parts, sizes.condition(step["stop"]))

        varying = {(position, dim) for _, position, dim in step["varying"]}
        results = loop(self._builder, sizes.size(step["count"]), initial, body, varying)
        for join, (dim, shape) in zip(step["joins"], joins, strict=True):
            sizes.bind(join["filled"], shape[dim])
        return results

    def _branch(self, step: Mapping[str, Any]) -> list[Node]:
        def arm(name: str) -> list[Node]:
            with self._scope():
                return self._body(step[name])

        condition = self._sizes.condition(step["condition"])
        return branch(self._builder, condition, lambda: arm("if_true"), lambda: arm("if_false"))


def _with_axes(op: Remap) -> Remap:
    """An index may use only the axes of its own result, whose extents the prover relies on."""
    own = {axis.name: axis for axis in Remap.axes(op.shape)}
    used = (v for v in sym.variables_of(*op.index) if isinstance(v, sym.Axis))
    axes = {axis: chosen(own, axis.name, "axis") for axis in used}
    return replace(op, index=tuple(sym.substitute(position, axes) for position in op.index))
