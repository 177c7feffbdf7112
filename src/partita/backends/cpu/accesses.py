"""Reads and writes of a vector's lanes, by the quickest means that their spacing allows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from partita.backends.cpu.code import Code
from partita.backends.cpu.values import Pointer, Value
from partita.dtypes import INT32
from partita.sym import Axis, Size

NEAR = 4
"""Elements up to so far apart are moved as a whole run, and shuffled."""


def first_lanes(code: Code, count: Value | int, lanes: int) -> Value:
    """A mask of the first `count` lanes."""
    count = code.word(count).at_most(lanes).at_least(0)
    return code.lane_numbers(lanes, INT32) < count.to(INT32)


@dataclass(frozen=True)
class Lanes:
    """`count` consecutive positions on an axis, from `first`. If `active` says so, fewer exist."""

    axis: Axis
    first: Value
    count: int
    active: Value | int | None
    mask: Value | None

    def _run(self, stride: int) -> tuple[int, Value]:
        """The width of a vector that covers every lane's element, and the mask of those."""
        code, width = self.first.code, self.count << (stride - 1).bit_length()
        active = self.count if self.active is None else code.word(self.active).at_most(self.count)
        return width, first_lanes(code, (active - 1) * stride + 1, width)

    def read(self, start: Pointer, stride: int) -> Value:
        """`start` is the element at position 0 of the axis. The stride must be `near`."""
        start += self.first * stride
        if stride == 1:
            return start.load(self.count, self.mask)
        if stride == -1:
            backwards = range(self.count)[::-1]
            mask = None if self.mask is None else self.mask.shuffled(backwards)
            return (start + (1 - self.count)).load(self.count, mask).shuffled(backwards)
        return start.load(*self._run(stride)).shuffled(range(0, self.count * stride, stride))

    def write(self, start: Pointer, stride: int, value: Value) -> None:
        start, value = start + self.first * stride, value.repeated(self.count)
        if stride == 1:
            start.store(value, self.mask)
            return
        width, mask = self._run(stride)
        spread = value.shuffled([min(lane // stride, self.count - 1) for lane in range(width)])
        start.store(spread, mask & (start.code.lane_numbers(width, INT32) % stride == 0))

    def write_interleaved(self, start: Pointer, values: Sequence[Value]) -> None:
        """For each lane, one element from each of two to four values."""
        code, stride, count = start.code, len(values), self.count
        first, second, third, fourth = (v.repeated(count) for v in [*values, *values][:4])
        low = first.shuffled(range(2 * count), second)
        high = third.shuffled(range(2 * count), fourth)
        width = count << (stride - 1).bit_length()
        picks = [lane % stride * count + lane // stride % count for lane in range(width)]
        active = count if self.active is None else code.word(self.active).at_most(count)
        (start + self.first * stride).store(
            low.shuffled(picks, high), first_lanes(code, active * stride, width)
        )

    def gather(self, base: Pointer, offsets: Value) -> Value:
        """At any offsets. Often, as in padding and upsampling, they lie within one register."""
        code, lanes = base.code, base.code.target.vector_bytes // 4
        if self.mask is not None or self.count < lanes or base.dtype.itemsize != 4 or lanes < 8:
            return base.gather(offsets, self.mask)

        def piece(offsets: Value) -> Value:
            first, last = offsets.shuffled([0]), offsets.shuffled([lanes - 1])
            low, high = first.at_most(last), first.at_least(last)
            is_close = (high - low < lanes) & ((offsets >= low) & (offsets <= high)).everywhere()
            result = code.variable(code.constant(0, base.dtype, lanes))
            with code.either(is_close) as (close, scattered):
                with close:
                    run = (base + low).load(lanes, first_lanes(code, high - low + 1, lanes))
                    result.value = run.permuted((offsets - low).to(INT32))
                with scattered:
                    result.value = base.gather(offsets)
            return result.value

        return offsets.in_pieces(lanes, piece)


def is_near(stride: Size | None, pointer: Pointer) -> bool:
    """Whether `Lanes.read` takes this stride. Without masks in hardware, a run is no gain."""
    vector_bytes = pointer.code.target.vector_bytes
    has_masks = vector_bytes == 64 or (vector_bytes == 32 and pointer.dtype.itemsize >= 4)
    return stride in (1, -1) or (has_masks and isinstance(stride, int) and 1 < stride <= NEAR)
