"""Operators that combine or order the elements along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from partita import ops, sym
from partita.dtypes import FLOAT64, INT64, computed_in, is_float
from partita.frontends.onnx.node import Node, translates
from partita.ops.primitives import (
    Concat,
    Narrow,
    Scan,
    identity,
)
from partita.ops.primitives.views import replaced
from partita.ops.promotion import cast
from partita.ops.reductions import reduce
from partita.ops.shapes import without_dims
from partita.ops.sorting import ranked
from partita.ops.tensor import Tensor

Axes = tuple[int, ...]


def _over(combine: str, x: Tensor, axes: Axes) -> Tensor:
    return reduce(combine, x, axes, True) if axes else x


def _real(x: Tensor) -> Tensor:
    return x if is_float(x.dtype) else cast(x, FLOAT64)


def _mean(x: Tensor, axes: Axes) -> Tensor:
    if is_float(x.dtype):
        return ops.mean(x, axes, True) if axes else x
    count = sym.product(x.sizes[axis] for axis in axes)
    total = _over("add", x if x.dtype.itemsize == 8 else cast(x, INT64), axes)
    return ops.div(total, sym.maximum(count, 1), rounding_mode="trunc")


_REDUCTIONS: dict[str, Callable[[Tensor, Axes], Tensor]] = {
    "ReduceSum": lambda x, axes: _over("add", x, axes),
    "ReduceProd": lambda x, axes: _over("mul", x, axes),
    "ReduceMin": lambda x, axes: _over("minimum", x, axes),
    "ReduceMax": lambda x, axes: _over("maximum", x, axes),
    "ReduceMean": _mean,
    "ReduceL1": lambda x, axes: _over("add", abs(x), axes),
    "ReduceL2": lambda x, axes: ops.sqrt(_over("add", ops.square(_real(x)), axes)),
    "ReduceSumSquare": lambda x, axes: _over("add", x * x, axes),
    "ReduceLogSum": lambda x, axes: ops.log(_over("add", _real(x), axes)),
    "ReduceLogSumExp": lambda x, axes: ops.logsumexp(_real(x), axes, True) if axes else x,
}


@translates(*_REDUCTIONS)
def _reduce(node: Node, x: Tensor) -> Tensor:
    # PyTorch exports a reduction over axis 0 of a scalar as it is, and ONNX Runtime runs it.
    axes = tuple(axis for axis in node.axes(max(x.ndim, 1)) or () if axis < x.ndim)
    axes = axes or (() if node.get("noop_with_empty_axes") else tuple(range(x.ndim)))
    result = _REDUCTIONS[node.definition.operator](cast(x, computed_in(x.dtype)), axes)
    return cast(result if node["keepdims"] else without_dims(result, axes), x.dtype)


@translates("ArgMax", "ArgMin")
def _arg_extreme(node: Node, x: Tensor) -> Any:
    find = ops.argmax if node.definition.operator == "ArgMax" else ops.argmin
    axis, keep = node.axis(x.ndim), bool(node["keepdims"])
    if not node.get("select_last_index"):
        return find(x, axis, keep)
    return -find(ops.flip(x, axis), axis, keep) + (x.sizes[axis] - 1)


@translates("CumSum", "CumProd")
def _cumulative(node: Node, x: Tensor) -> Tensor:
    combine, axis = "add" if node.definition.operator == "CumSum" else "mul", node.axis(x.ndim)
    x = ops.flip(x, axis) if node["reverse"] else x
    if node["exclusive"]:
        shape, start = replaced(x.sizes, axis, 1), identity(combine, x.dtype)
        first = ops.full(shape, start, dtype=x.dtype, builder=node.builder)
        x = first.apply(Concat(axis), x).apply(Narrow(axis, 0, x.sizes[axis]))
    result = x.apply(Scan(combine, axis))
    return ops.flip(result, axis) if node["reverse"] else result


@translates("TopK")
def _top_k(node: Node, x: Tensor) -> Any:
    count = node.size("K" if node.version >= 10 else "k")
    return tuple(ranked(x, node.axis(x.ndim), count, descending=bool(node.get("largest", 1))))
