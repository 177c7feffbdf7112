"""From a front end's graph to something that runs."""

from __future__ import annotations

from partita import backends
from partita.graph import Graph
from partita.passes import optimise
from partita.runtime.options import Options


def build(graph: Graph, options: Options) -> backends.Executable:
    backend = backends.find(options.device)
    return backend.compile(optimise(graph, backend.claims), options)
