"""Operators that move elements about, or repeat them, without changing them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from partita import sym
from partita.dtypes import FLOAT64, INT64, is_integer
from partita.errors import ArgumentError, DTypeError, LimitError, ShapeError
from partita.ops.arguments import Dims, as_dim, as_dims, as_shape, as_size, one_of, require_rank
from partita.ops.arithmetic import any_true
from partita.ops.calling import operator
from partita.ops.creation import zeros
from partita.ops.indexing import positions_around
from partita.ops.primitives import Concat, Gather, Narrow, Permute, Reshape
from partita.ops.primitives.views import replaced
from partita.ops.promotion import cast, expanded
from partita.ops.reductions import cumsum, sum
from partita.ops.scattering import scatter_at
from partita.ops.shapes import along, at_least_1d, flatten, movedim, remap, remap_axis, unsqueeze
from partita.ops.tensor import Tensor
from partita.sym import Shape, Size, say

__all__ = [
    "channel_shuffle",
    "diagonal",
    "meshgrid",
    "pixel_shuffle",
    "pixel_unshuffle",
    "repeat_interleave",
    "roll",
    "unfold",
]


@operator
def roll(x: Tensor, shifts: Any, dims: Dims = None) -> Tensor:
    """As `torch.roll`."""
    axes = () if dims is None else as_shape(dims, x.builder)
    if not axes:
        return roll(flatten(x), shifts, 0).apply(Reshape(x.sizes))
    amounts = as_shape(shifts, x.builder)
    if len(amounts) != len(axes):
        raise ShapeError(f"roll got {len(amounts)} shifts for {len(axes)} dims")
    for amount, axis in zip(amounts, axes, strict=True):
        dim = as_dim(axis, x)
        length = x.sizes[dim]
        wrapped = sym.minimum(amount % sym.maximum(length, 1), length)
        tail = x.apply(Narrow(dim, length - wrapped, wrapped))
        x = tail.apply(Concat(dim), x.apply(Narrow(dim, 0, length - wrapped)))
    return x


def repeat_each(x: Tensor, dim: int, count: Size) -> Tensor:
    """The view of `x` with each element `count` times in a row along `dim`."""
    spaced = unsqueeze(x, dim + 1)
    return flatten(expanded(spaced, replaced(spaced.sizes, dim + 1, count)), dim, dim + 1)


@operator
def repeat_interleave(
    x: Tensor, repeats: Any, dim: int | None = None, *, output_size: Size | None = None
) -> Tensor:
    """As `torch.repeat_interleave`."""
    builder = x.builder
    x, dim = (flatten(x), 0) if dim is None else (x, as_dim(dim, x))
    message = say("repeat_interleave got a negative count", error=ArgumentError)
    if isinstance(repeats, Tensor) and repeats.ndim:
        require_rank(repeats, 1, 1, "counts")
        if not is_integer(repeats.dtype):
            raise DTypeError(f"repeat_interleave needs integer counts, but got {repeats.dtype}")
        counts = expanded(cast(repeats, INT64), (x.sizes[dim],))
        builder.require(sym.negate(any_true(counts < 0)), message)
        would_wrap = any_true(sum(cast(counts, FLOAT64)) > 2.0**62)
        too_many = say("repeat_interleave's counts add up to more than 2**62", error=LimitError)
        builder.require(sym.negate(would_wrap), too_many)
        total = builder.read(sum(counts).node, "total")
        # A place's source is the number of runs that end at it or before.
        ends = zeros(total + 1, dtype=INT64, builder=builder)
        ends = scatter_at(ends, [cumsum(counts, 0)], 1, "add").apply(Narrow(0, 0, total))
        result = x.apply(Gather(), *positions_around(x, dim, [cumsum(ends, 0)]))
    else:
        count = as_size(repeats, builder)
        builder.require(sym.ge(count, 0), message)
        result = +repeat_each(x, dim, count)
    if output_size is not None:
        length, promised = result.sizes[dim], as_size(output_size, builder)
        message = say("repeat_interleave gives {} elements, not {}", length, promised)
        builder.require(sym.eq(length, promised), message)
    return result


@operator
def diagonal(x: Tensor, offset: Size = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """As `torch.diagonal`."""
    x, offset = movedim(x, as_dims((dim1, dim2), x), (-2, -1)), as_size(offset, x.builder)
    *outer, rows, columns = x.sizes
    top, left = sym.maximum(-offset, 0), sym.maximum(offset, 0)
    length = sym.maximum(sym.minimum(rows - top, columns - left), 0)
    return remap(x, (*outer, length), lambda *at: (*at[:-1], top + at[-1], left + at[-1]))


@operator
def unfold(x: Tensor, dimension: int, size: Size, step: Size) -> Tensor:
    """As `Tensor.unfold`: windows along one axis. `im2col` is `torch.nn.functional.unfold`."""
    size, step = as_shape((size, step), x.builder)
    if not x.ndim:
        return unfold(at_least_1d(x), dimension, size, step)[0]
    dim = as_dim(dimension, x)
    length = x.sizes[dim]
    message = say("unfold cannot take windows of {}, {} apart, from {}", size, step, length)
    for condition in (sym.ge(step, 1), sym.ge(size, 0), sym.le(size, length)):
        x.builder.require(condition, message)
    count = (length - size) // step + 1
    return movedim(remap_axis(x, dim, (count, size), lambda at, tap: at * step + tap), dim + 1, -1)


@operator
def meshgrid(*tensors: Any, indexing: str = "ij") -> tuple[Tensor, ...]:
    """As `torch.meshgrid`."""
    vectors = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], tuple | list) else tensors
    if not vectors or not all(isinstance(v, Tensor) and v.ndim <= 1 for v in vectors):
        raise ArgumentError("meshgrid needs one or more tensors of rank 0 or 1")
    one_of(indexing, ("ij", "xy"), "indexing", vectors[0].builder)
    vectors, dims = list(map(flatten, vectors)), list(range(len(vectors)))
    if indexing == "xy":
        dims[:2] = reversed(dims[:2])
    shape = tuple(vectors[dim].sizes[0] for dim in dims)
    pairs = zip(vectors, dims, strict=True)
    return tuple(expanded(along(vector, dim, len(dims)), shape) for vector, dim in pairs)


def _exact_part(x: Tensor, dim: int, factor: Size, parts: Size) -> Size:
    name, length = x.builder.origin.operator, x.sizes[dim]
    message = say(
        "{} by {} needs a length that {} divides, but got {}", name, factor, parts, length
    )
    x.builder.require(sym.ge(factor, 1), message)
    x.builder.require(sym.divides(parts, length), message)
    return length // parts


def _regrouped(x: Tensor, outer: Shape, split: Shape, order: Sequence[int], inner: Shape) -> Tensor:
    """`x` with its axes after `outer` split, permuted and merged again."""
    whole_order = (*range(len(outer)), *(len(outer) + dim for dim in order))
    x = x.apply(Reshape(outer + split)).apply(Permute(whole_order))
    return +x.apply(Reshape(outer + inner))


@operator
def pixel_shuffle(x: Tensor, upscale_factor: Size) -> Tensor:
    """As `torch.pixel_shuffle`."""
    require_rank(x, 3)
    factor, (height, width) = as_size(upscale_factor, x.builder), x.sizes[-2:]
    channels = _exact_part(x, -3, factor, factor * factor)
    split = (channels, factor, factor, height, width)
    merged = (channels, height * factor, width * factor)
    return _regrouped(x, x.sizes[:-3], split, (0, 3, 1, 4, 2), merged)


@operator
def pixel_unshuffle(x: Tensor, downscale_factor: Size) -> Tensor:
    """As `torch.pixel_unshuffle`."""
    require_rank(x, 3)
    factor, channels = as_size(downscale_factor, x.builder), x.sizes[-3]
    height, width = (_exact_part(x, dim, factor, factor) for dim in (-2, -1))
    split = (channels, height, factor, width, factor)
    merged = (channels * factor * factor, height, width)
    return _regrouped(x, x.sizes[:-3], split, (0, 2, 4, 1, 3), merged)


@operator
def channel_shuffle(x: Tensor, groups: Size) -> Tensor:
    """As `torch.channel_shuffle`."""
    require_rank(x, 3)
    groups = as_size(groups, x.builder)
    split = (groups, _exact_part(x, 1, groups, groups), *x.sizes[2:])
    return _regrouped(x, x.sizes[:1], split, (1, 0, *range(2, x.ndim)), x.sizes[1:])
