"""Cancels cuts against joins."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from weakref import WeakKeyDictionary

from partita.graph import Builder, Edits, Graph, Node, Replay
from partita.ops.primitives import Concat, Narrow
from partita.passes.patterns import count_uses, graphs_in
from partita.sym import Size, all_of, ge, le

# Looking through more pieces than this for each narrow would take quadratic time.
_MAX_SEARCHED = 64


def shorten_join(builder: Builder, node: Node) -> Node | None:
    """Drops empty pieces, and merges pieces that were neighbours before they were cut."""
    assert isinstance(node.op, Concat)
    dim = node.op.dim
    pieces = [piece for piece in node.operands if not builder.facts.equal(piece.shape[dim], 0)]
    pieces = mend(builder, pieces or node.operands[:1], dim)
    if len(pieces) == 1:
        return pieces[0]
    return builder.emit(node.op, *pieces) if len(pieces) < len(node.operands) else None


def mend(builder: Builder, pieces: Sequence[Node], dim: int) -> list[Node]:
    """`pieces`, with each run of consecutive ranges of one tensor as a single range."""
    runs: list[tuple[Node, Narrow | None]] = []
    for piece in pieces:
        if not isinstance(cut := piece.op, Narrow) or cut.dim != dim:
            runs.append((piece, None))
            continue
        source, last = runs[-1] if runs else (None, None)
        if last and source is piece.operands[0] and last.step == cut.step:
            if builder.facts.equal(last.start + last.length * last.step, cut.start):
                runs.pop()
                cut = replace(last, length=last.length + cut.length)
        runs.append((piece.operands[0], cut))
    return [builder.emit(cut, source) if cut else source for source, cut in runs]


_boundaries: WeakKeyDictionary[Node, dict[Size, int]] = WeakKeyDictionary()


def narrow_of_join(builder: Builder, node: Node) -> Node | None:
    """A range of a join is some of its pieces, or a range of one."""
    cut, (join,) = node.op, node.operands
    if not (isinstance(cut, Narrow) and join.op == Concat(cut.dim)):
        return None
    facts, pieces = builder.facts, join.operands
    if (boundaries := _boundaries.get(join)) is None:
        offsets = accumulate((piece.shape[cut.dim] for piece in pieces), initial=0)
        boundaries = _boundaries[join] = {facts.simplify(at): n for n, at in enumerate(offsets)}
    first, end = boundaries.get(cut.start), boundaries.get(cut.start + cut.length)
    if cut.step == 1 and first is not None and end is not None and first < end:
        return builder.emit(join.op, *pieces[first:end])
    start = cut.start
    for piece in pieces[:_MAX_SEARCHED]:
        length = piece.shape[cut.dim]
        if facts.proves(all_of(ge(start, 0), le(start + (cut.length - 1) * cut.step, length - 1))):
            return builder.emit(replace(cut, start=start), piece)
        start -= length
    return None


def flatten_joins(graph: Graph) -> Edits:
    """A join that only feeds another one along the same axis becomes part of it."""
    uses, edits = count_uses(graph), {}
    for body in graphs_in(graph):
        joins = dict.fromkeys(node for node in body.nodes if isinstance(node.op, Concat))
        inner = {
            piece
            for join in joins
            for piece in join.operands
            if piece in joins and piece.op == join.op and uses[piece] == 1
        }
        for join in joins:
            if join not in inner and not inner.isdisjoint(join.operands):
                edits[join] = partial(_join_flat, join, inner)
    return edits


def _join_flat(join: Node, inner: set[Node], replay: Replay) -> Node:
    pieces, pending = [], list(reversed(join.operands))
    while pending:
        if (piece := pending.pop()) in inner:
            pending.extend(reversed(piece.operands))
        else:
            pieces.append(replay.nodes[piece])
    return replay.builder.emit(join.op, *pieces)
