"""Small questions that several passes ask about nodes and graphs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from partita.dtypes import Array, DType
from partita.graph import Builder, Constant, Graph, Node, SizeValue, chain_to, sizes_in
from partita.ops.primitives import Elementwise, Expand, Reshape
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
    return chain_to(node)[0]


def contents(node: Node) -> Array | None:
    """The elements of a constant, or of a view of one that has fixed sizes."""
    source, *views = chain_to(node)
    if not isinstance(source.op, Constant) or any(True for v in views for _ in sizes_in(v.op)):
        return None
    return reduce(lambda array, view: view.op.compute(array), views, source.op.array)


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
