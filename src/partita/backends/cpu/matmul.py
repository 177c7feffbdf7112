"""The schedule for a map over matrix products.

A unit is a block of rows times one panel of columns. Its sums stay in the first-level cache while
the map's own work runs on them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import cast

from partita import sym
from partita.backends.cpu import maps, pairing, tiles
from partita.backends.cpu.code import CACHE_LINE, ceil_divided
from partita.backends.cpu.evaluation import Evaluator
from partita.backends.cpu.recoding import Block, Recoder
from partita.backends.cpu.target import Target
from partita.backends.cpu.tasks import Effort, Odometer, own_units, product
from partita.backends.cpu.tiles import Multiplier, Span
from partita.backends.cpu.values import Pointer, Value
from partita.dtypes import FLOAT32, FLOAT64, INT64, DType
from partita.lower.nests import linear
from partita.lower.products import Products, products_of, stride_along
from partita.lower.terms import Dot, Map, Nest
from partita.sym import Axis, substitute

_BLOCK_ROWS = 16 * tiles.ROWS
_PACKED_DEPTH = 1024  # So much of a panel stays in the second-level cache.
_PREPARED_BYTES = 1 << 21
_MOST_PREPARED_ROWS = 40 * tiles.ROWS
_UNPACKED_DEPTH = 256
_FEWEST_UNITS = 4
_COST_OF_NARROW_TILES = {1: 2.0, 2: 1.15, 3: 1.03}


def is_tiled(nest: Nest) -> bool:
    products = products_of(nest)
    has_floats = {dot.dtype for dot in products.dots} in ({FLOAT32}, {FLOAT64})
    return (
        has_floats
        and products.column is not None
        and all(d.loops.count != 0 for d in products.dots)
    )


def panel_vectors(products: Products, target: Target) -> int:
    """The width that wastes least on padding, and on an odd panel that one thread does alone."""
    assert products.column is not None
    most, columns = tiles.most_vectors(target), products.column.extent
    if not isinstance(columns, int):
        return most

    def cost(vectors: int) -> float:
        panels = math.ceil(columns / (vectors * target.lanes(products.dots[0].dtype)))
        panels += panels % 2 * (panels > _FEWEST_UNITS)
        return panels * vectors * (1 if vectors == most else _COST_OF_NARROW_TILES[vectors])

    # Recoded products go two vectors at a time.
    return min((n for n in range(most, 0, -1) if n != 3 or not target.recodes), key=cost)


def effort(nest: Map, target: Target) -> Effort:
    products = products_of(nest)
    assert products.column is not None
    rows = sym.product(axis.extent for axis in products.rows)
    batch, columns = sym.product(axis.extent for axis in products.batch), products.column.extent
    depth = sym.total(dot.loops.count for dot in products.dots)
    panels = sym.ceildiv(columns, panel_vectors(products, target) * target.lanes(FLOAT32))
    units = batch * sym.maximum(panels * sym.ceildiv(rows, _BLOCK_ROWS), _FEWEST_UNITS)
    # Reading the right operand costs about as much as a few more rows.
    return Effort(batch * (rows + 6) * columns * (depth + 8) // 32, units)


@dataclass(frozen=True)
class Packed:
    """How a slot holds ready-made panels, and the quicker way to multiply many rows by them."""

    stored: DType
    recoder: Recoder | None


class Schedule:
    """After its own words, the function is given each recoder's scales, and then a workspace."""

    def __init__(self, evaluator: Evaluator, nest: Map, packed: Mapping[int, Packed]) -> None:
        self._evaluator, self._code, self._nest = evaluator, evaluator.code, nest
        self._products = products = products_of(nest)
        assert products.column is not None
        self._column, dots = products.column, products.dots
        forms = {dot: packed[dot.right.slot] for dot in dots if dot.right.slot in packed}
        self._packed = {dot: form.stored for dot, form in forms.items()}
        self._recoders = {dot: form.recoder for dot, form in forms.items() if form.recoder}
        target, vectors = self._code.target, panel_vectors(products, self._code.target)
        self._multipliers = {
            d: Multiplier(target, self._packed.get(d, d.dtype), vectors, d in forms) for d in dots
        }
        self.subroutines = (*self._multipliers.values(), *self._recoders.values())
        self._width = self._multipliers[dots[0]].width
        self._most_rows, self.workspace = _BLOCK_ROWS, 0
        self._blocks: dict[Dot, int] = {}
        if self._recoders:
            self._plan_workspace()

    def _plan_workspace(self) -> None:
        """A line of flags, a prepared block for each product, and room to gather one row."""
        depths = {dot: cast(int, dot.loops.count) for dot in self._recoders}
        row_bytes = sum(r.block_bytes(16, depths[d]) for d, r in self._recoders.items()) // 16
        rows = min(max(_PREPARED_BYTES // row_bytes, _BLOCK_ROWS * 2 // 3), _MOST_PREPARED_ROWS)
        self._most_rows, self.workspace = rows - rows % tiles.ROWS, CACHE_LINE
        for dot, recoder in self._recoders.items():
            self._blocks[dot] = self.workspace
            self.workspace += recoder.block_bytes(self._most_rows, depths[dot])
        self._gathered = self.workspace
        self.workspace += (4 * max(depths.values()) // CACHE_LINE + 1) * CACHE_LINE

    def emit(self) -> None:
        evaluator, code, products = self._evaluator, self._code, self._products
        with evaluator.not_empty(self._nest.loops.members):
            self._row_extents = [evaluator.extent(axis.extent) for axis in products.rows]
            rows = product(code, self._row_extents)
            if self._packed:
                self._emit_units(rows)
                return
            # One row reads each element once, so packing it first would only add to the work.
            with code.either(rows == 1) as (single, several):
                with single, evaluator.scope():
                    maps.emit_map(evaluator, self._nest)
                with several, evaluator.scope():
                    self._emit_units(rows)

    def _emit_units(self, rows: Value) -> None:
        evaluator, code, products = self._evaluator, self._code, self._products
        columns = evaluator.size(self._column.extent)
        batch = [evaluator.extent(axis.extent) for axis in products.batch]
        self._panels = panels = ceil_divided(columns, self._width)
        wanted = ceil_divided(code.word(_FEWEST_UNITS), product(code, batch) * panels)
        even_share = ceil_divided(rows, ceil_divided(rows, self._most_rows).at_least(wanted))
        height = ceil_divided(even_share, tiles.ROWS) * tiles.ROWS
        blocks = ceil_divided(rows, height)
        sums = {
            dot: code.array(dot.dtype, (self._most_rows + 1) * self._width) for dot in products.dots
        }
        evaluator.hoist(self._nest.stores, self._nest.loops.members)
        with own_units(code, [*batch, blocks, panels]) as at:
            *outer, block, panel = at
            first, start = block * height, panel * self._width
            count = (rows - first).at_most(height)
            span = Span(self._column, start, (columns - start).at_most(self._width))
            with evaluator.at(dict(zip(products.batch, outer, strict=True))):
                if self._recoders:
                    self._prepare(self._position(products.batch) * blocks + block, first, count)
                for dot in products.dots:
                    self._multiply(dot, first, count, span, sums[dot])
                self._finish(first, count, span, sums)

    def _position(self, axes: Iterable[Axis]) -> Value:
        flat: sym.Size = 0
        for axis in axes:
            flat = flat * axis.extent + axis
        return self._evaluator.size(flat)

    def _matrix(self, dot: Dot) -> Value:
        """Which of a constant's matrices the batch has come to."""
        return self._position(axis for axis in self._products.batch if axis in dot.right.axes)

    def _own_memory(self, offset: int = 0) -> Pointer:
        start = self._evaluator.extra_words[len(self._recoders)]
        return self._code.pointer(start + self._code.arguments[3] * self.workspace + offset)

    def _recoded(self, dot: Dot) -> tuple[Block, Value, Pointer]:
        """A product's prepared rows, its scales, and the flag that says whether to use them."""
        number, depth = list(self._recoders).index(dot), cast(int, dot.loops.count)
        columns = cast(int, self._column.extent)
        stride = 4 * pairing.scales_count(depth, columns + -columns % self._width)
        scales = self._evaluator.extra_words[number] + self._matrix(dot) * stride
        block = Block(self._own_memory(self._blocks[dot]), self._most_rows)
        return block, scales, self._own_memory() + (1 + number)

    def _prepare(self, key: Value, first: Value, count: Value) -> None:
        """Bring this block of rows into the workspace, unless it is the one that is there."""
        code, kept = self._code, self._own_memory()
        with code.when(kept[0] != key), self._evaluator.scope():
            kept[0] = key
            for dot, recoder in self._recoders.items():
                block, scales, suits = self._recoded(dot)
                suits[0] = (count >= recoder.fewest_rows).to(INT64)
                with code.when(suits[0] != 0), self._each_row(first, count) as row:
                    source, depth = self._dense_row(dot), cast(int, dot.loops.count)
                    suits[0] &= recoder.prepare(source, depth, scales, block, row).to(INT64)

    def _dense_row(self, dot: Dot) -> Pointer:
        evaluator, axes = self._evaluator, dot.loops.members
        if len(axes) == 1 and stride_along(dot.left.offset, axes[0]) == 1:
            return evaluator.pointer(dot.left, substitute(dot.left.offset, {axes[0]: 0}))
        row = self._own_memory(self._gathered).as_type(FLOAT32)

        def copy() -> None:
            lanes = evaluator.lanes
            with evaluator.at({lanes.axis: lanes.first} if lanes else {}):
                place = row + self._position(axes)
            value = evaluator.value(dot.left)
            place.store(value.repeated(lanes.count) if lanes else value, lanes and lanes.mask)

        evaluator.nested(axes, [dot.left], copy, 4 * self._code.target.lanes(FLOAT32))
        return row

    def _multiply(self, dot: Dot, first: Value, count: Value, columns: Span, sums: Pointer) -> None:
        evaluator, code = self._evaluator, self._code
        if dot not in self._recoders:
            return self._multiply_plainly(dot, first, count, columns, sums)
        block, scales, suits = self._recoded(dot)
        with code.either(suits[0] != 0) as (recoded, plain):
            with recoded, evaluator.scope():
                panel, depth = self._packed_panel(dot, columns), cast(int, dot.loops.count)
                self._recoders[dot].multiply(
                    block, count, panel, depth, scales, columns.start, sums
                )
            with plain, evaluator.scope():
                self._multiply_plainly(dot, first, count, columns, sums)
        return None

    @contextmanager
    def _each_row(self, first: Value, count: Value) -> Iterator[Value]:
        odometer = Odometer(self._code, self._row_extents, first)
        with self._code.loop(0, count) as row:
            with self._evaluator.at(
                dict(zip(self._products.rows, odometer.positions, strict=True))
            ):
                yield row
            odometer.advance()

    def _row_table(self, dot: Dot, first: Value, count: Value) -> Pointer:
        table = self._code.array(INT64, self._most_rows)
        start = substitute(dot.left.offset, dict.fromkeys(dot.loops.members, 0))
        with self._each_row(first, count) as row:
            table[row] = self._evaluator.pointer(dot.left, start)
        return table

    def _multiply_plainly(
        self, dot: Dot, first: Value, count: Value, columns: Span, sums: Pointer
    ) -> None:
        evaluator, code, width = self._evaluator, self._code, self._width
        rows = self._row_table(dot, first, count)
        *outer, inner = dot.loops.members or (Axis("k", 1),)
        strides = {a: (linear(dot.left, a) or (0, 0))[0] for a in (*outer, inner)}
        stride, step = strides[inner], evaluator.size(strides[inner])
        # Panels run on from one axis into the next, so only the rows decide what is one run.
        while dot in self._packed and outer and strides[outer[-1]] == stride * inner.extent:
            inner = Axis(inner.name, outer.pop().extent * inner.extent)
        depth, done = evaluator.size(inner.extent), code.variable(0)
        most = _PACKED_DEPTH if dot in self._packed else _UNPACKED_DEPTH
        if dot in self._packed and isinstance(inner.extent, int):
            most = math.ceil(inner.extent / math.ceil(inner.extent / most))

        def along_inner() -> None:
            start = evaluator.size(sym.total(axis * strides[axis] for axis in outer))
            with code.loop(0, depth, most) as k:
                span = Span(inner, k, (depth - k).at_most(most))
                panel = self._panel(dot, span, columns, done.value)
                self._multipliers[dot].call(
                    rows=rows, count=count, start=start + k * step, step=step, panel=panel,
                    panel_step=width, depth=span.count, sums=sums, adds=done.value,
                )  # fmt: skip
                done.value += span.count

        evaluator.nested(outer, [], along_inner)
        if not isinstance(dot.loops.count, int):
            with code.when(done.value == 0), code.loop(0, count) as row:
                (sums + row * width).store(code.constant(0, dot.dtype).repeated(width))

    def _panel(self, dot: Dot, depth: Span, columns: Span, done: Value) -> Pointer:
        if dot in self._packed:
            return self._packed_panel(dot, columns) + done * self._width
        panel = self._code.array(dot.dtype, _UNPACKED_DEPTH * self._width)
        tiles.pack(self._evaluator, dot.right, depth, columns, panel, self._width)
        return panel

    def _packed_panel(self, dot: Dot, columns: Span) -> Pointer:
        first_column = self._matrix(dot) * self._panels * self._width + columns.start
        panels = self._code.pointer(self._evaluator.slots[dot.right.slot], self._packed[dot])
        return panels + first_column * self._evaluator.size(dot.loops.count)

    def _finish(
        self, first: Value, count: Value, columns: Span, sums: Mapping[Dot, Pointer]
    ) -> None:
        evaluator, stores, extent = self._evaluator, self._nest.stores, self._column.extent
        is_whole = isinstance(extent, int) and extent % self._width == 0

        def read(row_sums: Pointer) -> Value:
            position = evaluator.lanes.first if evaluator.lanes else evaluator.size(self._column)
            return (row_sums + (position - columns.start)).load(
                evaluator.lanes.count if evaluator.lanes else 1
            )

        lanes = self._width & -self._width if is_whole else self._code.target.lanes(FLOAT32)
        with self._each_row(first, count) as row:
            readers = {dot: partial(read, own + row * self._width) for dot, own in sums.items()}
            with evaluator.supplying(readers):
                evaluator.hoist(stores, [self._column])
                length, store = (
                    self._width if is_whole else columns.count,
                    partial(evaluator.store_all, stores),
                )
                evaluator.sweep(self._column, columns.start, length, lanes, store)
