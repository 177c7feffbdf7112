"""What became of a program's cuts and joins, and why each remaining copy exists."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from partita.explain import records
from partita.explain.dataflow import Dataflow, in_order, read_by, written_by
from partita.explain.wording import in_kernels
from partita.graph import Graph, Loop, Node, Origin
from partita.lower.plan import Allocate, Kernel, Part, Plan, Repeat, all_steps
from partita.lower.terms import Map
from partita.ops.primitives import Concat, Narrow
from partita.sym import Size, show, total


def _kind(node: Node) -> str | None:
    if isinstance(node.op, Concat) or (isinstance(node.op, Loop) and node.op.joins):
        return "join"
    return "cut" if isinstance(node.op, Narrow) else None


def nodes_in(graph: Graph) -> Iterator[Node]:
    return (step for step in graph.walk() if isinstance(step, Node))


def _sites(nodes: Iterable[Node]) -> dict[tuple[str, Origin], None]:
    return dict.fromkeys((kind, node.origin) for node in nodes if (kind := _kind(node)))


def _copying_parts(kernel: Kernel) -> list[Part]:
    """Those of the first body, as the others do the same work for rarer shapes."""
    return [part for part in kernel.bodies[0].parts if part.is_copy]


def _copies_a_tensor(kernel: Kernel) -> bool:
    """Not just one number, such as the length of a piece."""
    return any(part.nest.loops.members for part in _copying_parts(kernel))


class Cuts:
    def __init__(self, source: Graph, plan: Plan, flow: Dataflow) -> None:
        self._source, self._plan, self._flow = source, plan, flow
        self._remaining = _sites(nodes_in(plan.graph))
        self._kernels: dict[tuple[str, Origin], list[Kernel]] = defaultdict(list)
        self._joining: set[Kernel] = set()
        fused = ((kernel, site) for kernel in plan.kernels for site in _sites(kernel.nodes))
        looped = ((kernel, ("join", origin)) for kernel, origin in self._joining_in_loops())
        for kernel, (kind, origin) in dict.fromkeys((*fused, *looped)):
            self._kernels[kind, origin].append(kernel)
            if kind == "join":
                self._joining.add(kernel)

    def _joining_in_loops(self) -> Iterator[tuple[Kernel, Origin]]:
        """The kernels that write into a loop's joined result, which is allocated outside it."""
        loops = {n.op.index: n.origin for n in nodes_in(self._plan.graph) if isinstance(n.op, Loop)}
        for loop in all_steps(self._plan.steps):
            if isinstance(loop, Repeat):
                own = {step.buffer for step in loop.body if isinstance(step, Allocate)}
                for kernel in (step for step in loop.body if isinstance(step, Kernel)):
                    targets = {b for part in kernel.parts for b in written_by(part)}
                    if any(buffer.kind == "owned" for buffer in targets - own):
                        yield kernel, loops[loop.index]

    def outcomes(self) -> list[records.Cut]:
        return [self._outcome(*site) for site in _sites(nodes_in(self._source))]

    def _outcome(self, kind: str, origin: Origin) -> records.Cut:
        kernels = self._kernels[kind, origin]
        if kind == "join":
            copying = [kernel for kernel in kernels if _copying_parts(kernel)]
            outcome = "each piece is computed in place"
        else:
            copying = [k for k in kernels if _copies_a_tensor(k) and k not in self._joining]
            outcome = "each piece is read in place"
        if copying:
            kernels, outcome = copying, "a piece is copied"
        elif not kernels and (kind, origin) not in self._remaining:
            outcome = "it needs no code"
        numbers = tuple(self._flow.numbers[kernel] for kernel in kernels)
        return records.Cut(kind, origin, not copying, outcome, numbers)

    def copies(self) -> list[records.Copy]:
        return [self._copy(k, parts) for k in self._plan.kernels if (parts := _copying_parts(k))]

    def _copy(self, kernel: Kernel, parts: list[Part]) -> records.Copy:
        number, buffers = self._flow.numbers[kernel], [b for part in parts for b in read_by(part)]
        sources = in_order(self._flow.sources_of(*buffers) - {number})
        names = [f'input "{source}"' for source in sources if isinstance(source, str)]
        if numbers := [source for source in sources if isinstance(source, int)]:
            names.append(in_kernels(numbers))
        if any(buffer.kind == "constant" for buffer in buffers):
            names.append("a constant")
        reason = kernel.reason
        if kernel in self._joining:
            reason = f"a piece already lies elsewhere, and the join is stored as {reason}"
        size = show(total(map(_bytes_written, parts)))
        return records.Copy(number, size, ", ".join(names) or "its own result", reason)


def _bytes_written(part: Part) -> Size:
    assert isinstance(part.nest, Map)
    return part.nest.loops.count * sum(store.value.dtype.itemsize for store in part.nest.stores)
