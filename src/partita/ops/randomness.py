"""Random numbers. Each is a hash of the seed and of its own position, so none needs another.

The hash is SplitMix64: its outputs are a mix of the multiples of one odd number.
"""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from partita import sym
from partita.dtypes import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    DType,
    as_dtype,
    computed_in,
    extremes,
    is_float,
    is_integer,
)
from partita.errors import ArgumentError, DTypeError
from partita.graph import Builder
from partita.ops.arguments import as_shape, as_size, require_floats, require_rank
from partita.ops.arithmetic import any_true, cos, isfinite, log, sqrt, where
from partita.ops.calling import operator
from partita.ops.creation import positions
from partita.ops.primitives import Reshape
from partita.ops.promotion import Operand, as_tensor, cast, elementwise
from partita.ops.reductions import cumsum, reduce
from partita.ops.sorting import ranked, searchsorted
from partita.ops.tensor import Tensor
from partita.sym import Shape, Size, product, say

__all__ = ["bernoulli", "multinomial", "rand", "rand_like", "randint", "randn", "randn_like"]

_UINT64 = np.dtype("uint64")
_INCREMENT = 0x9E3779B97F4A7C15


def _word(value: Operand, builder: Builder) -> Tensor:
    """One integer as a rank-0 uint64."""
    word = as_tensor(value, builder)
    if not is_integer(word.dtype):
        raise DTypeError(f"{builder.origin.operator} needs an integer seed, but got {word.dtype}")
    return cast(word.apply(Reshape(())), _UINT64)


def _mixed(words: Tensor) -> Tensor:
    words = (words ^ (words >> 30)) * 0xBF58476D1CE4E5B9
    words = (words ^ (words >> 27)) * 0x94D049BB133111EB
    return words ^ (words >> 31)


def _outputs(seed: Tensor, numbers: Tensor) -> Tensor:
    # Mixing the seed first puts the streams of neighbouring seeds far apart.
    return _mixed(_mixed(seed + _INCREMENT) + (numbers + 1) * _INCREMENT)


def derive_seed(seed: Tensor, number: Operand) -> Tensor:
    """The seed of one of many streams that are independent of each other, and of `seed`'s own."""
    return cast(_outputs(_word(seed, seed.builder), ~_word(number, seed.builder)), INT64)


def _random_words(shape: Shape, seed: Operand, builder: Builder) -> Tensor:
    builder.require_shape(shape, builder.origin.operator)
    numbers = cast(positions(product(shape), builder), _UINT64).apply(Reshape(shape))
    return _outputs(_word(seed, builder), numbers)


def _float_dtype(dtype: Any, builder: Builder) -> DType:
    chosen = FLOAT32 if dtype is None else as_dtype(dtype)
    if not is_float(chosen):
        raise DTypeError(f"{builder.origin.operator} gives floats, not {chosen}")
    return chosen


@operator
def rand(*size: Any, seed: Operand, dtype: Any = FLOAT32, builder: Builder) -> Tensor:
    """As `torch.rand`, from `seed`, an int or an integer tensor. The numbers are Partita's own."""
    dtype = _float_dtype(dtype, builder)
    # With no more bits than the type holds, no number rounds up to 1.
    bits = ml_dtypes.finfo(dtype).nmant + 1  # type: ignore[no-untyped-call]
    top = _random_words(as_shape(size, builder), seed, builder) >> (64 - bits)
    whole = cast(top, INT32 if bits < 32 else INT64)
    return cast(cast(whole, computed_in(dtype)) * 2.0**-bits, dtype)


@operator
def randn(*size: Any, seed: Operand, dtype: Any = FLOAT32, builder: Builder) -> Tensor:
    """As `torch.randn`, from `seed`, by the Box-Muller transform."""
    dtype, sizes = _float_dtype(dtype, builder), as_shape(size, builder)
    radius, angle = (
        rand(sizes, seed=derive_seed(_word(seed, builder), n), dtype=computed_in(dtype))
        for n in range(2)
    )
    return cast(sqrt(-2 * log(1 - radius)) * cos(angle * math.tau), dtype)


@operator
def rand_like(x: Tensor, *, seed: Operand, dtype: Any = None) -> Tensor:
    """As `torch.rand_like`, from `seed`."""
    return rand(x.sizes, seed=seed, dtype=x.dtype if dtype is None else dtype, builder=x.builder)


@operator
def randn_like(x: Tensor, *, seed: Operand, dtype: Any = None) -> Tensor:
    """As `torch.randn_like`, from `seed`."""
    return randn(x.sizes, seed=seed, dtype=x.dtype if dtype is None else dtype, builder=x.builder)


@operator
def randint(
    low: Any, high: Any, size: Any = None, *, seed: Operand, dtype: Any = INT64, builder: Builder
) -> Tensor:
    """As `torch.randint`, from `seed`: `randint(high, size)` or `randint(low, high, size)`."""
    low, high, size = (0, low, high) if size is None else (low, high, size)
    low, high = as_size(low, builder), as_size(high, builder)
    dtype = INT64 if dtype is None else as_dtype(dtype)
    least, greatest = map(int, extremes(INT64 if is_float(dtype) else dtype))
    message = say("randint has no {} from {} up to {}", dtype.name, low, high, error=ArgumentError)
    builder.require(sym.lt(low, high), message)
    if dtype.itemsize < 8:
        builder.require(sym.all_of(sym.ge(low, least), sym.le(high, greatest + 1)), message)
    words = _random_words(as_shape(size, builder), seed, builder)
    first, end = _word(low, builder), _word(high, builder)
    return cast(cast(elementwise("fmod", [words, end - first], _UINT64) + first, INT64), dtype)


def _forbid(flags: Tensor, needed: str) -> None:
    message = say("{} needs {}", flags.builder.origin.operator, needed, error=ArgumentError)
    flags.builder.require(sym.negate(any_true(flags)), message)


@operator
def bernoulli(x: Tensor, *, seed: Operand) -> Tensor:
    """As `torch.bernoulli`, from `seed`: 1 with the probabilities in `x`, and otherwise 0."""
    require_floats(x)
    _forbid(~((x >= 0) & (x <= 1)), "probabilities from 0 to 1")
    return cast(rand_like(x, seed=seed, dtype=computed_in(x.dtype)) < x, x.dtype)


@operator
def multinomial(
    x: Tensor, num_samples: Size, replacement: bool = False, *, seed: Operand
) -> Tensor:
    """As `torch.multinomial`, from `seed`."""
    require_floats(x)
    require_rank(x, 1, 2)
    builder, weights = x.builder, cast(x, FLOAT64)
    count = as_size(num_samples, builder)
    _forbid(~isfinite(weights) | (weights < 0), "weights that are finite and not negative")
    _forbid(reduce("maximum", weights, -1, keepdim=False) <= 0, "a positive weight in each row")
    if replacement:
        sums = cumsum(weights, -1)
        draws = rand(*x.sizes[:-1], count, seed=seed, dtype=FLOAT64, builder=builder)
        return searchsorted(sums, (1 - draws) * reduce("maximum", sums, -1, keepdim=True))
    # A race of exponential clocks that run at the weights' rates.
    times = -log(1 - rand_like(weights, seed=seed))
    return ranked(
        where(weights > 0, times / weights, math.inf), -1, count, descending=False
    ).indices
