"""What an ONNX name stands for during translation."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from partita import limits
from partita.dtypes import BOOL, INT32, INT64, Array, DType
from partita.errors import DTypeError, LimitError
from partita.graph import Builder
from partita.ops.arguments import as_shape
from partita.ops.cutting.sequence import Pieces
from partita.ops.primitives import Concat, Reshape
from partita.ops.promotion import as_tensor, cast
from partita.ops.tensor import Tensor
from partita.sym import Shape, Symbolic, product

MAX_SIZES = 128
"""The most elements of a tensor that is followed element by element."""

SIZE_DTYPES = (INT64, INT32, BOOL)


@dataclass(frozen=True, eq=False, slots=True)
class Known:
    """A tensor whose elements are known now, and which is not in the graph until data needs it.

    If `array` holds objects, they are sizes, or conditions for a bool tensor.
    """

    array: Array
    dtype: DType

    @staticmethod
    def of(elements: Any, dtype: DType = INT64) -> Known:
        array = np.asarray(elements, object)
        if any(isinstance(element, Symbolic) for element in array.flat):
            return Known(array, dtype)
        wrapped = [(int(element) + 2**63) % 2**64 - 2**63 for element in array.flat]
        return Known(np.array(wrapped, INT64).astype(dtype).reshape(array.shape), dtype)

    @staticmethod
    def constant(array: Array) -> Known:
        return Known(array, array.dtype)

    @property
    def sizes(self) -> Shape:
        return self.array.shape

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def is_symbolic(self) -> bool:
        return bool(self.array.dtype == object)


Dense: TypeAlias = Tensor | Known
Value: TypeAlias = Any
"""A `Dense`, a sequence of tensors, or None for an optional that is empty."""


def dense(value: Value) -> Dense:
    if not isinstance(value, Tensor | Known):
        kind = "nothing" if value is None else "a sequence"
        raise DTypeError(f"expected a tensor, but got {kind}")
    return value


def sequence(value: Value) -> list[Tensor] | Pieces:
    if not isinstance(value, list | Pieces):
        raise DTypeError(
            f"expected a sequence, but got {'nothing' if value is None else 'a tensor'}"
        )
    return value


def items_of(value: Value) -> list[Tensor]:
    """A sequence's tensors one by one, which takes a compilation for each length."""
    pieces = sequence(value)
    if isinstance(pieces, Pieces):
        return pieces.exactly(pieces.builder.specialize(pieces.count))
    return pieces


def tensor_of(value: Value, builder: Builder) -> Tensor:
    value = dense(value)
    if isinstance(value, Tensor):
        return value
    if not value.is_symbolic:
        return Tensor(builder.constant(value.array), builder)
    elements = (builder.facts.simplify(element) for element in value.array.flat)
    first, *rest = (cast(as_tensor(e, builder), value.dtype).apply(Reshape((1,))) for e in elements)
    return (first.apply(Concat(0), *rest) if rest else first).apply(Reshape(value.sizes))


def known(value: Value) -> Known | None:
    """`value` element by element, if it is small and needs nothing from the run."""
    if isinstance(value, Known):
        return value if value.array.size <= MAX_SIZES else None
    if isinstance(value, Tensor) and is_small(value.node.shape):
        array = value.builder.value_of(value.node)
        return None if array is None else Known.constant(array)
    return None


def is_small(shape: Iterable[Any]) -> bool:
    count = 1
    for size in shape:
        if not isinstance(size, int):
            return False
        count *= size
    return count <= MAX_SIZES


def sizes_of(value: Value, builder: Builder) -> Shape:
    """The elements of an integer tensor. Those that are data are read on each call."""
    value = dense(value)
    if isinstance(value, Known) and value.dtype in (INT64, INT32):
        return builder.facts.shape(tuple(value.array.ravel().tolist()))
    tensor = cast(tensor_of(value, builder), INT64)
    if (count := builder.specialize(product(tensor.sizes))) > limits.MAX_TRACED_PIECES:
        raise LimitError(f"{count:,} sizes are given; the limit is {limits.MAX_TRACED_PIECES:,}")
    return as_shape(tensor.flatten(), builder)
