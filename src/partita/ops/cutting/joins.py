"""The operators that join: of a list by one node, and of a traced sequence by a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

from partita import sym
from partita.dtypes import BOOL, promote
from partita.errors import ArgumentError, ShapeError
from partita.graph import Builder, Iteration, Node, Part, TensorType, loop
from partita.ops.arguments import as_dim, normal_dim
from partita.ops.calling import admit, builder_of, operating
from partita.ops.cutting import eager
from partita.ops.cutting.loops import any_iteration
from partita.ops.cutting.sequence import Cut, Pieces
from partita.ops.cutting.tables import FEW
from partita.ops.primitives import Concat
from partita.ops.primitives.views import replaced
from partita.ops.promotion import cast
from partita.ops.shapes import movedim, unsqueeze
from partita.ops.tensor import Tensor, size_tensor
from partita.partition import AT_ONCE
from partita.sym import Scope, Shape, Size, Symbol, say, variables_of

__all__ = ["cat", "concat", "concatenate", "stack"]


def cat(tensors: Any, dim: Any = 0) -> Any:
    """The tensors, one after the other along `dim`, in memory of their own. As `torch.cat`."""
    return _join("cat", tensors, dim)


def stack(tensors: Any, dim: Any = 0) -> Any:
    """The tensors, which have one shape, along a new axis `dim`. As `torch.stack`."""
    return _join("stack", tensors, dim)


concat = concatenate = cat

_NOTHING_TO_JOIN = "{} needs at least one tensor, but got none"


def _join(name: str, tensors: Any, dim: Any) -> Any:
    if isinstance(tensors, Pieces):
        with operating(name, tensors.builder):
            return _join_pieces(name, tensors, admit(dim, tensors.builder))
    if not isinstance(tensors, list | tuple):
        raise ArgumentError(f"{name} needs a list of tensors, but got {type(tensors).__name__}")
    if not tensors:
        raise ShapeError(_NOTHING_TO_JOIN.format(name))
    if (builder := builder_of((tensors, dim))) is None:
        return _join_arrays(name, tensors, dim)
    with operating(name, builder):
        parts = [_tensor(item, name, builder) for item in tensors]
        return _join_tensors(name, parts, admit(dim, builder))


def _tensor(value: Any, name: str, builder: Builder) -> Tensor:
    tensor = admit(value, builder)
    if not isinstance(tensor, Tensor) or tensor.is_number:
        raise ArgumentError(f"{name} needs tensors, but got {value!r:.60}")
    return tensor


def _joining(name: str, shapes: Sequence[Shape], scope: Scope) -> list[int]:
    """The positions of the shapes that take part. As in PyTorch, `cat` skips an empty vector."""
    widest = max(shapes, key=len)
    for shape in dict.fromkeys(shapes):
        if name == "stack":
            message = say("stack needs one shape, but got {} and {}", widest, shape)
            same = len(shape) == len(widest) and sym.all_of(*map(sym.eq, shape, widest))
            scope.require(same, message)
        elif len(shape) != len(widest):
            message = say("cat needs one rank, but got the shapes {} and {}", widest, shape)
            scope.require(len(shape) == 1 and sym.eq(shape[0], 0), message)
    return [position for position, shape in enumerate(shapes) if len(shape) == len(widest)]


def _join_arrays(name: str, arrays: Sequence[Any], dim: Any) -> Any:
    shapes = [eager.shape_of(array, name) for array in arrays]
    rank = max(map(len, shapes)) + (name == "stack")
    dim = normal_dim(eager.integer(dim, name), rank, name)
    library, arrays = eager.in_one_library(arrays)
    others = {(len(shape), *shape[:dim], *shape[dim + (name == "cat") :]) for shape in shapes}
    if len(others) > 1 and all(isinstance(size, int) for shape in shapes for size in shape):
        kept = _joining(name, shapes, AT_ONCE)
        arrays = [arrays[position] for position in kept]
        if name == "cat":
            scope: Any = AT_ONCE
            distinct = dict.fromkeys(shapes[position] for position in kept)
            Concat(dim).result_type([TensorType(shape, BOOL) for shape in distinct], scope)
    return (library.concat if name == "cat" else library.stack)(arrays, axis=dim)


def _join_tensors(name: str, tensors: Sequence[Tensor], dim: Any) -> Tensor:
    dtype = reduce(promote, (tensor.dtype for tensor in tensors))
    kept = _joining(name, [tensor.sizes for tensor in tensors], tensors[0].builder)
    parts = [cast(tensors[position], dtype) for position in kept]
    dim = as_dim(dim, parts[0], extra=int(name == "stack"))
    first, *rest = [unsqueeze(part, dim) for part in parts] if name == "stack" else parts
    return first.apply(Concat(dim), *rest)


def _join_pieces(name: str, pieces: Pieces, dim: Any) -> Tensor:
    builder, count = pieces.builder, pieces.count
    if not pieces.cut.is_never_empty:
        builder.require(sym.ge(count, 1), say(_NOTHING_TO_JOIN, name))
    if isinstance(pieces, Cut):
        whole, adds_axis = pieces.whole, name == "stack"
        dim = as_dim(dim, whole, extra=adds_axis - pieces.drops_axis)
        if adds_axis and pieces.drops_axis:
            return +movedim(whole, pieces.dim, dim)
        if not (adds_axis or pieces.drops_axis) and pieces.partition.tiles and dim == pieces.dim:
            return +whole
        if isinstance(count, int) and 0 < count <= FEW:
            return _join_tensors(name, pieces.exactly(count), dim)

    def part(piece: Any) -> tuple[Tensor, int]:
        tensor = _tensor(piece, name, builder)
        axis = as_dim(dim, tensor, extra=int(name == "stack"))
        return unsqueeze(tensor, axis) if name == "stack" else tensor, axis

    return join_in_loop(pieces, lambda piece: [part(piece)])[0]


PartsOf = Callable[[Any], Sequence[tuple[Tensor, int]]]
"""Gives tensors made from a piece, each with the axis to join it along."""


def join_in_loop(pieces: Pieces, parts_of: PartsOf) -> list[Tensor]:
    """Each part of every piece, written straight into its place. There must be a piece, unless
    the parts' other sizes are the same for all."""
    builder = pieces.builder
    shapes = _joined_shapes(pieces, parts_of)

    def body(index: Symbol, _: list[Node]) -> Iteration:
        parts = zip(parts_of(pieces.item(index)[0]), shapes, strict=True)
        return Iteration(parts=[Part(part.node, dim, shape) for (part, dim), shape in parts])

    joined = loop(builder, pieces.count, [], body)
    pieces.visited()
    return [Tensor(node, builder) for node in joined]


def _joined_shapes(pieces: Pieces, parts_of: PartsOf) -> list[Shape]:
    builder = pieces.builder
    with any_iteration(builder, pieces.count) as (region, index):
        piece, length = pieces.item(index)
        parts = [(part.sizes, dim) for part, dim in parts_of(piece)]
    inner = region.symbols
    totals = [_sum_in_closed_form(pieces, shape[dim], length, index, inner) for shape, dim in parts]
    if None in totals:
        totals = [*_sum_in_loop(pieces, parts_of, len(parts))]
    shapes = []
    for position, ((shape, dim), total) in enumerate(zip(parts, totals, strict=True)):
        assert total is not None
        others = replaced(shape, dim, 0)
        if variables_of(*others) & inner or not _is_valid(others, builder):
            shape = parts_of(pieces.item(0)[0])[position][0].sizes  # The loop checks the rest.
        shapes.append(builder.facts.shape(replaced(shape, dim, total)))
    return shapes


def _is_valid(shape: Shape, builder: Builder) -> bool:
    return all(builder.facts.proves(sym.ge(size, 0)) for size in shape)


def _sum_in_closed_form(
    pieces: Pieces, size: Size, length: Size, index: Symbol, inner: set[Symbol]
) -> Size | None:
    """The sum over all pieces of `size`, which belongs to the one of `length` at `index`."""
    # At a length that a mapped function refuses, `size` may be negative. The sum must not fall
    # short then, or an earlier piece would fail to fit before the function's own check is reached.
    cut, varying = pieces.cut, variables_of(size) & inner
    if not varying:
        return sym.maximum(size, 0) * pieces.count
    if cut.partition.tiles and variables_of(length) & inner:
        slope, rest = sym.divide(size, length)
        if not variables_of(slope, rest) & inner and _is_valid((slope, rest), pieces.builder):
            return slope * cut.whole.sizes[cut.dim] + rest * pieces.count
    if varying == {index} and pieces.is_regular and (runs := cut.partition.runs()) is not None:
        repeats = [count for _, count in runs]
        firsts = accumulate(repeats[:-1], initial=0)
        sizes = (sym.substitute(size, {index: first}) for first in firsts)
        return sym.total(sym.maximum(s, 0) * n for s, n in zip(sizes, repeats, strict=True))
    return None


def _sum_in_loop(pieces: Pieces, parts_of: PartsOf, part_count: int) -> list[Size]:
    """The parts' joined lengths, by a loop that computes only what those depend on."""
    builder = pieces.builder

    def body(index: Symbol, carried: list[Node]) -> Iteration:
        lengths = [part.sizes[dim] for part, dim in parts_of(pieces.item(index)[0])]
        sums = (Tensor(node, builder) + n for node, n in zip(carried, lengths, strict=True))
        return Iteration([total.node for total in sums])

    totals = loop(builder, pieces.count, [size_tensor(0, builder).node] * part_count, body)
    return [builder.read(node, "joined", signed=False) for node in totals]
