"""Dead code removal."""

from dataclasses import replace

from partita.graph.ir import Check, Graph, Node, sizes_in
from partita.sym import Condition, variables_of


def prune(graph: Graph, also: Condition = True) -> Graph:
    """`graph` without the nodes that no result, no check and not `also` depends on."""
    live = set(graph.results)
    symbols = set(variables_of(*graph.sizes, also))
    kept: list[Node | Check] = []
    for step in reversed(graph.steps):
        parts = [step]
        if isinstance(step, Node):
            parts += [inner for region in step.op.regions for inner in region.walk()]
            has_checks = any(isinstance(part, Check) for part in parts)
            if step not in live and symbols.isdisjoint(step.op.binds) and not has_checks:
                continue
            live.update(step.dependencies)
        for part in parts:
            subject = part if isinstance(part, Check) else (part.op, part.type)
            symbols.update(*(size.variables for size in sizes_in(subject)))
        kept.append(step)
    return replace(graph, steps=tuple(reversed(kept)))
