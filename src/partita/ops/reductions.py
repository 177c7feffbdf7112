"""Operators that combine elements along axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from partita import sym
from partita.dtypes import BOOL, INT64, DType, as_dtype, computed_in, is_float
from partita.ops import arithmetic
from partita.ops.arguments import Dims, as_dim, as_dims, as_int, as_number, require_floats
from partita.ops.arithmetic import exp, in_float32, isinf, isnan, log, sqrt, where
from partita.ops.calling import named, operator
from partita.ops.creation import positions
from partita.ops.primitives import Reduce, Reshape, Scan
from partita.ops.promotion import cast
from partita.ops.shapes import flatten, without_dims
from partita.ops.tensor import Tensor
from partita.sym import Size, product, say

__all__ = [
    "all",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "cumprod",
    "cumsum",
    "logsumexp",
    "max",
    "mean",
    "min",
    "prod",
    "std",
    "sum",
    "var",
    "vector_norm",
]


class Selected(NamedTuple):
    values: Tensor
    indices: Tensor


def _reduced_dims(x: Tensor, dim: Dims) -> tuple[int, ...]:
    if not x.ndim:  # PyTorch takes dims 0 and -1 of a scalar.
        as_dims(dim, x.apply(Reshape((1,))))
        return ()
    return tuple(sorted(as_dims(dim, x) or range(x.ndim)))


def reduce(combine: str, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    """The primitive reduction. Over no elements it gives the identity of `combine`."""
    dims = _reduced_dims(x, dim)
    result = x.apply(Reduce(combine, dims)) if dims else +x
    return result if keepdim else without_dims(result, dims)


def _count(x: Tensor, dim: Dims) -> Size:
    return product(x.sizes[d] for d in _reduced_dims(x, dim))


def _total_dtype(x: Tensor, dtype: Any) -> DType:
    if dtype is not None:
        return as_dtype(dtype)
    return x.dtype if is_float(x.dtype) else INT64


@operator
def sum(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """As `torch.sum`."""
    x = cast(x, _total_dtype(x, dtype))
    return reduce("maximum" if x.dtype == BOOL else "add", x, dim, keepdim)


@operator
def prod(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """As `torch.prod`, over any number of axes."""
    x = cast(x, _total_dtype(x, dtype))
    return reduce("minimum" if x.dtype == BOOL else "mul", x, dim, keepdim)


@operator
def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """As `torch.mean`."""
    x = x if dtype is None else cast(x, as_dtype(dtype))
    require_floats(x)
    return cast(sum(cast(x, computed_in(x.dtype)), dim, keepdim) / _count(x, dim), x.dtype)


def _spread(name: str, finish: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    def definition(
        x: Tensor,
        dim: Dims = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Tensor:
        require_floats(x)
        # PyTorch also has `var(x, unbiased)`.
        dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
        wide, lost = cast(x, computed_in(x.dtype)), unbiased if correction is None else correction
        deviation = wide - mean(wide, dim, keepdim=True)
        freedom = arithmetic.maximum(arithmetic.sub(_count(x, dim), lost, builder=x.builder), 0)
        return cast(finish(sum(deviation * deviation, dim, keepdim) / freedom), x.dtype)

    return named(name, definition)


var = _spread("var", lambda variance: variance)
std = _spread("std", sqrt)


def _extreme(combine: str, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    message = say("{} got an empty axis in the shape {}", x.builder.origin.operator, x.sizes)
    for reduced in _reduced_dims(x, dim):
        x.builder.require(sym.ge(x.sizes[reduced], 1), message)
    return reduce(combine, x, dim, keepdim)


@operator
def amax(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """As `torch.amax`."""
    return _extreme("maximum", x, dim, keepdim)


@operator
def amin(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """As `torch.amin`."""
    return _extreme("minimum", x, dim, keepdim)


def _position_of(combine: str, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    """Where the first extreme element stands. NaN is more extreme than any number."""
    if dim is None or not x.ndim:
        found = _position_of(combine, flatten(x), dim or 0, False)
        return found.apply(Reshape((1,) * x.ndim)) if keepdim else found
    dim = as_dim(dim, x)
    is_extreme = (x == _extreme(combine, x, dim, True)) | isnan(x)
    places = positions(x.sizes[dim], x.builder, trailing=x.ndim - 1 - dim)
    return reduce("minimum", where(is_extreme, places, x.sizes[dim]), dim, keepdim)


@operator
def argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """As `torch.argmax`."""
    return _position_of("maximum", x, dim, keepdim)


@operator
def argmin(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """As `torch.argmin`."""
    return _position_of("minimum", x, dim, keepdim)


def _min_or_max(combine: str, x: Tensor, dim: Any, keepdim: bool) -> Any:
    if isinstance(dim, Tensor):
        return getattr(arithmetic, combine)(x, dim)
    values = _extreme(combine, x, dim, keepdim)
    return values if dim is None else Selected(values, _position_of(combine, x, dim, keepdim))


@operator
def max(x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    """As `torch.max`: of all elements, of two tensors, or (values, indices) along `dim`."""
    return _min_or_max("maximum", x, dim, keepdim)


@operator
def min(x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    """As `torch.min`: of all elements, of two tensors, or (values, indices) along `dim`."""
    return _min_or_max("minimum", x, dim, keepdim)


def _truth(combine: str, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    """PyTorch answers in uint8 for uint8, and reduces nothing for an empty tuple of dims."""
    flags = cast(x, BOOL)
    is_empty = isinstance(dim, tuple | list) and not dim
    result = +flags if is_empty else reduce(combine, flags, dim, keepdim)
    return cast(result, x.dtype) if x.dtype == "uint8" else result


@operator
def any(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """As `torch.any`."""
    return _truth("maximum", x, dim, keepdim)


@operator
def all(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """As `torch.all`."""
    return _truth("minimum", x, dim, keepdim)


@operator
@in_float32
def logsumexp(x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """As `torch.logsumexp`."""
    peak = reduce("maximum", x, dim, keepdim=True)
    peak = where(isinf(peak), 0, peak)
    result = log(sum(exp(x - peak), dim, keepdim=True)) + peak
    return result if keepdim else without_dims(result, _reduced_dims(x, dim))


@operator
def vector_norm(x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """As `torch.linalg.vector_norm`."""
    require_floats(x)
    ord = as_number(ord, x.builder)
    sizes = abs(cast(x, computed_in(x.dtype)))
    if math.isinf(ord):
        result = _extreme("maximum" if ord > 0 else "minimum", sizes, dim, keepdim)
    elif ord == 0:
        result = sum(sizes != 0, dim, keepdim)
    else:
        result = sum(sizes**ord, dim, keepdim) ** (1 / ord)
    return cast(result, x.dtype)


def _scan(combine: str, x: Tensor, dim: int, dtype: Any) -> Tensor:
    x = cast(x, _total_dtype(x, dtype))
    dims = _reduced_dims(x, as_int(dim, x.builder))
    return x.apply(Scan(combine, dims[0])) if dims else +x


@operator
def cumsum(x: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """As `torch.cumsum`."""
    return _scan("add", x, dim, dtype)


@operator
def cumprod(x: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """As `torch.cumprod`."""
    return _scan("mul", x, dim, dtype)
