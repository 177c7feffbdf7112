"""The other engines that can run a model's file."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from enum import StrEnum
from functools import cache, partial
from pathlib import Path
from typing import Any

from partita import api, peers
from partita.cli.subject import kind_of
from partita.cli.terminal import one_line
from partita.dtypes import Array
from partita.errors import Error, UnsupportedError


class Peer(StrEnum):
    ONNXRUNTIME = "onnxruntime"
    OPENVINO = "openvino"
    PYTORCH = "pytorch"
    INDUCTOR = "inductor"


PEERS = {
    ".onnx": (Peer.ONNXRUNTIME, Peer.OPENVINO),
    ".pt2": (Peer.PYTORCH, Peer.INDUCTOR),
    ".partita": (),
}
"""For each kind of file. The first is its own runtime."""


class RefusedError(Error):
    """Another engine raised an error, or crashed."""


def summary(error: BaseException) -> str:
    return f"{one_line(str(error)) or type(error).__name__:.300}"


def runner(peer: Peer, path: Path, threads: int) -> peers.Runner:
    if peer not in PEERS[kind_of(path)]:
        raise UnsupportedError(f"{peer} cannot read {path}; name the source model with --against")
    make = getattr(peers, peer)
    try:
        made: peers.Runner = make(_module(path) if kind_of(path) == ".pt2" else path, threads)
    except Error:
        raise
    except Exception as error:
        raise UnsupportedError(f"{peer} cannot load {path}: {summary(error)}") from None
    return made


def _module(path: Path) -> Callable[..., Any]:
    from partita.frontends.pytorch.archive import load_program

    program = load_program(path)
    module = program.module(check_guards=False)  # They are Python code that the file brings.
    module.validate_inputs = False  # type: ignore[assignment]  # It would be most of a small call.
    positional, named = program.call_spec.in_spec.children()
    count = positional.num_children
    if not named.num_children:
        return module
    return lambda *args: module(
        *args[:count], **dict(zip(named.context, args[count:], strict=True))
    )


@cache
def _own_runtime(path: Path, threads: int) -> peers.Runner:
    if own := PEERS[kind_of(path)]:
        return runner(own[0], path, threads)
    model = api.load(path, device="reference")
    return replace(peers.partita(lambda named: model(**named)), name="Partita's NumPy back end")


def _title(path: Path, threads: int) -> str:
    own = _own_runtime(path, threads)
    return f"{own.name} {own.version}"


def _answer(path: Path, threads: int, arguments: dict[str, Any]) -> list[Array]:
    inputs = arguments.values() if PEERS[kind_of(path)] else [arguments]
    try:
        return _own_runtime(path, threads)(*inputs)
    except Exception as error:
        raise RefusedError(summary(error)) from None


class Oracle:
    """A file's own runtime. It has a process of its own, as some crash on an empty tensor."""

    def __init__(self, path: Path, threads: int) -> None:
        self._file = path, threads
        self._start = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
        self._pool = self._start()

    def title(self) -> str:
        title: str = self._ask(_title)
        return title

    def __call__(self, arguments: dict[str, Any]) -> list[Array]:
        answer: list[Array] = self._ask(_answer, arguments)
        return answer

    def _ask(self, question: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self._pool.submit(question, *self._file, *arguments).result()
        except BrokenProcessPool:
            self._pool = self._start()
            raise RefusedError(f"the runtime of {self._file[0]} crashed") from None

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
