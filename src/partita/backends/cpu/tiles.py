"""The inner loop of every matrix product: a few rows times a panel of columns, in registers."""

from __future__ import annotations

from dataclasses import dataclass

from partita.backends.cpu import elements
from partita.backends.cpu.accesses import first_lanes
from partita.backends.cpu.code import CACHE_LINE, Code, Module
from partita.backends.cpu.evaluation import Evaluator
from partita.backends.cpu.target import Target
from partita.backends.cpu.values import Pointer, Value
from partita.dtypes import DType, computed_in
from partita.lower.nests import linear
from partita.lower.terms import Load
from partita.sym import Axis

ROWS = 6


def most_vectors(target: Target) -> int:
    """A tile's sums, one row of the panel and one broadcast must all fit in registers."""
    return (target.registers - 2) // (ROWS + 1)


@dataclass(frozen=True)
class Multiplier:
    """A function that multiplies any number of rows by a panel of `vectors` registers' width.

    The rows' elements are `given`, and the panel's are `stored`. Either may have only 16 bits.
    """

    target: Target
    given: DType
    stored: DType
    vectors: int
    fetches: bool = False
    """Whether the panels lie one after another in memory, so that the next is worth fetching."""

    @property
    def dtype(self) -> DType:
        return computed_in(self.stored)

    @property
    def width(self) -> int:
        return self.vectors * self.target.lanes(self.dtype)

    @property
    def name(self) -> str:
        return (
            f"partita_multiply_{self.given}_{self.stored}_{self.vectors}"
            + "_fetching" * self.fetches
        )

    def call(
        self,
        *,
        rows: Pointer,
        count: Value,
        start: Value | int,
        step: Value | int,
        panel: Pointer,
        panel_step: Value | int,
        depth: Value | int,
        sums: Pointer,
        adds: Value | int,
    ) -> None:
        """`sums[r, c] (+)= row r[start + k * step] * panel[k * panel_step + c]`, over k < depth.

        `rows` holds `count` addresses, and `sums` has rows of `width`.
        """
        rows.code.call(self.name, rows, count, start, step, panel, panel_step, depth, sums, adds)

    def define(self, module: Module) -> None:
        with module.function(self.name, 9) as code:
            _Tiles(code, self).emit()


class _Tiles:
    def __init__(self, code: Code, multiplier: Multiplier) -> None:
        self._code, self._kind = code, multiplier
        rows, self._count, self._start, self._step, panel, self._panel_step = code.arguments[:6]
        self._depth, sums, self._adds = code.arguments[6:]
        self._rows, self._panel = code.pointer(rows), code.pointer(panel, multiplier.stored)
        self._sums = code.pointer(sums, multiplier.dtype)
        # Each tile fetches its share of the next panel, so that memory is busy all the time.
        tiles = (self._count + (ROWS - 1)) // ROWS
        row_bytes = multiplier.width * multiplier.stored.itemsize
        self._ahead = code.variable(panel + self._depth * row_bytes)
        self._half_stride = (row_bytes // 2 // tiles.at_least(1)).at_most(CACHE_LINE)

    def emit(self) -> None:
        code, count = self._code, self._count
        whole = count - count % ROWS
        with code.loop(0, whole, ROWS) as first:
            self._tile(first, ROWS)
        for height in range(1, ROWS):
            with code.when(count - whole == height):
                self._tile(whole, height)

    def _tile(self, first: Value, height: int) -> None:
        code, kind = self._code, self._kind
        lanes = kind.width // kind.vectors
        rows = [
            code.pointer(self._rows[first + r], kind.given) + self._start for r in range(height)
        ]
        zero, columns = code.constant(0, kind.dtype, lanes), range(0, kind.width, lanes)
        sums = {(r, c): code.variable(zero) for r in range(height) for c in columns}
        with code.loop(0, self._depth) as k:
            line = self._panel + k * self._panel_step
            panel = {c: elements.decoded((line + c).load(lanes), kind.stored) for c in columns}
            for _ in range(2 * kind.fetches):
                code.pointer(self._ahead.value).prefetch()
                self._ahead.value += self._half_stride
            for r, row in enumerate(rows):
                factor = elements.decoded(row[k * self._step].repeated(lanes), kind.given)
                for c in columns:
                    sums[r, c].value = factor.times_plus(panel[c], sums[r, c].value)
        places = {(r, c): self._sums + first * kind.width + (r * kind.width + c) for r, c in sums}
        with code.when(self._adds != 0):
            for key, place in places.items():
                sums[key].value += place.load(lanes)
        for key, place in places.items():
            place.store(sums[key].value)


@dataclass(frozen=True)
class Span:
    """`count` positions on an axis, from `start`."""

    axis: Axis
    start: Value
    count: Value


def pack(
    evaluator: Evaluator, load: Load, depth: Span, columns: Span, panel: Pointer, width: int
) -> None:
    """Copy `load` into rows of `width`. `panel` has room for the depth rounded up to a register."""
    code, lanes = evaluator.code, evaluator.code.target.lanes(panel.dtype)
    along = linear(load, depth.axis)
    with code.loop(0, width, lanes) as column:
        if along is None or along[0] != 1:
            active = columns.count - column
            with code.when(column < columns.count), code.loop(0, depth.count) as k:
                with evaluator.at({depth.axis: depth.start + k}):
                    with evaluator.across(columns.axis, columns.start + column, lanes, active):
                        (panel + (k * width + column)).store(evaluator.value(load).repeated(lanes))
            with code.when(column >= columns.count), code.loop(0, depth.count) as k:
                (panel + (k * width + column)).store(code.constant(0, panel.dtype, lanes))
            return
        sources = []
        for lane in range(lanes):  # Columns past the end repeat the last one.
            position = columns.start + (column + lane).at_most(columns.count - 1)
            with evaluator.at({columns.axis: position}):
                sources.append(evaluator.pointer(load, along[1]) + depth.start)
        with code.loop(0, depth.count, lanes) as k:
            is_whole = isinstance(depth.axis.extent, int) and depth.axis.extent % lanes == 0
            limit = None if is_whole else first_lanes(code, depth.count - k, lanes)
            block = [elements.decoded((s + k).load(lanes, limit), load.dtype) for s in sources]
            for row, vector in enumerate(transposed(block)):
                (panel + (k * width + column) + row * width).store(vector)


def transposed(block: list[Value]) -> list[Value]:
    """A square of vectors, by swapping ever smaller blocks across the diagonal."""
    size, block = len(block), list(block)
    step = size // 2
    while step:
        low = [lane - step + size if lane & step else lane for lane in range(size)]
        high = [lane + size if lane & step else lane + step for lane in range(size)]
        for row in (row for row in range(size) if not row & step):
            upper, lower = block[row], block[row + step]
            block[row], block[row + step] = upper.shuffled(low, lower), upper.shuffled(high, lower)
        step //= 2
    return block
