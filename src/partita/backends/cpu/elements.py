"""The elementwise primitives and casts. In registers, a 16-bit float is held as a float32."""

from __future__ import annotations

import operator
from collections.abc import Callable

from llvmlite import ir

from partita.backends.cpu.mathematics import transcendental
from partita.backends.cpu.values import Value
from partita.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    UINT8,
    UINT16,
    UINT32,
    DType,
    computed_in,
    extremes,
    is_float,
    is_integer,
)


def _keeping_nan(pick: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def function(x: Value, other: Value) -> Value:
        x, other = (other, x) if isinstance(x.ir, ir.Constant) else (x, other)
        return (
            (other != other).choose(other, pick(x, other)) if is_float(x.dtype) else pick(x, other)
        )

    return function


def _difference(x: Value, other: Value) -> Value:
    """Never fused with a product: `y - max(y)` must be 0 at the peak, however large `y` is."""
    x, other = x.matched(other)
    return x.like(x.code.builder.fsub(x.ir, other.ir)) if is_float(x.dtype) else x - other


def _quotient(x: Value, divisor: Value) -> Value:
    """The machine traps on a divisor of 0, and on the least integer over -1."""
    if x.dtype.kind == "u":
        return (divisor == 0).choose(0, x // divisor.at_least(1))
    is_special = (divisor == 0) | (divisor == -1)
    return is_special.choose(x * divisor, x // is_special.choose(1, divisor))


def _fmod(x: Value, divisor: Value) -> Value:
    if is_float(x.dtype):
        return x % divisor
    return (divisor == 0).choose(0, x - _quotient(x, divisor) * divisor)


def _shift(x: Value, amount: Value, *, left: bool) -> Value:
    bits = 8 * x.dtype.itemsize
    fits = (amount >= 0) & (amount < bits)
    beyond = x >> (bits - 1) if not left and x.dtype.kind == "i" else 0
    safe = amount & (bits - 1)
    return fits.choose(x << safe if left else x >> safe, beyond)


def _intrinsic(name: str) -> Callable[[Value], Value]:
    return lambda x: x.intrinsic(name)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": _difference,
    "mul": operator.mul,
    "div": operator.truediv,
    "quotient": _quotient,
    "fmod": _fmod,
    "minimum": _keeping_nan(Value.at_most),
    "maximum": _keeping_nan(Value.at_least),
    "neg": operator.neg,
    "abs": operator.abs,
    "round": _intrinsic("rint"),
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc")},
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_left": lambda x, amount: _shift(x, amount, left=True),
    "shift_right": lambda x, amount: _shift(x, amount, left=False),
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le")},
    "where": Value.choose,
}


def apply(function: str, *operands: Value) -> Value:
    if function in _FUNCTIONS:
        return _FUNCTIONS[function](*operands)
    return transcendental(function, *operands)


def decoded(stored: Value, dtype: DType) -> Value:
    """An element of `dtype` as it was read from memory, ready for arithmetic."""
    if dtype == BFLOAT16:
        return (stored.to(UINT32) << 16).bits_as(FLOAT32)
    if dtype != FLOAT16:
        return stored.to(dtype)
    if stored.code.target.converts_float16:
        return stored.bits_as(FLOAT16).to(FLOAT32)
    bits = stored.to(UINT32)
    size = (bits & 0x7FFF) << 13
    finite = (size.bits_as(FLOAT32) * 2.0**112).bits_as(UINT32)  # Moves the exponent's bias.
    size = (size >= 0x7C00 << 13).choose(size | 0x7F800000, finite)
    return (size | ((bits & 0x8000) << 16)).bits_as(FLOAT32)


def encoded(value: Value, dtype: DType) -> Value:
    """The reverse of `decoded`. It rounds to the nearest, and to even on a tie."""
    if dtype == BFLOAT16:
        bits = value.bits_as(UINT32)
        rounded = (value != value).choose(bits | 0x400000, bits + ((bits >> 16) & 1) + 0x7FFF)
        return (rounded >> 16).to(UINT16)
    if dtype != FLOAT16:
        return value.to(UINT8) if dtype == BOOL else value
    if value.code.target.converts_float16:
        return value.to(FLOAT16).bits_as(UINT16)
    size = abs(value).at_most(65536.0)
    bits = size.bits_as(UINT32)
    normal = (bits - (112 << 23) + ((bits >> 13) & 1) + 0xFFF) >> 13
    subnormal = (size + 0.5).bits_as(UINT32) & 0x7FF  # The sum's last bit is worth 2**-24.
    half = (value != value).choose(0x7E00, (size < 2.0**-14).choose(subnormal, normal))
    return (half | ((value.bits_as(UINT32) >> 16) & 0x8000)).to(UINT16)


def converted(value: Value, dtype: DType) -> Value:
    if is_float(value.dtype) and is_integer(dtype):
        low, high = extremes(dtype)
        inside = (value > float(low)) & (value < float(high))
        result = inside.choose(value, 0).to(dtype)
        return (value >= float(high)).choose(high, (value <= float(low)).choose(low, result))
    value = value.to(computed_in(dtype))
    return value if value.dtype == dtype else decoded(encoded(value, dtype), dtype)


def reinterpreted(value: Value, source: DType, dtype: DType) -> Value:
    stored = UINT16 if computed_in(dtype) != dtype else dtype
    return decoded(encoded(value, source).bits_as(stored), dtype)
