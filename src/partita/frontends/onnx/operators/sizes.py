"""Operators on shapes, worked out element by element so that they never become kernels.

A rule here may give NotImplemented for any case. The operator's translator then takes it, and
words the error if there is one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from partita import sym
from partita.dtypes import BOOL, INT32, INT64, Array, DType
from partita.errors import DivisionError, Error
from partita.frontends.onnx.node import Node
from partita.frontends.onnx.values import SIZE_DTYPES, Known, is_small, known, sizes_of
from partita.ops.tensor import Tensor
from partita.sym import Condition, Size, say

Rule = Callable[..., Any]


def on_sizes(node: Node) -> Any:
    name = node.definition.title
    if name not in _RULES:
        return NotImplemented
    operands = [known(value) for value in node.inputs]
    if name == "Concat" and any(operands):
        operands = [own or _read(node, x) for own, x in zip(operands, node.inputs, strict=True)]
    if any(own is None and x is not None for own, x in zip(operands, node.inputs, strict=True)):
        return NotImplemented
    try:
        return _RULES[name](node, *operands)
    except Error:
        raise
    except (ValueError, IndexError, TypeError):
        return NotImplemented


def _read(node: Node, value: Any) -> Known | None:
    """Sizes that are data, read now so that the constants joined to them stay constants."""
    if isinstance(value, Tensor) and value.dtype == INT64 and value.sizes == (1,):
        return Known.of(sizes_of(value, node.builder))
    return None


def _moving(move: Callable[..., Any]) -> Rule:
    """A rule that only rearranges its first operand."""

    def rule(node: Node, x: Known, *rest: Known | None) -> Any:
        if any(other is not None and other.is_symbolic for other in rest):
            return NotImplemented
        moved = np.asarray(move(node, x.array), x.array.dtype)
        return Known.of(moved, x.dtype) if x.is_symbolic else Known(moved, x.dtype)

    return rule


def _gather(node: Node, x: Array) -> Any:
    places = np.array(node.ints("indices"), INT64).reshape(node.inputs[1].sizes)
    return np.take(x, places, node["axis"])


def _slice(node: Node, x: Array) -> Array:
    starts, ends = node.ints("starts") or (), node.ints("ends") or ()
    axes = node.axes(x.ndim) or range(len(starts))
    steps = node.ints("steps") or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        first = max(start, -x.shape[axis])  # Unlike Python, ONNX starts on an element.
        x = x[(slice(None),) * axis + (slice(first, end, step),)]
    return x


def _reshape(node: Node, x: Array) -> Array:
    shape = node.ints("shape") or ()
    if min(shape, default=1) < -1 or 0 in shape:
        raise ValueError
    return x.reshape(shape)


def _expand(node: Node, x: Array) -> Array:
    shape = np.broadcast_shapes(x.shape, node.ints("shape") or ())
    if not is_small(shape):
        raise ValueError
    return np.broadcast_to(x, shape).copy()


def _concat(node: Node, *parts: Known) -> Known:
    joined = np.concatenate([part.array for part in parts], node["axis"])
    return Known(joined, parts[0].dtype)


def _each(node: Node, function: Callable[..., Any], *operands: Known) -> Array:
    if any(x.dtype not in SIZE_DTYPES for x in operands):
        raise TypeError
    if not is_small(np.broadcast_shapes(*(x.array.shape for x in operands))):
        raise ValueError
    simplify = node.builder.facts.simplify
    each = np.frompyfunc(lambda *elements: simplify(function(*elements)), len(operands), 1)
    return np.asarray(each(*(x.array.astype(object) for x in operands)), object)


def _typed(node: Node, elements: Any, dtype: DType) -> Known:
    """A number wraps around, as in a kernel. A size cannot, so it has to fit."""
    result = Known.of(elements, dtype)
    if dtype == INT32 and result.is_symbolic:
        for size in result.array.flat:
            fits = sym.all_of(sym.ge(size, -(2**31)), sym.lt(size, 2**31))
            node.builder.require(fits, say("the size {} does not fit in int32", size))
    return result


def _arithmetic(function: Callable[..., Any]) -> Rule:
    return lambda node, *xs: _typed(node, _each(node, function, *xs), xs[-1].dtype)


def _comparison(function: Callable[[Size, Size], Condition]) -> Rule:
    def rule(node: Node, x: Known, other: Known) -> Any:
        if x.dtype == BOOL:
            return NotImplemented
        return Known.of(_each(node, function, x, other), BOOL)

    return rule


def _dividing(node: Node, x: Known, divisor: Known) -> Known:
    facts = node.builder.facts

    def magnitude(size: Size) -> Size:
        return facts.simplify(sym.maximum(size, -size))

    def quotient(top: Size, bottom: Size) -> Size:
        message = say("the size {} was divided by zero", top, error=DivisionError)
        node.builder.require(sym.ne(bottom, 0), message)
        if node.get("fmod") == 0:
            return sym.floordiv(top, bottom)
        whole = sym.floordiv(magnitude(top), magnitude(bottom))
        whole = sym.select(facts.simplify(sym.lt(top, 0)), -whole, whole)
        return sym.select(facts.simplify(sym.lt(bottom, 0)), -whole, whole)

    def remainder(top: Size, bottom: Size) -> Size:
        return top - bottom * quotient(top, bottom)

    function = quotient if node.definition.operator == "Div" else remainder
    return Known.of(_each(node, function, x, divisor), x.dtype)


def _cast(node: Node, x: Known, like: Known | None = None) -> Any:
    dtype = node.dtype("to") if like is None else like.dtype
    if dtype == x.dtype:
        return x
    if dtype not in SIZE_DTYPES:
        return NotImplemented

    def convert(element: Any) -> Any:
        if BOOL in (dtype, x.dtype):
            return sym.ne(element, 0) if dtype == BOOL else sym.select(element, 1, 0)
        return element

    return _typed(node, _each(node, convert, x), dtype)


def _where(node: Node, flags: Known, x: Known, other: Known) -> Any:
    return NotImplemented if x.dtype == BOOL else _arithmetic(sym.select)(node, flags, x, other)


def _reduction(function: Callable[[list[Size]], Size]) -> Rule:
    def rule(node: Node, x: Known, axes: Known | None = None) -> Any:
        if x.ndim != 1 or not x.is_symbolic or x.dtype == BOOL:
            return NotImplemented
        if not node.axes(1) and node.get("noop_with_empty_axes"):
            return x
        result = function(x.array.tolist())
        return _typed(node, [result] if node["keepdims"] else result, x.dtype)

    return rule


_RULES: dict[str, Rule] = {
    "Gather": _moving(_gather),
    "Unsqueeze": _moving(lambda node, x: np.expand_dims(x, node.ints("axes") or ())),
    "Squeeze": _moving(lambda node, x: np.squeeze(x, node.ints("axes") or None)),
    "Transpose": _moving(lambda node, x: np.transpose(x, node.get("perm"))),
    "Slice": _moving(_slice),
    "Reshape": _moving(_reshape),
    "Expand": _moving(_expand),
    "Concat": _concat,
    "Cast": _cast,
    "CastLike": _cast,
    "Where": _where,
    "Div": _dividing,
    "Mod": _dividing,
    "Add": _arithmetic(operator.add),
    "Sub": _arithmetic(operator.sub),
    "Mul": _arithmetic(operator.mul),
    "Neg": _arithmetic(operator.neg),
    "Abs": _arithmetic(lambda size: sym.maximum(size, -size)),
    "Min": _arithmetic(sym.minimum),
    "Max": _arithmetic(sym.maximum),
    "And": _arithmetic(sym.all_of),
    "Or": _arithmetic(sym.any_of),
    "Not": _arithmetic(sym.negate),
    "Equal": _comparison(sym.eq),
    "Less": _comparison(sym.lt),
    "LessOrEqual": _comparison(sym.le),
    "Greater": _comparison(sym.gt),
    "GreaterOrEqual": _comparison(sym.ge),
    "ReduceProd": _reduction(sym.product),
    "ReduceSum": _reduction(sym.total),
    "ReduceMin": _reduction(lambda sizes: sym.minimum(*sizes)),
    "ReduceMax": _reduction(lambda sizes: sym.maximum(*sizes)),
}
