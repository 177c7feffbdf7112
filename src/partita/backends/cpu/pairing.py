"""Winograd's inner product, for processors whose adders work beside their multipliers.

    x*a + y*b  =  (x + b) * (y + a) - x*y - a*b

The last two terms belong to one row and to one column, so over a whole product they cost almost
nothing. Two additions thus stand in for one of two multiplications. A step takes one such pair and
one plain term, which keeps both kinds of unit busy, and gives three terms in the time of two.

The sums are as accurate as plain ones when all four numbers are of a size, so both operands are
scaled by powers of two, which is exact. Rows that are not finite go the plain way.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from partita.backends.cpu.balancing import Balance, inverse
from partita.backends.cpu.code import Code, ceil_divided
from partita.backends.cpu.recoding import CHUNK, LANES, STRIP, Block, Product, Recoder
from partita.backends.cpu.values import Pointer, Value
from partita.dtypes import FLOAT32, INT32, Array

_RUN = 3 * LANES
_RANGE = 2.0**40  # Of the sizes that are scaled. Their squares and products stay far from the ends.


def pays(depth: int, columns: int) -> bool:
    """Whether the cycles saved on a row are several times those of preparing it."""
    return depth >= 96 and columns >= 128


class Pairing(Recoder):
    method, group, cells, fewest_rows = "pairs", 3, 3, 32

    def scales(self, balance: Balance) -> Array:
        """The rows' sizes, their inverses, and then both again for each strip of columns."""
        rows = np.pad(balance.rows, (0, -len(balance.rows) % _RUN))
        rows[::6] *= -1  # Signs that differ keep x*y from adding up where all inputs are positive.
        columns = np.pad(balance.columns, (0, -len(balance.columns) % self.width)).reshape(
            -1, STRIP
        )
        return np.concatenate([rows, inverse(rows), np.hstack([columns, inverse(columns)]).ravel()])

    def scales_count(self, depth: int, columns: int) -> int:
        return 2 * (depth + -depth % _RUN + columns + -columns % self.width)

    def emit_row(
        self, source: Pointer, scales: Pointer, depth: Value, block: Block, row: Value
    ) -> Value:
        code, zero = source.code, source.code.constant(0, FLOAT32, LANES)
        squares, pairs = ([code.variable(zero) for _ in range(3)] for _ in range(2))
        bits, lane = code.variable(zero.bits_as(INT32)), code.lane_numbers(LANES, INT32)

        def each_run(body: Callable[[Value, list[Value]], None]) -> None:
            def balanced(k: Value, mask: Value | None = None) -> Value:
                return (source + k).load(LANES, mask) * (scales + k).load(LANES)

            whole, starts = depth - depth % _RUN, range(0, _RUN, LANES)
            with code.loop(0, whole, _RUN) as k:
                body(k, [balanced(k + n) for n in starts])
            with code.when(whole < depth):
                rest = (depth - whole).to(INT32)
                body(whole, [balanced(whole + n, lane + n < rest) for n in starts])

        def measure(k: Value, run: list[Value]) -> None:
            for n, (x, following) in enumerate(zip(run, [*run[1:], zero], strict=True)):
                squares[n].value = x.times_plus(x, squares[n].value)
                pairs[n].value = x.times_plus(
                    x.shuffled(range(1, LANES + 1), following), pairs[n].value
                )
                bits.value |= x.bits_as(INT32)

        each_run(measure)
        squared = (squares[0].value + squares[1].value + squares[2].value).folded(Value.__add__)
        # Each lane starts a pair in just one of a run's three vectors.
        paired = (lane % 3 == 0).choose(
            pairs[0].value, (lane % 3 == 2).choose(pairs[1].value, pairs[2].value)
        )
        mean, is_zero = squared / depth.to(FLOAT32), bits.value.folded(operator.or_) << 1 == 0
        exponent = ((mean.bits_as(INT32) >> 23) - 126) >> 1
        shrink = ((127 - exponent) << 23).bits_as(FLOAT32)

        def write(k: Value, run: list[Value]) -> None:
            cells = block.cells(k // CHUNK, row) + k % CHUNK
            for n, x in enumerate(run):
                (cells + n * LANES).store(x * shrink)

        each_run(write)
        notes = block.notes(row)
        notes[0] = paired.folded(Value.__add__) * shrink * shrink
        notes[1] = is_zero.choose(0, ((127 + exponent) << 23).bits_as(FLOAT32))
        return is_zero | ((mean > _RANGE**-2) & (mean < _RANGE**2))

    def product(self, code: Code) -> Product:
        return _Product(code, self)


class _Product(Product):
    def emit(self) -> None:
        code, width = self.code, self.kind.width
        padded = ceil_divided(self.depth, _RUN) * _RUN
        self._down = self.scales + padded
        self._across = self._down + (padded + 2 * self.column)
        self._pairs = code.array(FLOAT32, width)
        self._pairs.store(code.constant(0, FLOAT32, width))
        super().emit()
        with code.loop(0, width, STRIP) as column:
            pairs = (self._pairs + column).load(STRIP)
            size = (self._across + 2 * column).load(STRIP)
            with code.loop(0, self.count) as row:
                place, notes = self.sums + (row * width + column), self.block.notes(row)
                place.store(((place.load(STRIP) - pairs - notes[0]) * notes[1]).times_plus(size, 0))

    @contextmanager
    def recoder(self, column: Value) -> Iterator[Callable[[Value], Sequence[Value]]]:
        shrink = (self._across + (2 * column + STRIP)).load(STRIP)
        pairs = self.code.variable(self.code.constant(0, FLOAT32, STRIP))

        def recode(first: Value) -> Sequence[Value]:
            cells = [
                self.panel_floats(first + n, column) * shrink * self._down[first + n]
                for n in range(3)
            ]
            pairs.value = cells[0].times_plus(cells[1], pairs.value)
            return cells

        yield recode
        (self._pairs + column).store((self._pairs + column).load(STRIP) + pairs.value)

    def step(self, total: Value, row: Sequence[Value], strip: Sequence[Value]) -> Value:
        (x, y, z), (a, b, c) = row, strip
        return total.accumulated("vfmadd231ps", x + b, y + a).accumulated("vfmadd231ps", z, c)
