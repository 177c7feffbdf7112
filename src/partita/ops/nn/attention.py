"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from partita import sym
from partita.dtypes import BOOL, computed_in, is_float
from partita.errors import ArgumentError, ShapeError, UnsupportedError
from partita.graph import Builder, TensorType
from partita.ops.arguments import as_number, require_one_dtype
from partita.ops.arithmetic import exp, pow, where
from partita.ops.calling import operator
from partita.ops.composite import Composite
from partita.ops.creation import positions
from partita.ops.primitives.elementwise import FLOATS, common_dtype, common_shape
from partita.ops.promotion import Operand, broadcast_shapes, cast, expanded
from partita.ops.rearranging import repeat_each
from partita.ops.reductions import reduce
from partita.ops.tensor import Tensor
from partita.sym import Size, say

__all__ = ["scaled_dot_product_attention"]


@dataclass(frozen=True)
class Attention(Composite):
    """attention(query, key, value, [bias]) is `softmax(query @ key.mT * scale + bias) @ value`.

    All operands have the same batch axes. With a `diagonal`, query i sees only the keys up to
    `i + diagonal`. A row whose scores are all -inf gives 0 if `masked_rows_are_zero`, or else NaN.
    """

    scale: float
    diagonal: Size | None
    masked_rows_are_zero: bool

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        query, key, value, *bias = operands
        shapes = query.shape, key.shape, value.shape
        message = say("attention cannot combine a query {}, a key {} and a value {}", *shapes)
        if not 2 <= len(query.shape) == len(key.shape) == len(value.shape) or len(bias) > 1:
            raise ShapeError(message.text())
        dtype = common_dtype(operands, FLOATS, self.name)
        batch = common_shape([TensorType(s[:-2], dtype) for s in shapes], builder, self.name)
        builder.require(sym.eq(query.shape[-1], key.shape[-1]), message)
        builder.require(sym.eq(key.shape[-2], value.shape[-2]), message)
        scores = TensorType((*batch, query.shape[-2], key.shape[-2]), dtype)
        common_shape([scores, *bias], builder, self.name)
        return TensorType((*batch, query.shape[-2], value.shape[-1]), dtype)

    def decompose(self, *operands: Tensor) -> Tensor:
        query, key, value, *bias = (cast(x, computed_in(x.dtype)) for x in operands)
        scores = sum(bias, start=query @ key.mT * self.scale)
        if self.diagonal is not None:
            rows, columns = scores.sizes[-2:]
            last = positions(rows, query.builder, trailing=1) + self.diagonal
            scores = where(positions(columns, query.builder) <= last, scores, -math.inf)
        peak = reduce("maximum", scores, -1, keepdim=True)
        weights = exp(scores - peak)
        weights = weights / reduce("add", weights, -1, keepdim=True)
        if self.masked_rows_are_zero:
            weights = where(peak == -math.inf, 0, weights)
        return cast(weights @ value, operands[0].dtype)


def repeat_heads(x: Tensor, heads: Size) -> Tensor:
    """Each head of (..., heads, length, width) repeated, as grouped queries share it."""
    own = x.sizes[-3]
    message = say("{} key or value heads cannot serve {} query heads", own, heads)
    x.builder.require(sym.all_of(sym.ge(own, 1), sym.divides(own, heads)), message)
    return repeat_each(x, x.ndim - 3, sym.floordiv(heads, own))


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    scale: Operand | None = None,
    diagonal: Size | None = None,
    masked_rows_are_zero: bool = True,
) -> Tensor:
    """`Attention` of operands that broadcast. A bool mask says which keys may be seen."""
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise ShapeError("attention needs a query, a key and a value of rank 2 or more")
    require_one_dtype(query, key, value)
    builder, width, dtype = query.builder, key.sizes[-1], query.dtype
    if mask is not None and is_float(mask.dtype) and mask.dtype != dtype:
        query, key, value = (cast(x, computed_in(dtype)) for x in (query, key, value))
    if scale is None and isinstance(width, int):
        scale = max(width, 1) ** -0.5
    elif scale is None:
        scale = pow(sym.maximum(width, 1), -0.5, builder=builder)
    if not isinstance(scale, int | float):
        query, scale = query * scale, 1.0
    batch = broadcast_shapes([x.sizes[:-2] for x in (query, key, value)], builder)
    operands = [expanded(x, batch + x.sizes[-2:]) for x in (query, key, value)]
    if mask is not None:
        bias = where(mask, 0.0, -math.inf) if mask.dtype == BOOL else mask
        operands.append(expanded(cast(bias, query.dtype), (*batch, query.sizes[-2], key.sizes[-2])))
    op = Attention(float(scale), diagonal, masked_rows_are_zero)
    return cast(operands[0].apply(op, *operands[1:]), dtype)


@operator
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Operand | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As `torch.nn.functional.scaled_dot_product_attention`. A fully masked row gives 0."""
    if as_number(dropout_p, query.builder):
        raise UnsupportedError("attention with dropout is for training; pass dropout_p=0")
    if enable_gqa:
        if min(query.ndim, key.ndim, value.ndim) < 3:
            raise ArgumentError("enable_gqa needs an axis of heads")
        key, value = (repeat_heads(x, query.sizes[-3]) for x in (key, value))
    return attend(query, key, value, attn_mask, scale=scale, diagonal=0 if is_causal else None)
