"""Code for symbolic sizes."""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial, reduce
from typing import Any

from llvmlite import ir

from partita.backends.cpu.code import WORD, Code
from partita.backends.cpu.values import Value
from partita.dtypes import BOOL, FLOAT64, INT64
from partita.limits import require_64_bits
from partita.sym import Condition, Facts, Size, Symbol, Symbolic, ge
from partita.sym.algebra import RELATIONS
from partita.sym.expr import (
    Broadcast,
    Compare,
    Extremum,
    FloorDiv,
    Junction,
    Select,
    Sum,
    numbers_in,
)


class Sizes:
    """Emits each size once in a scope. Arithmetic wraps, which is exact for anything in memory."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.known: ChainMap[Any, Value] = ChainMap()
        self._facts = Facts()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """For code that may not run, or runs repeatedly: what it computes is forgotten after it."""
        self.known = self.known.new_child()
        try:
            yield
        finally:
            self.known = self.known.parents

    def size(self, size: Size | Condition) -> Value:
        if not isinstance(size, Symbolic):
            require_64_bits(size)
            return self.code.constant(size, BOOL if isinstance(size, bool) else INT64)
        if (value := self.known.get(size)) is None:
            value = self.known[size] = self._compute(size)
        return value

    def _compute(self, size: Symbolic) -> Value:
        match size:
            case Sum(items):
                return reduce(operator.add, (self._monomial(*item) for item in items))
            case FloorDiv(dividend, divisor):
                return self._floored(self.size(dividend), self.size(divisor), size)
            case Extremum(kind, members):
                return reduce(
                    Value.at_most if kind == "min" else Value.at_least, map(self.size, members)
                )
            case Select(condition, if_true, if_false):
                return self.size(condition).choose(self.size(if_true), self.size(if_false))
            case Broadcast(members):
                return reduce(lambda a, b: (a == 1).choose(b, a), map(self.size, members))
            case Compare(relation, value):
                return RELATIONS[relation](self.size(value), 0)  # type: ignore[no-any-return]
            case Junction(kind, conditions):
                return reduce(
                    operator.and_ if kind == "and" else operator.or_, map(self.size, conditions)
                )
        raise KeyError(f"{size} is not bound")

    def _monomial(self, atoms: Sequence[Size], scale: int) -> Value:
        factors = atoms if atoms and scale == 1 else (*atoms, scale)
        return reduce(operator.mul, map(self.size, factors))

    def _floored(self, dividend: Value, divisor: Value, size: FloorDiv) -> Value:
        step = size.divisor
        if isinstance(step, int) and step & (step - 1) == 0:
            return dividend >> (step.bit_length() - 1)
        if self._facts.proves(ge(size.dividend, 0)) and self._facts.proves(ge(step, 0)):
            if dividend.lanes > 1 and not isinstance(step, int):
                return self._divided_as_floats(dividend, divisor.at_least(1))
            return dividend // divisor.at_least(1)
        is_special = (divisor == 0) | (divisor == -1)  # The machine may trap on these.
        safe = is_special.choose(1, divisor)
        quotient, rest = dividend // safe, dividend % safe
        floored = ((rest != 0) & ((rest ^ safe) < 0)).choose(quotient - 1, quotient)
        return is_special.choose(dividend * divisor, floored)

    def _divided_as_floats(self, dividend: Value, divisor: Value) -> Value:
        """No processor divides vectors of integers. Below 2**52, a float64 quotient is exact."""
        result = self.code.variable(dividend)
        with self.code.either(((dividend | divisor) >> 52 == 0).everywhere()) as (small, large):
            with small:
                result.value = (dividend.to(FLOAT64) / divisor.to(FLOAT64)).to(INT64)
            with large:
                result.value = dividend // divisor
        return result.value


class CheckedSizes(Sizes):
    """For sizes that nothing bounds yet. A value that 64 bits cannot hold calls `on_overflow`.

    Sums that are only compared are exact, so that an index such as 2**63 - 1 may be clamped.
    """

    def __init__(
        self, code: Code, load: Callable[[Any], Value], on_overflow: Callable[[Value], None]
    ) -> None:
        super().__init__(code)
        self._load, self._on_overflow = load, on_overflow

    def _compute(self, size: Symbolic) -> Value:
        if isinstance(size, Symbol):
            return self._load(size)
        builder = self.code.builder
        if isinstance(size, Compare):
            exact = self._exact(size.value, _type_that_holds(size))
            return Value(self.code, builder.icmp_signed(size.relation, exact, exact.type(0)), BOOL)
        if isinstance(size, FloorDiv) and not isinstance(size.divisor, int):
            is_least = self.size(size.dividend) == -(2**63)
            self._on_overflow(is_least & (self.size(size.divisor) == -1))
        if not isinstance(size, Sum | Extremum | Select):
            return super()._compute(size)
        exact = self._exact(size, _type_that_holds(size))
        narrow = builder.trunc(exact, WORD)
        differs = builder.icmp_signed("!=", builder.sext(narrow, exact.type), exact)
        self._on_overflow(Value(self.code, differs, BOOL))
        return Value(self.code, narrow, INT64)

    def _exact(self, size: Size, wide: Any) -> Any:
        builder, exact = self.code.builder, partial(self._exact, wide=wide)
        match size:
            case int():
                return wide(size)
            case Sum(items):
                return reduce(builder.add, (self._term(*item, wide) for item in items))
            case Extremum(kind, members):
                relation = "<" if kind == "min" else ">"
                return reduce(
                    lambda a, b: builder.select(builder.icmp_signed(relation, a, b), a, b),
                    map(exact, members),
                )
            case Select(condition, if_true, if_false):
                return builder.select(self.size(condition).ir, exact(if_true), exact(if_false))
        return builder.sext(self.size(size).ir, wide)

    def _term(self, atoms: tuple[Size, ...], scale: int, wide: Any) -> Any:
        if not atoms:
            return wide(scale)
        builder, whole = self.code.builder, self.size(atoms[0]).ir
        for atom in atoms[1:]:
            outcome = builder.smul_with_overflow(whole, self.size(atom).ir)
            self._on_overflow(Value(self.code, builder.extract_value(outcome, 1), BOOL))
            whole = builder.extract_value(outcome, 0)
        whole = builder.sext(whole, wide)
        return whole if scale == 1 else builder.mul(whole, wide(scale))


@lru_cache(maxsize=4096)
def _type_that_holds(size: Symbolic) -> Any:
    """For sums of billions of terms, each a word times one of the numbers in `size`."""
    bits = max(map(int.bit_length, numbers_in(size)), default=0)
    return ir.IntType(64 * (2 + (bits + 31) // 64))
