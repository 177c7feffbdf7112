"""Operators that combine the elements along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from partita.dtypes import FLOAT64, INT64, Array, DType, extremes, is_float
from partita.errors import ShapeError
from partita.graph import Builder, Op, TensorType
from partita.ops.primitives.elementwise import (
    ANY,
    FUNCTIONS,
    NUMBERS,
    common_dtype,
    common_shape,
    widened,
)
from partita.ops.primitives.views import require_dim
from partita.sym import Size, all_of, eq, ge, le, say


def identity(combine: str, dtype: DType) -> float:
    """What combining no elements gives."""
    low, high = extremes(dtype)
    return {"add": 0, "mul": 1, "minimum": high, "maximum": low}[combine]


def combiner(name: str) -> Any:
    return FUNCTIONS[name].meaning


def _exact(array: Array) -> Array:
    return array.astype(FLOAT64) if is_float(array.dtype) else array


@dataclass(frozen=True)
class Reduce(Op):
    """Combines along `dims`, which stay as axes of size 1."""

    combine: str
    dims: tuple[int, ...]

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        (source,) = operands
        for dim in self.dims:
            require_dim(dim, source, self.name)
        if len(set(self.dims)) < len(self.dims):
            raise ShapeError(f"{self.name} got the same dim twice in {self.dims}")
        dtype = common_dtype(operands, FUNCTIONS[self.combine].categories, self.name)
        return TensorType(
            tuple(1 if d in self.dims else s for d, s in enumerate(source.shape)), dtype
        )

    def compute(self, *operands: Array) -> Array:
        source, dtype = _exact(operands[0]), operands[0].dtype
        start = identity(self.combine, dtype)
        # Down an outer axis NumPy adds one term at a time, so that its error grows with the length.
        wide = np.longdouble if self.combine == "add" and dtype == FLOAT64 else source.dtype
        result = combiner(self.combine).reduce(
            source, self.dims, wide, keepdims=True, initial=start
        )
        return np.asarray(result).astype(dtype)


@dataclass(frozen=True)
class Scan(Op):
    """Each element combined with all before it along `dim`."""

    combine: str
    dim: int

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        require_dim(self.dim, operands[0], self.name)
        common_dtype(operands, FUNCTIONS[self.combine].categories, self.name)
        return operands[0]

    def compute(self, *operands: Array) -> Array:
        source = _exact(operands[0])
        result: Array = combiner(self.combine).accumulate(source, self.dim, source.dtype)
        return result.astype(operands[0].dtype)


@dataclass(frozen=True)
class Argsort(Op):
    """Where the first `count` elements along the last axis stand, in sorted order.

    Equal elements keep their order, and NaN is the greatest value.
    """

    count: Size
    descending: bool

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        (source,) = operands
        require_dim(0, source, self.name)
        common_dtype(operands, ANY, self.name)
        builder.require(
            all_of(ge(self.count, 0), le(self.count, source.shape[-1])),
            say("cannot take the top {} of {} elements", self.count, source.shape[-1]),
        )
        return TensorType((*source.shape[:-1], self.count), INT64)

    def compute(self, *operands: Array) -> Array:
        keys = widened(operands[0])
        if self.descending:
            order = keys.shape[-1] - 1 - np.argsort(keys[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(keys, kind="stable")
        return np.asarray(order[..., slice(self.count)], INT64)


@dataclass(frozen=True)
class MatMul(Op):
    """(batch..., m, k) times (batch..., k, n)."""

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        left, right = operands
        message = say("matmul cannot multiply {} by {}", left.shape, right.shape)
        if not 2 <= len(left.shape) == len(right.shape):
            raise ShapeError(message.text())
        builder.require(eq(left.shape[-1], right.shape[-2]), message)
        batches = [TensorType(operand.shape[:-2], operand.dtype) for operand in operands]
        batch = common_shape(batches, builder, self.name)
        dtype = common_dtype(operands, NUMBERS, self.name)
        return TensorType((*batch, left.shape[-2], right.shape[-1]), dtype)

    def compute(self, *operands: Array) -> Array:
        result: Array = np.matmul(*map(widened, operands))
        return result.astype(operands[0].dtype, copy=False)
