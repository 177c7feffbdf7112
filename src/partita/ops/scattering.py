"""Operators that give a tensor with some of its elements replaced or combined with others."""

from __future__ import annotations

from collections.abc import Sequence

from partita import sym
from partita.dtypes import BOOL, INT64, is_float
from partita.errors import ArgumentError, ShapeError
from partita.ops.arguments import (
    as_dim,
    as_int,
    as_size,
    one_of,
    require_mask,
    require_one_dtype,
    require_rank,
    require_sizes,
)
from partita.ops.arithmetic import masked_fill, where
from partita.ops.calling import operator
from partita.ops.creation import positions, zeros_like
from partita.ops.indexing import (
    advanced_positions,
    checked_index,
    positions_around,
    positions_with,
    require_mask_fits,
    select_range,
    slice_range,
)
from partita.ops.padding import pad_axes
from partita.ops.primitives import Gather, Narrow, Reshape, Scatter, identity
from partita.ops.promotion import Operand, as_element, as_tensor, broadcast_all, cast, expanded
from partita.ops.reductions import cumsum, sum
from partita.ops.shapes import along, at_least_1d, flatten, joined, unsqueeze
from partita.ops.tensor import Tensor
from partita.sym import Size, say

__all__ = [
    "index_add",
    "index_copy",
    "index_fill",
    "index_put",
    "masked_scatter",
    "scatter",
    "scatter_add",
    "scatter_reduce",
    "select_scatter",
    "slice_scatter",
]

_COMBINERS = {"sum": "add", "prod": "mul", "mean": "add", "amax": "maximum", "amin": "minimum"}
_ON_BOOLS: dict[str | None, str] = {"add": "maximum", "mul": "minimum"}


def _updates(x: Tensor, value: Operand) -> Tensor:
    """A number takes the dtype of `x`; a tensor must have it already."""
    updates = as_tensor(value, x.builder)
    updates = as_element(value, x.dtype, x.builder) if updates.is_number else updates
    require_one_dtype(x, updates)
    return updates


def scatter_at(
    x: Tensor, places: Sequence[Tensor], updates: Operand, combine: str | None = None
) -> Tensor:
    """`x` with `updates`, which broadcast, combined in at `places`. The last of a tie wins."""
    combine = _ON_BOOLS.get(combine, combine) if x.dtype == BOOL else combine
    return x.apply(Scatter(combine), expanded(_updates(x, updates), places[0].sizes), *places)


def _scatter_operands(
    x: Tensor, dim: int, index: Tensor, src: Operand
) -> tuple[Tensor, list[Tensor], Tensor]:
    """`x` with at least one axis, the positions in it, and the part of `src` that goes there."""
    x, index, updates = at_least_1d(x), at_least_1d(index), _updates(x, src)
    places = positions_with(x, as_dim(dim, x), index, from_end=False)
    if isinstance(src, Tensor) and not src.is_number:
        updates, name = at_least_1d(updates), x.builder.origin.operator
        message = say("{} got indices of shape {} for a source {}", name, index.sizes, src.sizes)
        if updates.ndim != index.ndim:
            raise ShapeError(message.text())
        for axis, size in enumerate(index.sizes):
            x.builder.require(sym.le(size, updates.sizes[axis]), message)
            updates = updates.apply(Narrow(axis, 0, size))
    return x, places, updates


@operator
def scatter(
    x: Tensor, dim: int, index: Tensor, src: Operand, *, reduce: str | None = None
) -> Tensor:
    """As `torch.scatter`. Of several updates to one place, the last stays."""
    combiners = {None: None, "add": "add", "multiply": "mul"}
    one_of(reduce, combiners, "reduce", x.builder)
    result = scatter_at(*_scatter_operands(x, dim, index, src), combiners[reduce])
    return result.apply(Reshape(x.sizes))


@operator
def scatter_add(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """As `torch.scatter_add`."""
    return scatter(x, dim, index, src, reduce="add")


@operator
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """As `torch.scatter_reduce`."""
    one_of(reduce, _COMBINERS, "reduce", x.builder)
    base, places, updates = _scatter_operands(x, dim, index, src)
    if not include_self:
        base = scatter_at(base, places, identity(_COMBINERS[reduce], x.dtype))
    result = scatter_at(base, places, updates, _COMBINERS[reduce])
    if reduce == "mean":
        counts = scatter_at(zeros_like(base, dtype=INT64), places, 1, "add") + int(include_self)
        counts = counts.clamp(min=1)
        result = cast(result / counts if is_float(x.dtype) else result // counts, x.dtype)
    return result.apply(Reshape(x.sizes))


@operator
def index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Operand, accumulate: bool = False
) -> Tensor:
    """As `torch.index_put`: `x` after `x[indices] = values`. None in `indices` skips an axis."""
    if not isinstance(indices, tuple | list):
        raise ArgumentError("index_put needs a tuple of index tensors")
    is_scalar = not as_tensor(values, x.builder).ndim
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    match given:
        case [(dim, Tensor(dtype=dtype) as mask)] if dtype == BOOL and is_scalar:
            require_mask_fits(x, dim, mask)  # One value needs no count of the places.
            chosen = along(mask, dim + mask.ndim - 1, x.ndim)
            return masked_fill(x, chosen, x + _updates(x, values) if accumulate else values)
    x, places = advanced_positions(x, indices)
    return scatter_at(x, places, values, "add" if accumulate else None)


def _scatter_slices(
    x: Tensor, dim: int, index: Tensor, source: Operand, combine: str | None, from_end: bool = False
) -> Tensor:
    require_rank(index, 0, 1, "indices")
    base = at_least_1d(x)
    dim = as_dim(dim, base)
    checked = checked_index(at_least_1d(index), base.sizes[dim], from_end=from_end)
    places = positions_around(base, dim, [checked])
    if isinstance(source, Tensor) and source.ndim:
        require_sizes(source, places[0].sizes, "a source")
    return scatter_at(base, places, source, combine).apply(Reshape(x.sizes))


@operator
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    """As `torch.index_add`."""
    return _scatter_slices(x, dim, index, source if alpha == 1 else source * alpha, "add")


@operator
def index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """As `torch.index_copy`."""
    return _scatter_slices(x, dim, index, source, None)


@operator
def index_fill(x: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """As `torch.index_fill`."""
    fill = as_element(value, x.dtype, x.builder)
    require_rank(fill, 0, 0, "a value")
    return _scatter_slices(x, dim, index, fill, None, from_end=True)


def _replace_range(x: Tensor, part: Narrow, src: Tensor) -> Tensor:
    dim, start, length = part.dim, part.start, part.length
    require_sizes(src, x.apply(part).sizes, "a source")
    src = cast(src, x.dtype)
    if part.step != 1:
        along_dim = positions(length, x.builder) * part.step + start
        return scatter_at(x, positions_around(x, dim, [along_dim]), src)
    end = start + length
    before, after = x.apply(Narrow(dim, 0, start)), x.apply(Narrow(dim, end, x.sizes[dim] - end))
    pieces = [piece for piece in (before, src, after) if piece is src or piece.sizes[dim] != 0]
    return joined(pieces, dim) if len(pieces) > 1 else +src


@operator
def slice_scatter(
    x: Tensor,
    src: Tensor,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: int = 1,
) -> Tensor:
    """As `torch.slice_scatter`."""
    first, last = (None if bound is None else as_size(bound, x.builder) for bound in (start, end))
    part = slice_range(x, as_dim(dim, x), first, last, as_int(step, x.builder))
    return _replace_range(x, part, src)


@operator
def select_scatter(x: Tensor, src: Tensor, dim: int, index: Size) -> Tensor:
    """As `torch.select_scatter`."""
    part = select_range(x, dim, index)
    require_sizes(src, x.sizes[: part.dim] + x.sizes[part.dim + 1 :], "a source")
    return _replace_range(x, part, unsqueeze(src, part.dim))


@operator
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """As `torch.masked_scatter`."""
    require_one_dtype(x, source)
    require_mask(mask)
    x, mask = broadcast_all([x, mask])
    flags, source = flatten(mask), flatten(source)
    count = x.builder.read(sum(flags).node, "count", signed=False)
    message = say("masked_scatter needs {} elements, but its source has {}", count, *source.sizes)
    x.builder.require(sym.le(count, source.sizes[0]), message)
    # The spare element gives the places before the first true one something to read.
    taken = pad_axes(source, {0: (1, 0)}).apply(Gather(), cumsum(flags, 0))
    return where(mask, taken.apply(Reshape(x.sizes)), x)
