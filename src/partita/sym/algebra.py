"""Constructors that normalise as far as they can without knowing anything about the symbols."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, cast, overload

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
    Monomial,
    Predicate,
    Select,
    Size,
    Sum,
    Symbolic,
    Variable,
    are_ints,
    by_order,
    from_terms,
    product,
    terms_of,
    total,
    variables_of,
)

RELATIONS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    remaining = list(monomial)
    for factor in factors:
        if factor not in remaining:
            return None
        remaining.remove(factor)
    return tuple(remaining)


def divide(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    """Polynomial division: `(q, r)` with `dividend == q * divisor + r`, taking whole terms only."""
    lead, scale = next(iter(terms_of(divisor).items()))
    quotient: Size = 0
    while True:
        step = from_terms(
            {
                rest: coefficient // scale
                for monomial, coefficient in terms_of(dividend).items()
                if coefficient % scale == 0 and (rest := _without(monomial, lead)) is not None
            }
        )
        if step == 0:
            return quotient, dividend
        quotient, dividend = quotient + step, dividend - step * divisor


def linear_in(size: Size, atom: Atom) -> tuple[Size, Size] | None:
    """`(slope, rest)` with `size == slope * atom + rest`, if neither depends on `atom`."""
    slope, rest = divide(size, atom)
    if isinstance(atom, Variable):
        return None if atom in variables_of(slope, rest) else (slope, rest)
    return None if any(atom in monomial for monomial in terms_of(slope)) else (slope, rest)


def floordiv(dividend: Size, divisor: Size) -> Size:
    if divisor == 0:
        return 0
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor
    if isinstance(divisor, int) and divisor < 0:
        return floordiv(-dividend, -divisor)
    whole, rest = divide(dividend, divisor)
    if isinstance(divisor, int):
        return whole + _floordiv_by_constant(rest, divisor)
    return whole if rest == 0 else whole + FloorDiv(rest, divisor)


def _floordiv_by_constant(dividend: Size, divisor: int) -> Size:
    if isinstance(dividend, int):
        return dividend // divisor
    terms = dict(dividend.terms)
    whole, offset = divmod(terms.pop((), 0), divisor)
    common = math.gcd(divisor, *terms.values())
    varying = from_terms({monomial: value // common for monomial, value in terms.items()})
    offset, divisor = offset // common, divisor // common
    if isinstance(varying, FloorDiv) and isinstance(varying.divisor, int):
        return whole + (varying.dividend + offset * varying.divisor) // (varying.divisor * divisor)
    for half, *_ in terms:  # Rounding n / 2 up gives n - n // 2, as below. That folds as well.
        if isinstance(half, FloorDiv) and half.divisor == 2 and varying == half.dividend - half:
            return whole + (half.dividend + 1 + 2 * offset) // (2 * divisor)
    if (offset, divisor) == (1, 2):  # The two halves of a number add up to it.
        return whole + varying - varying // 2
    return whole + FloorDiv(varying + offset, divisor)


def ceildiv(dividend: Size, divisor: Size) -> Size:
    """Division that rounds up, for a positive divisor."""
    return floordiv(dividend + divisor - 1, divisor)


def extremum(kind: Literal["min", "max"], sizes: Iterable[Size]) -> Size:
    pick, sizes = min if kind == "min" else max, tuple(sizes)
    if are_ints(sizes):
        return pick(sizes)
    offsets: dict[Size, int] = {}
    for size in sizes:
        nested = size.members if isinstance(size, Extremum) and size.kind == kind else (size,)
        for member in nested:
            offset = terms_of(member).get((), 0)
            offsets[member - offset] = pick(offset, offsets.get(member - offset, offset))
    members = sorted((base + offset for base, offset in offsets.items()), key=by_order)
    return members[0] if len(members) == 1 else Extremum(kind, tuple(members))


def minimum(*sizes: Size) -> Size:
    return extremum("min", sizes)


def maximum(*sizes: Size) -> Size:
    return extremum("max", sizes)


def clamp(size: Size, low: Size, high: Size) -> Size:
    return minimum(maximum(size, low), high)


def select(condition: Condition, if_true: Size, if_false: Size) -> Size:
    if isinstance(condition, bool):
        return if_true if condition else if_false
    return if_true if if_true == if_false else Select(condition, if_true, if_false)


def broadcast(*sizes: Size) -> Size:
    """The size that axes broadcast to, given that each of them is 1 or that size."""
    members: set[Size] = set()
    for size in sizes:
        members.update(size.members if isinstance(size, Broadcast) else (size,))
    ordered = sorted(members - {1}, key=by_order) or [1]
    settled = len(ordered) == 1 or isinstance(ordered[0], int)
    return ordered[0] if settled else Broadcast(tuple(ordered))


def compare(relation: Literal[">=", "==", "!="], value: Size) -> Condition:
    if isinstance(value, int):
        return bool(RELATIONS[relation](value, 0))
    terms = dict(value.terms)
    offset = terms.pop((), 0)
    common = math.gcd(*terms.values())
    if relation != ">=":
        if offset % common:
            return relation == "!="
        common *= 1 if next(iter(terms.values())) > 0 else -1
    reduced = from_terms({monomial: scale // common for monomial, scale in terms.items()})
    return Compare(relation, cast(Expr, reduced + offset // common))


def eq(left: Size, right: Size) -> Condition:
    return compare("==", left - right)


def ne(left: Size, right: Size) -> Condition:
    return compare("!=", left - right)


def ge(left: Size, right: Size) -> Condition:
    return compare(">=", left - right)


def le(left: Size, right: Size) -> Condition:
    return ge(right, left)


def gt(left: Size, right: Size) -> Condition:
    return ge(left, right + 1)


def lt(left: Size, right: Size) -> Condition:
    return gt(right, left)


def divides(divisor: Size, size: Size) -> Condition:
    return eq(size, divisor * floordiv(size, divisor))


def junction(kind: Literal["and", "or"], conditions: Iterable[Condition]) -> Condition:
    decisive = kind == "or"
    members: set[Predicate] = set()
    for condition in conditions:
        if isinstance(condition, Junction) and condition.kind == kind:
            members.update(condition.members)
        elif isinstance(condition, Predicate):
            members.add(condition)
        elif condition == decisive:
            return decisive
    if len(members) > 1:
        return Junction(kind, tuple(sorted(members, key=by_order)))
    return members.pop() if members else not decisive


def all_of(*conditions: Condition) -> Condition:
    return junction("and", conditions)


def any_of(*conditions: Condition) -> Condition:
    return junction("or", conditions)


def negate(condition: Condition) -> Condition:
    match condition:
        case Compare(">=", value):
            return lt(value, 0)
        case Compare(relation, value):
            return Compare("!=" if relation == "==" else "==", value)
        case Junction(kind, members):
            return junction("or" if kind == "and" else "and", map(negate, members))
    return not condition


def rebuild(value: Symbolic, change: Callable[[Any], Any]) -> Any:
    """`value` made again, and so normalised, from `change` of each of its direct parts."""
    match value:
        case Sum(items):
            changed = {atom: change(atom) for monomial, _ in items for atom in monomial}
            if all(old is new for old, new in changed.items()):
                return value
            return total(product(changed[a] for a in monomial) * scale for monomial, scale in items)
        case Axis(name, extent):
            return Axis(name, change(extent))
        case FloorDiv(dividend, divisor):
            return floordiv(change(dividend), change(divisor))
        case Extremum(kind, members):
            return extremum(kind, map(change, members))
        case Select(condition, if_true, if_false):
            return select(change(condition), change(if_true), change(if_false))
        case Broadcast(members):
            return broadcast(*map(change, members))
        case Compare(relation, operand):
            return compare(relation, change(operand))
        case Junction(kind, conditions):
            return junction(kind, map(change, conditions))
    return value


@overload
def substitute(value: bool | Predicate, values: Mapping[Any, Size]) -> Condition: ...  # type: ignore[overload-overlap]
@overload
def substitute(value: Size, values: Mapping[Any, Size]) -> Size: ...
def substitute(value: Any, values: Mapping[Any, Size]) -> Any:
    """`value` with some of its variables replaced, all at once, in the extents of axes too."""
    done: dict[Symbolic, Any] = {}

    def visit(part: Any) -> Any:
        if not isinstance(part, Symbolic) or not any(
            v in values or isinstance(v, Axis) for v in part.variables
        ):
            return part
        if part not in done:
            done[part] = values[part] if part in values else rebuild(part, visit)
        return done[part]

    return visit(value)


def evaluate(value: Size | Condition, values: Mapping[Any, int]) -> int:
    """The number or truth value. It is a KeyError if a variable that matters has no value."""
    done: dict[Symbolic, int] = {}

    def visit(part: Any) -> Any:
        if isinstance(part, int):
            return part
        if isinstance(part, Variable):
            return values[part]
        if part not in done:
            done[part] = _computed(part, visit)
        return done[part]

    return cast(int, visit(value))


def _computed(part: Symbolic, value: Callable[[Any], Any]) -> Any:
    """`rebuild` for parts that all become ints, without the cost of normal forms."""
    if isinstance(part, Sum):
        return sum([math.prod(map(value, atoms), start=scale) for atoms, scale in part.items])
    return rebuild(part, value)
