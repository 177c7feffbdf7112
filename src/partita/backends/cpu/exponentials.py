"""Exponentials and logarithms on vectors of float32 or float64, and what is built from them."""

from __future__ import annotations

import math
from decimal import Decimal

import numpy as np

from partita.backends.cpu.polynomials import (
    TABLE,
    Fit,
    has_tables,
    looked_up,
    piecewise,
    polynomial,
)
from partita.backends.cpu.values import Value, llvm_type
from partita.dtypes import FLOAT32, FLOAT64, INT32, INT64

_LN2 = math.log(2)
_LN2_HIGH = {FLOAT32: 355 / 512, FLOAT64: round(_LN2 * 2**32) / 2**32}
"""So few bits that the product with an exponent is exact."""
_LN2_LOW = {dtype: float(Decimal(2).ln() - Decimal(high)) for dtype, high in _LN2_HIGH.items()}
_LEVEL = 40.0  # Beside exp(_LEVEL), 1 is lost even in float64.

_EXP = Fit(lambda r: (math.expm1(r) - r) / r**2, -0.35, 0.35, (4, 10), lambda r: abs(r) + 0.02)
_LOG = Fit(lambda f: (math.log1p(f) - f) / f**2, -0.293, 0.415, (8, 21), lambda f: abs(f) + 0.01)
_SINH = Fit(lambda z: (math.sinh(z**0.5) / z**0.5 - 1) / z, 0, 1, (2, 6), lambda z: z)
_ERF = Fit(lambda z: math.erf(z**0.5) / z**0.5 - 1, 0, 1, (6, 12), lambda z: 1)
_ERFC = Fit(
    lambda t: math.erfc(x := 3 * (1 + t) / (1 - t)) * math.exp(x * x),
    -0.5, 1 / 3, (6, 14), lambda t: math.exp(-((3 * (1 + t) / (1 - t)) ** 2)) + 1e-5,
)  # fmt: skip
_LOG_ERFC = Fit(
    lambda x: math.log(math.erfc(x)) / x,
    0, 4, (8, 8), lambda x: x * math.erfc(x) / math.erf(x) + 1e-5,
)  # fmt: skip


def _bits(x: Value) -> Value:
    return x.bits_as(INT32 if x.dtype == FLOAT32 else INT64)


def _bits_of(number: float, x: Value) -> int:
    return int(np.array(number, x.dtype).view(f"i{x.dtype.itemsize}"))


def with_sign(size: Value, x: Value) -> Value:
    return size.intrinsic("copysign", x)


def rounder(x: Value) -> float:
    """Adding this to `x` leaves the nearest integer in the lowest bits."""
    return 1.5 * 2.0 ** np.finfo(x.dtype).nmant


def _reduced(x: Value, steps: int = 1) -> tuple[Value, Value, Value]:
    """`n` in the lowest bits of a float, `n` and `r`, where x is `n * log(2) + r` and `r` is small.

    `n` is a multiple of `1 / steps`.
    """
    shifted = x.times_plus(1 / _LN2, rounder(x) / steps)
    n = shifted - rounder(x) / steps
    return shifted, n, n.times_plus(-_LN2_LOW[x.dtype], n.times_plus(-_LN2_HIGH[x.dtype], x))


def _power_of_two(n: Value, like: Value) -> Value:
    return ((n << np.finfo(like.dtype).nmant) + _bits_of(1, like)).bits_as(like.dtype)


def _exp_by_table(x: Value, halvings: int) -> Value:
    shifted, n, r = _reduced(x, TABLE)
    power = looked_up([2 ** (step / TABLE - halvings) for step in range(TABLE)], shifted)
    # The cubic term is spread over the linear one, where it errs by a quarter as much.
    result = (power * r).times_plus(r.times_plus(0.5, 1 + (_LN2 / TABLE / 2) ** 2 / 8), power)
    everywhere, as_usual = llvm_type(np.dtype("int16"))(-1), llvm_type(INT32)(4)
    operands = [result.ir, n.ir, result.ir, everywhere, as_usual]  # It takes the floor of n.
    return x.like(x.code.call_typed("llvm.x86.avx512.mask.scalef.ps.512", x.ir.type, operands))


def exp(x: Value, halvings: int = 0) -> Value:
    """Halved here, a result does not overflow on the way."""
    info = np.finfo(x.dtype)
    x = x.at_least((info.minexp - info.nmant - 2) * _LN2).at_most((info.maxexp + 2) * _LN2)
    if has_tables(x):
        return x.in_pieces(16, lambda piece: _exp_by_table(piece, halvings))
    shifted, _, r = _reduced(x)
    n = _bits(shifted) - (_bits_of(rounder(x), x) + halvings)
    # In two steps, as the power alone may be out of range.
    near_one = polynomial(r, (1, 1, *_EXP.coefficients(r)))
    return near_one * _power_of_two(n >> 1, x) * _power_of_two(n - (n >> 1), x)


def _small_expm1(x: Value) -> Value:
    """For x within 2 * _LEVEL of 0."""
    shifted, _, r = _reduced(x)
    power = _power_of_two(_bits(shifted), x)
    return (r * r).times_plus(_EXP(r), r).times_plus(power, power - 1)


def expm1(x: Value) -> Value:
    return (x > _LEVEL).choose(exp(x), with_sign(_small_expm1(x.at_least(-_LEVEL)), x))


def tanh(x: Value) -> Value:
    if has_tables(x):
        return with_sign(piecewise(abs(x), math.tanh, 19 / 64, 5), x)
    grown = _small_expm1(abs(x).at_most(_LEVEL / 2) * 2)
    return with_sign(grown / (grown + 2), x)


def cosh(x: Value) -> Value:
    half = exp(abs(x), halvings=1)
    return half + 0.25 / half


def sinh(x: Value) -> Value:
    half, square = exp(abs(x), halvings=1), x * x
    small = (x * square).times_plus(_SINH(square), x)
    return with_sign((square < 1).choose(small, half - 0.25 / half), x)


def erf(x: Value) -> Value:
    if has_tables(x):
        return with_sign(piecewise(abs(x), math.erf, 33 / 256, 4), x)
    if x.dtype == FLOAT32:  # As 1 - exp(log(erfc(x))), whose exponent is nearly a polynomial.
        size = abs(x).at_most(4.0)
        return with_sign(_small_expm1(size * _LOG_ERFC(size)), x)
    size = abs(x).at_most(6.0)
    square = size * size
    rest = exp(-square) * _ERFC((size - 3) / (size + 3))
    return with_sign((size < 1).choose(size.times_plus(_ERF(square), size), 1 - rest), x)


def log(x: Value) -> Value:
    info = np.finfo(x.dtype)
    is_subnormal = x < float(info.smallest_normal)
    bits = _bits(is_subnormal.choose(x * 2.0**info.nmant, x))
    exponent = (bits - _bits_of(math.sqrt(0.5), x)) >> info.nmant
    f = (bits - (exponent << info.nmant)).bits_as(x.dtype) - 1
    n = exponent.to(INT32).to(x.dtype)
    n = is_subnormal.choose(n - info.nmant, n)
    rest = (f * f).times_plus(_LOG(f), n * _LN2_LOW[x.dtype])
    result = (x < math.inf).choose(n.times_plus(_LN2_HIGH[x.dtype], rest + f), x)
    return (x < 0).choose(math.nan, (x == 0).choose(-math.inf, result))


def log1p(x: Value) -> Value:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded  # NaN at -1 and at infinity, where nothing is lost.
    return with_sign(log(rounded) + (lost == lost).choose(lost, 0), x)


def _log_of_sum(size: Value, excess: Value) -> Value:
    """`log(1 + excess)`, for an excess that tends to `2 * size` and may have overflowed."""
    is_huge = size > 2.0**56
    result = log1p(is_huge.choose(size, excess))
    return is_huge.choose(result + _LN2, result)


def asinh(x: Value) -> Value:
    size, square = abs(x), x * x
    return with_sign(_log_of_sum(size, size + square / (1 + (square + 1).intrinsic("sqrt"))), x)


def acosh(x: Value) -> Value:
    above = x - 1
    excess = above + (above * (x + 1)).intrinsic("sqrt")
    return (x < 1).choose(math.nan, _log_of_sum(x, excess))


def atanh(x: Value) -> Value:
    size = abs(x)
    return with_sign(log1p(2 * size / (1 - size)) * 0.5, x)  # Beyond 1, that is below -1.


def pow(x: Value, y: Value) -> Value:
    """For float32, whose bits float64 holds with enough to spare."""
    size = abs(x)
    result = exp(y.to(FLOAT64) * log(size.to(FLOAT64))).to(FLOAT32)
    result = ((size == 1) & (y == y) | (x == 1) | (y == 0)).choose(1, result)
    whole = (abs(y) < 2.0**24).choose(y, 0).to(INT32)  # Larger floats are all even.
    has_fraction = (abs(y) < 2.0**24) & (whole.to(FLOAT32) != y)
    result = (has_fraction & (x < 0) & (x > -math.inf)).choose(math.nan, result)
    return (~has_fraction & (whole & 1 == 1)).choose(with_sign(result, x), result)
