"""Guesses at sizes. They only ever choose between ways that are all correct."""

from functools import lru_cache

from partita.sym import Axis, Size, evaluate, variables_of

_TYPICAL_SIZE = 48


@lru_cache(maxsize=4096)
def guess(size: Size) -> int:
    """A typical value, with every axis at 0."""
    return evaluate(
        size, {v: 0 if isinstance(v, Axis) else _TYPICAL_SIZE for v in variables_of(size)}
    )


def guess_count(size: Size) -> int:
    return max(guess(size), 1)
