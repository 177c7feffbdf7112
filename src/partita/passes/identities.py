"""Rules for elementwise operators. All but `divide_by_multiplying` change no bit of a result."""

from __future__ import annotations

import math

import numpy as np

from partita.dtypes import BOOL, FLOAT32, FLOAT64, DType, category, extremes, is_float
from partita.graph import Builder, Node
from partita.ops.primitives import Cast, Elementwise, Expand
from partita.passes.patterns import filled, function_of, scaling, sole_value

_RIGHT_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "quotient": 1, "or": 0, "xor": 0}
_COMMUTATIVE = ("add", "mul", "and", "or", "xor")


def drop_identity(builder: Builder, node: Node) -> Node | None:
    function, operands = function_of(node), node.operands
    match function:
        case "copy":  # Every result of a graph gets memory of its own anyway.
            return operands[0]
        case "neg" | "not" if function_of(operands[0]) == function:
            return operands[0].operands[0]
        case "where" if operands[1] is operands[2]:
            return operands[1]
        case "where" if (condition := sole_value(operands[0])) is not None:
            return operands[1 if condition else 2]
        case "and" | "or" if node.dtype == BOOL:
            for x, other in (operands, operands[::-1]):
                if (flag := sole_value(other)) is not None:
                    return x if flag == (function == "and") else other
        case str() if function in _RIGHT_NEUTRAL:
            for x, other in (operands, operands[::-1])[: 2 if function in _COMMUTATIVE else 1]:
                if _is_neutral(function, sole_value(other)):
                    return x
    return None


def _is_neutral(function: str, number: float | None) -> bool:
    if number != _RIGHT_NEUTRAL[function]:
        return False
    if isinstance(number, float) and number == 0:  # -0.0 + 0.0 is 0.0, but x + -0.0 is always x.
        return (math.copysign(1, number) < 0) == (function == "add")
    return True


def divide_by_multiplying(builder: Builder, node: Node) -> Node | None:
    """By a power of two, which is exact, or inside `erf` or `tanh`, which damp the rounding.

    Any other quotient stays as it is: a `floor` or a comparison could make its last bit count.
    """
    function = function_of(node)
    quotient = node.operands[0] if function in ("erf", "tanh") else node
    if function_of(quotient) != "div" or node.dtype not in (FLOAT32, FLOAT64):
        return None
    if (scaled := scaling(quotient)) is None:
        return None
    x, factor = scaled
    is_exact = abs(math.frexp(sole_value(quotient.operands[1]))[0]) == 0.5
    tiny = float(np.finfo(node.dtype).tiny)
    if not tiny <= abs(factor) <= 1 / tiny or (quotient is node and not is_exact):
        return None
    product = builder.emit(Elementwise("mul"), x, filled(builder, factor, node.dtype, node.shape))
    return product if quotient is node else builder.emit(node.op, product)


def merge_casts(builder: Builder, node: Node) -> Node | None:
    """A cast that loses nothing is not needed before another."""
    (inner,) = node.operands
    if isinstance(inner.op, Cast) and _holds(inner.dtype, inner.operands[0].dtype):
        (source,) = inner.operands
        # From floats, integers saturate; from integers, they wrap.
        if node.dtype == source.dtype or is_float(source.dtype) == is_float(inner.dtype):
            return builder.emit(node.op, source)
    return None


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is a value of `wide`."""
    if category(wide) != category(narrow):
        widens = category(wide) > category(narrow)
        return narrow == BOOL or (widens and wide.itemsize > max(narrow.itemsize, 2))
    if is_float(wide):
        return wide.itemsize > narrow.itemsize
    return extremes(wide)[0] <= extremes(narrow)[0] and extremes(narrow)[1] <= extremes(wide)[1]


def compute_before_expanding(builder: Builder, node: Node) -> Node | None:
    """Along an axis that every operand repeats, one element is computed, and then repeated."""
    if not all(isinstance(operand.op, Expand) for operand in node.operands):
        return None
    sources = [operand.operands[0] for operand in node.operands]
    columns = zip(*(builder.type_of(source).shape for source in sources), strict=True)
    varying = [set(sizes) - {1} or {1} for sizes in columns]
    shape = tuple(
        sizes.pop() if len(sizes) == 1 else whole
        for sizes, whole in zip(varying, node.shape, strict=True)
    )
    if shape == node.shape:
        return None
    small = builder.emit(node.op, *(builder.emit(Expand(shape), source) for source in sources))
    return builder.emit(Expand(node.shape), small)
