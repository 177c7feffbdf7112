"""Sorting and top-k, by a heap that lives in the result itself."""

from __future__ import annotations

import numpy as np

from partita.backends.cpu.evaluation import Evaluator
from partita.backends.cpu.tasks import Effort, own_units
from partita.backends.cpu.values import Pointer, Value
from partita.dtypes import INT64, is_float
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
            if nest.key.dtype.itemsize > 4:
                _Heap(evaluator, nest).sort()
                return
            with evaluator.code.either(evaluator.size(nest.along.extent) <= 2**32) as arms:
                for arm, kind in zip(arms, (_PackedHeap, _Heap), strict=True):
                    with arm, evaluator.scope():
                        kind(evaluator, nest).sort()


class _Heap:
    """Entries for the keys that come first so far, with the one that comes last at the root."""

    def __init__(self, evaluator: Evaluator, nest: Sort) -> None:
        self._evaluator, self._nest, self._code = evaluator, nest, evaluator.code

    def sort(self) -> None:
        code, nest = self._code, self._nest
        count, root = self._evaluator.size(nest.ranks.extent), code.word(0)
        with code.loop(0, count) as rank:
            self._cell(rank).store(self._entry(rank))
        with code.loop(0, count >> 1) as step:
            parent = (count >> 1) - 1 - step
            self._sink(parent, self._cell(parent).load(), count)
        with code.loop(count, self._evaluator.size(nest.along.extent)) as position:
            with code.when(self._precedes(entry := self._entry(position), self._cell(root).load())):
                self._sink(root, entry, count)
        with code.loop(0, count) as step:
            last = count - 1 - step
            displaced, greatest = self._cell(last).load(), self._cell(root).load()
            self._sink(root, displaced, last)
            self._cell(last).store(self._position(greatest))

    def _entry(self, position: Value) -> Value:
        return position

    def _position(self, entry: Value) -> Value:
        return entry

    def _cell(self, rank: Value) -> Pointer:
        with self._evaluator.at({self._nest.ranks.axis: rank}):
            return self._evaluator.pointer(self._nest.target)

    def _order(self, position: Value) -> Value:
        """An integer that rises along the wanted order. NaN is greatest, and -0 equals 0."""
        with self._evaluator.at({self._nest.along.axis: position}):
            key = self._evaluator.value(self._nest.key)
        if is_float(key.dtype):
            signed = np.dtype(f"int{8 * key.dtype.itemsize}")
            size = (key != key).choose(np.iinfo(signed).max, abs(key).bits_as(signed))
            key = (key < 0).choose(-size, size)
        return ~key if self._nest.descending else key

    def _precedes(self, first: Value, second: Value) -> Value:
        low, high = self._order(first), self._order(second)
        return (low < high) | ((low == high) & (first < second))

    def _sink(self, start: Value, entry: Value, count: Value) -> None:
        """Put `entry` into the hole at `start`, or below it."""
        code, hole = self._code, self._code.variable(start)
        with code.forever() as settled:
            left = 2 * hole.value + 1
            code.jump_if(left >= count, settled)
            right = (left + 1).at_most(count - 1)
            first, second = self._cell(left).load(), self._cell(right).load()
            takes_right = self._precedes(first, second)
            child = takes_right.choose(second, first)
            code.jump_if(~self._precedes(entry, child), settled)
            self._cell(hole.value).store(child)
            hole.value = takes_right.choose(right, left)
        self._cell(hole.value).store(entry)


class _PackedHeap(_Heap):
    """An entry holds its key above its position, so comparing two reads nothing."""

    def _entry(self, position: Value) -> Value:
        order = self._order(position)
        wide = order.to(INT64) - 2**31 if order.dtype.kind == "u" else order.to(INT64)
        return (wide << 32) | position

    def _position(self, entry: Value) -> Value:
        return entry & (2**32 - 1)

    def _precedes(self, first: Value, second: Value) -> Value:
        return first < second
