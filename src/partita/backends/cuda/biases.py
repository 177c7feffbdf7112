"""Lets cuBLAS add a product's bias, which saves a kernel where another library call follows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from partita.dtypes import is_float
from partita.graph import Builder, Edits, Graph, Node, Replay, TensorType
from partita.lower.routines import Routine
from partita.ops.composite import Composite
from partita.ops.primitives import Elementwise, Expand, MatMul, Reshape
from partita.ops.tensor import Tensor


@dataclass(frozen=True)
class Addmm(Composite):
    """addmm(bias [n], left [m, k], right [k, n])."""

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        return MatMul().result_type(operands[1:], builder)

    def decompose(self, *operands: Tensor) -> Tensor:
        bias, left, right = operands
        return left.apply(MatMul(), right) + bias


def biased_products(graph: Graph) -> Edits:
    nodes = [step for step in graph.walk() if isinstance(step, Node)]
    bodies = (graph, *(region for node in nodes for region in node.op.regions))
    uses = Counter(operand for node in nodes for operand in node.operands)
    uses.update(result for body in bodies for result in body.results)
    edits = {}
    for node in nodes:
        if node.op == Elementwise("add") and is_float(node.dtype) and node.shape:
            for first, second in (node.operands, node.operands[::-1]):
                product, bias = _behind(first, Reshape), _behind(second, Expand)
                is_alone = isinstance(product.op, MatMul) and uses[first] == uses[product] == 1
                if is_alone and len(product.shape) == 2 and product.shape[1] == node.shape[-1]:
                    if bias.shape == (*[1] * (len(node.shape) - 1), node.shape[-1]):
                        edits[node] = partial(_added, node, product, bias)
    return edits


def _behind(node: Node, view: type) -> Node:
    return node.operands[0] if isinstance(node.op, view) else node


def _added(node: Node, product: Node, bias: Node, replay: Replay) -> Node:
    emit, shape = replay.builder.emit, replay.sizes(node.shape)
    vector = emit(Reshape(shape[-1:]), replay.nodes[bias])
    left, right = (replay.nodes[operand] for operand in product.operands)
    return emit(Reshape(shape), emit(Routine(Addmm(), 0), vector, left, right))
