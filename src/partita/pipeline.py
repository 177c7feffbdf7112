"""From a front end's graph to something that runs."""

from __future__ import annotations

from functools import partial

from partita import backends, donation, stowage
from partita.arrays import Arrays
from partita.graph import Graph
from partita.passes import optimise
from partita.runtime.options import Options


def build(graph: Graph, options: Options) -> backends.Executable:
    """The rooms of donated inputs are NumPy's, so a back end with other arrays copies as usual."""
    compile = partial(_compile, options=options)
    if options.donate and type(backends.arrays_of(options.device)) is Arrays:
        return donation.build(graph, options.donate, compile)
    return compile(graph)


def _compile(graph: Graph, options: Options) -> backends.Executable:
    backend = backends.find(options.device)
    optimised = partial(optimise, graph, backend.claims)
    if isinstance(backend, backends.Caching):
        executable = backend.compile_cached(graph, optimised, options)
    else:
        executable = backend.compile(optimised(), options)
    stowage.rest_all()
    return executable
