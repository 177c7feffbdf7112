"""Trigonometric functions and their inverses, on vectors of float32 or float64."""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction

from partita.backends.cpu.exponentials import rounder, with_sign
from partita.backends.cpu.polynomials import Fit
from partita.backends.cpu.values import Value
from partita.dtypes import FLOAT32, FLOAT64, INT32, INT64

GREATEST_ANGLE = 2.0**20
"""For `sin`, `cos` and `tan`."""

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582")
_LAST = 0.62  # A little over the square of pi / 4.

_SIN = Fit(lambda z: (math.sin(z**0.5) / z**0.5 - 1) / z, 0, _LAST, (2, 5), lambda z: z)
_COS = Fit(lambda z: -2 * math.sin(z**0.5 / 2) ** 2 / z, 0, _LAST, (3, 6), lambda z: z)
_ATAN = Fit(lambda z: (math.atan(z**0.5) / z**0.5 - 1) / z, 0, 1, (7, 19), lambda z: z)


def _right_angle(parts: int) -> Iterator[float]:
    """Floats that add up to pi / 2. All but the last are exact when multiplied by up to 2**20."""
    rest = _PI / 2
    for number in range(1, parts):
        part = Fraction(round(rest * 2 ** (32 * number)), 2 ** (32 * number))
        rest -= part
        yield float(part)
    yield float(rest)


def _reduced(x: Value) -> tuple[Value, Value, Value]:
    """The whole right angles in `x`, and the sine and cosine of what remains."""
    rest = x.to(FLOAT64)
    shifted = rest.times_plus(2 / math.pi, rounder(rest))
    turns = shifted - rounder(rest)
    for part in _right_angle(2 if x.dtype == FLOAT32 else 4):
        rest = turns.times_plus(-part, rest)
    r = rest.to(x.dtype)
    square = r * r
    sine = (x == 0).choose(x, (r * square).times_plus(_SIN(square), r))
    return shifted.bits_as(INT64).to(INT32), sine, square.times_plus(_COS(square), 1)


def sin(x: Value, quarter_turns: int = 0) -> Value:
    turns, sine, cosine = _reduced(x)
    turns += quarter_turns
    result = (turns & 1 == 0).choose(sine, cosine)
    return (turns & 2 == 0).choose(result, -result)


def cos(x: Value) -> Value:
    return sin(x, quarter_turns=1)


def tan(x: Value) -> Value:
    turns, sine, cosine = _reduced(x)
    is_even = turns & 1 == 0
    return is_even.choose(sine, -cosine) / is_even.choose(cosine, sine)


def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    slope = is_steep.choose(run, rise) / is_steep.choose(rise, run)
    slope = (rise == run).choose((rise > 0).to(x.dtype), slope)  # Two zeros, or two infinities.
    square = slope * slope
    angle = (slope * square).times_plus(_ATAN(square), slope)
    angle = is_steep.choose(math.pi / 2 - angle, angle)
    is_left = with_sign(x.matched(1)[1], x) < 0
    return with_sign(is_left.choose(math.pi - angle, angle), y)


def atan(x: Value) -> Value:
    return atan2(*x.matched(1))


def _other_side(x: Value) -> Value:
    return ((1 - x) * (1 + x)).intrinsic("sqrt")


def asin(x: Value) -> Value:
    return atan2(x, _other_side(x))


def acos(x: Value) -> Value:
    return atan2(_other_side(x), x)
