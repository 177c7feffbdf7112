"""The operators that give a graph its structure: sources, sizes read from data, control flow."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from partita.dtypes import INT64, Array, as_dtype
from partita.errors import DTypeError
from partita.graph.ir import Graph, Op, TensorType
from partita.sym import Condition, Shape, Size, Symbol

if TYPE_CHECKING:
    from partita.graph.builder import Builder

T = TypeVar("T")


@dataclass(frozen=True)
class Parameter(Op):
    """An input of the program, or a value that a loop carries."""

    label: str


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """An array that nothing writes any more. Two constants are equal if they are one array."""

    array: Array

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        return TensorType(self.array.shape, as_dtype(self.array.dtype))

    def compute(self, *operands: Array) -> Array:
        return self.array

    def _identity(self) -> object:
        array = self.array
        return (array.dtype, array.shape, array.tobytes()) if array.size <= 16 else id(array)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())


@dataclass(frozen=True)
class SizeValue(Op):
    """A size as a rank-0 tensor."""

    size: Size
    is_free = True

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        return TensorType((), INT64)

    def compute(self, *operands: Array) -> Array:
        return np.array(self.size, INT64)


@dataclass(frozen=True)
class Read(Op):
    """Binds a symbol to the value of a rank-0 int64 tensor."""

    symbol: Symbol

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        if list(operands) != [TensorType((), INT64)]:
            raise DTypeError(f"a size must be one int64 value, but this is {operands[0]}")
        return operands[0]

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (self.symbol,)


@dataclass(frozen=True)
class Join:
    """A result of a loop that is its iterations' pieces, one after the other along `dim`.

    `filled` is the length that the iterations so far have written.
    """

    dim: int
    shape: Shape
    filled: Symbol


@dataclass(frozen=True)
class Loop(Op):
    """Runs `body` for each `index` in `range(count)`, or until `stop` holds after an iteration.

    The operands are the first values of the body's parameters. The body's results are their next
    values and then one piece for each join; the loop's results are the last values and the joins.
    A symbol in `varying` stands for an axis of a parameter that may change between iterations.
    """

    count: Size
    index: Symbol
    body: Graph
    joins: tuple[Join, ...]
    varying: tuple[Symbol, ...]
    stop: Condition

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (*self.varying, *(join.filled for join in self.joins))

    @property
    def regions(self) -> tuple[Graph, ...]:
        return (self.body,)

    @property
    def result_types(self) -> tuple[TensorType, ...]:
        pieces = self.body.results[len(self.body.parameters) :]
        joined = (TensorType(j.shape, p.dtype) for j, p in zip(self.joins, pieces, strict=True))
        return (*(parameter.type for parameter in self.body.parameters), *joined)


@dataclass(frozen=True)
class Branch(Op):
    """Runs one of two bodies. A symbol in `varying` stands for an axis on which they differ."""

    condition: Condition
    if_true: Graph
    if_false: Graph
    result_types: tuple[TensorType, ...]
    varying: tuple[Symbol, ...]

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.varying

    @property
    def regions(self) -> tuple[Graph, ...]:
        return self.if_true, self.if_false


def varying_sizes(op: Loop | Branch, shapes: Iterable[Sequence[T]]) -> dict[Symbol, T]:
    """What the symbols in `op.varying` stand for, where its first results have these shapes."""
    return {
        symbol: size
        for type, shape in zip(op.result_types, shapes, strict=False)
        for symbol, size in zip(type.shape, shape, strict=True)
        if isinstance(symbol, Symbol) and symbol in op.varying
    }


@dataclass(frozen=True)
class Result(Op):
    """One of the results of a loop or a branch."""

    position: int
