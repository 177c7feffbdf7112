"""CUDA graphs, which launch all of a call's kernels at once when its shapes repeat.

A graph reads and writes fixed addresses. So an input that moves between calls is copied in, and
every result is copied out into memory that belongs to the caller.
"""

from __future__ import annotations

import math
import os
import threading
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from partita import sym
from partita.backends.cuda.calls import Caller
from partita.backends.cuda.driver import Outcome
from partita.backends.cuda.gpus import Pool
from partita.backends.cuda.library import allows_tf32
from partita.errors import ArgumentError
from partita.sym import Symbol

_CALLS_BEFORE_CAPTURE = 3
_MOST_GRAPHS = 256  # Of one compilation. CUDA holds memory for each that PyTorch does not count.
_MOST_SHAPES = 4096  # That are remembered without a graph.
_FEWEST_LAUNCHES = 4
_BYTES_PER_LAUNCH = 4 << 20  # Copying more than this takes longer than the launch that it saves.

_Inputs = dict[int, torch.Tensor]
"""Some of a call's inputs, by position."""


def _budget() -> int:
    given = os.environ.get("PARTITA_CUDA_GRAPH_MB", "512")
    if not (given.isascii() and given.isdigit()):
        raise ArgumentError(f"PARTITA_CUDA_GRAPH_MB must be a whole number, not {given!r}")
    return int(given) << 20


@dataclass
class _History:
    """The calls with one key. An input at one of `addresses` has been there on every call."""

    addresses: dict[int, int]
    calls: int = 0
    is_refused: bool = False


@dataclass(eq=False)
class _Recording:
    pool: Pool
    graph: Any
    copies: _Inputs
    """Where it reads the inputs that move."""
    addresses: dict[int, int]
    """Where it reads the others."""
    outcome: Outcome
    unread: list[Symbol]
    """The symbols whose values it has taken for granted. It leaves the true ones in `report`."""
    report: torch.Tensor | None

    @property
    def bytes(self) -> int:
        return sum(copy.nbytes for copy in self.copies.values())


@dataclass
class _Rehearsal:
    """What an ordinary call allocated and read."""

    caller: Caller
    bytes: int = 0
    values: list[int] = field(default_factory=list)
    must_wait: bool = False

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        self.bytes += math.prod(shape) * dtype.itemsize
        return self.caller.allocate(shape, dtype)

    def read(self, symbol: Symbol, element: Any) -> int:
        is_needed = symbol not in self.caller.driver.only_checked
        self.must_wait |= is_needed and isinstance(element, torch.Tensor)
        self.values.append(int(element))
        return self.values[-1]


class Graphs:
    """Runs one driver's calls, each by a graph where that pays."""

    def __init__(self, caller: Caller) -> None:
        self.caller, self._gpu, self._budget = caller, caller.gpu, _budget()
        self._is_worthwhile = caller.driver.launches >= _FEWEST_LAUNCHES and self._budget > 0
        self._lock = threading.Lock()
        self._histories: dict[Hashable, _History] = {}
        self._recordings: dict[Hashable, _Recording] = {}
        self._captures = 0

    def run(self, inputs: Sequence[Any]) -> Outcome | None:
        if not self._is_worthwhile:
            return self.caller.run(inputs)
        with self._gpu.selected():
            outcome = self._by_graph(inputs) if self._gpu.can_capture() else None
        return outcome or self.caller.run(inputs)

    def _by_graph(self, inputs: Sequence[Any]) -> Outcome | None:
        stream, addresses, shapes = self._gpu.stream(), dict[int, int](), list[Any]()
        for position, x in enumerate(inputs):
            if isinstance(x, torch.Tensor):
                addresses[position] = x.data_ptr()
                shapes.append(x.shape)
            else:  # On the host, where it only gives sizes.
                shapes.append((x.shape, x.tobytes()))
        key = (stream, allows_tf32(), *shapes)
        with self._lock:
            recording = self._recordings.get(key)
            if recording and recording.addresses.items() <= addresses.items():
                return self._replay(recording, inputs)
            if len(self._histories) >= _MOST_SHAPES:
                self._histories.clear()
            history = self._histories.setdefault(key, _History(addresses))
            history.addresses = dict(history.addresses.items() & addresses.items())
            history.calls += 1
            if history.is_refused or history.calls < _CALLS_BEFORE_CAPTURE:
                return None
            rehearsal = _Rehearsal(self.caller)
            outcome = self.caller.run(inputs, rehearsal.allocate, rehearsal.read)
            moving = {n: inputs[n] for n in addresses if n not in history.addresses}
            history.is_refused = True
            with self._gpu.capturing:
                if outcome and self._pays(rehearsal, moving, outcome[0]):
                    if made := self._record(inputs, moving, history.addresses, rehearsal):
                        self._recordings[key], history.is_refused, history.calls = made, False, 0
            return outcome

    def _pays(
        self, rehearsal: _Rehearsal, moving: _Inputs, results: Sequence[torch.Tensor]
    ) -> bool:
        saved = self.caller.driver.launches - len(moving) - len(results) - 1
        copied_in, copied_out = (sum(x.nbytes for x in side) for side in (moving.values(), results))
        return (
            not rehearsal.must_wait
            and copied_in + copied_out < saved * _BYTES_PER_LAUNCH
            and self._gpu.graph_bytes + rehearsal.bytes + copied_in <= self._budget
            and self._captures < _MOST_GRAPHS
        )

    def _record(
        self,
        inputs: Sequence[Any],
        moving: _Inputs,
        addresses: dict[int, int],
        rehearsal: _Rehearsal,
    ) -> _Recording | None:
        """Values that are only checked are taken to be the rehearsal's, which passed the checks.

        That is safe with any data, since kernels clamp the positions that they read from it.
        """

        def work() -> tuple[Outcome, list[Symbol], torch.Tensor | None]:
            values, elements = iter(rehearsal.values), dict[Symbol, torch.Tensor]()

            def read(symbol: Symbol, element: Any) -> int:
                if isinstance(element, torch.Tensor):
                    elements[symbol] = element.clone()  # Its memory may be used again.
                return next(values)

            outcome = self.caller.run([copies.get(n, x) for n, x in enumerate(inputs)], read=read)
            assert outcome is not None
            return outcome, list(elements), torch.stack([*elements.values()]) if elements else None

        self._captures += 1
        try:
            # A tensor that is made in inference mode could not be written outside it.
            with torch.inference_mode(False):
                copies, pool = {n: x.clone() for n, x in moving.items()}, self._gpu.pool()
                graph, made = pool.capture(work)
        except (RuntimeError, MemoryError) as error:
            warnings.warn(f"Partita goes on without CUDA graphs for a model: {error}", stacklevel=2)
            self._is_worthwhile = False
            return None
        self._gpu.holders.add(recording := _Recording(pool, graph, copies, addresses, *made))
        return recording

    def _replay(self, recording: _Recording, inputs: Sequence[Any]) -> Outcome | None:
        """None if a check fails, so that an ordinary call can find and word the error."""
        results, sizes, values = recording.outcome
        with recording.pool.replaying:
            for position, copy in recording.copies.items():
                copy.copy_(inputs[position])
            recording.graph.replay()
            results = [result.clone() for result in results]
            if recording.report is None:
                return results, sizes, values
            values = values | dict(zip(recording.unread, recording.report.tolist(), strict=True))
        is_fine = all(sym.evaluate(c.condition, values) for c in self.caller.driver.late_checks)
        return (results, sizes, values) if is_fine else None
