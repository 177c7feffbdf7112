"""If, Loop and Scan.

Each becomes a branch or a loop of the graph where its values are tensors of fixed ranks. Otherwise
the path that one call takes is translated, with guards that tell when another is needed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from partita import graph, limits, ops, sym
from partita.dtypes import BOOL, FLOAT32, INT64, DType
from partita.errors import Error, LimitError, TraceError, UnsupportedError
from partita.frontends.onnx.document import GraphDef, ValueType
from partita.frontends.onnx.elements import DTYPES
from partita.frontends.onnx.node import Node, translates
from partita.frontends.onnx.operators.looping import Step, for_each, repeat
from partita.frontends.onnx.values import Known, Value, tensor_of
from partita.ops.arguments import normal_dim
from partita.ops.cutting import joins
from partita.ops.cutting.cuts import unbind
from partita.ops.primitives import Narrow
from partita.ops.shapes import without_dims
from partita.ops.tensor import Tensor
from partita.sym import Condition, Size, say

_ENDLESS = 2**62


def _tensors(node: Node, values: Sequence[Value]) -> list[Tensor]:
    if not all(isinstance(value, Tensor | Known) for value in values):
        raise TraceError(f"{node.definition.operator} carries a sequence or an empty optional")
    return [tensor_of(value, node.builder) for value in values]


@translates("If")
def _if(node: Node) -> tuple[Value, ...]:
    builder, condition = node.builder, node.condition(node.inputs[0])

    def results(name: str) -> list[graph.Node]:
        return [x.node for x in _tensors(node, node.scope.call(node[name], []))]

    if not isinstance(condition, bool):
        try:
            sides = (partial(results, name) for name in ("then_branch", "else_branch"))
            return tuple(Tensor(n, builder) for n in graph.branch(builder, condition, *sides))
        except (UnsupportedError, LimitError):
            raise
        except Error:  # The branches differ in rank, or one does not fit these inputs' ranks.
            condition = builder.decide(condition)
    return tuple(node.scope.call(node["then_branch" if condition else "else_branch"], []))


@translates("Loop")
def _loop(node: Node) -> tuple[Value, ...]:
    builder, body, state = node.builder, node["body"], node.inputs[2:]
    count = builder.facts.simplify(sym.maximum(node.size("M", _ENDLESS), 0))
    if node.input("cond") is not None:
        count = builder.facts.simplify(sym.select(node.condition(node.input("cond")), count, 0))
    is_counted = node.input("cond") is None and node.input("M") is not None

    def run(index: Size, carried: Sequence[Value]) -> tuple[Condition, Any, Any]:
        scope = node.scope.within(index)
        counters = map(_as_declared, (index, True), (INT64, BOOL), body.inputs.values())
        going, *rest = scope.call(body, [*counters, *carried])
        stop = not is_counted and sym.negate(node.condition(going))
        return stop, rest[: len(state)], _tensors(node, rest[len(state) :])

    for without_unrolling in (_rolled, _mapped):
        with suppress(TraceError):
            return without_unrolling(node, count, run)
    rows: list[list[Tensor]] = []
    stop: Condition = False
    while builder.decide(sym.all_of(sym.lt(len(rows), count), sym.negate(stop))):
        if len(rows) >= limits.MAX_TRACED_PIECES:
            raise LimitError(
                f"a Loop that carries a sequence or changes a rank is unrolled, "
                f"for at most {limits.MAX_TRACED_PIECES:,} iterations"
            )
        stop, state, yielded = run(len(rows), state)
        rows.append(yielded)
    stacks = [joins.stack(list(column)) for column in zip(*rows, strict=True)]
    return (*state, *(stacks if rows else _empty_stacks(node, body, 1 + len(state))))


def _as_declared(element: Size, dtype: DType, declared: ValueType) -> Known:
    """A body may take the iteration's number and the condition as vectors of one element."""
    return Known.of([element] if declared.shape else element, dtype)


def _rolled(node: Node, count: Size, run: Callable[..., Any]) -> tuple[Value, ...]:
    """A loop of the graph. A sequence that only collects one tensor per iteration is a stack."""
    state = node.inputs[2:]
    collecting = [n for n in range(len(state)) if _only_collects(node, n)]
    others = [n for n in range(len(state)) if n not in collecting]

    def step(index: Size, carried: list[Tensor]) -> Step:
        given = dict(zip(others, carried, strict=True))
        stop, after, yielded = run(index, [given.get(n, []) for n in range(len(state))])
        items = [after[n][0] for n in collecting]
        return Step(_tensors(node, [after[n] for n in others]), [*items, *yielded], stop)

    first = _tensors(node, [state[n] for n in others])
    results = repeat(node.builder, count, first, step, provably_alike=len(collecting))
    last = dict(zip(others + collecting, results, strict=False))
    last.update({n: unbind(last[n]) for n in collecting})
    return (*(last[n] for n in range(len(state))), *results[len(state) :])


def _mapped(node: Node, count: Size, run: Callable[..., Any]) -> tuple[Value, ...]:
    """A loop that only collects tensors, of any shapes, is a map over the iterations' numbers."""
    sequences = range(len(node.inputs[2:]))
    if not sequences or not all(_only_collects(node, n) for n in sequences):
        raise TraceError("an iteration depends on the one before it")

    def item(position: int, index: Size) -> Tensor:
        stop, after, yielded = run(index, [[] for _ in sequences])
        if yielded or stop is not False:
            raise TraceError("the loop does more than collect")
        return tensor_of(after[position][0], node.builder)

    return tuple(for_each(node.builder, count, partial(item, n)) for n in sequences)


def _only_collects(node: Node, position: int) -> bool:
    """Whether a carried value is a sequence that starts empty and is only appended to."""
    body, first = node["body"], node.inputs[2 + position]
    if not isinstance(first, list) or first:
        return False
    before, outputs = list(body.inputs)[2 + position], [name for name, _ in body.outputs]
    after = outputs[1 + position]
    users = [user for user in body.nodes if before in user.reads or after in user.reads]
    found = [(user.title, user.reads[:1], len(user.reads), user.outputs) for user in users]
    is_private = before not in outputs and outputs.count(after) == 1
    return is_private and found == [("SequenceInsert", [before], 2, (after,))]


def _empty_stacks(node: Node, body: GraphDef, first: int) -> list[Tensor]:
    return [
        ops.zeros(
            0,
            *(size if isinstance(size, int) else 0 for size in declared.shape or ()),
            dtype=DTYPES.get(declared.element, FLOAT32),
            builder=node.builder,
        )
        for _, declared in body.outputs[first:]
    ]


@translates("Scan", note="From opset 9")
def _scan(node: Node) -> tuple[Tensor, ...]:
    if node.version < 9:
        node.refuse("of opset 8")
    builder, inputs = node.builder, _tensors(node, node.inputs)
    carried = len(inputs) - node["num_scan_inputs"]
    if not 0 <= carried < len(inputs):
        node.reject(f"cannot scan {node['num_scan_inputs']} of {len(inputs)} inputs")

    def layout(side: str, tensors: Sequence[Tensor]) -> Any:
        axes, backward = (
            node.get(f"scan_{side}_{name}") or [0] * len(tensors) for name in ("axes", "directions")
        )
        for x, axis, is_backward in zip(tensors, axes, backward, strict=True):
            yield x, normal_dim(axis, x.ndim, "Scan"), is_backward

    scanned = list(layout("input", inputs[carried:]))
    count, *others = (x.sizes[axis] for x, axis, _ in scanned)
    for other in others:
        builder.require(sym.eq(count, other), say("Scan got the lengths {} and {}", count, other))

    def step(index: Size, state: list[Tensor]) -> Step:
        items = [
            without_dims(x.apply(Narrow(axis, count - 1 - index if back else index, 1)), [axis])
            for x, axis, back in scanned
        ]
        results = _tensors(node, node.scope.within(index).call(node["body"], [*state, *items]))
        return Step(results[:carried], results[carried:])

    results = repeat(builder, count, inputs[:carried], step)
    stacks = layout("output", results[carried:])
    placed = (ops.movedim(ops.flip(x, 0) if back else x, 0, axis) for x, axis, back in stacks)
    return (*results[:carried], *placed)
