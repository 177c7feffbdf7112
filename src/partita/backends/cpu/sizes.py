"""Code for symbolic sizes."""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from llvmlite import ir

from partita.backends.cpu.code import WORD, Code
from partita.backends.cpu.values import Value
from partita.dtypes import BOOL, FLOAT64, INT64
from partita.errors import LimitError
from partita.sym import Condition, Facts, Size, Symbol, Symbolic, ge
from partita.sym.algebra import RELATIONS
from partita.sym.expr import Broadcast, Compare, Extremum, FloorDiv, Junction, Select, Sum

_TERM_BITS = 104  # Millions of such terms add up within 128 bits.


def _require_bits(number: int, bits: int) -> None:
    if not -(2 ** (bits - 1)) <= number < 2 ** (bits - 1):
        raise LimitError(f"a size does not fit in 64 bits: it is made from the number {number}")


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
            _require_bits(size, 64)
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
        if not atoms:
            return self.size(scale)
        whole: Value = reduce(operator.mul, map(self.size, atoms))
        return whole if scale == 1 else whole * scale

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

    Sums that are only compared have 128 bits, so that an index such as 2**63 - 1 may be clamped.
    """

    _WIDE = ir.IntType(128)

    def __init__(
        self, code: Code, load: Callable[[Any], Value], on_overflow: Callable[[Value], None]
    ) -> None:
        super().__init__(code)
        self._load, self._on_overflow = load, on_overflow

    def _compute(self, size: Symbolic) -> Value:
        if isinstance(size, Symbol):
            return self._load(size)
        if isinstance(size, Compare):
            relation = self.code.builder.icmp_signed(
                size.relation, self._wide(size.value), self._WIDE(0)
            )
            return Value(self.code, relation, BOOL)
        if isinstance(size, FloorDiv) and not isinstance(size.divisor, int):
            is_least = self.size(size.dividend) == -(2**63)
            self._on_overflow(is_least & (self.size(size.divisor) == -1))
        if not isinstance(size, Sum | Extremum | Select):
            return super()._compute(size)
        builder, wide = self.code.builder, self._wide(size)
        narrow = builder.trunc(wide, WORD)
        differs = builder.icmp_signed("!=", builder.sext(narrow, self._WIDE), wide)
        self._on_overflow(Value(self.code, differs, BOOL))
        return Value(self.code, narrow, INT64)

    def _wide(self, size: Size) -> Any:
        builder = self.code.builder
        match size:
            case int():
                _require_bits(size, _TERM_BITS)
                return self._WIDE(size)
            case Sum(items):
                return reduce(builder.add, (self._term(atoms, scale) for atoms, scale in items))
            case Extremum(kind, members):
                relation = "<" if kind == "min" else ">"
                return reduce(
                    lambda a, b: builder.select(builder.icmp_signed(relation, a, b), a, b),
                    map(self._wide, members),
                )
            case Select(condition, if_true, if_false):
                return builder.select(
                    self.size(condition).ir, self._wide(if_true), self._wide(if_false)
                )
        return builder.sext(self.size(size).ir, self._WIDE)

    def _term(self, atoms: tuple[Size, ...], scale: int) -> Any:
        if not atoms:
            return self._wide(scale)
        if abs(scale).bit_length() > _TERM_BITS - 64:
            atoms, scale = (*atoms, scale), 1
        builder, whole = self.code.builder, self.size(atoms[0]).ir
        for atom in atoms[1:]:
            outcome = builder.smul_with_overflow(whole, self.size(atom).ir)
            self._on_overflow(Value(self.code, builder.extract_value(outcome, 1), BOOL))
            whole = builder.extract_value(outcome, 0)
        whole = builder.sext(whole, self._WIDE)
        return whole if scale == 1 else builder.mul(whole, self._WIDE(scale))
