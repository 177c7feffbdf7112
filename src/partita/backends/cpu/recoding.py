"""Products whose operands are first rewritten, for an inner loop that does more in a cycle.

That pays when there are many rows. A thread prepares a block of rows once, and keeps it in its
workspace for all the panels that follow. A panel is recoded a strip at a time, which then stays in
the first-level cache while every row passes by.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar

from partita.backends.cpu import elements
from partita.backends.cpu.code import CACHE_LINE, Code, Module, ceil_divided
from partita.backends.cpu.target import Target
from partita.backends.cpu.values import Pointer, Value
from partita.dtypes import FLOAT32, DType

LANES, VECTORS = 16, 2
STRIP = LANES * VECTORS
"""Columns that one tile covers."""
CHUNK = 192
"""32-bit cells of a prepared row that one strip meets."""
_HEIGHTS = range(7, 11)
_FIRST_HEIGHT = 7
"""The first tile recodes the strip as it goes, which hides the wait for it."""
FEWEST_ROWS = _FIRST_HEIGHT + 2 * _HEIGHTS[0]
"""Any count from here on can be shared evenly among tiles of those heights."""


@dataclass(frozen=True)
class Block:
    """Prepared rows: two floats of notes for each, and then their cells as [chunk, row, cell]."""

    start: Pointer
    capacity: Value | int

    def notes(self, row: Value) -> Pointer:
        return self.start.as_type(FLOAT32) + 2 * row

    def cells(self, chunk: Value | int, row: Value | int) -> Pointer:
        notes = (2 * self.capacity + (LANES - 1)) & -LANES
        return self.start.as_type(FLOAT32) + (notes + (chunk * self.capacity + row) * CHUNK)


@dataclass(frozen=True)
class Recoder:
    """The two functions of one method, for panels of `width` columns that are stored as `stored`.

    A step of the inner loop takes `group` terms of each sum, from `cells` cells of each operand.
    """

    target: Target
    stored: DType
    width: int

    method: ClassVar[str]
    group: ClassVar[int]
    cells: ClassVar[int]
    fewest_rows: ClassVar[int] = FEWEST_ROWS

    @property
    def name(self) -> str:
        return f"partita_{self.method}_{self.stored}_{self.width}"

    @classmethod
    def chunk_depth(cls) -> int:
        return CHUNK // cls.cells * cls.group

    @classmethod
    def block_bytes(cls, rows: int, depth: int) -> int:
        cells = 2 * rows + LANES + math.ceil(depth / cls.chunk_depth()) * rows * CHUNK
        return (4 * cells // CACHE_LINE + 1) * CACHE_LINE

    def scales_count(self, depth: int, columns: int) -> int:
        """The floats that the method keeps beside each matrix."""
        return 0

    def prepare(
        self, source: Pointer, depth: int, scales: Value, block: Block, row: Value
    ) -> Value:
        """Put one row into the block. Gives whether this method suits its values."""
        words = source, depth, scales, block.start, block.capacity, row
        return source.code.call(self.name + "_prepare", *words) != 0

    def multiply(
        self,
        block: Block,
        count: Value,
        panel: Pointer,
        depth: int,
        scales: Value,
        column: Value,
        sums: Pointer,
    ) -> None:
        """`sums[r, c]` for `count` rows, and the panel that starts at this column."""
        words = block.start, block.capacity, count, panel, depth, scales, column, sums
        panel.code.call(self.name, *words)

    def define(self, module: Module) -> None:
        with module.function(self.name + "_prepare", 6) as code:
            source, depth, scales, start, capacity, row = code.arguments
            block = Block(code.pointer(start), capacity)
            floats, sizes = code.pointer(source, FLOAT32), code.pointer(scales, FLOAT32)
            code.leave(self.emit_row(floats, sizes, depth, block, row).to(depth.dtype))
        with module.function(self.name, 8) as code:
            self.product(code).emit()

    def emit_row(
        self, source: Pointer, scales: Pointer, depth: Value, block: Block, row: Value
    ) -> Value:
        raise NotImplementedError

    def product(self, code: Code) -> Product:
        raise NotImplementedError


class Product:
    """The body of `Recoder.multiply`."""

    def __init__(self, code: Code, kind: Recoder) -> None:
        self.code, self.kind = code, kind
        start, capacity, self.count, panel, self.depth, scales, self.column, sums = code.arguments
        self.block = Block(code.pointer(start), capacity)
        self._panel = code.pointer(panel, kind.stored)
        self.scales, self.sums = code.pointer(scales, FLOAT32), code.pointer(sums, FLOAT32)
        self._strip = code.array(FLOAT32, CHUNK * STRIP)
        self._tiles = 1 + ceil_divided(self.count - _FIRST_HEIGHT, _HEIGHTS[-1])
        # The tiles share the work of fetching the next chunk, which lies right after this one.
        step_bytes = kind.group * STRIP * kind.stored.itemsize
        self._half_stride = ceil_divided(code.word(step_bytes // 2), self._tiles).at_most(
            CACHE_LINE
        )
        self._ahead = code.variable(0)

    def recoder(self, column: Value) -> AbstractContextManager[Callable[[Value], Sequence[Value]]]:
        """What gives the cells of the step at a depth, for this strip. It sees each step once."""
        raise NotImplementedError

    def step(self, total: Value, row: Sequence[Value], strip: Sequence[Value]) -> Value:
        """`total`, with the terms that one step's cells stand for."""
        raise NotImplementedError

    def panel_row(self, k: Value, column: Value) -> Value:
        """As it is stored. A row past the end repeats the last."""
        return (self._panel + (k.at_most(self.depth - 1) * self.kind.width + column)).load(STRIP)

    def panel_floats(self, k: Value, column: Value) -> Value:
        return elements.decoded(self.panel_row(k, column), self.kind.stored)

    def emit(self) -> None:
        code, kind, most = self.code, self.kind, self.kind.chunk_depth()
        tiles, rest = self._tiles - 1, self.count - _FIRST_HEIGHT
        least, taller = rest // tiles, rest % tiles
        with code.loop(0, ceil_divided(self.depth, most)) as chunk:
            depth = (self.depth - chunk * most).at_most(most)
            steps = ceil_divided(depth, kind.group)
            self._ahead.value = (self._panel + (chunk * most + depth) * kind.width).address
            with code.loop(0, kind.width, STRIP) as column:
                with self.recoder(column) as recode:

                    def recoded(step: Value) -> Sequence[Value]:
                        cells = recode(chunk * most + step * kind.group)
                        for place, cell in zip(self._strip_cells(step), cells, strict=True):
                            place.store(cell)
                        return cells

                    self._tile(chunk, steps, code.word(0), _FIRST_HEIGHT, column, recoded)
                with code.loop(0, tiles) as tile:
                    first = _FIRST_HEIGHT + tile * least + tile.at_most(taller)
                    for height in _HEIGHTS:
                        with code.when((tile < taller).choose(least + 1, least) == height):
                            self._tile(chunk, steps, first, height, column, self._kept)

    def _strip_cells(self, step: Value) -> list[Pointer]:
        line = self._strip + step * (self.kind.cells * STRIP)
        return [line + number * STRIP for number in range(self.kind.cells)]

    def _kept(self, step: Value) -> Sequence[Value]:
        return [place.load(STRIP) for place in self._strip_cells(step)]

    def _tile(
        self,
        chunk: Value,
        steps: Value,
        first: Value,
        height: int,
        column: Value,
        strip_at: Callable[[Value], Sequence[Value]],
    ) -> None:
        code, cells, width = self.code, self.kind.cells, self.kind.width
        left, columns = self.block.cells(chunk, first), range(0, STRIP, LANES)
        zero = code.constant(0, FLOAT32, LANES)
        sums = {(r, c): code.variable(zero) for r in range(height) for c in columns}
        with code.loop(0, steps) as step:
            rows, whole = left + step * cells, strip_at(step)
            strip = {c: [cell.shuffled(range(c, c + LANES)) for cell in whole] for c in columns}
            for _ in range(2):
                code.pointer(self._ahead.value).prefetch()
                self._ahead.value += self._half_stride
            for r in range(height):
                row = [rows[r * CHUNK + n].repeated(LANES) for n in range(cells)]
                for c in columns:
                    sums[r, c].value = self.step(sums[r, c].value, row, strip[c])
        corner = self.sums + (first * width + column)
        with code.when(chunk != 0):
            for (r, c), total in sums.items():
                total.value += (corner + (r * width + c)).load(LANES)
        for (r, c), total in sums.items():
            (corner + (r * width + c)).store(total.value)
