"""A lowered program: buffers, kernels, and the steps that one call takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

from partita.dtypes import Array, DType
from partita.graph import Check, Graph, Node
from partita.lower.magnitudes import exact_bounds
from partita.lower.terms import Load, Map, Nest
from partita.sym import Condition, Size, Symbol, maximum, total

ALIGNMENT = 64
"""Of every buffer that a call allocates, in bytes."""

BufferKind: TypeAlias = Literal["input", "constant", "scratch", "owned"]


@dataclass(frozen=True, eq=False)
class Buffer:
    """`size` elements. Scratch lies in an arena; an owned buffer is allocated on its own."""

    kind: BufferKind
    dtype: DType
    size: Size
    contents: Array | None = None

    @property
    def bytes(self) -> Size:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True)
class Address:
    buffer: Buffer
    offset: Size


@dataclass(frozen=True)
class Part:
    """A nest, with the memory that its slots stand for."""

    nest: Nest
    slots: tuple[Address, ...]

    @property
    def is_copy(self) -> bool:
        nest = self.nest
        return isinstance(nest, Map) and all(
            isinstance(store.value, Load) and not store.value.lookups for store in nest.stores
        )


@dataclass(frozen=True)
class Body:
    """Parts that are independent of each other, for the calls on which `condition` holds."""

    condition: Condition
    parts: tuple[Part, ...]


@dataclass(frozen=True, eq=False)
class Kernel:
    """One launch, of the first body whose condition holds. The last body's always does.

    `nodes` are those that it computes or reads through, and `reason` is why its result is stored.
    """

    bodies: tuple[Body, ...]
    nodes: tuple[Node, ...]
    result: str
    reason: str

    @property
    def parts(self) -> list[Part]:
        return [part for body in self.bodies for part in body.parts]

    @property
    def magnitudes(self) -> list[Size]:
        """Sizes that must fit in 64 bits. Even what is never stored has positions."""
        bounds = (bound for part in self.parts for bound in exact_bounds(part.nest))
        return list(dict.fromkeys((*(node.type.numel for node in self.nodes), *bounds)))

    def __repr__(self) -> str:
        operators = ", ".join(dict.fromkeys(filter(None, (n.origin.operator for n in self.nodes))))
        return f"<kernel {self.result}: {operators}>"


@dataclass(frozen=True)
class Allocate:
    buffer: Buffer


@dataclass(frozen=True)
class Reserve:
    """Allocates an arena. The buffers of one cell are never live together, and share memory."""

    arena: Buffer
    cells: tuple[tuple[Buffer, ...], ...]


def cell_bytes(cell: Sequence[Buffer]) -> Size:
    return maximum(*(buffer.bytes for buffer in cell))


@dataclass(frozen=True)
class Release:
    buffer: Buffer


@dataclass(frozen=True)
class Move:
    """`target` takes over the memory of `source`."""

    target: Buffer
    source: Buffer


@dataclass(frozen=True)
class Bind:
    """Gives a symbol the int64 value at an address."""

    symbol: Symbol
    address: Address


@dataclass(frozen=True)
class Assign:
    """Gives symbols new values, all at once."""

    values: tuple[tuple[Symbol, Size], ...]


@dataclass(frozen=True, eq=False)
class Repeat:
    """Runs `body` for each `index` in `range(count)`, or until it leaves `stop` other than 0."""

    index: Symbol
    count: Size
    stop: Symbol
    body: tuple[Step, ...]


@dataclass(frozen=True, eq=False)
class Choose:
    condition: Condition
    if_true: tuple[Step, ...]
    if_false: tuple[Step, ...]


Step: TypeAlias = (
    Check | Kernel | Allocate | Reserve | Release | Move | Bind | Assign | Repeat | Choose
)


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps, and those inside their loops and branches."""
    for step in steps:
        yield step
        if isinstance(step, Repeat):
            yield from all_steps(step.body)
        elif isinstance(step, Choose):
            yield from all_steps(step.if_true + step.if_false)


@dataclass(frozen=True, eq=False)
class Plan:
    """`inputs` and `results` are dense, row-major, and match those of `graph`."""

    graph: Graph
    inputs: tuple[Buffer, ...]
    steps: tuple[Step, ...]
    results: tuple[Buffer, ...]

    @cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        return tuple(step for step in all_steps(self.steps) if isinstance(step, Kernel))

    @property
    def scratch_bytes(self) -> Size:
        """The sizes of all arenas added up, without the padding that aligns each cell."""
        arenas = (step for step in all_steps(self.steps) if isinstance(step, Reserve))
        return total(cell_bytes(cell) for arena in arenas for cell in arena.cells)
