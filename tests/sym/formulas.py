"""Random formulas, each as a symbolic value and as plain Python that computes it."""

import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from partita import sym

N, M, S = sym.Symbol("n", 0, False), sym.Symbol("m", 1, False), sym.Symbol("s", 2, True)
ROW, COLUMN = sym.Axis("i", N), sym.Axis("j", M)
SYMBOLS, VARIABLES = (N, M, S), (N, M, S, ROW, COLUMN)


class UndefinedError(ArithmeticError):
    """An axis with no positions, or sizes that do not broadcast."""


@dataclass
class Formula:
    value: Any
    python: Callable

    def at(self, point):
        """Python's answer, or None where there is none."""
        try:
            return self.python(point)
        except ArithmeticError:
            return None


def points(with_axes):
    """Every small valuation. An axis of extent 0 has no position, and is left out."""
    for n, m, s in itertools.product(range(5 if with_axes else 8), range(5), range(-3, 4, 1)):
        if not with_axes:
            yield {N: n, M: m, S: s}
        elif s % 2:
            for i, j in itertools.product(range(n) or [None], range(m) or [None]):
                point = {N: n, M: m, S: s, ROW: i, COLUMN: j}
                yield {variable: value for variable, value in point.items() if value is not None}


def _variable(variable):
    def python(point):
        if variable not in point:
            raise UndefinedError
        return point[variable]

    return Formula(variable, python)


def _constant(value):
    return Formula(value, lambda point: value)


def _apply(symbolic, python, *operands):
    return Formula(
        symbolic(*(operand.value for operand in operands)),
        lambda point: python(*(operand.python(point) for operand in operands)),
    )


def _broadcast(a, b):
    if min(a, b) < 0 or (a != b and 1 not in (a, b)):
        raise UndefinedError
    return b if a == 1 else a


def _ceildiv(a, b):
    if b <= 0:
        raise UndefinedError
    return -(-a // b)


def _modulo(a, b):
    return a - b * sym.floordiv(a, b) if b == 0 else a % b


_BY_CONSTANT = [
    (operator.mul, operator.mul),
    (sym.floordiv, operator.floordiv),
    (sym.floordiv, operator.floordiv),
    (_modulo, operator.mod),
    (sym.ceildiv, _ceildiv),
]
_BINARY = [
    *_BY_CONSTANT,
    *[(operator.add, operator.add), (operator.sub, operator.sub)] * 3,
    (sym.minimum, min),
    (sym.maximum, max),
    (sym.broadcast, _broadcast),
]
_RELATIONS = [
    *[(sym.eq, operator.eq), (sym.ge, operator.ge), (sym.lt, operator.lt)] * 2,
    (sym.ne, operator.ne),
    (sym.le, operator.le),
    (sym.gt, operator.gt),
]


def size(rng, variables, depth):
    roll = rng.random()
    if depth == 0 or roll < 0.15:
        if rng.random() < 0.25:
            return _constant(rng.randint(-2, 5))
        return _variable(rng.choice(variables))
    first, second = (size(rng, variables, depth - 1) for _ in range(2))
    if roll < 0.4:
        return _apply(*rng.choice(_BY_CONSTANT), first, _constant(rng.choice([2, 2, 3, 4, 6, -2])))
    if roll < 0.48:
        test = condition(rng, variables, depth - 1)
        value = sym.select(test.value, first.value, second.value)
        return Formula(value, lambda at: (first if test.python(at) else second).python(at))
    return _apply(*rng.choice(_BINARY), first, second)


def condition(rng, variables, depth):
    roll = rng.random()
    if depth and roll < 0.2:
        parts = [condition(rng, variables, depth - 1) for _ in range(2)]
        if roll < 0.05:
            return _apply(sym.negate, operator.not_, parts[0])
        join = (sym.all_of, operator.and_) if roll < 0.12 else (sym.any_of, operator.or_)
        return _apply(*join, *parts)
    left, right = size(rng, variables, depth), size(rng, variables, max(depth - 1, 0))
    if roll > 0.88:
        divisor = right if roll > 0.97 else _constant(rng.choice([2, 3, 4]))
        return _apply(sym.divides, lambda d, x: x % d == 0, divisor, left)
    return _apply(*rng.choice(_RELATIONS), left, right)


def computed(value, point):
    """A symbolic value by the definitions of its atoms, with no normalisation on the way."""
    match value:
        case int():
            return value
        case sym.Variable():
            return next(at for variable, at in point.items() if variable.name == value.name)
        case sym.expr.Sum(items):
            result = 0
            for atoms, term in items:
                for atom in atoms:
                    term *= computed(atom, point)
                result += term
            return result
        case sym.expr.FloorDiv(dividend, divisor):
            return computed(dividend, point) // computed(divisor, point)
        case sym.expr.Extremum(kind, members):
            return (min if kind == "min" else max)(computed(m, point) for m in members)
        case sym.expr.Select(test, if_true, if_false):
            return computed(if_true if computed(test, point) else if_false, point)
        case sym.expr.Broadcast(members):
            return next((v for m in members if (v := computed(m, point)) != 1), 1)
        case sym.expr.Compare(relation, operand):
            number = computed(operand, point)
            return {">=": number >= 0, "==": number == 0, "!=": number != 0}[relation]
        case sym.expr.Junction(kind, members):
            return (all if kind == "and" else any)(computed(m, point) for m in members)
