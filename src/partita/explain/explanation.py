"""Gathers the facts about one compilation."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from partita import backends
from partita.backends import Executable
from partita.dtypes import Array
from partita.errors import FileError
from partita.explain import page, records, text
from partita.explain.cuts import Cuts, nodes_in
from partita.explain.dataflow import Dataflow, in_order
from partita.explain.listing import show_plan
from partita.explain.outline import Item, outline
from partita.explain.wording import part_name, printable
from partita.graph import Check, Constant, Graph, Node, Origin, Read, map_sizes
from partita.lower import terms
from partita.lower.plan import Kernel, Plan
from partita.passes import optimise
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
from partita.sym import Facts, show, substitute, variables_of

_MOST_RUNS, _FEWEST_RUNS, _SECONDS_TO_SPEND = 101, 3, 0.3
_KINDS = {
    terms.Call: "library call",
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
        # The graph that runs may take more, such as the room in which a donated input grows.
        given = program.graph.parameters
        parameters = *given, *graph.parameters[len(given) :]
        self.inputs = [records.Port(n.origin.place, str(n.type)) for n in parameters]
        self.outputs = _outputs(program, plan, flow)
        self.learned = list(_learned(graph))
        self.checks = [
            records.Check(show(c.condition), c.message.text(), c.origin, c.is_guard)
            for c in graph.checks
        ]
        seconds = {} if arrays is None else _median_seconds(executable, arrays)
        working = _origins(node for node in nodes_in(graph) if not _is_idle(node))
        described = {k: _described(k, flow, working, seconds.get(k)) for k in plan.kernels}
        self.kernels = list(described.values())
        self.outline: tuple[Item, ...] = outline(plan.steps, described)
        cuts = Cuts(program.graph, plan, flow)
        self.cuts = cuts.outcomes() if self.is_lowered else []
        self.copies = cuts.copies()
        scratch = _facts(graph).simplify(plan.scratch_bytes)
        sizes = {} if arrays is None else bind_symbols(program.graph, arrays)
        self.sizes = {symbol.name: size for symbol, size in sizes.items()}
        bound = {v: self.sizes[v.name] for v in variables_of(scratch) if v.name in self.sizes}
        self.scratch, known = show(scratch), substitute(scratch, bound)
        self.scratch_bytes = known if isinstance(known, int) else None
        self.seconds = sum(seconds.values()) if seconds else None

    def to_dict(self) -> dict[str, Any]:
        """All of it, in the types that `json` takes."""
        single = ("name", "device", "sizes", "seconds", "scratch", "scratch_bytes")
        lists = ("inputs", "outputs", "learned", "checks", "kernels", "cuts", "copies")
        return {name: getattr(self, name) for name in single} | {
            name: [asdict(one, dict_factory=_as_json) for one in getattr(self, name)]
            for name in lists
        }

    def html(self) -> str:
        """One self-contained page, with a picture of the graph."""
        return page.document(self)

    def dump(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Writes each stage of the compilation into `folder`, and returns the files in order.

        They are the source graph, the graph after each pass, the plan, and the generated code.
        """
        graphs = [("source", self._program.graph)]
        claims = backends.find(self.device).claims
        optimise(self._program.graph, claims, lambda name, graph: graphs.append((name, graph)))
        texts = [(f"{name}.txt", _lines(str(graph))) for name, graph in graphs]
        if (plan := self._executable.plan) is not None:
            texts += [("plan.txt", _lines(show_plan(plan))), *self._executable.listings().items()]
        digits = len(str(len(texts) - 1))
        paths = [Path(folder, f"{n:0{digits}}-{name}") for n, (name, _) in enumerate(texts)]
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
            for path, (_, contents) in zip(paths, texts, strict=True):
                path.write_text(contents, "utf-8")
        except OSError as error:
            raise FileError(f"cannot write to {folder}: {error.strerror}") from None
        return paths

    def _repr_html_(self) -> str:
        return page.fragment(self)

    def __str__(self) -> str:
        return text.render(self)

    __repr__ = __str__


def _as_json(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """A kernel's origins already list those that they absorbed."""
    return {name: value for name, value in fields if name != "absorbed"}


def _lines(listing: str) -> str:
    return "".join(f"{printable(line)}\n" for line in listing.split("\n"))


def _median_seconds(executable: Executable, arrays: Sequence[Array]) -> dict[Kernel, float]:
    runs: list[dict[Kernel, float]] = []
    end = time.perf_counter() + _SECONDS_TO_SPEND
    while len(runs) < _FEWEST_RUNS or (len(runs) < _MOST_RUNS and time.perf_counter() < end):
        runs.append(executable.kernel_seconds(arrays))
    return {kernel: statistics.median(run[kernel] for run in runs) for kernel in runs[0]}


def _is_idle(node: Node) -> bool:
    return node.op.is_free or isinstance(node.op, Constant)


def _origins(nodes: Iterable[Node]) -> dict[Origin, None]:
    return dict.fromkeys(own for node in nodes for own in node.origin.sources if own.operator)


def _described(
    kernel: Kernel, flow: Dataflow, working: Container[Origin], seconds: float | None
) -> records.Kernel:
    # An operator that does work belongs to the kernel that does it, not to one with its views.
    origins = _origins(n for n in kernel.nodes if not _is_idle(n) or n.origin not in working)
    present = {type(term) for term in terms.walk(*(part.nest for part in kernel.parts))}
    plain = "copy" if all(part.is_copy for part in kernel.parts) else "elementwise"
    kind = next((name for term, name in _KINDS.items() if term in present), plain)
    number, reads = flow.numbers[kernel], in_order(flow.reads[kernel])
    return records.Kernel(number, kind, kernel.result, (*origins,), kernel.reason, reads, seconds)


def _learned(graph: Graph) -> Iterator[records.Learned]:
    for node in nodes_in(graph):
        if isinstance(node.op, Read):
            origin = node.origin if node.origin.operator else node.operands[0].origin
            yield records.Learned(node.op.symbol.name, origin)


def _facts(graph: Graph) -> Facts:
    return Facts().given(*(step.condition for step in graph.steps if isinstance(step, Check)))


def _outputs(program: Program, plan: Plan, flow: Dataflow) -> list[records.Port]:
    """In the source's types, since a result that grows in place is no result of the plan."""
    graph, facts = program.graph, _facts(program.graph)

    def made_by(*positions: int) -> tuple[int | str, ...]:
        buffers = (buffer for n, buffer in enumerate(plan.results) if n in positions)
        return in_order(flow.sources_of(*buffers))

    def ports(output: Output, name: str) -> Iterator[records.Port]:
        own = name or "output"
        match output:
            case ContainerOutput(_, items, keys):
                for key, item in zip(keys or range(len(items)), items, strict=True):
                    yield from ports(item, part_name(name, key))
            case ArrayOutput("inputs", position):
                source = graph.parameters[position].origin.place
                yield records.Port(own, f"a view of {source}", (source,))
            case ArrayOutput(_, position) | NumberOutput(position):
                type = map_sizes(graph.results[position].type, facts.simplify)
                yield records.Port(own, str(type), made_by(position))
            case CutOutput(whole, dim):
                (port,) = ports(whole, name)
                yield records.Port(own, f"pieces of {port.type} along dim {dim}", port.reads)
            case MappedOutput(count, columns):
                reads = made_by(*(values for values, _ in columns))
                yield records.Port(own, f"a list of length {show(count)}", reads)
            case SizeOutput(value):
                yield records.Port(own, show(value))

    found, names = list(ports(program.output, "")), program.calls.output_names
    if len(names) != len(found):
        return found
    return [replace(port, name=name) for port, name in zip(found, names, strict=True)]
