"""Code for a nest's values: hoisted out of the loops that they ignore, and in vectors along one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache, partial, reduce
from typing import Any, cast

from partita import sym
from partita.backends.cpu import elements
from partita.backends.cpu.accesses import Lanes, first_lanes, is_near
from partita.backends.cpu.accumulators import Accumulator
from partita.backends.cpu.code import CACHE_LINE, Code
from partita.backends.cpu.sizes import Sizes
from partita.backends.cpu.values import Pointer, Value
from partita.dtypes import BOOL, FLOAT32, computed_in
from partita.lower import terms
from partita.lower.hints import guess_count
from partita.lower.nests import (
    as_reduction,
    is_contiguous,
    linear,
    parameters,
    slot_count,
)
from partita.lower.terms import Dot, Load, Nest, Reduction, Store, Term, walk
from partita.sym import Axis, Size, axes_of
from partita.sym.expr import Atom

_UNROLLED = (2, 3)
_WINDOWS, _FEW_TERMS = range(4, 17), 6
_MOST_FETCHED = 8 * CACHE_LINE


class Evaluator(Sizes):
    """`words` holds the address of each of the nest's slots, its `parameters`, and any others."""

    def __init__(self, code: Code, nest: Nest, words: Pointer) -> None:
        super().__init__(code)
        self.slots = [words[slot] for slot in range(slot_count(nest))]
        self.known.update({p: words[len(self.slots) + n] for n, p in enumerate(parameters(nest))})
        self.extra_words = words + (len(self.slots) + len(parameters(nest)))
        self.lanes: Lanes | None = None
        self.streams: Value | None = None
        """Whether stores should pass the caches by."""
        self._supplied: Mapping[Any, Callable[[], Value]] = {}

    def extent(self, size: Size) -> Value | int:
        return size if isinstance(size, int) else self.size(size)

    def position(self, axes: Iterable[Axis]) -> Value:
        """Where these axes have come to, counted in row-major order."""
        flat: Size = 0
        for axis in axes:
            flat = flat * axis.extent + axis
        return self.size(flat)

    @contextmanager
    def at(self, positions: dict[Axis, Value]) -> Iterator[None]:
        with self.scope():
            self.known.update(positions)
            yield

    @contextmanager
    def across(
        self, axis: Axis, first: Value, count: int, active: Value | int | None = None
    ) -> Iterator[None]:
        """In here, a value that depends on `axis` is a vector."""
        mask = None if active is None else first_lanes(self.code, active, count)
        outer = self.lanes
        self.lanes = Lanes(axis, first, count, active, mask) if count > 1 else None
        with self.at({axis: first + self.code.lane_numbers(count) if count > 1 else first}):
            yield
        self.lanes = outer

    @contextmanager
    def supplying(self, values: Mapping[Any, Callable[[], Value]]) -> Iterator[None]:
        """In here, the schedule has its own way to get these values."""
        outer, self._supplied = self._supplied, values
        yield
        self._supplied = outer

    def sweep(
        self,
        axis: Axis,
        start: Value | int,
        count: Value | int,
        lanes: int,
        body: Callable[[], None],
    ) -> None:
        """Run `body` for `count` positions from `start`, `lanes` at a time and then the rest."""
        code, start = self.code, self.code.word(start)
        whole = count - count % lanes if isinstance(count, int) else count & -lanes
        if not isinstance(whole, int) or whole > lanes:
            with code.loop(start, start + whole, lanes) as first, self.across(axis, first, lanes):
                body()
        elif whole:
            with self.across(axis, start, lanes):
                body()
        if isinstance(count, int) and (rest := count % lanes):
            width = 1 << (rest - 1).bit_length()
            with self.across(axis, start + whole, width, None if width == rest else rest):
                body()
        elif not isinstance(count, int) and lanes > 1:
            width, end = min(lanes, code.target.lanes(FLOAT32)), start + count
            with code.loop(start + whole, end, width) as first:
                with self.across(axis, first, width, end - first):
                    body()

    def nested(
        self, axes: Sequence[Axis], roots: Sequence[Term], body: Callable[[], None], lanes: int = 1
    ) -> None:
        """Loop over `axes`, the last in vectors of `lanes`, with what `roots` allow hoisted."""
        if not axes:
            return body()
        self.hoist(roots, axes)
        axis, *inner = axes
        if not inner and lanes == 1 and axis.extent in _UNROLLED:
            for number in range(axis.extent):
                with self.at({axis: self.code.word(number)}):
                    body()
            return None
        if inner or lanes == 1:
            with self.code.loop(0, self.extent(axis.extent)) as position, self.at({axis: position}):
                return self.nested(inner, roots, body, lanes)
        return self.sweep(axis, 0, self.extent(axis.extent), lanes, body)

    def hoist(self, roots: Sequence[Term], axes: Collection[Axis]) -> None:
        """Compute now what does not depend on `axes`. Their loops must not be empty."""
        seen: set[Term] = set()

        def is_ready(needed: Collection[Axis]) -> bool:
            return all(axis in self.known and axis not in axes for axis in needed)

        def visit(term: Term, may_not_run: bool) -> None:
            if term in seen or term in self.known or term in self._supplied:
                return
            seen.add(term)
            if (
                isinstance(term, terms.Value)
                and is_ready(term.axes)
                and not (may_not_run and _reads(term))
            ):
                self.value(term)
                return
            if isinstance(term, Load):
                for atom in sym.parts_of(term.offset):
                    if isinstance(atom, Atom) and axes_of(atom) and is_ready(axes_of(atom)):
                        self.size(atom)
            if isinstance(term, Reduction | Dot):
                may_not_run |= not isinstance(term.loops.count, int) or term.loops.count == 0
            children = (
                (*term.target.lookups, term.value) if isinstance(term, Store) else term.children
            )
            for child in children:
                visit(child, may_not_run)

        for root in roots:
            visit(root, False)

    def value(self, term: terms.Value) -> Value:
        if (value := self.known.get(term)) is None:
            value = self.known[term] = self._value(term)
        return value

    def _value(self, term: terms.Value) -> Value:
        if term in self._supplied:
            return self._supplied[term]()
        match term:
            case terms.Literal():
                return self.code.constant(term.number, computed_in(term.dtype))
            case terms.SizeOf(_, size):
                return self.size(size)
            case Load():
                return elements.decoded(self._load(term), term.dtype)
            case terms.Apply(_, function, operands):
                return elements.apply(function, *map(self.value, operands))
            case terms.Convert(dtype, operand, keeps_bits=False):
                return elements.converted(self.value(operand), dtype)
            case terms.Convert(dtype, operand):
                return elements.reinterpreted(self.value(operand), operand.dtype, dtype)
        assert isinstance(term, Reduction | Dot)
        return self._reduce(as_reduction(term))

    def offset(self, load: Load, offset: Size | None = None) -> Value:
        found = {
            lookup.line.axis: self.value(lookup.position)
            .at_most(self.size(lookup.line.extent - 1))
            .at_least(0)
            for lookup in load.lookups
        }
        with self.at(found) if found else nullcontext():
            return self.size(load.offset if offset is None else offset)

    def pointer(self, load: Load, offset: Size | None = None) -> Pointer:
        return self.base(load) + self.offset(load, offset)

    def fetch(self, load: Load, axis: Axis) -> None:
        """Prefetch a short run of `load` along `axis`. It need not exist."""
        if load.lookups or axis not in load.axes or not is_contiguous(load, axis):
            return
        with self.at({axis: self.code.word(0)}):
            start = self.pointer(load).as_type(BOOL)
        run = guess_count(axis.extent) * load.dtype.itemsize
        for offset in range(0, min(run, _MOST_FETCHED), CACHE_LINE):
            (start + offset).prefetch()

    def base(self, load: Load) -> Pointer:
        return self.code.pointer(self.slots[load.slot], load.dtype)

    def _load(self, load: Load) -> Value:
        lanes, code = self.lanes, self.code
        if lanes is None or lanes.axis not in load.axes:
            return self.pointer(load).load()
        stride, rest = linear(load, lanes.axis) or (None, 0)
        if is_near(stride, self.base(load)):
            return lanes.read(self.pointer(load, rest), cast(int, stride))
        if stride is None:
            return lanes.gather(self.base(load), self.offset(load).repeated(lanes.count))
        if not isinstance(stride, sym.expr.Select) or (stride.if_true, stride.if_false) != (1, 0):
            return self.base(load).gather(self.offset(load).repeated(lanes.count), lanes.mask)
        start = self.pointer(load, rest)  # Of an axis that may turn out to be broadcast.
        result = code.variable(code.constant(0, start.dtype, lanes.count))
        with code.either(self.size(stride) != 0) as (moves, stays):
            with moves:
                result.value = (start + lanes.first).load(lanes.count, lanes.mask)
            with stays:
                result.value = start.load()
        return result.value

    def store(self, target: Load, value: Value) -> None:
        lanes, value = self.lanes, elements.encoded(value, target.dtype)
        if lanes is None or lanes.axis not in target.axes:
            self.pointer(target).store(value.shuffled([0]) if value.lanes > 1 else value)
            return
        stride, rest = linear(target, lanes.axis) or (None, 0)
        if stride == 1 and self.streams is not None and lanes.mask is None:
            (self.pointer(target, rest) + lanes.first).stream_if(
                self.streams, value.repeated(lanes.count)
            )
        elif stride != -1 and is_near(stride, self.base(target)):
            lanes.write(self.pointer(target, rest), cast(int, stride), value)
        else:
            self.base(target).scatter(self.offset(target).repeated(lanes.count), value, lanes.mask)

    def store_all(self, stores: Sequence[Store]) -> None:
        values = {store.target: self.value(store.value) for store in stores}
        while values:
            target = next(iter(values))
            if self.lanes and (run := self._neighbours(target, values)):
                together = [elements.encoded(values.pop(each), each.dtype) for each in run]
                _, start = cast(tuple[Size, Size], linear(target, self.lanes.axis))
                self.lanes.write_interleaved(self.pointer(target, start), together)
            else:
                self.store(target, values.pop(target))

    def _neighbours(self, target: Load, others: Collection[Load]) -> list[Load]:
        """`target` and the stores that fill the gaps between its lanes, if all are there."""
        assert self.lanes is not None
        stride, _ = linear(target, self.lanes.axis) or (None, 0)
        if not (isinstance(stride, int) and stride > 1 and is_near(stride, self.base(target))):
            return []
        run = [Load(target.dtype, target.slot, target.offset + n, ()) for n in range(stride)]
        return run if all(load in others for load in run) else []

    def _reduce(self, term: Reduction) -> Value:
        """Across the open lanes, if it depends on them, or else along its own last axis."""
        if self.lanes and self.lanes.axis in term.axes:
            total = self._accumulated(term, self.lanes.count, 1)
        else:
            lanes = self._reduction_lanes(term) if term.loops.members else 1
            total = self.partial_reduction(term, lanes).folded(
                partial(elements.apply, term.combine)
            )
        return total.to(computed_in(term.dtype))

    def partial_reduction(self, term: Reduction, lanes: int) -> Value:
        """A vector whose lanes are still to be combined."""
        return self._accumulated(term, lanes, lanes)

    def _accumulated(self, term: Reduction, lanes: int, own: int) -> Value:
        """`own` of the reduction's terms are taken at a time."""
        code, axes = self.code, term.loops.members
        total = Accumulator(code, term.combine, term.dtype, term.loops.count, lanes, own)

        def take() -> None:
            value = self.value(term.operand).to(total.dtype)
            if own > 1:
                value = value.repeated(self.lanes.count if self.lanes else 1)
                if self.lanes and self.lanes.mask is not None:
                    value = self.lanes.mask.choose(value, total.start)
                value = value.padded(lanes, total.start)
            total.take(value)

        def take_row() -> None:
            """On its own first, so that no step waits for the rows before it."""
            self.hoist([term.operand], axes[-1:])
            values = []
            for position in range(cast(int, axes[-1].extent)):
                with self.at({axes[-1]: code.word(position)}):
                    values.append(self.value(term.operand).to(total.dtype))
            even, odd = (reduce(total.combined, values[first::2]) for first in (0, 1))
            total.take(total.combined(even, odd))

        if term.loops.count != 0:
            with self.not_empty(axes):
                if own == 1 and _has_short_rows(term):
                    self.nested(axes[:-1], [term.operand], take_row)
                else:
                    self.nested(axes, [term.operand], take, own)
        return total.value

    def _reduction_lanes(self, term: Reduction) -> int:
        """Several registers' worth, as each step has to wait for the one before."""
        lanes, extent = self.code.target.lanes(term.dtype), term.loops.members[-1].extent
        if not isinstance(extent, int):
            return 2 * lanes
        return min(
            1 << max(extent - 1, 0).bit_length(),
            lanes * (4 if extent >= 16 * lanes else 2 if extent >= 4 * lanes else 1),
        )

    @contextmanager
    def not_empty(self, axes: Sequence[Axis]) -> Iterator[None]:
        condition = sym.all_of(*(sym.ge(axis.extent, 1) for axis in axes))
        with self.code.when(condition is True or self.size(condition)), self.scope():
            yield


def _has_short_rows(term: Reduction) -> bool:
    """Whether its last loop is worth writing out, as a convolution's row of taps is."""
    axes = term.loops.members
    return bool(axes) and axes[-1].extent in _WINDOWS and len(walk(term.operand)) <= _FEW_TERMS


@lru_cache(maxsize=4096)
def _reads(term: Term) -> bool:
    """Whether it reads memory other than inside a reduction, which guards its own reads."""
    if isinstance(term, Reduction | Dot):
        return False
    return isinstance(term, Load) or any(map(_reads, term.children))
