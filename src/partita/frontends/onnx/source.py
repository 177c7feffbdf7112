"""An ONNX model as a source of programs."""

from __future__ import annotations

import random
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from partita.dtypes import INT64, Array
from partita.errors import TraceError
from partita.frontends.onnx import files
from partita.frontends.onnx.document import Document, ValueType
from partita.frontends.onnx.inputs import Parameters, form_of, specs_by_name, with_fixed_dims
from partita.frontends.onnx.support import draws_random_numbers, reads_shapes, require_supported
from partita.frontends.onnx.translation import Scope
from partita.frontends.onnx.values import Known, Value, tensor_of
from partita.frontends.outputs import finish
from partita.frontends.tracing import example_sizes
from partita.graph import Builder, TensorType
from partita.ops.tensor import Tensor
from partita.runtime.interface import Interface, Slot
from partita.runtime.program import Call, Program
from partita.runtime.signature import bind_names

Key = tuple[tuple[str, Hashable], ...]
"""The inputs that a call gives, each with its form."""


class OnnxSource:
    """`inputs` are those that a call must give; `overridable` ones have an initializer."""

    def __init__(self, document: Document, specs: Any = None) -> None:
        require_supported(document)
        graph = document.graph
        self.name, self.metadata, self.outputs = document.name, document.metadata, graph.outputs
        self.inputs = {n: t for n, t in graph.inputs.items() if n not in graph.initializers}
        self.overridable = {n: t for n, t in graph.inputs.items() if n in graph.initializers}
        self._specs = specs_by_name(specs, self.inputs)
        self._declared = {**self.inputs, **self.overridable}
        for name, spec in self._specs.items():
            self._declared[name] = replace(self.inputs[name], shape=(None,) * len(spec.shape))
        self._names = list(self._declared)
        self._omissible = {n for n, t in self.inputs.items() if t.kind == "optional"}
        self._is_random = draws_random_numbers(document)
        self._seeds = random.SystemRandom()
        self._document = document
        self._only: Program | None = None

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
        optional = self._omissible.union(self.overridable)
        given = bind_names(self.name, self._names, args, kwargs, optional)
        leaves: list[Any] = []
        key = tuple(
            (name, form_of(name, declared, given.get(name), leaves))
            for name, declared in self._declared.items()
            if name in given or name in self.inputs
        )
        if self._is_random:
            leaves.append(self._seeds.getrandbits(63))
        return Call(key, leaves)

    def ahead_of_time(self) -> tuple[Hashable, Program] | None:
        if not all(_is_settled(self._declared[name]) for name in self.inputs):
            return None
        key = tuple((name, None) for name in self.inputs)
        try:
            program = self._program(key, None)
        except TraceError:  # A rank or an axis depends on the call.
            return None
        if not self.overridable and not any(check.is_guard for check in program.graph.checks):
            # No call can need another translation, so let go of the weights that were folded.
            bare = replace(self._document.graph, initializers={}, nodes=())
            self._only, self._document = program, replace(self._document, graph=bare, functions={})
        return key, program

    def translate(self, call: Call, arrays: Sequence[Array]) -> Program:
        key: Any = call.key
        return self._only or self._program(key, arrays)

    def _program(self, key: Key, arrays: Sequence[Array] | None) -> Program:
        builder = Builder(share=True, example=None if arrays is None else example_sizes(arrays))
        document, parameters = self._document, Parameters(builder, self._specs)
        inputs = {name: parameters.declare(name, self._declared[name], form) for name, form in key}
        if reads_shapes(document):
            parameters.expect_shared_names(arrays)
        seed = None
        if self._is_random:
            seed = Tensor(builder.parameter("random seed", TensorType((), INT64)), builder)
        values = Scope(document, builder, document.opsets, seed).run(document.graph, inputs)
        results = tuple(_result(value, builder) for value in values)
        program = finish(builder, results[0] if len(results) == 1 else results, share_inputs=False)
        interface = Interface(
            {name: _slots(form) for name, form in key},
            tuple(self._names),
            optional=tuple(name for name, form in key if form == "empty"),
            has_seed=self._is_random,
            output_names=tuple(name for name, _ in self.outputs),
        )
        return replace(program, interface=interface)


def _slots(form: Hashable) -> Any:
    if isinstance(form, tuple):
        return list(map(_slots, form))
    return None if form == "empty" else Slot.ARRAY


def _is_settled(declared: ValueType) -> bool:
    return declared.kind == "tensor" and declared.shape is not None


def _result(value: Value, builder: Builder) -> Any:
    if isinstance(value, Tensor | Known):
        return Tensor(tensor_of(value, builder).node, builder)
    return [_result(item, builder) for item in value] if isinstance(value, list) else value


def source(
    model: files.Readable, inputs: Any = None, fixed_dims: Mapping[str, int] | None = None
) -> OnnxSource:
    """`inputs` fixes or bounds axes with a `pt.Spec` per input, and `fixed_dims` by name."""
    document = files.read(model)
    if fixed_dims:
        declared = {n: with_fixed_dims(t, fixed_dims) for n, t in document.graph.inputs.items()}
        document = replace(document, graph=replace(document.graph, inputs=declared))
    return OnnxSource(document, inputs)
