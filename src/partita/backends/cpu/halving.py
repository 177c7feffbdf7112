"""Products of operands that are rounded to bfloat16, by the processor's own dot product."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from partita.backends.cpu import elements
from partita.backends.cpu.code import Code
from partita.backends.cpu.recoding import LANES, Block, Product, Recoder
from partita.backends.cpu.values import Pointer, Value
from partita.dtypes import BFLOAT16, FLOAT32, INT32

_RUN = 2 * LANES


class Halving(Recoder):
    method, group, cells = "halves", 2, 1

    def emit_row(
        self, source: Pointer, scales: Pointer, depth: Value, block: Block, row: Value
    ) -> Value:
        code, most = source.code, self.chunk_depth()
        with code.loop(0, depth, _RUN) as k:
            mask = code.lane_numbers(_RUN, INT32) < (depth - k).at_most(_RUN).to(INT32)
            run = elements.encoded((source + k).load(_RUN, mask), BFLOAT16)
            (block.cells(k // most, row).as_type(BFLOAT16) + k % most).store(run)
        return depth > 0

    def product(self, code: Code) -> Product:
        return _Product(code, self)


class _Product(Product):
    @contextmanager
    def recoder(self, column: Value) -> Iterator[Callable[[Value], Sequence[Value]]]:
        def recode(k: Value) -> Sequence[Value]:
            low, high = (self.panel_row(k + n, column).to(INT32) for n in (0, 1))
            return [(low | (k + 1 < self.depth).choose(high << 16, 0)).bits_as(FLOAT32)]

        yield recode

    def step(self, total: Value, row: Sequence[Value], strip: Sequence[Value]) -> Value:
        return total.accumulated("vdpbf16ps", *row, *strip)
