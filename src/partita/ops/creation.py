"""Operators that make a tensor from sizes and numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from partita import sym
from partita.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    as_dtype,
    category,
    is_float,
    is_integer,
)
from partita.errors import ArgumentError
from partita.graph import Builder
from partita.ops.arguments import as_dim, as_shape, as_size
from partita.ops.arithmetic import ceil, where
from partita.ops.calling import operator
from partita.ops.primitives import Iota, Reshape
from partita.ops.promotion import Operand, as_element, as_tensor, as_tensors, cast, expanded
from partita.ops.shapes import remap_axis
from partita.ops.tensor import Tensor
from partita.sym import Size, say

__all__ = [
    "arange",
    "eye",
    "full",
    "full_like",
    "linspace",
    "ones",
    "ones_like",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]


def positions(length: Size, builder: Builder, *, trailing: int = 0) -> Tensor:
    """0 to `length`, shaped to run along the axis that has `trailing` axes after it."""
    return Tensor(builder.emit(Iota(length)), builder).apply(Reshape((length, *[1] * trailing)))


def tabulate(
    length: Size, rule: Callable[[Size], Size], greatest: Size, builder: Builder
) -> Tensor:
    """The vector of `rule(i)` for each i below `length`. Its values lie from 0 to `greatest`."""
    return remap_axis(positions(greatest + 1, builder), 0, [length], rule)


@operator
def arange(
    start: Operand,
    end: Operand | None = None,
    step: Operand = 1,
    *,
    dtype: Any = None,
    builder: Builder,
) -> Tensor:
    """As `torch.arange`."""
    bounds = (0, start, step) if end is None else (start, end, step)
    if any(is_float(tensor.dtype) for tensor in as_tensors(bounds, builder)):
        first, last, stride = (cast(t, FLOAT64) for t in as_tensors(bounds, builder))
        if dtype is not None and as_dtype(dtype) == INT64:  # PyTorch then also counts in integers.
            first, last, stride = (cast(cast(t, INT64), FLOAT64) for t in (first, last, stride))
        steps = (last - first) / stride
        is_valid = (steps >= 0) & (steps < 2.0**62)
        count = as_size(cast(where(is_valid, ceil(steps), -1), INT64), builder)
        message = say("arange needs finite bounds and a step towards its end", error=ArgumentError)
        builder.require(sym.ge(count, 0), message)
        if dtype is not None and is_integer(as_dtype(dtype)):  # PyTorch steps in integers then.
            first, stride = cast(first, INT64), cast(stride, INT64)
        values = cast(positions(count, builder), FLOAT64) * stride + first
        return cast(values, FLOAT32 if dtype is None else as_dtype(dtype))
    low, high, by = (as_size(bound, builder) for bound in bounds)
    builder.require(
        sym.all_of(sym.ne(by, 0), sym.ge((high - low) * by, 0)),
        say("arange cannot go from {} to {} in steps of {}", low, high, by, error=ArgumentError),
    )
    values = positions(-sym.floordiv(low - high, by), builder)
    values = values if by == 1 else values * by
    return cast(values if low == 0 else values + low, INT64 if dtype is None else as_dtype(dtype))


@operator
def full(shape: Any, fill_value: Operand, *, dtype: Any = None, builder: Builder) -> Tensor:
    """As `torch.full`."""
    default = (BOOL, INT64, FLOAT32)[category(as_tensor(fill_value, builder).dtype)]
    value = as_element(fill_value, default if dtype is None else as_dtype(dtype), builder)
    filled = expanded(Tensor(value.node, builder), as_shape(shape, builder))
    return +filled if builder.is_eager else filled  # An array of its own, which can be written.


@operator
def zeros(*size: Any, dtype: Any = FLOAT32, builder: Builder) -> Tensor:
    """As `torch.zeros`."""
    return full(size, 0.0, dtype=dtype, builder=builder)


@operator
def ones(*size: Any, dtype: Any = FLOAT32, builder: Builder) -> Tensor:
    """As `torch.ones`."""
    return full(size, 1.0, dtype=dtype, builder=builder)


@operator
def full_like(x: Tensor, fill_value: Operand, *, dtype: Any = None) -> Tensor:
    """As `torch.full_like`."""
    return full(x.sizes, fill_value, dtype=x.dtype if dtype is None else dtype, builder=x.builder)


@operator
def zeros_like(x: Tensor, *, dtype: Any = None) -> Tensor:
    """As `torch.zeros_like`."""
    return full_like(x, 0, dtype=dtype)


@operator
def ones_like(x: Tensor, *, dtype: Any = None) -> Tensor:
    """As `torch.ones_like`."""
    return full_like(x, 1, dtype=dtype)


@operator
def linspace(
    start: Operand, end: Operand, steps: Size, *, dtype: Any = FLOAT32, builder: Builder
) -> Tensor:
    """As `torch.linspace`."""
    dtype = FLOAT32 if dtype is None else as_dtype(dtype)
    # For an integer type, PyTorch first makes the ends whole.
    end_dtype = dtype if is_integer(dtype) else FLOAT64
    first, last = (cast(as_element(bound, end_dtype, builder), FLOAT64) for bound in (start, end))
    count = as_size(steps, builder)
    builder.require_shape([count], "linspace")
    step, places = (last - first) / sym.maximum(count - 1, 1), positions(count, builder)
    # Each half counts from its own end, so that both ends are exact.
    rising = first + cast(places, FLOAT64) * step
    falling = last - cast(count - 1 - places, FLOAT64) * step
    return cast(where(places < sym.maximum(count // 2, 1), rising, falling), dtype)


@operator
def eye(n: Size, m: Size | None = None, *, dtype: Any = FLOAT32, builder: Builder) -> Tensor:
    """As `torch.eye`."""
    rows, columns = as_shape([n, n if m is None else m], builder)
    builder.require_shape([rows, columns], "eye")
    is_diagonal = positions(rows, builder, trailing=1) == positions(columns, builder)
    return cast(is_diagonal, FLOAT32 if dtype is None else as_dtype(dtype))


def _diagonal_numbers(x: Tensor) -> Tensor:
    rows, columns = x.sizes[as_dim(-2, x) :]
    return positions(columns, x.builder) - positions(rows, x.builder, trailing=1)


@operator
def tril(x: Tensor, diagonal: Operand = 0) -> Tensor:
    """As `torch.tril`."""
    return where(_diagonal_numbers(x) <= diagonal, x, False)


@operator
def triu(x: Tensor, diagonal: Operand = 0) -> Tensor:
    """As `torch.triu`."""
    return where(_diagonal_numbers(x) >= diagonal, x, False)
