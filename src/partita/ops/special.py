"""Less common functions of each element."""

from __future__ import annotations

import math

import ml_dtypes

from partita.dtypes import FLOAT32, FLOAT64, INT32, INT64, computed_in, is_float
from partita.graph import Builder
from partita.ops.arguments import as_number
from partita.ops.arithmetic import (
    clamp,
    erf,
    exp,
    in_float32,
    isinf,
    isnan,
    log,
    log1p,
    maximum,
    minimum,
    round,
    sqrt,
    trunc,
    where,
)
from partita.ops.calling import operator
from partita.ops.primitives import Bitcast
from partita.ops.promotion import Operand, as_tensor, as_tensors, cast, float_dtype
from partita.ops.tensor import Tensor

__all__ = [
    "copysign",
    "erfc",
    "exp2",
    "frac",
    "hypot",
    "lerp",
    "log2",
    "log10",
    "logaddexp",
    "logit",
    "nan_to_num",
    "signbit",
    "xlogy",
]


def _widened(*operands: Operand) -> list[Tensor]:
    tensors = as_tensors(operands)
    return [cast(tensor, computed_in(float_dtype(tensors))) for tensor in tensors]


def _rounded(result: Tensor, *operands: Operand) -> Tensor:
    return cast(result, float_dtype(as_tensors(operands)))


@operator
@in_float32
def erfc(x: Tensor) -> Tensor:
    """As `torch.erfc`."""
    # 1 - erf(x) cancels in the tail, where Laplace's continued fraction converges quickly.
    start, depth = (2, 60) if x.dtype == FLOAT64 else (1.5, 20)
    fraction = x
    for term in range(depth, 0, -1):
        fraction = x + (term / 2) / fraction
    return where(x > start, exp(-x * x) / (fraction * math.sqrt(math.pi)), 1 - erf(x))


@operator
@in_float32
def exp2(x: Tensor) -> Tensor:
    """As `torch.exp2`."""
    return 2.0**x


def _logarithm(x: Tensor, base: int) -> Tensor:
    """Exact at the powers of `base`, where a result just too low would change a `floor`."""
    quotient = log(cast(x, FLOAT64)) / math.log(base)
    whole = round(quotient)
    is_power = abs(quotient - whole) <= abs(whole) * (2 * math.ulp(1))
    return Tensor(_rounded(where(is_power, whole, quotient), x).node, x.builder, x.is_number)


@operator
def log2(x: Operand, *, builder: Builder) -> Tensor:
    """As `torch.log2`."""
    return _logarithm(as_tensor(x, builder), 2)


@operator
def log10(x: Operand, *, builder: Builder) -> Tensor:
    """As `torch.log10`."""
    return _logarithm(as_tensor(x, builder), 10)


@operator
@in_float32
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    """As `torch.logit`."""
    x = x if eps is None else clamp(x, eps, 1 - as_number(eps, x.builder))
    return log(x / (1 - x))


@operator
def frac(x: Tensor) -> Tensor:
    """As `torch.frac`."""
    return x - trunc(x)


@operator
def logaddexp(x: Tensor, other: Tensor) -> Tensor:
    """As `torch.logaddexp`."""
    a, b = _widened(x, other)
    result = where(isinf(a) & (a == b), a, maximum(a, b) + log1p(exp(-abs(a - b))))
    return _rounded(result, x, other)


@operator
def xlogy(x: Operand, other: Operand, *, builder: Builder) -> Tensor:
    """As `torch.xlogy`."""
    x = as_tensor(x, builder)
    a, b = _widened(x, other)
    return _rounded(where((a == 0) & ~isnan(b), 0, a * log(b)), x, other)


@operator
def hypot(x: Tensor, other: Tensor) -> Tensor:
    """As `torch.hypot`. No square overflows."""
    a, b = map(abs, _widened(x, other))
    longer, shorter = maximum(a, b), minimum(a, b)
    length = where(longer == 0, 0, longer * sqrt(1 + (shorter / longer) ** 2))
    return _rounded(where(isinf(a) | isinf(b), math.inf, length), x, other)


@operator
def lerp(x: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """As `torch.lerp`. It counts from the nearer end, so that both ends are exact."""
    first, last, part = _widened(x, end, weight)
    span = last - first
    result = where(abs(part) < 0.5, first + part * span, last - span * (1 - part))
    return _rounded(result, x, end, weight)


@operator
def signbit(x: Tensor) -> Tensor:
    """As `torch.signbit`."""
    if not is_float(x.dtype):
        return x < 0
    wide = cast(x, computed_in(x.dtype))
    return wide.apply(Bitcast(INT32 if wide.dtype == FLOAT32 else INT64)) < 0


@operator
def copysign(x: Tensor, other: Operand) -> Tensor:
    """As `torch.copysign`."""
    size, sign = _widened(x, other)
    return _rounded(where(signbit(sign), -abs(size), abs(size)), x, other)


@operator
def nan_to_num(
    x: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """As `torch.nan_to_num`."""
    if not is_float(x.dtype):
        return +x
    greatest = float(ml_dtypes.finfo(x.dtype).max)  # type: ignore[no-untyped-call]
    result = where(x == math.inf, greatest if posinf is None else posinf, x)
    result = where(x == -math.inf, -greatest if neginf is None else neginf, result)
    return where(isnan(x), 0 if nan is None else nan, result)
