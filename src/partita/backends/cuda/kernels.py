"""One Triton kernel for the parts of a body, and the arguments that a launch gives it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from partita.backends.cuda import elements
from partita.backends.cuda.code import Code, Value
from partita.backends.cuda.evaluation import MOST_LANES, Evaluator
from partita.backends.cuda.schedules import schedule
from partita.dtypes import INT32, DType, is_float
from partita.lower.magnitudes import bound, exact_bounds
from partita.lower.nests import parameters
from partita.lower.plan import Address, Part
from partita.lower.terms import Line, Loops, Nest, SizeOf, Term, walk
from partita.sym import Size, parts_of
from partita.sym.expr import Atom, Compare, Sum, terms_of

ALIGNMENT = 16
"""Of every buffer on the device, in bytes. It is the widest access."""

NARROW = 2**31 - 2 * MOST_LANES
"""32-bit indices serve below this. The rest is room for lanes past the end."""

_MOST_PARTS = 32
_MOST_ARGUMENTS = 256  # CUDA passes 4 KiB of them.


@dataclass(frozen=True)
class Source:
    """A kernel's text. `types` are those of its parameters, in Triton's notation."""

    name: str
    text: str
    types: tuple[tuple[str, str], ...]
    aligned: tuple[int, ...]
    """The positions of the pointers that are proved to be multiples of `ALIGNMENT`."""


class Launch:
    """Each part takes a range of the programs. No size is part of the source, unless it is fixed.

    The arguments are `addresses`, then `sizes`.
    """

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts, nests = parts, [part.nest for part in parts]
        self.addresses = list(dict.fromkeys(slot for part in parts for slot in part.slots))
        *self._ends, self.programs = accumulate(schedule(nest).programs for nest in nests)
        self._parameters = list(dict.fromkeys(p for nest in nests for p in parameters(nest)))
        self.sizes: list[Size] = [*self._parameters, *self._ends]

    @property
    def magnitudes(self) -> list[Size]:
        """32-bit indices give the right answer on a call where all of these are below `NARROW`.

        Sums and products may wrap on their way to an offset, as that lies within its buffer.
        """
        own = (size for part in self._parts for size in _magnitudes(part.nest))
        return list(dict.fromkeys([*(a.buffer.size for a in self.addresses), *own]))

    def source(self, index: DType) -> Source:
        place = {address: number for number, address in enumerate(self.addresses)}
        parts = tuple((p.nest, tuple(map(place.__getitem__, p.slots))) for p in self._parts)
        pointers = tuple((a.buffer.dtype, _is_aligned(a)) for a in self.addresses)
        return _source(parts, pointers, tuple(self._parameters), index)


def launches(parts: Sequence[Part]) -> Iterator[Launch]:
    """As few as the limits on one kernel allow."""
    batch, arguments = list[Part](), 0
    for part in parts:
        own = len(part.slots) + len(parameters(part.nest)) + 1
        if batch and (len(batch) == _MOST_PARTS or arguments + own > _MOST_ARGUMENTS):
            yield Launch(batch)
            batch, arguments = [], 0
        batch.append(part)
        arguments += own
    if batch:
        yield Launch(batch)


def _is_aligned(address: Address) -> bool:
    steps = terms_of(address.offset * address.buffer.dtype.itemsize).values()
    return all(step % ALIGNMENT == 0 for step in steps)


def _type_code(dtype: DType) -> str:
    return f"{'fp' if is_float(dtype) else dtype.kind}{8 * dtype.itemsize}"


@lru_cache(maxsize=1024)
def _source(
    parts: tuple[tuple[Nest, tuple[int, ...]], ...],
    pointers: tuple[tuple[DType, bool], ...],
    sizes: tuple[Atom, ...],
    index: DType,
) -> Source:
    code, given = Code(index), {size: Value(f"n{n}", index) for n, size in enumerate(sizes)}
    ends = [f"end{n}" for n in range(len(parts) - 1)]
    program = code.to(code.emit("tl.program_id(0)", dtype=INT32), index)
    for (nest, slots), start, end in zip(parts, [None, *ends], [*ends, None], strict=True):
        inside = [f"({program} >= {start})"] * bool(start) + [f"({program} < {end})"] * bool(end)
        with code.block(f"if {' & '.join(inside)}") if inside else nullcontext():
            own, plan = code.emit(f"{{}} - {start}", program) if start else program, schedule(nest)
            plan.emit(Evaluator(code, [f"p{n}" for n in slots], given, plan.inner is not None), own)
    types = {f"p{n}": "*" + _type_code(elements.stored_as(t)) for n, (t, _) in enumerate(pointers)}
    types |= dict.fromkeys([*map(str, given.values()), *ends], _type_code(index))
    name = f"partita_{schedule(parts[0][0]).name}"
    aligned = tuple(n for n, (_, is_aligned) in enumerate(pointers) if is_aligned)
    return Source(name, code.function(name, list(types)), tuple(types.items()), aligned)


@lru_cache(maxsize=1024)
def _magnitudes(nest: Nest) -> tuple[Size, ...]:
    """Bounds on what must be exact: counts, values, and all that is compared or divided."""
    found: list[Term] = walk(nest)
    counts = [term.count for term in (schedule(nest).outer, *found) if isinstance(term, Loops)]
    exact: list[Size] = [*parameters(nest), *counts]
    exact += [term.extent for term in found if isinstance(term, Line)]
    exact += [term.size for term in found if isinstance(term, SizeOf)]
    for part in parts_of(*counts, *(size for term in found for size in term.sizes)):
        if isinstance(part, Sum):
            exact += part.terms.values()
        elif isinstance(part, Compare):
            exact.append(part.value)
    return tuple(dict.fromkeys((*map(bound, exact), *exact_bounds(nest))))
