"""The back end that generates vectorised, threaded machine code through LLVM."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

from partita.backends.cpu import host, machine, target
from partita.backends.cpu.cores import available_cores
from partita.backends.cpu.driver import compile_plan
from partita.backends.cpu.executable import Executable
from partita.backends.cpu.rewrites import claims as claims
from partita.backends.cpu.rewrites import prepared
from partita.graph import Graph
from partita.lower import Plan, lower
from partita.runtime import cache
from partita.runtime.options import Options


def compile(graph: Graph, options: Options) -> Executable:
    return compile_cached(graph, lambda: graph, options)


def compile_cached(source: Graph, optimised: Callable[[], Graph], options: Options) -> Executable:
    """The cache is keyed on the front end's graph, so a hit skips the passes and lowering too."""
    processor = target.current()
    lowered = functools.cache(lambda: plan_of(optimised(), options.precision))
    compiled = cache.fetch(
        lambda: compile_plan(lowered(), processor, options.precision),
        (machine.describe(processor), replace(options, threads=None)),
        source,
    )
    context = host.shared().context(options.threads or available_cores())
    return Executable(source, compiled, lowered, context)


def plan_of(graph: Graph, precision: str = "float32") -> Plan:
    return lower(prepared(graph, precision))
