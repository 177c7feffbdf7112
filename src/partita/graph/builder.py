"""Builds a graph step by step, and keeps the facts that its checks have established."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import cast

import numpy as np

from partita import limits, stowage
from partita.dtypes import Array
from partita.errors import LimitError, TraceError
from partita.graph.ir import (
    Check,
    Graph,
    Node,
    Op,
    Origin,
    TensorType,
    chain_to,
    map_sizes,
    sizes_in,
)
from partita.graph.structure import Constant, Parameter, Read, SizeValue
from partita.sym import (
    Axis,
    Condition,
    Facts,
    Message,
    Size,
    Symbol,
    eq,
    ge,
    negate,
    say,
    select,
    show,
    variables_of,
)

Rule = Callable[["Builder", Node], Node | None]
"""Given a typed node that is about to be added: a node with the same value, or None to add it."""

Rules = Mapping[type[Op], Sequence[Rule]]

# A rule's nodes set off further rules, which could follow a long chain until the stack ran out.
_MAX_RULE_DEPTH = 32


@dataclass(eq=False)
class Region:
    """A graph under construction."""

    facts: Facts
    parameters: list[Node] = field(default_factory=list)
    steps: list[Node | Check] = field(default_factory=list)
    symbols: set[Symbol] = field(default_factory=set)
    shared: dict[tuple[object, tuple[Node, ...]], Node] = field(default_factory=dict)
    typed: dict[tuple[object, ...], tuple[Op, TensorType]] = field(default_factory=dict)

    def learn(self, condition: Condition) -> None:
        self.facts.assume(condition)
        self.typed.clear()  # Still true, but perhaps no longer in their simplest form.

    def graph(self, results: Sequence[Node] = (), sizes: Sequence[Size] = ()) -> Graph:
        return Graph(tuple(self.parameters), tuple(self.steps), tuple(results), tuple(sizes))


class Builder:
    """Appends typed steps to the innermost open region, folding those that are constant.

    `share` makes equal nodes one node. `eager` folds everything, which runs operators at once.
    `example` gives the values of a graph's `sizes` on the call that is being traced; with it,
    Python may take decisions that hold only for some calls. `rules` see each node before it is
    added, those that rules emit included.
    """

    def __init__(
        self,
        *,
        share: bool = False,
        eager: bool = False,
        example: Callable[[Graph], Sequence[int]] | None = None,
        rules: Rules | None = None,
    ) -> None:
        self.origin = Origin()
        self._rules, self._rule_depth = rules or {}, 0
        self.is_eager = eager
        self._share, self._example = share, example
        self._regions = [Region(Facts())]
        self._owner: dict[Node, Region] = {}
        self._stored: dict[Node, int] = {}  # For nodes known now: the elements held behind them.
        self._snapshots: dict[int, tuple[object, Array]] = {}
        self._names: set[str] = set()

    @property
    def facts(self) -> Facts:
        return self._regions[-1].facts

    @property
    def parameters(self) -> Sequence[Node]:
        return self._regions[0].parameters

    @contextmanager
    def at(self, origin: Origin) -> Iterator[None]:
        outer, self.origin = self.origin, origin
        try:
            yield
        finally:
            self.origin = outer

    @contextmanager
    def region(self, *given: Condition) -> Iterator[Region]:
        """A body that runs only where `given` holds. Its checks and facts stay inside it."""
        if len(self._regions) > limits.MAX_NESTING:
            raise LimitError(f"loops and branches nest more than {limits.MAX_NESTING} deep")
        self._regions.append(Region(self.facts.given(*given)))
        try:
            yield self._regions[-1]
        finally:
            self._regions.pop()

    def finish(self, results: Sequence[Node], sizes: Sequence[Size] = ()) -> Graph:
        self._require_visible(results)
        return self._regions.pop().graph(results, sizes)

    def symbol(self, name: str, *, signed: bool = False) -> Symbol:
        """A new symbol, which the caller must see bound: by a parameter, a read or a loop."""
        serial = len(self._names)
        while name in self._names:
            name = f"{name}_{serial}"
        self._names.add(name)
        symbol = Symbol(name, serial, signed)
        self._regions[-1].symbols.add(symbol)
        return symbol

    def parameter(self, label: str, type: TensorType) -> Node:
        node = Node(Parameter(label), (), _within_limits(type), Origin("input", label))
        self._regions[-1].parameters.append(node)
        self._owner[node] = self._regions[-1]
        return node

    def constant(self, array: Array) -> Node:
        """A node for an array that the caller gives up; see `snapshot` for any other."""
        return self.emit(Constant(array))

    def snapshot(self, owner: object, array: Array) -> Node:
        """A node for the present contents of `array`, which `owner` may go on to change."""
        if self.is_eager:
            return self.constant(array)
        _, copy = self._snapshots.get(id(owner), (None, None))
        if copy is None or copy.shape != array.shape or copy.tobytes() != array.tobytes():
            copy = stowage.snapshot(array)
            self._snapshots[id(owner)] = owner, copy
        return self.constant(copy)

    def emit(self, op: Op, *operands: Node) -> Node:
        self._require_visible(operands)
        op, result = self._typed(op, operands)
        if (same := op.shortcut(operands, result)) is not None:
            if self.facts.same_shape(same.shape, result.shape):
                return same
        if (node := self._find(op, operands)) is None:
            node = self._simplest(Node(op, operands, result, self.origin))
            if self._share:
                self._regions[-1].shared[op, operands] = node
        return node

    def _typed(self, op: Op, operands: Sequence[Node]) -> tuple[Op, TensorType]:
        """Runs the type rule, unless this region has already seen it on the same types."""
        if isinstance(op, Constant):
            return op, _within_limits(op.result_type((), self))
        region, key = self._regions[-1], (op, *[operand.type for operand in operands])
        if (known := region.typed.get(key)) is None:
            simplify, types = region.facts.simplify, [self.type_of(node) for node in operands]
            result = map_sizes(op, simplify).result_type(types, self)
            # The op is simplified anew because the type rule may have added facts.
            known = map_sizes(op, simplify), _within_limits(map_sizes(result, simplify))
            region.typed[key] = known
        return known

    def _simplest(self, node: Node) -> Node:
        op = node.op
        if (replacement := self._by_rule(node)) is not None:
            return replacement
        stored = self._stored_behind(op, node.operands, node.type)
        if stored is not None and not isinstance(op, Constant):
            if self.is_eager or (not op.is_free and _worth_folding(node, stored)):
                values = [cast(Array, self.value_of(operand)) for operand in node.operands]
                with np.errstate(all="ignore"):
                    folded = np.asarray(op.compute(*values))
                if not self.is_eager:
                    folded = stowage.stow(folded)
                    stowage.rest(*values)
                return self.constant(folded)
        if stored is not None and (op.is_free or isinstance(op, Constant)):
            self._stored[node] = stored
        return self._add(node)

    def _by_rule(self, node: Node) -> Node | None:
        rules = self._rules.get(type(node.op))
        if not rules or self._rule_depth >= _MAX_RULE_DEPTH:
            return None
        self._rule_depth += 1
        try:
            return next(filter(None, (rule(self, node) for rule in rules)), None)
        finally:
            self._rule_depth -= 1

    def append(self, op: Op, operands: Sequence[Node], type: TensorType) -> Node:
        """Add a node as it is, with no type rule. Only control flow needs this."""
        self._require_visible(operands)
        return self._add(Node(op, tuple(operands), type, self.origin))

    def withdraw(self, node: Node) -> bool:
        """Takes back a loop whose results nothing reads, if it stands in the open region."""
        steps = self._regions[-1].steps
        kept = [s for s in steps if s is not node and node not in getattr(s, "operands", ())]
        found, steps[:] = len(kept) < len(steps), kept
        return found

    def _add(self, node: Node) -> Node:
        if len(self._owner) >= limits.MAX_STEPS:
            raise LimitError(f"the program has more than {limits.MAX_STEPS:,} operators")
        region = self._owner[node] = self._regions[-1]
        region.steps.append(node)
        return node

    def _find(self, op: object, operands: tuple[Node, ...]) -> Node | None:
        for region in self._regions:
            if region.shared and (node := region.shared.get((op, operands))):
                return node
        return None

    def _require_visible(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if self._owner.get(node) not in self._regions:
                raise TraceError(
                    f"a traced tensor (from {node.origin}) was used outside the function, "
                    "loop or branch that made it; return it from there instead"
                )

    def type_of(self, node: Node) -> TensorType:
        """The node's type, restated with all that is known by now."""
        shape = self.facts.shape(node.shape)
        return node.type if shape == node.shape else TensorType(shape, node.dtype)

    def _stored_behind(self, op: Op, operands: Sequence[Node], result: TensorType) -> int | None:
        if isinstance(op, Constant):
            return op.array.size
        if op.binds or not all(node in self._stored for node in operands):
            return None
        free = (v for size in sizes_in((op, result)) for v in size.variables)
        if any(not isinstance(v, Axis) or not isinstance(v.extent, int) for v in free):
            return None
        return sum(self._stored[node] for node in operands)

    def value_of(self, node: Node) -> Array | None:
        """The node's contents if they are known now."""
        if node not in self._stored:
            return None
        source, *views = chain_to(node)
        return reduce(lambda array, view: view.op.compute(array), views, source.op.compute())

    def read(self, node: Node, name: str = "u", *, signed: bool = True) -> Size:
        """The value of a rank-0 int64 tensor, as a size."""
        if (value := self.value_of(node)) is not None:
            return int(value)
        if isinstance(node.op, SizeValue):
            return node.op.size
        earlier = self._find(Read, (node,))
        if earlier is not None and (signed or not earlier.op.binds[0].signed):
            return earlier.op.binds[0]
        op = Read(self.symbol(name, signed=signed))
        read = self.append(op, (node,), op.result_type([self.type_of(node)], self))
        if self._share:
            self._regions[-1].shared[Read, (node,)] = read
        return op.symbol

    def require(self, condition: Condition, message: Message) -> None:
        """Prove `condition`, or else check it on every call. Either way it is a fact from here."""
        if condition is not True:
            self.check(Check(condition, message, self.origin))

    def check(self, check: Check) -> None:
        condition = self.facts.simplify(check.condition)
        if condition is True:
            return
        # An inner region may never run, so even a sure failure has to wait until it does.
        if condition is False and len(self._regions) == 1 and not check.is_guard:
            raise map_sizes(check, self.facts.simplify).error()
        self._regions[-1].steps.append(
            Check(condition, check.message, check.origin, check.is_guard)
        )
        self._regions[-1].learn(condition)

    def decide(self, condition: Condition) -> bool:
        """Whether `condition` holds, for Python to act on."""
        condition = self.facts.simplify(condition)
        if isinstance(condition, bool):
            return condition
        holds = bool(self._example_of(select(condition, 1, 0), f"whether {show(condition)}"))
        self._guard(condition if holds else negate(condition))
        return holds

    def specialize(self, size: Size) -> int:
        """The value of `size`, for Python to act on."""
        size = self.facts.simplify(size)
        if isinstance(size, int):
            return size
        value = self._example_of(size, f"the value of {show(size)}")
        self._guard(eq(size, value))
        return value

    @property
    def can_specialize(self) -> bool:
        return self._example is not None

    def _example_of(self, size: Size, question: str) -> int:
        outermost = self._regions[0]
        if not variables_of(size) <= outermost.symbols:
            raise TraceError(f"Python needs {question}, which differs between iterations of a loop")
        if self._example is None:
            raise TraceError(
                f"Python needs {question}, which differs from call to call\n"
                "  fix or bound that size in `inputs`, or use pt.jit, which traces once per answer"
            )
        return self._example(outermost.graph(sizes=[size]))[0]

    def _guard(self, condition: Condition) -> None:
        message = say("this trace is for calls where {}", show(condition))
        self._regions[0].steps.append(Check(condition, message, self.origin, is_guard=True))
        for region in self._regions:
            region.learn(condition)

    def require_shape(self, shape: Sequence[Size], operator: str) -> None:
        for size in shape:
            self.require(ge(size, 0), say("{} got a negative size in {}", operator, tuple(shape)))


def _worth_folding(node: Node, stored: int) -> bool:
    largest = max(math.prod(cast(tuple[int, ...], n.shape)) for n in (node, *node.operands))
    return largest <= stored + limits.MAX_FOLDED


def _within_limits(type: TensorType) -> TensorType:
    if len(type.shape) > limits.MAX_RANK:
        raise LimitError(f"a tensor has {len(type.shape)} axes; the limit is {limits.MAX_RANK}")
    fixed = math.prod(size for size in type.shape if isinstance(size, int) and size > 0)
    if fixed * type.dtype.itemsize >= 2**63:
        raise LimitError(f"the size of a tensor of {type} does not fit in 64 bits")
    return type
