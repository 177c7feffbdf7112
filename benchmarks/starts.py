"""First calls, each measured in a new process. `deployment` has start-up times and memory."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import timeit

import torch

import partita as pt
from benchmarks.models import NETWORKS
from partita import peers


def from_module(engine, name, threads):
    """From a module in memory to answers at three shapes."""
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
    is_ours, inputs = engine == "Partita", NETWORKS["minilm"].inputs
    runner = (
        peers.partita(pt.compile(path, threads=threads))
        if is_ours
        else peers.onnxruntime(path, threads)
    )
    runner(*inputs({"batch": 1, "seq": 200}))
    lengths = random.Random(0).sample(range(5, 200), 60)
    calls = [runner.prepare(inputs({"batch": 1, "seq": seq})) for seq in lengths]
    times = [timeit.repeat(call, number=1, repeat=4) for call in calls]
    return statistics.median(first / statistics.median(later) for first, *later in times)


def _in_new_process(function, *args):
    with tempfile.TemporaryDirectory() as empty:
        caches = {"PARTITA_CACHE": empty, "TORCHINDUCTOR_CACHE_DIR": empty}
        command = [sys.executable, "-m", "benchmarks.starts", function.__name__, json.dumps(args)]
        done = subprocess.run(command, env=os.environ | caches, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def table(settings):
    path = str(NETWORKS["minilm"].onnx_path())
    lines = ["| MiniLM | Partita | Peer |", "|---|--:|--:|"]
    for title, unit, function, subject, peer in [
        ("From a module to answers at three shapes", " s", from_module, "minilm", "Inductor"),
        ("A first call at a shape, over a repeated one", "x", new_shape, path, "ONNX Runtime"),
    ]:
        ours, theirs = (
            _in_new_process(function, engine, subject, settings.threads)
            for engine in ("Partita", peer)
        )
        lines.append(f"| {title} | {ours:.2f}{unit} | {theirs:.2f}{unit} ({peer}) |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
