"""How the points of a nest are shared among programs, and among the lanes of each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

from partita import sym
from partita.backends.cuda import elements
from partita.backends.cuda.code import Lanes, Value
from partita.backends.cuda.evaluation import Evaluator, power_of_two
from partita.backends.cuda.scatters import Claimed, has_atomic
from partita.dtypes import computed_in
from partita.lower.hints import guess_count
from partita.lower.nests import is_contiguous, reads_along_itself, reductions, shared_depth
from partita.lower.terms import Load, Loops, Map, Nest, Running, Update, walk
from partita.sym import Axis, Size

_POINTS = 1024  # In one program: two 16-byte accesses of float32 for each thread.
_TILE = 32  # Neighbours in memory that fill a cache line.
_UNKNOWN_ROW = 256  # Columns, for a row whose length is dynamic.


@dataclass(frozen=True)
class Schedule:
    """Each program takes `rows` points of `outer`, and with a `tile`, that many points of `inner`.

    Without one it takes all of `inner`. Where that is None, its blocks have no columns.
    """

    name: str
    body: Callable[[Evaluator, Lanes | None], None]
    outer: Loops
    rows: int
    inner: Loops | None = None
    tile: int | None = None

    @property
    def programs(self) -> Size:
        inner = 1 if self.inner is None else self.inner.count
        across = sym.ceildiv(inner, self.tile) if self.tile else sym.minimum(inner, 1)
        return sym.ceildiv(self.outer.count, self.rows) * across

    def emit(self, evaluator: Evaluator, program: Value) -> None:
        code, columns = evaluator.code, None
        if self.inner and self.tile:
            across = code.emit(
                f"({{}} + {self.tile - 1}) // {self.tile}", evaluator.size(self.inner.count)
            )
            first = code.emit(f"{{}} % {{}} * {self.tile}", program, across)
            columns = evaluator.spread(self.inner, 1, self.tile, first)
            program = code.emit("{} // {}", program, across)
        first = code.emit(f"{{}} * {self.rows}", program)
        evaluator.rows = evaluator.spread(self.outer, 0, self.rows, first)
        self.body(evaluator, columns)


@lru_cache(maxsize=1024)
def schedule(nest: Nest) -> Schedule:
    match nest:
        case Map():
            return _map(nest)
        case Running(loops, along):
            last = loops.members[-1:]
            is_across = any(is_contiguous(nest.store.target, axis) for axis in last)
            rows = _rows(loops, [along], is_across)
            return Schedule("scan", partial(_scan, nest), loops, rows, along)
        case Update(loops, along) if has_atomic(nest):
            return _flat("scatter", partial(_atomic, nest), Loops(along.members + loops.members))
        case Update(loops):
            return _flat("scatter", partial(_in_order, nest), loops)
    assert isinstance(nest, Claimed)
    return _flat("scatter", partial(_if_claimed, nest), nest.loops)


def _at_most(lanes: int, loops: Loops) -> int:
    return min(lanes, power_of_two(loops.count)) if isinstance(loops.count, int) else lanes


def _flat(name: str, body: Callable[[Evaluator, Lanes | None], None], loops: Loops) -> Schedule:
    return Schedule(name, body, loops, _at_most(_POINTS, loops))


def _rows(outer: Loops, inners: list[Loops], is_across: bool) -> int:
    """Enough to fill a program, and a cache line if neighbours in memory lie across rows."""
    counts = (inner.count for inner in inners)
    widest = max(power_of_two(n) if isinstance(n, int) else _UNKNOWN_ROW for n in counts)
    return _at_most(max(_POINTS // widest, _TILE if is_across else 1), outer)


def _map(nest: Map) -> Schedule:
    axes, depth, found = nest.loops.members, shared_depth(nest), reductions(nest)
    outer, inner = Loops(axes[:depth]), Loops(axes[depth:])
    is_along = any(reads_along_itself(r, axis) for r in found for axis in outer.members[-1:])
    is_long = any(not isinstance(r.loops.count, int) or r.loops.count > _TILE for r in found)
    if inner.members or is_along or is_long:
        loads = [term for term in walk(*found) if isinstance(term, Load)]
        is_across = any(is_contiguous(load, a) for load in loads for a in outer.members[-1:])
        rows = _rows(outer, [inner, *(r.loops for r in found)], is_across and not is_along)
        return Schedule("reduce", partial(_store_rows, nest, inner), outer, rows, inner)
    if (turned := _turned_axis(nest)) is not None:
        outer, inner = Loops((*(a for a in axes[:-1] if a is not turned), turned)), Loops(axes[-1:])
        tile = _at_most(_TILE, inner)
        rows = _at_most(_POINTS // tile, outer)
        return Schedule("transpose", partial(_store, nest), outer, rows, inner, tile)
    return _flat("map", partial(_store, nest), nest.loops)


def _turned_axis(nest: Map) -> Axis | None:
    """An outer axis along which a read runs through memory, while the innermost axis jumps."""
    if len(nest.loops.members) < 2:
        return None
    *others, last = nest.loops.members
    loads = (t for t in walk(nest) if isinstance(t, Load) and last in t.axes and not t.lookups)
    jumping = [load for load in loads if not is_contiguous(load, last)]
    long = (axis for axis in others if guess_count(axis.extent) >= 8)
    return next((a for a in long if any(is_contiguous(load, a) for load in jumping)), None)


def _store(nest: Map, evaluator: Evaluator, columns: Lanes | None) -> None:
    values = [evaluator.value(store.value) for store in nest.stores]
    for store, value in zip(nest.stores, values, strict=True):
        evaluator.store(store.target, value, columns)


def _store_rows(nest: Map, inner: Loops, evaluator: Evaluator, _: Lanes | None) -> None:
    if not inner.members:
        return _store(nest, evaluator, None)
    with evaluator.sweep(inner, nest.stores) as columns:
        return _store(nest, evaluator, columns)


def _scan(nest: Running, evaluator: Evaluator, _: Lanes | None) -> None:
    code, store, combine = evaluator.code, nest.store, nest.combine
    nothing = evaluator.nothing(combine, store.value.dtype, nest.along.count, 1)
    before = evaluator.running(nothing, None)
    with evaluator.sweep(nest.along, [store]) as columns:
        block = evaluator.padded(store.value, nothing, columns)
        own = code.emit(f"tl.associative_scan({{}}, 1, {combine})", block)
        total = code.to(elements.apply(code, combine, before, own), computed_in(store.value.dtype))
        evaluator.store(store.target, total, columns)
        after = elements.apply(code, combine, before, evaluator.folded(combine, block))
        code.line(f"{before} = {after}")


def _atomic(nest: Update, evaluator: Evaluator, _: Lanes | None) -> None:
    assert nest.combine is not None
    how = f'tl.atomic_{nest.combine[:3]}({{}}, {{}}, {{}}, sem="relaxed")'
    evaluator.store(nest.store.target, evaluator.value(nest.store.value), how=how)


def _in_order(nest: Update, evaluator: Evaluator, _: Lanes | None) -> None:
    code, store = evaluator.code, nest.store
    with evaluator.one_by_one(nest.along, [store]):
        value = evaluator.value(store.value)
        if nest.combine is not None:
            value = elements.apply(code, nest.combine, evaluator.load(store.target), value)
        evaluator.store(store.target, value)
        code.line("tl.debug_barrier()")  # Another thread may read what this one has written.


def _if_claimed(nest: Claimed, evaluator: Evaluator, _: Lanes | None) -> None:
    value, holds = evaluator.value(nest.store.value), evaluator.value(nest.holds)
    evaluator.store(nest.store.target, value, only=holds)
