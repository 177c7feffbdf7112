"""Proofs that a size is not negative. Sound but incomplete: False only means "not shown"."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from partita.sym.algebra import divide, linear_in
from partita.sym.expr import (
    Atom,
    Axis,
    Broadcast,
    Compare,
    Expr,
    Extremum,
    FloorDiv,
    Select,
    Size,
    Symbol,
    common_atoms,
)
from partita.sym.samples import Samples

Interval = tuple[float, float]
EVERYTHING: Interval = (-math.inf, math.inf)

# How many subgoals one question may try.
_EFFORT = 200


def _times(left: Interval, right: Interval) -> Interval:
    corners = [a * b if a and b else 0 for a in left for b in right]
    return min(corners), max(corners)


def _floor_quotient(dividend: float, divisor: float) -> float:
    return dividend if isinstance(dividend, float) else dividend // divisor


class Prover:
    """Reasons from constant ranges of atoms, and from sizes known not to be negative."""

    def __init__(
        self, ranges: Mapping[Atom, Interval], premises: Sequence[Expr], samples: Samples
    ) -> None:
        self._samples = samples
        self._ranges = ranges
        self._premises = premises
        self._intervals: dict[Expr, Interval] = {}
        self._verdicts: dict[Expr, bool] = {}
        self._effort = 0

    def interval(self, size: Size) -> Interval:
        if isinstance(size, int):
            return size, size
        if size not in self._intervals:
            if isinstance(size, Atom):
                own, given = self._atom_interval(size), self._ranges.get(size, EVERYTHING)
                self._intervals[size] = max(own[0], given[0]), min(own[1], given[1])
            else:
                self._intervals[size] = self._sum_interval(size)
        return self._intervals[size]

    def _sum_interval(self, size: Expr) -> Interval:
        low: float = 0
        high: float = 0
        for monomial, scale in size.terms.items():
            term: Interval = (scale, scale)
            for atom in monomial:
                term = _times(term, self.interval(atom))
            low, high = low + term[0], high + term[1]
        return low, high

    def _atom_interval(self, atom: Atom) -> Interval:
        match atom:
            case Symbol(signed=False):
                return 0, math.inf
            case Axis(_, extent):
                return 0, max(self.interval(extent)[1] - 1, 0)
            case FloorDiv(dividend, divisor):
                (low, high), least = self.interval(dividend), self.interval(divisor)[0]
                if isinstance(divisor, int):
                    return _floor_quotient(low, divisor), _floor_quotient(high, divisor)
                if least >= 0:
                    least = max(least, 1)
                    return min(_floor_quotient(low, least), 0), max(_floor_quotient(high, least), 0)
            case Extremum(kind, members):
                lows, highs = zip(*map(self.interval, members), strict=True)
                return (min(lows), min(highs)) if kind == "min" else (max(lows), max(highs))
            case Select() | Broadcast():
                lows, highs = zip(*map(self.interval, _alternatives(atom)), strict=True)
                return min(lows), max(highs)
        return EVERYTHING

    def non_negative(self, size: Size) -> bool:
        if isinstance(size, int):
            return size >= 0
        if size not in self._verdicts:
            self._effort = _EFFORT
            self._verdicts[size] = self._prove(size, ())
        return self._verdicts[size]

    def _prove(self, goal: Size, used: tuple[Expr, ...]) -> bool:
        low, high = self.interval(goal)
        if low >= 0 or high < 0 or self._effort <= 0:
            return low >= 0
        assert isinstance(goal, Expr)
        if self._samples.has_negative(goal):
            return False
        self._effort -= 1
        if self._prove_by_factors(goal, used):
            return True
        weakened = [pair for pair in self._less_premises(goal) if pair[0] not in used]
        return (
            any(self.interval(rest)[0] >= 0 for _, rest in weakened)
            or self._eliminate(goal, used)
            or (len(used) < 2 and any(self._prove(r, (*used, p)) for p, r in weakened))
        )

    def _prove_by_factors(self, goal: Expr, used: tuple[Expr, ...]) -> bool:
        """Counts of elements are products, which the normal form has multiplied out."""
        for atom in common_atoms(goal):
            if self.interval(atom)[0] >= 0:
                return self._prove(divide(goal, atom)[0], used)
        return False

    def _less_premises(self, goal: Expr) -> Iterator[tuple[Expr, Size]]:
        """The goal less a multiple of a premise, chosen so that one term cancels."""
        for premise in reversed(self._premises):
            for monomial, scale in premise.terms.items():
                wanted = goal.terms.get(monomial, 0)
                if monomial and wanted * scale > 0:
                    yield premise, _scaled(goal, abs(scale)) - premise * abs(wanted)
                    break

    def _eliminate(self, goal: Expr, used: tuple[Expr, ...]) -> bool:
        """Replace the outermost atom by the bound that is worst for the goal."""
        atom = max(
            (a.order[0], _splits_into_cases(a, scale), a.order, a)
            for monomial, scale in goal.terms.items()
            for a in monomial
        )[-1]
        if (line := linear_in(goal, atom)) is None:
            return False
        slope, rest = line

        def holds_at(value: Size) -> bool:
            return self._prove(slope * value + rest, used)

        if isinstance(atom, Select):
            return self._prove_cases(atom, slope, rest, used)
        if isinstance(atom, Broadcast):
            return all(map(holds_at, atom.members))
        rising = self._prove(slope, used)
        if not rising and not self._prove(-slope, used):
            return isinstance(atom, Extremum) and all(map(holds_at, atom.members))
        match atom:
            case Axis(_, extent):
                return holds_at(0 if rising else extent - 1)
            case Extremum(kind, members):
                if (any if rising == (kind == "max") else all)(map(holds_at, members)):
                    return True
            case FloorDiv(dividend, divisor) if self._prove(divisor, used):
                worst = dividend - (divisor - 1) if rising else dividend  # of divisor * atom
                multiple, inexact = divide(slope, divisor)
                if inexact == 0:
                    weaker = multiple * worst + rest
                else:
                    weaker = slope * worst + _scaled(rest, divisor)
                if self._prove(weaker, used):
                    return True
        bound = self.interval(atom)[0 if rising else 1]
        return isinstance(bound, int) and holds_at(bound)

    def _prove_cases(self, atom: Select, slope: Size, rest: Size, used: tuple[Expr, ...]) -> bool:
        tested = atom.condition
        given: tuple[Size, Size] = (0, 0)
        if isinstance(tested, Compare) and tested.relation == ">=":
            given = (tested.value, -tested.value - 1)
        for value, premise in zip(_alternatives(atom), given, strict=True):
            goal = slope * value + rest
            if not self._prove(goal, used) and (
                premise == 0 or not self._prove(goal - premise, used)
            ):
                return False
        return True


def _splits_into_cases(atom: Atom, scale: int) -> bool:
    """Such an atom goes first: the best bound for the others may differ from case to case."""
    return isinstance(atom, Extremum) and (atom.kind == "min") == (scale > 0)


def _alternatives(atom: Select | Broadcast) -> tuple[Size, ...]:
    return (atom.if_true, atom.if_false) if isinstance(atom, Select) else atom.members


def _scaled(size: Size, factor: Size) -> Size:
    """The largest size that is non-negative exactly when the integer `size` is."""
    return size * factor + factor - 1
