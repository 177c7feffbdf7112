"""The order in which an intermediate tensor's axes should lie in memory.

Matrix products make rows, and their users like to read rows. So the order of a product's result
is kept through the views that follow, which leaves a network of convolutions channels-last.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from partita.graph import Node, Op, map_sizes
from partita.lower.costs import repeats
from partita.lower.hints import guess, guess_count
from partita.lower.routines import Routine
from partita.ops.nn.attention import Attention
from partita.ops.primitives import (
    Bitcast,
    Cast,
    Concat,
    Elementwise,
    Expand,
    MatMul,
    Narrow,
    Permute,
    Reduce,
    View,
)
from partita.sym import Facts, Shape, axes_of

Order = tuple[int, ...]


def preferred_orders(nodes: Sequence[Node]) -> dict[Node, Order]:
    """For the nodes that have a preference: their axes, from the one that should vary slowest."""
    orders: dict[Node, Order] = {}
    for node in nodes:
        if (order := _preference(node, orders)) is not None:
            orders[node] = order
    return orders


def _preference(node: Node, orders: dict[Node, Order]) -> Order | None:
    natural = tuple(range(len(node.shape)))
    given = next((orders[operand] for operand in node.operands if operand in orders), None)
    match node.op:
        case Routine(order=order):
            return order or natural
        case MatMul():
            return natural
        case Attention() if len(natural) > 2:  # Heads side by side, as the next product reads them.
            return (*natural[:-3], natural[-2], natural[-3], natural[-1])
        case Elementwise() | Cast() | Bitcast() | Reduce() | Concat() | Narrow():
            return given
        case Expand():
            return None if repeats(node) else given
        case Permute(order) if given is not None:
            return tuple(order.index(dim) for dim in given)
        case View() if given is not None:
            return _seen_through(node.op, node.operands[0].shape, node.shape, given)
    return None


@lru_cache(maxsize=1024)
def _seen_through(view: Op, source: Shape, shape: Shape, order: Order) -> Order:
    """Sorts a view's axes by how far one step along each goes, at typical sizes."""
    assert isinstance(view, View)
    typical = map_sizes(view, lambda size: size if axes_of(size) else guess_count(size))
    sizes, facts = tuple(map(guess_count, source)), Facts()

    def offset(moved: int | None) -> int:
        index = tuple(int(dim == moved) for dim in range(len(shape)))
        positions, flat = typical.source_index(index, sizes, facts), 0
        for dim in order:
            flat = flat * sizes[dim] + guess(positions[dim])
        return flat

    origin = offset(None)
    steps = [0 if size == 1 else abs(offset(dim) - origin) for dim, size in enumerate(shape)]
    return tuple(sorted(range(len(shape)), key=lambda dim: (steps[dim] > 0, -steps[dim])))
