"""Bringing operands to one dtype and one shape, by PyTorch's rules."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from partita import sym
from partita.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    DType,
    category,
    extremes,
    is_float,
    is_integer,
    promote,
)
from partita.errors import ArgumentError
from partita.graph import Builder
from partita.ops.calling import builder_of
from partita.ops.primitives import Cast, Elementwise, Expand, Reshape
from partita.ops.tensor import Tensor, size_tensor
from partita.sym import Expr, Predicate, Shape, say

Operand: TypeAlias = Tensor | float | Expr | Predicate
"""A tensor, a Python number, or a symbolic size or condition."""


def as_tensor(value: Operand, builder: Builder) -> Tensor:
    """A tensor as it is, and a number as a rank-0 tensor that holds it exactly."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Expr):
        return size_tensor(value, builder)
    if isinstance(value, Predicate):
        flag = size_tensor(sym.select(value, 1, 0), builder).apply(Cast(BOOL))
        return Tensor(flag.node, builder, is_number=True)
    if not isinstance(value, int | float):
        kind = type(value).__name__
        raise ArgumentError(f"{builder.origin.operator} needs a tensor or a number, but got {kind}")
    array = np.array(value)
    if array.dtype == object:
        raise ArgumentError(f"{builder.origin.operator} got {value}, which 64 bits cannot hold")
    return Tensor(builder.constant(array), builder, is_number=True)


def as_tensors(operands: Sequence[Operand], builder: Builder | None = None) -> list[Tensor]:
    builder = builder or builder_of(operands)
    assert builder is not None
    return [as_tensor(operand, builder) for operand in operands]


def result_dtype(tensors: Sequence[Tensor]) -> DType:
    """Tensors with axes decide; rank-0 tensors, then numbers, only if of a higher category."""
    ranked: list[list[DType]] = [[], [], []]
    for tensor in tensors:
        ranked[2 if tensor.is_number else int(tensor.ndim == 0)].append(tensor.dtype)
    if ranked[0] or ranked[1]:
        ranked[2] = [(BOOL, INT64, FLOAT32)[category(dtype)] for dtype in ranked[2]]
    return max((reduce(promote, dtypes) for dtypes in ranked if dtypes), key=category)


def float_dtype(tensors: Sequence[Tensor]) -> DType:
    """The result type of a function such as `exp`, which turns integers into floats."""
    if is_float(dtype := result_dtype(tensors)):
        return dtype
    return FLOAT64 if all(tensor.is_number for tensor in tensors) else FLOAT32


def broadcast_shapes(shapes: Sequence[Shape], builder: Builder) -> Shape:
    rank = max(map(len, shapes))
    result = []
    for dim in range(-rank, 0):
        sizes = dict.fromkeys(shape[dim] for shape in shapes if len(shape) >= -dim)
        common = builder.facts.simplify(sym.broadcast(*sizes))
        for size in sizes:
            if size not in (1, common):
                template = "{} cannot broadcast " + " with ".join("{}" for _ in shapes)
                builder.require(
                    sym.any_of(sym.eq(size, common), sym.eq(size, 1)),
                    say(template, builder.origin.operator, *shapes),
                )
        result.append(common)
    return builder.facts.shape(tuple(result))


def expanded(x: Tensor, shape: Shape) -> Tensor:
    if x.ndim < len(shape):
        x = x.apply(Reshape((1,) * (len(shape) - x.ndim) + x.sizes))
    return x if x.node.shape == shape else x.apply(Expand(shape))


def broadcast_all(tensors: Sequence[Tensor]) -> list[Tensor]:
    shape = broadcast_shapes([tensor.sizes for tensor in tensors], tensors[0].builder)
    return [expanded(tensor, shape) for tensor in tensors]


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else x.apply(Cast(dtype))


def require_fit(dtype: DType, *values: Operand | None) -> None:
    """PyTorch refuses a Python number that an integer type cannot hold, but takes -1 for 255."""
    least, greatest = extremes(dtype)
    for value in values if is_integer(dtype) else ():
        if isinstance(value, int | float) and not min(least, -greatest) <= value <= greatest:
            raise ArgumentError(f"{dtype} cannot hold the value {value}")


def as_element(value: Operand, dtype: DType, builder: Builder) -> Tensor:
    """A value to fill in with, in the dtype of the tensor that it goes into."""
    require_fit(dtype, value)
    return cast(as_tensor(value, builder), dtype)


def elementwise(function: str, tensors: Sequence[Tensor], dtype: Any = None) -> Tensor:
    """A primitive function of operands brought to `dtype`, or else to their common type."""
    dtype = result_dtype(tensors) if dtype is None else dtype
    first, *rest = broadcast_all([cast(tensor, dtype) for tensor in tensors])
    result = first.apply(Elementwise(function), *rest)
    result.is_number = all(tensor.is_number for tensor in tensors)
    return result
