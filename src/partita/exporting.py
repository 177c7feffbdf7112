"""A model as a shared library, a C header and a file of weights."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from partita.backends import cpu
from partita.backends.cpu import allocator, machine, pool
from partita.backends.cpu.code import Module
from partita.backends.cpu.driver import compile_plan
from partita.backends.cpu.export import image, loading, processor, running
from partita.backends.cpu.export.api import Signature
from partita.backends.cpu.export.header import header
from partita.backends.cpu.target import host
from partita.errors import ArgumentError, FileError, TraceError, UnsupportedError
from partita.passes import optimise
from partita.runtime.files import replacing
from partita.runtime.flattening import flattened, output_names
from partita.runtime.program import Program

if TYPE_CHECKING:
    from partita.model import Model

TARGETS = tuple(processor.TARGETS)

_LINK_OPTIONS = (
    "-shared",
    "-Wl,--no-undefined",
    "-Wl,-z,noexecstack",
    "-Wl,-z,nodelete",  # The pool's threads outlive `dlclose`.
    "-pthread",
    "-lm",
)


@dataclass(frozen=True)
class Exported:
    library: Path
    header: Path
    weights: Path


def export(
    model: Model,
    folder: str | os.PathLike[str],
    name: str | None = None,
    target: str | None = None,
    linker: str | None = None,
) -> Exported:
    """Write `libNAME.so`, `NAME.h` and `NAME.weights` for the compilation that was last used.

    `target` is one of `TARGETS`, by default the highest that this machine runs. `linker` is the
    command of a C compiler for that target, which is used only to link.
    """
    name, level = _identifier(name, model.source.name), target or processor.own_level()
    if level not in TARGETS:
        raise ArgumentError(f"there is no target {level!r}; the targets are {', '.join(TARGETS)}")
    if level != "aarch64" and not host().is_x86:
        raise UnsupportedError("a library for x86-64 has to be exported on an x86-64 machine")
    if not model.compilations:
        raise TraceError(f"{model.source.name} is compiled on its first call; call it first")
    try:
        program = flattened(model.compilations[0].program)
    except UnsupportedError as error:
        raise UnsupportedError(f"{model.source.name} cannot be exported: {error}") from None
    command = _linker(linker, level)
    paths = [Path(folder, file) for file in (f"lib{name}.so", f"{name}.h", f"{name}.weights")]
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:  # No file is replaced until all three are made.
            drafts = Exported(*(stack.enter_context(replacing(path)) for path in paths))
            _write(program, model.options.precision, name, level, command, drafts)
    except OSError as error:
        raise FileError(f"cannot write to {folder}: {error.strerror}") from None
    return Exported(*paths)


def _identifier(given: str | None, model: str) -> str:
    """Names that start with "partita" are taken by the library's own parts."""
    pattern = "(?i)(?!partita)[a-z][a-z0-9_]*"
    if given is None:
        own = "_".join(re.findall("[A-Za-z0-9]+", Path(model).stem))
        return own if re.fullmatch(pattern, own, re.ASCII) else "model"
    if not re.fullmatch(pattern, given, re.ASCII):
        raise ArgumentError(
            f"a library's name is a letter, then letters, digits and underscores, and does not "
            f'start with "partita"; but got {given!r}'
        )
    return given


def _linker(given: str | None, level: str) -> list[str]:
    architecture = processor.TARGETS[level].triple.partition("-")[0]
    is_native = sys.platform == "linux" and host().triple.startswith(architecture)
    try:
        command = shlex.split(given or ("cc" if is_native else f"{architecture}-linux-gnu-gcc"))
    except ValueError as error:
        raise ArgumentError(f"the linker {given!r} is not a command: {error}") from None
    if not command or shutil.which(command[0]) is None:
        raise UnsupportedError(
            f"exporting for {level} needs a C compiler to link with, but there is no "
            f"{shlex.join(command[:1])}; install it, or name another as the linker"
        )
    return command


def _write(
    program: Program, precision: str, name: str, level: str, linker: Sequence[str], files: Exported
) -> None:
    target, graph, calls = processor.TARGETS[level], program.graph, program.calls
    plan = cpu.plan_of(optimise(graph, cpu.claims), precision)
    compiled = compile_plan(plan, target, precision)
    given = graph.parameters[: len(graph.parameters) - len(calls.state) - calls.has_seed]
    outputs = zip(output_names(program), graph.results, strict=False)
    signature = Signature(name, [(node.origin.place, node) for node in given], list(outputs))
    files.header.write_text(header(signature, level))
    weights = image.write([*compiled.weights, *calls.state], files.weights)

    module = Module(processor.baseline(target))
    loading.define(module, name, weights, target)
    running.define(module, signature, program, compiled)
    public = module.defined
    allocator.define(module)
    pool.define(module)
    objects = machine.object_code(module.ir, module.target), *compiled.objects
    _link(linker, objects, public, files.library)


def _link(
    linker: Sequence[str], objects: Sequence[bytes], public: list[str], library: Path
) -> None:
    """Only `public` is visible, so that one process may hold several libraries."""
    with tempfile.TemporaryDirectory() as scratch:
        inputs = [Path(scratch, f"{number}.o") for number in range(len(objects))]
        for path, contents in zip(inputs, objects, strict=True):
            path.write_bytes(contents)
        (script := Path(scratch, "symbols")).write_text(
            f"{{ global: {'; '.join(public)}; local: *; }};"
        )
        own = ["-Xlinker", f"--version-script={script}", f"-Wl,-soname,{library.name}"]
        done = subprocess.run(
            [*linker, "-o", library, *inputs, *own, *_LINK_OPTIONS],
            capture_output=True,
            text=True,
            errors="replace",
        )
    if done.returncode or not library.stat().st_size:
        raise UnsupportedError(f"{shlex.join(linker)} could not link: {done.stderr.strip():.2000}")
