"""From protobuf messages to a document."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from partita import limits
from partita.dtypes import Array
from partita.errors import FormatError, LimitError
from partita.frontends.onnx.document import (
    Document,
    FunctionDef,
    GraphDef,
    Metadata,
    NodeDef,
    Opsets,
    Reference,
    ValueType,
)

_CONTROL_FLOW = ("If", "Loop", "Scan")
_UNDECLARED = ValueType("undeclared")


class Parser:
    """`read_tensor` gives a tensor's contents, wherever they are stored. `each` is a `map`."""

    def __init__(
        self,
        read_tensor: Callable[[onnx.TensorProto], Array] = numpy_helper.to_array,
        each: Callable[..., Iterable[Array]] = map,
    ) -> None:
        self._read_tensor, self._each = read_tensor, each

    def document(self, name: str, model: onnx.ModelProto) -> Document:
        opsets = _opsets(model.opset_import)
        functions = {
            (_domain(f.domain), f.name, f.overload): self.function(f, opsets)
            for f in model.functions
        }
        metadata = Metadata(
            model.producer_name,
            model.graph.name,
            model.graph.doc_string,
            model.domain,
            model.doc_string,
            model.model_version,
            {entry.key: entry.value for entry in model.metadata_props},
        )
        graph = self._graph(model.graph)
        if graph.captures:
            raise FormatError(f'{name} uses "{min(graph.captures)}", which nothing defines')
        return Document(name, graph, opsets, functions, metadata)

    def function(self, proto: onnx.FunctionProto, outer: Opsets) -> FunctionDef:
        body = GraphDef(
            proto.name,
            dict.fromkeys(proto.input, _UNDECLARED),
            tuple((name, _UNDECLARED) for name in proto.output),
            {},
            self._nodes(proto.node, proto.input),
        )
        defaults = {default.name: self.attribute(default) for default in proto.attribute_proto}
        return FunctionDef(body, {**outer, **_opsets(proto.opset_import)}, defaults)

    def _graph(self, proto: onnx.GraphProto, *, keep: bool = False) -> GraphDef:
        names = (tensor.name for tensor in proto.initializer)
        initializers = dict(
            zip(names, self._each(self._read_tensor, proto.initializer), strict=True)
        )
        initializers.update((s.values.name, self._dense(s)) for s in proto.sparse_initializer)
        inputs = {value.name: _value_type(value.type) for value in proto.input}
        _require_text(proto.name, *inputs, *initializers, *(value.name for value in proto.output))
        if len(inputs) != len(proto.input):
            raise FormatError(f'the graph "{proto.name}" has two inputs with one name')
        return GraphDef(
            proto.name,
            inputs,
            tuple((value.name, _value_type(value.type)) for value in proto.output),
            initializers,
            self._nodes(proto.node, [*inputs, *initializers]),
            proto.SerializeToString() if keep else b"",
        )

    def _nodes(self, protos: Iterable[onnx.NodeProto], given: Iterable[str]) -> tuple[NodeDef, ...]:
        return _in_order([self._node(proto) for proto in protos], set(given))

    def _node(self, proto: onnx.NodeProto) -> NodeDef:
        _require_text(proto.name, proto.op_type, proto.domain, *proto.input, *proto.output)
        attributes, kinds = {}, {}
        for given in proto.attribute:
            _require_text(given.name)
            if not given.name.startswith("__"):  # onnx's checker leaves such names to tools.
                attributes[given.name] = self.attribute(given, proto.op_type)
                kinds[given.name] = given.type
        return NodeDef(
            _domain(proto.domain),
            proto.op_type,
            proto.overload,
            proto.name,
            tuple(proto.input[:]),
            tuple(proto.output[:]),
            attributes,
            kinds,
        )

    def attribute(self, proto: AttributeProto, operator: str = "") -> Any:
        if proto.ref_attr_name:
            return Reference(proto.ref_attr_name)
        match proto.type:
            case AttributeProto.TENSOR:
                return self._read_tensor(proto.t)
            case AttributeProto.SPARSE_TENSOR:
                return self._dense(proto.sparse_tensor)
            case AttributeProto.GRAPH:
                return self._graph(proto.g, keep=operator not in _CONTROL_FLOW)
            case AttributeProto.TYPE_PROTO:
                return _value_type(proto.tp)
            case AttributeProto.STRING:
                return proto.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in proto.strings]
            case AttributeProto.INT | AttributeProto.INTS:
                return proto.i if proto.type == AttributeProto.INT else proto.ints[:]
            case AttributeProto.FLOAT | AttributeProto.FLOATS:
                return proto.f if proto.type == AttributeProto.FLOAT else proto.floats[:]
        return None  # No supported operator takes any other type.

    def _dense(self, sparse: onnx.SparseTensorProto) -> Array:
        values, places = self._read_tensor(sparse.values), self._read_tensor(sparse.indices)
        shape = tuple(sparse.dims)
        try:
            dense = np.zeros(math.prod(shape), values.dtype)
            dense[places if places.ndim == 1 else np.ravel_multi_index(places.T, shape)] = values
            return dense.reshape(shape)
        except MemoryError:
            raise LimitError(f"a sparse tensor of shape {shape} does not fit in memory") from None
        except (ValueError, IndexError, TypeError) as error:
            name = sparse.values.name
            raise FormatError(f'the sparse tensor "{name}" is invalid: {error}') from None


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(entries: Iterable[onnx.OperatorSetIdProto]) -> Opsets:
    return {_domain(entry.domain): entry.version for entry in entries}


def _value_type(proto: onnx.TypeProto) -> ValueType:
    match proto.WhichOneof("value"):
        case "tensor_type":
            tensor = proto.tensor_type
            if len(tensor.shape.dim) > limits.MAX_RANK:
                rank = len(tensor.shape.dim)
                raise LimitError(f"a tensor has {rank} axes; the limit is {limits.MAX_RANK}")
            shape = tuple(map(_axis, tensor.shape.dim)) if tensor.HasField("shape") else None
            return ValueType("tensor", tensor.elem_type, shape)
        case "sequence_type":
            return ValueType("seq", item=_value_type(proto.sequence_type.elem_type))
        case "optional_type":
            return ValueType("optional", item=_value_type(proto.optional_type.elem_type))
        case None:
            return _UNDECLARED
    return ValueType("other")


def _axis(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:  # Some exporters write -1 for "any".
        return dim.dim_value
    _require_text(dim.dim_param)
    return dim.dim_param or None


def _require_text(*names: str | bytes) -> None:
    """Protobuf gives bytes for a string that it cannot decode."""
    for name in names:
        if isinstance(name, bytes):
            raise FormatError(f"the model is damaged: the name {name!r:.60} is not UTF-8")


def _in_order(nodes: Sequence[NodeDef], given: set[str]) -> tuple[NodeDef, ...]:
    """Each node after those that it reads. The format asks for that, but not every tool obeys."""
    maker: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in given or name in maker:
                raise FormatError(f'{node.title} at {node.place} defines "{name}" a second time')
            maker[name] = position
    needs = {n: [maker[r] for r in node.reads if r in maker] for n, node in enumerate(nodes)}
    if all(earlier < position for position, before in needs.items() for earlier in before):
        return tuple(nodes)
    try:
        return tuple(nodes[n] for n in graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as cycle:
        node = nodes[cycle.args[1][0]]
        raise FormatError(f"{node.title} at {node.place} depends on its own result") from None
