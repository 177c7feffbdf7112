"""Transcendental functions on vectors.

Polynomials are fitted when first needed, to the function that they stand for.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.polynomial import Polynomial

from partita.backends.cpu.values import Value, llvm_type
from partita.dtypes import FLOAT32, INT32

_LN2 = math.log(2)
_LN2_HIGH = 355 / 512  # So few bits that its product with an exponent is exact.
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in the lowest bits.


def _fit(
    function: Callable[[float], float],
    low: float,
    high: float,
    degree: int,
    weight: Callable[[float], float] = lambda x: 1,
) -> tuple[float, ...]:
    """Least squares at Chebyshev's nodes, which comes close to the least greatest error."""
    nodes = (low + high + (high - low) * np.cos((np.arange(64) + 0.5) * np.pi / 64)) / 2
    fitted = Polynomial.fit(nodes, [*map(function, nodes)], degree, w=[*map(weight, nodes)])
    return tuple(map(float, fitted.convert().coef))


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.times_plus(coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        result = result.times_plus(x, coefficient)
    return result


@cache
def _exp_coefficients() -> tuple[float, ...]:
    return _fit(lambda r: (math.expm1(r) - r) / r**2, -0.35, 0.35, 4, lambda r: abs(r) + 0.05)


def _reduced(x: Value) -> tuple[Value, Value]:
    """`n + _ROUNDER` and `r`, where x is `n * log(2) + r` and `r` is small."""
    shifted = x.times_plus(1 / _LN2, _ROUNDER)
    n = shifted - _ROUNDER
    return shifted, n.times_plus(_LN2_HIGH - _LN2, n.times_plus(-_LN2_HIGH, x))


def _power_of_two(n: Value) -> Value:
    return ((n << 23) + (127 << 23)).bits_as(FLOAT32)


def _scale(x: Value, n: Value) -> Value:
    everywhere, as_usual = llvm_type(np.dtype("int16"))(-1), llvm_type(INT32)(4)
    operands = [x.ir, n.ir, x.ir, everywhere, as_usual]
    return x.like(x.code.call_typed("llvm.x86.avx512.mask.scalef.ps.512", x.ir.type, operands))


def exp(x: Value) -> Value:
    shifted, r = _reduced(x.at_least(-105.0).at_most(89.0))
    result = _polynomial(r, (1, 1, *_exp_coefficients()))
    if x.code.target.vector_bytes == 64 and x.lanes >= 16:
        return result.in_pieces(16, _scale, shifted - _ROUNDER)
    # In two steps, as the power alone may be out of range.
    n = shifted.bits_as(INT32) - int(np.float32(_ROUNDER).view(np.int32))
    return result * _power_of_two(n >> 1) * _power_of_two(n - (n >> 1))


def _small_expm1(x: Value) -> Value:
    """For x between -87 and 87."""
    shifted, r = _reduced(x)
    power = _power_of_two(shifted.bits_as(INT32))
    return (r * r).times_plus(_polynomial(r, _exp_coefficients()), r).times_plus(power, power - 1)


def tanh(x: Value) -> Value:
    grown = _small_expm1(abs(x).at_most(10.0) * 2)
    return (grown / (grown + 2)).intrinsic("copysign", x)


@cache
def _erf_coefficients() -> tuple[float, ...]:
    def weight(x: float) -> float:
        return x * math.erfc(x) / math.erf(x) + 1e-5

    return _fit(lambda x: math.log(math.erfc(x)) / x, 0, 4, 8, weight)


def erf(x: Value) -> Value:
    """As `1 - exp(log(erfc(x)))`, whose exponent is nearly a polynomial."""
    size = abs(x).at_most(4.0)
    return _small_expm1(size * _polynomial(size, _erf_coefficients())).intrinsic("copysign", x)


@cache
def _log_coefficients() -> tuple[float, ...]:
    return _fit(lambda f: (math.log1p(f) - f) / f**2, -0.293, 0.415, 8, lambda f: abs(f) + 0.05)


def log(x: Value) -> Value:
    is_subnormal = x < 2.0**-126
    bits = is_subnormal.choose(x * 2.0**23, x).bits_as(INT32)
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> 23
    f = (bits - (exponent << 23)).bits_as(FLOAT32) - 1
    n = exponent.to(FLOAT32)
    n = is_subnormal.choose(n - 23, n)
    rest = (f * f).times_plus(_polynomial(f, _log_coefficients()), n * (_LN2 - _LN2_HIGH))
    result = (x < math.inf).choose(n.times_plus(_LN2_HIGH, rest + f), x)
    return (x < 0).choose(math.nan, (x == 0).choose(-math.inf, result))


_IN_FLOAT32 = {"exp": exp, "log": log, "tanh": tanh, "erf": erf}


def transcendental(name: str, *operands: Value) -> Value:
    first, *others = operands[0].matched(operands[1]) if operands[1:] else operands
    if first.dtype == FLOAT32 and name in _IN_FLOAT32:
        return _IN_FLOAT32[name](first)

    def from_c_library(*scalars: Value) -> Value:
        symbol, type = name + "f" * (first.dtype == FLOAT32), llvm_type(first.dtype)
        return scalars[0].like(first.code.call_typed(symbol, type, [x.ir for x in scalars]))

    return first.in_pieces(1, from_c_library, *others)
