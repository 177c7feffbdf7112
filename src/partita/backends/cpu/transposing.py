"""The schedule for a map that reads along one axis and writes along another.

It goes by square tiles. What runs across the stores is computed along its own axis first, and then
transposed in registers.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache, partial

from partita import sym
from partita.backends.cpu.accesses import NEAR
from partita.backends.cpu.code import ceil_divided
from partita.backends.cpu.evaluation import Evaluator
from partita.backends.cpu.tasks import own_units
from partita.backends.cpu.tiles import transposed
from partita.backends.cpu.values import Pointer
from partita.dtypes import BOOL, FLOAT32, computed_in
from partita.lower import terms
from partita.lower.hints import guess_count
from partita.lower.nests import is_contiguous, linear
from partita.lower.terms import Dot, Load, Map, Reduction, walk
from partita.sym import Axis, Size

_STRIP = 256  # Of the stores' axis, in one unit.


@dataclass(frozen=True)
class Crossing:
    """The stores run along `along`, and the reads of each of `values` along `across`."""

    along: Axis
    across: Axis
    values: tuple[terms.Value, ...]

    def units(self, nest: Map) -> Size:
        others = (a.extent for a in nest.loops.members if a not in (self.along, self.across))
        strips = sym.ceildiv(self.across.extent, 16) * sym.ceildiv(self.along.extent, _STRIP)
        return sym.product(others) * strips


def is_far(load: Load, axis: Axis) -> bool:
    line = linear(load, axis)
    is_near = line is not None and isinstance(line[0], int) and abs(line[0]) <= NEAR
    return axis in load.axes and not is_near and not is_contiguous(load, axis)


@lru_cache(maxsize=256)
def crossing(nest: Map) -> Crossing | None:
    if len(nest.loops.members) < 2:
        return None
    *others, along = nest.loops.members
    inner = {
        t
        for r in walk(nest)
        if isinstance(r, Load | Reduction | Dot)
        for c in r.children
        for t in walk(c)
    }
    read = walk(*(store.value for store in nest.stores))
    leaves = [t for t in read if isinstance(t, Load | Reduction | Dot) and t not in inner]
    for across in (axis for axis in reversed(others) if guess_count(axis.extent) > NEAR):
        values = []
        for leaf in leaves:
            loads = [term for term in walk(leaf) if isinstance(term, Load)]
            suits = leaf.dtype != BOOL and not any(is_far(load, across) for load in loads)
            if suits and across in leaf.axes and any(is_far(load, along) for load in loads):
                values.append(leaf)
        if values and all(isinstance(leaf, Load) or leaf in values for leaf in leaves):
            return Crossing(along, across, tuple(values))
    return None


def emit(evaluator: Evaluator, nest: Map, crossing: Crossing) -> None:
    code, along, across = evaluator.code, crossing.along, crossing.across
    others = [axis for axis in nest.loops.members if axis not in (along, across)]
    side = code.target.lanes(FLOAT32)
    tiles = {value: code.array(computed_in(value.dtype), side * side) for value in crossing.values}
    for tile in tiles.values():  # Rows past the edge are moved about too.
        with code.loop(0, side) as row:
            (tile + row * side).store(code.constant(0, tile.dtype, side))
    with evaluator.not_empty(nest.loops.members):
        height, width = evaluator.size(across.extent), evaluator.size(along.extent)
        strips = ceil_divided(width, _STRIP), ceil_divided(height, side)
        with own_units(code, [*(evaluator.extent(axis.extent) for axis in others), *strips]) as at:
            start, top = at[-2] * _STRIP, at[-1] * side
            rows = (height - top).at_most(side)
            with (
                evaluator.at(dict(zip(others, at, strict=False))),
                code.loop(start, (start + _STRIP).at_most(width), side) as left,
            ):
                columns = (width - left).at_most(side)
                with evaluator.across(across, top, side, rows):
                    evaluator.hoist(crossing.values, [along])
                    with code.loop(0, columns) as column, evaluator.at({along: left + column}):
                        for value, tile in tiles.items():
                            (tile + column * side).store(evaluator.value(value).repeated(side))
                for tile in tiles.values():
                    _transpose(tile, side)
                with (
                    evaluator.across(along, left, side, columns),
                    code.loop(0, rows) as row,
                    evaluator.at({across: top + row}),
                    evaluator.supplying(
                        {v: partial((t + row * side).load, side) for v, t in tiles.items()}
                    ),
                ):
                    evaluator.store_all(nest.stores)


def _transpose(tile: Pointer, side: int) -> None:
    for row, vector in enumerate(transposed([(tile + n * side).load(side) for n in range(side)])):
        (tile + row * side).store(vector)
