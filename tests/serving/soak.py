"""Long runs, in which memory, references and threads must stay level.

python -m tests.serving.soak
"""

import functools
import gc
import os
import sys
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import psutil

import partita as pt
from tests.serving.models import WIDTH, Layer, rows


@dataclass(frozen=True)
class Usage:
    resident_kilobytes: int
    heap_kilobytes: int
    """What `malloc` has handed out. Resident memory also moves by a megabyte with fragmentation."""
    objects: int
    references: int
    threads: int
    files: int
    mappings: int

    @classmethod
    def now(cls, *watched):
        _empty_bounded_caches()
        while gc.collect():  # Interned values go one layer at a time.
            pass
        process, shared = psutil.Process(), (np.dtype("float32"), np.dtype("int64"), NotImplemented)
        return cls(
            process.memory_info().rss >> 10,
            psutil.heap_info().heap_used >> 10,
            len(gc.get_objects()),
            sum(map(sys.getrefcount, (*shared, np.ndarray, *watched))),
            process.num_threads(),
            process.num_fds(),
            len(process.memory_maps(grouped=False)) if psutil.LINUX else 0,
        )

    def __sub__(self, other):
        return Usage(
            *(a - b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


def _growth(step, warming, count, *watched):
    for number in range(warming):
        step(number)
    before = [Usage.now(*watched) for _ in range(2)][-1]
    for number in range(warming, warming + count):
        step(number)
    return Usage.now(*watched) - before


def _empty_bounded_caches():
    for each in gc.get_objects():
        if isinstance(each, functools._lru_cache_wrapper) and each.cache_info().maxsize:
            each.cache_clear()


def over_calls(count):
    """Of every size, by every way in, and some that are refused."""
    layer, pool = Layer(), rows(2001)
    inputs = [pool[:n] for n in (*range(40), 300, 700, 2000)]
    endless = np.broadcast_to(pool[0], (100_001, WIDTH))

    def step(number):
        layer.model(inputs[number * 7 % (43 if number % 11 == 0 else 40)])
        if number % 50 == 0:
            layer.model(x=pool[: number % 2001 : 3])
            with suppress(pt.Error):
                layer.model(endless if number % 5000 == 0 else pool[:5, 1:])

    return _growth(step, 10_000, count, *inputs)


def over_models(count, warming):
    """Each has kernels of its own."""

    def step(number):
        Layer(number, scale=0.1 + number / 1e5).check(rows(300))

    return _growth(step, warming, count)


if __name__ == "__main__":
    os.environ["PARTITA_CACHE"] = "off"
    print("growth over 1,000,000 calls:", over_calls(1_000_000), flush=True)
    print("growth over 1,000 models:", over_models(1000, 50))
