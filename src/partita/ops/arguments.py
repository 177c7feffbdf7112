"""Reading the arguments that are not tensors of data: sizes, shapes and axes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from partita.dtypes import BOOL, INT64, is_float, is_integer
from partita.errors import ArgumentError, DTypeError, ShapeError
from partita.graph import Builder
from partita.ops.primitives import Cast, Narrow, Reshape
from partita.ops.tensor import Tensor
from partita.sym import Expr, Shape, Size, eq, say

Dims = int | Sequence[int] | None


def as_size(value: Any, builder: Builder) -> Size:
    """An int, a symbolic size, or the value of a one-element integer tensor."""
    if isinstance(value, Tensor) and is_integer(value.dtype):
        return builder.read(value.apply(Reshape(())).apply(Cast(INT64)).node)
    if isinstance(value, int | Expr):
        return int(value) if isinstance(value, int) else builder.facts.simplify(value)
    raise ArgumentError(f"{builder.origin.operator} needs an integer, but got {value!r}")


def as_int(value: Any, builder: Builder) -> int:
    """An integer that decides the program's structure, such as an axis."""
    return builder.specialize(as_size(value, builder))


def as_number(value: Any, builder: Builder) -> float:
    """A number that decides the program's structure, such as the order of a norm."""
    if isinstance(value, int | float):
        return value
    if isinstance(value, Expr):
        return builder.specialize(value)
    if isinstance(value, Tensor) and not value.ndim:
        return float(value)
    raise ArgumentError(f"{builder.origin.operator} needs a Python number, but got {value!r}")


def as_shape(value: Any, builder: Builder) -> Shape:
    """Sizes given as a sequence, an integer vector, one size, or `*args` holding any of those."""
    if isinstance(value, tuple | list) and len(value) == 1:
        value = value[0]
    if isinstance(value, Tensor) and value.ndim == 1:
        count = builder.specialize(value.sizes[0])
        value = [value.apply(Narrow(0, position, 1)) for position in range(count)]
    items = value if isinstance(value, tuple | list) else [value]
    return tuple(as_size(item, builder) for item in items)


def normal_dim(dim: int, rank: int, operator: str) -> int:
    if not -rank <= dim < rank:
        valid = f"from {-rank} to {rank - 1}" if rank else "none, as the tensor has rank 0"
        raise ShapeError(f"{operator} got dim {dim}, but the valid dims are {valid}")
    return dim % rank


def as_dim(dim: Any, x: Tensor, *, extra: int = 0) -> int:
    """An axis of `x`, counted from the front. `extra` is the number of axes about to be added."""
    return normal_dim(as_int(dim, x.builder), x.ndim + extra, x.builder.origin.operator)


def as_dims(dims: Any, x: Tensor) -> tuple[int, ...]:
    """Distinct axes of `x`, in the order given. None stands for all of them."""
    if dims is None:
        return tuple(range(x.ndim))
    axes = tuple(as_dim(dim, x) for dim in as_shape(dims, x.builder))
    if len(set(axes)) != len(axes):
        raise ShapeError(f"{x.builder.origin.operator} got the same dim twice in {dims}")
    return axes


def one_of(value: Any, choices: Collection[str | None], parameter: str, builder: Builder) -> None:
    if not isinstance(value, str | None) or value not in choices:
        name, listed = builder.origin.operator, ", ".join(map(repr, choices))
        raise ArgumentError(f"{name} needs `{parameter}` to be one of {listed}, not {value!r}")


def require_rank(x: Tensor, least: int, most: int | None = None, subject: str = "an input") -> None:
    if x.ndim < least or (most is not None and x.ndim > most):
        limit = " or more" if most is None else f" to {most}" if most > least else ""
        template = "{} needs {} of rank {}, but got the shape {}"
        name = x.builder.origin.operator
        raise ShapeError(say(template, name, subject, f"{least}{limit}", x.sizes).text())


def require_sizes(x: Tensor, sizes: Shape, subject: str) -> None:
    name = x.builder.origin.operator
    message = say("{} needs {} of shape {}, but got {}", name, subject, sizes, x.sizes)
    if x.ndim != len(sizes):
        raise ShapeError(message.text())
    for own, wanted in zip(x.sizes, sizes, strict=True):
        x.builder.require(eq(own, wanted), message)


def require_floats(x: Tensor) -> None:
    if not is_float(x.dtype):
        raise DTypeError(f"{x.builder.origin.operator} needs floats, but got {x.dtype}")


def require_mask(x: Tensor) -> None:
    if x.dtype != BOOL:
        raise DTypeError(f"{x.builder.origin.operator} needs a bool mask, but got {x.dtype}")


def require_one_dtype(x: Tensor, *others: Tensor | None) -> None:
    for other in others:
        if other is not None and other.dtype != x.dtype:
            name = x.builder.origin.operator
            raise DTypeError(f"{name} needs one dtype, but got {x.dtype} and {other.dtype}")
