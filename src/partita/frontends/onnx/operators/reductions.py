"""Operators that combine or order the elements along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from partita import graph, ops, sym
from partita.dtypes import FLOAT64, computed_in, is_float
from partita.frontends.onnx.node import Node, translates
from partita.ops.arithmetic import in_float32
from partita.ops.creation import positions
from partita.ops.primitives import (
    Cast,
    Concat,
    Elementwise,
    Expand,
    Narrow,
    Reduce,
    Reshape,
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
    return ops.div(_over("add", x, axes), sym.maximum(count, 1), rounding_mode="trunc")


_REDUCTIONS: dict[str, Callable[[Tensor, Axes], Tensor]] = {
    "ReduceSum": lambda x, axes: _over("add", x, axes),
    "ReduceProd": lambda x, axes: _over("mul", x, axes),
    "ReduceMin": lambda x, axes: _over("minimum", x, axes),
    "ReduceMax": lambda x, axes: _over("maximum", x, axes),
    "ReduceMean": _mean,
    "ReduceL1": lambda x, axes: _over("add", abs(x), axes),
    "ReduceL2": lambda x, axes: ops.sqrt(_over("add", ops.square(_real(x)), axes)),
    "ReduceSumSquare": lambda x, axes: _over("add", x * x, axes),
    "ReduceLogSum": lambda x, axes: ops.log(_real(_over("add", x, axes))),
    "ReduceLogSumExp": lambda x, axes: ops.logsumexp(_real(x), axes, True) if axes else x,
}


@translates(*_REDUCTIONS)
def _reduce(node: Node, x: Tensor) -> Tensor:
    axes = node.axes(x.ndim) or (() if node.get("noop_with_empty_axes") else tuple(range(x.ndim)))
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


def _hardmax(x: Tensor, axis: int) -> Tensor:
    places = positions(x.sizes[axis], x.builder, trailing=x.ndim - 1 - axis)
    return cast(places == ops.argmax(x, axis, True), x.dtype)


def _log_of_total(shifted: Tensor, axes: Axes) -> Tensor:
    """log(sum(exp(shifted))) where the greatest is 0, exact also when the others add little."""
    is_peak = shifted == 0
    peaks = _over("add", cast(is_peak, shifted.dtype), axes)
    return ops.log1p(_over("add", ops.where(is_peak, 0, ops.exp(shifted)), axes) + (peaks - 1))


@in_float32
def _log_softmax(x: Tensor, axis: int) -> Tensor:
    shifted = x - _over("maximum", x, (axis,))
    return shifted - _log_of_total(shifted, (axis,))


def _beneath(node: graph.Node, *through: type) -> graph.Node:
    while isinstance(node.op, through):
        (node,) = node.operands
    return node


@translates("Log")
def _log(node: Node, x: Tensor) -> Tensor:
    """A LogSoftmax that is written out in its steps is as exact as the operator."""
    total = _beneath(x.node, Cast)
    if isinstance(total.op, Reduce) and total.op.combine == "add":
        powers = _beneath(total.operands[0], Cast)
        if powers.op == Elementwise("exp"):
            shifted, axes = Tensor(powers.operands[0], x.builder), total.op.dims
            if _is_less_its_maximum(_beneath(shifted.node, Cast), axes):
                return cast(_log_of_total(cast(shifted, total.dtype), axes), x.dtype)
    return ops.log(x)


def _is_less_its_maximum(difference: graph.Node, axes: Axes) -> bool:
    if difference.op != Elementwise("sub"):
        return False
    values, peak = (_beneath(side, Cast, Expand) for side in difference.operands)
    return peak.op == Reduce("maximum", axes) and _beneath(peak.operands[0], Cast) is values


_NORMALISERS = {"Softmax": ops.softmax, "LogSoftmax": _log_softmax, "Hardmax": _hardmax}


@translates(*_NORMALISERS)
def _softmax(node: Node, x: Tensor) -> Tensor:
    normalise, axis = _NORMALISERS[node.definition.operator], node.axis(x.ndim)
    if node.version >= 13:
        return normalise(x, axis)
    return normalise(ops.flatten(x, axis), axis).apply(Reshape(x.sizes))


@translates("TopK")
def _top_k(node: Node, x: Tensor) -> Any:
    count = node.size("K" if node.version >= 10 else "k")
    return tuple(ranked(x, node.axis(x.ndim), count, descending=bool(node.get("largest", 1))))
