"""The options of `jit`, `compile` and `load`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from partita.errors import ArgumentError

PRECISIONS = ("float32", "bfloat16")


@dataclass(frozen=True)
class Options:
    threads: int | None = None
    """How many threads one call may use. None is every core that the process may run on."""
    device: str = "cpu"
    """The name of a back end. Under "cpu", a call with arrays on a GPU still runs there."""
    donate: Sequence[str] = ()
    """Names of inputs, such as a decoder's cache, that a call may extend in place."""
    precision: str = "float32"
    """The precision at which float32 matrix products may read their operands."""

    @classmethod
    def of(cls, given: dict[str, Any]) -> Options:
        if unknown := [name for name in given if name not in cls.__match_args__]:
            known = ", ".join(cls.__match_args__)
            raise ArgumentError(f"there is no option {unknown[0]!r}; the options are {known}")
        donate = given.get("donate") or ()
        is_several = isinstance(donate, Iterable) and not isinstance(donate, str)
        return cls(**{**given, "donate": tuple(donate) if is_several else (donate,)})

    def __post_init__(self) -> None:
        if self.threads is not None and not (
            isinstance(self.threads, Integral) and self.threads > 0
        ):
            raise ArgumentError(f"threads must be a positive integer, not {self.threads!r}")
        if not all(isinstance(name, str) for name in (self.device, *self.donate)):
            given = f"device={self.device!r} and donate={self.donate!r}"
            raise ArgumentError(f"device and donate take names as strings, but got {given}")
        if self.precision not in PRECISIONS:
            raise ArgumentError(f"precision must be one of {PRECISIONS}, not {self.precision!r}")
