"""Operators that pick elements: by slices, by positions and by masks."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from partita import sym
from partita.dtypes import BOOL, INT64, is_integer
from partita.errors import ArgumentError, BoundsError, DTypeError, ShapeError
from partita.ops.arguments import as_dim, as_int, as_size
from partita.ops.arithmetic import maximum, minimum, where
from partita.ops.calling import admit, operator
from partita.ops.creation import positions, zeros
from partita.ops.primitives import Concat, Gather, Narrow, Reshape, Scatter
from partita.ops.promotion import as_tensors, broadcast_all, cast, elementwise, expanded
from partita.ops.reductions import cumsum, reduce, sum
from partita.ops.shapes import flatten, movedim, unsqueeze, without_dims
from partita.ops.tensor import Tensor
from partita.sym import Size, say

__all__ = ["embedding", "gather", "index_select", "masked_select", "nonzero", "select"]

# Exporters write "to the end" as a number that no axis reaches.
_UNREACHABLE = 2**62


def slice_axis(x: Tensor, dim: int, start: Size | None, stop: Size | None, step: int = 1) -> Tensor:
    """`x[start:stop:step]` along `dim`, with Python's clamping. The step is positive."""
    size, facts = x.sizes[dim], x.builder.facts
    if step <= 0:
        raise ArgumentError(f"a slice needs a positive step, but got {step}; flip reverses an axis")

    def clamped(bound: Size) -> Size:
        if isinstance(bound, int) and abs(bound) >= _UNREACHABLE:
            return size if bound > 0 else 0
        from_end, from_front = sym.maximum(bound + size, 0), sym.minimum(bound, size)
        return facts.simplify(sym.select(sym.lt(bound, 0), from_end, from_front))

    first = 0 if start is None else clamped(start)
    last = size if stop is None else clamped(stop)
    return x.apply(Narrow(dim, first, sym.ceildiv(sym.maximum(last - first, 0), step), step))


@operator
def select(x: Tensor, dim: int, index: Size) -> Tensor:
    """As `torch.select`."""
    dim, index = as_dim(dim, x), as_size(index, x.builder)
    size = x.sizes[dim]
    _require_inside(x, index, index, size, -size)
    start = sym.select(sym.lt(index, 0), index + size, index)
    return without_dims(x.apply(Narrow(dim, start, 1)), [dim])


def _require_inside(x: Tensor, low: Size, high: Size, size: Size, least: Size) -> None:
    template, name = "{} got the index {} for an axis of length {}", x.builder.origin.operator
    x.builder.require(sym.ge(low, least), say(template, name, low, size, error=BoundsError))
    x.builder.require(sym.lt(high, size), say(template, name, high, size, error=BoundsError))


def checked_index(index: Tensor, size: Size, *, from_end: bool) -> Tensor:
    """Positions on an axis of `size`, checked on every call. `from_end` allows negative ones."""
    if not is_integer(index.dtype):
        name = index.builder.origin.operator
        raise DTypeError(f"{name} needs integer indices, but got {index.dtype}")
    index, read = cast(index, INT64), index.builder.read
    low = read(minimum(reduce("minimum", index, None, False), 0).node, "least_index")
    high = read(maximum(reduce("maximum", index, None, False), -1).node, "greatest_index")
    _require_inside(index, low, high, size, -size if from_end else 0)
    return where(index < 0, index + size, index) if from_end and low != 0 else index


def positions_around(x: Tensor, dim: int, indices: Sequence[Tensor]) -> list[Tensor]:
    """Positions for each axis of `x`: `indices` from `dim` on, and all of each other axis."""
    indices = broadcast_all(indices)
    before, after = x.sizes[:dim], x.sizes[dim + len(indices) :]
    shape = before + indices[0].sizes + after
    whole = [
        *(positions(size, x.builder, trailing=len(shape) - 1 - d) for d, size in enumerate(before)),
        *(index.apply(Reshape(index.sizes + (1,) * len(after))) for index in indices),
        *(positions(size, x.builder, trailing=len(after) - 1 - d) for d, size in enumerate(after)),
    ]
    return [expanded(along, shape) for along in whole]


def take_along(x: Tensor, dim: int, index: Tensor, *, from_end: bool) -> Tensor:
    """`x` with the axis `dim` replaced by the axes of `index`."""
    checked = checked_index(index, x.sizes[dim], from_end=from_end)
    return x.apply(Gather(), *positions_around(x, dim, [checked]))


@operator
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """As `torch.index_select`."""
    if index.ndim > 1:
        raise ShapeError(f"index_select needs a vector of indices, but got rank {index.ndim}")
    return take_along(x, as_dim(dim, x), flatten(index), from_end=False)


@operator
def embedding(indices: Tensor, weight: Tensor) -> Tensor:
    """As `torch.nn.functional.embedding`."""
    return take_along(weight, as_dim(0, weight), indices, from_end=False)


def positions_with(x: Tensor, dim: int, index: Tensor, *, from_end: bool) -> list[Tensor]:
    """One tensor of positions per axis of `x`: `index` on `dim`, and elsewhere its own place."""
    name = x.builder.origin.operator
    message = say("{} got indices of shape {} for the shape {}", name, index.sizes, x.sizes)
    if index.ndim != x.ndim:
        raise ShapeError(message.text())
    result = []
    for axis, size in enumerate(index.sizes):
        x.builder.require(axis == dim or sym.le(size, x.sizes[axis]), message)
        result.append(expanded(positions(size, x.builder, trailing=x.ndim - 1 - axis), index.sizes))
    result[dim] = checked_index(index, x.sizes[dim], from_end=from_end)
    return result


@operator
def gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """As `torch.gather`."""
    return x.apply(Gather(), *positions_with(x, as_dim(dim, x), index, from_end=False))


def true_positions(mask: Tensor) -> list[Tensor]:
    """For each axis, the positions of the true elements. Their number is learned in mid-run."""
    builder, flags = mask.builder, flatten(cast(mask, BOOL))
    (length,) = flags.sizes
    count = builder.read(sum(flags).node, "count", signed=False)
    # Each true element goes to its rank among them, and the others to one spare slot.
    slots = where(flags, cumsum(flags, 0) - 1, count)
    packed = zeros(count + 1, dtype=INT64, builder=builder)
    packed = packed.apply(Scatter(None), positions(length, builder), slots)
    flat, result = packed.apply(Narrow(0, 0, count)), []
    for size in reversed(mask.sizes[1:]):
        divisor = sym.maximum(size, 1)
        above = elementwise("quotient", as_tensors([flat, divisor]))
        result.append(flat - above * divisor)
        flat = above
    return [flat, *reversed(result)]


@operator
def nonzero(x: Tensor, *, as_tuple: bool = False) -> Any:
    """As `torch.nonzero`."""
    found = true_positions(x)
    if as_tuple:
        return tuple(found)
    first, *rest = (unsqueeze(along, 1) for along in found)
    return first.apply(Concat(1), *rest).apply(Narrow(1, 0, x.ndim))


@operator
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    """As `torch.masked_select`."""
    values, flags = map(flatten, broadcast_all([x, mask]))
    return values.apply(Gather(), *true_positions(flags))


def advanced_positions(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[Tensor, list[Tensor]]:
    """Indexing by tensors, where None skips an axis: a permuted `x`, and positions in that."""
    chosen: dict[int, Tensor] = {}
    dim = 0
    for index in indices:
        if index is not None and index.dtype == BOOL:
            own = x.sizes[dim : dim + index.ndim]
            message = say("a mask of shape {} does not fit {}", index.sizes, own, error=BoundsError)
            x.builder.require(len(own) == index.ndim > 0, message)
            for wanted, size in zip(own, index.sizes, strict=True):
                x.builder.require(sym.eq(wanted, size), message)
            chosen.update(enumerate(true_positions(index), dim))
            dim += index.ndim - 1
        elif index is not None:
            chosen[dim] = checked_index(index, x.sizes[as_dim(dim, x)], from_end=True)
        dim += 1
    first = min(chosen)
    if list(chosen) != list(range(first, first + len(chosen))):
        x, first = movedim(x, list(chosen), list(range(len(chosen)))), 0
    return x, positions_around(x, first, list(chosen.values()))


def _axes_used(key: Any) -> int:
    if isinstance(key, Tensor) and key.dtype == BOOL:
        return key.ndim
    return int(key is not None and key is not Ellipsis)


@operator
def getitem(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, as in PyTorch."""
    builder = x.builder
    keys = [
        admit(np.array(item, None if item else INT64), builder) if isinstance(item, list) else item
        for item in (key if isinstance(key, tuple) else (key,))
    ]
    skipped = x.ndim - builtins.sum(map(_axes_used, keys))
    if skipped < 0 or builtins.sum(item is Ellipsis for item in keys) > 1:
        raise BoundsError(f"too many indices for a tensor of rank {x.ndim}")
    dim, advanced = 0, dict[int, Tensor]()
    for item in keys:
        if item is Ellipsis:
            dim += skipped
        elif item is None:
            x, dim = unsqueeze(x, dim), dim + 1
        elif isinstance(item, slice):
            start, stop, step = (
                None if bound is None else as_size(admit(bound, builder), builder)
                for bound in (item.start, item.stop, item.step)
            )
            x = slice_axis(x, dim, start, stop, 1 if step is None else as_int(step, builder))
            dim += 1
        elif isinstance(item, bool):
            raise ArgumentError("a Python bool is not supported as an index")
        elif isinstance(item, Tensor) and (item.ndim or item.dtype == BOOL):
            advanced[dim] = item
            dim += _axes_used(item)
        else:
            x = select(x, dim, item)
    if not advanced:
        return x
    indices: list[Tensor | None] = []
    covered = 0
    for dim, item in advanced.items():
        indices += [*[None] * (dim - covered), item]
        covered = dim + _axes_used(item)
    x, places = advanced_positions(x, indices)
    return x.apply(Gather(), *places)
