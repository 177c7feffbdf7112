"""Reading images at coordinates that are data."""

from __future__ import annotations

import math
from collections.abc import Sequence

from partita import sym
from partita.dtypes import INT64, computed_in, is_float
from partita.ops.arguments import as_shape, one_of, require_floats, require_rank, require_sizes
from partita.ops.arithmetic import fmod, minimum, round, where
from partita.ops.calling import operator
from partita.ops.creation import positions
from partita.ops.indexing import select
from partita.ops.nn.filters import Filter, neighbours
from partita.ops.primitives import Gather, Reshape
from partita.ops.promotion import broadcast_all, cast
from partita.ops.reductions import reduce
from partita.ops.shapes import along, movedim, unsqueeze
from partita.ops.tensor import Tensor
from partita.sym import Size, say

__all__ = ["affine_grid", "grid_sample"]

_FILTERS = {"bilinear": Filter(), "bicubic": Filter(-0.75), "nearest": None}


def _folded(at: Tensor, length: Size, padding_mode: str, align_corners: bool) -> Tensor:
    """A coordinate brought inside its axis, as the padding mode asks."""
    if padding_mode == "reflection":
        edge, span = (0, sym.maximum(length - 1, 1)) if align_corners else (-0.5, length)
        phase = fmod(abs(at - edge), 2 * span)
        at = minimum(phase, 2 * span - phase) + edge
    return at if padding_mode == "zeros" else where(at > 0, minimum(at, length - 1), 0)


def _taps(
    normal: Tensor, length: Size, mode: str, padding_mode: str, align_corners: bool
) -> tuple[Tensor, Tensor | None]:
    """What coordinates from -1 to 1 read: positions along a new first axis, and their weights."""
    at = (normal + 1) * (length - 1) / 2 if align_corners else ((normal + 1) * length - 1) / 2
    if mode != "bicubic":
        at = _folded(at, length, padding_mode, align_corners)
    if (kernel := _FILTERS[mode]) is None:
        return unsqueeze(cast(where(at == at, round(at), -1), INT64), 0), None
    places, distances = neighbours(at, kernel.radius)
    if mode == "bicubic":
        places = cast(_folded(cast(places, at.dtype), length, padding_mode, align_corners), INT64)
    return places, kernel.weight(distances)


@operator
def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """As `torch.nn.functional.grid_sample`, with every mode for any number of spatial axes."""
    builder, rank = x.builder, x.ndim - 2
    one_of(mode, _FILTERS, "mode", builder)
    one_of(padding_mode, ("zeros", "border", "reflection"), "padding_mode", builder)
    require_floats(grid)
    require_rank(x, 3)
    require_rank(grid, x.ndim, x.ndim, "a grid")
    require_sizes(grid, (x.sizes[0], *grid.sizes[1:-1], rank), "a grid")
    batch, channels, *space = x.sizes
    grid = unsqueeze(cast(grid, computed_in(grid.dtype)), 1)
    # The axes are [*taps, batch, channels, *the grid's]. The grid names the last axis first.
    places = [along(positions(n, builder), dim, x.ndim) for dim, n in enumerate((batch, channels))]
    weights, inside = [], []
    for axis, length in enumerate(space):
        builder.require(sym.ge(length, 1), say("grid_sample got the empty shape {}", x.sizes))
        normal = select(grid, -1, rank - 1 - axis)
        own, weight = _taps(normal, length, mode, padding_mode, bool(align_corners))
        shape = (own.sizes[0], *[1] * (rank - 1 - axis), *own.sizes[1:])
        places.append(own.apply(Reshape(shape)))
        weights += [] if weight is None else [weight.apply(Reshape(shape))]
        inside.append((places[-1] >= 0) & (places[-1] < length))
    values = x.apply(Gather(), *broadcast_all(places))
    # At the edge a neighbour lies outside. Its weight of 0 must not meet an infinity.
    if padding_mode == "zeros" or mode == "bilinear":
        values = where(math.prod(inside[1:], start=inside[0]), values, False)
    if not weights:
        return values.apply(Reshape(values.sizes[rank:]))
    wide = computed_in(x.dtype if is_float(x.dtype) else grid.dtype)
    shares = cast(values, wide) * cast(math.prod(weights[1:], start=weights[0]), wide)
    return cast(reduce("add", shares, tuple(range(rank)), keepdim=False), x.dtype)


@operator
def affine_grid(theta: Tensor, size: Sequence[Size], align_corners: bool | None = None) -> Tensor:
    """As `torch.nn.functional.affine_grid`."""
    require_floats(theta)
    builder, sizes = theta.builder, as_shape(size, theta.builder)
    builder.require(len(sizes) >= 3, say("affine_grid needs the shape of images, not {}", sizes))
    builder.require_shape(sizes, "affine_grid")
    rank, wide = len(sizes) - 2, computed_in(theta.dtype)
    require_sizes(theta, (sizes[0], rank, rank + 1), "a theta")
    columns = movedim(cast(theta, wide), -1, 0).apply(
        Reshape((rank + 1, sizes[0], *[1] * rank, rank))
    )
    grid = select(columns, 0, rank)
    for axis, length in enumerate(sizes[2:]):
        centred = cast(2 * positions(length, builder) + (1 - length), wide)
        normal = centred / (sym.maximum(length - 1, 1) if align_corners else length)
        grid = grid + along(normal, axis + 1, rank + 2) * select(columns, 0, rank - 1 - axis)
    return cast(grid, theta.dtype)
