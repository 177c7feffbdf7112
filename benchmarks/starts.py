"""Compile times, first calls and memory. Each figure comes from a new process."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path


def _tokens(batch, seq):
    import numpy as np

    ids = np.random.default_rng(0).integers(1000, 30000, (batch, seq))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def _seconds(function, *args, **kwargs):
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def _open(engine, path, threads):
    """A function from inputs by name to results."""
    if engine == "ONNX Runtime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        return partial(onnxruntime.InferenceSession(path, options).run, None)
    import partita as pt

    model = (pt.load if path.endswith(".partita") else pt.compile)(path, threads=threads)
    return lambda inputs: model(*inputs.values())


def first_answer(engine, path, threads):
    """Imports included."""
    return _seconds(lambda: _open(engine, path, threads)(_tokens(1, 9)))


def from_module(engine, name, threads):
    """From a module in memory to answers at three shapes."""
    import torch

    import partita as pt
    from benchmarks.models import NETWORKS

    network = NETWORKS[name]
    module, inputs = network.build(), [network.inputs(dims) for dims in network.sizes]
    torch.set_num_threads(threads)
    start = time.perf_counter()
    if engine == "Partita":
        model = pt.compile(module, [*network.specs.values()], threads=threads)
    else:
        model = torch.compile(module, dynamic=True)
    with torch.no_grad():
        for each in inputs:
            model(*each)
    return time.perf_counter() - start


def new_shape(engine, path, threads):
    """The median time of a first call at a shape, over that of a repeated call."""
    run = _open(engine, path, threads)
    run(_tokens(1, 200))
    inputs = [_tokens(1, seq) for seq in random.Random(0).sample(range(5, 200), 60)]
    times = [[_seconds(run, each) for _ in range(4)] for each in inputs]
    return statistics.median(first / statistics.median(later) for first, *later in times)


def memory(engine, path, threads):
    """Resident megabytes after 1,000 different shapes: the peak, and at the end."""
    run = _open(engine, path, threads)
    shapes = [(batch, seq) for batch in range(1, 200) for seq in range(1, 200 // batch + 1)]
    for shape in random.Random(0).sample(shapes, 1000):
        run(_tokens(*shape))
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return [int(status[key].split()[0]) / 1024 for key in ("VmHWM", "VmRSS")]


def _in_new_process(function, *args, cache=None):
    with tempfile.TemporaryDirectory() as empty:
        caches = {"PARTITA_CACHE": cache or empty, "TORCHINDUCTOR_CACHE_DIR": empty}
        command = [sys.executable, "-m", "benchmarks.starts", function.__name__, json.dumps(args)]
        done = subprocess.run(command, env=os.environ | caches, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def table(settings):
    import partita as pt
    from benchmarks.models import NETWORKS

    lines = ["| | Partita | Peer |", "|---|--:|--:|"]

    def add(title, form, function, subject, peer="ONNX Runtime", repeats=1):
        def figure(engine):
            runs = [
                _in_new_process(function, engine, subject, settings.threads) for _ in range(repeats)
            ]
            return form.format(statistics.median_low(runs))

        lines.append(f"| {title} | {figure('Partita')} | {figure(peer)} ({peer}) |")

    paths = {name: str(NETWORKS[name].onnx_path()) for name in ("minilm", "smollm2")}
    for name, path in paths.items():
        add(f"{name}: cold, from ONNX to a first answer", "{:.2f} s", first_answer, path, repeats=3)
    with tempfile.TemporaryDirectory() as folder:
        saved = str(Path(folder, "minilm.partita"))
        pt.compile(paths["minilm"]).save(saved)
        load = partial(
            _in_new_process, first_answer, "Partita", saved, settings.threads, cache=folder
        )
        warm = statistics.median([load() for _ in range(4)][1:])
    lines.append(f"| minilm: from a saved model and a warm cache | {warm:.2f} s | |")
    add(
        "minilm: cold, from a module to three shapes", "{:.1f} s", from_module, "minilm", "Inductor"
    )
    add("minilm: a new shape over a repeated one", "{:.2f}x", new_shape, paths["minilm"])
    for name, path in paths.items():
        add(f"{name}: memory, peak and last", "{0[0]:.0f} and {0[1]:.0f} MB", memory, path)
    return "\n".join(lines)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
