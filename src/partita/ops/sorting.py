"""Sorting, and searching what is sorted."""

from __future__ import annotations

from partita.dtypes import INT32, INT64
from partita.errors import ArgumentError
from partita.ops.arguments import as_dim, as_size, one_of, require_rank, require_sizes
from partita.ops.arithmetic import where
from partita.ops.calling import operator
from partita.ops.creation import zeros_like
from partita.ops.indexing import own_positions
from partita.ops.padding import pad_axes
from partita.ops.primitives import Argsort, Gather, Reshape
from partita.ops.promotion import Operand, as_tensor, cast, result_dtype
from partita.ops.reductions import Selected
from partita.ops.shapes import at_least_1d, movedim
from partita.ops.tensor import Tensor
from partita.sym import Size

__all__ = ["argsort", "bucketize", "searchsorted", "sort", "topk"]

# No axis that fits in memory needs more halvings than this.
_MOST_HALVINGS = 40


def ranked(x: Tensor, dim: int, count: Size | None, *, descending: bool) -> Selected:
    """The first `count` elements along `dim` in stable order, or all. NaN is the greatest."""
    source = at_least_1d(x)
    dim = as_dim(dim, source)
    count = source.sizes[dim] if count is None else count
    order = movedim(movedim(source, dim, -1).apply(Argsort(count, bool(descending))), -1, dim)
    values = source.apply(Gather(), *own_positions(order, dim))
    shape = order.sizes if x.ndim else ()
    return Selected(values.apply(Reshape(shape)), order.apply(Reshape(shape)))


@operator
def sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Selected:
    """As `torch.sort`. It is always stable."""
    return ranked(x, dim, None, descending=descending)


@operator
def argsort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """As `torch.argsort`. It is always stable."""
    return ranked(x, dim, None, descending=descending).indices


@operator
def topk(x: Tensor, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True) -> Selected:
    """As `torch.topk`. The result is always sorted, and of equal elements the first comes first."""
    return ranked(x, dim, as_size(k, x.builder), descending=largest)


@operator
def searchsorted(
    sorted_sequence: Tensor,
    values: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
) -> Tensor:
    """As `torch.searchsorted`."""
    builder, last = sorted_sequence.builder, sorted_sequence.ndim - 1
    one_of(side, (None, "left", "right"), "side", builder)
    if side == "left" and right:
        raise ArgumentError("searchsorted got both side='left' and right=True")
    require_rank(sorted_sequence, 1, subject="a sequence")
    values, length = as_tensor(values, builder), sorted_sequence.sizes[-1]
    if last:
        require_sizes(values, sorted_sequence.sizes[:-1] + values.sizes[-1:], "values")
    dtype = result_dtype([sorted_sequence, values])
    # With a spare element in front, position n holds the last of the first n, also for n = 0.
    sequence, values = pad_axes(cast(sorted_sequence, dtype), {last: (1, 0)}), cast(values, dtype)
    found = zeros_like(values, dtype=INT64)
    longest = min(builder.facts.interval(length)[1], 2**_MOST_HALVINGS - 1)
    for bit in reversed(range(int(longest).bit_length())):
        further = found + 2**bit
        met = sequence.apply(Gather(), *(own_positions(further, last) if last else [further]))
        is_past = met > values if right or side == "right" else met >= values
        found = where(is_past | (further > length), found, further)
    return cast(found, INT32 if out_int32 else INT64)


@operator
def bucketize(
    x: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """As `torch.bucketize`."""
    require_rank(boundaries, 1, 1, "boundaries")
    return searchsorted(boundaries, x, out_int32=out_int32, right=right)
