"""Small questions that several passes ask about nodes and graphs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from partita.dtypes import Array, DType
from partita.graph import Builder, Constant, Graph, Node, SizeValue, sizes_in
from partita.ops.primitives import Elementwise, Expand, Reshape, View
from partita.sym import Shape


def graphs_in(graph: Graph) -> Iterator[Graph]:
    """`graph`, and the bodies of its loops and branches at any depth."""
    yield graph
    for node in graph.nodes:
        for region in node.op.regions:
            yield from graphs_in(region)


def count_uses(graph: Graph) -> Counter[Node]:
    """How often each node is an operand or a result, anywhere in `graph`."""
    uses: Counter[Node] = Counter()
    for body in graphs_in(graph):
        uses.update(body.results)
        uses.update(operand for node in body.nodes for operand in node.operands)
    return uses


def function_of(node: Node) -> str | None:
    return node.op.function if isinstance(node.op, Elementwise) else None


def beneath_views(node: Node) -> Node:
    while isinstance(node.op, View):
        (node,) = node.operands
    return node


def contents(node: Node) -> Array | None:
    """The elements of a constant, or of a view of one that has fixed sizes."""
    if isinstance(node.op, Constant):
        return node.op.array
    if isinstance(node.op, View) and next(sizes_in(node.op), None) is None:
        if (source := contents(node.operands[0])) is not None:
            return node.op.compute(source)
    return None


def sole_value(node: Node) -> Any:
    """The number that every element of `node` is, or None if there may be others."""
    match beneath_views(node).op:
        case SizeValue(int(size)):
            return size
        case Constant(array) if array.size:
            bits = array.view(f"u{array.itemsize}")  # Tells 0.0 from -0.0.
            if bits.flat[0] == bits.flat[-1] and (bits == bits.flat[0]).all():
                return array.flat[0].item()
    return None


def scaling(node: Node) -> tuple[Node, float] | None:
    """`(x, factor)` if `node` is `x` times or over one finite number other than zero."""
    function = function_of(node)
    if function in ("mul", "div"):
        for x, other in (node.operands, node.operands[::-1])[: 2 if function == "mul" else 1]:
            if (number := sole_value(other)) and np.isfinite(number):
                return x, number if function == "mul" else 1 / number
    return None


def repeated(builder: Builder, element: Node, shape: Shape) -> Node:
    return builder.emit(Expand(shape), builder.emit(Reshape((1,) * len(shape)), element))


def filled(builder: Builder, number: Any, dtype: DType, shape: Shape) -> Node:
    return repeated(builder, builder.constant(np.array(number, dtype)), shape)
