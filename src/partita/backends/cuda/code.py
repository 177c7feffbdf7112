"""Triton's blocks of values, and loops over them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from partita.backends.cuda.text import Text
from partita.dtypes import BOOL, DType, is_float


@dataclass(frozen=True)
class Lanes:
    """One axis of a block: 0 for its rows, 1 for its columns. `mask` names the lanes that exist."""

    dim: int
    count: int
    mask: str | None


@dataclass(frozen=True)
class Value:
    """A scalar, or a block that varies along `lanes`."""

    name: str
    dtype: DType
    lanes: frozenset[Lanes] = frozenset()

    def __str__(self) -> str:
        return self.name


def type_name(dtype: DType) -> str:
    return "tl.int1" if dtype == BOOL else f"tl.{dtype.name}"


def unsigned(dtype: DType) -> DType:
    return np.dtype(f"uint{8 * dtype.itemsize}")


def mask_of(lanes: frozenset[Lanes]) -> str | None:
    return " & ".join(sorted(own.mask for own in lanes if own.mask)) or None


class Code(Text):
    """The body of a kernel, whose sizes and offsets have the type `index`."""

    def __init__(self, index: DType) -> None:
        super().__init__()
        self.index = index

    def emit(self, template: str, *operands: Value, dtype: DType | None = None) -> Value:
        """The result has the type of the last operand, unless `dtype` says otherwise."""
        lanes = frozenset[Lanes]().union(*(operand.lanes for operand in operands))
        own = operands[-1].dtype if dtype is None else dtype
        return Value(self.name(template.format(*operands)), own, lanes)

    def constant(self, number: float, dtype: DType) -> Value:
        """Always typed, as Triton would pick a bare number's type from its value."""
        if is_float(dtype) and not (math.isfinite(number) and repr(float(number)) != "-0.0"):
            bits = np.array(number, dtype).view(unsigned(dtype))  # Triton 3.6 would drop the sign.
            return self.bits_as(self.constant(bits.item(), bits.dtype), dtype)
        plain = np.array(number, dtype).item()
        return self.emit(f"tl.full([], {plain!r}, {type_name(dtype)})", dtype=dtype)

    def to(self, value: Value, dtype: DType) -> Value:
        if value.dtype == dtype:
            return value
        return self.emit(f"{{}}.to({type_name(dtype)})", value, dtype=dtype)

    def bits_as(self, value: Value, dtype: DType) -> Value:
        return self.emit(f"{{}}.to({type_name(dtype)}, bitcast=True)", value, dtype=dtype)

    def compare(self, template: str, *operands: Value) -> Value:
        return self.emit(template, *operands, dtype=BOOL)

    def where(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.emit("tl.where({}, {}, {})", condition, if_true, if_false)

    @contextmanager
    def loop(self, end: Value, step: int = 1) -> Iterator[Value]:
        """A `while`, because the interpreter gives the counter of a `for` no type."""
        counter = self.variable(str(self.constant(0, self.index)), "i")
        with self.block(f"while {counter} < {end}"):
            yield Value(counter, self.index)
            self.line(f"{counter} += {step}")
