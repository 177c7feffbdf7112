"""Kernels as plain data. They say nothing of vectors, threads or warps.

    nest  := map(loops, store*) | scan | scatter | sort | attend | call
    value := literal | size | load | apply(function, value*) | convert | reduction | dot

Memory is named by slot, and addressed by offsets that are symbolic sizes in the loops' axes.
Terms are interned, so equal kernels are one object.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from partita.dtypes import DType
from partita.graph import Op
from partita.interning import Interned, descendants, flat_fields
from partita.sym import Axis, Size, Symbol, Symbolic, axes_of, product, variables_of

T = TypeVar("T")


class Term(Interned):
    @cached_property
    def children(self) -> tuple[Term, ...]:
        return tuple(field for field in flat_fields(self.fields) if isinstance(field, Term))

    @cached_property
    def sizes(self) -> tuple[Any, ...]:
        return tuple(field for field in flat_fields(self.fields) if isinstance(field, Symbolic))

    @cached_property
    def axes(self) -> frozenset[Axis]:
        """The axes that this term depends on, other than those that it binds itself."""
        free = axes_of(*self.sizes).union(*(child.axes for child in self.children))
        return free.difference(*(child.bound for child in self.children))

    @property
    def bound(self) -> tuple[Axis, ...]:
        """The axes that this term binds for its parent."""
        return ()

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        sizes = [size for term in walk(self) for size in term.sizes]
        variables = variables_of(*sizes, *(axis.extent for axis in axes_of(*sizes)))
        return tuple(sorted((v for v in variables if isinstance(v, Symbol)), key=lambda s: s.order))


def walk(*roots: Term) -> list[Term]:
    """Every distinct term, children first."""
    return descendants(roots)


def transform(
    root: T,
    on_size: Callable[[Any], Any],
    on_term: Callable[[Any, Callable[[Any], Any]], Term | None] = lambda term, visit: None,
) -> T:
    """`root` with its sizes changed. `on_term` may give a term's replacement, or else None."""
    done: dict[Term, Term] = {}

    def visit(item: Any) -> Any:
        if isinstance(item, Term):
            if item not in done:
                done[item] = on_term(item, visit) or type(item)(*map(visit, item.fields))
            return done[item]
        if isinstance(item, tuple):
            return tuple(map(visit, item))
        return on_size(item) if isinstance(item, Symbolic) else item

    return visit(root)  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class Loops(Term):
    """Nested loops, the outermost first. They may be merged and split."""

    members: tuple[Axis, ...]

    @property
    def bound(self) -> tuple[Axis, ...]:
        return self.members

    @property
    def count(self) -> Size:
        return product(axis.extent for axis in self.members)


@dataclass(frozen=True, eq=False)
class Line(Term):
    """One axis with a role of its own."""

    name: str
    extent: Size

    @property
    def axis(self) -> Axis:
        return Axis(self.name, self.extent)

    @property
    def bound(self) -> tuple[Axis, ...]:
        return (self.axis,)


@dataclass(frozen=True, eq=False)
class Value(Term):
    dtype: DType


@dataclass(frozen=True, eq=False)
class Lookup(Term):
    """Gives an axis the value of `position`, clamped into the axis."""

    line: Line
    position: Value

    @property
    def bound(self) -> tuple[Axis, ...]:
        return self.line.bound


@dataclass(frozen=True, eq=False)
class Literal(Value):
    bits: bytes

    @property
    def number(self) -> Any:
        return np.frombuffer(self.bits, self.dtype).item()


def literal(number: Any, dtype: DType) -> Literal:
    return Literal(dtype, np.array(number, dtype).tobytes())


@dataclass(frozen=True, eq=False)
class SizeOf(Value):
    size: Size


@dataclass(frozen=True, eq=False)
class Load(Value):
    """An element of memory. It is also how a store says where it writes."""

    slot: int
    offset: Size
    lookups: tuple[Lookup, ...]


@dataclass(frozen=True, eq=False)
class Apply(Value):
    """One of the elementwise primitives."""

    function: str
    operands: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Convert(Value):
    """A cast, or with `keeps_bits` a bitcast."""

    operand: Value
    keeps_bits: bool


@dataclass(frozen=True, eq=False)
class Reduction(Value):
    combine: str
    loops: Loops
    operand: Value


@dataclass(frozen=True, eq=False)
class Dot(Value):
    """The sum of `left * right` over `loops`: one element of a matrix product."""

    loops: Loops
    left: Load
    right: Load


@dataclass(frozen=True, eq=False)
class Pieces(Value):
    """The first value whose end is above `position`. None is left in a finished kernel."""

    position: Size
    ends: tuple[Size, ...]
    values: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Store(Term):
    target: Load
    value: Value


@dataclass(frozen=True, eq=False)
class Nest(Term):
    """Work whose points in `loops` are independent of each other."""

    loops: Loops


@dataclass(frozen=True, eq=False)
class Map(Nest):
    stores: tuple[Store, ...]


@dataclass(frozen=True, eq=False)
class Running(Nest):
    """Stores each value combined with all that came before it in `along`."""

    along: Loops
    combine: str
    store: Store


@dataclass(frozen=True, eq=False)
class Update(Nest):
    """Stores in the order of `along`, where targets may repeat. `combine` takes in the old one."""

    along: Loops
    combine: str | None
    store: Store


@dataclass(frozen=True, eq=False)
class Sort(Nest):
    """Stores, for each of `ranks`, the position in `along` of the key with that rank."""

    along: Line
    ranks: Line
    descending: bool
    key: Load
    target: Load


@dataclass(frozen=True, eq=False)
class Attend(Nest):
    """The `Attention` operator. `key` is linear in `depth`."""

    queries: Line
    keys: Line
    depth: Line
    width: Line
    query: Load
    key: Load
    value: Load
    bias: Value | None
    target: Load
    scale: float
    diagonal: Size | None
    masked_rows_are_zero: bool


@dataclass(frozen=True, eq=False)
class Strided(Term):
    """A tensor in memory. Its offset has one stride, never negative, along each axis."""

    lines: tuple[Line, ...]
    element: Load

    @property
    def slot(self) -> int:
        return self.element.slot


@dataclass(frozen=True, eq=False)
class Call(Nest):
    """A `Routine` over the batch axes in `loops`. If it `allocates`, `target` fills a buffer."""

    op: Op
    operands: tuple[Strided, ...]
    target: Strided
    allocates: bool
