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
from partita.ops.primitives import Concat, Elementwise, Narrow, View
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


def _moved_through(kernel: Kernel) -> dict[tuple[str, Origin], None]:
    """The cuts and joins that reach a copying kernel's result with no arithmetic on the way."""
    reached = set(kernel.nodes[-1:] if _copying_parts(kernel) else ())
    for node in reversed(kernel.nodes):
        if node in reached and (
            isinstance(node.op, View | Concat) or node.op == Elementwise("copy")
        ):
            reached.update(node.operands)
    return _sites(node for node in kernel.nodes if node in reached)


class Cuts:
    def __init__(self, source: Graph, plan: Plan, flow: Dataflow) -> None:
        self._source, self._plan, self._flow = source, plan, flow
        self._remaining = _sites(nodes_in(plan.graph))
        self._kernels: dict[tuple[str, Origin], list[Kernel]] = defaultdict(list)
        self._moved = {kernel: _moved_through(kernel) for kernel in plan.kernels}
        for kernel in plan.kernels:
            for site in _sites(kernel.nodes):
                self._kernels[site].append(kernel)
        for kernel, origin in self._joining_in_loops():
            if kernel not in self._kernels["join", origin]:
                self._kernels["join", origin].append(kernel)
            if _copying_parts(kernel):
                self._moved[kernel]["join", origin] = None

    def _copies_to_join(self, kernel: Kernel) -> bool:
        return any(kind == "join" for kind, _ in self._moved[kernel])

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
        copying = [kernel for kernel in kernels if (kind, origin) in self._moved[kernel]]
        if kind == "join":
            outcome = "each piece is computed in place"
        else:
            copying = [k for k in copying if _copies_a_tensor(k) and not self._copies_to_join(k)]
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
        if self._copies_to_join(kernel):
            reason = (
                f"they must lie beside the other pieces of a join, which is stored since {reason}"
            )
        size = show(total(map(_bytes_written, parts)))
        return records.Copy(number, size, ", ".join(names) or "its own result", reason)


def _bytes_written(part: Part) -> Size:
    assert isinstance(part.nest, Map)
    return part.nest.loops.count * sum(store.value.dtype.itemsize for store in part.nest.stores)
