"""Images as columns of patches, and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from partita import sym
from partita.graph import Builder
from partita.ops.arguments import require_rank
from partita.ops.calling import operator
from partita.ops.creation import positions, zeros
from partita.ops.indexing import positions_around
from partita.ops.nn.windows import (
    describe_windows,
    even_margins,
    per_axis,
    slide,
    steps_per_axis,
    window_counts,
)
from partita.ops.padding import Margins, pad_axes
from partita.ops.primitives import Reshape
from partita.ops.scattering import scatter_at
from partita.ops.shapes import along, movedim
from partita.ops.tensor import Tensor
from partita.sym import Size, product, say

__all__ = ["col2im", "im2col"]


def _geometry(stride: Any, dilation: Any, padding: Any, builder: Builder) -> dict[str, Any]:
    return {
        "strides": steps_per_axis(stride, 2, "stride", builder),
        "dilations": steps_per_axis(dilation, 2, "dilation", builder),
        "pads": even_margins(padding, 2, builder),
    }


@operator
def im2col(
    x: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    """As `torch.nn.functional.unfold`."""
    require_rank(x, 3, 4)
    kernel = per_axis(kernel_size, 2, "kernel_size", x.builder)
    windows = describe_windows(x.builder, kernel, **_geometry(stride, dilation, padding, x.builder))
    patches = movedim(slide(x, x.ndim - 2, windows), (-4, -3), (-2, -1))
    sizes = patches.sizes
    return +patches.apply(Reshape((*sizes[:-5], product(sizes[-5:-2]), product(sizes[-2:]))))


def sum_patches(
    columns: Tensor,
    space: Sequence[Size],
    kernel: Sequence[Size],
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[Margins],
) -> Tensor:
    """[..., channels * taps, places] as [..., channels, *space]. Patches add where they overlap."""
    require_rank(columns, 2)
    builder, rank, name = columns.builder, len(space), columns.builder.origin.operator
    builder.require_shape(space, name)
    windows = describe_windows(builder, kernel, strides, dilations, pads)
    counts, taps = window_counts(builder, tuple(space), windows), product(kernel)
    *batch, rows, places = columns.sizes
    template = "{} needs a multiple of {} rows and {} columns, but got the shape {}"
    message = say(template, name, taps, product(counts), columns.sizes)
    builder.require(sym.all_of(sym.divides(taps, rows), sym.eq(places, product(counts))), message)
    outer = (*batch, rows // taps)
    targets = [
        along(positions(window.size, builder), axis, 2 * rank) * window.dilation
        + along(positions(count, builder), rank + axis, 2 * rank) * window.stride
        for axis, (window, count) in enumerate(zip(windows, counts, strict=True))
    ]
    padded = (length + sum(margins) for length, margins in zip(space, pads, strict=True))
    image = zeros(*outer, *padded, dtype=columns.dtype, builder=builder)
    patches = columns.apply(Reshape((*outer, *kernel, *counts)))
    image = scatter_at(image, positions_around(image, len(outer), targets), patches, "add")
    return pad_axes(image, dict(enumerate(((-front, -back) for front, back in pads), len(outer))))


@operator
def col2im(
    x: Tensor,
    output_size: Any,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> Tensor:
    """As `torch.nn.functional.fold`."""
    require_rank(x, 2, 3)
    space = per_axis(output_size, 2, "output_size", x.builder)
    kernel = per_axis(kernel_size, 2, "kernel_size", x.builder)
    return sum_patches(x, space, kernel, **_geometry(stride, dilation, padding, x.builder))
