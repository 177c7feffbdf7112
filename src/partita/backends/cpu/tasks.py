"""How a nest's work is shared among tasks.

A nest's function is `part(words, task, tasks, thread)`. It cuts its work into units, and does those
that fall to `task`. Tasks run on any thread, in any order.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

from partita.backends.cpu.code import Code, Variable
from partita.backends.cpu.values import Value
from partita.sym import Size

WORDS = 4
NOTHING_KEPT = -1
"""The first word of each thread's workspace at the start of a launch."""


@dataclass(frozen=True)
class Effort:
    """Roughly the cycles that a nest takes, and the most tasks that could share it."""

    cycles: Size
    units: Size


class Odometer:
    """Counts through an index space in row-major order, dividing only to find where it starts."""

    def __init__(self, code: Code, extents: Sequence[Value | int], start: Value) -> None:
        self._code, self._extents = code, extents
        self._digits: list[Variable] = []
        for extent in reversed(extents[1:]):
            self._digits.insert(0, code.variable(start % extent))
            start = start // extent
        if extents:
            self._digits.insert(0, code.variable(start))

    @property
    def positions(self) -> list[Value]:
        return [digit.value for digit in self._digits]

    def advance(self) -> None:
        code, done = self._code, self._code.label()
        for place, digit in reversed(list(enumerate(self._digits))):
            digit.value += 1
            if place:
                code.jump_if(digit.value < self._extents[place], done)
                digit.value = 0
        code.place(done)


def product(code: Code, extents: Sequence[Value | int]) -> Value:
    return code.word(reduce(operator.mul, extents, 1))


@contextmanager
def own_units(code: Code, extents: Sequence[Value | int]) -> Iterator[list[Value]]:
    """Loops over this task's share of an index space that is not empty."""
    _, task, tasks, _ = code.arguments
    begin, end = code.variable(0), code.variable(product(code, extents))
    with code.when(tasks > 1):
        begin.value, end.value = end.value * task // tasks, end.value * (task + 1) // tasks
    odometer = Odometer(code, extents, begin.value)
    with code.loop(begin.value, end.value):
        yield odometer.positions
        odometer.advance()
