"""How compile time grows with a model's depth, and throughput with more processes than cores.

python -m benchmarks.scaling depth
python -m benchmarks.scaling crowding
"""

import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import partita as pt
from partita.backends.cpu.cores import available_cores

WIDTH, HEADS = 64, 4
SPEC = pt.Spec(("batch", "seq", WIDTH))


def encoder(layers):
    """Narrow, so that the compiler's own memory is not lost beside the weights."""
    rng = np.random.default_rng(0)

    def linear(x, width):
        weight = rng.standard_normal((width, x.size(-1)), np.float32) / 8
        return pt.linear(x, weight, rng.standard_normal(width, np.float32))

    def function(x):
        for _ in range(layers):
            q, k, v = (linear(x, WIDTH).unflatten(2, (HEADS, -1)).transpose(1, 2) for _ in range(3))
            mixed = pt.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
            x = pt.layer_norm(x + linear(mixed, WIDTH), [WIDTH])
            x = pt.layer_norm(x + linear(linear(x, 4 * WIDTH).gelu(), WIDTH), [WIDTH])
        return x

    return function


def _peak_megabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def _compile(layers):
    pt.compile(lambda x: x + 1, [SPEC])
    seconds, megabytes = time.process_time(), _peak_megabytes()
    model = pt.compile(encoder(layers), [SPEC])
    return time.process_time() - seconds, _peak_megabytes() - megabytes, len(model.kernels)


def depth():
    os.environ["PARTITA_CACHE"] = "off"
    print("| Layers | CPU seconds | Growth of peak memory, MB | Kernels |\n|---|---|---|---|")
    for layers in (30, 300):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, megabytes, kernels = pool.submit(_compile, layers).result()
        print(f"| {layers} | {seconds:.2f} | {megabytes:.0f} | {kernels} |")


def _calls_per_second(model, processes, seconds=1.5):
    context = multiprocessing.get_context("fork")
    together, rates = context.Barrier(processes), context.SimpleQueue()

    def serve():
        x, calls = np.ones((2, 128, WIDTH), np.float32), 0
        together.wait()
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            model(x)
            calls += 1
        rates.put(calls / elapsed)

    for _ in range(processes):
        context.Process(target=serve).start()
    return sum(rates.get() for _ in range(processes))


def crowding():
    """Calls a second, over all processes. Nothing can beat one thread for each process."""
    cores = available_cores()
    models = [pt.compile(encoder(4), [SPEC], threads=threads) for threads in (cores, 1)]
    print(f"| Processes | {cores} threads each | One thread each |\n|---|---|---|")
    for processes in (1, cores, 4 * cores):
        shared, alone = (_calls_per_second(model, processes) for model in models)
        print(f"| {processes} | {shared:,.0f} | {alone:,.0f} |")


if __name__ == "__main__":
    {"depth": depth, "crowding": crowding}[sys.argv[1]]()
