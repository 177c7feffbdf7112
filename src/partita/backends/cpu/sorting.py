"""Sorting and top-k, by a heap of positions that lives in the result itself."""

from __future__ import annotations

from partita.backends.cpu.evaluation import Evaluator
from partita.backends.cpu.tasks import Effort, own_units
from partita.backends.cpu.values import Pointer, Value
from partita.dtypes import is_float
from partita.lower.terms import Sort


def effort(nest: Sort) -> Effort:
    return Effort(
        nest.loops.count * (4 * nest.along.extent + 100 * nest.ranks.extent), nest.loops.count
    )


def emit(evaluator: Evaluator, nest: Sort) -> None:
    loops = nest.loops.members
    if nest.ranks.extent == 0:
        return
    with evaluator.not_empty([*loops, nest.ranks.axis]):
        extents = [evaluator.extent(axis.extent) for axis in loops]
        with (
            own_units(evaluator.code, extents) as at,
            evaluator.at(dict(zip(loops, at, strict=True))),
        ):
            _Heap(evaluator, nest).sort()


class _Heap:
    """The positions that come first so far, with the one that comes last at the root."""

    def __init__(self, evaluator: Evaluator, nest: Sort) -> None:
        self._evaluator, self._nest, self._code = evaluator, nest, evaluator.code

    def sort(self) -> None:
        code, nest = self._code, self._nest
        count, root = self._evaluator.size(nest.ranks.extent), code.word(0)
        with code.loop(0, count) as rank:
            self._cell(rank).store(rank)
        with code.loop(0, count >> 1) as step:
            parent = (count >> 1) - 1 - step
            self._sink(parent, self._cell(parent).load(), count)
        with code.loop(count, self._evaluator.size(nest.along.extent)) as position:
            with code.when(self._precedes(position, self._cell(root).load())):
                self._sink(root, position, count)
        with code.loop(1, count) as step:
            last = count - step
            displaced = self._cell(last).load()
            self._cell(last).store(self._cell(root).load())
            self._sink(root, displaced, last)

    def _cell(self, rank: Value) -> Pointer:
        with self._evaluator.at({self._nest.ranks.axis: rank}):
            return self._evaluator.pointer(self._nest.target)

    def _key(self, position: Value) -> Value:
        with self._evaluator.at({self._nest.along.axis: position}):
            return self._evaluator.value(self._nest.key)

    def _precedes(self, first: Value, second: Value) -> Value:
        def is_less(x: Value, other: Value) -> Value:
            return (x < other) | ((other != other) & (x == x)) if is_float(x.dtype) else x < other

        low, high = self._key(first), self._key(second)
        low, high = (high, low) if self._nest.descending else (low, high)
        return is_less(low, high) | (~is_less(high, low) & (first < second))

    def _sink(self, start: Value, position: Value, count: Value) -> None:
        """Put `position` into the hole at `start`, or below it."""
        code, hole = self._code, self._code.variable(start)
        with code.forever() as settled:
            left = 2 * hole.value + 1
            code.jump_if(left >= count, settled)
            right = (left + 1).at_most(count - 1)
            first, second = self._cell(left).load(), self._cell(right).load()
            takes_right = self._precedes(first, second)
            child = takes_right.choose(second, first)
            code.jump_if(~self._precedes(position, child), settled)
            self._cell(hole.value).store(child)
            hole.value = takes_right.choose(right, left)
        self._cell(hole.value).store(position)
