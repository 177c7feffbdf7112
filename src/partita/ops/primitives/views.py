"""Operators that only say where each element comes from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from partita.dtypes import INT64, Array
from partita.errors import ShapeError
from partita.graph import Builder, Node, Op, TensorType
from partita.ops.primitives.elementwise import ANY, common_dtype
from partita.sym import (
    Axis,
    Facts,
    Shape,
    Size,
    all_of,
    any_of,
    clamp,
    eq,
    floordiv,
    ge,
    le,
    lt,
    product,
    say,
    select,
    substitute,
    total,
    variables_of,
)
from partita.sym.numeric import evaluate_on_arrays

Index = tuple[Size, ...]


def require_dim(dim: int, operand: TensorType, operator: str) -> None:
    if not 0 <= dim < len(operand.shape):
        raise ShapeError(f"{operator} got dim {dim} for {operand}")


def replaced(items: Shape, dim: int, item: Size) -> Shape:
    return (*items[:dim], item, *items[dim + 1 :])


@dataclass(frozen=True)
class View(Op):
    is_free = True

    def source_index(self, index: Index, source: Shape, facts: Facts) -> Index:
        """Where the result's element at `index` stands in an operand of shape `source`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Narrow(View):
    """`length` elements along `dim`, from `start`, `step` apart."""

    dim: int
    start: Size
    length: Size
    step: int = 1

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        (source,) = operands
        require_dim(self.dim, source, self.name)
        size, last = source.shape[self.dim], self.start + (self.length - 1) * self.step
        message = say(
            "a range of {} from {} does not fit on an axis of length {}",
            self.length,
            self.start,
            size,
        )
        for condition in (self.step > 0, ge(self.start, 0), ge(self.length, 0), lt(last, size)):
            builder.require(condition, message)
        return TensorType(replaced(source.shape, self.dim, self.length), source.dtype)

    def shortcut(self, operands: Sequence[Node], result: TensorType) -> Node | None:
        return operands[0] if self.start == 0 else None

    def compute(self, *operands: Array) -> Array:
        span = slice(self.start, self.start + self.length * self.step, self.step)
        return operands[0][(slice(None),) * self.dim + (span,)]

    def source_index(self, index: Index, source: Shape, facts: Facts) -> Index:
        return replaced(index, self.dim, self.start + index[self.dim] * self.step)


@dataclass(frozen=True)
class Permute(View):
    order: tuple[int, ...]

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        (source,) = operands
        if sorted(self.order) != list(range(len(source.shape))):
            raise ShapeError(f"permute needs each axis of {source} once, but got {self.order}")
        return TensorType(tuple(source.shape[dim] for dim in self.order), source.dtype)

    def shortcut(self, operands: Sequence[Node], result: TensorType) -> Node | None:
        return operands[0] if list(self.order) == sorted(self.order) else None

    def compute(self, *operands: Array) -> Array:
        return operands[0].transpose(self.order)

    def source_index(self, index: Index, source: Shape, facts: Facts) -> Index:
        return tuple(index[self.order.index(dim)] for dim in range(len(source)))


@dataclass(frozen=True)
class Reshape(View):
    shape: Shape

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        (source,) = operands
        builder.require_shape(self.shape, self.name)
        builder.require(
            eq(source.numel, product(self.shape)),
            say(
                "cannot reshape {} to {}: the numbers of elements differ", source.shape, self.shape
            ),
        )
        return TensorType(self.shape, source.dtype)

    def shortcut(self, operands: Sequence[Node], result: TensorType) -> Node | None:
        return operands[0]

    def compute(self, *operands: Array) -> Array:
        return operands[0].reshape(cast(Any, self.shape))

    def source_index(self, index: Index, source: Shape, facts: Facts) -> Index:
        result: list[Size] = [0] * len(source)
        shape = facts.shape(self.shape)
        for source_dims, own_dims in matching_groups(source, shape):
            flat: Size = 0
            for dim in own_dims:
                flat = flat * shape[dim] + index[dim]
            outer: Size = 0
            for count, dim in enumerate(source_dims, 1):
                inner = product(source[d] for d in source_dims[count:])
                position = facts.simplify(floordiv(flat, inner))
                result[dim], outer = position - outer * source[dim], position
        return tuple(result)


def matching_groups(left: Shape, right: Shape) -> list[tuple[list[int], list[int]]]:
    """Pairs of runs of axes that hold equally many elements. Axes of size 1 are left out."""

    def runs(shape: Shape) -> dict[Size, list[int]]:
        dims = [dim for dim, size in enumerate(shape) if size != 1]
        return {product(shape[: dim + 1]): dims[: n + 1] for n, dim in enumerate(dims[:-1])} | {
            -1: dims
        }

    left_runs, right_runs = runs(left), runs(right)
    groups, left_done, right_done = [], 0, 0
    for count, left_dims in left_runs.items():
        if (right_dims := right_runs.get(count)) is not None:
            groups.append((left_dims[left_done:], right_dims[right_done:]))
            left_done, right_done = len(left_dims), len(right_dims)
    return groups


@dataclass(frozen=True)
class Expand(View):
    """Repeats axes of size 1, including dynamic axes that turn out to be 1. The rank stays."""

    shape: Shape

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        (source,) = operands
        message = say("cannot broadcast {} to {}", source.shape, self.shape)
        if len(source.shape) != len(self.shape):
            raise ShapeError(message.text())
        builder.require_shape(self.shape, self.name)
        for own, wanted in zip(source.shape, self.shape, strict=True):
            builder.require(any_of(eq(own, wanted), eq(own, 1)), message)
        return TensorType(self.shape, source.dtype)

    def shortcut(self, operands: Sequence[Node], result: TensorType) -> Node | None:
        return operands[0]

    def compute(self, *operands: Array) -> Array:
        return np.broadcast_to(operands[0], cast(Any, self.shape))

    def source_index(self, index: Index, source: Shape, facts: Facts) -> Index:
        return tuple(
            0 if own == 1 else position * facts.simplify(select(eq(own, wanted), 1, 0))
            for position, own, wanted in zip(index, source, self.shape, strict=True)
        )


@dataclass(frozen=True)
class Remap(View):
    """Any other index map: flips, sliding windows, diagonals, reflection.

    `index` gives each source position in terms of `Remap.axes(shape)`. It is clamped into the
    source, unless it is proved to lie there.
    """

    shape: Shape
    index: Index

    @staticmethod
    def axes(shape: Shape) -> tuple[Axis, ...]:
        return tuple(Axis(f"a{dim}", size) for dim, size in enumerate(shape))

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        (source,) = operands
        if len(self.index) != len(source.shape):
            raise ShapeError(f"an index of {len(self.index)} positions does not fit {source}")
        builder.require_shape(self.shape, self.name)
        has_elements = all_of(*(ge(size, 1) for size in source.shape if size not in self.shape))
        builder.require(
            any_of(has_elements, *(le(size, 0) for size in self.shape)),
            say("cannot take {} elements from the empty shape {}", self.shape, source.shape),
        )
        return TensorType(self.shape, source.dtype)

    def _at(self, index: Sequence[Any]) -> dict[Axis, Any]:
        axes = (axis for axis in variables_of(*self.index) if isinstance(axis, Axis))
        return {axis: index[int(axis.name[1:])] for axis in axes}

    def compute(self, *operands: Array) -> Array:
        (source,), shape = operands, cast(tuple[int, ...], self.shape)
        if 0 in shape:
            return np.empty(shape, source.dtype)
        grid = self._at(np.indices(shape, sparse=True))
        positions = (
            np.asarray(np.clip(evaluate_on_arrays(position, grid), 0, size - 1), INT64)
            for position, size in zip(self.index, source.shape, strict=True)
        )
        return np.broadcast_to(source[tuple(positions)], shape)

    def source_index(self, index: Index, source: Shape, facts: Facts) -> Index:
        inside = (
            facts.simplify(position)
            if facts.proves(all_of(ge(position, 0), lt(position, size)))
            else clamp(position, 0, size - 1)
            for position, size in zip(self.index, source, strict=True)
        )
        by_name = {f"a{dim}": position for dim, position in enumerate(index)}
        return tuple(
            substitute(p, {v: by_name[v.name] for v in variables_of(p) if isinstance(v, Axis)})
            for p in inside
        )


@dataclass(frozen=True)
class Concat(Op):
    dim: int

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        first = operands[0].shape
        require_dim(self.dim, operands[0], "cat")
        for other in dict.fromkeys(operand.shape for operand in operands):
            message = say(
                "cat along dim {} needs the other sizes to match, but got {} and {}",
                self.dim, first, other,
            )  # fmt: skip
            if len(other) != len(first):
                raise ShapeError(message.text())
            for dim, (left, right) in enumerate(zip(first, other, strict=True)):
                builder.require(dim == self.dim or eq(left, right), message)
        length = total(operand.shape[self.dim] for operand in operands)
        return TensorType(replaced(first, self.dim, length), common_dtype(operands, ANY, "cat"))

    def compute(self, *operands: Array) -> Array:
        return np.concatenate(operands, axis=self.dim)


@dataclass(frozen=True)
class Iota(Op):
    """0, 1, 2 and so on."""

    length: Size
    is_free = True

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        builder.require_shape([self.length], "arange")
        return TensorType((self.length,), INT64)

    def compute(self, *operands: Array) -> Array:
        return np.arange(cast(int, self.length), dtype=INT64)
