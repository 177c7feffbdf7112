"""Polynomials that stand for functions. Each is fitted when it is first needed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from llvmlite import ir
from numpy.polynomial import Chebyshev, Polynomial

from partita.backends.cpu.values import Value, llvm_type
from partita.dtypes import FLOAT32, INT32

Real = Callable[[float], float]
TABLE = 32
"""The float32 entries that AVX-512 looks up with one instruction."""

_NODES = np.cos((np.arange(200) + 0.5) * np.pi / 200)


@cache
def _fit(function: Real, low: float, high: float, degree: int, weight: Real) -> tuple[float, ...]:
    """Least squares at Chebyshev's nodes, which comes close to the least greatest error."""
    nodes = ((low + high + (high - low) * _NODES) / 2).tolist()
    wanted, weights = np.array([*map(function, nodes)]), [*map(weight, nodes)]
    fitted = Polynomial([0])
    for _ in range(2):  # The second round takes out what rounding cost the first.
        rest = Chebyshev.fit(nodes, wanted - fitted(np.array(nodes)), degree, w=weights)
        fitted += rest.convert(kind=Polynomial)
    return tuple(map(float, fitted.coef))


def polynomial(x: Value, coefficients: Sequence[Value | float]) -> Value:
    result = x.times_plus(coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        result = result.times_plus(x, coefficient)
    return result


@dataclass(frozen=True)
class Fit:
    """`function` between `low` and `high`, with one degree for float32 and one for float64.

    `weight` is how much an error at each point matters.
    """

    function: Real
    low: float
    high: float
    degrees: tuple[int, int]
    weight: Real

    def coefficients(self, x: Value) -> tuple[float, ...]:
        degree = self.degrees[x.dtype != FLOAT32]
        return _fit(self.function, self.low, self.high, degree, self.weight)

    def __call__(self, x: Value) -> Value:
        return polynomial(x, self.coefficients(x))


def has_tables(x: Value) -> bool:
    return x.code.target.vector_bytes == 64 and x.dtype == FLOAT32 and x.lanes >= 16


def looked_up(table: Sequence[float], index: Value) -> Value:
    """For 16 lanes, of which only the lowest five bits count."""
    vector = llvm_type(FLOAT32, 16)
    low, high = ir.Constant(vector, [*table[:16]]), ir.Constant(vector, [*table[16:]])
    name = "llvm.x86.avx512.vpermi2var.ps.512"
    return index.like(index.code.call_typed(name, vector, [low, index.bits_as(INT32).ir, high]))


@cache
def _pieces(function: Real, step: float, degree: int) -> list[list[float]]:
    """Each piece is exact at its middle, so the first keeps the precision of tiny arguments."""
    pieces, around = [], _NODES[4::10] * step / 2
    for middle in np.arange(TABLE) * step:
        offsets = around if middle else (around + step / 2) / 2
        slopes = [(function(middle + offset) - function(middle)) / offset for offset in offsets]
        pieces.append([function(middle), *np.polyfit(offsets, slopes, degree - 1)[::-1]])
    return [[float(piece[power]) for piece in pieces] for power in range(degree + 1)]


def piecewise(size: Value, function: Real, step: float, degree: int) -> Value:
    """By a polynomial around each multiple of `step`. `function` is level from the last one on."""

    def in_one_register(x: Value) -> Value:
        shifted = x.times_plus(1 / step, 1.5 * 2**23)
        offset = (shifted - 1.5 * 2**23).times_plus(-step, x)
        return polynomial(offset, [looked_up(c, shifted) for c in _pieces(function, step, degree)])

    return size.at_most((TABLE - 1) * step).in_pieces(16, in_one_register)
