"""Access at positions that are data.

Both operators take one int64 tensor of positions per axis of the indexed tensor, all of one shape.
Positions are clamped into the axis; the operators that users call check them first.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from partita.dtypes import INT64, Array
from partita.errors import BoundsError, ShapeError
from partita.graph import Builder, Op, TensorType
from partita.ops.primitives.elementwise import ANY, FUNCTIONS, common_dtype, common_shape, widened
from partita.ops.primitives.reductions import combiner
from partita.sym import Shape, any_of, ge, le, say


def _positions_shape(whole: TensorType, positions: Sequence[TensorType], builder: Builder) -> Shape:
    if not positions or [p.dtype for p in positions] != [INT64] * len(whole.shape):
        raise ShapeError(f"indexing {whole} takes one int64 tensor per axis")
    shape = common_shape(positions, builder, "indexing")
    message = say("cannot index into the empty shape {}", whole.shape, error=BoundsError)
    for size in whole.shape:
        if size not in shape:
            builder.require(any_of(ge(size, 1), *(le(own, 0) for own in shape)), message)
    return shape


def _clamped(whole: Array, positions: Sequence[Array]) -> tuple[Array, ...]:
    return tuple(np.clip(p, 0, size - 1) for p, size in zip(positions, whole.shape, strict=True))


@dataclass(frozen=True)
class Gather(Op):
    """gather(source, *positions) is `source[positions]`."""

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        source, *positions = operands
        return TensorType(_positions_shape(source, positions, builder), source.dtype)

    def compute(self, *operands: Array) -> Array:
        source, *positions = operands
        return np.asarray(source[_clamped(source, positions)])


@dataclass(frozen=True)
class Scatter(Op):
    """scatter(base, updates, *positions) is `base` with `updates` combined in, in row-major order.

    Without `combine`, an update replaces what was there.
    """

    combine: str | None

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        base, updates, *positions = operands
        _positions_shape(base, positions, builder)
        common_shape([updates, positions[0]], builder, self.name)
        allowed = FUNCTIONS[self.combine].categories if self.combine else ANY
        common_dtype([base, updates], allowed, self.name)
        return base

    def compute(self, *operands: Array) -> Array:
        base, updates, *positions = operands
        where = tuple(p.ravel() for p in _clamped(base, positions))
        if self.combine is None:
            result = np.array(base)
            result[where] = updates.ravel()
        else:
            result = np.array(widened(base))
            combiner(self.combine).at(result, where, widened(updates).ravel())
        return result.astype(base.dtype, copy=False)
