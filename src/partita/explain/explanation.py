"""Gathers the facts about one compilation."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from partita.backends import Executable
from partita.dtypes import Array
from partita.explain import records, text
from partita.explain.cuts import Cuts
from partita.explain.dataflow import Dataflow, in_order
from partita.explain.outline import Item, outline
from partita.graph import Graph, Node, Read
from partita.lower import terms
from partita.lower.plan import Kernel, Plan
from partita.runtime.inputs import bind_symbols
from partita.runtime.options import Options
from partita.runtime.program import Program
from partita.runtime.results import (
    ArrayOutput,
    ContainerOutput,
    CutOutput,
    MappedOutput,
    NumberOutput,
    Output,
    SizeOutput,
)
from partita.sym import Facts, show, substitute

_MOST_RUNS, _FEWEST_RUNS, _SECONDS_TO_SPEND = 101, 3, 0.3
_KINDS = {
    terms.Attend: "attention",
    terms.Dot: "matrix product",
    terms.Sort: "sort",
    terms.Update: "scatter",
    terms.Running: "scan",
    terms.Reduction: "reduction",
    terms.Lookup: "gather",
}


class Explanation:
    """What `Model.explain` returns. Print it, or let a notebook show it.

    `inputs`, `outputs`, `checks`, `kernels`, `cuts` and `copies` are lists of plain records.
    `scratch` is a formula for the bytes of scratch memory in a call. If inputs were given, `sizes`
    has the sizes that they bind, each kernel has `seconds`, and `scratch_bytes` is a number unless
    it depends on the data.
    """

    def __init__(
        self,
        name: str,
        program: Program,
        executable: Executable,
        options: Options,
        arrays: Sequence[Array] | None = None,
    ) -> None:
        self.name, self.device = name, options.device
        self._program, self._executable = program, executable
        self.is_lowered = executable.plan is not None
        plan = executable.plan or Plan(program.graph, (), (), ())
        graph, flow = plan.graph, Dataflow(plan)
        self.inputs = [records.Port(n.origin.place, str(n.type)) for n in graph.parameters]
        self.outputs = list(_outputs(program.output, "output", plan, flow))
        self.learned = list(_learned(graph))
        self.checks = [
            records.Check(show(c.condition), c.message.text(), c.origin, c.is_guard)
            for c in graph.checks
        ]
        seconds = {} if arrays is None else _median_seconds(executable, arrays)
        described = {k: _described(k, flow, seconds.get(k)) for k in plan.kernels}
        self.kernels = list(described.values())
        self.outline: tuple[Item, ...] = outline(plan.steps, described)
        cuts = Cuts(program.graph, plan, flow)
        self.cuts = cuts.outcomes() if self.is_lowered else []
        self.copies = cuts.copies()
        scratch = Facts().simplify(plan.scratch_bytes)
        bound = {} if arrays is None else bind_symbols(graph, arrays)
        self.scratch, known = show(scratch), substitute(scratch, bound)
        self.scratch_bytes = known if isinstance(known, int) else None
        self.sizes = {symbol.name: size for symbol, size in bound.items()}
        self.seconds = sum(seconds.values()) if seconds else None

    def to_dict(self) -> dict[str, Any]:
        """All of it, in the types that `json` takes."""
        single = ("name", "device", "sizes", "seconds", "scratch", "scratch_bytes")
        lists = ("inputs", "outputs", "learned", "checks", "kernels", "cuts", "copies")
        return {name: getattr(self, name) for name in single} | {
            name: list(map(asdict, getattr(self, name))) for name in lists
        }

    def __str__(self) -> str:
        return text.render(self)

    __repr__ = __str__


def _median_seconds(executable: Executable, arrays: Sequence[Array]) -> dict[Kernel, float]:
    runs: list[dict[Kernel, float]] = []
    end = time.perf_counter() + _SECONDS_TO_SPEND
    while len(runs) < _FEWEST_RUNS or (len(runs) < _MOST_RUNS and time.perf_counter() < end):
        runs.append(executable.kernel_seconds(arrays))
    return {kernel: statistics.median(run[kernel] for run in runs) for kernel in runs[0]}


def _described(kernel: Kernel, flow: Dataflow, seconds: float | None) -> records.Kernel:
    present = {type(term) for term in terms.walk(*(part.nest for part in kernel.parts))}
    plain = "copy" if all(part.is_copy for part in kernel.parts) else "elementwise"
    kind = next((name for term, name in _KINDS.items() if term in present), plain)
    number, reads = flow.numbers[kernel], in_order(flow.reads[kernel])
    return records.Kernel(
        number, kind, kernel.result, kernel.origins, kernel.reason, reads, seconds
    )


def _learned(graph: Graph) -> Iterator[records.Learned]:
    for step in graph.walk():
        if isinstance(step, Node) and isinstance(step.op, Read):
            yield records.Learned(step.op.symbol.name, step.origin)


def _outputs(output: Output, name: str, plan: Plan, flow: Dataflow) -> Iterator[records.Port]:
    def made_by(*positions: int) -> tuple[int | str, ...]:
        buffers = (buffer for n, buffer in enumerate(plan.results) if n in positions)
        return in_order(flow.sources_of(*buffers))

    match output:
        case ContainerOutput(_, items, keys):
            for key, item in zip(keys or range(len(items)), items, strict=True):
                yield from _outputs(item, f"{name}[{key!r}]", plan, flow)
        case ArrayOutput("inputs", position):
            source = plan.graph.parameters[position].origin.place
            yield records.Port(name, f"a view of {source}", (source,))
        case ArrayOutput(_, position) | NumberOutput(position):
            yield records.Port(name, str(plan.graph.results[position].type), made_by(position))
        case CutOutput(whole, dim):
            (port,) = _outputs(whole, name, plan, flow)
            yield records.Port(name, f"pieces of {port.type} along dim {dim}", port.reads)
        case MappedOutput(count, columns):
            reads = made_by(*(values for values, _ in columns))
            yield records.Port(name, f"a list of length {show(count)}", reads)
        case SizeOutput(value):
            yield records.Port(name, show(value))
