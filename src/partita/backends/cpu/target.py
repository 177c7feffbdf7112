"""The processor that code is generated for."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from partita.dtypes import DType
from partita.errors import ArgumentError

_X86_V2 = ("cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3")
_X86_V3 = (*_X86_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")
_X86_V4 = (*_X86_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")
LEVELS = {"x86-64": (), "x86-64-v2": _X86_V2, "x86-64-v3": _X86_V3, "x86-64-v4": _X86_V4}
"""The feature levels of the x86-64 psABI."""


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: frozenset[str]

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    @property
    def converts_float16(self) -> bool:
        return not self.is_x86 or "f16c" in self.features

    @property
    def adds_beside_multiplying(self) -> bool:
        """Whether it has as many vector adders as multipliers, and registers to feed both."""
        return self.cpu in ("znver4", "znver5") and self.vector_bytes == 64

    @property
    def recodes(self) -> bool:
        return self.adds_beside_multiplying or "avx512bf16" in self.features

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)


@cache
def host() -> Target:
    features = frozenset(name for name, has in llvm.get_host_cpu_features().items() if has)
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def current() -> Target:
    """This processor, or the lower level that the variable PARTITA_CPU names."""
    level, own = os.environ.get("PARTITA_CPU"), host()
    if not level:
        return own
    usable = [name for name, needs in LEVELS.items() if own.is_x86 and own.features >= {*needs}]
    if level not in usable:
        raise ArgumentError(f"PARTITA_CPU is {level!r}, but this processor runs only {usable}")
    return Target(own.triple, level, frozenset(LEVELS[level]))
