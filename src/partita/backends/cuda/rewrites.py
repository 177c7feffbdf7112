"""Restates a graph in the forms that the libraries and the hardware take."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from partita import sym
from partita.backends.cuda.biases import biased_products
from partita.dtypes import FLOAT16, FLOAT32, INT32, INT64, computed_in, extremes, is_float
from partita.graph import Builder, Graph, Node, rewrite
from partita.graph.builder import Rule
from partita.lower.routines import Routine
from partita.ops.arithmetic import maximum, where
from partita.ops.creation import positions, zeros
from partita.ops.nn.attention import Attention
from partita.ops.nn.convolution import Convolution
from partita.ops.padding import pad_axes
from partita.ops.primitives import (
    Argsort,
    Bitcast,
    Expand,
    MatMul,
    Permute,
    Reduce,
    Reshape,
    Scatter,
    identity,
)
from partita.ops.promotion import as_tensor, cast, expanded
from partita.ops.reductions import reduce
from partita.ops.shapes import remap
from partita.ops.tensor import Tensor

_FEW_RESULTS = 16  # A reduction to so few values would leave nearly all of the GPU idle.
_LONG = 1 << 16
_SHARE = 4096


def claims(node: Node) -> bool:
    match node.op:
        case Attention(scale):  # The fused kernels take the greatest score before they scale it.
            return computed_in(node.dtype) == FLOAT32 and scale > 0
        case Convolution(strides):
            return is_float(node.dtype) and len(strides) <= 3
    return False


def restated(graph: Graph) -> Graph:
    def rule(function: Callable[..., Tensor | None]) -> list[Rule]:
        def on_node(builder: Builder, node: Node) -> Node | None:
            result = function(node.op, *(Tensor(operand, builder) for operand in node.operands))
            return None if result is None else result.node

        return [on_node]

    rules: dict[Any, Callable[..., Tensor | None]] = {
        MatMul: _product,
        Convolution: _convolution,
        Attention: _attention,
        Argsort: _argsort,
        Scatter: _scatter,
        Reduce: _long_reduction,
    }
    if not any(isinstance(step, Node) and type(step.op) in rules for step in graph.walk()):
        return graph
    return rewrite(graph, {kind: rule(own) for kind, own in rules.items()}, biased_products(graph))


def _product(op: MatMul, left: Tensor, right: Tensor) -> Tensor | None:
    return left.apply(Routine(op, left.ndim - 2), right) if is_float(left.dtype) else None


def _convolution(op: Convolution, x: Tensor, weight: Tensor) -> Tensor:
    """cuDNN pads both sides alike. cuBLAS takes a kernel of one tap, and reads pieces in place."""
    if not all(isinstance(before, int) and 0 <= before == after for before, after in op.pads):
        x = pad_axes(x, dict(enumerate(op.pads, 2)))
        op = Convolution(op.strides, op.dilations, ((0, 0),) * len(op.pads), op.groups)
    (batch, channels, *space), (filters, _, *taps) = x.sizes, weight.sizes
    if {*taps, *op.strides, op.groups} != {1} or set(op.pads) != {(0, 0)}:
        return x.apply(Routine(op, 0, tuple(range(x.ndim))), weight)
    left = expanded(weight.apply(Reshape((1, filters, channels))), (batch, filters, channels))
    result = left.apply(MatMul(), x.apply(Reshape((batch, channels, sym.product(space)))))
    return result.apply(Reshape((batch, filters, *space)))


def _attention(op: Attention, query: Tensor, key: Tensor, value: Tensor, *biases: Tensor) -> Tensor:
    """PyTorch takes a mask or the main diagonal, and always gives 0 for a fully masked row."""
    builder, rank, scores = query.builder, query.ndim, (*query.sizes[:-1], key.sizes[-2])
    *batch, heads, rows, width = range(-1, rank)
    order = (*batch[1:], rows, heads, width) if rank > 2 else (rows, width)
    if not biases and op.diagonal in (None, 0):
        return query.apply(Routine(op, rank - 2, order), key, value)
    bias = _unexpanded(biases[0]) if biases else zeros((), dtype=query.dtype, builder=builder)
    bias = _within_range(bias)
    if op.diagonal is not None:
        last = positions(scores[-2], builder, trailing=1) + op.diagonal
        bias = where(positions(scores[-1], builder) <= last, bias, -math.inf)
    routine = Routine(Attention(op.scale, None, True), rank - 2, order)
    result = query.apply(routine, key, value, expanded(bias, scores))
    if op.masked_rows_are_zero:
        return result
    is_masked = reduce("maximum", bias, -1, keepdim=True) == -math.inf
    return where(is_masked & (as_tensor(scores[-1], builder) > 0), math.nan, result)


def _within_range(bias: Tensor) -> Tensor:
    """The fused kernels multiply scores by log2(e), which would turn the least float into -inf.

    This draws in only values below -5e37, and keeps their order, which is all that matters there.
    """
    return bias if bias.dtype == FLOAT16 else maximum(bias, bias * 0.25 - 2.0**125)


def _unexpanded(x: Tensor) -> Tensor:
    return Tensor(x.node.operands[0], x.builder) if isinstance(x.node.op, Expand) else x


def _mirrored(bits: Tensor) -> Tensor:
    """A float's bits as an integer that sorts as the float does. It is its own inverse."""
    return where(bits < 0, bits ^ extremes(bits.dtype)[1], bits)


def _as_integer(x: Tensor, nan_is_greatest: bool) -> Tensor:
    x = cast(x, computed_in(x.dtype))
    bits = _mirrored(x.apply(Bitcast(np.dtype(f"int{8 * x.dtype.itemsize}"))))
    return where(x != x, extremes(bits.dtype)[nan_is_greatest], bits)


def _argsort(op: Argsort, keys: Tensor) -> Tensor:
    """On signed integers, as a radix sort would tell NaNs and zeros apart by their signs."""
    if is_float(keys.dtype):
        keys = _as_integer(where(keys == 0, 0, keys), nan_is_greatest=True)
    elif keys.dtype == np.uint64:
        keys = keys.apply(Bitcast(INT64)) ^ extremes(INT64)[0]
    elif keys.dtype.kind != "i":
        keys = cast(keys, INT32 if keys.dtype.itemsize < 4 else INT64)
    return keys.apply(Routine(op, keys.ndim - 1, tuple(range(keys.ndim))))


def _scatter(op: Scatter, base: Tensor, updates: Tensor, *places: Tensor) -> Tensor | None:
    """In a type that has atomic operations: 32 bits or more, and an integer for extremes."""
    dtype = base.dtype
    if op.combine in ("minimum", "maximum") and is_float(dtype):
        base, updates = (_as_integer(x, op.combine == "maximum") for x in (base, updates))
        bits = _mirrored(base.apply(op, updates, *places))
        return cast(bits.apply(Bitcast(computed_in(dtype))), dtype)
    if op.combine is None or dtype.itemsize >= 4:
        return None
    base, updates = (cast(x, FLOAT32 if is_float(dtype) else INT32) for x in (base, updates))
    return cast(base.apply(op, updates, *places), dtype)


def _long_reduction(op: Reduce, x: Tensor) -> Tensor | None:
    """Many programs take a share each, and PyTorch combines what they find."""
    kept = [dim for dim in range(x.ndim) if dim not in op.dims]
    results, length = (sym.product(x.sizes[dim] for dim in dims) for dims in (kept, op.dims))
    if not (is_float(x.dtype) and isinstance(results, int) and 0 < results <= _FEW_RESULTS):
        return None
    if x.builder.facts.proves(sym.le(length, _LONG)):
        return None
    rows = x.apply(Permute((*kept, *op.dims))).apply(Reshape((results, length)))
    count = sym.ceildiv(length, _SHARE)
    shares = remap(rows, (results, count, _SHARE), lambda row, n, at: (row, n * _SHARE + at))
    places = positions(count, x.builder, trailing=1) * _SHARE + positions(_SHARE, x.builder)
    wide, nothing = cast(shares, computed_in(x.dtype)), identity(op.combine, x.dtype)
    parts = where(places < length, wide, nothing).apply(Reduce(op.combine, (2,)))
    whole = parts.apply(Routine(Reduce(op.combine, (1,)), 0))
    shape = tuple(1 if dim in op.dims else size for dim, size in enumerate(x.sizes))
    return cast(whole, x.dtype).apply(Reshape(shape))
