"""Operators that rearrange axes. All are index maps; a `+` marks those that PyTorch copies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from partita import sym
from partita.dtypes import BOOL, FLOAT64, INT64, is_float
from partita.errors import ShapeError
from partita.ops.arguments import Dims, as_dim, as_dims, as_shape
from partita.ops.calling import alias, operator
from partita.ops.primitives import Concat, Permute, Remap, Reshape
from partita.ops.promotion import broadcast_all, cast, expanded
from partita.ops.tensor import Tensor, lift
from partita.sym import Shape, Size, product, say

__all__ = [
    "broadcast_tensors",
    "broadcast_to",
    "expand",
    "flatten",
    "flip",
    "item",
    "movedim",
    "numel",
    "permute",
    "repeat",
    "reshape",
    "squeeze",
    "tile",
    "transpose",
    "unflatten",
    "unsqueeze",
    "view",
]


def is_placeholder(size: Size, x: Tensor) -> bool:
    """Whether a size is -1. Where that cannot be asked, a negative size fails its check."""
    condition = x.builder.facts.simplify(sym.eq(size, -1))
    return x.builder.decide(condition) if x.builder.can_specialize else condition is True


def inferred_shape(x: Tensor, source: Shape, shape: Shape, *, allow_empty: bool = False) -> Shape:
    """`shape` with its -1, if any, replaced so that it holds as many elements as `source`.

    With `allow_empty`, a size that cancels against `source` may be 0, though any answer fits then.
    """
    open_dims = [dim for dim, size in enumerate(shape) if is_placeholder(size, x)]
    if not open_dims:
        return shape
    message = say("cannot reshape {} to {}", source, shape)
    if len(open_dims) > 1:
        raise ShapeError(f"{message.text()}: only one size may be -1")
    before, after = shape[: open_dims[0]], shape[open_dims[0] + 1 :]
    # Sizes on both sides cancel, which keeps the quotient and its check simple.
    have, given = Counter(source), Counter(before + after)
    whole, part = product((have - given).elements()), product((given - have).elements())
    if allow_empty and part != 0 and (division := sym.divide(whole, part))[1] == 0:
        return (*before, division[0], *after)
    ambiguous = say(message.template + ": -1 is ambiguous", source, shape)
    for size in given - have if allow_empty else given:
        x.builder.require(sym.ge(size, 1), ambiguous)
    x.builder.require(sym.divides(part, whole), message)
    return (*before, sym.floordiv(whole, part), *after)


@operator
def reshape(x: Tensor, *shape: Any) -> Tensor:
    """As `torch.reshape`. One size may be -1."""
    return x.apply(Reshape(inferred_shape(x, x.sizes, as_shape(shape, x.builder))))


def at_least_1d(x: Tensor) -> Tensor:
    """PyTorch's operators mostly treat a scalar as a vector of one element."""
    return x if x.ndim else x.apply(Reshape((1,)))


@operator
def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """As `torch.flatten`."""
    x = at_least_1d(x)
    first, last, sizes = as_dim(start_dim, x), as_dim(end_dim, x) + 1, x.sizes
    if first >= last:
        raise ShapeError(f"flatten got start_dim {start_dim} after end_dim {end_dim}")
    return x.apply(Reshape((*sizes[:first], product(sizes[first:last]), *sizes[last:])))


@operator
def unflatten(x: Tensor, dim: int, sizes: Sequence[Size]) -> Tensor:
    """As `torch.unflatten`."""
    dim, own = as_dim(dim, x), x.sizes
    parts = inferred_shape(x, own[dim : dim + 1], as_shape(sizes, x.builder))
    message = say("cannot unflatten a length of {} into {}", own[dim], parts)
    x.builder.require(sym.eq(product(parts), own[dim]), message)
    return x.apply(Reshape((*own[:dim], *parts, *own[dim + 1 :])))


@operator
def unsqueeze(x: Tensor, dim: int) -> Tensor:
    """As `torch.unsqueeze`."""
    dim = as_dim(dim, x, extra=1)
    return x.apply(Reshape((*x.sizes[:dim], 1, *x.sizes[dim:])))


@operator
def squeeze(x: Tensor, dim: Dims = None) -> Tensor:
    """As `torch.squeeze`. The result's rank depends on whether each size is 1."""
    x = at_least_1d(x)
    dims = as_dims(dim, x)
    return without_dims(x, [d for d in dims if x.builder.decide(sym.eq(x.sizes[d], 1))])


def without_dims(x: Tensor, dims: Sequence[int]) -> Tensor:
    """`x` without the axes `dims`, each of which must have size 1."""
    for dim in dims:
        message = say("cannot drop dim {} of the shape {}: its size is not 1", dim, x.sizes)
        x.builder.require(sym.eq(x.sizes[dim], 1), message)
    return x.apply(Reshape(tuple(size for dim, size in enumerate(x.sizes) if dim not in dims)))


@operator
def permute(x: Tensor, *dims: Any) -> Tensor:
    """As `torch.permute`."""
    return x.apply(Permute(as_dims(dims, x)))


@operator
def transpose(x: Tensor, dim0: int, dim1: int) -> Tensor:
    """As `torch.transpose`."""
    first, second = (as_dim(dim, at_least_1d(x)) for dim in (dim0, dim1))
    swapped = {first: second, second: first}
    return x.apply(Permute(tuple(swapped.get(dim, dim) for dim in range(x.ndim))))


@operator
def movedim(x: Tensor, source: Dims, destination: Dims) -> Tensor:
    """As `torch.movedim`."""
    sources, places = (as_dims(dims, at_least_1d(x)) for dims in (source, destination))
    if len(sources) != len(places):
        raise ShapeError(f"movedim got {len(sources)} sources for {len(places)} destinations")
    order = [dim for dim in range(x.ndim) if dim not in sources]
    for place, dim in sorted(zip(places, sources, strict=True)):
        order.insert(place, dim)
    return x.apply(Permute(tuple(order))) if x.ndim else x


@operator
def expand(x: Tensor, *size: Any) -> Tensor:
    """As `Tensor.expand`. A size of -1 keeps that axis."""
    sizes = as_shape(size, x.builder)
    own = (-1,) * (len(sizes) - x.ndim) + x.sizes
    if len(own) != len(sizes):
        raise ShapeError(say("cannot expand {} to {}", x.sizes, sizes).text())
    pairs = zip(own, sizes, strict=True)
    return expanded(x, tuple(old if is_placeholder(new, x) else new for old, new in pairs))


@operator
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """As `torch.broadcast_tensors`."""
    return tuple(broadcast_all(tensors)) if tensors else ()


@operator
def tile(x: Tensor, *dims: Any) -> Tensor:
    """As `torch.tile`."""
    counts = as_shape(dims, x.builder)
    counts = (1,) * (x.ndim - len(counts)) + counts
    pairs = list(zip(counts, (1,) * (len(counts) - x.ndim) + x.sizes, strict=True))
    spaced = x.apply(Reshape(tuple(n for _, size in pairs for n in (1, size))))
    repeated = expanded(spaced, tuple(n for pair in pairs for n in pair))
    return +repeated.apply(Reshape(tuple(count * size for count, size in pairs)))


def remap(x: Tensor, shape: Shape, source_index: Callable[..., Sequence[Size]]) -> Tensor:
    """The view of `x` whose element at `index` is the one at `source_index(*index)`."""
    return x.apply(Remap(shape, tuple(source_index(*Remap.axes(shape)))))


def remap_axis(x: Tensor, dim: int, sizes: Sequence[Size], source: Callable[..., Size]) -> Tensor:
    """The view of `x` with axes of `sizes` in place of `dim`, which is read at `source(*index)`."""
    end = dim + len(sizes)
    shape = (*x.sizes[:dim], *sizes, *x.sizes[dim + 1 :])
    return remap(x, shape, lambda *at: (*at[:dim], source(*at[dim:end]), *at[end:]))


def joined(pieces: Sequence[Tensor], dim: int) -> Tensor:
    """Pieces of one dtype, one after the other along `dim`. A single piece is not copied."""
    first, *rest = pieces
    return first.apply(Concat(dim), *rest) if rest else first


def along(vector: Tensor, dim: int, rank: int) -> Tensor:
    """`vector` shaped to run along the axis `dim` of a tensor of `rank`."""
    return vector.apply(Reshape((*vector.sizes, *[1] * (rank - 1 - dim))))


@operator
def flip(x: Tensor, *dims: Any) -> Tensor:
    """As `torch.flip`."""
    flipped, sizes = as_dims(dims, at_least_1d(x)), x.sizes
    return +remap(
        x, sizes, lambda *at: [sizes[d] - 1 - i if d in flipped else i for d, i in enumerate(at)]
    )


@operator
def numel(x: Tensor) -> Any:
    """The number of elements, symbolic when traced."""
    return lift(product(x.sizes), x.builder)


@operator
def item(x: Tensor) -> Any:
    """The one element of `x`. When traced, an integer or a bool stays symbolic."""
    scalar = x.apply(Reshape(()))
    if (known := x.builder.value_of(scalar.node)) is not None:
        return known.item()
    if is_float(x.dtype):
        return Tensor(cast(scalar, FLOAT64).node, x.builder, is_number=True)
    value = x.builder.read(cast(scalar, INT64).node)
    return lift(sym.ne(value, 0) if x.dtype == BOOL else value, x.builder)


view = alias("view", reshape)
broadcast_to = alias("broadcast_to", expand)
repeat = alias("repeat", tile)
alias("dim", lambda x: x.ndim)
alias("expand_as", lambda x, other: expand(x, other.shape))
alias("view_as", lambda x, other: reshape(x, other.shape))
