"""Symbolic sizes and conditions in a file: each is an int, a bool, or the name of a table's entry.

An entry is a list, `[operation, operand, ...]`, so an expression that is used often is there once.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import Any

from partita import limits, sym
from partita.errors import FormatError, LimitError
from partita.graph import Builder
from partita.saving.fields import expect, integer
from partita.sym import Axis, Expr, Message, Predicate, Size, Symbol, Symbolic, algebra
from partita.sym.expr import (
    Broadcast,
    Compare,
    Extremum,
    FloorDiv,
    Junction,
    Select,
    Sum,
    terms_of,
)

_MOST_TERMS = 4096  # Of one product, multiplied out.
_LARGEST_NUMBER = 2**100  # Within an expression. Generated code adds terms in 128 bits.
_INCOMPATIBLE = sym.say("sizes that are broadcast together must be equal or 1")


class SizeWriter:
    def __init__(self) -> None:
        self.table: dict[str, list[Any]] = {}
        self._names: dict[Symbolic, str] = {}

    def size(self, value: Any) -> Any:
        if not isinstance(value, Symbolic):
            return value if isinstance(value, bool) else int(value)
        if value not in self._names:
            entry = self._entry(value)
            self._names[value] = name = f"s{len(self.table)}"
            self.table[name] = entry
        return self._names[value]

    either = position = size

    def _entry(self, value: Symbolic) -> list[Any]:
        match value:
            case Symbol(name):
                return ["symbol", name]
            case Axis(name):
                return ["axis", int(name[1:])]
            case Sum(items):
                return ["sum", *([scale, *map(self.size, atoms)] for atoms, scale in items)]
            case FloorDiv(dividend, divisor):
                return ["floordiv", self.size(dividend), self.size(divisor)]
            case Select():
                return ["select", *map(self.size, value.fields)]
            case Broadcast(members):
                return ["broadcast", *map(self.size, members)]
            case Compare(relation, operand):
                return [relation, self.size(operand)]
        assert isinstance(value, Extremum | Junction)
        return [value.kind, *map(self.size, value.members)]


class SizeReader:
    """Makes each expression anew through the algebra, from symbols that are bound at this point.

    The prover takes it for granted that a divisor is not 0, and that sizes which are broadcast
    together agree. A file cannot be taken at its word on either.
    """

    def __init__(self, table: Mapping[str, Any], builder: Builder | None) -> None:
        self._table, self._builder = expect(table, dict), builder
        self._known: MutableMapping[str, Any] = ChainMap()
        self._message = _INCOMPATIBLE

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer, self._known = self._known, ChainMap({}, self._known)
        try:
            yield
        finally:
            self._known = outer

    @contextmanager
    def failing_with(self, message: Message) -> Iterator[None]:
        self._message = message
        yield
        self._message = _INCOMPATIBLE

    def for_wording(self) -> SizeReader:
        """A reader for sizes that are only shown. It adds no checks, and allows unbound symbols."""
        reader = SizeReader(self._table, None)
        reader._known = ChainMap({}, self._known)
        return reader

    def symbol_name(self, name: Any) -> str:
        match self._table.get(expect(name, str)):
            case ["symbol", str(shown)]:
                return shown
        raise FormatError(f"{name!r:.60} is not a symbol")

    def bind(self, name: Any, value: Size) -> None:
        shown = self.symbol_name(name)
        if name in self._known:
            raise FormatError(f"the symbol {shown!r:.60} is bound twice")
        self._known[name] = value

    def size(self, name: Any) -> Size:
        return _without_axes(self.position(name))  # type: ignore[no-any-return]

    def condition(self, name: Any) -> sym.Condition:
        return _without_axes(self._condition(name))  # type: ignore[no-any-return]

    def either(self, name: Any) -> Any:
        return _without_axes(self._value(name))

    def position(self, name: Any) -> Size:
        value = self._value(name)
        if isinstance(value, bool | Predicate):
            raise FormatError(f"expected a size, but found the condition {name!r:.60}")
        return value  # type: ignore[no-any-return]

    def _condition(self, name: Any) -> sym.Condition:
        value = self._value(name)
        if not isinstance(value, bool | Predicate):
            raise FormatError(f"expected a condition, but found the size {name!r:.60}")
        return value

    def _value(self, name: Any) -> Any:
        if not isinstance(name, str):
            return name if isinstance(name, bool) else _bounded(expect(name, int))
        if (value := self._known.get(name)) is None:
            value = self._known[name] = self._made(self._table.get(name))
            if isinstance(value, int | Expr):
                list(map(_bounded, terms_of(value).values()))
        return value

    def _made(self, entry: Any) -> Any:
        size, condition = self.position, self._condition
        match entry:
            case ["symbol", str(shown)] if self._builder is None:
                return Symbol(shown, -1, True)
            case ["symbol", str(shown)]:
                raise FormatError(f"the symbol {shown!r:.60} is used where it has no value")
            case ["axis", dim]:
                return Axis(f"a{integer(dim, 0)}", 0)  # The `Remap` that uses it gives the extent.
            case ["sum", *terms]:
                return sym.total(_product(list(map(size, expect(term, list)))) for term in terms)
            case ["floordiv", dividend, divisor]:
                return sym.floordiv(size(dividend), self._not_zero(size(divisor)))
            case ["min" | "max" as kind, first, *others]:
                return algebra.extremum(kind, map(size, (first, *others)))
            case ["select", test, if_true, if_false]:
                return sym.select(condition(test), size(if_true), size(if_false))
            case ["broadcast", *members]:
                return self._broadcast(list(map(self.size, members)))
            case [">=" | "==" | "!=" as relation, operand]:
                return algebra.compare(relation, size(operand))
            case ["and" | "or" as kind, *members]:
                return algebra.junction(kind, map(condition, members))
        raise FormatError(f"{entry!r:.60} is not an expression")

    def _not_zero(self, divisor: Size) -> Size:
        """A quotient by 0 is unspecified, so it may as well be one by 1."""
        if self._builder is None or isinstance(divisor, int):
            return divisor
        # An axis has no extent yet, so nothing that is proved of it would be true.
        has_axes = any(isinstance(v, Axis) for v in divisor.variables)
        if not has_axes and self._builder.facts.proves(sym.ne(divisor, 0)):
            return divisor
        if not has_axes and self._builder.facts.proves(sym.ge(divisor, 0)):
            return sym.maximum(divisor, 1)
        return sym.select(sym.eq(divisor, 0), 1, divisor)

    def _broadcast(self, members: list[Size]) -> Size:
        common = sym.broadcast(*members)
        for size in members if self._builder else ():
            fits = sym.any_of(sym.eq(size, common), sym.eq(size, 1))
            self._builder.require(fits, self._message)  # type: ignore[union-attr]
        return common


def _bounded(number: int) -> int:
    if abs(number) > _LARGEST_NUMBER:
        raise LimitError("a size holds a number of more than 100 bits")
    return number


def _product(factors: list[Size]) -> Size:
    terms = list(map(terms_of, factors))
    degree = sum(max(map(len, own), default=0) for own in terms)
    if degree > 2 * limits.MAX_RANK or math.prod(map(len, terms)) > _MOST_TERMS:
        raise LimitError("a size is a product of too many factors or terms")
    return sym.product(factors)


def _without_axes(value: Any) -> Any:
    if any(isinstance(variable, Axis) for variable in sym.variables_of(value)):
        raise FormatError("an axis is used outside the index of a remap")
    return value
