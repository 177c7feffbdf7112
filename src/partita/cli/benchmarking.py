"""Times a model beside the other engines that can run it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from partita import peers
from partita.cli import engines, terminal
from partita.cli.engines import Peer
from partita.cli.subject import Subject, kind_of
from partita.errors import Error
from partita.explain.wording import duration

ROUNDS = 5


def in_partita(subject: Subject) -> peers.Runner:
    """By position where the model allows it, as that is the quickest way in."""
    model, calls = subject.model, subject.program.calls
    names = list(calls.arguments)
    if names == list(calls.positional[: len(names)]):
        return peers.partita(model)
    return peers.partita(lambda *args: model(**dict(zip(names, args, strict=True))))


def rivals(path: Path, named: Sequence[Peer], threads: int) -> Iterator[peers.Runner]:
    """Those named, or else all that load, but for Inductor, which takes long to compile."""
    usual = [peer for peer in engines.PEERS[kind_of(path)] if peer is not Peer.INDUCTOR]
    for peer in dict.fromkeys(named or usual):
        try:
            with terminal.progress(f"Loading {path.name} into {peer}"):
                runner = engines.runner(peer, path, threads)
        except Error as error:
            if named:
                raise
            warnings.warn(f"left out: {error}", stacklevel=1)
        else:
            yield runner


def measure(
    runners: Sequence[peers.Runner],
    arguments: Sequence[Any],
    seconds: float,
    after_turn: Callable[[], None],
) -> dict[str, dict[str, float]]:
    """The first runner is Partita's, whose errors end the command. Another that fails sits out."""
    ours, *others = runners
    ours(*arguments)
    jobs = {ours.name: ours.job(*arguments)}
    for runner in others:
        try:
            runner(*arguments)
        except Exception as error:
            warnings.warn(f"{runner.name} failed: {engines.summary(error)}", stacklevel=1)
        else:
            jobs[runner.name] = runner.job(*arguments)
    timings = peers.time_in_turns(jobs, seconds, ROUNDS, after_turn)
    return {name: {"seconds": own.median, "spread": own.spread} for name, own in timings.items()}


def rows(engine_names: Sequence[str], cases: Sequence[dict[str, Any]]) -> Iterator[list[str]]:
    ours, *others = engine_names
    yield ["sizes", *engine_names, *["speed-up"] * bool(others)]
    for case in cases:
        times = case["times"]
        cells = [
            f"{duration(times[name]['seconds'])} ±{times[name]['spread'] / 2:.0%}"
            if name in times
            else "failed"
            for name in engine_names
        ]
        best = min((times[name]["seconds"] for name in others if name in times), default=None)
        ratio = "" if best is None else f"{best / times[ours]['seconds']:.2f}x"
        yield [terminal.show_sizes(case["sizes"]), *cells, *[ratio] * bool(others)]
