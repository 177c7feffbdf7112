"""Numbers, lists and users' names as short text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from partita.graph import Origin

T = TypeVar("T")

_SERIAL = re.compile(r"_\d+|(?<=[A-Za-z][.\[])\d+")
_FEWEST_TO_GROUP = 5


def printable(text: str) -> str:
    """`text` with escapes for control codes, line breaks and whatever else cannot be seen."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def part_name(whole: str, key: object) -> str:
    """The name of an item of a model's result, or of a part of it: `logits`, `output_0`, `kv_3`."""
    return f"{whole or 'output'}_{key}" if whole or not isinstance(key, str) else key


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e6, 1000, ("µs", "ms", "s"))


def byte_size(count: int) -> str:
    return counted(count, "byte") if count < 1024 else _scaled(count / 1024, 1024, _BINARY)


_BINARY = ("KiB", "MiB", "GiB")


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    power = next((n for n in range(len(units)) if value < step ** (n + 1)), len(units) - 1)
    value /= step**power
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {units[power]}"


def abridged(items: Sequence[str], most: int = 4) -> str:
    """All the items, or else the first and the last."""
    if len(items) <= most:
        return ", ".join(items)
    return f"{items[0]}, … {items[-1]}"


def in_kernels(numbers: Sequence[int]) -> str:
    if len(numbers) > 4:
        return f"{len(numbers)} kernels from {numbers[0]} to {numbers[-1]}"
    return f"kernel{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def operators(origins: Iterable[Origin]) -> str:
    counts = Counter(origin.operator for origin in origins)
    return ", ".join(name if n == 1 else f"{name} ({n})" for name, n in counts.items())


def places(origins: Iterable[Origin]) -> str:
    return abridged([*dict.fromkeys(origin.place for origin in origins if origin.place)], most=3)


def unnumbered(text: str) -> str:
    """`text` without the numbers in names such as `layer.3` and `keys_12`."""
    return _SERIAL.sub("", text)


def alike(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The items in order, each alone unless many have the same key."""
    keyed = [(key(item), item) for item in items]
    counts = Counter(shared for shared, _ in keyed)
    groups: dict[Hashable, list[T]] = {}
    for position, (shared, item) in enumerate(keyed):
        is_common = counts[shared] >= _FEWEST_TO_GROUP
        groups.setdefault((shared,) if is_common else position, []).append(item)
    return list(groups.values())
