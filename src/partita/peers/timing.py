"""Times several engines in one process, so that all of them meet the same noise."""

from __future__ import annotations

import statistics
import time
import timeit
from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

K = TypeVar("K", bound=Hashable)

_SHORTEST_SAMPLE = 2e-4  # Quicker calls are timed several at once, as the clock has a cost too.
_WARM_SHARE = 0.25
_GLANCE, _LONGEST_PAUSE = 0.01, 0.4


@dataclass(frozen=True)
class Job:
    """One whole call, and the mode that it runs in."""

    call: Callable[[], Any]
    mode: Callable[[], AbstractContextManager[Any]] = nullcontext


@dataclass(frozen=True)
class Timing:
    """Seconds per call: the median of each round."""

    rounds: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)

    @property
    def spread(self) -> float:
        """From the quickest round to the slowest, as a share of the median."""
        return (max(self.rounds) - min(self.rounds)) / self.median


def time_in_turns(
    jobs: Mapping[K, Job],
    seconds: float = 0.5,
    rounds: int = 5,
    after_turn: Callable[[], object] = lambda: None,
) -> dict[K, Timing]:
    """Gives each job `rounds` turns, which add up to about `seconds`. Another starts each round.

    A turn begins once the threads of the engine before it have stopped spinning. Its first calls
    are not timed: they compile, wake the engine's own threads and fill the caches.
    """
    names = list(jobs)
    medians: dict[K, list[float]] = {name: [] for name in names}
    for first in range(rounds):
        for position in range(first, first + len(names)):
            name = names[position % len(names)]
            _wait_until_idle()
            with jobs[name].mode():
                medians[name].append(_turn(timeit.Timer(jobs[name].call), seconds / rounds))
            after_turn()
    return {name: Timing(tuple(own)) for name, own in medians.items()}


def _turn(timer: timeit.Timer, seconds: float) -> float:
    quickest = min(_samples(timer, 1, seconds * _WARM_SHARE))
    calls = max(1, round(_SHORTEST_SAMPLE / max(quickest, 1e-8)))
    return statistics.median(_samples(timer, calls, seconds * (1 - _WARM_SHARE)))


def _samples(timer: timeit.Timer, calls: int, seconds: float) -> list[float]:
    end = time.perf_counter() + seconds
    samples = [timer.timeit(calls) / calls]
    while time.perf_counter() < end:
        samples.append(timer.timeit(calls) / calls)
    return samples


def _wait_until_idle() -> None:
    """Sleeps until the process uses next to no processor time. Some pools spin for 0.2 s."""
    end = time.perf_counter() + _LONGEST_PAUSE
    while time.perf_counter() < end:
        used = time.process_time()
        time.sleep(_GLANCE)
        if time.process_time() - used < _GLANCE / 10:
            return
