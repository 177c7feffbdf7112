"""The operators that cut. On arrays they slice at once; on traced values they give `Pieces`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from operator import getitem
from typing import Any

import numpy as np

from partita.dtypes import Array, is_integer
from partita.errors import ArgumentError
from partita.graph import Builder
from partita.ops.arguments import as_dim, as_shape, as_size, normal_dim
from partita.ops.calling import admit, alias, builder_of, operating
from partita.ops.cutting import eager, tables
from partita.ops.cutting.sequence import Cut, PieceList
from partita.ops.cutting.tables import FEW
from partita.ops.primitives import Narrow
from partita.ops.tensor import Tensor, lift
from partita.partition import AT_ONCE, Listed, Partition, index_keys, rules
from partita.sym import Expr, Scope, Size, ge

__all__ = ["chunk", "narrow", "size", "split", "split_even", "tensor_split", "unbind"]


@dataclass(frozen=True, eq=False)
class Way:
    """A way of cutting: its rules for one number, for a list and for a vector of any length."""

    name: str
    by_number: Callable[[Size, Size, Scope], Partition]
    by_list: Callable[[Size, Sequence[Size], Scope], Partition] | None = None
    by_vector: Callable[[Size, Tensor], Partition] | None = None
    most_signed: int = FEW
    """How many items of unknown sign `by_list` is given. More go to `by_vector`, and so to a
    kernel, as their size arithmetic would grow out of hand."""


CHUNK = Way("chunk", rules.chunk)
SPLIT = Way("split", rules.split, rules.split_sizes, tables.split_sizes, most_signed=2)
SPLIT_EVEN = Way("split_even", rules.split_even)
TENSOR_SPLIT = Way(
    "tensor_split", rules.tensor_split, rules.split_at, tables.split_at, most_signed=2
)

STRICT_SPLIT = Way(
    "split",
    rules.split,
    partial(rules.split_sizes, allow_rest=False),
    partial(tables.split_sizes, allow_rest=False),
)
"""`split` without the -1, as PyTorch and ONNX define it."""


_INT = frozenset([int])
_REMEMBERED: dict[Any, Iterable[Any]] = {}
_MOST_REMEMBERED_CALLS, _MOST_REMEMBERED_PIECES = 1024, 64


def chunk(x: Any, chunks: Any, dim: Any = 0) -> Any:
    """Pieces of size ceil(n / chunks), the last shorter, so maybe fewer than `chunks`."""
    return cut(CHUNK, x, chunks, dim)


def split(x: Any, split_size_or_sections: Any, dim: Any = 0) -> Any:
    """Pieces of one size, the last shorter; or of listed sizes, of which one may be -1."""
    return cut(SPLIT, x, split_size_or_sections, dim)


def split_even(x: Any, count: Any, dim: Any = 0) -> Any:
    """`count` equal pieces. It is an error unless `count` divides the length."""
    return cut(SPLIT_EVEN, x, count, dim)


def tensor_split(x: Any, indices_or_sections: Any, dim: Any = 0) -> Any:
    """That many pieces, which differ by at most one; or the slices between listed indices."""
    return cut(TENSOR_SPLIT, x, indices_or_sections, dim)


def cut(way: Way, x: Any, argument: Any, dim: Any) -> Any:
    if type(x) is np.ndarray and type(dim) is int:
        if (kind := type(argument)) is int:
            return _cut_numpy(way, x, argument, dim)
        if (kind is list or kind is tuple) and way.by_list and _INT.issuperset(map(type, argument)):
            return _cut_numpy(way, x, tuple(argument), dim)
    name = way.name
    if (builder := builder_of((x, argument, dim))) is not None:
        with operating(name, builder):
            x, dim = _traced_axis(x, dim, name, builder)
            return _traced_cut(way, x, argument, dim)
    dim, length = eager.axis_of(x, dim, name)
    if way.by_list is not None and (items := eager.integers(argument, name)) is not None:
        return eager.pieces(x, dim, way.by_list(length, items, AT_ONCE))
    return eager.pieces(x, dim, way.by_number(length, eager.integer(argument, name), AT_ONCE))


def _cut_numpy(way: Way, x: Array, argument: Any, dim: int) -> PieceList:
    """For a few pieces the rule takes longer than the slicing, so their keys are remembered."""
    call = way, x.shape, argument, dim
    if (keys := _REMEMBERED.get(call)) is None:
        dim = normal_dim(dim, x.ndim, way.name)
        rule: Any = way.by_number if type(argument) is int else way.by_list
        partition = rule(x.shape[dim], argument, AT_ONCE)
        keys = index_keys(partition, dim)
        if partition.count <= _MOST_REMEMBERED_PIECES:
            if len(_REMEMBERED) >= _MOST_REMEMBERED_CALLS:
                _REMEMBERED.clear()
            keys = _REMEMBERED[call] = list(keys)
    return PieceList(map(getitem, repeat(x), keys))


def _traced_axis(x: Any, dim: Any, name: str, builder: Builder) -> tuple[Tensor, int]:
    if not isinstance(tensor := admit(x, builder), Tensor):
        raise ArgumentError(f"{name} needs a tensor, but got {type(x).__name__}")
    return tensor, as_dim(admit(dim, builder), tensor)


def _traced_cut(way: Way, x: Tensor, argument: Any, dim: int) -> Cut:
    builder, length = x.builder, x.sizes[dim]
    argument = admit(argument, builder)
    if way.by_vector is not None and isinstance(argument, Tensor) and argument.ndim == 1:
        if not is_integer(argument.dtype):
            raise ArgumentError(f"{way.name} needs integers, but got a vector of {argument.dtype}")
        (count,) = argument.sizes
        if (known := builder.value_of(argument.node)) is not None:
            argument = known.tolist()
        elif isinstance(count, int) and count <= way.most_signed:
            argument = as_shape(argument, builder)
        else:
            return Cut(way.name, x, dim, way.by_vector(length, argument))
    if way.by_list is not None and isinstance(argument, list | tuple | range):
        items = [as_size(admit(item, builder), builder) for item in argument]
        signed = (s for s in items if isinstance(s, Expr) and not builder.facts.proves(ge(s, 0)))
        if way.by_vector is not None and len(set(signed)) > way.most_signed:
            return Cut(way.name, x, dim, way.by_vector(length, tables.vector_of(items, builder)))
        return Cut(way.name, x, dim, way.by_list(length, items, builder))
    number = as_size(argument, builder)
    usual = number if way is CHUNK and isinstance(number, int) else None
    return Cut(way.name, x, dim, way.by_number(length, number, builder), usual_count=usual)


def unbind(x: Any, dim: Any = 0) -> Any:
    """One piece per index, without the axis `dim`."""
    if (builder := builder_of((x, dim))) is None:
        dim, length = eager.axis_of(x, dim, "unbind")
        return eager.pieces(x, dim, rules.unbind(length, AT_ONCE), drops_axis=True)
    with operating("unbind", builder):
        x, dim = _traced_axis(x, dim, "unbind", builder)
        return Cut("unbind", x, dim, rules.unbind(x.sizes[dim], builder), drops_axis=True)


def narrow(x: Any, dim: Any, start: Any, length: Any) -> Any:
    """`length` elements along `dim` from `start`, which may count from the end."""
    if (builder := builder_of((x, dim, start, length))) is None:
        dim, whole = eager.axis_of(x, dim, "narrow")
        start, length = (eager.integer(value, "narrow") for value in (start, length))
        start, length = rules.narrow(whole, start, length, AT_ONCE)
        return eager.pieces(x, dim, Listed((start,), (length,)))[0]
    with operating("narrow", builder):
        x, dim = _traced_axis(x, dim, "narrow", builder)
        start, length = (as_size(admit(value, builder), builder) for value in (start, length))
        return x.apply(Narrow(dim, *rules.narrow(x.sizes[dim], start, length, builder)))


def size(x: Any, dim: Any = None) -> Any:
    """The length of one axis, or the whole shape. When traced it is symbolic, and emits no code."""
    if (builder := builder_of((x, dim))) is None:
        return eager.shape_of(x, "size") if dim is None else eager.axis_of(x, dim, "size")[1]
    with operating("size", builder):
        if dim is None and isinstance(x, Tensor):
            return x.shape
        x, dim = _traced_axis(x, dim, "size", builder)
        return lift(x.sizes[dim], builder)


for _name in __all__:
    alias(_name, globals()[_name])
