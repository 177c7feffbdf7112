"""The schedule for a map over matrix products.

A unit is a block of rows times one panel of columns. Its sums stay in the first-level cache while
the map's own work runs on them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from partita import sym
from partita.backends.cpu import maps, tiles
from partita.backends.cpu.code import ceil_divided
from partita.backends.cpu.evaluation import Evaluator, linear
from partita.backends.cpu.target import Target
from partita.backends.cpu.tasks import Effort, Odometer, own_units, product
from partita.backends.cpu.tiles import Multiplier, Span
from partita.backends.cpu.values import Pointer, Value
from partita.dtypes import FLOAT32, FLOAT64, INT64, DType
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

    return min(range(most, 0, -1), key=cost)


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


class Schedule:
    """`packed` gives the stored type of each right operand whose slot holds ready-made panels."""

    def __init__(self, evaluator: Evaluator, nest: Map, packed: Mapping[Dot, DType]) -> None:
        self._evaluator, self._code, self._nest, self._packed = (
            evaluator,
            evaluator.code,
            nest,
            packed,
        )
        self._products = products = products_of(nest)
        assert products.column is not None
        self._column = products.column
        target, vectors = self._code.target, panel_vectors(products, self._code.target)
        self.multipliers = {
            d: Multiplier(target, packed.get(d, d.dtype), vectors) for d in products.dots
        }
        self._width = self.multipliers[products.dots[0]].width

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
        even_share = ceil_divided(rows, ceil_divided(rows, _BLOCK_ROWS).at_least(wanted))
        height = ceil_divided(even_share, tiles.ROWS) * tiles.ROWS
        sums = {
            dot: code.array(dot.dtype, (_BLOCK_ROWS + 1) * self._width) for dot in products.dots
        }
        evaluator.hoist(self._nest.stores, self._nest.loops.members)
        with own_units(code, [*batch, ceil_divided(rows, height), panels]) as at:
            *outer, block, panel = at
            first, start = block * height, panel * self._width
            count = (rows - first).at_most(height)
            span = Span(self._column, start, (columns - start).at_most(self._width))
            with evaluator.at(dict(zip(products.batch, outer, strict=True))):
                for dot in products.dots:
                    self._multiply(dot, self._row_table(dot, first, count), count, span, sums[dot])
                self._finish(first, count, span, sums)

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
        table = self._code.array(INT64, _BLOCK_ROWS)
        start = substitute(dot.left.offset, dict.fromkeys(dot.loops.members, 0))
        with self._each_row(first, count) as row:
            table[row] = self._evaluator.pointer(dot.left, start)
        return table

    def _multiply(
        self, dot: Dot, rows: Pointer, count: Value, columns: Span, sums: Pointer
    ) -> None:
        evaluator, code, width = self._evaluator, self._code, self._width
        *outer, inner = dot.loops.members or (Axis("k", 1),)
        strides = {a: (linear(dot.left, a) or (0, 0))[0] for a in (*outer, inner)}
        depth, done = evaluator.size(inner.extent), code.variable(0)
        step = evaluator.size(strides[inner])
        most = _PACKED_DEPTH if dot in self._packed else _UNPACKED_DEPTH
        if dot in self._packed and isinstance(inner.extent, int):
            most = math.ceil(inner.extent / math.ceil(inner.extent / most))

        def along_inner() -> None:
            start = evaluator.size(sym.total(axis * strides[axis] for axis in outer))
            with code.loop(0, depth, most) as k:
                span = Span(inner, k, (depth - k).at_most(most))
                panel, ahead = self._panel(dot, span, columns, done.value)
                self.multipliers[dot].call(
                    rows=rows, count=count, start=start + k * step, step=step, panel=panel,
                    panel_step=width, depth=span.count, sums=sums, adds=done.value, ahead=ahead,
                )  # fmt: skip
                done.value += span.count

        evaluator.nested(outer, [], along_inner)
        if not isinstance(dot.loops.count, int):
            with code.when(done.value == 0), code.loop(0, count) as row:
                (sums + row * width).store(code.constant(0, dot.dtype).repeated(width))

    def _panel(
        self, dot: Dot, depth: Span, columns: Span, done: Value
    ) -> tuple[Pointer, Pointer | None]:
        """The panel for these spans, and the one to fetch while it is used."""
        evaluator, code, width = self._evaluator, self._code, self._width
        if dot not in self._packed:
            panel = code.array(dot.dtype, _UNPACKED_DEPTH * width)
            tiles.pack(evaluator, dot.right, depth, columns, panel, width)
            return panel, None
        matrix: sym.Size = 0
        for axis in self._products.batch:
            matrix = matrix * axis.extent + axis if axis in dot.right.axes else matrix
        first_column = evaluator.size(matrix) * self._panels * width + columns.start
        panels = code.pointer(evaluator.slots[dot.right.slot], self._packed[dot])
        panel = panels + (first_column * evaluator.size(dot.loops.count) + done * width)
        return panel, panel + depth.count * width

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
            evaluator.supplied = {
                dot: partial(read, own + row * self._width) for dot, own in sums.items()
            }
            evaluator.hoist(stores, [self._column])
            length = self._width if is_whole else columns.count
            evaluator.sweep(
                self._column, columns.start, length, lanes, lambda: evaluator.store_all(stores)
            )
        evaluator.supplied = {}
