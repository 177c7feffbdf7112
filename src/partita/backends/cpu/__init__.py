"""The back end that generates vectorised, threaded machine code through LLVM."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

from partita.backends.cpu import host, machine, target
from partita.backends.cpu.driver import compile_plan
from partita.backends.cpu.executable import Executable
from partita.dtypes import FLOAT32, computed_in
from partita.graph import Builder, Graph, Node, rewrite
from partita.lower import Plan, lower
from partita.ops.nn.attention import Attention
from partita.ops.primitives import Cast, MatMul
from partita.runtime import cache
from partita.runtime.options import Options


def claims(node: Node) -> bool:
    return isinstance(node.op, Attention) and computed_in(node.dtype) == FLOAT32


def compile(graph: Graph, options: Options) -> Executable:
    return compile_cached(graph, lambda: graph, options)


def compile_cached(source: Graph, optimised: Callable[[], Graph], options: Options) -> Executable:
    """The cache is keyed on the front end's graph, so a hit skips the passes and lowering too."""
    processor, lowered = target.current(), functools.cache(lambda: plan_of(optimised()))
    compiled = cache.fetch(
        lambda: compile_plan(lowered(), processor, options.precision),
        (machine.describe(processor), replace(options, threads=None)),
        source,
    )
    context = host.shared().context(options.threads or host.available_cores())
    return Executable(source, compiled, lowered, context)


def plan_of(graph: Graph) -> Plan:
    return lower(_with_wide_products(graph))


def _with_wide_products(graph: Graph) -> Graph:
    """Tiles read float32, so the operands of a 16-bit product are widened first."""

    def is_narrow(node: Node) -> bool:
        return isinstance(node.op, MatMul | Attention) and node.dtype != computed_in(node.dtype)

    def widen(builder: Builder, node: Node) -> Node | None:
        if not is_narrow(node):
            return None
        operands = (builder.emit(Cast(FLOAT32), operand) for operand in node.operands)
        return builder.emit(Cast(node.dtype), builder.emit(node.op, *operands))

    if any(isinstance(step, Node) and is_narrow(step) for step in graph.walk()):
        return rewrite(graph, {MatMul: [widen], Attention: [widen]})
    return graph
