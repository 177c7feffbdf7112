"""Softmax and its kin, as operators or written out in steps."""

from __future__ import annotations

from partita import graph, ops
from partita.dtypes import is_float
from partita.frontends.onnx.node import Node, translates
from partita.ops.arithmetic import in_float32
from partita.ops.creation import positions
from partita.ops.primitives import (
    Cast,
    Elementwise,
    Expand,
    Reduce,
    Reshape,
)
from partita.ops.promotion import cast
from partita.ops.reductions import reduce
from partita.ops.tensor import Tensor


def _hardmax(x: Tensor, axis: int) -> Tensor:
    """Not by `argmax`, which refuses an empty axis."""
    places = positions(x.sizes[axis], x.builder, trailing=x.ndim - 1 - axis)
    is_peak = (x == reduce("maximum", x, axis, True)) | ops.isnan(x)
    first = reduce("minimum", ops.where(is_peak, places, x.sizes[axis]), axis, True)
    return cast(places == first, x.dtype)


def _log_of_total(shifted: Tensor, axes: tuple[int, ...]) -> Tensor:
    """log(sum(exp(shifted))) where the greatest is 0, exact also when the others add little."""
    is_peak = shifted == 0
    peaks = reduce("add", cast(is_peak, shifted.dtype), axes, True)
    others = reduce("add", ops.where(is_peak, 0, ops.exp(shifted)), axes, True)
    return ops.log1p(others + (peaks - 1))


@in_float32
def _log_softmax(x: Tensor, axis: int) -> Tensor:
    shifted = x - reduce("maximum", x, axis, True)
    return shifted - _log_of_total(shifted, (axis,))


def _beneath(node: graph.Node, *through: type) -> graph.Node:
    while isinstance(node.op, through) and is_float(node.dtype):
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


def _is_less_its_maximum(difference: graph.Node, axes: tuple[int, ...]) -> bool:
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
