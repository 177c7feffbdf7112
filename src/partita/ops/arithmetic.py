"""Operators that work on each element."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from partita import sym
from partita.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    as_dtype,
    computed_in,
    is_float,
)
from partita.errors import ArgumentError, DivisionError, DTypeError
from partita.graph import Builder
from partita.ops.arguments import as_int, one_of, require_floats
from partita.ops.calling import alias, named, operator
from partita.ops.primitives import Elementwise, Reduce, Reshape
from partita.ops.promotion import (
    Operand,
    as_element,
    as_tensor,
    as_tensors,
    broadcast_all,
    cast,
    elementwise,
    float_dtype,
    require_fit,
    result_dtype,
)
from partita.ops.tensor import METHODS, Tensor
from partita.sym import Condition, say

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "ceil",
    "clamp",
    "clip",
    "clone",
    "cos",
    "cosh",
    "div",
    "eq",
    "erf",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "fmod",
    "ge",
    "gt",
    "isfinite",
    "isinf",
    "isnan",
    "le",
    "log",
    "log1p",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "lt",
    "masked_fill",
    "maximum",
    "minimum",
    "mul",
    "ne",
    "neg",
    "pow",
    "reciprocal",
    "remainder",
    "round",
    "rsqrt",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "sub",
    "tan",
    "tanh",
    "to",
    "trunc",
    "where",
]

Function = Callable[..., Tensor]


def _unary(name: str, rule: Callable[[Tensor], Tensor]) -> Function:
    def definition(x: Operand, *, builder: Builder) -> Tensor:
        return rule(as_tensor(x, builder))

    return named(name, definition)


def _binary(name: str, rule: Callable[[Tensor, Tensor], Tensor]) -> Function:
    def definition(x: Operand, other: Operand, *, builder: Builder) -> Tensor:
        return rule(*as_tensors([x, other], builder))

    return named(name, definition)


def _promoting(function: str, on_bools: str | None = None) -> Function:
    def rule(*operands: Tensor) -> Tensor:
        dtype = result_dtype(operands)
        return elementwise(on_bools or function if dtype == BOOL else function, operands, dtype)

    return rule


def _floating(function: str) -> Function:
    return lambda *operands: elementwise(function, operands, float_dtype(operands))


def _logical(function: str) -> Function:
    return lambda *operands: elementwise(function, operands, BOOL)


def _rounding(function: str) -> Function:
    return lambda x: elementwise(function if is_float(x.dtype) else "copy", [x])


def in_float32(definition: Function) -> Function:
    """Runs a composite on its first operand as a float of at least 32 bits, and rounds once."""

    @functools.wraps(definition)
    def widened(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        dtype = float_dtype([x])
        result = cast(definition(cast(x, computed_in(dtype)), *args, **kwargs), dtype)
        return Tensor(result.node, x.builder, x.is_number)

    return widened


def any_true(flags: Tensor) -> Condition:
    """Whether any element is true, as a condition that a check can test."""
    found = flags.apply(Reduce("maximum", tuple(range(flags.ndim)))).apply(Reshape(()))
    return sym.ne(flags.builder.read(cast(found, INT64).node, "found", signed=False), 0)


def _scaling(function: str, on_bools: str | None = None) -> Function:
    """Like `_promoting`, but a number is not first rounded to a 16-bit float."""

    def rule(x: Tensor, other: Tensor) -> Tensor:
        dtype = float_dtype([x, other]) if function == "div" else result_dtype([x, other])
        if dtype == BOOL and x.is_number and other.is_number:
            dtype = INT64  # As Python counts.
        if dtype == BOOL:
            return elementwise(on_bools or function, [x, other])
        return cast(elementwise(function, [x, other], computed_in(dtype)), dtype)

    return rule


def _dividing(function: str, x: Tensor, other: Tensor) -> Tensor:
    dtype = result_dtype([x, other])
    if not is_float(dtype):
        numel = sym.product(broadcast_all([x, other])[0].sizes)
        x.builder.require(
            sym.any_of(sym.negate(any_true(cast(other, dtype) == 0)), sym.eq(numel, 0)),
            say("{} divided an integer by zero", x.builder.origin.operator, error=DivisionError),
        )
    return elementwise(function, [x, other], dtype)


def _rounds_the_other_way(rest: Tensor, divisor: Tensor) -> Tensor:
    """Whether a truncated quotient with this remainder lies above the floored one."""
    return logical_and(rest != 0, (rest < 0) != (divisor < 0))


def _remainder(x: Tensor, other: Tensor) -> Tensor:
    rest = _dividing("fmod", x, other)
    return where(_rounds_the_other_way(rest, other), rest + other, rest)


def _floor_divide(x: Tensor, other: Tensor) -> Tensor:
    rest = _dividing("fmod", x, other)
    correction = _rounds_the_other_way(rest, other)
    if not is_float(rest.dtype):
        return _truncate_divide(x, other) - _retyped(correction, rest.dtype)
    return where(
        other == 0,
        x / other,
        round((x - rest) / other) - _retyped(correction, rest.dtype),
    )


def _truncate_divide(x: Tensor, other: Tensor) -> Tensor:
    return (
        trunc(x / other) if is_float(result_dtype([x, other])) else _dividing("quotient", x, other)
    )


def _power(x: Tensor, exponent: Tensor) -> Tensor:
    dtype = result_dtype([x, exponent])
    known = exponent.builder.value_of(exponent.node)
    if known is not None and known.size == 1 and exponent.ndim <= x.ndim:
        power = known.item()
        # A root of -inf is NaN but the power is inf. For float16 alone, PyTorch takes the power.
        if is_float(dtype) and dtype != FLOAT16 and power in _ROOTS_AND_RECIPROCALS:
            return in_float32(_ROOTS_AND_RECIPROCALS[power])(_retyped(x, dtype))
        if power in range(1, 5):
            base = _retyped(x, computed_in(dtype))
            return cast(functools.reduce(mul, [base] * int(power)) if power > 1 else +base, dtype)
        if not is_float(dtype) and exponent.is_number:
            if power < 0:
                raise ArgumentError(f"pow cannot raise integers to the negative power {power}")
            require_fit(dtype, power)
    if is_float(dtype):
        return elementwise("pow", [x, exponent], dtype)
    return _integer_power(*broadcast_all([cast(x, dtype), cast(exponent, dtype)]))


_ROOTS_AND_RECIPROCALS: dict[float, Function] = {
    0.5: lambda x: elementwise("sqrt", [x]),
    -0.5: lambda x: 1 / elementwise("sqrt", [x]),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


def _retyped(x: Tensor, dtype: Any) -> Tensor:
    """As `cast`, but a number stays a number."""
    return Tensor(cast(x, dtype).node, x.builder, x.is_number)


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    if base.dtype == BOOL:
        raise DTypeError("pow does not take bool with bool")
    result, square = where(exponent & 1 == 1, base, 1), base
    for bit in range(1, 8 * base.dtype.itemsize):
        square = square * square
        result = where((exponent >> bit) & 1 == 1, result * square, result)
    return where((exponent < 0) & (abs(base) != 1), 0, result)


def _summing(name: str, rule: Function) -> Function:
    def definition(x: Operand, other: Operand, *, alpha: Operand = 1, builder: Builder) -> Tensor:
        x, other = as_tensors([x, other], builder)
        if isinstance(alpha, int | float) and alpha == 1:
            return rule(x, other)
        dtype = result_dtype([x, other])
        if is_float(as_tensor(alpha, builder).dtype) and not is_float(dtype):
            raise DTypeError(f"{name} of {dtype} needs an integer alpha")
        return cast(rule(x, cast(other, computed_in(dtype)) * alpha), dtype)

    return named(name, definition)


add = _summing("add", _scaling("add", on_bools="or"))
sub = _summing("sub", _scaling("sub"))
mul = _binary("mul", _scaling("mul", on_bools="and"))
fmod = _binary("fmod", functools.partial(_dividing, "fmod"))
remainder = _binary("remainder", _remainder)
floor_divide = _binary("floor_divide", _floor_divide)
pow = _binary("pow", _power)
atan2 = _binary("atan2", _floating("atan2"))
minimum = _binary("minimum", _promoting("minimum"))
maximum = _binary("maximum", _promoting("maximum"))

eq = _binary("eq", _promoting("eq"))
ne = _binary("ne", _promoting("ne"))
lt = _binary("lt", _promoting("lt"))
le = _binary("le", _promoting("le"))
gt = _binary("gt", lambda x, other: lt(other, x))
ge = _binary("ge", lambda x, other: le(other, x))

bitwise_and = _binary("bitwise_and", _promoting("and"))
bitwise_or = _binary("bitwise_or", _promoting("or"))
bitwise_xor = _binary("bitwise_xor", _promoting("xor"))
bitwise_not = _unary("bitwise_not", _promoting("not"))
bitwise_left_shift = _binary("bitwise_left_shift", _promoting("shift_left"))
bitwise_right_shift = _binary("bitwise_right_shift", _promoting("shift_right"))
logical_and = _binary("logical_and", _logical("and"))
logical_or = _binary("logical_or", _logical("or"))
logical_xor = _binary("logical_xor", _logical("xor"))
logical_not = _unary("logical_not", _logical("not"))

clone = _unary("clone", _promoting("copy"))
neg = _unary("neg", _promoting("neg"))
abs = _unary("abs", _promoting("abs"))
sign = _unary("sign", lambda x: cast(cast(x > 0, INT32) - cast(x < 0, INT32), x.dtype))
square = _unary("square", lambda x: x**2)
floor, ceil, trunc = (_unary(n, _rounding(n)) for n in ("floor", "ceil", "trunc"))
sqrt, exp, expm1, erf = (_unary(n, _floating(n)) for n in ("sqrt", "exp", "expm1", "erf"))
log, log1p = (_unary(n, _floating(n)) for n in ("log", "log1p"))
sin, cos, tan = (_unary(n, _floating(n)) for n in ("sin", "cos", "tan"))
asin, acos, atan = (_unary(n, _floating(n)) for n in ("asin", "acos", "atan"))
sinh, cosh, tanh = (_unary(n, _floating(n)) for n in ("sinh", "cosh", "tanh"))
asinh, acosh, atanh = (_unary(n, _floating(n)) for n in ("asinh", "acosh", "atanh"))
reciprocal = _unary("reciprocal", lambda x: 1 / x)
rsqrt = _unary("rsqrt", in_float32(lambda x: 1 / sqrt(x)))
isnan = _unary("isnan", lambda x: x != x)
isinf = _unary("isinf", lambda x: abs(cast(x, float_dtype([x]))) == math.inf)
isfinite = _unary("isfinite", lambda x: abs(cast(x, float_dtype([x]))) < math.inf)


@operator
def div(
    x: Operand, other: Operand, *, rounding_mode: str | None = None, builder: Builder
) -> Tensor:
    """As `torch.div`."""
    rules = {None: _scaling("div"), "trunc": _truncate_divide, "floor": _floor_divide}
    one_of(rounding_mode, rules, "rounding_mode", builder)
    return rules[rounding_mode](*as_tensors([x, other], builder))


@operator
def round(x: Operand, *, decimals: int = 0, builder: Builder) -> Tensor:
    """As `torch.round`: ties go to the even neighbour."""
    (x,), digits, nearest = as_tensors([x], builder), as_int(decimals, builder), _rounding("round")
    if not digits:
        return nearest(x)
    require_floats(x)
    wide, unit = cast(x, computed_in(x.dtype)), float(f"1e{max(digits, -digits)}")
    return cast(nearest(wide * unit) / unit if digits > 0 else nearest(wide / unit) * unit, x.dtype)


@operator
def where(condition: Operand, x: Operand, other: Operand, *, builder: Builder) -> Tensor:
    """As `torch.where` with three arguments. For its form with one, use `nonzero`."""
    flags, *values = as_tensors([condition, x, other], builder)
    dtype, are_numbers = result_dtype(values), all(value.is_number for value in values)
    require_fit(dtype, x, other)
    is_number = are_numbers and flags.is_number
    if dtype == FLOAT64 and are_numbers and not is_number:
        dtype = FLOAT32
    flags, *values = broadcast_all([flags, *(cast(value, dtype) for value in values)])
    return Tensor(flags.apply(Elementwise("where"), *values).node, builder, is_number)


@operator
def masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """As `torch.masked_fill`."""
    return where(mask, as_element(value, x.dtype, x.builder), x)


@operator
def clamp(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """As `torch.clamp`."""
    if not (bounds := [bound for bound in (min, max) if bound is not None]):
        raise ArgumentError("clamp needs `min` or `max`")
    require_fit(result_dtype(as_tensors([x, *bounds])), *bounds)
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


@operator
def to(x: Operand, dtype: Any, *, builder: Builder) -> Tensor:
    """`x` as another dtype, given by name or as a NumPy or PyTorch type."""
    return Tensor(cast(as_tensor(x, builder), as_dtype(dtype)).node, builder)


clip = alias("clip", clamp)
alias("astype", to)
alias("contiguous", lambda x: x)
alias("detach", lambda x: x)
alias("type_as", lambda x, other: to(x, other.dtype))
METHODS["where"] = lambda x, condition, other: where(condition, x, other)
METHODS.update(
    (name, functools.partial(to, dtype=dtype))
    for name, dtype in {
        "bool": BOOL,
        "int": INT32,
        "long": INT64,
        "half": "float16",
        "bfloat16": "bfloat16",
        "float": FLOAT32,
        "double": FLOAT64,
    }.items()
)
