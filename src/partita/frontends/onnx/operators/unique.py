"""Unique, by sorting."""

from __future__ import annotations

from partita import ops
from partita.dtypes import INT64
from partita.frontends.onnx.node import Node, translates
from partita.frontends.onnx.operators.looping import Step, repeat
from partita.ops.creation import positions
from partita.ops.indexing import true_positions
from partita.ops.padding import pad_axes
from partita.ops.primitives import Reshape
from partita.ops.tensor import Tensor
from partita.sym import Size, product


def _sorted_order(rows: Tensor) -> Tensor:
    """The rows' lexicographic order: a stable sort by each column, the last one first."""
    count, width = rows.sizes
    if width == 1:
        return ops.argsort(rows[:, 0], stable=True)

    def by_column(turn: Size, state: list[Tensor]) -> Step:
        (order,) = state
        return Step([order[ops.argsort(rows[:, width - 1 - turn][order], stable=True)]])

    return repeat(rows.builder, width, [positions(count, rows.builder)], by_column)[0]


@translates("Unique")
def _unique(node: Node, x: Tensor) -> tuple[Tensor, ...]:
    x, axis = (x, node.axis(x.ndim)) if "axis" in node.attributes else (ops.flatten(x), 0)
    moved = ops.movedim(x, axis, 0)
    rows = moved.apply(Reshape((moved.sizes[0], product(moved.sizes[1:]))))
    order = _sorted_order(rows)
    ranked, places = rows[order], positions(rows.sizes[0], node.builder)
    begins = (places == 0) | ops.any(ranked != ranked[ops.relu(places - 1)], 1)
    (starts,) = true_positions(begins)
    counts = pad_axes(starts, {0: (0, 1)}, value=rows.sizes[0])[1:] - starts
    firsts = order[starts]
    groups = ops.scatter(ops.zeros_like(order), 0, order, ops.cumsum(begins, 0, dtype=INT64) - 1)
    if not node["sorted"]:
        by_appearance = ops.argsort(firsts)
        firsts, counts = firsts[by_appearance], counts[by_appearance]
        groups = ops.argsort(by_appearance)[groups]
    return ops.index_select(x, axis, firsts), firsts, groups, counts
