"""Finds everything in a model that cannot be compiled, before any of it is."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from onnx import helper

from partita import limits
from partita.dtypes import Array
from partita.errors import FormatError, LimitError, UnsupportedError
from partita.frontends.onnx.document import Document, GraphDef, NodeDef, Opsets, ValueType
from partita.frontends.onnx.elements import CODES, DTYPES, element_name
from partita.frontends.onnx.node import TRANSLATORS
from partita.frontends.onnx.schemas import NEWEST_OPSET, OLDEST_OPSET, schema_of, validate

_PLACES_SHOWN = 5
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


def reachable(document: Document) -> Iterator[tuple[GraphDef, Opsets]]:
    """The model's graphs, and those of the functions that it calls."""
    pending, seen = [(document.graph, document.opsets)], set()
    for outer, opsets in pending:
        for graph in outer.walk():
            yield graph, opsets
            for function in filter(None, map(document.function_for, graph.nodes)):
                if function not in seen:
                    seen.add(function)
                    pending.append((function.body, function.opsets))


def reads_shapes(document: Document) -> bool:
    return any(node.title == "Shape" for graph, _ in reachable(document) for node in graph.nodes)


def draws_random_numbers(document: Document, *, seeded: bool = False) -> bool:
    """Whether a random operator is there that has no seed, or with `seeded` any at all."""
    nodes = (node for graph, _ in reachable(document) for node in graph.nodes)
    return any(
        seeded or not isinstance(node.attributes.get("seed"), float)
        for node in nodes
        if node.title in TRANSLATORS and TRANSLATORS[node.title].is_random
    )


def _require_few_operators(document: Document) -> None:
    """Functions that call one another can stand for far more operators than the file holds."""

    @functools.cache
    def count(graph: GraphDef, depth: int) -> int:
        if depth > limits.MAX_NESTING:
            raise LimitError(f"graphs and functions nest more than {limits.MAX_NESTING} deep")
        called = [f.body for f in map(document.function_for, graph.nodes) if f is not None]
        nested = [inner for node in graph.nodes for inner in node.graphs]
        return len(graph.nodes) + sum(count(inner, depth + 1) for inner in called + nested)

    total = count(document.graph, 0)
    count.cache_clear()  # Its cycle of references would keep the weights until a collection.
    if total > limits.MAX_STEPS:
        raise LimitError(f"{document.name} has more than {limits.MAX_STEPS:,} operators")


def require_supported(document: Document) -> None:
    _require_few_operators(document)
    places: dict[str, list[str]] = defaultdict(list)
    odd_weights: dict[str, str] = {}  # Outer graphs come first, so a graph finds those it captures.
    for graph, opsets in reachable(document):
        own = {n: feature for n, x in graph.initializers.items() if (feature := _array_type(x))}
        captured = {name: odd_weights[name] for name in graph.captures & odd_weights.keys()}
        odd_weights.update(own)
        for feature, place in _unsupported(document, graph, opsets, captured | own):
            places[feature].append(place)
    if places:
        lines = (f"\n  {feature}, at {_listed(found)}" for feature, found in places.items())
        raise UnsupportedError(f"{document.name} uses what Partita cannot compile:{''.join(lines)}")


def _listed(places: list[str]) -> str:
    rest = len(places) - _PLACES_SHOWN
    return ", ".join(places[:_PLACES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def _unsupported(
    document: Document, graph: GraphDef, opsets: Opsets, odd_weights: dict[str, str]
) -> Iterator[tuple[str, str]]:
    """Each feature and its place. An odd value is one whose type Partita does not have."""
    odd = dict(odd_weights)
    for name, declared in (*graph.inputs.items(), *graph.outputs):
        if feature := _declared_type(declared):
            odd[name] = feature
    used: set[str] = set()
    for node in graph.nodes:
        if document.function_for(node) is None and (feature := _operator(node, opsets)):
            yield feature, node.place
            used.update(node.inputs + node.outputs)
        elif odd or node.attributes:
            names = [name for name in node.inputs + node.outputs if name in odd]
            used.update(names, *(inner.captures for inner in node.graphs))
            if node.title == "DequantizeLinear":  # It widens weights of any type as it reads them.
                names = [name for name in names if name not in odd_weights]
            for feature in dict.fromkeys([*map(odd.get, names), *_attribute_types(node)]):
                yield f"{node.title} with {feature}", node.place
    for name, feature in odd.items():
        if name not in used:
            yield feature, f'the value "{name}"'


def _operator(node: NodeDef, opsets: Opsets) -> str | None:
    if node.domain not in opsets:
        raise FormatError(f"{node.title} at {node.place} is of a domain that has no opset")
    opset = opsets[node.domain]
    if not node.domain and opset > NEWEST_OPSET:
        return f"{node.title} of opset {opset}, which is too new"
    schema = schema_of(node.domain, node.operator, opset)
    if schema is None:
        if node.title in TRANSLATORS and TRANSLATORS[node.title].is_contributed:
            return None
        return node.title if node.domain else f"{node.title}, which opset {opset} does not have"
    if node.title not in TRANSLATORS and not schema.has_function:
        return node.title
    if not node.domain and opset < OLDEST_OPSET:
        later = schema_of("", node.operator, OLDEST_OPSET)
        if later is None or later.version != schema.version:
            return f"{node.title} of opset {opset}, which is older than {OLDEST_OPSET}"
    validate(node, schema)
    return None


def _element_type(code: int) -> str | None:
    return None if code in DTYPES else f"the element type {element_name(code)}"


def _declared_type(declared: ValueType) -> str | None:
    inner = declared.innermost
    if inner.kind == "other":
        return "a map or a sparse type"
    return _element_type(inner.element) if inner.element else None


def _array_type(array: Array) -> str | None:
    if array.dtype in CODES:
        return None
    return _element_type(helper.np_dtype_to_tensor_dtype(array.dtype))


def _attribute_types(node: NodeDef) -> Iterator[str]:
    for name, value in node.attributes.items():
        if isinstance(value, np.ndarray):
            yield from filter(None, [_array_type(value)])
        elif name in _TYPE_ATTRIBUTES and isinstance(value, int) and value and not node.domain:
            yield from filter(None, [_element_type(value)])
