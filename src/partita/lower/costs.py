"""What it would cost to compute a node's element again, in rough instructions."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from partita.graph import Node
from partita.ops.primitives import (
    FUNCTIONS,
    Bitcast,
    Cast,
    Concat,
    Elementwise,
    Expand,
    Gather,
    MatMul,
    View,
)

PRODUCT = math.inf
"""The cost of anything that should run on the tile of a matrix product."""

_LOAD = 2


def _own_cost(node: Node) -> float:
    match node.op:
        case Elementwise(function):
            return FUNCTIONS[function].cost
        case Cast():
            return 1
        case Gather():
            return _LOAD
        case MatMul():
            return PRODUCT
    return 0


def repeats(node: Node) -> bool:
    """Whether it is an expansion of an axis that is known to have length 1."""
    return isinstance(node.op, Expand) and any(
        own == 1 != wanted for own, wanted in zip(node.operands[0].shape, node.shape, strict=True)
    )


def _is_pointwise(node: Node) -> bool:
    return isinstance(node.op, Elementwise | Cast | Bitcast | View) and not repeats(node)


def chain_costs(nodes: Sequence[Node], stored: Collection[Node]) -> dict[Node, float]:
    """The cost of each node and of the pointwise work that serves it alone.

    That work is the node's subtree among post-dominators. Other uses lead to the tree's root, None.
    """
    position = {node: place for place, node in enumerate(nodes)}
    parent: dict[Node, Node | None] = dict.fromkeys(stored)
    for node in reversed(nodes):
        parent.setdefault(node, None)
        for operand in node.dependencies:
            user = node if _is_pointwise(node) else None
            other = parent.get(operand, user)
            while user is not other and user is not None and other is not None:
                if position[user] < position[other]:
                    user = parent[user]
                else:
                    other = parent[other]
            parent[operand] = user if user is other else None
    costs: dict[Node, float] = defaultdict(float)
    for node in nodes:
        costs[node] += _own_cost(node)
        if isinstance(node.op, Concat) and any(costs[piece] == PRODUCT for piece in node.operands):
            costs[node] = PRODUCT
        if (above := parent[node]) is not None and not isinstance(node.op, Concat):
            costs[above] += costs[node]
    return costs


def cone_costs(nodes: Sequence[Node]) -> dict[Node, float]:
    """The cost of each node from the program's inputs and constants alone."""
    costs: dict[Node, float] = {}
    for node in nodes:
        below = sum(costs.get(operand, _LOAD) for operand in dict.fromkeys(node.operands))
        if not node.operands:
            costs[node] = 0 if node.type.numel == 1 else _LOAD
        elif repeats(node):
            costs[node] = min(below, 1)
        elif _is_pointwise(node):
            costs[node] = _own_cost(node) + below
        else:
            costs[node] = math.inf
    return costs
