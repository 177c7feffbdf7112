"""What the pool is handed to run one body of a kernel: see `pool` for the words of a job."""

from __future__ import annotations

from dataclasses import dataclass

from partita import sym
from partita.backends.cpu import maps, parts
from partita.backends.cpu.target import Target
from partita.backends.cpu.weights import Recipe, Weights
from partita.lower.hints import guess
from partita.lower.nests import generalised, parameters
from partita.lower.plan import Address, Body, Part
from partita.sym import Size, substitute


@dataclass(frozen=True)
class Call:
    """A routine and its words. The address of its workspace follows them, if it has one."""

    routine: parts.Routine
    words: tuple[Address | Recipe | Size, ...]
    cycles: Size
    units: Size


@dataclass(frozen=True)
class Job:
    calls: tuple[Call, ...]

    @property
    def words(self) -> int:
        return 1 + sum(3 + len(call.words) for call in self.calls)

    @property
    def workspace(self) -> int:
        return sum(call.routine.workspace for call in self.calls)

    @property
    def cycles(self) -> Size:
        return sym.total(call.cycles for call in self.calls)

    @property
    def units(self) -> Size:
        return sym.maximum(1, *(call.units for call in self.calls))


def job_for(body: Body, weights: Weights, target: Target) -> Job:
    """The largest part goes first, and brings into the cache what the small ones share with it."""
    calls = (_call(part, weights, target) for part in body.parts)
    return Job(tuple(sorted(calls, key=lambda call: -guess(call.cycles))))


def _call(part: Part, weights: Weights, target: Target) -> Call:
    (nest, symbols), operands = generalised(maps.unrolled(part.nest)), weights.operands(part)
    routine = parts.routine(nest, tuple((slot, o.form) for slot, o in operands.items()), target)
    words = (
        *(operands[n].packing if n in operands else slot for n, slot in enumerate(part.slots)),
        *(substitute(parameter, symbols) for parameter in parameters(nest)),
        *(operand.scales or 0 for operand in operands.values() if operand.form.recoder),
    )
    cycles, units = (substitute(n, symbols) for n in (routine.effort.cycles, routine.effort.units))
    return Call(routine, words, cycles, units)
