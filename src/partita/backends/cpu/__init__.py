"""The back end that generates vectorised, threaded machine code through LLVM."""

from __future__ import annotations

from collections.abc import Sequence

from partita.backends.cpu import host, target
from partita.backends.cpu.driver import compile_plan
from partita.backends.cpu.executable import Executable
from partita.dtypes import FLOAT32, computed_in
from partita.graph import Builder, Graph, Node, Op, rewrite
from partita.lower import lower
from partita.ops.nn.attention import Attention
from partita.ops.primitives import Cast, MatMul
from partita.runtime.options import Options


def claims(node: Node) -> bool:
    return isinstance(node.op, Attention) and computed_in(node.dtype) == FLOAT32


def compile(graph: Graph, options: Options) -> Executable:
    plan = lower(_with_wide_products(graph))
    context = host.shared().context(options.threads or host.available_cores())
    return Executable(plan, compile_plan(plan, target.current()), context)


def _with_wide_products(graph: Graph) -> Graph:
    """Tiles read float32, so the operands of a 16-bit product are widened first."""

    def is_narrow(op: Op, operands: Sequence[Node]) -> bool:
        return isinstance(op, MatMul | Attention) and operands[0].dtype != computed_in(
            operands[0].dtype
        )

    def widen(builder: Builder, op: Op, operands: Sequence[Node]) -> Node | None:
        if not is_narrow(op, operands):
            return None
        wide = builder.emit(op, *(builder.emit(Cast(FLOAT32), operand) for operand in operands))
        return builder.emit(Cast(operands[0].dtype), wide)

    nodes = (step for step in graph.walk() if isinstance(step, Node))
    return (
        rewrite(graph, {MatMul: [widen], Attention: [widen]})
        if any(is_narrow(n.op, n.operands) for n in nodes)
        else graph
    )
