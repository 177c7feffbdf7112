"""The elementwise primitives and casts. In registers, a 16-bit float is held as a float32."""

from __future__ import annotations

from collections.abc import Callable

from partita.backends.cuda.code import Code, Value, unsigned
from partita.dtypes import (
    BFLOAT16,
    BOOL,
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

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^"}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}


def _divided(code: Code, x: Value, divisor: Value) -> Value:
    """Triton's own `/` and `sqrt` are approximate in float32."""
    return code.emit("tl.div_rn({}, {})" if x.dtype == FLOAT32 else "{} / {}", x, divisor)


def _root(code: Code, x: Value) -> Value:
    return code.emit("tl.sqrt_rn({})" if x.dtype == FLOAT32 else "libdevice.sqrt({})", x)


def _negated(code: Code, x: Value) -> Value:
    if is_float(x.dtype):  # Triton 3.6 subtracts from 0, which loses the sign of a zero.
        return code.emit("{} * {}", x, code.constant(-1, x.dtype))
    return code.emit("{} - {}", code.constant(0, x.dtype), x)


def _inverted(code: Code, x: Value) -> Value:
    ones = -1 if x.dtype.kind == "i" else extremes(x.dtype)[1]
    return code.emit("{} ^ {}", x, code.constant(ones, x.dtype))


def _quotient(code: Code, x: Value, divisor: Value) -> Value:
    """Of magnitudes, since a divisor of 0, and the least integer over -1, are undefined."""
    zero, plain = code.constant(0, x.dtype), unsigned(x.dtype)
    top, bottom = (code.to(code.emit("tl.abs({})", side), plain) for side in (x, divisor))
    size = code.emit("{} // tl.maximum({}, {})", top, bottom, code.constant(1, plain))
    result = code.to(size, x.dtype)
    if x.dtype.kind == "i":
        result = code.where(
            code.compare("({} ^ {}) < 0", x, divisor), _negated(code, result), result
        )
    return code.where(code.compare("{} == 0", divisor), zero, result)


def _fmod(code: Code, x: Value, divisor: Value) -> Value:
    if is_float(x.dtype):
        return code.emit("libdevice.fmod({}, {})", x, divisor)
    rest = code.emit("{} - {} * {}", x, _quotient(code, x, divisor), divisor)
    return code.where(code.compare("{} == 0", divisor), divisor, rest)


def _shift(operator: str) -> Callable[[Code, Value, Value], Value]:
    def shifted(code: Code, x: Value, amount: Value) -> Value:
        last = code.constant(8 * x.dtype.itemsize - 1, x.dtype)
        keeps_sign = operator == ">>" and x.dtype.kind == "i"
        beyond = code.emit("{} >> {}", x, last) if keeps_sign else code.constant(0, x.dtype)
        safe = code.emit("{} & {}", amount, last)
        fits = code.compare("{} == {}", safe, amount)
        return code.where(fits, code.emit(f"{{}} {operator} {{}}", x, safe), beyond)

    return shifted


def _extreme(name: str, on_bools: str) -> Callable[[Code, Value, Value], Value]:
    def pick(code: Code, x: Value, other: Value) -> Value:
        if x.dtype == BOOL:
            return apply(code, on_bools, x, other)
        keeps_nan = ", propagate_nan=tl.PropagateNan.ALL" * is_float(x.dtype)
        return code.emit(f"tl.{name}({{}}, {{}}{keeps_nan})", x, other)

    return pick


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "div": _divided,
    "sqrt": _root,
    "neg": _negated,
    "not": _inverted,
    "quotient": _quotient,
    "fmod": _fmod,
    "shift_left": _shift("<<"),
    "shift_right": _shift(">>"),
    "minimum": _extreme("minimum", "and"),
    "maximum": _extreme("maximum", "or"),
    "abs": lambda code, x: code.emit("tl.abs({})", x),
    "round": lambda code, x: code.emit("libdevice.rint({})", x),
    "where": Code.where,
}


def apply(code: Code, function: str, *operands: Value) -> Value:
    if function in _FUNCTIONS:
        return _FUNCTIONS[function](code, *operands)
    if function in _OPERATORS:
        return code.emit(f"{{}} {_OPERATORS[function]} {{}}", *operands)
    if function in _RELATIONS:
        sides = (code.to(x, UINT8) if x.dtype == BOOL else x for x in operands)
        return code.compare(f"{{}} {_RELATIONS[function]} {{}}", *sides)
    # CUDA's own mathematics. Triton's `exp`, `log` and `sin` trade accuracy for speed.
    return code.emit(f"libdevice.{function}({', '.join(['{}'] * len(operands))})", *operands)


def stored_as(dtype: DType) -> DType:
    """bfloat16 is rounded by hand, as the interpreter's conversion is not the hardware's."""
    return {BOOL: UINT8, BFLOAT16: UINT16}.get(dtype, dtype)


def decoded(code: Code, stored: Value, dtype: DType) -> Value:
    """An element of `dtype` as it was read from memory, ready for arithmetic."""
    if dtype == BFLOAT16:
        return code.bits_as(code.emit("{} << 16", code.to(stored, UINT32)), FLOAT32)
    return code.compare("{} != 0", stored) if dtype == BOOL else code.to(stored, computed_in(dtype))


def encoded(code: Code, value: Value, dtype: DType) -> Value:
    """The reverse of `decoded`. It rounds to the nearest, and to even on a tie."""
    if dtype == BFLOAT16:
        bits = code.bits_as(value, UINT32)
        rounded = code.emit("{0} + (({0} >> 16) & 1) + 0x7FFF", bits)
        kept = code.where(
            code.compare("{0} != {0}", value), code.emit("{} | 0x400000", bits), rounded
        )
        value = code.emit("{} >> 16", kept)
    return code.to(value, stored_as(dtype))


def converted(code: Code, value: Value, dtype: DType) -> Value:
    if dtype == BOOL:
        return code.compare("{} != 0", value)
    if is_float(value.dtype) and is_integer(dtype):
        low, high = (code.constant(end, dtype) for end in extremes(dtype))
        least, most = (code.constant(end, value.dtype) for end in extremes(dtype))
        inside = code.compare("({0} > {1}) & ({0} < {2})", value, least, most)
        result = code.to(code.where(inside, value, code.constant(0, value.dtype)), dtype)
        result = code.where(code.compare("{} <= {}", value, least), low, result)
        return code.where(code.compare("{} >= {}", value, most), high, result)
    value = code.to(value, computed_in(dtype))
    return value if value.dtype == dtype else decoded(code, encoded(code, value, dtype), dtype)


def reinterpreted(code: Code, value: Value, source: DType, dtype: DType) -> Value:
    return decoded(code, code.bits_as(encoded(code, value, source), stored_as(dtype)), dtype)
