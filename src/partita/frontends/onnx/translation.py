"""Runs through a graph's nodes, and hands each to its translator or its definition."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx import helper

from partita import limits
from partita.errors import DTypeError, Error, FormatError, LimitError, TraceError, UnsupportedError
from partita.frontends.onnx import operators
from partita.frontends.onnx.document import (
    Document,
    FunctionDef,
    GraphDef,
    NodeDef,
    Opsets,
    Reference,
)
from partita.frontends.onnx.elements import CODES
from partita.frontends.onnx.halves import Halves
from partita.frontends.onnx.node import TRANSLATORS, Node
from partita.frontends.onnx.schemas import Schema, definition_of, schema_of
from partita.frontends.onnx.support import draws_random_numbers
from partita.frontends.onnx.values import Known, Value
from partita.graph import Builder, Check, Origin
from partita.ops.tensor import Tensor
from partita.sym import Condition, Size, say, show


@dataclass(frozen=True)
class Scope:
    """Where a node stands: in which graph, in which call of a function, and in which loops.

    `seed` is fresh on each call. `origin` is set inside the definition of a standard operator,
    whose nodes the user has never seen.
    """

    document: Document
    builder: Builder
    opsets: Opsets
    seed: Tensor | None
    values: ChainMap[str, Value] = field(default_factory=ChainMap)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    origin: Origin | None = None
    iterations: tuple[Size, ...] = ()
    counter: Iterator[int] = field(default_factory=itertools.count)
    numbers: dict[tuple[NodeDef, ...], int] = field(default_factory=dict)
    calls: tuple[NodeDef, ...] = ()
    halves: Halves = field(default_factory=Halves)

    @property
    def is_random(self) -> bool:
        return draws_random_numbers(self.document, seeded=True)

    def run(self, graph: GraphDef, inputs: Mapping[str, Value]) -> list[Value]:
        """The graph's outputs. It sees this scope's values, unless it defines their names again."""
        own = {name: Known.constant(array) for name, array in graph.initializers.items()}
        values = self.values.new_child({**own, **inputs, "": None})
        inner = replace(self, values=values)
        for node in graph.nodes:
            results = inner._translate(node)
            values.update(pair for pair in zip(node.outputs, results, strict=False) if pair[0])
        return [inner._value(name) for name, _ in graph.outputs]

    def call(self, graph: GraphDef, inputs: Sequence[Value]) -> list[Value]:
        """`run` with inputs by position."""
        if not len(graph.inputs.keys() - graph.initializers) <= len(inputs) <= len(graph.inputs):
            takes = f"takes {len(graph.inputs)} inputs, but got {len(inputs)}"
            raise FormatError(f'the graph "{graph.name}" {takes}')
        return self.run(graph, dict(zip(graph.inputs, inputs, strict=False)))

    def within(self, iteration: Size) -> Scope:
        """The scope of one iteration of a loop."""
        return replace(self, iterations=(*self.iterations, iteration))

    def number_of(self, node: NodeDef) -> int:
        """A number for this use of `node`, which stays the same when it is translated again."""
        return self.numbers.setdefault((*self.calls, node), len(self.numbers))

    def expect(self, condition: Condition) -> bool:
        """Whether to translate for `condition`, which holds on all but very unusual calls.

        Such a call gets a compilation of its own.
        """
        builder = self.builder
        condition = builder.facts.simplify(condition)
        if isinstance(condition, bool):
            return condition
        if builder.can_specialize:
            try:
                return builder.decide(condition)
            except TraceError:  # It may differ within one call.
                return False
        message = say("this compilation is for calls where {}", show(condition))
        builder.check(Check(condition, message, builder.origin, is_guard=True))
        return True

    def _value(self, name: str) -> Value:
        try:
            return self.values[name]
        except KeyError:
            raise FormatError(f'nothing defines the value "{name}"') from None

    def _translate(self, definition: NodeDef) -> Sequence[Value]:
        origin = self.origin or Origin(definition.operator, definition.place)
        try:
            if next(self.counter) > limits.MAX_STEPS:
                raise LimitError(f"the model has more than {limits.MAX_STEPS:,} operators")
            with self.builder.at(origin):
                results = self._apply(definition, origin)
        except Error as error:
            if "\n  at " in str(error):
                raise
            raise type(error)(f"{error}\n  at {origin.place}") from error.__cause__
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            # Schemas say nothing of ranks, or of the lengths and ranges of attributes.
            raise FormatError(
                f"{origin.operator} has inputs or attributes that do not fit it ({error})"
                f"\n  at {origin.place}"
            ) from error
        if any(definition.outputs[len(results) :]):
            count = len(definition.outputs)
            raise FormatError(f"{origin} gives {len(results)} outputs, not {count}")
        return results

    def _apply(self, definition: NodeDef, origin: Origin) -> Sequence[Value]:
        inputs = [self._value(name) for name in definition.inputs]
        attributes = self._attributes(definition)
        if self.origin is None and (function := self.document.function_for(definition)):
            return self._expand(definition, function, inputs, attributes, None)
        opset = self.opsets.get(definition.domain, 0)
        if schema := schema_of(definition.domain, definition.operator, opset):
            attributes = {**schema.defaults, **attributes}
            if self.origin is None:
                _require_types(definition, schema, inputs)
        node = Node(definition, schema, attributes, inputs, self, self.builder)
        results = operators.on_sizes(node)
        if results is NotImplemented and (translator := TRANSLATORS.get(definition.title)):
            results = self.halves.apply(translator, node)
        if results is not NotImplemented:
            return results if isinstance(results, tuple) else (results,)
        if schema is None or not schema.has_function:
            raise UnsupportedError(f"{origin.operator} needs {definition.title}, not supported")
        for axis in (_if_fixed, self.builder.specialize):  # A few definitions need the sizes.
            types = [_type_message(value, axis) for value in inputs]
            if function := definition_of(definition, schema, self.opsets, attributes, types):
                return self._expand(definition, function, inputs, attributes, origin)
        raise FormatError(f"{definition.title} has no definition for these inputs and attributes")

    def _attributes(self, node: NodeDef) -> dict[str, Any]:
        resolved = {}
        for name, value in node.attributes.items():
            if not isinstance(value, Reference):
                resolved[name] = value
            elif value.name in self.arguments:
                resolved[name] = self.arguments[value.name]
        return resolved

    def _expand(
        self,
        call: NodeDef,
        function: FunctionDef,
        inputs: Sequence[Value],
        attributes: Mapping[str, Any],
        origin: Origin | None,
    ) -> list[Value]:
        body = function.body
        inner = replace(
            self,
            opsets=function.opsets,
            values=ChainMap(),
            arguments={**function.defaults, **attributes},
            origin=origin,
            calls=(*self.calls, call),
        )
        if len(inputs) > len(body.inputs) and origin is None:
            raise FormatError(f"{call.title} takes {len(body.inputs)} inputs, not {len(inputs)}")
        # A definition need not make the outputs that its caller omits.
        wanted = zip(call.outputs, body.outputs, strict=False)
        body = replace(body, outputs=tuple((own if name else "", t) for name, (own, t) in wanted))
        given = itertools.chain(inputs, itertools.repeat(None))
        return inner.run(body, dict(zip(body.inputs, given, strict=False)))


def _require_types(node: NodeDef, schema: Schema, inputs: Sequence[Value]) -> None:
    """ONNX never promotes, so operands that PyTorch's rules would mix are a fault in the file."""
    bound: dict[str, Any] = {}
    for position, value in enumerate(inputs):
        if isinstance(value, Tensor | Known):
            formal, dtype = schema.formal(position), value.dtype
            if dtype not in formal.allowed and dtype in CODES:
                raise DTypeError(f'{node.title} does not take {dtype} for "{formal.name}"')
            if formal.variable and (first := bound.setdefault(formal.variable, dtype)) != dtype:
                raise DTypeError(f"{node.title} needs one dtype, but got {first} and {dtype}")


def _if_fixed(size: Size) -> int | None:
    return size if isinstance(size, int) else None


def _type_message(value: Value, axis: Callable[[Size], int | None]) -> onnx.TypeProto:
    if not isinstance(value, Tensor | Known):
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(CODES[value.dtype], list(map(axis, value.sizes)))
