"""What the onnx package knows about an operator: its signature, and its definition if any."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from partita.dtypes import DType
from partita.errors import FormatError
from partita.frontends.onnx.document import FunctionDef, GraphDef, NodeDef, Opsets
from partita.frontends.onnx.elements import CODES, element_name
from partita.frontends.onnx.parsing import Parser

OLDEST_OPSET = 7
NEWEST_OPSET = min(29, defs.onnx_opset_version())


@dataclass(frozen=True)
class Formal:
    """An input. All inputs with one `variable` share a type; a variadic one may have none."""

    name: str
    variable: str | None
    allowed: frozenset[DType]
    is_required: bool


@dataclass(frozen=True, eq=False)
class Schema:
    definition: defs.OpSchema
    version: int
    inputs: tuple[Formal, ...]
    positions: Mapping[str, int]
    kinds: Mapping[str, int]
    required: frozenset[str]
    defaults: Mapping[str, Any]

    @property
    def has_function(self) -> bool:
        own: Any = self.definition
        return bool(own.has_function or own.has_context_dependent_function)

    def formal(self, position: int) -> Formal:
        return self.inputs[min(position, len(self.inputs) - 1)]


@lru_cache(maxsize=4096)
def schema_of(domain: str, operator: str, opset: int) -> Schema | None:
    try:
        own = defs.get_schema(operator, opset, domain)
    except (defs.SchemaError, TypeError):
        return None
    inputs = tuple(
        Formal(
            formal.name,
            formal.type_str if formal.is_homogeneous else None,
            frozenset(d for d, c in CODES.items() if f"tensor({element_name(c)})" in formal.types),
            formal.option != defs.OpSchema.FormalParameterOption.Optional,
        )
        for formal in own.inputs
    )
    attributes: Any = own.attributes.values()
    return Schema(
        own,
        own.since_version,
        inputs,
        {formal.name: position for position, formal in enumerate(inputs)},
        {a.name: int(a.type) for a in attributes},
        frozenset(a.name for a in attributes if a.required),
        {a.name: Parser().attribute(a.default_value) for a in attributes if a.default_value.type},
    )


def validate(node: NodeDef, schema: Schema) -> None:
    """Refuse a node whose inputs, outputs or attributes its operator does not have."""
    if problem := _problem(node, schema):
        raise FormatError(f"{node.title} at {node.place} {problem}")


def _problem(node: NodeDef, schema: Schema) -> str | None:
    own = schema.definition
    if not own.min_input <= len(node.inputs) <= own.max_input:
        return f"cannot take {len(node.inputs)} inputs"
    if not own.min_output <= len(node.outputs) <= own.max_output:
        return f"cannot give {len(node.outputs)} outputs"
    for position, name in enumerate(node.inputs):
        if (formal := schema.formal(position)).is_required and not name:
            return f'lacks its input "{formal.name}"'
    if missing := schema.required - node.kinds.keys():
        return f'lacks its attribute "{min(missing)}"'
    for name, kind in node.kinds.items():
        if name not in schema.kinds:
            return f'has the attribute "{name}", which version {schema.version} does not take'
        if kind != schema.kinds[name]:
            wanted = onnx.AttributeProto.AttributeType.Name(schema.kinds[name]).lower()
            return f'needs its attribute "{name}" to be of type {wanted}'
    return None


def definition_of(
    node: NodeDef,
    schema: Schema,
    opsets: Opsets,
    attributes: Mapping[str, Any],
    types: Sequence[onnx.TypeProto],
) -> FunctionDef | None:
    """The operator in terms of simpler ones, if onnx can say for these attributes and types."""
    own: Any = schema.definition
    versions = sorted(
        {*own.function_opset_versions, *own.context_dependent_function_opset_versions}
    )
    version = max((v for v in versions if v <= opsets[node.domain]), default=versions[0])
    if version in own.function_opset_versions:
        body = own.get_function_with_opset_version(version)
    else:
        call = helper.make_node(node.operator, node.inputs, node.outputs, domain=node.domain)
        call.attribute.extend(
            helper.make_attribute(name, _as_message(value), attr_type=schema.kinds[name])
            for name, value in attributes.items()
            if name in node.attributes
        )
        body = own.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), [type.SerializeToString() for type in types]
        )
    return _parsed(body, tuple(opsets.items())) if body else None


@lru_cache(maxsize=256)
def _parsed(body: bytes, opsets: tuple[tuple[str, int], ...]) -> FunctionDef:
    return Parser().function(onnx.FunctionProto.FromString(body), dict(opsets))


def _as_message(value: Any) -> Any:
    if isinstance(value, GraphDef):
        return onnx.GraphProto.FromString(value.serialized)
    return numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
