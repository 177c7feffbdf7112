"""A few valuations that agree with the facts. A claim that fails at one needs no attempt at proof.

Most questions put to the prover have the answer no, and searching for a proof is what takes time.
"""

from __future__ import annotations

import copy
import random
from collections.abc import Mapping
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from partita.sym.expr import Atom, Axis, Expr, FloorDiv, Symbol, Symbolic, by_order, parts_of
from partita.sym.numeric import apply_to_arrays

_COUNT, _ENOUGH = 32, 16
_FOR_ALL_SYMBOLS = (1, 2, 12, 64, 384)  # Valuations that equalities between sizes do not rule out.
_CANDIDATES = (0, 1, 1, 2, 3, 5, 7, 12, 32, 33, 64, 77, 128, 250, 384, 1001, 4096, 100_003)


class Samples:
    """Values are arrays of Python's integers, with one element for each valuation."""

    def __init__(self, moved: Mapping[Symbol, Any] = {}) -> None:
        self._moved = moved  # Symbols that no longer have the values that were drawn for them.
        self._bounds: tuple[Expr, ...] = ()
        self._is_possible = np.ones(_COUNT, bool)
        self._known: dict[Symbolic, tuple[Any, Any]] = {}

    def where_not_negative(self, size: Expr) -> Samples:
        narrower = copy.copy(self)
        narrower._bounds = (*self._bounds, size)
        narrower._is_possible = self._is_possible & self._meets(size)
        symbols = [v for v in size.variables if isinstance(v, Symbol)]
        is_lost = self._is_possible & ~narrower._is_possible
        if symbols and is_lost.any() and narrower._is_possible.sum() < _ENOUGH:
            return narrower._mended(is_lost, max(symbols, key=by_order))
        return narrower

    def _mended(self, is_lost: Any, symbol: Symbol) -> Samples:
        """Wins back what the last bound ruled out, where another value of `symbol` meets all."""
        edge = abs(self._bounds[-1].terms.get((), 0))
        choices = np.array([*_CANDIDATES, edge, edge + 1], object)
        trials = choices[(np.arange(len(choices))[:, None] + np.arange(_COUNT)) % len(choices)]
        trial = Samples({**self._moved, symbol: trials})
        affected = (bound for bound in self._bounds if symbol in parts_of(bound))
        fits = reduce(np.logical_and, map(trial._meets, affected), is_lost)
        is_won, first = fits.any(axis=0), trials[fits.argmax(axis=0), range(_COUNT)]
        mended = Samples(
            {**self._moved, symbol: np.where(is_won, first, self._evaluate(symbol)[0])}
        )
        mended._bounds, mended._is_possible = self._bounds, self._is_possible | is_won
        return mended

    def _meets(self, bound: Expr) -> Any:
        value, is_defined = self._evaluate(bound)
        return (value >= 0) & is_defined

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
                value = self._moved.get(part, _drawn(part))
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
