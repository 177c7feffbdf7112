"""Triton source for a nest's sizes and values."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial, reduce
from typing import Any

from partita import sym
from partita.backends.cuda import elements
from partita.backends.cuda.code import Code, Lanes, Value, mask_of
from partita.dtypes import BOOL, INT32, INT64, DType, computed_in
from partita.limits import require_64_bits
from partita.lower import terms
from partita.lower.nests import accumulator_type, as_reduction
from partita.lower.terms import Dot, Load, Loops, Reduction, Term
from partita.ops.primitives import identity
from partita.sym import Axis, Condition, Facts, Size, Symbolic
from partita.sym.expr import Broadcast, Compare, Extremum, FloorDiv, Junction, Select, Sum

MOST_LANES = 4096
"""In one block. With four warps, each thread then holds 32 values."""


def power_of_two(count: int) -> int:
    """The least one that is not below `count`."""
    return 1 << max(count - 1, 0).bit_length()


class Evaluator:
    """One program's share of a nest.

    Its rows are points of the outer loops. If it `has_columns`, blocks have a second axis, which
    serves one inner loop or reduction at a time. A reduction that finds it taken runs step by step.
    """

    def __init__(
        self, code: Code, slots: Sequence[str], parameters: Mapping[Any, Value], has_columns: bool
    ) -> None:
        self.code, self._slots, self._has_columns = code, slots, has_columns
        self._known: ChainMap[Any, Value] = ChainMap(dict(parameters))
        self._facts = Facts()
        self.rows = Lanes(0, 1, None)

    @contextmanager
    def scope(self) -> Iterator[None]:
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    def size(self, size: Size | Condition) -> Value:
        if not isinstance(size, Symbolic):
            dtype = BOOL if isinstance(size, bool) else self.code.index
            return self.code.constant(require_64_bits(size), dtype)
        if size not in self._known:
            self._known[size] = self._size(size)
        return self._known[size]

    def _size(self, size: Symbolic) -> Value:
        code = self.code

        def folded(template: str, members: Sequence[Any]) -> Value:
            return reduce(partial(code.emit, template), map(self.size, members))

        match size:
            case Sum(items):
                products = (
                    " * ".join(
                        ["{}"] * len(atoms) + [str(require_64_bits(n))] * (n != 1 or not atoms)
                    )
                    for atoms, n in items
                )
                factors = (self.size(atom) for atoms, _ in items for atom in atoms)
                return code.emit(" + ".join(products), *factors)
            case FloorDiv():
                return self._floored(size)
            case Extremum(kind, members):
                return folded(f"tl.{kind}imum({{}}, {{}})", members)
            case Select(condition, if_true, if_false):
                return code.where(*map(self.size, (condition, if_true, if_false)))
            case Broadcast(members):
                return folded("tl.where({0} == 1, {1}, {0})", members)
            case Compare(relation, value):
                return code.compare(f"{{}} {relation} 0", self.size(value))
            case Junction(kind, conditions):
                return folded("{} & {}" if kind == "and" else "{} | {}", conditions)
        raise KeyError(f"{size} is not bound")

    def _floored(self, size: FloorDiv) -> Value:
        """Triton's division truncates, so it is only given numbers that are not negative."""
        code, top, bottom = self.code, self.size(size.dividend), self.size(size.divisor)
        is_positive = self._facts.proves(sym.ge(size.divisor, 0))
        if not is_positive:
            top = code.emit("tl.where({0} < 0, -{1}, {1})", bottom, top)
            bottom = code.emit("tl.abs({})", bottom)
        if not isinstance(size.divisor, int):
            bottom = code.emit("tl.maximum({}, 1)", bottom)
        if is_positive and self._facts.proves(sym.ge(size.dividend, 0)):
            return code.emit("{} // {}", top, bottom)
        sign = code.emit(f"{{}} >> {8 * code.index.itemsize - 1}", top)
        return code.emit("(({0} ^ {1}) // {2}) ^ {1}", top, sign, bottom)  # ~(~a // b) if a < 0.

    def spread(self, loops: Loops, dim: int, count: int, first: Value | None) -> Lanes:
        """Gives `count` points of `loops`, from `first`, to the lanes along `dim`."""
        code, total = self.code, loops.count
        along = ("[:, None]", "[None, :]")[dim] * self._has_columns
        point = code.emit(f"tl.arange(0, {count}){along}", dtype=INT32)
        point = code.to(point, code.index)
        point = point if first is None else code.emit("{} + {}", first, point)
        is_full = isinstance(total, int) and total % count == 0
        mask = None if is_full else code.compare("{} < {}", point, self.size(total)).name
        lanes = Lanes(dim, count, mask)
        self.place(loops, Value(point.name, point.dtype, frozenset([lanes])))
        return lanes

    def place(self, loops: Loops, point: Value) -> None:
        """Sets each axis from the number of a point. The loops must not be empty."""
        for axis in reversed(loops.members[1:]):
            extent = self.size(axis.extent)
            self._known[axis] = self.code.emit("{} % {}", point, extent)
            point = self.code.emit("{} // {}", point, extent)
        self._known.update(dict.fromkeys(loops.members[:1], point))

    def columns_for(self, loops: Loops) -> int:
        """All of the points, if they fit beside the rows; or else how many to take at a time."""
        count, room = loops.count, MOST_LANES // self.rows.count
        return power_of_two(count) if isinstance(count, int) and count <= room else room // 2

    @contextmanager
    def sweep(self, loops: Loops, roots: Sequence[Term]) -> Iterator[Lanes]:
        """In here, the columns run over `loops`."""
        count = self.columns_for(loops)
        self._hoist(roots)
        is_whole = isinstance(loops.count, int) and 0 < loops.count <= count
        steps = nullcontext() if is_whole else self.code.loop(self.size(loops.count), count)
        with steps as first, self.scope():
            yield self.spread(loops, 1, count, first)

    @contextmanager
    def one_by_one(self, loops: Loops, roots: Sequence[Term]) -> Iterator[None]:
        self._hoist(roots)
        with self.code.loop(self.size(loops.count)) as point, self.scope():
            self.place(loops, point)
            yield

    def _hoist(self, roots: Sequence[Term]) -> None:
        """Computes now the reductions whose axes all have their positions."""
        for term in terms.walk(*roots):
            if isinstance(term, Reduction | Dot) and all(a in self._known for a in term.axes):
                self.value(term)

    def value(self, term: terms.Value) -> Value:
        if term not in self._known:
            self._known[term] = self._value(term)
        return self._known[term]

    def _value(self, term: terms.Value) -> Value:
        code = self.code
        match term:
            case terms.Literal():
                return code.constant(term.number, computed_in(term.dtype))
            case terms.SizeOf(dtype, size):
                return code.to(self.size(size), dtype)
            case Load():
                return self.load(term)
            case terms.Apply(_, function, operands):
                return elements.apply(code, function, *map(self.value, operands))
            case terms.Convert(dtype, operand, keeps_bits=False):
                return elements.converted(code, self.value(operand), dtype)
            case terms.Convert(dtype, operand):
                return elements.reinterpreted(code, self.value(operand), operand.dtype, dtype)
        assert isinstance(term, Reduction | Dot)
        return self._reduce(as_reduction(term))

    def pointer(self, load: Load) -> Value:
        code, found = self.code, dict[Axis, Value]()
        for lookup in load.lookups:
            last = code.to(self.size(lookup.line.extent - 1), INT64)
            inside = code.emit(
                "tl.maximum(tl.minimum({}, {}), 0)", self.value(lookup.position), last
            )
            found[lookup.line.axis] = code.to(inside, code.index)
        with self.scope():
            self._known.update(found)
            offset = self.size(load.offset)
        stored = elements.stored_as(load.dtype)
        return code.emit(f"{self._slots[load.slot]} + {{}}", offset, dtype=stored)

    def load(self, load: Load) -> Value:
        pointer = self.pointer(load)
        stored = self.code.emit(f"tl.load({{}}, {mask_of(pointer.lanes)})", pointer)
        return elements.decoded(self.code, stored, load.dtype)

    def store(
        self,
        target: Load,
        value: Value,
        columns: Lanes | None = None,
        how: str = "tl.store({}, {}, {})",
        only: Value | None = None,
    ) -> None:
        """Writes at each point that exists, and where `only` holds."""
        pointer = self.filled(self.pointer(target), columns)
        mask = " & ".join(str(part) for part in (mask_of(pointer.lanes), only) if part) or None
        self.code.line(how.format(pointer, elements.encoded(self.code, value, target.dtype), mask))

    def _block(self, columns: Lanes | None) -> tuple[list[int], frozenset[Lanes]]:
        shape = [self.rows.count, columns.count if columns else 1][: 1 + self._has_columns]
        return shape, frozenset(filter(None, (self.rows, columns)))

    def filled(self, value: Value, columns: Lanes | None) -> Value:
        """`value` in every row, and in every one of `columns`."""
        shape, lanes = self._block(columns)
        if value.lanes == lanes:
            return value
        return Value(self.code.name(f"tl.broadcast_to({value}, {shape})"), value.dtype, lanes)

    def running(self, start: Value, columns: Lanes | None) -> Value:
        """A block that a loop may assign to."""
        block = self.filled(start, columns)
        return Value(self.code.variable(block.name, "total"), block.dtype, block.lanes)

    def nothing(self, combine: str, dtype: DType, count: Size, lanes: int) -> Value:
        """What `combine` starts from, in the type that it accumulates in."""
        wide = accumulator_type(combine, dtype, count, lanes)
        return self.code.constant(identity(combine, dtype), INT32 if wide.itemsize < 4 else wide)

    def padded(self, term: terms.Value, nothing: Value, columns: Lanes) -> Value:
        """`term` in every column, with `nothing` in those that do not exist."""
        value = self.filled(self.code.to(self.value(term), nothing.dtype), columns)
        if columns.mask is None:
            return value
        return self.code.emit(f"tl.where({columns.mask}, {{}}, {{}})", value, nothing)

    def folded(self, combine: str, block: Value) -> Value:
        name = self.code.name(f"tl.reduce({block}, 1, {combine}, keep_dims=True)")
        return Value(name, block.dtype, frozenset([self.rows]))

    def _reduce(self, term: Reduction) -> Value:
        code, combine, count = self.code, term.combine, term.loops.count
        lanes = (own for axis in term.axes for own in self._known[axis].lanes)
        taken = next((own for own in lanes if own.dim == 1), None)
        if taken or not self._has_columns:
            total = self.running(self.nothing(combine, term.dtype, count, 1), taken)
            with self.one_by_one(term.loops, [term.operand]):
                self._accumulate(combine, total, code.to(self.value(term.operand), total.dtype))
        else:
            width = self.columns_for(term.loops)
            nothing = self.nothing(combine, term.dtype, count, width)
            total = self.running(nothing, Lanes(1, width, None))
            with self.sweep(term.loops, [term.operand]) as columns:
                self._accumulate(combine, total, self.padded(term.operand, nothing, columns))
            total = self.folded(combine, total)
        return code.to(total, computed_in(term.dtype))

    def _accumulate(self, combine: str, total: Value, value: Value) -> None:
        self.code.line(f"{total} = {elements.apply(self.code, combine, total, value)}")
