"""Pooling over the last axes of a tensor."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from partita import sym
from partita.dtypes import INT64, computed_in, extremes
from partita.errors import ArgumentError
from partita.ops.arguments import (
    as_number,
    as_shape,
    as_size,
    require_floats,
    require_rank,
    require_sizes,
)
from partita.ops.arithmetic import isnan, where
from partita.ops.creation import positions, tabulate, zeros
from partita.ops.nn.windows import (
    Window,
    describe_windows,
    even_margins,
    for_each_rank,
    per_axis,
    slide,
    steps_per_axis,
)
from partita.ops.padding import Margins
from partita.ops.primitives import Reshape
from partita.ops.promotion import cast
from partita.ops.reductions import Selected, mean, reduce
from partita.ops.scattering import scatter
from partita.ops.shapes import along, flatten, remap, remap_axis
from partita.ops.tensor import Tensor
from partita.sym import Shape, Size, product, say

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]


def windows_of(
    x: Tensor,
    kernel: Sequence[Size],
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[Margins],
    ceil_mode: bool = False,
) -> tuple[Window, ...]:
    """Windows for the last axes of `x`. Even with `ceil_mode`, none starts after the input."""
    require_rank(x, len(kernel))
    windows = describe_windows(x.builder, kernel, strides, dilations, pads)
    if not ceil_mode:
        return windows
    return tuple(
        dataclasses.replace(w, overhang=sym.minimum(w.stride - 1, w.span - 1 - w.after))
        for w in windows
    )


def _last(rank: int) -> tuple[int, ...]:
    return tuple(range(-rank, 0))


def _patches(x: Tensor, windows: Sequence[Window], fill: float) -> Tensor:
    return slide(x, x.ndim - len(windows), windows, fill)


def _plane(x: Tensor, rank: int) -> Tensor:
    """The row-major number of each position on the last `rank` axes."""
    space = x.sizes[-rank:]
    return positions(product(space), x.builder).apply(Reshape(space))


def _place_of_greatest(patches: Tensor, places: Tensor, rank: int) -> Tensor:
    """As in PyTorch: the last NaN, or else the first greatest element. Padding's place is -1."""
    dims = _last(rank)
    is_greatest = (patches == reduce("maximum", patches, dims, keepdim=True)) & (places >= 0)
    first = reduce("minimum", where(is_greatest, places, extremes(INT64)[1]), dims, keepdim=False)
    last_nan = reduce("maximum", where(isnan(patches), places, -1), dims, keepdim=False)
    return where(last_nan >= 0, last_nan, first)


def max_pool(x: Tensor, windows: Sequence[Window]) -> Tensor:
    patches = _patches(x, windows, extremes(x.dtype)[0])
    return reduce("maximum", patches, _last(len(windows)), keepdim=False)


def max_pool_indices(x: Tensor, windows: Sequence[Window]) -> Tensor:
    """Where each maximum stands, counted in row-major order over the pooled axes."""
    places = _patches(_plane(x, len(windows)), windows, -1)
    return _place_of_greatest(_patches(x, windows, extremes(x.dtype)[0]), places, len(windows))


def sum_pool(x: Tensor, windows: Sequence[Window]) -> Tensor:
    return reduce("add", _patches(x, windows, 0), _last(len(windows)), keepdim=False)


def _taps_counted(x: Tensor, dim: int, window: Window, count_include_pad: bool) -> Tensor | Size:
    """For each window along `dim`, how many of its taps an average divides by."""
    length = x.sizes[dim]
    low = 0 if count_include_pad else window.before
    high = window.before + length + (window.after if count_include_pad else 0)
    if low == 0 and x.builder.facts.proves(sym.le(length + sum(window.margins), high)):
        return window.size
    starts = positions(window.count(length), x.builder, trailing=1) * window.stride
    taps = starts + positions(window.size, x.builder) * window.dilation
    counts = reduce("add", cast((taps >= low) & (taps < high), x.dtype), 1, keepdim=False)
    return along(counts, dim, x.ndim)


def avg_pool(
    x: Tensor, windows: Sequence[Window], *, count_include_pad: bool, divisor: Size | None = None
) -> Tensor:
    require_floats(x)
    wide = cast(x, computed_in(x.dtype))
    total = sum_pool(wide, windows)
    counted: Any = 1 if divisor is None else divisor
    for dim, window in enumerate(windows if divisor is None else (), x.ndim - len(windows)):
        counted = counted * _taps_counted(wide, dim, window, count_include_pad)
    return cast(total / counted, x.dtype)


def max_unpool(x: Tensor, indices: Tensor, space: Shape) -> Tensor:
    """Zeros whose last axes are `space`, with `x` put where `max_pool_indices` says."""
    require_sizes(indices, x.sizes, "indices")
    x.builder.require_shape(space, x.builder.origin.operator)
    outer = x.sizes[: -len(space)]
    planes = zeros(*outer, product(space), dtype=x.dtype, builder=x.builder)
    planes = scatter(planes, -1, flatten(indices, len(outer)), flatten(x, len(outer)))
    return planes.apply(Reshape((*outer, *space)))


def _require_space(x: Tensor, rank: int) -> None:
    require_rank(x, rank + 1, rank + 2)
    message = say("{} got an empty axis in the shape {}", x.builder.origin.operator, x.sizes)
    for length in x.sizes[-rank:]:
        x.builder.require(sym.ge(length, 1), message)


def _torch_windows(
    rank: int, x: Tensor, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[Window, ...]:
    builder = x.builder
    _require_space(x, rank)
    kernel, pads = (
        per_axis(size, rank, "kernel_size", builder),
        even_margins(padding, rank, builder),
    )
    is_default = stride is None or (isinstance(stride, tuple | list) and not stride)
    strides = steps_per_axis(kernel if is_default else stride, rank, "stride", builder)
    dilations = steps_per_axis(dilation, rank, "dilation", builder)
    windows = windows_of(
        x, kernel, strides=strides, dilations=dilations, pads=pads, ceil_mode=ceil_mode
    )
    for window in windows:
        template = "{} needs padding of at most half its window of {}, but got {}"
        values = builder.origin.operator, window.size, window.before
        fits = sym.le(2 * window.before, window.size)
        builder.require(fits, say(template, *values, error=ArgumentError))
    return windows


def _max_pool(
    rank: int,
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | Selected:
    windows = _torch_windows(rank, x, kernel_size, stride, padding, dilation, ceil_mode)
    values = max_pool(x, windows)
    return Selected(values, max_pool_indices(x, windows)) if return_indices else values


def _avg_pool(
    rank: int,
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Size | None = None,
) -> Tensor:
    windows = _torch_windows(rank, x, kernel_size, stride, padding, 1, ceil_mode)
    divisor = None if divisor_override is None else as_size(divisor_override, x.builder)
    message = say("{} got a divisor_override of 0", x.builder.origin.operator, error=ArgumentError)
    x.builder.require(divisor is None or sym.ne(divisor, 0), message)
    return avg_pool(x, windows, count_include_pad=count_include_pad, divisor=divisor)


def _lp_pool(
    rank: int,
    x: Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    ceil_mode: bool = False,
) -> Tensor:
    require_floats(x)
    if (norm_type := as_number(norm_type, x.builder)) == 0:
        raise ArgumentError(f"{x.builder.origin.operator} needs a norm_type other than 0")
    windows = _torch_windows(rank, x, kernel_size, stride, 0, 1, ceil_mode)
    if math.isinf(norm_type):
        return max_pool(abs(x), windows) if norm_type > 0 else -max_pool(-abs(x), windows)
    # PyTorch scales the mean, so a window that overhangs counts as a whole one.
    means = avg_pool(cast(x, computed_in(x.dtype)) ** norm_type, windows, count_include_pad=True)
    return cast((means * product(window.size for window in windows)) ** (1 / norm_type), x.dtype)


def _max_unpool(
    rank: int,
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Sequence[Size] | None = None,
) -> Tensor:
    if output_size is not None:
        require_rank(x, rank + 1, rank + 2)
        space = as_shape(output_size, x.builder)[-rank:]
        return max_unpool(x, indices, per_axis(space, rank, "output_size", x.builder))
    windows = _torch_windows(rank, x, kernel_size, stride, padding, 1, False)
    axes = zip(x.sizes[-rank:], windows, strict=True)
    return max_unpool(
        x, indices, tuple((n - 1) * w.stride + w.size - 2 * w.before for n, w in axes)
    )


@dataclasses.dataclass(frozen=True)
class _Bins:
    """`count` ranges that cover an axis of `length`. They overlap unless they divide it evenly."""

    length: Size
    count: Size
    is_even: bool

    @property
    def widest(self) -> Size:
        return self.length // sym.maximum(self.count, 1) + (0 if self.is_even else 2)

    def start(self, place: Size) -> Size:
        return place * self.widest if self.is_even else place * self.length // self.count

    def width(self, place: Size) -> Size:
        return sym.ceildiv((place + 1) * self.length, self.count) - self.start(place)

    def source(self, place: Size, tap: Size) -> Size:
        """A bin that is narrower than the widest repeats its last element."""
        return self.start(place) + (
            tap if self.is_even else sym.minimum(tap, self.width(place) - 1)
        )


def _adaptive_bins(rank: int, x: Tensor, output_size: Any) -> list[_Bins]:
    _require_space(x, rank)
    builder, space = x.builder, x.sizes[-rank:]
    if isinstance(output_size, tuple | list) and len(output_size) == rank:
        output_size = [n if new is None else new for n, new in zip(space, output_size, strict=True)]
    counts = per_axis(output_size, rank, "output_size", builder)
    builder.require_shape(counts, builder.origin.operator)
    return [
        _Bins(length, count, count == 0 or builder.facts.proves(sym.divides(count, length)))
        for length, count in zip(space, counts, strict=True)
    ]


def _adaptive_avg_pool(rank: int, x: Tensor, output_size: Any) -> Tensor:
    require_floats(x)
    result = cast(x, computed_in(x.dtype))
    axes = list(enumerate(_adaptive_bins(rank, x, output_size), x.ndim - rank))
    if all(bins.is_even for _, bins in axes):
        return cast(mean(_binned(result, [bins for _, bins in axes]), _last(rank)), x.dtype)
    for dim, bins in axes:
        patches = remap_axis(result, dim, (bins.count, bins.widest), bins.source)
        widths = tabulate(bins.count, bins.width, bins.length, x.builder)
        taps = along(positions(bins.widest, x.builder), dim, x.ndim)
        inside = where(taps < along(widths, dim, x.ndim + 1), patches, 0)
        result = reduce("add", inside, dim + 1, keepdim=False) / along(widths, dim, x.ndim)
    return cast(result, x.dtype)


def _binned(x: Tensor, axes: Sequence[_Bins]) -> Tensor:
    """A view in which the last axes become [*bins, *taps]."""
    first = x.ndim - len(axes)
    shape = (*x.sizes[:first], *(bins.count for bins in axes), *(bins.widest for bins in axes))
    return remap(
        x,
        shape,
        lambda *at: (*at[:first], *map(_Bins.source, axes, at[first : x.ndim], at[x.ndim :])),
    )


def _adaptive_max_pool(
    rank: int, x: Tensor, output_size: Any, return_indices: bool = False
) -> Tensor | Selected:
    axes = _adaptive_bins(rank, x, output_size)
    patches = _binned(x, axes)
    values = reduce("maximum", patches, _last(rank), keepdim=False)
    if not return_indices:
        return values
    return Selected(values, _place_of_greatest(patches, _binned(_plane(x, rank), axes), rank))


max_pool1d, max_pool2d, max_pool3d = for_each_rank(_max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = for_each_rank(_avg_pool)
lp_pool1d, lp_pool2d, lp_pool3d = for_each_rank(_lp_pool)
max_unpool1d, max_unpool2d, max_unpool3d = for_each_rank(_max_unpool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = for_each_rank(_adaptive_avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = for_each_rank(_adaptive_max_pool)
