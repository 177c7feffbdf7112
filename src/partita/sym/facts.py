"""What is known about the symbols at one point of a program."""

from __future__ import annotations

import math
from typing import Any, overload

from partita.sym.algebra import (
    compare,
    divide,
    eq,
    extremum,
    floordiv,
    ge,
    le,
    ne,
    negate,
    rebuild,
)
from partita.sym.expr import (
    Atom,
    Axis,
    Broadcast,
    Compare,
    Condition,
    Expr,
    Extremum,
    FloorDiv,
    Junction,
    Predicate,
    Shape,
    Size,
    Symbol,
    Symbolic,
    common_atoms,
    from_terms,
    parts_of,
    product,
    terms_of,
    total,
    variables_of,
)
from partita.sym.prover import EVERYTHING, Interval, Prover
from partita.sym.samples import Samples


class Facts:
    """A scope of assumptions. What it cannot prove is unknown, never false."""

    def __init__(self) -> None:
        self._ranges: dict[Atom, Interval] = {}
        self._premises: list[Expr] = []
        self._known: dict[Predicate, None] = {}
        self._replacements: dict[Atom, Size] = {}
        self._quotients: dict[Atom, FloorDiv] = {}  # n -> n // k, where k divides n
        self._samples = Samples()
        self._forget_conclusions()

    def _forget_conclusions(self) -> None:
        self._prover = Prover(self._ranges, self._premises, self._samples)
        self._simplified: dict[Symbolic, Any] = {}

    def given(self, *conditions: Condition) -> Facts:
        """An inner scope: what it learns does not reach this one."""
        inner = Facts()
        inner._ranges.update(self._ranges)
        inner._premises.extend(self._premises)
        inner._known.update(self._known)
        inner._replacements.update(self._replacements)
        inner._quotients.update(self._quotients)
        inner._samples = self._samples
        inner._forget_conclusions()
        for condition in conditions:
            inner.assume(condition)
        return inner

    def proves(self, condition: Condition) -> bool:
        return self.simplify(condition) is True

    def refutes(self, condition: Condition) -> bool:
        return self.simplify(condition) is False

    def equal(self, left: Size, right: Size) -> bool:
        return left == right or self.proves(eq(left, right))

    def same_shape(self, left: Shape, right: Shape) -> bool:
        return len(left) == len(right) and all(map(self.equal, left, right))

    def interval(self, size: Size) -> Interval:
        return self._prover.interval(self.simplify(size))

    def shape(self, shape: Shape) -> Shape:
        return tuple(map(self.simplify, shape))

    @overload
    def simplify(self, value: bool | Predicate) -> Condition: ...  # type: ignore[overload-overlap]
    @overload
    def simplify(self, value: Size) -> Size: ...
    def simplify(self, value: Any) -> Any:
        if not isinstance(value, Symbolic):
            return value
        if (result := self._simplified.get(value)) is None:
            result = self._simplified[value] = self._simplify(value)
        return result

    def _simplify(self, value: Symbolic) -> Any:
        if value in self._known:
            return True
        if value in self._replacements:
            return self.simplify(self._replacements[value])
        rebuilt = rebuild(value, self.simplify)
        if rebuilt is not value:
            return self.simplify(rebuilt)
        match value:
            case Predicate():
                return self._decide(value)
            case Axis(_, extent):
                return 0 if extent == 1 else value
            case Atom() if (span := self._prover.interval(value))[0] == span[1]:
                return span[0]
            case FloorDiv():
                return self._simplify_quotient(value)
            case Extremum():
                return self._drop_dominated(value)
            case Broadcast(members):
                return next((size for size in members if self.proves(ne(size, 1))), value)
        return value

    def _non_negative(self, size: Size) -> bool:
        return self._prover.non_negative(size) or (
            bool(self._quotients) and self._prover.non_negative(self._as_multiples(size))
        )

    def _as_multiples(self, size: Size) -> Size:
        """`size` with each n that k is known to divide written as `k * (n // k)`."""

        def expand(atom: Atom) -> Size:
            quotient = self._quotients.get(atom)
            return atom if quotient is None else quotient * quotient.divisor

        return total(product(map(expand, atoms)) * scale for atoms, scale in terms_of(size).items())

    def _decide(self, condition: Predicate) -> Condition:
        if negate(condition) in self._known:
            return False
        if not isinstance(condition, Compare):
            return condition
        value = condition.value
        for factor in common_atoms(value):
            if self._prover.interval(factor)[0] >= 1:
                return self.simplify(compare(condition.relation, divide(value, factor)[0]))
        if self._non_negative(-value - 1):
            return condition.relation == "!="
        if condition.relation == ">=":
            return self._non_negative(value) or condition
        if self._non_negative(value - 1):
            return condition.relation == "!="
        if self._non_negative(value) and self._non_negative(-value):
            return condition.relation == "=="
        return condition

    def _simplify_quotient(self, atom: FloorDiv) -> Size:
        dividend, divisor = atom.dividend, atom.divisor
        if self._quotients and atom not in self._quotients.values():
            whole, rest = divide(self._as_multiples(dividend), divisor)
            if isinstance(rest, int):
                return whole + floordiv(rest, divisor)
        for whole in (0, -1):
            if self._is_below(dividend - whole * divisor, divisor):
                return whole
        # (f*x + y) // (f*g) is x // g when y is in range(f).
        for factor in _shared_factors(dividend, divisor):
            upper, lower = divide(dividend, factor)
            remaining = floordiv(divisor, factor)
            if self._is_below(lower, factor) and self._non_negative(remaining):
                return self.simplify(floordiv(upper, remaining))
        return atom

    def _is_below(self, size: Size, limit: Size) -> bool:
        return self._non_negative(size) and self._non_negative(limit - 1 - size)

    def _drop_dominated(self, atom: Extremum) -> Size:
        sign = 1 if atom.kind == "min" else -1
        kept = list(atom.members)
        for member in reversed(atom.members):
            if any(
                self._non_negative((member - other) * sign) for other in kept if other != member
            ):
                kept.remove(member)
        return extremum(atom.kind, kept)

    def assume(self, condition: Condition) -> None:
        condition = self.simplify(condition)
        match condition:
            case bool():
                return
            case Junction("and", members):
                for member in members:
                    self.assume(member)
            case Compare("==", value):
                if self._solve(value):
                    return
                self._learn_bound(value)
                self._learn_bound(-value)
            case Compare(">=", value):
                self._learn_bound(value)
            case Compare("!=", value):
                for signed in (value, -value):
                    if self._non_negative(signed):
                        self._learn_bound(signed - 1)
        self._known[condition] = None
        self._forget_conclusions()

    def _learn_bound(self, size: Size) -> None:
        """Record that `size` is not negative."""
        condition = compare(">=", size)
        if not isinstance(condition, Compare):
            return
        self._samples = self._samples.where_not_negative(condition.value)
        offset = condition.value.terms.get((), 0)
        rising = condition.value - offset
        atom = rising if isinstance(rising, Atom) else -rising
        if not isinstance(atom, Atom):
            self._premises.append(condition.value)
            return
        low, high = self._ranges.get(atom, EVERYTHING)
        is_lower = atom is rising
        self._ranges[atom] = (max(low, -offset), high) if is_lower else (low, min(high, offset))
        if isinstance(atom, FloorDiv) and isinstance(step := atom.divisor, int):
            self._learn_bound(
                atom.dividend + offset * step
                if is_lower
                else (offset + 1) * step - 1 - atom.dividend
            )

    def _solve(self, zero: Expr) -> bool:
        """Use `zero == 0` to get rid of one atom, if it can be solved for one."""
        newest = _last_bound(zero)
        alone = [atoms[0] for atoms, scale in zero.terms.items() if len(atoms) == 1 == abs(scale)]
        for atom in sorted(alone, key=lambda atom: atom.order, reverse=True):
            solution = atom - zero * zero.terms[atom,]
            if atom not in parts_of(solution) and _last_bound(atom) == newest:
                self._replace(atom, solution)
                return True
            for part in parts_of(solution):
                if isinstance(part, FloorDiv) and isinstance(part.divisor, int):
                    if part.dividend is atom and solution == part * part.divisor:
                        self._quotients.setdefault(atom, part)
        return False

    def _replace(self, atom: Atom, solution: Size) -> None:
        low, high = self._prover.interval(atom)
        stale = [known for known in self._known if atom in parts_of(known)]
        for known in stale:
            del self._known[known]
        self._premises[:] = [size for size in self._premises if atom not in parts_of(size)]
        self._quotients = {n: q for n, q in self._quotients.items() if atom not in parts_of(q)}
        self._replacements[atom] = solution
        self._forget_conclusions()
        if isinstance(low, int):
            self.assume(ge(solution, low))
        if isinstance(high, int):
            self.assume(le(solution, high))
        for known in stale:
            self.assume(known)


def _last_bound(size: Size) -> float:
    """When the value becomes known. A size is never restated in terms of a later variable."""
    times = (v.serial if isinstance(v, Symbol) else math.inf for v in variables_of(size))
    return max(times, default=-1)


def _shared_factors(dividend: Size, divisor: Size) -> list[Size]:
    """Proper factors of a one-term divisor that also divide a term of the dividend."""
    if len(terms_of(divisor)) != 1:
        return []
    ((atoms, scale),) = terms_of(divisor).items()
    factors = (
        from_terms({tuple(a for a in dict.fromkeys(atoms) if a in term): math.gcd(scale, weight)})
        for term, weight in terms_of(dividend).items()
    )
    return [factor for factor in dict.fromkeys(factors) if factor not in (1, divisor)]
