"""A thread's own memory during a launch of recoded products, with the rows that it has prepared.

It starts with a cache line of flags: which block of rows is here, and whether each product's method
suits them. A prepared block for each product follows, and then room to gather one row.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import cast

from partita.backends.cpu.code import CACHE_LINE
from partita.backends.cpu.evaluation import Evaluator
from partita.backends.cpu.recoding import Block, Recoder
from partita.backends.cpu.tiles import ROWS, Span
from partita.backends.cpu.values import Pointer, Value
from partita.dtypes import FLOAT32, INT64
from partita.lower.products import Products, stride_along
from partita.lower.terms import Dot
from partita.sym import substitute

_PREPARED_BYTES = 1 << 21
_FEWEST_TILES, _MOST_TILES = 10, 40


def _depth(dot: Dot) -> int:
    return cast(int, dot.loops.count)


class Workspace:
    """After its own words, the nest's function is given each recoder's scales, and then this."""

    def __init__(
        self, evaluator: Evaluator, products: Products, recoders: Mapping[Dot, Recoder]
    ) -> None:
        self._evaluator = evaluator
        self._code = evaluator.code
        self._products = products
        self.recoders = recoders
        tile_bytes = sum(
            recoder.block_bytes(ROWS, _depth(dot)) for dot, recoder in recoders.items()
        )
        self.rows = ROWS * min(max(_PREPARED_BYTES // tile_bytes, _FEWEST_TILES), _MOST_TILES)
        self.bytes, self._starts = CACHE_LINE, dict[Dot, int]()
        for dot, recoder in recoders.items():
            self._starts[dot] = self.bytes
            self.bytes += recoder.block_bytes(self.rows, _depth(dot))
        self._gathered = self.bytes
        self.bytes += (4 * max(map(_depth, recoders)) // CACHE_LINE + 1) * CACHE_LINE

    def _at(self, offset: int) -> Pointer:
        start, thread = self._evaluator.extra_words[len(self.recoders)], self._code.arguments[3]
        return self._code.pointer(start + thread * self.bytes + offset)

    def _flag(self, dot: Dot) -> Pointer:
        return self._at(0) + (1 + list(self.recoders).index(dot))

    def _block(self, dot: Dot) -> Block:
        return Block(self._at(self._starts[dot]), self.rows)

    def _scales(self, dot: Dot) -> Value:
        evaluator, column = self._evaluator, self._products.column
        assert column is not None
        stride = 4 * self.recoders[dot].scales_count(_depth(dot), cast(int, column.extent))
        table = evaluator.extra_words[list(self.recoders).index(dot)]
        return table + evaluator.position(self._products.matrices(dot)) * stride

    def prepare(
        self, key: Value, count: Value, each_row: Callable[[], AbstractContextManager[Value]]
    ) -> None:
        """Bring in a block of rows, unless it is the one that is here."""
        code, kept = self._code, self._at(0)
        with code.when(kept[0] != key), self._evaluator.scope():
            kept[0] = key
            for dot, recoder in self.recoders.items():
                flag, block, scales = self._flag(dot), self._block(dot), self._scales(dot)
                flag[0] = (count >= recoder.fewest_rows).to(INT64)
                with code.when(flag[0] != 0), each_row() as row:
                    flag[0] &= recoder.prepare(
                        self._dense_row(dot), _depth(dot), scales, block, row
                    ).to(INT64)

    def _dense_row(self, dot: Dot) -> Pointer:
        evaluator, axes = self._evaluator, dot.loops.members
        if dot.dtype == FLOAT32 and len(axes) == 1 and stride_along(dot.left.offset, axes[0]) == 1:
            return evaluator.pointer(dot.left, substitute(dot.left.offset, {axes[0]: 0}))
        row = self._at(self._gathered).as_type(FLOAT32)

        def copy() -> None:
            value, lanes = evaluator.value(dot.left), evaluator.lanes
            if lanes is None:
                row[evaluator.position(axes)] = value
                return
            with evaluator.at({lanes.axis: self._code.word(0)}):
                lanes.write(row + evaluator.position(axes), 1, value)

        evaluator.nested(axes, [dot.left], copy, 4 * self._code.target.lanes(FLOAT32))
        return row

    def suits(self, dot: Dot) -> Value:
        return self._flag(dot)[0] != 0

    def multiply(
        self, dot: Dot, count: Value, panel: Pointer, columns: Span, sums: Pointer
    ) -> None:
        block, scales = self._block(dot), self._scales(dot)
        self.recoders[dot].multiply(block, count, panel, _depth(dot), scales, columns.start, sums)
