"""Symbolic integers in a polynomial normal form, and conditions on them.

A size is an int, an atom, or a sum of products of atoms. Everything is interned, so `==` asks
"is this the same expression?". Whether two sizes are *equal* is a question for `Facts`.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias, TypeGuard

from partita import limits
from partita.errors import LimitError
from partita.interning import Interned, descendants, flat_fields

_MOST_BITS = 256  # Of a coefficient. Ranges are worked out in floats, which must hold products.


class Symbolic(Interned):
    """What expressions and conditions have in common."""

    @cached_property
    def children(self) -> tuple[Symbolic, ...]:
        return tuple(field for field in flat_fields(self.fields) if isinstance(field, Symbolic))

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset().union(*(child.variables for child in self.children))

    @cached_property
    def order(self) -> tuple[int, ...]:
        """A sort key that puts a part before what contains it, and is the same in every run."""
        depth = max((child.order[0] for child in self.children), default=0)
        return depth + 1, _digest((type(self).__name__, self.fields))

    @cached_property
    def length(self) -> int:
        """Its parts when written out. Parts that it uses twice can make this astronomical."""
        return 1 + sum(child.length for child in self.children)

    def __repr__(self) -> str:
        from partita.sym.printing import show

        return show(self)


def _digest(value: Any) -> int:
    if isinstance(value, Symbolic):
        return hash(value.order)
    if isinstance(value, tuple):
        return hash(tuple(map(_digest, value)))
    return zlib.crc32(ascii(value).encode())


class Expr(Symbolic):
    """An integer that is not known until the program runs."""

    @cached_property
    def terms(self) -> Terms:
        raise NotImplementedError

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | Expr):
            return NotImplemented
        return self if other == 0 else total((self, other))

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Expr):
            return NotImplemented
        if other == 1:
            return self
        if isinstance(other, Expr) and len(self.terms) * len(other.terms) > limits.MAX_SIZE_TERMS:
            raise LimitError(f"a product of sizes has more than {limits.MAX_SIZE_TERMS:,} terms")
        result: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in terms_of(other).items():
                key = tuple(sorted(left + right, key=by_order)) if left and right else left + right
                result[key] = scale = result.get(key, 0) + a * b
                if len(key) > limits.MAX_SIZE_DEGREE or scale.bit_length() > _MOST_BITS:
                    raise LimitError("a product of sizes has too many factors, or too great a one")
        return from_terms(result)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        from partita.sym.algebra import floordiv

        return floordiv(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        from partita.sym.algebra import floordiv

        return floordiv(other, self)

    # A remainder has no atom of its own, so `m * (n // m) + n % m` cancels by plain arithmetic.
    def __mod__(self, other: Size) -> Size:
        return self - other * (self // other)

    def __rmod__(self, other: Size) -> Size:
        return other - self * (other // self)

    def __bool__(self) -> bool:
        raise TypeError(f"whether {self} is zero is a question for Facts")


class Atom(Expr):
    """A factor that polynomial arithmetic does not look into."""

    def __post_init__(self) -> None:
        # Everything that walks a size recurses, so this is what protects Python's stack.
        if self.order[0] > limits.MAX_SIZE_DEPTH:
            raise LimitError(f"the formula of a size nests more than {limits.MAX_SIZE_DEPTH} deep")

    @cached_property
    def terms(self) -> Terms:
        return {(self,): 1}


@dataclass(frozen=True, eq=False, repr=False)
class Sum(Expr):
    items: tuple[tuple[Monomial, int], ...]

    @cached_property
    def terms(self) -> Terms:
        return dict(self.items)


class Variable(Atom):
    name: str

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset([self])


@dataclass(frozen=True, eq=False, repr=False)
class Symbol(Variable):
    """A number bound during a call. One with a higher `serial` is bound later."""

    name: str
    serial: int
    signed: bool

    @cached_property
    def order(self) -> tuple[int, ...]:
        return 0, self.serial, _digest(self.fields)


@dataclass(frozen=True, eq=False, repr=False)
class Axis(Variable):
    """A position in `range(extent)`."""

    name: str
    extent: Size


@dataclass(frozen=True, eq=False, repr=False)
class FloorDiv(Atom):
    """Unspecified where the divisor is 0: a check or an empty loop must make that unreachable."""

    dividend: Size
    divisor: Size


@dataclass(frozen=True, eq=False, repr=False)
class Extremum(Atom):
    kind: Literal["min", "max"]
    members: tuple[Size, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Select(Atom):
    condition: Predicate
    if_true: Size
    if_false: Size


@dataclass(frozen=True, eq=False, repr=False)
class Broadcast(Atom):
    """The first member that is not 1, or else 1."""

    members: tuple[Size, ...]


class Predicate(Symbolic):
    """A condition that is not known until the program runs."""

    def __bool__(self) -> bool:
        raise TypeError(f"whether {self} holds is a question for Facts")


@dataclass(frozen=True, eq=False, repr=False)
class Compare(Predicate):
    """`value <relation> 0`."""

    relation: Literal[">=", "==", "!="]
    value: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Junction(Predicate):
    kind: Literal["and", "or"]
    members: tuple[Predicate, ...]


Size: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Size, ...]
Condition: TypeAlias = bool | Predicate
Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = Mapping[Monomial, int]


def by_order(value: int | Symbolic) -> tuple[int, ...]:
    return value.order if isinstance(value, Symbolic) else (-1, value)


def by_degree(monomial: Monomial) -> tuple[Any, ...]:
    """A monomial order, as polynomial division needs one."""
    return len(monomial), [atom.order for atom in reversed(monomial)]


def terms_of(size: Size) -> Terms:
    if isinstance(size, Expr):
        return size.terms
    return {(): size} if size else {}


def from_terms(terms: Terms) -> Size:
    items = [item for item in terms.items() if item[1]]
    if len(items) > 1:
        items.sort(key=lambda item: by_degree(item[0]), reverse=True)
    elif not items or not items[0][0]:
        return items[0][1] if items else 0
    elif items[0][1] == 1 and len(items[0][0]) == 1:
        return items[0][0][0]
    return Sum(tuple(items))


def are_ints(sizes: tuple[Size, ...]) -> TypeGuard[tuple[int, ...]]:
    return set(map(type, sizes)) <= {int}


def total(sizes: Iterable[Size]) -> Size:
    if are_ints(sizes := tuple(sizes)):
        return sum(sizes)
    result: dict[Monomial, int] = {}
    for size in sizes:
        for monomial, coefficient in terms_of(size).items():
            result[monomial] = result.get(monomial, 0) + coefficient
    return from_terms(result)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def common_atoms(size: Expr) -> list[Atom]:
    """The atoms that are a factor of every term."""
    first, *others = size.terms
    return [atom for atom in first if all(atom in monomial for monomial in others)]


def variables_of(*values: Size | Condition) -> frozenset[Variable]:
    return frozenset().union(*(v.variables for v in values if isinstance(v, Symbolic)))


def axes_of(*values: Any) -> frozenset[Axis]:
    return frozenset(v for v in variables_of(*values) if isinstance(v, Axis))


def numbers_in(value: Size | Symbolic) -> list[int]:
    """Every int that its formula holds."""
    if isinstance(value, int):
        return [value]
    fields = flat_fields(part.fields for part in descendants([value]))
    return [field for field in fields if isinstance(field, int)]


def parts_of(*values: Size | Condition) -> list[Symbolic]:
    """Every distinct subexpression, parts first."""
    return descendants(value for value in values if isinstance(value, Symbolic))
