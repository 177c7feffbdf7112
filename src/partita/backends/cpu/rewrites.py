"""The composites that this back end takes whole, and what it turns them into before lowering."""

from __future__ import annotations

from partita.backends.cpu import winograd
from partita.dtypes import FLOAT32, computed_in
from partita.graph import Builder, Graph, Node, Rules, rewrite
from partita.ops.nn.attention import Attention
from partita.ops.nn.convolution import Convolution
from partita.ops.primitives import Cast


def claims(node: Node) -> bool:
    is_attention = isinstance(node.op, Attention) and computed_in(node.dtype) == FLOAT32
    return is_attention or winograd.suits(node)


def _is_narrow(node: Node) -> bool:
    return isinstance(node.op, Attention) and node.dtype != computed_in(node.dtype)


def _widened(builder: Builder, node: Node) -> Node | None:
    """Attention reads float32, so 16-bit operands are widened first."""
    if not _is_narrow(node):
        return None
    operands = (builder.emit(Cast(FLOAT32), operand) for operand in node.operands)
    return builder.emit(Cast(node.dtype), builder.emit(node.op, *operands))


def _plainly(builder: Builder, node: Node) -> Node:
    assert isinstance(node.op, Convolution)
    return node.op.expand(builder, node.operands)


def prepared(graph: Graph, precision: str) -> Graph:
    """In bfloat16, products are too quick for Winograd's transforms to pay."""
    nodes = (step for step in graph.walk() if isinstance(step, Node))
    if not any(_is_narrow(node) or isinstance(node.op, Convolution) for node in nodes):
        return graph
    convolve = winograd.convolve if precision == "float32" else _plainly
    rules: Rules = {Attention: [_widened], Convolution: [convolve]}
    return rewrite(graph, rules)
