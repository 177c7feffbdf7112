"""Operators that make a tensor from attributes and sizes."""

from __future__ import annotations

from typing import Any

import numpy as np

from partita import ops, sym
from partita.dtypes import FLOAT32, FLOAT64, INT64, computed_in, is_float
from partita.errors import ArgumentError
from partita.frontends.onnx.node import Node, translates
from partita.frontends.onnx.values import Known, dense, is_small
from partita.ops.arguments import as_size
from partita.ops.creation import positions
from partita.ops.promotion import cast, expanded
from partita.ops.tensor import Tensor
from partita.sym import say


@translates("Constant")
def _constant(node: Node) -> Known:
    ((name, value),) = node.attributes.items()
    if name.startswith("value_string"):
        node.refuse("with strings")
    if not isinstance(value, np.ndarray):
        value = np.array(value, INT64 if name.startswith("value_int") else FLOAT32)
    return Known.constant(value)


@translates("ConstantOfShape")
def _constant_of_shape(node: Node) -> Any:
    value, shape = node.get("value", np.zeros(1, FLOAT32)).reshape(()), node.sizes("input") or ()
    node.builder.require_shape(shape, "ConstantOfShape")
    if value.dtype == INT64 and is_small(shape):
        return Known.constant(np.full(node.ints("input") or (), value))
    return expanded(Tensor(node.builder.constant(value), node.builder), shape)


@translates("Shape")
def _shape(node: Node) -> Known:
    return Known.of(dense(node.inputs[0]).sizes[node.get("start", 0) : node.get("end")])


@translates("Size")
def _size(node: Node) -> Known:
    return Known.of(sym.product(dense(node.inputs[0]).sizes))


@translates("Range")
def _range(node: Node) -> Any:
    dtype, builder = dense(node.inputs[0]).dtype, node.builder
    if is_float(dtype):
        return _float_range(*(node.tensor(position) for position in range(3)))
    start, limit, step = (node.size(name) for name in ("start", "limit", "delta"))
    builder.require(sym.ne(step, 0), say("Range got a step of 0", error=ArgumentError))
    count = builder.facts.simplify(sym.maximum(-sym.floordiv(start - limit, step), 0))
    values = positions(count, builder)
    values = values if step == 1 else values * step
    return cast(values if start == 0 else values + start, dtype)


def _float_range(*bounds: Any) -> Tensor:
    dtype, builder = bounds[0].dtype, bounds[0].builder
    start, limit, step = (cast(bound.reshape(()), FLOAT64) for bound in bounds)
    steps = (limit - start) / step
    is_finite = sym.ne(as_size(cast(ops.isfinite(steps), INT64), builder), 0)
    builder.require(is_finite, say("Range got a step of 0, or no finite end", error=ArgumentError))
    count = builder.read(cast(ops.clamp(ops.ceil(steps), 0), INT64).node, "count", signed=False)
    values = cast(positions(count, builder), FLOAT64) * step + start
    return cast(cast(values, computed_in(dtype)), dtype)


@translates("EyeLike")
def _eye_like(node: Node, x: Tensor) -> Tensor:
    rows, columns = x.sizes
    diagonal = positions(columns, x.builder) - positions(rows, x.builder, trailing=1)
    return cast(diagonal == node["k"], node.dtype("dtype", x.dtype))


@translates("OneHot")
def _one_hot(node: Node, indices: Tensor, _: Tensor, values: Tensor) -> Tensor:
    depth, axis = node.size("depth"), node.axis(indices.ndim + 1)
    places = ops.unsqueeze(cast(indices, INT64), axis)
    if node.version >= 11:
        places = ops.where(places < 0, places + depth, places)
    is_hot = places == positions(depth, node.builder, trailing=indices.ndim - axis)
    pair = values.reshape(2)
    return ops.where(is_hot, pair[1], pair[0])


@translates("Trilu")
def _trilu(node: Node, x: Tensor) -> Tensor:
    return (ops.triu if node["upper"] else ops.tril)(x, node.size("k", 0))
