"""The nodes that one kernel computes, and the places where it computes them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from partita.graph import Node
from partita.lower.hints import guess_count
from partita.lower.terms import Line, Loops
from partita.ops.primitives import Index
from partita.sym import Axis, Facts, Shape, Size, axes_of


class Element(NamedTuple):
    node: Node
    position: Index


class Share(NamedTuple):
    """Among loops: only this fraction of the points go on, as they lie in one piece of a join."""

    position: Size
    piece: int
    fraction: float


Enclosing = tuple[Axis | Share, ...]


@dataclass
class Recipe:
    """How one element is computed from others. `stored` ones are read where they lie in memory."""

    element: Element
    operands: list[Element] = field(default_factory=list)
    stored: list[Element] = field(default_factory=list)
    loops: Loops = field(default_factory=lambda: Loops(()))
    lines: tuple[Line, ...] = ()


@dataclass(eq=False)
class Group:
    """A kernel to be. It runs where `root` stands among the steps."""

    root: Node
    place: int
    facts: Facts
    reason: str
    loops: tuple[Axis, ...] = ()
    stores: list[Element] = field(default_factory=list)
    recipes: dict[Element, Recipe] = field(default_factory=dict)  # Users before their operands.
    views: list[Node] = field(default_factory=list)
    products: int = 0
    has_reduction: bool = False
    is_map: bool = True
    _axes: int = 0

    def line(self, extent: Size) -> Line:
        self._axes += 1
        return Line(f"i{self._axes}", self.facts.simplify(extent))

    def index(self, shape: Shape) -> Index:
        """New axes that run over `shape`, with 0 for each size of 1."""
        return tuple(0 if size == 1 else self.line(size).axis for size in self.facts.shape(shape))


def only_axes(index: Index) -> tuple[Axis, ...]:
    return tuple(position for position in index if isinstance(position, Axis))


class Demand(NamedTuple):
    """A kernel wants the element at `position`, inside these loops."""

    group: Group
    position: Index
    loops: Enclosing

    @property
    def points(self) -> float:
        count = 1.0
        for loop in self.loops:
            count *= loop.fraction if isinstance(loop, Share) else guess_count(loop.extent)
        return count

    @property
    def is_innermost(self) -> bool:
        """Whether it is wanted once at each point of the kernel."""
        return self.group.is_map and self.loops == self.group.loops


def hoisted(loops: Enclosing, position: Index) -> Enclosing:
    """The loops that are left around an element once it is moved out of those it ignores."""
    axes, end = axes_of(*position), len(loops)
    while end and loops[end - 1] not in axes:
        end -= 1
    while end < len(loops) and isinstance(loops[end], Share):
        end += 1
    return loops[:end]


def with_share(loops: Enclosing, share: Share) -> Enclosing:
    outer = hoisted(loops, (share.position,))
    return (*outer, share, *loops[len(outer) :])
