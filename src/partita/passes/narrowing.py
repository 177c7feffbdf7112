"""Computes only the range of a result that is used, such as the last token's logits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from partita.graph import Edits, Graph, Node, Replay
from partita.ops.nn.attention import Attention
from partita.ops.nn.convolution import Convolution
from partita.ops.primitives import MatMul, Narrow, Reshape
from partita.passes.patterns import graphs_in
from partita.passes.strands import Strand, follow, restricted
from partita.sym import Size

# Other operators are fused into their users, which compute only what they read.
_COSTLY = MatMul | Attention | Convolution


@dataclass(frozen=True)
class _Range:
    """`length` positions from `start` on, of a strand that has `whole`."""

    strand: Strand
    whole: Size
    start: Size
    length: Size


_Cuts = dict[Node, tuple[_Range, Sequence[_Range | None]]]
"""For nodes that only one range is needed of: that range, and the range of each operand."""


def narrow_early(graph: Graph) -> Edits:
    edits = {}
    for body in graphs_in(graph):
        needed = _partly_needed(body)
        cuts: _Cuts = {}
        for node in reversed(needed):
            if isinstance(node.op, _COSTLY) or any(n in cuts for n in node.operands):
                cuts[node] = needed[node]
        made: dict[Node, Node] = {}
        for node in body.nodes:
            if node not in needed and isinstance(node.op, Narrow) and node.operands[0] in cuts:
                edits[node] = partial(_build_range, node.operands[0], cuts, made)
    return edits


def _partly_needed(graph: Graph) -> _Cuts:
    """From the last node to the first."""
    wanted: dict[Node, _Range | None] = dict.fromkeys(graph.results)  # None is all of it.
    needed: _Cuts = {}
    for node in reversed(graph.nodes):
        op, part = node.op, wanted.get(node)
        ranges: Sequence[_Range | None] = [None] * len(node.dependencies)
        if part and (strands := follow(node, part.strand, part.whole)):
            ranges = [replace(part, strand=strand) if strand else None for strand in strands]
            needed[node] = part, ranges
        elif isinstance(op, Narrow) and op.step == 1:
            ranges = [_Range(Strand(op.dim), node.operands[0].shape[op.dim], op.start, op.length)]
        for operand, own in zip(node.dependencies, ranges, strict=True):
            wanted[operand] = own if wanted.get(operand, own) == own else None
    return needed


def _build_range(last: Node, cuts: _Cuts, made: dict[Node, Node], replay: Replay) -> Node:
    pending = [last]
    while pending:
        node = pending[-1]
        if missing := [n for n in node.operands if n in cuts and n not in made]:
            pending += missing
        elif pending.pop() not in made:
            part, ranges = cuts[node]
            operands = [
                made.get(operand) or _cut(replay, operand, own)
                for operand, own in zip(node.operands, ranges, strict=True)
            ]
            op = replay.sizes(restricted(node, part.strand, part.start, part.length))
            with replay.builder.at(node.origin):
                made[node] = replay.builder.emit(op, *operands)
    return made[last]


def _cut(replay: Replay, old: Node, part: _Range | None) -> Node:
    node, emit = replay.nodes[old], replay.builder.emit
    if part is None:
        return node
    part = replay.sizes(part)
    strand, shape = part.strand, node.shape
    if strand.outer == 1:
        return emit(Narrow(strand.dim, part.start * strand.inner, part.length * strand.inner), node)
    factors = (strand.outer, part.whole, strand.inner)
    node = emit(Reshape((*shape[: strand.dim], *factors, *shape[strand.dim + 1 :])), node)
    node = emit(Narrow(strand.dim + 1, part.start, part.length), node)
    return emit(Reshape(strand.resized(shape, part.length)), node)
