"""Where the pieces of an axis lie. Each layout is plain data, of ints or symbolic sizes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, repeat
from operator import add
from typing import Any, TypeAlias

from partita.sym import Condition, Shape, Size, all_of, any_of, eq, ge, le, minimum, select

Piece: TypeAlias = tuple[Size, Size]
"""A start and a length."""


class Partition:
    count: Size

    @property
    def tiles(self) -> bool:
        """Whether the pieces follow one another and cover the axis."""
        return True

    @property
    def surely_has_pieces(self) -> Condition:
        """A condition that implies a positive count, and may be easier to prove."""
        return ge(self.count, 1)

    def piece(self, index: Size) -> Piece:
        """The piece at an index in `range(count)`."""
        raise NotImplementedError

    def has_count(self, count: int) -> Condition:
        return eq(self.count, count)

    def pieces(self, count: int) -> list[Piece]:
        """All pieces, given that `has_count(count)` holds."""
        return [self.piece(index) for index in range(count)]

    def runs(self) -> Sequence[tuple[Size, Size]] | None:
        """The pieces as a few runs of (length, how many), if they are that regular."""
        return None

    def extents(self) -> tuple[Sequence[Any], Sequence[Any]]:
        """All starts and all lengths, quickly, of a partition that holds only ints."""
        runs: Any = self.runs()
        lengths: list[int] = []
        for length, repeats in runs:
            lengths += [length] * repeats
        return starts_of(lengths), lengths


@dataclass(frozen=True)
class Blocks(Partition):
    """Pieces of `step`, the last one shorter. An axis of length 0 has `when_empty` empty ones."""

    count: Size
    step: Size
    total: Size
    when_empty: Size

    @property
    def surely_has_pieces(self) -> Condition:
        return ge(self.when_empty, 1)

    def _last(self, count: Size) -> Size:
        return self.total - (count - 1) * self.step

    def piece(self, index: Size) -> Piece:
        return index * self.step, minimum(self.step, self.total - index * self.step)

    def has_count(self, count: int) -> Condition:
        if count == 0:
            return eq(self.count, 0)
        # Bounds on the last piece are facts that the prover can use; a quotient's value is not.
        last, is_empty = self._last(count), all_of(eq(self.total, 0), eq(self.when_empty, count))
        cannot_wrap = count <= 2 or le(self.step, self.total)
        return all_of(cannot_wrap, ge(last, 0), le(last, self.step), any_of(ge(last, 1), is_empty))

    def pieces(self, count: int) -> list[Piece]:
        last = self._last(count)
        return [(i * self.step, self.step if i < count - 1 else last) for i in range(count)]

    def runs(self) -> Sequence[tuple[Size, Size]]:
        has_last = 1 if self.when_empty != 0 else select(ge(self.count, 1), 1, 0)
        return (self.step, self.count - has_last), (self._last(self.count), has_last)


@dataclass(frozen=True)
class Balanced(Partition):
    """Pieces of `step`, of which the first `longer` have one element more."""

    count: Size
    step: Size
    longer: Size = 0

    def piece(self, index: Size) -> Piece:
        if self.longer == 0:
            return index * self.step, self.step
        # As differences of starts, the lengths add up to the whole by plain arithmetic.
        start, stop = (i * self.step + minimum(i, self.longer) for i in (index, index + 1))
        return start, stop - start

    def runs(self) -> Sequence[tuple[Size, Size]]:
        return (self.step + 1, self.longer), (self.step, self.count - self.longer)


@dataclass(frozen=True)
class Listed(Partition):
    """Pieces given one by one. They may overlap or leave gaps, unless `is_tiling`."""

    starts: Shape
    lengths: Shape
    is_tiling: bool = False

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.lengths)

    @property
    def tiles(self) -> bool:
        return self.is_tiling

    def piece(self, index: Size) -> Piece:
        assert isinstance(index, int)
        return self.starts[index], self.lengths[index]

    def extents(self) -> tuple[Sequence[Any], Sequence[Any]]:
        return self.starts, self.lengths


def starts_of(lengths: Iterable[Size]) -> list[Size]:
    """Where pieces start that follow one another."""
    return list(accumulate(lengths, initial=0))[:-1]


def index_keys(partition: Partition, dim: int, drops_axis: bool = False) -> Iterator[Any]:
    """For each piece of a partition of ints, the key that indexes it in any array library."""
    starts, lengths = partition.extents()
    ranges = starts if drops_axis else map(slice, starts, map(add, starts, lengths))
    return zip(*[repeat(slice(None))] * dim, ranges, repeat(...), strict=False)
