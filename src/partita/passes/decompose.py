"""Replaces the composites that a back end does not claim by their definitions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from partita.graph import Edits, Graph, Node, Replay
from partita.ops.composite import Composite


def decompose(graph: Graph, claims: Callable[[Node], bool]) -> Edits:
    return {
        step: partial(_expand, step.op, step.operands)
        for step in graph.walk()
        if isinstance(step, Node) and isinstance(step.op, Composite) and not claims(step)
    }


def _expand(op: Composite, operands: tuple[Node, ...], replay: Replay) -> Node:
    return replay.sizes(op).expand(replay.builder, [replay.nodes[node] for node in operands])
