"""The schedule for a map over matrix products.

A unit is a block of rows times one panel of columns. Its sums stay in the first-level cache while
the map's own work runs on them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from partita import sym
from partita.backends.cpu import maps, tiles
from partita.backends.cpu.code import ceil_divided
from partita.backends.cpu.evaluation import Evaluator
from partita.backends.cpu.recoding import Recoder
from partita.backends.cpu.target import Target
from partita.backends.cpu.tasks import Effort, Odometer, own_units, product
from partita.backends.cpu.tiles import Multiplier, Span
from partita.backends.cpu.values import Pointer, Value
from partita.backends.cpu.workspace import Workspace
from partita.dtypes import FLOAT32, FLOAT64, INT64, DType, computed_in
from partita.lower.nests import linear
from partita.lower.products import Products, products_of
from partita.lower.terms import Dot, Map, Nest
from partita.sym import Axis, substitute

_BLOCK_ROWS = 16 * tiles.ROWS
_PACKED_DEPTH = 1024  # So much of a panel stays in the second-level cache.
_UNPACKED_DEPTH = 256
_FEWEST_UNITS = 4
_COST_OF_NARROW_TILES = {1: 2.0, 2: 1.15, 3: 1.03}


def is_tiled(nest: Nest) -> bool:
    products = products_of(nest)
    has_floats = {computed_in(dot.dtype) for dot in products.dots} in ({FLOAT32}, {FLOAT64})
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
    """`packed` is by slot."""

    def __init__(self, evaluator: Evaluator, nest: Map, packed: Mapping[int, Packed]) -> None:
        self._evaluator, self._code, self._nest = evaluator, evaluator.code, nest
        self._products = products = products_of(nest)
        assert products.column is not None
        self._column, dots = products.column, products.dots
        self._dtype = computed_in(dots[0].dtype)
        forms = {dot: packed[dot.right.slot] for dot in dots if dot.right.slot in packed}
        self._packed = {dot: form.stored for dot, form in forms.items()}
        recoders = {dot: form.recoder for dot, form in forms.items() if form.recoder}
        target, vectors = self._code.target, panel_vectors(products, self._code.target)
        self._multipliers = {
            d: Multiplier(target, d.dtype, self._packed.get(d, self._dtype), vectors, d in forms)
            for d in dots
        }
        self.subroutines: list[Multiplier | Recoder] = [
            *self._multipliers.values(),
            *recoders.values(),
        ]
        self._width = self._multipliers[dots[0]].width
        self.workspace = Workspace(evaluator, products, recoders) if recoders else None
        self._most_rows = self.workspace.rows if self.workspace else _BLOCK_ROWS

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
            dot: code.array(self._dtype, (self._most_rows + 1) * self._width)
            for dot in products.dots
        }
        evaluator.hoist(self._nest.stores, self._nest.loops.members)
        with own_units(code, [*batch, blocks, panels]) as at:
            *outer, block, panel = at
            first, start = block * height, panel * self._width
            count = (rows - first).at_most(height)
            span = Span(self._column, start, (columns - start).at_most(self._width))
            with evaluator.at(dict(zip(products.batch, outer, strict=True))):
                if self.workspace:
                    key = evaluator.position(products.batch) * blocks + block
                    self.workspace.prepare(key, count, partial(self._each_row, first, count))
                for dot in products.dots:
                    self._multiply(dot, first, count, span, sums[dot])
                self._finish(first, count, span, sums)

    def _multiply(self, dot: Dot, first: Value, count: Value, columns: Span, sums: Pointer) -> None:
        workspace, scope = self.workspace, self._evaluator.scope
        if workspace is None or dot not in workspace.recoders:
            self._multiply_plainly(dot, first, count, columns, sums)
            return
        with self._code.either(workspace.suits(dot)) as (recoded, plain):
            with recoded, scope():
                workspace.multiply(dot, count, self._packed_panel(dot, columns), columns, sums)
            with plain, scope():
                self._multiply_plainly(dot, first, count, columns, sums)

    @contextmanager
    def _each_row(self, first: Value, count: Value) -> Iterator[Value]:
        odometer = Odometer(self._code, self._row_extents, first)
        with self._code.loop(0, count) as row:
            positions = dict(zip(self._products.rows, odometer.positions, strict=True))
            with self._evaluator.at(positions):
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
                (sums + row * width).store(code.constant(0, self._dtype).repeated(width))

    def _panel(self, dot: Dot, depth: Span, columns: Span, done: Value) -> Pointer:
        if dot in self._packed:
            return self._packed_panel(dot, columns) + done * self._width
        panel = self._code.array(self._dtype, _UNPACKED_DEPTH * self._width)
        tiles.pack(self._evaluator, dot.right, depth, columns, panel, self._width)
        return panel

    def _packed_panel(self, dot: Dot, columns: Span) -> Pointer:
        matrix = self._evaluator.position(self._products.matrices(dot))
        first_column = matrix * self._panels * self._width + columns.start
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
                length = self._width if is_whole else columns.count
                store = partial(evaluator.store_all, stores)
                evaluator.sweep(self._column, columns.start, length, lanes, store)
