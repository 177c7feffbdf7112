"""The schedule for a map with reductions along short rows, such as norms of a few features.

Finishing one row's reduction is a long chain of waits. So a vector's worth of rows go together:
their partial results are folded all at once, and what follows from those is computed across rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial

from partita.backends.cpu import elements
from partita.backends.cpu.code import ceil_divided
from partita.backends.cpu.evaluation import Evaluator
from partita.backends.cpu.tasks import own_units
from partita.backends.cpu.values import Pointer, Value
from partita.dtypes import FLOAT32
from partita.lower import terms
from partita.lower.nests import reads_along_itself, reductions
from partita.lower.terms import Dot, Load, Map, Reduction, Term, walk
from partita.ops.primitives import identity
from partita.sym import Axis

_LONGEST = 128
_FEW_ROWS = 3
MOST_ROWS = 16


@lru_cache(maxsize=256)
def row_axis(nest: Map) -> Axis | None:
    """The axis that counts the rows, if this schedule suits the nest."""
    loops, found = nest.loops.members, reductions(nest)
    if not found or any(isinstance(term, Dot) for term in walk(nest)):
        return None
    for depth in range(max(len(loops) - 2, 0), len(loops)):
        axis, outer = loops[depth], {*loops[: depth + 1]}
        if all(axis in one.axes and one.axes <= outer and _is_short(one, axis) for one in found):
            return axis
    return None


def _is_short(reduction: Reduction, axis: Axis) -> bool:
    count, loops = reduction.loops.count, reduction.loops.members
    is_small = len(loops) == 1 and isinstance(count, int) and 0 < count <= _LONGEST
    return is_small and reduction.dtype == FLOAT32 and reads_along_itself(reduction, axis)


def _folded(vectors: Sequence[Value], combine: Callable[[Value, Value], Value]) -> Value:
    """A vector whose lane i is all the lanes of `vectors[i]` combined."""
    lanes = len(vectors)
    while len(vectors) > 1:
        evens, odds = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [combine(a.shuffled(evens, b), a.shuffled(odds, b)) for a, b in pairs]
    return vectors[0]


class Schedule:
    def __init__(self, evaluator: Evaluator, nest: Map, axis: Axis) -> None:
        self._evaluator, self._code, self._nest, self._axis = evaluator, evaluator.code, nest, axis
        self._lanes, loops = self._code.target.lanes(FLOAT32), nest.loops.members
        self._outer, self._inner = loops[: loops.index(axis)], loops[loops.index(axis) + 1 :]
        self._kept: dict[terms.Value, Pointer] = {}  # A value for each row.

    def emit(self) -> None:
        evaluator, code, nest = self._evaluator, self._code, self._nest
        with evaluator.not_empty(nest.loops.members):
            rows = evaluator.size(self._axis.extent)
            outer = [evaluator.extent(a.extent) for a in self._outer]
            blocks = ceil_divided(rows, self._lanes)
            if not outer:  # As many for each task.
                blocks = ceil_divided(blocks, code.arguments[2]) * code.arguments[2]
            height = ceil_divided(rows, blocks)
            with (
                own_units(code, [*outer, blocks]) as at,
                evaluator.at(dict(zip(self._outer, at, strict=False))),
            ):
                self._first = at[-1] * height
                self._count = (rows - self._first).at_most(height).at_least(0)
                with code.either(rows > _FEW_ROWS) as (many, few):
                    with few, self._each_row():
                        self._store_row()
                    with many, evaluator.scope():
                        self._block()

    def _store_row(self) -> None:
        store = partial(self._evaluator.store_all, self._nest.stores)
        self._evaluator.nested(self._inner, self._nest.stores, store, self._lanes)

    def _block(self) -> None:
        for reduction in reductions(self._nest):
            self._keep_row_values(reduction.operand)
            self._reduce(reduction)
        if not self._inner:
            with self._all_rows():
                self._evaluator.store_all(self._nest.stores)
            return
        for store in self._nest.stores:
            self._keep_row_values(store.value)
        with self._each_row() as row:
            self._fetch(self._first + self._count + row)
            self._store_row()

    def _fetch(self, row: Value) -> None:
        """The processor does not foresee reads of a few features from each of many long rows."""
        loops = {*self._nest.loops.members}
        with self._evaluator.at({self._axis: row}):
            for load in walk(self._nest):
                if isinstance(load, Load) and self._axis in load.axes <= loops:
                    self._evaluator.fetch(load, *self._inner)

    @contextmanager
    def _each_row(self) -> Iterator[Value]:
        evaluator = self._evaluator
        with self._code.loop(0, self._count) as row, evaluator.at({self._axis: self._first + row}):
            evaluator.known.update({value: kept[row] for value, kept in self._kept.items()})
            yield row

    @contextmanager
    def _all_rows(self) -> Iterator[None]:
        with self._evaluator.across(self._axis, self._first, self._lanes, self._count):
            self._evaluator.known.update(
                {v: kept.load(self._lanes) for v, kept in self._kept.items()}
            )
            yield

    def _keep(self, value: terms.Value, vector: Value) -> None:
        self._kept[value] = self._code.array(FLOAT32, self._lanes)
        self._kept[value].store(vector.repeated(self._lanes))

    def _keep_row_values(self, root: terms.Value) -> None:
        """Computes the greatest terms of `root` that follow from reductions, one to a row."""
        own, seen = {*self._outer, self._axis}, set[Term]()

        def visit(term: Term) -> None:
            if term in seen or term in self._kept:
                return
            seen.add(term)
            if not (isinstance(term, terms.Value) and term.dtype == FLOAT32 and term.axes <= own):
                for child in term.children:
                    visit(child)
            elif any(part in self._kept for part in walk(term)):
                with self._all_rows():
                    self._keep(term, self._evaluator.value(term))

        visit(root)

    def _reduce(self, reduction: Reduction) -> None:
        code, lanes = self._code, self._lanes
        partials = code.array(FLOAT32, lanes * lanes)
        combine = partial(elements.apply, reduction.combine)
        with self._each_row() as row:
            (partials + row * lanes).store(self._evaluator.partial_reduction(reduction, lanes))
        with code.loop(self._count, lanes) as row:
            (partials + row * lanes).store(
                code.constant(identity(reduction.combine, FLOAT32), FLOAT32, lanes)
            )
        self._keep(
            reduction, _folded([(partials + n * lanes).load(lanes) for n in range(lanes)], combine)
        )
