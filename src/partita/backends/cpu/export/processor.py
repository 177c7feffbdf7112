"""The processors that a library can be made for, and its test of the one that it finds."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from llvmlite import ir

from partita.backends.cpu.code import Code
from partita.backends.cpu.target import LEVELS, Target, host
from partita.backends.cpu.values import Value, llvm_type
from partita.dtypes import INT32

TARGETS = {
    **{name: Target("x86_64-unknown-linux-gnu", name, frozenset(f)) for name, f in LEVELS.items()},
    "aarch64": Target("aarch64-unknown-linux-gnu", "generic", frozenset(["neon"])),
}

_EAX, _EBX, _ECX = range(3)
_EXTENDED = 0x8000_0000
_FEATURES = {
    (1, _ECX): {
        "sse3": 0, "ssse3": 9, "fma": 12, "cx16": 13, "sse4.1": 19, "sse4.2": 20, "movbe": 22,
        "popcnt": 23, "xsave": 27, "avx": 28, "f16c": 29,
    },
    (7, _EBX): {
        "bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512cd": 28,
        "avx512bw": 30, "avx512vl": 31,
    },
    (_EXTENDED + 1, _ECX): {"sahf": 0, "lzcnt": 5},
}  # fmt: skip
"""The bit of each feature, by CPUID's leaf and register. For xsave it is OSXSAVE: enabled."""

_SAVED_REGISTERS = {"avx": 0b110, "avx512f": 0b1110_0110}
"""The bits of XCR0 by which the operating system says that it keeps a feature's registers."""


def own_level() -> str:
    """The highest of `TARGETS` that this machine runs."""
    if not host().is_x86:
        return "aarch64"
    return [name for name, needs in LEVELS.items() if host().features >= {*needs}][-1]


def baseline(target: Target) -> Target:
    """For the code that runs before the processor has been tested."""
    return TARGETS["x86-64"] if target.is_x86 else target


def _instruction(code: Code, name: str, outputs: str, inputs: dict[str, int]) -> list[Value]:
    word = llvm_type(INT32)
    type = ir.FunctionType(ir.LiteralStructType([word] * len(outputs)), [word] * len(inputs))
    registers = [*(f"={{e{r}x}}" for r in outputs), *(f"{{e{r}x}}" for r in inputs)]
    operands = [code.constant(number, INT32).ir for number in inputs.values()]
    results = code.builder.asm(type, name, ",".join(registers), operands, True)
    return [Value(code, code.builder.extract_value(results, n), INT32) for n in range(len(outputs))]


def missing_features(code: Code, target: Target) -> Iterator[tuple[str, Value]]:
    """Each feature that `target` needs, and whether it is missing. Leave at the first that is.

    Every aarch64 processor has what its target needs.
    """

    @cache
    def cpuid(leaf: int) -> list[Value]:
        return _instruction(code, "cpuid", "abcd", {"a": leaf, "c": 0})

    places = {name: (*at, bit) for at, bits in _FEATURES.items() for name, bit in bits.items()}
    for name in LEVELS.get(target.cpu, ()):
        leaf, register, bit = places[name]
        has_leaf = cpuid(leaf & _EXTENDED)[_EAX] & 0xFFFF >= leaf & 0xFFFF
        yield name, ~has_leaf | ((cpuid(leaf)[register] >> bit) & 1 == 0)
    for name, bits in _SAVED_REGISTERS.items():
        if name in target.features:
            yield name, _instruction(code, "xgetbv", "ad", {"c": 0})[_EAX] & bits != bits
