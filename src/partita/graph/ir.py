"""The tensor IR: typed, immutable, and in the order that the source program ran.

    graph := parameters, step*, results, sizes
    step  := node | check
    node  := op(node*) : type

Operands are nodes; everything else about an operator is a field of its `Op`.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from partita.dtypes import Array, DType
from partita.errors import Error
from partita.sym import Condition, Message, Shape, Size, Symbol, Symbolic, product, show

if TYPE_CHECKING:
    from partita.graph.builder import Builder

T = TypeVar("T")


@dataclass(frozen=True)
class TensorType:
    shape: Shape
    dtype: DType

    @property
    def numel(self) -> Size:
        return product(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(show, self.shape))}]"


@dataclass(frozen=True)
class Origin:
    """The operator of the user's model that a step came from, and where it stands there.

    `absorbed` are the other operators whose work a pass has moved into this one.
    """

    operator: str = ""
    place: str = ""
    absorbed: tuple[Origin, ...] = ()

    @property
    def sources(self) -> tuple[Origin, ...]:
        return (Origin(self.operator, self.place), *self.absorbed)

    def absorbing(self, nodes: Iterable[Node]) -> Origin:
        origins = (self, *(node.origin for node in nodes))
        _, *others = dict.fromkeys(source for origin in origins for source in origin.sources)
        return Origin(self.operator, self.place, tuple(others))

    def __str__(self) -> str:
        return " at ".join(part for part in (self.operator, self.place) if part)


@dataclass(frozen=True)
class Op:
    """An operator with its attributes."""

    is_free: ClassVar[bool] = False
    """Whether it costs nothing at run time, so that folding it would only waste memory."""

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        """The type rule. It requires of `builder` whatever memory safety depends on."""
        raise NotImplementedError

    def compute(self, *operands: Array) -> Array:
        """The meaning, in NumPy. Every size among the attributes is an int by now."""
        raise NotImplementedError

    def shortcut(self, operands: Sequence[Node], result: TensorType) -> Node | None:
        """An operand that is this operator's result as it stands."""
        return None

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def binds(self) -> tuple[Symbol, ...]:
        """Symbols that have values once this operator has run."""
        return ()

    @property
    def regions(self) -> tuple[Graph, ...]:
        return ()


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: Op
    operands: tuple[Node, ...]
    type: TensorType
    origin: Origin

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def dependencies(self) -> tuple[Node, ...]:
        """The operands, and the outer nodes that this node's regions read."""
        if not (regions := self.op.regions):
            return self.operands
        return self.operands + tuple(node for region in regions for node in region.captures)

    def __repr__(self) -> str:
        return f"<{self.op.name}: {self.type}>"


def chain_to(node: Node) -> list[Node]:
    """What `node` is a view of, and then each of the views that lead from there to `node`."""
    chain = [node]
    while chain[-1].op.is_free and chain[-1].operands:
        (source,) = chain[-1].operands
        chain.append(source)
    return chain[::-1]


@dataclass(frozen=True)
class Check:
    """A condition tested on every call that reaches it.

    A guard records a decision that Python took while tracing. When it fails, the call is fine but
    needs another trace.
    """

    condition: Condition
    message: Message
    origin: Origin
    is_guard: bool = False

    def error(self, values: Mapping[Any, Size] | None = None, detail: str = "") -> Error:
        place = f"\n  at {self.origin.place}" if self.origin.place else ""
        first, separator, advice = self.message.text(values).partition("\n")
        return self.message.error(first + detail + place + separator + advice)

    def __str__(self) -> str:
        return show(self.condition) + (f"  ({self.origin})" if str(self.origin) else "")


class CheckFailed(Exception):  # noqa: N818
    """How a back end reports a failed check, with the symbols' values at that point."""

    def __init__(self, check: Check, values: Mapping[Symbol, int]) -> None:
        self.check, self.values = check, values


@dataclass(frozen=True, eq=False)
class Graph:
    """A whole program, or the body of a loop or a branch.

    Each axis of a program's parameters is an int or a bare symbol. `sizes` are integer results.
    """

    parameters: tuple[Node, ...]
    steps: tuple[Node | Check, ...]
    results: tuple[Node, ...]
    sizes: tuple[Size, ...] = ()

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(step for step in self.steps if isinstance(step, Node))

    @cached_property
    def captures(self) -> tuple[Node, ...]:
        own = {*self.parameters, *self.nodes}
        used = [n for node in self.nodes for n in node.dependencies] + list(self.results)
        return tuple(dict.fromkeys(node for node in used if node not in own))

    def walk(self) -> Iterator[Node | Check]:
        """Every step, those inside loops and branches included."""
        for step in self.steps:
            yield step
            if isinstance(step, Node):
                for region in step.op.regions:
                    yield from region.walk()

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        return tuple(step for step in self.walk() if isinstance(step, Check))

    def __str__(self) -> str:
        from partita.graph.printer import show_graph

        return show_graph(self)


def map_sizes(value: T, change: Callable[[Any], Any]) -> T:
    """An op, a type or a message with `change` applied to each symbolic size or condition in it."""
    result: Any = value
    if isinstance(value, Symbolic):
        result = change(value)
    elif isinstance(value, tuple):
        items = [item if type(item) is int else map_sizes(item, change) for item in value]
        result = value if all(map(operator.is_, items, value)) else tuple(items)
    elif names := _attributes(result.__class__):
        old = tuple([getattr(value, name) for name in names])
        if (new := map_sizes(old, change)) is not old:
            result = type(value)(*new)
    return result  # type: ignore[no-any-return]


def sizes_in(value: Any) -> Iterator[Symbolic]:
    """The symbolic sizes and conditions that `map_sizes` would change."""
    if isinstance(value, Symbolic):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            if type(item) is not int:
                yield from sizes_in(item)
    else:
        for name in _attributes(value.__class__):
            yield from sizes_in(getattr(value, name))


@cache
def _attributes(kind: Any) -> tuple[str, ...]:
    is_open = dataclasses.is_dataclass(kind) and kind not in (Graph, Origin)
    return tuple(field.name for field in dataclasses.fields(kind)) if is_open else ()
