"""Building loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from partita.dtypes import BOOL
from partita.errors import DTypeError, ShapeError
from partita.graph.builder import Builder
from partita.graph.ir import Node, TensorType
from partita.graph.prune import prune
from partita.graph.structure import Branch, Join, Loop, Result
from partita.sym import Condition, Shape, Size, Symbol, eq, le, lt, negate, say, variables_of

_NO_VALUE = TensorType((0,), BOOL)  # Of a loop or a branch itself; `Result` nodes have its values.


@dataclass(frozen=True)
class Part:
    """One iteration's share of a result that has `shape` once all are joined along `dim`."""

    node: Node
    dim: int
    shape: Shape


@dataclass(frozen=True)
class Iteration:
    carried: Sequence[Node] = ()
    parts: Sequence[Part] = ()
    stop: Condition = False


def loop(
    builder: Builder,
    count: Size,
    initial: Sequence[Node],
    body: Callable[[Symbol, list[Node]], Iteration],
    varying: Collection[tuple[int, int]] = (),
) -> list[Node]:
    """The last carried values, then the joined parts. `body` is traced once.

    `varying` names the axes that may change, each as (position in `initial`, dim).
    """
    changing = {axis: builder.symbol("carried") for axis in sorted(varying)}
    with builder.region() as region:
        index = builder.symbol("i")
        region.facts.assume(lt(index, count))
        for position, node in enumerate(initial):
            shape = tuple(changing.get((position, d), size) for d, size in enumerate(node.shape))
            builder.parameter(f"carried{position}", TensorType(shape, node.dtype))
        step = body(index, list(region.parameters))
        _require_same_kinds(region.parameters, step.carried, "a loop's carried values")
        for before, after in zip(region.parameters, step.carried, strict=True):
            message = say("a loop's state changed shape from {} to {}", before.shape, after.shape)
            for old, new in zip(before.shape, after.shape, strict=True):
                if old not in changing.values():
                    builder.require(eq(old, new), message)
        joins = tuple(
            _join(builder, part, {*region.symbols, *changing.values()}) for part in step.parts
        )
        graph = prune(region.graph([*step.carried, *(part.node for part in step.parts)]), step.stop)
    op = Loop(builder.facts.simplify(count), index, graph, joins, (*changing.values(),), step.stop)
    for join in joins:
        builder.require_shape(join.shape, "a loop")
    results = _results(builder, op, initial)
    for join in joins:
        length = join.shape[join.dim]
        builder.require(
            eq(join.filled, length),
            say("a loop's pieces should add up to {}, but gave {}", length, join.filled),
        )
    return results


def _join(builder: Builder, part: Part, inner: set[Symbol]) -> Join:
    own = part.node.shape
    if variables_of(*part.shape) & inner or not 0 <= part.dim < len(own) == len(part.shape):
        raise ShapeError(f"pieces of shape {own} cannot be joined into {part.shape}")
    filled = builder.symbol("filled")
    message = say("a piece of shape {} does not fit in the joined shape {}", own, part.shape)
    for dim, (size, whole) in enumerate(zip(own, part.shape, strict=True)):
        builder.require(le(filled + size, whole) if dim == part.dim else eq(size, whole), message)
    return Join(part.dim, part.shape, filled)


def branch(
    builder: Builder,
    condition: Condition,
    if_true: Callable[[], Sequence[Node]],
    if_false: Callable[[], Sequence[Node]],
) -> list[Node]:
    """The results of the body that `condition` picks. They may differ in sizes, not in rank."""
    condition = builder.facts.simplify(condition)
    if isinstance(condition, bool):
        return list(if_true() if condition else if_false())
    with builder.region(condition) as taken:
        first = prune(taken.graph(if_true()))
    with builder.region(negate(condition)) as other:
        second = prune(other.graph(if_false()))
    _require_same_kinds(first.results, second.results, "the results of two branches")
    inner = taken.symbols | other.symbols
    varying: list[Symbol] = []

    def common(left: Size, right: Size) -> Size:
        for size in (left, right):
            if not variables_of(size) & inner:
                if taken.facts.equal(size, left) and other.facts.equal(size, right):
                    return size
        varying.append(builder.symbol("chosen"))
        return varying[-1]

    types = tuple(
        TensorType(tuple(map(common, left.shape, right.shape)), left.dtype)
        for left, right in zip(first.results, second.results, strict=True)
    )
    return _results(builder, Branch(condition, first, second, types, tuple(varying)), ())


def _results(builder: Builder, op: Loop | Branch, operands: Sequence[Node]) -> list[Node]:
    node = builder.append(op, operands, _NO_VALUE)
    return [builder.append(Result(i), (node,), type) for i, type in enumerate(op.result_types)]


def _require_same_kinds(first: Sequence[Node], second: Sequence[Node], subject: str) -> None:
    types = " and ".join(f"({', '.join(str(n.type) for n in nodes)})" for nodes in (first, second))
    if [len(node.shape) for node in first] != [len(node.shape) for node in second]:
        raise ShapeError(f"{subject} must agree in number and rank, but are {types}")
    if [node.dtype for node in first] != [node.dtype for node in second]:
        raise DTypeError(f"{subject} must agree in dtype, but are {types}")
