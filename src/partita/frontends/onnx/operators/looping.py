"""A loop whose state may change size, which may stop early, and which stacks what it yields."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from partita import graph, ops, sym
from partita.errors import TraceError
from partita.graph import Builder, Iteration, Part, TensorType
from partita.ops.creation import positions
from partita.ops.cutting.loops import any_iteration
from partita.ops.cutting.sequence import Cut, Mapped, Pieces
from partita.ops.promotion import as_tensor
from partita.ops.tensor import Tensor
from partita.partition import Balanced
from partita.sym import Condition, Shape, Size, Symbol, variables_of


@dataclass(frozen=True)
class Step:
    state: Sequence[Tensor]
    yielded: Sequence[Tensor] = ()
    stop: Condition = False


Body = Callable[[Size, list[Tensor]], Step]
Axes = set[tuple[int, int]]


def repeat(
    builder: Builder, count: Size, state: Sequence[Tensor], body: Body, *, provably_alike: int = 0
) -> list[Tensor]:
    """The last state, then each yielded tensor of all iterations, stacked.

    It is a `TraceError` if one of the first `provably_alike` of those may change its shape.
    """
    varying, trial, inner = _try_body(builder, count, state, body)
    shapes = [piece.sizes for piece in trial.yielded]
    if variables_of(*sum(shapes[:provably_alike], ())) & inner:
        raise TraceError("a loop collects tensors whose shapes may differ")
    if shapes and (trial.stop is not False or variables_of(*sum(shapes, ())) & inner):
        count, shapes = _survey(builder, count, state, body, varying, shapes, inner)

    def iteration(index: Symbol, carried: list[graph.Node]) -> Iteration:
        step = body(index, [Tensor(node, builder) for node in carried])
        parts = [
            Part(ops.unsqueeze(piece, 0).node, 0, (count, *shape))
            for piece, shape in zip(step.yielded, shapes, strict=True)
        ]
        return Iteration([x.node for x in step.state], parts, False if parts else step.stop)

    results = graph.loop(builder, count, [x.node for x in state], iteration, varying)
    return [Tensor(node, builder) for node in results]


class _Counter(Cut):
    """Each iteration's number, as a sequence that can be mapped over."""

    is_regular = False  # A shape may depend on the number.

    def item(self, index: Size) -> tuple[Any, Size]:
        return index, 1


def for_each(builder: Builder, count: Size, body: Callable[[Size], Tensor]) -> Pieces:
    """The sequence of `body(index)` for each index in `range(count)`. Their shapes may differ."""
    return Mapped(body, [_Counter("Loop", positions(count, builder), 0, Balanced(count, 1))])


def _try_body(
    builder: Builder, count: Size, state: Sequence[Tensor], body: Body
) -> tuple[Axes, Step, set[Symbol]]:
    """The state's axes that may change, one iteration, and the symbols that belong to it."""
    varying: Axes = set()
    while True:
        with any_iteration(builder, count) as (region, index):
            for position, x in enumerate(state):
                shape = tuple(
                    builder.symbol("carried") if (position, dim) in varying else size
                    for dim, size in enumerate(x.sizes)
                )
                builder.parameter("carried", TensorType(shape, x.dtype))
            before = [Tensor(node, builder) for node in region.parameters]
            step = body(index, before)
            if [x.ndim for x in step.state] != [x.ndim for x in state]:
                raise TraceError("a loop's state changes its rank between iterations")
            changed = {
                (position, dim)
                for position, (old, new) in enumerate(zip(before, step.state, strict=True))
                for dim, size in enumerate(new.sizes)
                if not builder.facts.equal(old.sizes[dim], size)
            }
        if changed <= varying:
            return varying, step, region.symbols
        varying |= changed


def _survey(
    builder: Builder,
    count: Size,
    state: Sequence[Tensor],
    body: Body,
    varying: Axes,
    shapes: Sequence[Shape],
    inner: set[Symbol],
) -> tuple[Size, list[Shape]]:
    """Runs the loop for its length and the sizes of what it yields, which the stacks need first.

    Running twice takes linear time, where growing the stacks would take quadratic time.
    """
    open_axes = [
        (position, dim)
        for position, shape in enumerate(shapes)
        for dim, size in enumerate(shape)
        if variables_of(size) & inner
    ]

    def iteration(index: Symbol, carried: list[graph.Node]) -> Iteration:
        step = body(index, [Tensor(node, builder) for node in carried[: len(state)]])
        sizes = [index + 1, *(step.yielded[position].sizes[dim] for position, dim in open_axes)]
        tensors = [*step.state, *(as_tensor(size, builder) for size in sizes)]
        return Iteration([x.node for x in tensors], stop=step.stop)

    initial = [x.node for x in state] + [as_tensor(0, builder).node] * (1 + len(open_axes))
    measured = graph.loop(builder, count, initial, iteration, varying)[len(state) :]
    length, *sizes = (builder.read(node, "measured", signed=False) for node in measured)
    found = dict(zip(open_axes, sizes, strict=True))
    return sym.minimum(length, count), [
        tuple(found.get((position, dim), size) for dim, size in enumerate(shape))
        for position, shape in enumerate(shapes)
    ]
