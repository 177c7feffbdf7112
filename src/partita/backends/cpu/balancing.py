"""Powers of two that bring each row and each column of a matrix to a typical size of 1."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from partita.dtypes import FLOAT32, FLOAT64, Array

_FAINT, _HUGE = 2.0**-40, 2.0**40  # Between these, squares are safe in float32.
_BLOCK = 1 << 17
_SAMPLES = 1 << 14
_MOST_ZEROS, _MOST_SMALL = 0.02, 0.25


@dataclass(frozen=True)
class Balance:
    """The size of each row and of each column. It is 0 for one that is all zeros."""

    rows: Array
    columns: Array


def inverse(sizes: Array) -> Array:
    return np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes != 0)


def balance(matrix: Array) -> Balance | None:
    """None unless the matrix is finite and dense: zeros that pick or skip terms must stay exact."""
    depth, width = matrix.shape
    with np.errstate(all="ignore"):
        columns = _sizes(matrix.T, np.einsum("kn,kn->n", matrix, matrix) / depth, 1)
        if not (columns < _HUGE).all():
            return None
        shrink = inverse(columns)
        rows = _sizes(matrix, _scaled_squares(matrix, shrink) / width, shrink)
    k, n = np.random.default_rng(0).integers(0, matrix.shape, (_SAMPLES, 2)).T
    sample = (abs(matrix[k, n]) * shrink[n] * inverse(rows)[k])[(rows[k] != 0) & (columns[n] != 0)]
    if (
        not sample.size
        or np.mean(sample == 0) > _MOST_ZEROS
        or np.mean(sample < 1 / 16) > _MOST_SMALL
    ):
        return None
    return Balance(rows, columns)


def _scaled_squares(matrix: Array, shrink: Array) -> Array:
    """For each row. It goes by blocks that are runs of memory, and that stay in the cache."""
    squares, (depth, width) = np.zeros(len(matrix), FLOAT32), matrix.shape
    is_row_major = matrix.strides[0] > matrix.strides[1]
    down, across = (_BLOCK // width + 1, width) if is_row_major else (depth, _BLOCK // depth + 1)
    for k in range(0, depth, down):
        for n in range(0, width, across):
            block = matrix[k : k + down, n : n + across] * shrink[n : n + across]
            squares[k : k + down] += np.einsum("kn,kn->k", block, block)
    return squares


def _sizes(lines: Array, mean_squares: Array, shrink: Array | int) -> Array:
    """The roots, as powers of two. Those that may have underflowed are measured again."""
    sizes = np.sqrt(mean_squares.astype(FLOAT64))
    faint = np.flatnonzero(sizes < _FAINT)
    sizes[faint] = np.sqrt(np.mean(np.square(lines[faint].astype(FLOAT64) * shrink), axis=1))
    powers = np.exp2(np.rint(np.log2(sizes)).clip(np.finfo(FLOAT32).minexp))
    return np.where(sizes == 0, 0, powers).astype(FLOAT32)
