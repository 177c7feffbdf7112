"""From LLVM's IR to object code, and from object code into this process."""

from __future__ import annotations

import re
import threading
import weakref
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir

from partita import forking, stowage
from partita.backends.cpu.target import Target

_lock = threading.RLock()  # LLVM's target machines are not for two threads at once.


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()


@cache
def _machine(target: Target, effort: int) -> Any:
    _initialize()
    features = [f"+{name}" for name in sorted(target.features)]
    if target.is_x86:
        # A processor's name implies features that a virtual machine may have switched off.
        features[:0] = [f"-{name}" for name in ("avx", "avx512f") if name not in target.features]
        features += ["-prefer-256-bit"]
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, ",".join(features), opt=effort, reloc="pic", codemodel="small"
    )


def describe(target: Target) -> str:
    """All that the code for `target` depends on, besides Partita, in a form for the code cache."""
    return f"llvmlite {llvmlite.__version__} {replace(target, features=frozenset())} " + " ".join(
        sorted(target.features)
    )


class ObjectCode(bytes):
    """An object file that remembers what it was made from."""

    source: tuple[bytes, Target, bool]

    def listings(self) -> dict[str, str]:
        """Its LLVM IR and its assembly, by file names that say which function it defines."""
        text, target, optimise = self.source
        with _prepared(zlib.decompress(text).decode(), target, optimise) as (parsed, machine):
            name = next(f.name for f in parsed.functions if not f.is_declaration)
            return {f"{name}.ll": str(parsed), f"{name}.s": machine.emit_assembly(parsed)}


def object_code(module: ir.Module | str, target: Target, *, optimise: bool = True) -> ObjectCode:
    """Position-independent code. Kernels arrive vectorised and hoisted, so few passes run."""
    text = str(module)
    with _prepared(text, target, optimise) as (parsed, machine):
        code = ObjectCode(machine.emit_object(parsed))
    code.source = zlib.compress(text.encode(), 1), target, optimise
    return code


@contextmanager
def _prepared(text: str, target: Target, optimise: bool) -> Iterator[tuple[Any, Any]]:
    with forking.postponed(), _lock:
        machine = _machine(target, 2 if optimise else 0)
        context = llvm.create_context()
        with context, llvm.parse_assembly(text, context) as parsed:
            parsed.triple, parsed.data_layout = target.triple, str(machine.target_data)
            parsed.verify()
            if optimise:
                _passes().run(parsed, _pass_builder(machine))
            yield parsed, machine


@cache
def _passes() -> Any:
    """One for the process, as llvmlite never frees a pass manager."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes


def _pass_builder(machine: Any) -> Any:
    return llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())


def make_room(weight_bytes: int) -> None:
    """Gives back the 60 MB or so of LLVM's own code that compiling has brought into memory.

    Small programs leave it there, as they tend to be compiled many in a row.
    """
    for start, end in _llvm_pages() if weight_bytes > 1 << 23 else ():
        stowage.forget_pages(start, end - start)


@cache
def _llvm_pages() -> list[tuple[int, int]]:
    """The read-only parts of the library that the loader has not changed, as Linux lists them."""
    listing = Path("/proc/self/smaps")
    text = listing.read_text(errors="replace") if listing.exists() else ""
    part = r"^(\w+)-(\w+) r-.p .*/libllvmlite\.so\n(?:.*\n)+?Anonymous: +(\d+)"
    found = re.findall(part, text, re.MULTILINE)
    return [(int(start, 16), int(end, 16)) for start, end, changed in found if changed == "0"]


class Library:
    """Object files, linked with each other and loaded. The code lives as long as this does.

    JITLink keeps each object's sections together and bridges calls between objects, however far
    apart they land. MCJIT does neither reliably.
    """

    def __init__(
        self, objects: Iterable[bytes], exports: Iterable[str], imports: Mapping[str, int] = {}
    ) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        with _lock:
            _initialize()
            linker = llvm.create_lljit_compiler(use_jit_link=True)
            self._tracker = builder.link(linker, "partita")
        # The finalizer holds both, so that the collector cannot free the linker first.
        weakref.finalize(self, _unload, self._tracker, linker).atexit = False

    def address(self, name: str) -> int:
        return int(self._tracker[name])


@forking.postponed()
def _unload(tracker: Any, linker: Any) -> None:
    tracker.close()
    linker.close()
