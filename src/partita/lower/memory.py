"""When buffers are allocated and released, and which of them share memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from partita.dtypes import as_dtype
from partita.graph import Check
from partita.lower.hints import guess_count
from partita.lower.plan import (
    Allocate,
    Bind,
    Buffer,
    Choose,
    Kernel,
    Move,
    Release,
    Repeat,
    Reserve,
    Step,
    all_steps,
    cell_bytes,
)
from partita.sym import total


def _touched(step: Step) -> Iterator[Buffer]:
    for inner in all_steps([step]):
        match inner:
            case Kernel():
                yield from (address.buffer for part in inner.parts for address in part.slots)
            case Bind(_, address):
                yield address.buffer
            case Move(target, source):
                yield from (target, source)
            case Allocate(buffer):
                yield buffer


def with_memory(
    steps: Sequence[Step], own: Collection[Buffer], kept: Collection[Buffer]
) -> list[Step]:
    """`steps`, with arenas for their `own` scratch, and releases of all that is not `kept`.

    Each run of steps between two that bind symbols gets one arena, whose sizes are known by then.
    """
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    stages: dict[int, list[Buffer]] = defaultdict(list)
    stage = 0
    for place, step in enumerate(steps):
        for buffer in _touched(step):
            if buffer in own:
                if buffer not in first and buffer.kind == "scratch":
                    stages[stage].append(buffer)
                first.setdefault(buffer, place)
                last[buffer] = place
        stage += isinstance(step, Bind | Repeat | Choose | Check)

    before: dict[int, list[Step]] = defaultdict(list)
    after: dict[int, list[Step]] = defaultdict(list)
    for buffers in stages.values():
        cells = _cells(buffers, first, last)
        arena = Buffer("owned", as_dtype("uint8"), total(map(cell_bytes, cells)))
        before[first[buffers[0]]].append(Reserve(arena, cells))
        after[max(last[buffer] for buffer in buffers)].append(Release(arena))
    for buffer, place in last.items():
        if buffer.kind == "owned" and buffer not in kept:
            after[place].append(Release(buffer))
    return [s for place, step in enumerate(steps) for s in (*before[place], step, *after[place])]


def _cells(
    buffers: Sequence[Buffer], first: dict[Buffer, int], last: dict[Buffer, int]
) -> tuple[tuple[Buffer, ...], ...]:
    """Puts each buffer in the free cell that is nearest in size, and then most recently used."""
    cells: list[list[Buffer]] = []
    sizes: list[int] = []
    for buffer in buffers:
        size = guess_count(buffer.bytes)
        free = [n for n, cell in enumerate(cells) if last[cell[-1]] < first[buffer]]
        if not free:
            cells.append([buffer])
            sizes.append(size)
            continue
        best = min(free, key=lambda n: (abs(sizes[n] - size), -last[cells[n][-1]]))
        cells[best].append(buffer)
        sizes[best] = max(sizes[best], size)
    return tuple(map(tuple, cells))
