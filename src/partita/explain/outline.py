"""A plan's kernels as a tree, in which layers that repeat stand once."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from partita.explain import records
from partita.explain.wording import counted, unnumbered
from partita.lower.plan import Choose, Kernel, Repeat, Step
from partita.sym import negate, show

_LONGEST_LAYER = 256
_FEWEST_HIDDEN = 3


@dataclass(frozen=True)
class Row:
    """A kernel, and those that stand in its place in later layers."""

    kernels: tuple[records.Kernel, ...]

    @property
    def first(self) -> records.Kernel:
        return self.kernels[0]

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds or 0 for kernel in self.kernels)

    @property
    def reason(self) -> str:
        return ", or ".join(dict.fromkeys(kernel.reason for kernel in self.kernels))


@dataclass(frozen=True)
class Block:
    kind: Literal["layers", "loop", "branch"]
    title: str
    items: tuple[Item, ...]


Item: TypeAlias = Row | Block


def rows_in(items: Sequence[Item]) -> Iterator[Row]:
    for item in items:
        yield from [item] if isinstance(item, Row) else rows_in(item.items)


def outline(steps: Sequence[Step], described: Mapping[Kernel, records.Kernel]) -> tuple[Item, ...]:
    items: list[Item] = []
    for step in steps:
        match step:
            case Kernel():
                items.append(Row((described[step],)))
            case Repeat(index, count, _, body):
                title = f"for {index} in range({show(count)})"
                items.append(Block("loop", title, outline(body, described)))
            case Choose(condition, if_true, if_false):
                for holds, body in ((condition, if_true), (negate(condition), if_false)):
                    items.append(Block("branch", f"if {show(holds)}", outline(body, described)))
    return tuple(_folded([item for item in items if any(rows_in([item]))]))


def _look(item: Item) -> Hashable:
    """What an item shares with its like in other layers."""
    if isinstance(item, Block):
        return item.kind, item.kind == "layers" or unnumbered(item.title), *map(_look, item.items)
    kernel = item.first
    operators = frozenset(origin.operator for origin in kernel.origins)
    return len(item.kernels), kernel.kind, unnumbered(kernel.result), operators


def _folded(items: list[Item]) -> Iterator[Item]:
    codes: dict[Hashable, int] = {}
    looks = [codes.setdefault(_look(item), len(codes)) for item in items]
    start = 0
    while start < len(items):
        lengths = range(1, min(_LONGEST_LAYER, (len(items) - start) // 2) + 1)
        runs = [(length, _repeats(looks, start, length)) for length in lengths]
        length, count = max(runs, key=lambda run: run[0] * (run[1] - 1), default=(1, 1))
        if length * (count - 1) < _FEWEST_HIDDEN:
            length = count = 1
        run = items[start : start + length * count]
        yield run[0] if count == 1 else _layers(run, length)
        start += len(run)


def _repeats(looks: list[int], start: int, length: int) -> int:
    end = start + length
    while end < len(looks) and looks[end] == looks[end - length]:
        end += 1
    return (end - start) // length


def _layers(run: list[Item], length: int) -> Block:
    numbers = [kernel.number for row in rows_in(run) for kernel in row.kernels]
    title = f"{counted(len(run) // length, 'time')}: kernels {min(numbers)} to {max(numbers)}"
    return Block("layers", title, tuple(_merged(run[n::length]) for n in range(length)))


def _merged(items: Sequence[Item]) -> Item:
    first = items[0]
    if isinstance(first, Row):
        return Row(tuple(kernel for row in rows_in(items) for kernel in row.kernels))
    bodies = (item.items for item in items if isinstance(item, Block))
    return Block(first.kind, first.title, tuple(map(_merged, zip(*bodies, strict=True))))
