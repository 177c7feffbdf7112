"""Operators that pick elements: by slices, by positions and by masks."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from partita import sym, trees
from partita.arrays import to_numpy
from partita.dtypes import BOOL, INT64, is_integer
from partita.errors import ArgumentError, BoundsError, DTypeError, ShapeError
from partita.graph import Builder
from partita.ops.arguments import as_dim, as_int, as_size, require_mask, require_rank
from partita.ops.arithmetic import maximum, minimum, where
from partita.ops.calling import admit, operator
from partita.ops.creation import positions, zeros
from partita.ops.primitives import Concat, Gather, Narrow, Permute, Reshape, Scatter
from partita.ops.primitives.views import replaced
from partita.ops.promotion import (
    as_tensor,
    as_tensors,
    broadcast_all,
    broadcast_shapes,
    cast,
    elementwise,
    expanded,
    result_dtype,
)
from partita.ops.reductions import amax, cumsum, reduce, sum
from partita.ops.shapes import (
    at_least_1d,
    flatten,
    is_placeholder,
    item,
    joined,
    unsqueeze,
    without_dims,
)
from partita.ops.tensor import Tensor
from partita.partition.rules import slice_bound
from partita.sym import Expr, Predicate, Size, say

__all__ = [
    "embedding",
    "gather",
    "index_select",
    "masked_select",
    "nonzero",
    "one_hot",
    "select",
    "take",
    "take_along_dim",
    "tolist",
]


def slice_range(x: Tensor, dim: int, start: Size | None, stop: Size | None, step: int) -> Narrow:
    """The part `start:stop:step` of the axis `dim`, with Python's clamping."""
    size, facts = x.sizes[dim], x.builder.facts
    if step <= 0:
        raise ArgumentError(f"a slice needs a positive step, but got {step}; flip reverses an axis")
    first = 0 if start is None else facts.simplify(slice_bound(size, start))
    last = size if stop is None else facts.simplify(slice_bound(size, stop))
    return Narrow(dim, first, sym.ceildiv(sym.maximum(last - first, 0), step), step)


def slice_axis(x: Tensor, dim: int, start: Size | None, stop: Size | None, step: int = 1) -> Tensor:
    """`x[start:stop:step]` along `dim`. The step is positive."""
    return x.apply(slice_range(x, dim, start, stop, step))


def select_range(x: Tensor, dim: int, index: Size) -> Narrow:
    """The part of the axis `dim` that holds just `index`, which may count from the end."""
    dim, index = as_dim(dim, x), as_size(index, x.builder)
    size = x.sizes[dim]
    _require_inside(x, index, index, size, -size)
    return Narrow(dim, sym.select(sym.lt(index, 0), index + size, index), 1)


@operator
def select(x: Tensor, dim: int, index: Size) -> Tensor:
    """As `torch.select`."""
    part = select_range(x, dim, index)
    return without_dims(x.apply(part), [part.dim])


@operator
def tolist(x: Tensor) -> Any:
    """Nested lists of `item`s. Python needs their lengths, so the trace depends on the shape."""
    return [tolist(select(x, 0, position)) for position in range(len(x))] if x.ndim else item(x)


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
    require_rank(index, 0, 1, "indices")
    source = at_least_1d(x)
    result = take_along(source, as_dim(dim, source), flatten(index), from_end=False)
    return result if x.ndim else result.apply(Reshape(()))


@operator
def embedding(indices: Tensor, weight: Tensor) -> Tensor:
    """As `torch.nn.functional.embedding`."""
    return take_along(weight, as_dim(0, weight), indices, from_end=False)


def own_positions(index: Tensor, dim: int) -> list[Tensor]:
    """One tensor of positions per axis: `index` on `dim`, and elsewhere each element's own."""
    return [
        index
        if axis == dim
        else expanded(positions(size, index.builder, trailing=index.ndim - 1 - axis), index.sizes)
        for axis, size in enumerate(index.sizes)
    ]


def positions_with(x: Tensor, dim: int, index: Tensor, *, from_end: bool) -> list[Tensor]:
    """`own_positions`, checked to lie in `x`."""
    name = x.builder.origin.operator
    message = say("{} got indices of shape {} for the shape {}", name, index.sizes, x.sizes)
    if index.ndim != x.ndim:
        raise ShapeError(message.text())
    # PyTorch excuses an empty index, but the kernels need this as a fact to move whole rows.
    for axis, size in enumerate(index.sizes):
        x.builder.require(axis == dim or sym.le(size, x.sizes[axis]), message)
    return own_positions(checked_index(index, x.sizes[dim], from_end=from_end), dim)


@operator
def gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """As `torch.gather`."""
    x = at_least_1d(x)
    places = positions_with(x, as_dim(dim, x), at_least_1d(index), from_end=False)
    return x.apply(Gather(), *places).apply(Reshape(index.sizes))


@operator
def take(x: Tensor, index: Tensor) -> Tensor:
    """As `torch.take`."""
    return take_along(flatten(x), 0, index, from_end=True)


@operator
def take_along_dim(x: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """As `torch.take_along_dim`."""
    if dim is None:
        return take(x, flatten(indices))
    dim = as_dim(dim, x)
    require_rank(indices, x.ndim, x.ndim, "indices")
    others = broadcast_shapes([replaced(t.sizes, dim, 1) for t in (x, indices)], x.builder)
    x, indices = (expanded(t, replaced(others, dim, t.sizes[dim])) for t in (x, indices))
    return x.apply(Gather(), *positions_with(x, dim, indices, from_end=True))


@operator
def one_hot(x: Tensor, num_classes: Size = -1) -> Tensor:
    """As `torch.nn.functional.one_hot`. With -1, the greatest class decides their number."""
    classes = as_size(num_classes, x.builder)
    if is_placeholder(classes, x) and is_integer(x.dtype):
        classes = as_size(amax(x), x.builder) + 1
    checked = unsqueeze(checked_index(x, classes, from_end=False), -1)
    return cast(checked == positions(classes, x.builder), INT64)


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
    require_mask(mask)
    values, flags = map(flatten, broadcast_all([x, mask]))
    return values.apply(Gather(), *true_positions(flags))


def _is_mask(key: Any) -> TypeGuard[Tensor]:
    """PyTorch reads an index of bytes as a mask too."""
    return isinstance(key, Tensor) and key.dtype in (BOOL, "uint8")


def require_mask_fits(x: Tensor, dim: int, mask: Tensor) -> None:
    own = x.sizes[dim : dim + mask.ndim]
    message = say("a mask of shape {} does not fit {}", mask.sizes, own, error=BoundsError)
    if not len(own) == mask.ndim > 0:
        raise BoundsError(message.text())
    for wanted, size in zip(own, mask.sizes, strict=True):
        x.builder.require(sym.eq(wanted, size), message)


def advanced_positions(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[Tensor, list[Tensor]]:
    """Indexing by tensors, where None skips an axis: `x`, and the positions on each of its axes."""
    chosen: dict[int, Tensor] = {}
    dim = 0
    for index in indices:
        if not isinstance(index, Tensor | None):
            raise ArgumentError(f"an index must be a tensor or None, but got {index!r}")
        if index is not None and _is_mask(index):
            require_mask_fits(x, dim, index)
            chosen.update(enumerate(true_positions(index), dim))
            dim += index.ndim - 1
        elif index is not None:
            chosen[dim] = checked_index(index, x.sizes[as_dim(dim, x)], from_end=True)
        dim += 1
    if not chosen:
        raise ArgumentError(f"{x.builder.origin.operator} needs at least one tensor of indices")
    first = min(chosen)
    if list(chosen) == list(range(first, first + len(chosen))):
        return x, positions_around(x, first, list(chosen.values()))
    # The axes of indices that are not neighbours come first in the result.
    order = (*chosen, *(dim for dim in range(x.ndim) if dim not in chosen))
    places = positions_around(x.apply(Permute(order)), 0, list(chosen.values()))
    return x, [places[order.index(dim)] for dim in range(x.ndim)]


_LISTED = (list, tuple, range, bool, Predicate)
_TRACED = Tensor | Expr | Predicate


def _listed_index(items: Any, builder: Builder) -> Tensor:
    """The tensor that a bool, or a nest of sequences, stands for in a subscript."""
    if isinstance(items, _TRACED):
        return as_tensor(items, builder)
    if any(isinstance(leaf, _TRACED) for leaf in trees.leaves(items)):
        rows = [unsqueeze(_listed_index(row, builder), 0) for row in items]
        return joined([cast(row, result_dtype(rows)) for row in rows], 0)
    try:
        array = np.array(items)
    except ValueError:
        raise ArgumentError(f"a list of indices must be rectangular, but got {items}") from None
    return Tensor(builder.constant(to_numpy(array if array.size else array.astype(INT64))), builder)


def _axes_used(key: Any) -> int:
    if _is_mask(key):
        return key.ndim
    return int(key is not None and key is not Ellipsis)


@operator
def getitem(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, as in PyTorch."""
    builder = x.builder
    if isinstance(key, list) and any(isinstance(entry, list | tuple | Tensor) for entry in key):
        raise ArgumentError(
            "PyTorch and NumPy read x[[a, b]] differently unless a and b are numbers\n"
            "  write x[a, b] to index two axes, or x[[a, b], ...] to index the first"
        )
    keys = [
        _listed_index(entry, builder) if isinstance(entry, _LISTED) else entry
        for entry in (key if isinstance(key, tuple) else (key,))
    ]
    skipped = x.ndim - builtins.sum(map(_axes_used, keys))
    if skipped < 0 or builtins.sum(entry is Ellipsis for entry in keys) > 1:
        raise BoundsError(f"too many indices for a tensor of rank {x.ndim}")
    dim, advanced = 0, dict[int, Tensor]()
    for entry in keys:
        if entry is Ellipsis:
            dim += skipped
        elif entry is None:
            x, dim = unsqueeze(x, dim), dim + 1
        elif isinstance(entry, slice):
            start, stop, step = (
                None if bound is None else as_size(admit(bound, builder), builder)
                for bound in (entry.start, entry.stop, entry.step)
            )
            x = slice_axis(x, dim, start, stop, 1 if step is None else as_int(step, builder))
            dim += 1
        elif _is_mask(entry) and not entry.ndim:  # It masks a new axis.
            x, advanced[dim] = unsqueeze(x, dim), flatten(entry)
            dim += 1
        elif isinstance(entry, Tensor) and entry.ndim:
            advanced[dim] = entry
            dim += _axes_used(entry)
        else:
            x = select(x, dim, entry)
    if not advanced:
        return x
    indices: list[Tensor | None] = []
    covered = 0
    for dim, entry in advanced.items():
        indices += [*[None] * (dim - covered), entry]
        covered = dim + _axes_used(entry)
    x, places = advanced_positions(x, indices)
    return x.apply(Gather(), *places)
