"""Decides which nodes are stored, and which kernel computes each of the others.

Nodes are visited from last to first, so each knows every demand for it: which kernel wants which
element, inside which loops. It is computed on the spot unless that would repeat too much work.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from partita.graph import Constant, Node, TensorType
from partita.lower.costs import PRODUCT, chain_costs, cone_costs
from partita.lower.groups import (
    Demand,
    Element,
    Enclosing,
    Group,
    Recipe,
    Share,
    hoisted,
    only_axes,
    with_share,
)
from partita.lower.hints import guess_count
from partita.lower.layouts import preferred_orders
from partita.lower.routines import Routine
from partita.lower.storage import Storage, dense
from partita.lower.terms import Loops
from partita.ops.nn.attention import Attention
from partita.ops.primitives import (
    Argsort,
    Concat,
    Elementwise,
    Gather,
    Index,
    MatMul,
    Permute,
    Reduce,
    Reshape,
    Scan,
    Scatter,
    View,
)
from partita.ops.primitives.views import replaced
from partita.sym import Axis, Facts, Size, axes_of, parts_of

_ONCE = 1.05  # Times that each element is computed. Guessed sizes are not exact.
_MOST_REPEATS = 4
_MOST_REPEATED_COST = 24
_CHEAPER_THAN_STORING = 10
_MOST_DEPTH = 48
_MOST_PRODUCTS = 4
_MOST_READS_OF_A_JOIN = 8
_MOST_INDEX_PARTS = 40
_TANGLED = "the views after it would make its index too long"
_STANDS_ALONE = Attention | Scan | Scatter | Argsort | Routine

Demands = dict[Demand, int]
"""Each with the number of operators that stand between it and its kernel's store."""


@dataclass(frozen=True)
class Region:
    """The nodes of one graph, and what is settled about them before fusion.

    `facts` hold where each node stands. `needed` says, for nodes that must be stored, the place of
    the first step that needs it and why. Those in `movable` are handed on before the region ends.
    """

    nodes: Sequence[Node]
    facts: Mapping[Node, Facts]
    storage: Mapping[Node, Storage]
    given: frozenset[Node]
    needed: Mapping[Node, tuple[int, str]]
    movable: frozenset[Node]


@lru_cache(maxsize=4096)
def _is_tangled(index: Index) -> bool:
    """Each view may double an index's terms, so a long chain of them has to be cut."""
    return sum(bool(axes_of(part)) for part in parts_of(*index)) > _MOST_INDEX_PARTS


class Fusion:
    """`forced` nodes are stored whatever it costs, each for the reason given."""

    def __init__(self, region: Region, forced: Mapping[Node, str]) -> None:
        self._region, self._forced = region, forced
        self.storage = dict(region.storage)
        self.groups: list[Group] = []
        self._needed = {node: (len(region.nodes), why) for node, why in forced.items()}
        self._needed.update(region.needed)
        self._demands: dict[Node, Demands] = defaultdict(dict)
        self._homes: dict[Node, tuple[Storage, Facts]] = {}
        self._orders = preferred_orders(region.nodes)
        self._chain = chain_costs(region.nodes, self._needed)
        self._cone = cone_costs(region.nodes)
        self._users = Counter(operand for node in region.nodes for operand in node.dependencies)
        self._indices: dict[tuple[object, ...], Index] = {}
        for place, node in reversed(list(enumerate(region.nodes))):
            if node not in region.given and not isinstance(node.op, Constant):
                self._visit(node, place)
        self.groups.reverse()

    def _visit(self, node: Node, place: int) -> None:
        demands = self._demands.pop(node, {})
        reason = self._needed[node][1] if node in self._needed else self._why_store(node, demands)
        if reason is None:
            if node in self._homes:
                self._offer_home(node, *self._homes[node])
            for demand, depth in demands.items():
                self._compute(node, demand, depth)
            return
        facts = self._region.facts[node]
        if isinstance(node.op, Routine) and node.op.order is not None:
            self.storage.setdefault(node, dense("owned", node.type, node.op.order))
        if node not in self.storage:
            home, since = self._homes.get(node, (None, None))
            type = TensorType(facts.shape(node.shape), node.dtype)
            # A home may be allocated, and its size known, only from its own stage on.
            at_home = since is facts and node not in self._forced
            self.storage[node] = home if home and at_home else self._scratch(node, type)
        if node not in self._region.movable:
            self._offer_home(node, self.storage[node], facts)
        if (host := self._host(node, demands)) is not None:
            host.group.stores.append(Element(node, host.position))
            self._compute(node, host, demands[host])
        else:
            self._start(Group(node, place, facts, reason))

    def _scratch(self, node: Node, type: TensorType) -> Storage:
        return dense("scratch", type, None if node in self._forced else self._orders.get(node))

    def _why_store(self, node: Node, demands: Demands) -> str | None:
        op = node.op
        if any(_is_tangled(demand.position) for demand in demands):
            return _TANGLED
        if op.is_free or not demands:
            return None
        if isinstance(op, _STANDS_ALONE):
            return f"{op.name} is a kernel of its own"
        groups = {demand.group for demand in demands}
        repeats = sum(demand.points for demand in demands) / guess_count(node.type.numel)
        if max(demands.values()) > _MOST_DEPTH:
            return "the chain of operators after it is long enough for one kernel"
        if isinstance(op, Concat):
            if len(demands) > _MOST_READS_OF_A_JOIN:
                return "it is read in many places"
            if self._chain[node] == PRODUCT:
                return "matrix products write their parts of it"
            if not all(
                d.group.is_map and axes_of(d.position[op.dim]) <= {*d.group.loops} for d in demands
            ):
                return "a reduction reads across its pieces"
        if self._chain[node] == PRODUCT:
            return self._why_off_tile(demands, groups, repeats)
        if isinstance(op, Reduce):
            if repeats > _ONCE:
                return "the reduction would be repeated"
            if any(not group.is_map or group.products for group in groups):
                return "its user is a kernel of another kind"
            if any(demand.group.loops and not axes_of(*demand.position) for demand in demands):
                return "it is one value for the whole of the next kernel"
        if repeats <= _ONCE or (self._cone[node] <= _CHEAPER_THAN_STORING and len(demands) < 64):
            return None
        if len(groups) > 1:
            return "several kernels read it"
        if repeats > _MOST_REPEATS or (repeats - 1) * self._chain[node] > _MOST_REPEATED_COST:
            return "each element is read many times"
        return None

    def _why_off_tile(self, demands: Demands, groups: set[Group], repeats: float) -> str | None:
        """Why a matrix product, or the work that follows one, cannot run in its user's kernel."""
        group, *others = groups
        if others or repeats > _ONCE:
            return "it comes from a matrix product and is read more than once"
        if group.has_reduction or group.products + len(demands) > _MOST_PRODUCTS:
            return "it comes from a matrix product, and its user is a kernel of another kind"
        if not all(demand.is_innermost for demand in demands):
            return "it comes from a matrix product and feeds a join or a reduction"
        return None

    def _host(self, node: Node, demands: Demands) -> Demand | None:
        """The first kernel to use `node`, if it computes each element once and so can store it."""
        if not demands or node in self._forced or not isinstance(node.op, Elementwise):
            return None
        first, *later = sorted(demands, key=lambda demand: demand.group.place)
        group, axes = first.group, only_axes(first.position)
        extents = tuple(p.extent if isinstance(p, Axis) else p + 1 for p in first.position)
        suits = (
            first.is_innermost
            and demands[first] <= _MOST_DEPTH
            and not (later and later[0].group is group)
            and group.place < self._needed.get(node, (group.place + 1,))[0]
            and len(axes) == len(group.loops) == len({*axes})
            and all(p == 0 or isinstance(p, Axis) for p in first.position)
            and extents == group.facts.shape(node.shape)
            and not (group.has_reduction and self._chain[node] == PRODUCT)
        )
        return first if suits else None

    def _offer_home(self, node: Node, storage: Storage, facts: Facts) -> None:
        """Operands that `node` only copies are best stored where it would copy them to."""
        homes: list[Storage | None] = []
        match node.op:
            case Elementwise("copy"):
                homes = [storage]
            case Permute(order):
                homes = [storage.permuted([order.index(dim) for dim in range(len(order))])]
            case Reshape():
                shapes = facts.shape(node.shape), facts.shape(node.operands[0].shape)
                homes = [storage.reshaped(*shapes, facts)]
            case Concat(dim):
                for piece in node.operands:
                    homes.append(storage)
                    storage = storage.shifted(dim, facts.simplify(piece.shape[dim]))
        for operand, home in zip(node.operands, homes, strict=False):
            if home is not None:
                self._homes.setdefault(operand, (home, facts))

    def _start(self, group: Group) -> None:
        node = group.root
        self.groups.append(group)
        index = group.index(node.shape)
        group.loops = only_axes(tuple(index[dim] for dim in self.storage[node].order))
        group.stores.append(Element(node, index))
        group.is_map = not isinstance(node.op, _STANDS_ALONE)
        self._compute(node, Demand(group, index, group.loops), 0)

    def _compute(self, node: Node, demand: Demand, depth: int) -> None:
        """Have the demand's kernel compute `node`, and pass the demand on to the operands."""
        group, index, loops = demand
        element = Element(node, index)
        recipe = group.recipes.get(element) or self._recipe(element, group)
        group.recipes[element] = recipe
        depth += not node.op.is_free
        for piece, (operand, position) in enumerate(recipe.operands):
            inner: Enclosing = (*loops, *recipe.loops.members)
            if isinstance(node.op, Concat):
                whole, part = (guess_count(n.shape[node.op.dim]) for n in (node, operand))
                inner = with_share(loops, Share(index[node.op.dim], piece, part / whole))
            elif isinstance(node.op, Scatter) and piece:
                inner = recipe.loops.members
            elif isinstance(node.op, Attention):
                inner = only_axes(position)
            wanted = Demand(group, position, hoisted(inner, position))
            self._demands[operand][wanted] = max(depth, self._demands[operand].get(wanted, 0))

    def _recipe(self, element: Element, group: Group) -> Recipe:
        (node, index), recipe = element, Recipe(element)
        operands = node.operands

        def stored(operand: Node, position: Index) -> None:
            recipe.stored.append(self._in_memory(Element(operand, position), node, group))

        match node.op:
            case View():
                recipe.operands = [Element(operands[0], self._source_index(node, index, group))]
            case Concat(dim):
                start: Size = 0
                for piece in operands:
                    recipe.operands.append(Element(piece, replaced(index, dim, index[dim] - start)))
                    start += group.facts.simplify(piece.shape[dim])
            case Reduce(dims=dims):
                inner = dict(
                    zip(dims, group.index(tuple(operands[0].shape[d] for d in dims)), strict=True)
                )
                order = self._orders.get(operands[0], dims)
                recipe.loops = Loops(only_axes(tuple(inner[d] for d in order if d in dims)))
                position = tuple(inner.get(dim, own) for dim, own in enumerate(index))
                recipe.operands = [Element(operands[0], position)]
                group.has_reduction = True
            case MatMul():
                depth = group.index(operands[0].shape[-1:])
                recipe.loops = Loops(only_axes(depth))
                stored(operands[0], (*index[:-1], *depth))
                stored(operands[1], (*index[:-2], *depth, index[-1]))
                group.products += 1
            case Gather():
                recipe.lines = tuple(map(group.line, operands[0].shape))
                stored(operands[0], tuple(line.axis for line in recipe.lines))
                recipe.operands = [Element(positions, index) for positions in operands[1:]]
            case Scatter():
                recipe.lines = tuple(map(group.line, node.shape))
                inner_index = group.index(operands[1].shape)
                recipe.loops = Loops(only_axes(inner_index))
                recipe.operands = [
                    Element(operands[0], index),
                    *(Element(o, inner_index) for o in operands[1:]),
                ]
                if self._users[operands[0]] == 1 and isinstance(operands[0].op, Scatter):
                    self._homes[operands[0]] = self.storage[node], group.facts
            case Argsort():
                recipe.lines = (group.line(operands[0].shape[-1]),)
                stored(operands[0], (*index[:-1], recipe.lines[0].axis))
            case Routine(batch=batch):
                for operand in operands:
                    lines = tuple(map(group.line, operand.shape[batch:]))
                    recipe.lines += lines
                    stored(operand, (*index[:batch], *(line.axis for line in lines)))
            case Attention():
                keys, width = recipe.lines = tuple(map(group.line, operands[1].shape[-2:]))
                stored(operands[0], (*index[:-1], width.axis))
                stored(operands[1], (*index[:-2], keys.axis, width.axis))
                stored(operands[2], (*index[:-2], keys.axis, index[-1]))
                recipe.operands = [Element(bias, (*index[:-1], keys.axis)) for bias in operands[3:]]
            case _:
                recipe.operands = [Element(operand, index) for operand in operands]
        return recipe

    def _in_memory(self, element: Element, reader: Node, group: Group) -> Element:
        """The element of a stored node that `element` is a view of."""
        node, index = element
        while isinstance(node.op, View) and node not in self._needed and not _is_tangled(index):
            group.views.append(node)
            node, index = node.operands[0], self._source_index(node, index, group)
        place, reason = self._needed.get(node, (group.place, f"{reader.op.name} reads it"))
        self._needed[node] = min(place, group.place), reason
        return Element(node, index)

    def _source_index(self, node: Node, index: Index, group: Group) -> Index:
        assert isinstance(node.op, View)
        facts, key = group.facts, (node.op, node.operands[0].shape, index, group.facts)
        if key not in self._indices:  # Equal layers ask the same questions.
            source = node.op.source_index(index, facts.shape(node.operands[0].shape), facts)
            self._indices[key] = facts.shape(source)
        return self._indices[key]
