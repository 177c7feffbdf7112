"""Declared shapes of inputs."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from partita import sym
from partita.dtypes import INT64, DType, as_dtype
from partita.errors import ArgumentError
from partita.graph import Builder, Origin, TensorType
from partita.ops.tensor import Tensor, lift
from partita.sym import Size, say


@dataclass(frozen=True)
class Dim:
    """A dynamic axis. Axes with the same name must have the same size on each call."""

    name: str
    min: int = 0
    max: int | None = None
    multiple_of: int = 1

    def __post_init__(self) -> None:
        numbers = (self.min, self.multiple_of, self.min if self.max is None else self.max)
        if not isinstance(self.name, str) or not all(isinstance(n, int) for n in numbers):
            raise ArgumentError(f"a Dim needs a name and integer bounds, but got {self}")
        if self.min < 0 or self.multiple_of < 1:
            raise ArgumentError(f"{self} needs min >= 0 and multiple_of >= 1")
        if self.max is not None and self.max // self.multiple_of * self.multiple_of < self.min:
            raise ArgumentError(f"no size satisfies {self}")


@dataclass(frozen=True, init=False)
class Spec:
    """The shape and dtype of an input. An axis is an int, a `Dim`, or a string that names one."""

    shape: tuple[int | Dim, ...]
    dtype: DType

    def __init__(self, shape: Sequence[int | str | Dim], dtype: Any = "float32") -> None:
        if isinstance(shape, str) or not isinstance(shape, Sequence):
            raise ArgumentError(f"a Spec's shape is a tuple of axes, but got {shape!r}")
        object.__setattr__(self, "shape", tuple(map(_axis, shape)))
        object.__setattr__(self, "dtype", as_dtype(dtype))


def _axis(axis: Any) -> int | Dim:
    if isinstance(axis, str | Dim):
        return Dim(axis) if isinstance(axis, str) else axis
    if not hasattr(axis, "__index__") or axis < 0:
        raise ArgumentError(f"an axis is a size, a name or a Dim, but got {axis!r}")
    return operator.index(axis)


class Declarations:
    """Adds parameters to a graph, with one symbol for each name and a check for each bound."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self.symbols: dict[str, Size] = {}

    def parameter(self, name: str, spec: Spec) -> Tensor:
        shape = tuple(self._symbol(axis) if isinstance(axis, Dim) else axis for axis in spec.shape)
        node = self._builder.parameter(name, TensorType(shape, spec.dtype))
        with self._builder.at(Origin("input")):
            for axis in spec.shape:
                if isinstance(axis, Dim):
                    self._require_bounds(axis)
        return Tensor(node, self._builder)

    def integer(self, name: str) -> Any:
        """An int argument, which stays symbolic."""
        node = self._builder.parameter(name, TensorType((), INT64))
        return lift(self._builder.read(node, name), self._builder)

    def _symbol(self, dim: Dim) -> Size:
        if dim.name not in self.symbols:
            self.symbols[dim.name] = self._builder.symbol(dim.name)
        return self.symbols[dim.name]

    def _require_bounds(self, dim: Dim) -> None:
        size, require = self.symbols[dim.name], self._builder.require
        require(sym.ge(size, dim.min), say("{} must be at least {}", dim.name, dim.min))
        if dim.max is not None:
            require(sym.le(size, dim.max), say("{} must be at most {}", dim.name, dim.max))
        message = say("{} must be a multiple of {}", dim.name, dim.multiple_of)
        require(sym.divides(dim.multiple_of, size), message)
