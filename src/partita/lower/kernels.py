"""Turns a group of fused nodes into a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, islice
from typing import Any

from partita import sym
from partita.dtypes import INT64
from partita.graph import Constant, Node, SizeValue
from partita.lower import terms
from partita.lower.groups import Element, Group, Recipe, only_axes
from partita.lower.loops import CannotCutError, normalised, without_axes
from partita.lower.plan import Address, Body, Buffer, Kernel, Part
from partita.lower.products import has_strided_rows, is_tidy, products_of, stride_along
from partita.lower.routines import Routine
from partita.lower.storage import Storage
from partita.lower.terms import (
    Line,
    Load,
    Lookup,
    Loops,
    Map,
    Nest,
    SizeOf,
    Store,
    Term,
    Value,
    transform,
    walk,
)
from partita.ops.nn.attention import Attention
from partita.ops.primitives import (
    Argsort,
    Bitcast,
    Cast,
    Concat,
    Elementwise,
    Gather,
    Iota,
    MatMul,
    Reduce,
    Scan,
    Scatter,
)
from partita.sym import Axis, Condition, Facts, Size, axes_of, parts_of, substitute
from partita.sym.expr import Select


class MustStoreError(Exception):
    """The kernel cannot be made unless these nodes are stored first, each for a reason."""

    def __init__(self, nodes: dict[Node, str]) -> None:
        self.nodes = nodes


Shared = tuple[Nest, tuple[tuple[int, Size], ...]]
"""A nest in standard form, and for each of its slots the slot and the offset that it came from."""

Cache = dict[tuple[Nest, Facts], list[tuple[Condition, list[Shared]]]]


class KernelMaker:
    def __init__(self, group: Group, storage: Callable[[Node], Storage], cache: Cache) -> None:
        self._group, self._storage, self._cache, self._facts = group, storage, cache, group.facts
        self._slots: dict[Buffer, int] = {}
        self._values: dict[Element, Value] = {}

    def kernels(self) -> list[Kernel]:
        group = self._group
        root = group.recipes[group.stores[0]]
        for element, recipe in reversed(group.recipes.items()):
            if group.is_map or recipe is not root:
                self._values[element] = self._compute(recipe)
        computed = (element.node for element in reversed(group.recipes))
        nodes = tuple(dict.fromkeys((*reversed(group.views), *computed)))
        kernels = (
            Kernel(self._bodies(nest), nodes, str(group.root.type), group.reason)
            for nest in self._nests(root)
        )
        return [kernel for kernel in kernels if kernel.parts]

    def _value(self, element: Element) -> Value:
        if element in self._values:
            return self._values[element]
        op = element.node.op
        if isinstance(op, Constant) and op.array.size == 1:
            return terms.Literal(element.node.dtype, op.array.tobytes())
        return self._load(element)

    def _load(self, element: Element) -> Load:
        storage = self._storage(element.node)
        slot = self._slots.setdefault(storage.buffer, len(self._slots))
        return Load(element.node.dtype, slot, storage.at(element.position), ())

    def _looked_up(self, load: Load, lines: Sequence[Line], positions: Sequence[Value]) -> Load:
        """`load` at positions that are data. Those that are only arithmetic join the offset."""
        known, lookups = {}, []
        for line, position in zip(lines, positions, strict=True):
            if isinstance(position, terms.Literal):
                position = SizeOf(INT64, position.number)
            if isinstance(position, SizeOf):
                inside = sym.all_of(sym.ge(position.size, 0), sym.lt(position.size, line.extent))
                clamped = sym.clamp(position.size, 0, line.extent - 1)
                known[line.axis] = position.size if self._facts.proves(inside) else clamped
            else:
                lookups.append(Lookup(line, position))
        return Load(load.dtype, load.slot, substitute(load.offset, known), tuple(lookups))

    def _compute(self, recipe: Recipe) -> Value:
        (node, index), dtype = recipe.element, recipe.element.node.dtype
        operands = tuple(map(self._value, recipe.operands))
        match node.op:
            case Iota():
                return SizeOf(dtype, index[0])
            case SizeValue(size):
                return SizeOf(dtype, size)
            case Elementwise(function) if function != "copy":
                return terms.Apply(dtype, function, operands)
            case Cast() | Bitcast():
                return terms.Convert(dtype, operands[0], isinstance(node.op, Bitcast))
            case Reduce(combine):
                return terms.Reduction(dtype, combine, recipe.loops, operands[0])
            case MatMul():
                left, right = map(self._load, recipe.stored)
                return terms.Dot(dtype, recipe.loops, left, right)
            case Gather():
                return self._looked_up(self._load(recipe.stored[0]), recipe.lines, operands)
            case Concat(dim):
                ends = accumulate(piece.shape[dim] for piece in node.operands)
                return terms.Pieces(dtype, index[dim], tuple(ends), operands)
        return operands[0]

    def _nests(self, root: Recipe) -> list[Nest]:
        group, (node, index) = self._group, root.element
        loops, target = Loops(group.loops), self._load(root.element)
        operands = [self._value(operand) for operand in root.operands]
        match node.op:
            case Scan(combine, dim):
                along = only_axes(index[dim : dim + 1])
                others = Loops(tuple(axis for axis in group.loops if axis not in along))
                return [terms.Running(others, Loops(along), combine, Store(target, operands[0]))]
            case Scatter(combine):
                return [
                    Map(loops, (Store(target, operands[0]),)),
                    self._update(root, combine, operands),
                ]
            case Argsort(descending=descending):
                key, ranks = self._load(root.stored[0]), _line_of(index[-1], "ranks")
                batch = Loops(only_axes(index[:-1]))
                return [terms.Sort(batch, root.lines[0], ranks, descending, key, target)]
            case Attention(scale, diagonal, masked_rows_are_zero):
                queries, width = _line_of(index[-2], "queries"), _line_of(index[-1], "width")
                (keys, depth), (query, key, value) = root.lines, map(self._load, root.stored)
                attend = terms.Attend(
                    Loops(only_axes(index[:-2])), queries, keys, depth, width, query, key, value,
                    next(iter(operands), None), target, scale, diagonal, masked_rows_are_zero,
                )  # fmt: skip
                return [attend]
            case Routine(op, shared, order):
                lines = iter(root.lines)
                tensors = tuple(
                    terms.Strided((*islice(lines, len(operand.shape) - shared),), self._load(read))
                    for operand, read in zip(node.operands, root.stored, strict=True)
                )
                own = (_line_of(position, f"r{n}") for n, position in enumerate(index[shared:]))
                batch, result = Loops(only_axes(index[:shared])), terms.Strided((*own,), target)
                return [terms.Call(batch, op, tensors, result, order is not None)]
        stores = (Store(self._load(element), self._values[element]) for element in group.stores)
        return [Map(loops, tuple(dict.fromkeys(stores)))]

    def _update(self, root: Recipe, combine: str | None, operands: Sequence[Value]) -> Nest:
        _, updates, *positions = operands
        anywhere = Element(root.element.node, tuple(line.axis for line in root.lines))
        target = self._looked_up(self._load(anywhere), root.lines, positions)
        # Points that differ in an axis which is itself a position cannot meet.
        apart = {
            position.size
            for position, line in zip(positions, root.lines, strict=True)
            if isinstance(position, SizeOf)
            and self._facts.proves(sym.lt(position.size, line.extent))
        }
        free, along = (
            [a for a in root.loops.members if (a in apart) is flag] for flag in (True, False)
        )
        return terms.Update(Loops((*free,)), Loops((*along,)), combine, Store(target, updates))

    def _bodies(self, nest: Nest) -> tuple[Body, ...]:
        key = (nest, self._facts)
        if key not in self._cache:
            self._cache[key] = [
                (condition, [_standardised(part) for part in self._parts(nest, condition)])
                for condition in dict.fromkeys((_nothing_broadcasts(nest, self._facts), True))
                if condition is not False
            ]
        buffers = list(self._slots)
        return tuple(
            Body(
                condition,
                tuple(
                    Part(n, tuple(Address(buffers[s], o) for s, o in slots)) for n, slots in parts
                ),
            )
            for condition, parts in self._cache[key]
        )

    def _parts(self, nest: Nest, condition: Condition) -> list[Nest]:
        facts = self._facts if condition is True else self._facts.given(condition)
        try:
            parts = normalised(nest, facts)
        except CannotCutError:
            raise self._must_store(Concat, "it is read across its pieces") from None
        parts = [kept for part in parts if (kept := _without_idle_stores(part)) is not None]
        for part in parts:
            self._require_strides(part)
        return parts

    def _require_strides(self, nest: Nest) -> None:
        reason = "strides cannot express this view, and a matrix product reads it"
        if isinstance(nest, terms.Attend):
            if stride_along(nest.key.offset, nest.depth.axis) is None:
                raise MustStoreError({self._group.root.operands[1]: reason})
        if isinstance(nest, terms.Call):
            pairs = zip(self._group.root.operands, nest.operands, strict=True)
            if odd := [node for node, tensor in pairs if not self._is_strided(tensor.element)]:
                reason = "strides cannot express this view, and a library reads it"
                raise MustStoreError(dict.fromkeys(odd, reason))
        products = products_of(nest)
        if products.dots and not is_tidy(nest, products):
            if (error := self._must_store(MatMul, "its user mixes its rows and columns")).nodes:
                raise error
        if not all(map(has_strided_rows, products.dots)):
            nodes = (element.node for element in self._group.recipes)
            raise MustStoreError({n.operands[0]: reason for n in nodes if isinstance(n.op, MatMul)})

    def _is_strided(self, load: Load) -> bool:
        strides = (stride_along(load.offset, axis) for axis in load.axes)
        return all(s is not None and self._facts.proves(sym.ge(s, 0)) for s in strides)

    def _must_store(self, kind: type, reason: str) -> MustStoreError:
        nodes = (element.node for element in self._group.recipes)
        inner = (
            node for node in nodes if isinstance(node.op, kind) and node is not self._group.root
        )
        return MustStoreError(dict.fromkeys(inner, reason))


def _line_of(position: Size, name: str) -> Line:
    return Line(position.name, position.extent) if isinstance(position, Axis) else Line(name, 1)


def _nothing_broadcasts(nest: Nest, facts: Facts) -> Condition:
    """That no dynamic axis is 1 and repeated. `Expand` leaves a switch for each that may be."""
    if not isinstance(nest, Map):
        return True
    parts = parts_of(*(facts.simplify(t.offset) for t in walk(nest) if isinstance(t, Load)))
    switches = (p for p in parts if isinstance(p, Select) and (p.if_true, p.if_false) == (1, 0))
    return sym.all_of(*(switch.condition for switch in switches if not axes_of(switch)))


def _without_idle_stores(nest: Nest) -> Nest | None:
    """`nest` without the copies of what its producers have already written in place."""
    if not isinstance(nest, Map):
        return nest
    stores = tuple(dict.fromkeys(store for store in nest.stores if store.value is not store.target))
    return Map(nest.loops, stores) if stores else None


def _standardised(nest: Nest) -> Shared:
    """Numbers axes and slots, and moves fixed offsets out, so that like nests are equal."""
    slots: dict[tuple[int, Size], int] = {}
    axes = [axis for term in walk(nest) if isinstance(term, Loops) for axis in term.members]
    names = {axis: Axis(f"x{number}", axis.extent) for number, axis in enumerate(axes)}

    def on_term(term: Term, visit: Callable[[Any], Any]) -> Term | None:
        if not isinstance(term, Load):
            return None
        start = without_axes(term.offset)
        slot = slots.setdefault((term.slot, start), len(slots))
        return Load(term.dtype, slot, visit(term.offset - start), visit(term.lookups))

    return transform(nest, lambda size: substitute(size, names), on_term), tuple(slots)
