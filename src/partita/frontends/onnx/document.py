"""An ONNX model as plain data, with its tensors as NumPy arrays.

Protobuf frees a message only as a whole, so keeping any part of one would keep a second copy of
every weight.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from partita.dtypes import Array

Opsets = Mapping[str, int]
"""The version of each domain. The standard domain is the empty string."""


@dataclass(frozen=True)
class ValueType:
    """A declared type. An axis is a size, a name, or None; without a `shape` the rank is open."""

    kind: Literal["tensor", "seq", "optional", "other", "undeclared"]
    element: int = 0
    shape: tuple[int | str | None, ...] | None = None
    item: ValueType | None = None

    @property
    def innermost(self) -> ValueType:
        return self if self.item is None else self.item.innermost


@dataclass(frozen=True)
class Reference:
    """In a function's body, an attribute that takes its value from the call."""

    name: str


@dataclass(frozen=True, eq=False, slots=True)
class NodeDef:
    """An omitted input or output has the empty name. `kinds` has each attribute's ONNX type."""

    domain: str
    operator: str
    overload: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    kinds: Mapping[str, int]

    @property
    def title(self) -> str:
        return f"{self.domain}.{self.operator}" if self.domain else self.operator

    @property
    def place(self) -> str:
        if self.name:
            return f'node "{self.name}"'
        return f'the node that makes "{next(filter(None, self.outputs), "")}"'

    @property
    def graphs(self) -> list[GraphDef]:
        return [value for value in self.attributes.values() if isinstance(value, GraphDef)]

    @property
    def reads(self) -> list[str]:
        """The inputs, and the outer values that its graphs use."""
        return [*filter(None, self.inputs), *(n for graph in self.graphs for n in graph.captures)]


@dataclass(frozen=True, eq=False)
class GraphDef:
    """`serialized` is kept for a graph that onnx needs in order to define its operator."""

    name: str
    inputs: Mapping[str, ValueType]
    outputs: tuple[tuple[str, ValueType], ...]
    initializers: Mapping[str, Array]
    nodes: tuple[NodeDef, ...]
    serialized: bytes = b""

    @cached_property
    def captures(self) -> frozenset[str]:
        used = {name for node in self.nodes for name in node.reads}
        made = (name for node in self.nodes for name in node.outputs)
        return frozenset(used.union(dict(self.outputs)) - {*self.inputs, *self.initializers, *made})

    def walk(self) -> Iterator[GraphDef]:
        """This graph and all that are nested in it."""
        yield self
        for node in self.nodes:
            for graph in node.graphs:
                yield from graph.walk()


@dataclass(frozen=True, eq=False)
class FunctionDef:
    body: GraphDef
    opsets: Opsets
    defaults: Mapping[str, Any]


@dataclass(frozen=True)
class Metadata:
    """What the file says about itself. The names are those of ONNX Runtime's `ModelMetadata`."""

    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Document:
    name: str
    graph: GraphDef
    opsets: Opsets
    functions: Mapping[tuple[str, str, str], FunctionDef]
    metadata: Metadata

    def function_for(self, node: NodeDef) -> FunctionDef | None:
        return self.functions.get((node.domain, node.operator, node.overload))
