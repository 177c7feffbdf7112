"""Resizing: each axis in turn is read at evenly spaced coordinates."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from partita import sym
from partita.dtypes import FLOAT32, FLOAT64, INT64, DType, computed_in, is_float
from partita.errors import ArgumentError
from partita.graph import Builder
from partita.ops.arguments import as_size, one_of, require_rank
from partita.ops.arithmetic import ceil, floor, maximum, round, where
from partita.ops.calling import operator
from partita.ops.creation import positions
from partita.ops.indexing import positions_around
from partita.ops.nn.filters import Filter, neighbours
from partita.ops.nn.pooling import adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d
from partita.ops.nn.windows import per_axis
from partita.ops.primitives import Gather
from partita.ops.promotion import Operand, as_tensor, cast
from partita.ops.rearranging import repeat_each
from partita.ops.reductions import reduce
from partita.ops.shapes import along
from partita.ops.tensor import Tensor
from partita.sym import Size, say

__all__ = ["interpolate"]

_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda at: ceil(at - 0.5),
    "round_prefer_ceil": lambda at: floor(at + 0.5),
    "floor": floor,
    "ceil": ceil,
}
_COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
)


def _real(value: Operand, builder: Builder, dtype: DType = FLOAT64) -> Tensor:
    return Tensor(cast(as_tensor(value, builder), dtype).node, builder)


def _known(value: Operand) -> Operand:
    """A tensor's number, if that is known by now."""
    known = value.builder.value_of(value.node) if isinstance(value, Tensor) else None
    return value if known is None else float(known.item())


def scaled_length(length: Size, scale: Operand, builder: Builder) -> Size:
    """floor(length * scale). It stays an expression where floats would compute it exactly."""
    scale = _known(scale)
    if isinstance(scale, int | float):
        if not 0 < scale < 2**62:
            raise ArgumentError(f"{builder.origin.operator} needs a positive scale, not {scale}")
        if (ratio := Fraction(scale)).denominator <= 2**30:
            return length * ratio.numerator // ratio.denominator
    if isinstance(scale, sym.Expr):
        return length * scale
    return as_size(cast(floor(_real(length, builder) * _real(scale, builder)), INT64), builder)


def _read_at(x: Tensor, dim: int, places: Tensor) -> Tensor:
    """`Gather` clamps, so the edges are repeated."""
    return x.apply(Gather(), *positions_around(x, dim, [cast(places, INT64)]))


def _filtered(
    x: Tensor, dim: int, at: Tensor, kernel: Filter, step: Tensor | None, exclude_outside: bool
) -> Tensor:
    """`x` read at the coordinates `at`. A `step` above 1 widens the filter, against aliasing."""
    stretch = None if step is None else maximum(step, 1)
    reach = kernel.radius if stretch is None else cast(ceil(stretch * kernel.radius), INT64)
    places, distances = neighbours(at, as_size(reach, x.builder))
    weights = kernel.weight(distances if stretch is None else distances / stretch)
    if exclude_outside:
        weights = where((places >= 0) & (places < x.sizes[dim]), weights, 0)
    if exclude_outside or stretch is not None:
        weights = weights / reduce("add", weights, 0, keepdim=True)
    weights = along(cast(weights, x.dtype), dim + 1, x.ndim + 1)
    shares = _read_at(x, dim, places) * weights
    return reduce("add", shares if step is None else where(weights == 0, 0, shares), dim, False)


def _widened(x: Tensor) -> Tensor:
    return cast(x, computed_in(x.dtype) if is_float(x.dtype) else FLOAT32)


def _restored(x: Tensor, dtype: DType) -> Tensor:
    return cast(x if is_float(dtype) or x.dtype == dtype else round(x), dtype)


def _whole_factor(old: Size, new: Size, scale: Operand | None, builder: Builder) -> int | None:
    """The whole number that an axis is proved to grow by, if there is one."""
    factor = builder.facts.simplify(sym.floordiv(new, old))
    is_exact = isinstance(factor, int) and builder.facts.equal(new, old * factor)
    fits = scale is None or (isinstance(scale, int | float) and scale == factor)
    return factor if isinstance(factor, int) and factor > 0 and is_exact and fits else None


def _coordinates(
    mode: str, old: Tensor, count: Size, scale: Tensor | None, region: tuple[Operand, Operand]
) -> Tensor:
    """Where each of `count` new elements stands on the old axis, by ONNX's definitions."""
    builder = old.builder
    new, places = _real(count, builder), cast(positions(count, builder), FLOAT64)

    def scaled(at: Tensor) -> Tensor:
        # With the division last, a coordinate that is a tie comes out exactly.
        return at * old / new if scale is None else cast(cast(at, scale.dtype) / scale, FLOAT64)

    if mode == "asymmetric":
        return scaled(places)
    if mode == "align_corners":
        return places * (old - 1) / maximum(new - 1, 1)
    if mode == "tf_crop_and_resize":
        start, end = (_real(bound, builder) for bound in region)
        span = (end - start) * (old - 1)
        return where(new > 1, places * span / (new - 1), span / 2) + start * (old - 1)
    centres = scaled(places + 0.5) - 0.5
    if mode == "half_pixel_symmetric":
        return centres + (old - scaled(new)) / 2
    return where(new > 1, centres, 0) if mode == "pytorch_half_pixel" else centres


def resize(
    x: Tensor,
    lengths: Mapping[int, Size],
    *,
    scales: Mapping[int, Operand] | None = None,
    mode: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    cubic_coefficient: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    region: Mapping[int, tuple[Operand, Operand]] | None = None,
    extrapolation: float = 0.0,
) -> Tensor:
    """ONNX's Resize. An axis's scale is its new length over its old one, unless it is given."""
    builder, dtype = x.builder, x.dtype
    one_of(mode, ("nearest", "linear", "cubic"), "mode", builder)
    one_of(coordinates, _COORDINATES, "coordinates", builder)
    one_of(rounding, _ROUNDINGS, "rounding", builder)
    builder.require_shape(list(lengths.values()), builder.origin.operator)
    is_cropping, kernel = coordinates == "tf_crop_and_resize", Filter()
    if mode == "cubic":
        kernel = Filter(cubic_coefficient)
    repeats = mode == "nearest" and (
        (coordinates, rounding) == ("asymmetric", "floor")
        or ("half_pixel" in coordinates and rounding.startswith("round"))
    )
    for dim in sorted(lengths, reverse=True):
        given = _known(scales[dim]) if scales and dim in scales else None
        factor = _whole_factor(x.sizes[dim], lengths[dim], given, builder)
        if factor is not None and not is_cropping and (repeats or factor == 1):
            x = repeat_each(x, dim, factor)
            continue
        # Ties fall as in ONNX Runtime, whose float32 quotient makes 3 / 0.6 exactly 5.
        # Its symmetric mode rounds more often, and there we keep to the specification's float64.
        real = FLOAT32 if mode == "nearest" and coordinates != "half_pixel_symmetric" else FLOAT64
        old = _real(x.sizes[dim], builder)
        scale = None if given is None else _real(given, builder, real)
        at = _coordinates(coordinates, old, lengths[dim], scale, (region or {}).get(dim, (0, 1)))
        if mode == "nearest":
            x = _read_at(x, dim, _ROUNDINGS[rounding](at))
        else:
            step = old / sym.maximum(lengths[dim], 1) if scale is None else 1 / scale
            x = _filtered(
                _widened(x), dim, at, kernel, step if antialias else None, exclude_outside
            )
        if is_cropping:
            outside = along((at < 0) | (at > old - 1), dim, x.ndim)
            x = where(outside, _real(extrapolation, builder, x.dtype), x)
    return +_restored(x, dtype)


def _interpolate_axis(
    x: Tensor, dim: int, new: Size, scale: Operand | None, mode: str, corners: bool, antialias: bool
) -> Tensor:
    """PyTorch's coordinates are float32, and their rounding decides which element is nearest."""
    builder, old, is_nearest = x.builder, x.sizes[dim], mode.startswith("nearest")
    factor = _whole_factor(old, new, scale, builder)
    if factor == 1 or (factor and is_nearest and float(np.float32(1 / factor)) >= 1 / factor):
        return repeat_each(x, dim, factor)
    real = FLOAT64 if x.dtype == FLOAT64 and not is_nearest else FLOAT32
    if corners:
        step = _real(sym.select(sym.gt(new, 1), old - 1, 0), builder, real) / sym.maximum(
            new - 1, 1
        )
    elif scale is None:
        step = _real(old, builder, real) / new
    else:
        step = cast(1 / _real(scale, builder), real)
    places = cast(positions(new, builder), real)
    if is_nearest:
        return _read_at(x, dim, (places if mode == "nearest" else places + 0.5) * step)
    at = places * step if corners and not antialias else (places + 0.5) * step - 0.5
    kernel = Filter((-0.5 if antialias else -0.75) if mode == "bicubic" else None)
    if scale is not None and (antialias or mode != "bicubic"):  # An axis that stays is copied.
        at, step = where(sym.eq(old, new), places, at), where(sym.eq(old, new), 1, step)
    if mode != "bicubic" and not antialias:
        at = maximum(at, 0)
    return _filtered(_widened(x), dim, at, kernel, step if antialias else None, antialias)


_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


@operator
def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """As `torch.nn.functional.interpolate`.

    In the nearest modes PyTorch's own kernels disagree, at ties of "nearest-exact" and where a
    fractional scale keeps or doubles a length. Partita keeps to the documented formula there.
    """
    builder, dtype = x.builder, x.dtype
    one_of(mode, ("nearest", "nearest-exact", "area", *_RANKS), "mode", builder)
    require_rank(x, _RANKS.get(mode, 1) + 2, _RANKS.get(mode, 3) + 2)
    if (size is None) == (scale_factor is None):
        raise ArgumentError("interpolate needs either `size` or `scale_factor`")
    if align_corners is not None and mode not in _RANKS:
        raise ArgumentError(f"interpolate takes no `align_corners` in the mode {mode!r}")
    if antialias and _RANKS.get(mode) != 2:
        raise ArgumentError("interpolate antialiases only in the modes 'bilinear' and 'bicubic'")
    rank, space = x.ndim - 2, x.sizes[2:]
    scales = scale_factor if isinstance(scale_factor, tuple | list) else [scale_factor] * rank
    if len(scales) != rank:
        raise ArgumentError(f"interpolate got {len(scales)} scales for {rank} spatial axes")
    if size is None:
        size = [scaled_length(n, scale, builder) for n, scale in zip(space, scales, strict=True)]
    lengths = per_axis(size, rank, "size", builder)
    message = say("interpolate needs sizes of at least 1, but got {} to {}", space, lengths)
    for length in space + lengths:
        builder.require(sym.ge(length, 1), message)
    if mode == "area":
        pool = (adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d)[rank - 1]
        return _restored(pool(x, lengths), dtype)
    for axis in reversed(range(rank)):
        scale = None if recompute_scale_factor else scales[axis]
        x = _interpolate_axis(
            x, axis + 2, lengths[axis], scale, mode, bool(align_corners), antialias
        )
    return +_restored(x, dtype)
