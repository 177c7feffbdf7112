"""What this machine can do at best, measured with the plainest possible loops."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from partita.backends.cpu import machine, target
from partita.backends.cpu.code import Module
from partita.dtypes import FLOAT32

LANES = target.host().lanes(FLOAT32)
CHAINS = 12


@cache
def _loops():
    module = Module(target.host())
    for name in ("multiply", "read"):
        with module.function(name, 3) as code:
            start, count, repeats = code.arguments
            floats = code.pointer(start, FLOAT32)
            sums = [code.variable((floats + n * LANES).load(LANES)) for n in range(CHAINS)]
            factor = floats.load(LANES)
            with code.loop(0, repeats), code.loop(0, count, CHAINS * LANES) as first:
                for n, total in enumerate(sums):
                    if name == "read":
                        total.value += (floats + first + n * LANES).load(LANES)
                    else:
                        total.value = factor.times_plus(factor, total.value)
            for n, total in enumerate(sums):
                (floats + n * LANES).store(total.value)
    return machine.Library([machine.object_code(module.ir, target.host())], module.defined)


def _floats_per_second(name: str, floats: int, threads: int) -> float:
    loop = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(_loops().address(name))
    count = max(floats // threads // (CHAINS * LANES), 1) * CHAINS * LANES
    repeats = max(2**28 // count, 2)
    arrays = [np.full(count + LANES, 0, FLOAT32) for _ in range(threads)]

    def run(array):
        loop(array.ctypes.data + -array.ctypes.data % 64, count, repeats)

    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(run, arrays))
            times.append(time.perf_counter() - start)
    return threads * count * repeats / min(times)


@cache
def peak_flops(threads: int) -> float:
    """Of fused multiply-adds in float32."""
    return 2 * _floats_per_second("multiply", 0, threads)


@cache
def read_bandwidth(size: int, threads: int) -> float:
    """Bytes per second over `size` bytes, from whichever level of memory holds that much."""
    return 4 * _floats_per_second("read", size // 4, threads)


def least_seconds(flops: int, size: int, threads: int) -> float:
    """For plain float32 arithmetic that touches each of `size` bytes once."""
    return max(flops / peak_flops(threads), size / read_bandwidth(size, threads))
