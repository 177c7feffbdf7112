"""Cuts and joins that run at once, in the library that the arrays belong to."""

from __future__ import annotations

import operator as python
import sys
from collections.abc import Sequence
from functools import cache, reduce
from typing import Any

import array_api_compat
import numpy as np

from partita.arrays import is_array, is_torch
from partita.dtypes import BY_NAME, promote
from partita.errors import ArgumentError, ShapeError
from partita.ops.arguments import normal_dim
from partita.ops.cutting.sequence import PieceList
from partita.partition import Partition, index_keys


def _is_any_array(value: Any) -> bool:
    return is_array(value) or bool(array_api_compat.is_array_api_obj(value))


def shape_of(x: Any, name: str) -> tuple[Any, ...]:
    if not _is_any_array(x):
        raise ArgumentError(f"{name} needs a tensor, but got {type(x).__name__}")
    return tuple(x.shape)


def axis_of(x: Any, dim: Any, name: str) -> tuple[int, int]:
    """`dim` counted from the front, and its length."""
    shape = shape_of(x, name)
    dim = normal_dim(integer(dim, name), len(shape), name)
    try:
        return dim, python.index(shape[dim])
    except TypeError:  # A lazy library may not know a length until it computes.
        raise ShapeError(
            f"{name} needs the length of dim {dim}, but the shape is {shape}"
        ) from None


def _as_python(array: Any) -> Any:
    return (array if hasattr(array, "tolist") else np.asarray(array)).tolist()


def integer(value: Any, name: str) -> int:
    """An int, or the value of a one-element integer array."""
    if isinstance(value, int | np.integer):
        return int(value)
    if _is_any_array(value) and all(size == 1 for size in value.shape):
        if type(number := np.array(_as_python(value)).item()) is int:
            return number
    raise ArgumentError(f"{name} needs an integer, but got {value!r:.60}")


def integers(value: Any, name: str) -> list[int] | None:
    """The items of a list or of an integer vector, or None for any other value."""
    if isinstance(value, list | tuple | range):
        return [item if type(item) is int else integer(item, name) for item in value]
    if not _is_any_array(value) or value.ndim != 1:
        return None
    items: list[int] = _as_python(value)
    if items and type(items[0]) is not int:
        raise ArgumentError(f"{name} needs integers, but got a vector of {value.dtype}")
    return items


def pieces(x: Any, dim: int, partition: Partition, *, drops_axis: bool = False) -> PieceList:
    """The library's own views of `x`."""
    if is_torch(x) and partition.tiles and partition.count:
        # One call, and for autograd one node, where a narrow per piece would make one each.
        return PieceList(
            x.unbind(dim) if drops_axis else x.split_with_sizes(partition.extents()[1], dim)
        )
    if array_api_compat.is_jax_array(x):
        _let_jax_return_pieces()
    return PieceList(map(x.__getitem__, index_keys(partition, dim, drops_axis=drops_axis)))


@cache
def _let_jax_return_pieces() -> None:
    """JAX looks inside a list, but inside a subclass of list only when it is told to."""
    sys.modules["jax"].tree_util.register_pytree_node(
        PieceList, lambda items: (list(items), None), lambda _, items: PieceList(items)
    )


def in_one_library(arrays: Sequence[Any]) -> tuple[Any, list[Any]]:
    """The arrays' namespace, and the arrays in it with one dtype. NumPy yields to any other."""
    foreign = [array for array in arrays if not isinstance(array, np.ndarray)]
    try:
        library = array_api_compat.array_namespace(*(foreign or arrays))
    except TypeError as error:
        raise ArgumentError(f"cannot join arrays of different libraries: {error}") from None
    if foreign:
        arrays = [library.asarray(a) if isinstance(a, np.ndarray) else a for a in arrays]
    distinct = {array.dtype for array in arrays}
    dtypes = {str(d).rpartition(".")[2]: d for d in distinct} if len(distinct) > 1 else {}
    if not dtypes or not dtypes.keys() <= BY_NAME.keys():
        return library, list(arrays)
    name = reduce(promote, (BY_NAME[name] for name in sorted(dtypes))).name
    common = dtypes[name] if name in dtypes else getattr(library, name)
    return library, [library.astype(array, common, copy=False) for array in arrays]
