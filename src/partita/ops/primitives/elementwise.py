"""Functions applied to each element. Operands already agree in shape and dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from partita.dtypes import BOOL, Array, DType, category, computed_in, extremes, is_float
from partita.errors import DTypeError, ShapeError
from partita.graph import Builder, Node, Op, TensorType
from partita.sym import Shape, eq, say

BOOLS, INTEGERS, FLOATS = frozenset([0]), frozenset([1]), frozenset([2])
NUMBERS, BITS, ANY = INTEGERS | FLOATS, BOOLS | INTEGERS, BOOLS | INTEGERS | FLOATS


@dataclass(frozen=True)
class Function:
    meaning: Callable[..., Any]
    arity: int
    categories: frozenset[int]
    gives_bool: bool = False
    cost: int = 1
    """Roughly the instructions that it takes, for deciding whether to compute it twice."""


def _truncating_divide(dividend: Array, divisor: Array) -> Array:
    quotient: Array = (dividend - np.fmod(dividend, divisor)) // divisor
    return quotient


def _erf(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erf, otypes=[np.float64])(x))


_TRANSCENDENTAL: dict[str, Callable[..., Any]] = {
    "exp": np.exp, "expm1": np.expm1, "log": np.log, "log1p": np.log1p, "tanh": np.tanh,
    "erf": _erf, "sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin,
    "acos": np.arccos, "atan": np.arctan, "sinh": np.sinh, "cosh": np.cosh, "asinh": np.arcsinh,
    "acosh": np.arccosh, "atanh": np.arctanh,
}  # fmt: skip

# Integers wrap on overflow. Integer division by zero gives 0; operators check for it beforehand.
# A shift by the width or more, or by a negative amount, shifts everything out.
FUNCTIONS: dict[str, Function] = {
    "copy": Function(np.array, 1, ANY, cost=0),
    "add": Function(np.add, 2, NUMBERS),
    "sub": Function(np.subtract, 2, NUMBERS),
    "mul": Function(np.multiply, 2, NUMBERS),
    "div": Function(np.divide, 2, FLOATS, cost=4),
    "quotient": Function(_truncating_divide, 2, INTEGERS, cost=20),
    "fmod": Function(np.fmod, 2, NUMBERS, cost=20),
    "pow": Function(np.power, 2, FLOATS, cost=40),
    "atan2": Function(np.arctan2, 2, FLOATS, cost=40),
    "minimum": Function(np.minimum, 2, ANY),
    "maximum": Function(np.maximum, 2, ANY),
    "neg": Function(np.negative, 1, NUMBERS),
    "abs": Function(np.abs, 1, NUMBERS),
    "sqrt": Function(np.sqrt, 1, FLOATS, cost=4),
    "floor": Function(np.floor, 1, FLOATS),
    "ceil": Function(np.ceil, 1, FLOATS),
    "trunc": Function(np.trunc, 1, FLOATS),
    "round": Function(np.rint, 1, FLOATS),
    "and": Function(np.bitwise_and, 2, BITS),
    "or": Function(np.bitwise_or, 2, BITS),
    "xor": Function(np.bitwise_xor, 2, BITS),
    "not": Function(np.invert, 1, BITS),
    "shift_left": Function(np.left_shift, 2, INTEGERS),
    "shift_right": Function(np.right_shift, 2, INTEGERS),
    "eq": Function(np.equal, 2, ANY, gives_bool=True),
    "ne": Function(np.not_equal, 2, ANY, gives_bool=True),
    "lt": Function(np.less, 2, ANY, gives_bool=True),
    "le": Function(np.less_equal, 2, ANY, gives_bool=True),
    "where": Function(np.where, 3, ANY),
    **{name: Function(meaning, 1, FLOATS, cost=16) for name, meaning in _TRANSCENDENTAL.items()},
}


def widened(array: Array) -> Array:
    return array.astype(computed_in(array.dtype), copy=False)


def common_shape(operands: Sequence[TensorType], builder: Builder, operator: str) -> Shape:
    first = operands[0].shape
    for other in operands[1:]:
        if other.shape != first:
            message = say("{} needs equal shapes, but got {} and {}", operator, first, other.shape)
            if len(other.shape) != len(first):
                raise ShapeError(message.text())
            for left, right in zip(first, other.shape, strict=True):
                builder.require(eq(left, right), message)
    return first


def common_dtype(operands: Sequence[TensorType], allowed: frozenset[int], operator: str) -> DType:
    dtypes = dict.fromkeys(operand.dtype for operand in operands)
    if len(dtypes) != 1 or category(operands[0].dtype) not in allowed:
        raise DTypeError(f"{operator} does not take {' with '.join(map(str, dtypes))}")
    return operands[0].dtype


@dataclass(frozen=True)
class Elementwise(Op):
    function: str

    @property
    def name(self) -> str:
        return self.function

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        function = FUNCTIONS[self.function]
        if len(operands) != function.arity:
            raise ShapeError(f"{self.name} takes {function.arity} operands, not {len(operands)}")
        values = operands
        if self.function == "where":
            common_dtype(operands[:1], BOOLS, "the condition of where")
            values = operands[1:]
        dtype = common_dtype(values, function.categories, self.name)
        shape = common_shape(operands, builder, self.name)
        return TensorType(shape, BOOL if function.gives_bool else dtype)

    def compute(self, *operands: Array) -> Array:
        function = FUNCTIONS[self.function]
        result = np.asarray(function.meaning(*map(widened, operands)))
        return result if function.gives_bool else result.astype(operands[-1].dtype, copy=False)


@dataclass(frozen=True)
class Cast(Op):
    """Floats become integers by truncation, saturating at the ends; NaN becomes 0."""

    dtype: DType

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        return TensorType(operands[0].shape, self.dtype)

    def shortcut(self, operands: Sequence[Node], result: TensorType) -> Node | None:
        return operands[0] if operands[0].dtype == self.dtype else None

    def compute(self, *operands: Array) -> Array:
        source = widened(operands[0])
        if not is_float(source.dtype) or category(self.dtype) != 1:
            return source.astype(computed_in(self.dtype)).astype(self.dtype, copy=False)
        low, high = extremes(self.dtype)
        result = np.where((source > low) & (source < high), source, 0).astype(self.dtype)
        result[source <= low], result[source >= high] = low, high
        return result


@dataclass(frozen=True)
class Bitcast(Op):
    """The same bits read as another type of the same width."""

    dtype: DType

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        source = operands[0].dtype
        if source.itemsize != self.dtype.itemsize or BOOL in (source, self.dtype):
            raise DTypeError(f"the bits of {source} cannot be read as {self.dtype}")
        return TensorType(operands[0].shape, self.dtype)

    def compute(self, *operands: Array) -> Array:
        return operands[0].view(self.dtype)
