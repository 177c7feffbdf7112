"""A compiled model: what `jit`, `compile` and `load` return."""

from __future__ import annotations

import operator
import os
import reprlib
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from partita import backends, forking, limits, pipeline, saving
from partita.arrays import is_array, is_on_gpu
from partita.backends import Executable
from partita.dtypes import INT64, Array
from partita.errors import ArgumentError, Error, TraceError
from partita.graph import Check, CheckFailed
from partita.runtime import shortcuts
from partita.runtime.inputs import require_apart, worded
from partita.runtime.options import Options
from partita.runtime.program import Call, Program, Source
from partita.runtime.results import Outcome

if TYPE_CHECKING:
    from partita.explain import Explanation
    from partita.exporting import Exported


@dataclass(frozen=True, eq=False)
class Compilation:
    key: Hashable
    program: Program
    executable: Executable
    device: str


@forking.postponed()
def _unpickled(package: saving.Package, options: Options) -> Model:
    return Model(package.source("the pickle"), options)


def _no_shortcut(*args: Any) -> Any:
    return NotImplemented


class Model:
    """Call it with arrays, by position or by name. Any number of threads may do so at once."""

    def __init__(self, source: Source, options: Options) -> None:
        self.source, self.options = source, options
        self._compilations: list[Compilation] = []  # The most recently used is first.
        self._shortcut: Callable[..., Any] = _no_shortcut
        self._like_last: shortcuts.Shortcut = _no_shortcut
        self._lock = threading.RLock()
        if (ready := source.ahead_of_time()) is not None:
            self._compile(*ready, options.device)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not kwargs and (result := self._shortcut(*args)) is not NotImplemented:
            return result
        result = self._like_last(args, kwargs)
        return self._call(args, kwargs) if result is NotImplemented else result

    @property
    def compilations(self) -> list[Compilation]:
        """What is compiled so far, the most recently used first."""
        return list(self._compilations)

    @property
    def _current(self) -> Compilation:
        if not self._compilations:
            raise TraceError(f"{self.source.name} is compiled on its first call; call it first")
        return self._compilations[0]

    @property
    def checks(self) -> list[Check]:
        """The conditions that each call is tested for."""
        return list(self._current.program.graph.checks)

    @property
    @forking.postponed()
    def kernels(self) -> list[Any]:
        """The kernels that a call launches, in order."""
        plan = self._current.executable.plan
        return [] if plan is None else list(plan.kernels)

    @forking.postponed()
    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """The shapes, checks, kernels, copies and memory of the compilation that was last used.

        With inputs, those of the compilation that serves them, and the time of each kernel.
        """
        from partita.explain import Explanation

        arrays = None
        if args or kwargs:
            call = self._bind(args, kwargs)
            compilation, _, _ = self._run(call, arrays := self._arrays(call))
        else:
            compilation = self._current
        program, executable = compilation.program, compilation.executable
        options = replace(self.options, device=compilation.device)
        return Explanation(self.source.name, program, executable, options, arrays)

    @forking.postponed()
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph and the weights to one file, for `pt.load`. It holds no code."""
        saving.write(self._package(), Path(path))

    @forking.postponed()
    def export(
        self,
        folder: str | os.PathLike[str],
        name: str | None = None,
        target: str | None = None,
        linker: str | None = None,
    ) -> Exported:
        """Write a shared library, a C header and the weights: see `partita.exporting.export`."""
        from partita.exporting import export

        return export(self, folder, name, target, linker)

    @forking.postponed()
    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._package(), self.options)

    def _package(self) -> saving.Package:
        if isinstance(self.source, saving.SavedSource):  # It may not have compiled them all.
            return saving.Package.of(self.source.name, self.source.programs)
        programs = [compilation.program for compilation in self.compilations or [self._current]]
        return saving.Package.of(self.source.name, programs)

    def _bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
        call, device = self.source.bind(args, kwargs), self.options.device
        call.device = "cuda" if device == "cpu" and any(map(is_on_gpu, call.values)) else device
        return call

    def _run(
        self, call: Call, arrays: Sequence[Array]
    ) -> tuple[Compilation, Sequence[Array], Sequence[int]]:
        """The first compilation whose guards hold, with its results and sizes."""
        tried: list[Compilation] = []
        while True:
            compilation, is_new = self._candidate(call, arrays, tried)
            try:
                results, sizes = compilation.executable.run(arrays)
                break
            except CheckFailed as failure:
                if is_new or not failure.check.is_guard:
                    raise worded(failure, compilation.program.graph, arrays) from None
            tried.append(compilation)
        if compilation is not self._compilations[0]:
            self._keep(compilation)
        return compilation, results, sizes

    def _call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        call = self._bind(args, kwargs)
        compilation, results, sizes = self._run(call, arrays := self._arrays(call))
        program = compilation.program
        kind = backends.arrays_of(call.device)
        if (shortcut := compilation.executable.shortcut()) is not None:
            shortcut = kind.adapted(shortcut, call.values)
            is_flat = len(args) == len(arrays) and all(map(operator.is_, args, call.values))
            is_flat = is_flat and not kwargs and all(map(is_array, args))
            if is_flat and program.returns_results_as_they_are:
                self._shortcut = shortcut
            elif like := shortcuts.for_calls_like(args, kwargs, program, shortcut):
                self._like_last = like
        require_apart(program, arrays, kind.overlap)
        for position, result in program.writes:
            kind.write(call.values[position], arrays[position], results[result])
        deliver = kind.giver(call.values)
        symbols = dict(zip(program.symbols, sizes, strict=True))
        return program.output.build(Outcome(arrays, results, symbols, deliver))

    def _arrays(self, call: Call) -> list[Array]:
        return [self._as_array(call, position) for position in range(len(call.values))]

    def _as_array(self, call: Call, position: int) -> Array:
        value = call.values[position]
        try:
            if is_array(value) or isinstance(value, np.generic):
                return backends.arrays_of(call.device).take(value)
            if type(value) is int and -(2**63) <= value < 2**63:
                return np.array(value, INT64)
            raise ArgumentError(f"expected an array or a 64-bit int, but got {reprlib.repr(value)}")
        except Error as error:
            known = (c.program.graph.parameters for c in self._compilations if c.key == call.key)
            name = next((f'"{nodes[position].origin.place}"' for nodes in known), position)
            raise type(error)(f"input {name}: {error}") from None

    def _candidate(
        self, call: Call, arrays: Sequence[Array], tried: Sequence[Compilation]
    ) -> tuple[Compilation, bool]:
        """A compilation that this call has not tried, and whether it was made for this call."""

        def known() -> Compilation | None:
            alike = (c for c in self._compilations if (c.key, c.device) == (call.key, call.device))
            return next((c for c in alike if c not in tried), None)

        if (found := known()) is None:
            # Threads that arrive together wait for one compilation.
            with forking.postponed(), self._lock:
                if (found := known()) is None:
                    program = self.source.translate(call, arrays)
                    return self._compile(call.key, program, call.device), True
        return found, False

    def _compile(self, key: Hashable, program: Program, device: str) -> Compilation:
        executable = pipeline.build(program.graph, replace(self.options, device=device))
        compilation = Compilation(key, program, executable, device)
        self._keep(compilation)
        return compilation

    def _keep(self, compilation: Compilation) -> None:
        with forking.postponed(), self._lock:
            others = (c for c in self._compilations if c is not compilation)
            self._compilations = [compilation, *others][: limits.MAX_TRACES]

    def __repr__(self) -> str:
        return f"<partita.Model {self.source.name}>"
