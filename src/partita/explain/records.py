"""The facts in an explanation. They are plain data, so each is also JSON."""

from __future__ import annotations

from dataclasses import dataclass

from partita.graph import Origin


@dataclass(frozen=True)
class Port:
    """An input or an output. An output `reads` the kernels or the input that it comes from."""

    name: str
    type: str
    reads: tuple[int | str, ...] = ()


@dataclass(frozen=True)
class Learned:
    """A size that is read from a tensor part-way through a call."""

    name: str
    origin: Origin


@dataclass(frozen=True)
class Check:
    """A call that fails a guard is compiled anew. One that fails another check gets `message`."""

    condition: str
    message: str
    origin: Origin
    is_guard: bool


@dataclass(frozen=True)
class Kernel:
    """One launch. It `reads` other kernels' results, by number, and inputs, by name.

    `reason` is why its result is stored, and not computed inside the kernel that uses it.
    """

    number: int
    kind: str
    result: str
    origins: tuple[Origin, ...]
    reason: str
    reads: tuple[int | str, ...]
    seconds: float | None


@dataclass(frozen=True)
class Cut:
    """What became of an operator that cuts or joins, in the kernels that it concerns."""

    kind: str
    origin: Origin
    is_free: bool
    outcome: str
    kernels: tuple[int, ...]


@dataclass(frozen=True)
class Copy:
    """Elements that a kernel moves without computing anything."""

    kernel: int
    bytes: str
    source: str
    reason: str
