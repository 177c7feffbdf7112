"""Python functions as the bodies of loops over pieces."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from partita import sym, trees
from partita.dtypes import is_float
from partita.errors import TraceError
from partita.graph import Builder, Graph, Iteration, Node, Origin, TensorType, inline, loop, prune
from partita.graph.builder import Region
from partita.ops.calling import admit
from partita.ops.promotion import as_tensor
from partita.ops.shapes import item
from partita.ops.tensor import Tensor, lift
from partita.sym import Size, Symbol, Symbolic, say

Step = Callable[[Any, Size], Any]


def call(function: Callable[..., Any], builder: Builder, *arguments: Any) -> Any:
    """Runs the user's code, whose operators then name their own lines."""
    with builder.at(Origin()):
        return function(*arguments)


@contextmanager
def any_iteration(builder: Builder, count: Size) -> Iterator[tuple[Region, Symbol]]:
    """A region that is not part of the program, and an index in `range(count)` for it."""
    with builder.region() as region:
        index = builder.symbol("i")
        region.facts.assume(sym.lt(index, count))
        yield region, index


class Template:
    """`body(index)`, traced once. It gives any nest of values, and one size."""

    def __init__(
        self, builder: Builder, count: Size, body: Callable[[Size], tuple[Any, Size]]
    ) -> None:
        self._builder, self._count = builder, count
        with any_iteration(builder, count) as (region, self._index):
            value, size = body(self._index)
            self._value = trees.map_leaves(lambda leaf: _admitted(leaf, builder), value)
            leaves = list(trees.leaves(self._value))
            nodes = [leaf.node for leaf in leaves if isinstance(leaf, Tensor)]
            sizes: list[Any] = [leaf for leaf in leaves if isinstance(leaf, Symbolic)]
            self._graph = prune(region.graph(nodes, [size, *sizes]))

    def at(self, index: Size) -> tuple[Any, Size]:
        builder = self._builder
        results, (size, *others) = inline(builder, self._graph, (), {self._index: index})
        nodes, sizes = iter(results), iter(others)

        def renewed(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return Tensor(next(nodes), builder, leaf.is_number)
            return lift(next(sizes), builder) if isinstance(leaf, Symbolic) else leaf

        return trees.map_leaves(renewed, self._value), builder.facts.simplify(size)

    def run_checks(self) -> Node | None:
        """Adds a loop that only tests the body's checks, if it has any."""
        if not self._graph.checks:
            return None

        def body(index: Symbol, carried: list[Node]) -> Iteration:
            self.at(index)
            return Iteration(carried)

        # A loop's own node is reached through a result, so it carries one idle value.
        (idle,) = loop(self._builder, self._count, [as_tensor(0, self._builder).node], body)
        return idle.operands[0]


def _admitted(leaf: Any, builder: Builder) -> Any:
    leaf = admit(leaf, builder)
    if isinstance(leaf, Tensor | Symbolic | int | float | str | None):
        return leaf
    raise TraceError(
        f"the body of a loop cannot return a {type(leaf).__name__}; "
        "return tensors and numbers, in tuples, lists and dicts"
    )


@dataclass(frozen=True)
class _Slot:
    """What stays the same of one carried value."""

    rank: int
    dtype: Any
    is_number: bool


class _State:
    """A nest of tensors and numbers, taken apart for a loop to carry."""

    def __init__(self, value: Any, builder: Builder) -> None:
        self.builder, self.nodes = builder, list[Node]()
        self.form = trees.map_leaves(self._slot, value)

    def _slot(self, leaf: Any) -> Any:
        leaf = _admitted(leaf, self.builder)
        if isinstance(leaf, str | None):
            return leaf
        tensor = as_tensor(leaf, self.builder)
        self.nodes.append(tensor.node)
        return _Slot(tensor.ndim, tensor.dtype, tensor.is_number)

    def has_form_of(self, other: _State) -> bool:
        paths = [list(trees.paths(state.form, "")) for state in (self, other)]
        return bool(self.form == other.form) and paths[0] == paths[1]

    def holding(self, nodes: Sequence[Node]) -> Any:
        remaining = iter(nodes)

        def held(slot: Any) -> Any:
            if not isinstance(slot, _Slot):
                return slot
            tensor = Tensor(next(remaining), self.builder, slot.is_number)
            return item(tensor) if slot.is_number and not is_float(slot.dtype) else tensor

        return trees.map_leaves(held, self.form)


@dataclass
class _Findings:
    """What tracing a fold's step has shown, kept for when a fold around it is traced again.

    That trace is more general, so the same axes vary. Finding them anew would double the work with
    each level of nesting.
    """

    varying: set[tuple[int, int]] = field(default_factory=set)
    """The state's axes that a step may resize, each as (position, dim)."""

    inner: defaultdict[int, _Findings] = field(default_factory=lambda: defaultdict(_Findings))
    """Those of the folds in the step, in the order of their calls."""


_UPCOMING: ContextVar[Iterator[_Findings]] = ContextVar("findings for the next folds")


@dataclass(frozen=True)
class _TracedStep:
    graph: Graph
    index: Symbol
    varying: dict[tuple[int, int], Symbol]


def fold(builder: Builder, count: Size, step: Step, initial: Any) -> Any:
    """The last `state = step(state, index)`. The state's sizes may change on the way."""
    first, state = 0, _State(initial, builder)
    if (traced := _traced_step(builder, count, step, state)) is None:
        # The first piece settles the state's types, as where a sum starts from the number 0.
        if builder.can_specialize and builder.decide(sym.eq(count, 0)):
            return initial
        template = "fold needs a piece, as the first one changes the state's type, but there are {}"
        builder.require(sym.ge(count, 1), say(template, count))
        first, state = 1, _State(step(initial, 0), builder)
        if (traced := _traced_step(builder, count, step, state)) is None:
            raise TraceError("a fold's state must keep its structure, ranks and dtypes")

    def body(index: Symbol, carried: list[Node]) -> Iteration:
        sizes = {old: carried[at].shape[dim] for (at, dim), old in traced.varying.items()}
        results, _ = inline(builder, traced.graph, carried, {traced.index: index + first, **sizes})
        return Iteration(results)

    return state.holding(loop(builder, count - first, state.nodes, body, traced.varying))


def _traced_step(builder: Builder, count: Size, step: Step, state: _State) -> _TracedStep | None:
    """A step from any state that the fold may reach, or None if it changes more than sizes."""
    found = next(_UPCOMING.get(iter(())), _Findings())
    axes = [(at, dim) for at, node in enumerate(state.nodes) for dim in range(len(node.shape))]
    while True:
        with any_iteration(builder, count) as (region, index):
            varying = {axis: builder.symbol("carried") for axis in axes if axis in found.varying}
            for position, node in enumerate(state.nodes):
                shape = tuple(varying.get((position, d), size) for d, size in enumerate(node.shape))
                builder.parameter("carried", TensorType(shape, node.dtype))
            outer = _UPCOMING.set(found.inner[number] for number in itertools.count())
            try:
                after = _State(step(state.holding(region.parameters), index), builder)
            finally:
                _UPCOMING.reset(outer)
            if not after.has_form_of(state):
                return None
            old, new = ([node.shape for node in own] for own in (region.parameters, after.nodes))
            changed = {(at, d) for at, d in axes if not builder.facts.equal(old[at][d], new[at][d])}
            if changed <= found.varying:
                return _TracedStep(region.graph(after.nodes), index, varying)
        found.varying |= changed
