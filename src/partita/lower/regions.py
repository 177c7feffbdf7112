"""Lowers a graph, and the bodies of its loops and branches, to steps."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, MutableMapping, Sequence
from dataclasses import dataclass

from partita import sym
from partita.graph import (
    Branch,
    Check,
    Constant,
    Graph,
    Loop,
    Node,
    Read,
    Result,
    chain_to,
    varying_sizes,
)
from partita.lower.fusion import Fusion, Region
from partita.lower.kernels import Cache, KernelMaker, MustStoreError
from partita.lower.memory import with_memory
from partita.lower.overwriting import Overwrite
from partita.lower.plan import (
    Address,
    Allocate,
    Assign,
    Bind,
    Buffer,
    Choose,
    Kernel,
    Move,
    Plan,
    Release,
    Repeat,
    Step,
)
from partita.lower.storage import Storage, constant_storage, dense
from partita.ops.primitives import Elementwise
from partita.sym import Facts, Size, Symbol


def lower(graph: Graph) -> Plan:
    inputs = {node: dense("input", node.type) for node in graph.parameters}
    shared = _Shared({}, {})
    steps, results = _Lowering(graph, Facts(), inputs, shared).run()
    return Plan(graph, tuple(s.buffer for s in inputs.values()), tuple(steps), tuple(results))


@dataclass
class _Shared:
    """What all regions of one program have in common."""

    constants: dict[int, Storage]
    kernels: Cache


def _copy_of(node: Node) -> Node:
    return Node(Elementwise("copy"), (node,), node.type, node.origin)


def _with_sources(nodes: Iterable[Node]) -> Iterable[Node]:
    """The nodes, each after what it is a view of."""
    return dict.fromkeys(link for node in nodes for link in chain_to(node))


def _is_barrier(node: Node) -> bool:
    return isinstance(node.op, Read | Loop | Branch)


class _Lowering:
    """One graph. Its last results go to `targets`, and the others to new buffers."""

    def __init__(
        self,
        graph: Graph,
        facts: Facts,
        outer: MutableMapping[Node, Storage],
        shared: _Shared,
        targets: Sequence[Storage] = (),
    ) -> None:
        self._outer, self._shared, self._targets = outer, shared, targets
        self._storage: dict[Node, Storage] = {}
        self._needed: dict[Node, tuple[int, str]] = {}
        self._given: set[Node] = set()
        self._initial: dict[Node, list[Node]] = {}  # A loop's own copies of its first state.
        self._produced: dict[Node, list[Storage]] = {}
        self._nodes = [n for n in _with_sources(graph.captures) if n.op.is_free]
        self._facts: dict[Node, Facts] = {}
        self._stages: list[tuple[list[Check], int]] = []
        self._split_into_stages(graph, facts, targets)

    def _split_into_stages(self, graph: Graph, facts: Facts, targets: Sequence[Storage]) -> None:
        """A stage ends where symbols are bound. Its checks come first, as kernels cannot fail."""
        checks: list[Check] = []

        def end_stage() -> Facts:
            known = facts.given(*(check.condition for check in checks))
            self._facts.update((node, known) for node in self._nodes[len(self._facts) :])
            self._stages.append((checks, len(self._nodes)))
            return known

        for step in graph.steps:
            if isinstance(step, Check):
                checks.append(step)
                continue
            self._add(step)
            if _is_barrier(step):
                facts, checks = end_stage(), []
        own = set(graph.nodes)
        fresh = len(graph.results) - len(targets)
        self._results = [self._result(node, own) for node in graph.results[:fresh]]
        for node, target in zip(graph.results[fresh:], targets, strict=True):
            self._storage[self._add_copy(node, "it is a piece of a loop's join")] = target
        end_stage()

    def _add(self, node: Node) -> None:
        op = node.op
        if isinstance(op, Overwrite):
            copy = self._add_copy(node.operands[1], "it extends a donated input")
            self._storage[copy] = self._outer[node.operands[0]]
            self._given.add(node)
        if isinstance(op, Loop):
            reason = "it is the first state of a loop"
            self._initial[node] = [self._add_copy(first, reason) for first in node.operands]
        if isinstance(op, Loop | Branch):
            self._produced[node] = [dense("owned", type) for type in op.result_types]
        if isinstance(op, Result):
            self._storage[node] = self._produced[node.operands[0]][op.position]
        if _is_barrier(node) or isinstance(op, Result):
            self._given.add(node)
        captures = _with_sources(n for region in op.regions for n in region.captures)
        for read in (
            node.operands if isinstance(op, Read) else (n for n in captures if not n.op.is_free)
        ):
            reason = (
                "its value is a size" if isinstance(op, Read) else "a loop or a branch reads it"
            )
            self._needed.setdefault(read, (len(self._nodes), reason))
        self._nodes.append(node)

    def _add_copy(self, node: Node, reason: str) -> Node:
        self._nodes.append(copy := _copy_of(node))
        self._storage[copy] = dense("owned", node.type)
        self._needed[copy] = (len(self._nodes), reason)
        return copy

    def _result(self, node: Node, own: set[Node]) -> Buffer:
        """Each result gets a buffer of its own, which the node fills directly if it can."""
        if node not in own or isinstance(node.op, Constant):
            node = self._add_copy(node, "a result has memory of its own")
        elif node not in self._storage:
            self._storage[node] = dense("owned", node.type)
            self._needed.setdefault(node, (len(self._nodes), "it is a result"))
        own.discard(node)
        return self._storage[node].buffer

    def _locate(self, node: Node) -> Storage:
        if not isinstance(node.op, Constant):
            return self._storage[node] if node in self._storage else self._outer[node]
        array, constants = node.op.array, self._shared.constants
        if id(array) not in constants:
            constants[id(array)] = constant_storage(array)
        return constants[id(array)]

    def _kernels(self) -> dict[int, list[Kernel]]:
        movable = frozenset(copy for copies in self._initial.values() for copy in copies)
        given = frozenset(self._given)
        region = Region(self._nodes, self._facts, self._storage, given, self._needed, movable)
        forced: dict[Node, str] = {}
        while True:
            fusion, kernels, before = Fusion(region, forced), {}, len(forced)
            self._storage = fusion.storage
            for group in fusion.groups:
                try:
                    maker = KernelMaker(group, self._locate, self._shared.kernels)
                    kernels[group.place] = maker.kernels()
                except MustStoreError as error:
                    assert not error.nodes.keys() <= set(list(forced)[:before])
                    forced.update(error.nodes)
            if len(forced) == before:
                return kernels

    def run(self) -> tuple[list[Step], list[Buffer]]:
        kernels = self._kernels()
        buffers = {storage.buffer for storage in self._storage.values()}
        buffers -= {storage.buffer for storage in self._targets}
        produced = {s.buffer for results in self._produced.values() for s in results}
        unallocated = {buffer for buffer in buffers - produced if buffer.kind == "owned"}
        steps: list[Step] = []

        def allocate(wanted: Sequence[Buffer]) -> None:
            steps.extend(
                Allocate(buffer) for buffer in dict.fromkeys(wanted) if buffer in unallocated
            )
            unallocated.difference_update(wanted)

        start = 0
        for checks, end in self._stages:
            steps += checks
            for place in range(start, end):
                for kernel in kernels.get(place, ()):
                    allocate([address.buffer for part in kernel.parts for address in part.slots])
                    steps.append(kernel)
                if _is_barrier(node := self._nodes[place]):
                    allocate([self._storage[copy].buffer for copy in self._initial.get(node, ())])
                    steps += self._barrier(node)
            start = end
        allocate(self._results)  # Those that are empty.
        return with_memory(steps, buffers | produced, self._results), self._results

    def _barrier(self, node: Node) -> list[Step]:
        op, facts = node.op, self._facts[node]
        if isinstance(op, Read):
            storage = self._locate(node.operands[0])
            return [Bind(op.symbol, Address(storage.buffer, storage.offset))]
        if isinstance(op, Loop):
            return self._loop(node, op, facts)
        assert isinstance(op, Branch)
        if_true = self._branch(node, op, op.if_true, facts.given(op.condition))
        if_false = self._branch(node, op, op.if_false, facts.given(sym.negate(op.condition)))
        return [Choose(op.condition, if_true, if_false)]

    def _inner(self, parameters: dict[Node, Storage]) -> MutableMapping[Node, Storage]:
        return ChainMap(parameters, self._storage, self._outer)

    def _branch(self, node: Node, op: Branch, body: Graph, facts: Facts) -> tuple[Step, ...]:
        steps, results = _Lowering(body, facts, self._inner({}), self._shared).run()
        moves = (Move(s.buffer, b) for s, b in zip(self._produced[node], results, strict=True))
        return (*steps, *moves, Assign(_varying(op, body.results)))

    def _loop(self, node: Node, op: Loop, facts: Facts) -> list[Step]:
        body, carried = op.body, len(node.operands)
        state, joined = self._produced[node][:carried], self._produced[node][carried:]
        targets = [
            whole.shifted(j.dim, j.filled) for whole, j in zip(joined, op.joins, strict=True)
        ]
        inside = facts.given(sym.lt(op.index, op.count))
        outer = self._inner(dict(zip(body.parameters, state, strict=True)))
        steps, results = _Lowering(body, inside, outer, self._shared, targets).run()
        for old, new in zip(state, results, strict=True):
            steps += [Release(old.buffer), Move(old.buffer, new)]
        stop = Symbol(f"{op.index.name} stops", op.index.serial, False)
        pieces = zip(op.joins, body.results[carried:], strict=True)
        advance = [(join.filled, join.filled + piece.shape[join.dim]) for join, piece in pieces]
        changed = _varying(op, body.results[:carried])
        steps.append(Assign(((stop, sym.select(op.stop, 1, 0)), *advance, *changed)))
        firsts = zip(state, self._initial[node], strict=True)
        begin = _varying(op, node.operands)
        return [
            *(Allocate(whole.buffer) for whole in joined),
            *(Move(own.buffer, self._storage[first].buffer) for own, first in firsts),
            Assign(((stop, 0), *((join.filled, 0) for join in op.joins), *begin)),
            Repeat(op.index, op.count, stop, tuple(steps)),
        ]


def _varying(op: Loop | Branch, nodes: Sequence[Node]) -> tuple[tuple[Symbol, Size], ...]:
    return tuple(varying_sizes(op, (node.shape for node in nodes)).items())
