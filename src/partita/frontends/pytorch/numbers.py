"""Python's arithmetic on sizes, as PyTorch records it: in a graph's nodes and in guards' text."""

from __future__ import annotations

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from partita import ops, sym
from partita.dtypes import FLOAT64, INT64
from partita.errors import UnsupportedError
from partita.ops.calling import builder_of
from partita.ops.tensor import METHODS, SymInt, Tensor, lift, plain

_SMALL = 1 << 12  # A size times this is still exact in a float64.
_HIGHEST_POWER = 16


@dataclass(frozen=True)
class Ratio:
    """A float that is a size over an integer, so that rounding it gives a size again."""

    numerator: SymInt
    denominator: int

    @property
    def is_exact(self) -> bool:
        return self.denominator.bit_count() == 1


def as_number(value: Any) -> Any:
    """`value` in a form that operators take."""
    return value.numerator / value.denominator if isinstance(value, Ratio) else value


def as_condition(value: Any) -> Any:
    """The truth of a number or of a one-element tensor, as a plain condition."""
    value = as_number(value)
    if isinstance(value, Tensor):
        return plain(ops.item(value != 0))
    return plain(value != 0 if isinstance(value, SymInt | int | float) else value)


def _to_float(value: Any) -> Any:
    if isinstance(value, SymInt):
        return Ratio(value, 1)
    return float(value) if isinstance(value, int) else value


def _multiply(left: Any, right: Any) -> Any:
    for size, factor in ((left, right), (right, left)):
        if isinstance(size, SymInt) and isinstance(factor, float):
            size = Ratio(size, 1)
        if isinstance(size, Ratio) and size.is_exact and isinstance(factor, int | float):
            if 0 < factor < _SMALL and (exact := Fraction(factor)).denominator < _SMALL:
                return Ratio(size.numerator * exact.numerator, size.denominator * exact.denominator)
    return as_number(left) * as_number(right)


def _divide(left: Any, right: Any) -> Any:
    size = _to_float(left)
    if isinstance(size, Ratio) and size.is_exact and isinstance(right, int | float):
        if 0 < right < _SMALL and right == int(right):
            return Ratio(size.numerator, size.denominator * int(right))
    return as_number(left) / as_number(right)


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, int) and 0 <= exponent <= _HIGHEST_POWER:
        return base**exponent
    if (builder := builder_of((base, exponent))) is None:
        return math.pow(base, exponent)
    result = ops.pow(base / 1, exponent, builder=builder)
    is_whole = isinstance(base, int | SymInt) and isinstance(exponent, SymInt)
    return ops.item(ops.to(ops.round(result), INT64)) if is_whole else result


def _rounding(name: str, on_numbers: Callable[[Any], Any]) -> Callable[..., Any]:
    def rounded(value: Any, digits: Any = None) -> Any:
        if digits is not None:
            raise UnsupportedError("it rounds a size to a number of digits")
        if isinstance(value, Ratio) and name != "round":
            size, step = value.numerator.size, value.denominator
            down, up = sym.floordiv(size, step), sym.ceildiv(size, step)
            ways = {"floor": down, "ceil": up, "trunc": sym.select(sym.lt(size, 0), up, down)}
            return lift(ways[name], value.numerator.builder)
        if isinstance(value := as_number(value), Tensor):
            return ops.item(ops.to(METHODS[name](value), INT64))
        return on_numbers(value)

    return rounded


def _extreme(name: str, on_numbers: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(*values: Any) -> Any:
        if (builder := builder_of(values)) is None:
            return on_numbers(values)
        if all(isinstance(value, int | SymInt) for value in values):
            return lift(getattr(sym, name)(*map(plain, values)), builder)
        return functools.reduce(functools.partial(METHODS[name], builder=builder), values)

    return extreme


def _logical(rule: Callable[..., Any]) -> Callable[..., Any]:
    def logical(*values: Any) -> Any:
        builder, result = builder_of(values), rule(*map(as_condition, values))
        return result if builder is None else lift(result, builder)

    return logical


def _choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    if (builder := builder_of(condition)) is None:
        return if_true if condition else if_false
    if all(isinstance(value, int | SymInt) for value in (if_true, if_false)):
        return lift(sym.select(as_condition(condition), plain(if_true), plain(if_false)), builder)
    return ops.where(condition, if_true, if_false, builder=builder)


def _floating(name: str) -> Callable[[Any], Any]:
    def function(value: Any) -> Any:
        if (builder := builder_of(value)) is None:
            return getattr(math, name)(value)
        return Tensor(METHODS[name](ops.to(value, FLOAT64)).node, builder, is_number=True)

    return function


def _on_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: function(*map(as_number, values))


_OPERATORS = "add sub floordiv mod neg pos abs eq ne lt le gt ge and_ or_"
_ELEMENTARY = "sqrt log2 sin cos tan asin acos atan sinh cosh tanh"
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in _OPERATORS.split()},
    **{name: _floating(name) for name in _ELEMENTARY.split()},
    "pow": _power,
    "lshift": lambda value, bits: value * _power(2, bits),
    "rshift": lambda value, bits: value // _power(2, bits),
    "max": _extreme("maximum", max),
    "min": _extreme("minimum", min),
    "not": _logical(sym.negate),
    "all": _logical(sym.all_of),
    "any": _logical(sym.any_of),
    "ite": _choose,
    "sum": sum,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _on_numbers(function) for name, function in _ON_NUMBERS.items()},
    "float": _to_float,
    "mul": _multiply,
    "truediv": _divide,
    "floor": _rounding("floor", math.floor),
    "ceil": _rounding("ceil", math.ceil),
    "trunc": _rounding("trunc", math.trunc),
    "int": _rounding("trunc", int),
    "round": _rounding("round", round),
}


def function_named(name: str) -> Callable[..., Any] | None:
    """What `operator.add`, `math.floor` or `torch.sym_max` does, given its last name."""
    return _FUNCTIONS.get(name.removeprefix("_").removeprefix("sym_"))


_SYNTAX: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.USub: "neg", ast.UAdd: "pos", ast.Not: "not",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
    ast.And: "all", ast.Or: "any", ast.BitAnd: "and_", ast.BitOr: "or_",
}  # fmt: skip
_DIVISIONS: dict[str, Callable[..., Any]] = {"floordiv": sym.floordiv, "mod": operator.mod}


def evaluate(text: str, variables: Mapping[str, Any]) -> Any:
    """The value of an expression that PyTorch printed. It is parsed, and never run as code.

    A key of `variables` may be a path such as `L['x'][0]`, spelled as `ast.unparse` spells it.
    """
    unreadable = UnsupportedError(f"cannot read the condition on sizes {text!r:.200}")

    def apply(kind: ast.AST, *operands: ast.expr) -> Any:
        name, values = _SYNTAX[type(kind)], list(map(value, operands))
        if name in _DIVISIONS and all(isinstance(n, int | SymInt) for n in values):
            # A guard may divide by a size that another guard rules out, so 0 is no error here.
            if (builder := builder_of(values)) is not None:
                return lift(_DIVISIONS[name](*map(plain, values)), builder)
        return _FUNCTIONS[name](*values)

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]):
                return apply(kind, left, right)
            case ast.UnaryOp(kind, operand):
                return apply(kind, operand)
            case ast.BoolOp(kind, operands):
                return apply(kind, *operands)
            case ast.IfExp(condition, if_true, if_false):
                return _FUNCTIONS["ite"](*map(value, (condition, if_true, if_false)))
            case ast.Subscript(ast.Call(ast.Attribute(path, "size")), ast.Constant(int(dim))):
                return value(path).shape[dim]
            # Layout never changes a result, so every input counts as contiguous.
            case ast.Subscript(ast.Call(ast.Attribute(path, "stride")), ast.Constant(int(dim))):
                return math.prod(_FUNCTIONS["max"](n, 1) for n in value(path).shape[dim + 1 :])
            case ast.Call(ast.Attribute(_, "storage_offset")):
                return 0
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), operands, []):
                if (function := function_named(name)) is None:
                    raise unreadable
                return function(*map(value, operands))
        return variables[ast.unparse(node)]

    try:
        return value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, KeyError, IndexError, AttributeError, TypeError, RecursionError):
        raise unreadable from None
