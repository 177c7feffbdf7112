"""The one operator that writes into an input. Only donation makes it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from partita.dtypes import BOOL, Array
from partita.graph import Builder, Op, TensorType
from partita.sym import all_of, le, say


@dataclass(frozen=True)
class Overwrite(Op):
    """overwrite(room, x) stores `x` in the first corner of the parameter `room`.

    Whatever else reads `room` must read only elements that this leaves as they were. The result
    is empty, and only keeps the operator alive.
    """

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        room, x = (operand.shape for operand in operands)
        builder.require(all_of(*map(le, x, room)), say("{} does not fit in {}", x, room))
        return TensorType((0,), BOOL)

    def compute(self, *operands: Array) -> Array:
        room, x = operands
        room[tuple(map(slice, x.shape))] = x
        return np.empty(0, BOOL)
