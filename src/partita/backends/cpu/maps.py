"""Schedules for nests without a matrix product's tile: maps, scans and scatters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import cast

from llvmlite import ir

from partita import sym
from partita.backends.cpu import elements, short_rows, transposing
from partita.backends.cpu.accesses import NEAR
from partita.backends.cpu.accumulators import Accumulator
from partita.backends.cpu.code import ceil_divided
from partita.backends.cpu.evaluation import Evaluator
from partita.backends.cpu.tasks import Effort, own_units
from partita.dtypes import FLOAT32, computed_in
from partita.lower import terms
from partita.lower.nests import (
    is_contiguous,
    linear,
    reads_along_itself,
    reductions,
    shared_depth,
)
from partita.lower.terms import (
    Dot,
    Load,
    Loops,
    Map,
    Nest,
    Reduction,
    Running,
    Term,
    Update,
    transform,
    walk,
)
from partita.ops.primitives import FUNCTIONS
from partita.sym import Axis, Size, substitute

_BLOCK = 2048
"""Elements of the innermost loop in one unit of work."""
_STREAMED_BYTES = 17 << 20
"""A map that reads and writes so much would push its own results out of the caches anyway."""


def _vector_axis(nest: Nest) -> Axis | None:
    if not nest.loops.members:
        return None
    last = nest.loops.members[-1]
    if isinstance(nest, Running | Update):
        return last if is_contiguous(nest.store.target, last) else None
    inner = (reduction for reduction in reductions(nest) if last in reduction.axes)
    return None if any(reads_along_itself(reduction, last) for reduction in inner) else last


def _block(nest: Nest) -> int:
    """Fewer elements make a unit where each of them is a loop of its own."""
    has_inner_loops = not isinstance(nest, Map) or reductions(nest)
    return 64 if has_inner_loops else _BLOCK


def _lanes_for(evaluator: Evaluator, nest: Nest) -> int:
    """Two registers' worth, so that one chain of instructions fills the other's waits."""
    lanes = evaluator.code.target.lanes(FLOAT32)
    is_wide = any(
        isinstance(t, terms.Value) and t.dtype.itemsize == 8 and nest.loops.members[-1] in t.axes
        for t in walk(nest)
    )
    return lanes if is_wide else 2 * lanes


def each_point(
    evaluator: Evaluator, nest: Nest, roots: Sequence[Term], body: Callable[[], None]
) -> None:
    """Run `body` at this task's share of the nest's points, in vectors where that pays."""
    code, loops = evaluator.code, nest.loops.members
    vector, depth = _vector_axis(nest), shared_depth(nest)
    lanes = 1 if vector is None else _lanes_for(evaluator, nest)
    is_blocked = vector is not None and depth == len(loops)
    if is_blocked and isinstance(loops[-1].extent, int) and loops[-1].extent <= _block(nest):
        is_blocked, depth = False, depth - 1
    shared = loops[: depth - is_blocked]
    extents = [evaluator.extent(axis.extent) for axis in shared]
    with evaluator.not_empty(loops):
        evaluator.hoist(roots, loops)
        if is_blocked:
            length, block = evaluator.size(loops[-1].extent), _block(nest)
            extents.append(ceil_divided(length, block))
        with own_units(code, extents) as at, evaluator.at(dict(zip(shared, at, strict=False))):
            if is_blocked:
                evaluator.hoist(roots, loops[-1:])
                start = at[-1] * block
                evaluator.sweep(loops[-1], start, (length - start).at_most(block), lanes, body)
            else:
                evaluator.nested(loops[depth:], roots, body, lanes)


@lru_cache(maxsize=1024)
def unrolled(nest: Nest) -> Nest:
    """A map without an innermost loop that is too short for a vector, if the next one suits."""
    if not isinstance(nest, Map) or len(nest.loops.members) < 2 or reductions(nest):
        return nest
    *others, last = nest.loops.members
    if last.extent not in range(NEAR + 1):
        return nest
    stores = (
        transform(store, partial(substitute, values={last: position}))
        for position in range(cast(int, last.extent))
        for store in nest.stores
    )
    flat = Map(Loops(tuple(others)), tuple(stores))
    crossing = transposing.crossing(flat)
    loads = (
        t for t in walk(flat) if isinstance(t, Load) and not (crossing and t in crossing.values)
    )
    lines = (linear(load, others[-1]) for load in loads)
    return flat if all(line and line[0] in range(NEAR + 1) for line in lines) else nest


def emit_map(evaluator: Evaluator, nest: Map) -> None:
    code = evaluator.code
    if (crossing := transposing.crossing(nest)) is not None:
        return transposing.emit(evaluator, nest, crossing)
    if (axis := short_rows.row_axis(nest)) is not None:
        return short_rows.Schedule(evaluator, nest, axis).emit()
    touched = (t for t in walk(nest) if isinstance(t, Load) and t.axes >= {*nest.loops.members})
    traffic = nest.loops.count * sum(load.dtype.itemsize for load in touched)
    if code.target.is_x86 and not (isinstance(traffic, int) and traffic < _STREAMED_BYTES):
        evaluator.streams = evaluator.size(traffic) >= _STREAMED_BYTES
    each_point(evaluator, nest, nest.stores, lambda: evaluator.store_all(nest.stores))
    if evaluator.streams is not None:
        with code.when(evaluator.streams):  # Or another thread might read before they land.
            code.call_typed("llvm.x86.sse.sfence", ir.VoidType(), [])
    evaluator.streams = None
    return None


def emit_running(evaluator: Evaluator, nest: Running) -> None:
    store, dtype = nest.store, nest.store.value.dtype

    def scan() -> None:
        lanes = evaluator.lanes.count if evaluator.lanes else 1
        total = Accumulator(evaluator.code, nest.combine, dtype, nest.along.count, lanes)

        def step() -> None:
            total.take(evaluator.value(store.value).to(total.dtype))
            evaluator.store(store.target, total.value.to(computed_in(dtype)))

        evaluator.nested(nest.along.members, [store], step)

    if nest.along.count != 0:
        with evaluator.not_empty(nest.along.members):
            each_point(evaluator, nest, [store], scan)


def emit_update(evaluator: Evaluator, nest: Update) -> None:
    store = nest.store

    def update() -> None:
        value = evaluator.value(store.value)
        if nest.combine is not None:
            value = elements.apply(nest.combine, evaluator.value(store.target), value)
        evaluator.store(store.target, value)

    if nest.along.count != 0:
        in_order = partial(evaluator.nested, nest.along.members, [store], update)
        with evaluator.not_empty(nest.along.members):
            each_point(evaluator, nest, [store], in_order)


def _instructions(root: Term) -> Size:
    """For one point of the loops around `root`, leaving out its reductions."""
    seen: set[Term] = set()

    def cost(term: Term) -> int:
        if term in seen or isinstance(term, Reduction | Dot):
            return 0
        seen.add(term)
        own = FUNCTIONS[term.function].cost if isinstance(term, terms.Apply) else 0
        return own + 4 * isinstance(term, Load) + sum(map(cost, term.children))

    return cost(root)


def effort(nest: Nest) -> Effort:
    vector = _vector_axis(nest)
    along = nest.along.count if isinstance(nest, Running | Update) else 1
    # In lanes of instructions, of which a cycle does about 32.
    cost = nest.loops.count * along * _instructions(nest) * (1 if vector is not None else 8)
    for reduction in reductions(nest):
        times = sym.product(axis.extent for axis in reduction.axes)
        cost += times * (reduction.loops.count * _instructions(reduction.operand) + 256)
    return Effort(cost // 32, _units(nest))


def _units(nest: Nest) -> Size:
    if isinstance(nest, Map) and (crossing := transposing.crossing(nest)) is not None:
        return crossing.units(nest)
    loops, depth = nest.loops.members, shared_depth(nest)
    extents = [axis.extent for axis in loops[:depth]]
    if isinstance(nest, Map) and short_rows.row_axis(nest) is not None:
        extents[-1] = sym.ceildiv(extents[-1], short_rows.MOST_ROWS)
    elif _vector_axis(nest) is not None and depth == len(loops):
        extents[-1] = sym.ceildiv(extents[-1], _block(nest))
    return sym.product(extents)
