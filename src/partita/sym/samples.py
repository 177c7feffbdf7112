"""A few valuations that agree with the facts. A claim that fails at one needs no attempt at proof.

Most questions put to the prover have the answer no, and searching for a proof is what takes time.
"""

from __future__ import annotations

import copy
import random
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from partita.sym.expr import Atom, Axis, Expr, FloorDiv, Symbol, Symbolic
from partita.sym.numeric import apply_to_arrays

_COUNT = 32
_FOR_ALL_SYMBOLS = (1, 2, 12, 64, 384)  # Valuations that equalities between sizes do not rule out.
_CANDIDATES = (0, 1, 1, 2, 3, 5, 7, 12, 32, 33, 64, 77, 128, 250, 384, 1001, 4096, 100_003)


class Samples:
    """Values are arrays of Python's integers, with one element for each valuation."""

    def __init__(self) -> None:
        self._is_possible = np.ones(_COUNT, bool)
        self._known: dict[Symbolic, tuple[Any, Any]] = {}

    def where_not_negative(self, size: Expr) -> Samples:
        narrower, (value, is_defined) = copy.copy(self), self._evaluate(size)
        narrower._is_possible = self._is_possible & is_defined & (value >= 0)
        return narrower

    def has_negative(self, size: Expr) -> bool:
        value, is_defined = self._evaluate(size)
        return bool(((value < 0) & is_defined & self._is_possible).any())

    def _evaluate(self, part: int | Symbolic) -> tuple[Any, Any]:
        """The values, and where they mean something."""
        if isinstance(part, int):
            return np.full(_COUNT, part, object), True
        if (known := self._known.get(part)) is None:
            masks = (self._evaluate(child)[1] for child in part.children)
            is_defined = reduce(np.logical_and, (m for m in masks if m is not True), True)
            if isinstance(part, Symbol):
                value = _drawn(part)
            elif isinstance(part, Axis):
                extent = self._evaluate(part.extent)[0]
                value, is_defined = _drawn(part) % np.maximum(extent, 1), is_defined & (extent > 0)
            else:
                if isinstance(part, FloorDiv) and isinstance(part.divisor, Expr):
                    is_defined = is_defined & (self._evaluate(part.divisor)[0] != 0)
                value = apply_to_arrays(part, lambda child: self._evaluate(child)[0])
            known = self._known[part] = value, is_defined
        return known


@lru_cache(maxsize=1024)
def _drawn(variable: Atom) -> Any:
    """The same in every run. A negative value counts from the end of an axis."""
    may_be_negative = not isinstance(variable, Symbol) or variable.signed
    rng = random.Random(variable.order[-1])
    choices = (*_CANDIDATES, -1, -1, -1, -2, -50) if may_be_negative else _CANDIDATES
    own = rng.choices(choices, k=_COUNT - len(_FOR_ALL_SYMBOLS))
    return np.array([*_FOR_ALL_SYMBOLS, *own], object)
