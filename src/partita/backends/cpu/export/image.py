"""The weights file: arrays as the generated code reads them, each aligned, and nothing else."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from partita import stowage
from partita.backends.cpu.code import Code
from partita.backends.cpu.values import Pointer, Value
from partita.dtypes import Array
from partita.lower.plan import ALIGNMENT

_BLOCK = 1 << 22  # Bytes.


@dataclass(frozen=True)
class Image:
    """What a library knows of its weights file. `sums` are Fletcher's, of 64-bit words."""

    offsets: Sequence[int]
    size: int
    sums: tuple[int, int]


def write(arrays: Sequence[Array], path: Path) -> Image:
    offsets, first, second = [], 0, 0
    with path.open("wb") as file:
        for array in arrays:
            offsets.append(file.tell())
            contents = stowage.bytes_of(array)
            for start in range(0, contents.size, _BLOCK):
                block = contents[start : start + _BLOCK]
                words = np.pad(block, (0, -block.size % ALIGNMENT)).view(np.uint64)
                running = np.cumsum(words)
                second += first * words.size + int(running.sum())
                first += int(running[-1])
                file.write(words.data)
            stowage.rest(array)
        return Image(offsets, file.tell(), (first % 2**64, second % 2**64))


def differs(code: Code, image: Image, words: Pointer) -> Value:
    """Whether the file's contents, read into `words`, are not what `write` wrote."""
    first, second = code.variable(0), code.variable(0)
    with code.loop(0, image.size // 8) as place:
        first.value += words[place]
        second.value += first.value
    return (first.value != image.sums[0]) | (second.value != image.sums[1])
