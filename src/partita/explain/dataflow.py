"""Which kernels and inputs each kernel reads, found by following buffers through a plan."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from partita.lower.plan import Bind, Buffer, Choose, Kernel, Move, Part, Plan, Repeat, Step
from partita.lower.terms import Load, walk
from partita.sym import Symbol, variables_of

Source = int | str
"""A kernel's number, or an input's name."""


def _written_slots(part: Part) -> set[int]:
    return {term.target.slot for term in walk(part.nest) if hasattr(term, "target")}


def written_by(part: Part) -> list[Buffer]:
    return [part.slots[slot].buffer for slot in _written_slots(part)]


def read_by(part: Part) -> list[Buffer]:
    loaded = {term.slot for term in walk(part.nest) if isinstance(term, Load)}
    return [part.slots[slot].buffer for slot in loaded - _written_slots(part)]


class Dataflow:
    def __init__(self, plan: Plan) -> None:
        self.numbers = {kernel: number for number, kernel in enumerate(plan.kernels, 1)}
        self.reads: dict[Kernel, set[Source]] = defaultdict(set)
        self._sources: dict[Buffer | Symbol, set[Source]] = defaultdict(set)
        for buffer, parameter in zip(plan.inputs, plan.graph.parameters, strict=False):
            self._sources[buffer].add(parameter.origin.place)
        self._follow(plan.steps)

    def sources_of(self, *holders: Buffer | Symbol) -> set[Source]:
        return {source for holder in holders for source in self._sources[holder]}

    def _follow(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Kernel():
                    self._launch(step)
                case Move(target, source):
                    self._sources[target] |= self._sources[source]
                case Bind(symbol, address):
                    self._sources[symbol] |= self._sources[address.buffer]
                case Repeat():  # Twice, as an iteration reads what the one before it wrote.
                    self._follow(step.body * 2)
                case Choose():
                    self._follow(step.if_true + step.if_false)

    def _launch(self, kernel: Kernel) -> None:
        number = self.numbers[kernel]
        for part in kernel.parts:
            offsets = variables_of(*(address.offset for address in part.slots))
            symbols = (*part.nest.symbols, *(v for v in offsets if isinstance(v, Symbol)))
            self.reads[kernel] |= self.sources_of(*read_by(part), *symbols) - {number}
            for buffer in written_by(part):
                self._sources[buffer].add(number)


def in_order(sources: Iterable[Source]) -> tuple[Source, ...]:
    return tuple(sorted(sources, key=lambda source: (isinstance(source, int), source)))
