"""Operators that a back end hands whole to a library."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from partita.dtypes import Array
from partita.graph import Builder, Op, TensorType


@dataclass(frozen=True)
class Routine(Op):
    """`op`, lowered to a `Call`: nothing fuses with it, and it reads and writes through strides.

    The result and every operand share their first `batch` axes. If the library allocates the result
    itself, `order` is how its axes lie in memory, and the result gets a buffer of its own.
    """

    op: Op
    batch: int
    order: tuple[int, ...] | None = None

    @property
    def name(self) -> str:
        return self.op.name

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        return self.op.result_type(operands, builder)

    def compute(self, *operands: Array) -> Array:
        return self.op.compute(*operands)
