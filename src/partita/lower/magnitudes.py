"""How great the numbers in a nest's index arithmetic can get.

Sums and products may wrap on their way to an offset, as that lies within its buffer. Whatever is
divided or compared has to be exact.
"""

from __future__ import annotations

from functools import lru_cache

from partita import sym
from partita.lower.terms import Nest, walk
from partita.sym import Axis, Facts, Size, axes_of, parts_of
from partita.sym.expr import Compare, FloorDiv, Select, Sum


@lru_cache(maxsize=1024)
def exact_bounds(nest: Nest) -> tuple[Size, ...]:
    """Bounds on all that the nest divides or compares, and that depends on an axis."""
    parts = parts_of(*(size for term in walk(nest) for size in term.sizes))
    own = (part for part in parts if axes_of(part) and not isinstance(part, Sum | Axis))
    return tuple(dict.fromkeys(bound(size) for part in own for size in _operands(part)))


def _operands(part: sym.Symbolic) -> list[Size]:
    match part:
        case FloorDiv(dividend, divisor):
            return [dividend, divisor]
        case Select(_, if_true, if_false):
            return [if_true, if_false]
        case Compare(_, value):
            return [value]
    return [size for size in getattr(part, "members") if not isinstance(size, sym.Predicate)]  # noqa: B009


@lru_cache(maxsize=4096)
def bound(size: Size) -> Size:
    """At least `abs(size)`, wherever its axes stand."""
    if isinstance(size, int):
        return abs(size)
    if not axes_of(size):
        return size if Facts().proves(sym.ge(size, 0)) else sym.maximum(size, -size)
    match size:
        case Axis(_, extent):
            return bound(extent)
        case Sum(items):
            return sym.total(sym.product(map(bound, atoms)) * abs(n) for atoms, n in items)
        case FloorDiv(dividend, divisor):
            return bound(dividend) // (abs(divisor) if isinstance(divisor, int) else 1) + 1
    return sym.maximum(*map(bound, _operands(size)))
