"""Linear quantization, and the integer products that go with it."""

from __future__ import annotations

import functools

import numpy as np

from partita import ops, sym
from partita.dtypes import FLOAT32, FLOAT64, INT32, DType, computed_in, extremes, is_integer
from partita.frontends.onnx.elements import CODES
from partita.frontends.onnx.node import Node, translates
from partita.frontends.onnx.operators.windows import convolution
from partita.frontends.onnx.values import Known, Value, tensor_of
from partita.ops.arguments import require_sizes
from partita.ops.creation import positions
from partita.ops.primitives.views import replaced
from partita.ops.promotion import cast
from partita.ops.shapes import along, remap, without_dims
from partita.ops.tensor import Tensor

_UINT8: DType = np.dtype("uint8")

_EXACT_TERMS = 256
"""How many products of two differences of bytes float32 adds exactly: 256 * 255 * 255 < 2**24."""


def _spread(node: Node, factor: Tensor, x: Tensor) -> Tensor:
    """A scale or a zero point, which is per tensor, per axis or per block, shaped for `x`."""
    if block := node.get("block_size"):
        axis = node.axis(x.ndim)
        blocks = sym.ceildiv(x.sizes[axis], block)
        require_sizes(factor, replaced(x.sizes, axis, blocks), "scales and zero points")
        return remap(factor, x.sizes, lambda *at: replaced(at, axis, at[axis] // block))
    if factor.sizes in ((), (1,)) or node.get("axis", 1) >= x.ndim:
        return ops.reshape(factor, ())
    axis = node.axis(x.ndim, default=1)
    return ops.expand(along(factor, axis, x.ndim), x.sizes)


def _saturated(steps: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    wide = computed_in(steps.dtype)
    whole = ops.round(cast(steps, wide))
    return cast(
        ops.clamp(whole if zero is None else whole + cast(zero, wide), *extremes(dtype)), dtype
    )


@translates("QuantizeLinear", note="8-bit and 16-bit integers")
def _quantize(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    dtype = node.dtype("output_dtype", _UINT8 if zero is None else zero.dtype)
    precision = node.dtype("precision", FLOAT64 if is_integer(scale.dtype) else scale.dtype)
    steps = cast(x, precision) / _spread(node, cast(scale, precision), x)
    return _saturated(steps, None if zero is None else _spread(node, zero, x), dtype)


@translates("DequantizeLinear", note="Also 2-bit, 4-bit and float8 initializers")
def _dequantize(node: Node) -> Tensor:
    x, scale, *zero = (_widened(node, value) for value in node.inputs if value is not None)
    steps = _centred(x, _spread(node, zero[0], x) if zero else None)
    values = steps * _spread(node, cast(scale, FLOAT32), x)
    return cast(values, node.dtype("output_dtype", scale.dtype))


def _widened(node: Node, value: Value) -> Tensor:
    if isinstance(value, Known) and value.dtype not in CODES:
        value = Known.constant(value.array.astype(FLOAT32))
    return tensor_of(value, node.builder)


def _centred(x: Tensor, zero: Tensor | None) -> Tensor:
    return cast(x, FLOAT32) if zero is None else cast(x, FLOAT32) - cast(zero, FLOAT32)


def _by_row(factor: Tensor) -> Tensor:
    return ops.unsqueeze(factor, 1) if factor.ndim == 1 else factor


def _integer_product(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Tensor:
    """By float32 products, which are the fast ones, over stretches short enough to be exact.

    A vector stays a row or a column of the result, where the scales can find it.
    """
    a = _centred(a[None] if a.ndim == 1 else a, None if a_zero is None else _by_row(a_zero))
    b = _centred(_by_row(b), b_zero)
    depth = b.sizes[-2]
    if not isinstance(depth, int) or a.sizes[-1] != depth or not 0 < depth <= _EXACT_TERMS**2:
        return cast(ops.matmul(cast(a, FLOAT64), cast(b, FLOAT64)), INT32)
    spans = [(start, min(_EXACT_TERMS, depth - start)) for start in range(0, depth, _EXACT_TERMS)]
    parts = (a.narrow(-1, *span) @ b.narrow(-2, *span) for span in spans)
    return functools.reduce(ops.add, (cast(part, INT32) for part in parts))


def _without_vectors(product: Tensor, a: Tensor, b: Tensor) -> Tensor:
    pairs = (product.ndim - 2, a), (product.ndim - 1, b)
    return without_dims(product, [dim for dim, operand in pairs if operand.ndim == 1])


@translates("MatMulInteger")
def _mat_mul_integer(
    node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None
) -> Tensor:
    return _without_vectors(_integer_product(a, b, a_zero, b_zero), a, b)


@translates("ConvInteger")
def _conv_integer(
    node: Node, x: Tensor, weight: Tensor, x_zero: Tensor | None, weight_zero: Tensor | None
) -> Tensor:
    if weight_zero is not None and weight_zero.ndim:
        weight_zero = along(weight_zero, 0, weight.ndim)
    is_exact = node.builder.facts.proves(sym.le(sym.product(weight.sizes[1:]), _EXACT_TERMS))
    pairs = (x, x_zero), (weight, weight_zero)
    x, weight = (cast(_centred(*pair), FLOAT32 if is_exact else FLOAT64) for pair in pairs)
    return cast(convolution(node, x, weight, None), INT32)


@translates("QLinearMatMul")
def _q_linear_mat_mul(node: Node, *operands: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = operands
    total = cast(_integer_product(a, b, a_zero, b_zero), FLOAT32)
    factor = cast(_by_row(a_scale), FLOAT32) * cast(b_scale, FLOAT32) / _by_row(scale)
    return _without_vectors(_saturated(total * factor, _by_row(zero), zero.dtype), a, b)


@translates("QLinearConv")
def _q_linear_conv(node: Node, *operands: Tensor) -> Tensor:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero = operands[:8]
    total = _conv_integer(node, x, weight, x_zero, weight_zero)
    if (bias := node.tensor("B")) is not None:
        total = total + along(bias, 1, total.ndim)
    factor = along(ops.flatten(x_scale * weight_scale / scale), 1, total.ndim)
    return _saturated(cast(total, FLOAT32) * factor, zero, zero.dtype)


def _unpacked(packed: Tensor, rows: int, bits: int, count: int) -> Tensor:
    """The first `count` numbers of each row of bytes, whose low bits come first."""
    shifts = cast(positions(8 // bits, packed.builder) * bits, _UINT8)
    fields = (ops.reshape(packed, rows, -1, 1) >> shifts) & (2**bits - 1)
    return ops.flatten(fields, 1).narrow(1, 0, count)  # type: ignore[no-any-return]


@translates("com.microsoft.MatMulNBits", note="The weights are widened", is_contributed=True)
def _mat_mul_n_bits(
    node: Node,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    order: Tensor | None,
) -> Tensor:
    if order is not None or node.get("weight_prepacked") or 0 in packed.sizes:
        node.refuse("with g_idx, or with prepacked or empty weights")
    rows, depth, block = node["N"], node["K"], node["block_size"]
    bits, blocks = node.choice("bits", (2, 4, 8), 4), -(-depth // block)
    steps = cast(_unpacked(packed, rows, bits, blocks * block), x.dtype).reshape(
        rows, blocks, block
    )
    if zeros is not None and zeros.dtype == _UINT8:
        zeros = _unpacked(zeros, rows, bits, blocks)
    steps = steps - (2 ** (bits - 1) if zeros is None else zeros.reshape(rows, blocks, 1))
    weight = ops.flatten(steps * scales.reshape(rows, blocks, 1), 1).narrow(1, 0, depth)
    return ops.linear(x, weight, node.tensor(5))
