"""Running results of reductions and scans, kept precisely enough for their length."""

from __future__ import annotations

import math

from partita.backends.cpu import elements
from partita.backends.cpu.code import Code
from partita.backends.cpu.values import Value
from partita.dtypes import FLOAT64, DType
from partita.lower.nests import accumulator_type, is_long
from partita.ops.primitives import identity
from partita.sym import Size


class Accumulator:
    """Combines `count` values of `dtype`, which `sharing` of its `lanes` divide among them.

    A long sum of float32 is kept in float64. One of float64 also adds up what each step rounds off.
    """

    def __init__(
        self, code: Code, combine: str, dtype: DType, count: Size, lanes: int, sharing: int = 1
    ) -> None:
        self._combine, self.dtype = combine, accumulator_type(combine, dtype, count, sharing)
        self.start = identity(combine, self.dtype)
        first = code.constant(self.start, self.dtype, lanes)
        is_compensated = (combine, dtype) == ("add", FLOAT64) and is_long(count, sharing)
        self._total = code.variable(first)
        self._lost = code.variable(first) if is_compensated else None

    def combined(self, left: Value, right: Value) -> Value:
        return elements.apply(self._combine, left, right)

    def take(self, value: Value) -> None:
        old = self._total.value
        self._total.value = new = self.combined(old, value)
        if self._lost is not None:
            self._lost.value += elements.apply("sub", value, new - old)

    @property
    def value(self) -> Value:
        total = self._total.value
        if self._lost is None:
            return total
        return total + (abs(self._lost.value) < math.inf).choose(self._lost.value, 0)
