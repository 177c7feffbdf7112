"""Pure functions from graph to graph."""

from collections.abc import Callable

from partita.graph import Graph, Node, rewrite
from partita.passes.decompose import decompose


def optimise(graph: Graph, claims: Callable[[Node], bool]) -> Graph:
    """`graph` as a back end should get it: of primitives, and the composites that it `claims`."""
    graph = rewrite(graph)
    while edits := decompose(graph, claims):
        graph = rewrite(graph, None, edits)
    return graph
