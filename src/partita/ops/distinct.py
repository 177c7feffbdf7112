"""Finding equal slices, by sorting."""

from __future__ import annotations

from typing import NamedTuple

from partita.dtypes import INT64
from partita.graph import Iteration, Node, loop
from partita.ops import reductions
from partita.ops.arithmetic import maximum
from partita.ops.creation import positions, zeros_like
from partita.ops.indexing import true_positions
from partita.ops.padding import pad_axes
from partita.ops.primitives import Reshape
from partita.ops.scattering import scatter
from partita.ops.shapes import movedim
from partita.ops.sorting import argsort
from partita.ops.tensor import Tensor
from partita.sym import Size, product


class Groups(NamedTuple):
    """Where each group first occurs, which group each slice is in, and how large each group is."""

    firsts: Tensor
    membership: Tensor
    counts: Tensor


def equal_slices(x: Tensor, dim: int, *, consecutive: bool = False) -> Groups:
    """The slices along `dim`, grouped in ascending order. With `consecutive`, a group is a run."""
    moved = movedim(x, dim, 0)
    rows = moved.apply(Reshape((moved.sizes[0], product(moved.sizes[1:]))))
    places = positions(rows.sizes[0], x.builder)
    order = places if consecutive else _sorted_order(rows)
    ranked = rows[order]
    begins = (places == 0) | reductions.any(ranked != ranked[maximum(places - 1, 0)], 1)
    (starts,) = true_positions(begins)
    counts = pad_axes(starts, {0: (0, 1)}, value=rows.sizes[0])[1:] - starts
    numbers = reductions.cumsum(begins, 0, dtype=INT64) - 1
    return Groups(order[starts], scatter(zeros_like(order), 0, order, numbers), counts)


def _sorted_order(rows: Tensor) -> Tensor:
    """The rows' lexicographic order: a stable sort by each column, the last one first."""
    (count, width), builder = rows.sizes, rows.builder
    if width == 1:
        return argsort(rows[:, 0])

    def by_column(turn: Size, carried: list[Node]) -> Iteration:
        order = Tensor(carried[0], builder)
        return Iteration([order[argsort(rows[:, width - 1 - turn][order])].node])

    return Tensor(loop(builder, width, [positions(count, builder).node], by_column)[0], builder)
