"""Runs the checks on the inputs' shapes first, so that every node is typed with all they say."""

from __future__ import annotations

from dataclasses import replace

from partita.graph import Check, Graph, Node, sizes_in
from partita.sym import Facts, ne, parts_of, variables_of
from partita.sym.expr import FloorDiv


def check_shapes_first(graph: Graph) -> Graph:
    """Only checks outside all loops and branches move. Every call that succeeds passes those."""
    known = variables_of(*(size for node in graph.parameters for size in node.shape))
    facts, early, late = Facts(), list[Check](), list[Node | Check]()
    for step in graph.steps:
        if isinstance(step, Check) and _can_run(step, facts, known):
            early.append(step)
            facts.assume(step.condition)
            continue
        if isinstance(step, Check) and step.is_guard:
            break  # What follows may not apply at all to a call that fails this.
        late.append(step)
    return replace(graph, steps=(*early, *late, *graph.steps[len(early) + len(late) :]))


def _can_run(check: Check, facts: Facts, known: frozenset[object]) -> bool:
    parts = parts_of(check.condition)
    return all(size.variables <= known for size in sizes_in(check)) and all(
        facts.proves(ne(part.divisor, 0)) for part in parts if isinstance(part, FloorDiv)
    )
