"""Start-up time and memory, each in a new process, beside ONNX Runtime. It reads Linux's /proc.

python -m benchmarks.deployment start minilm
python -m benchmarks.deployment memory smollm2 --batch 190 --length 190 --tokens 190
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import partita as pt
from benchmarks.models import NETWORKS

# The child imports only the engine under test, so this cannot be a function of this module.
_CHILD = """
import itertools, random, sys
import numpy as np
way, path, count, batch, length, tokens = *sys.argv[1:3], *map(int, sys.argv[3:])
if way == "onnxruntime":
    import onnxruntime
    session = onnxruntime.InferenceSession(path)
    model = lambda ids, mask: session.run(None, {"input_ids": ids, "attention_mask": mask})
else:
    import partita as pt
    model = getattr(pt, way)(path)
grid = itertools.product(range(1, batch + 1), range(1, length + 1))
shapes = [(rows, columns) for rows, columns in grid if rows * columns <= tokens]
for shape in random.Random(0).sample(shapes, count) or [(1, 9)]:
    ids = np.random.default_rng(shape).integers(1000, 30000, shape)
    model(ids, np.ones_like(ids))
status = dict(line.split(":") for line in open("/proc/self/status"))
print(*(int(status[key].split()[0]) // 1024 for key in ("VmHWM", "VmRSS", "RssAnon")), flush=True)
"""


def run(way, path, cache, shapes=(0, 1, 1, 1)):
    """Seconds from starting Python to the last answer, and then peak, final and private MiB."""
    environment = os.environ | {"PARTITA_CACHE": str(cache), "ORT_DISABLE_TELEMETRY": "1"}
    command, start = [sys.executable, "-c", _CHILD, way, path, *map(str, shapes)], time.monotonic()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as child:
        peak, final, private = child.stdout.readline().split()
        return time.monotonic() - start, peak, final, private


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=["start", "memory"])
    parser.add_argument("network", choices=["minilm", "distilgpt2", "smollm2"])
    numbers = {"shapes": 1000, "batch": 8, "length": 125, "tokens": 1000, "repeats": 5}
    for name, default in numbers.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    source = NETWORKS[given.network].onnx_path()
    with tempfile.TemporaryDirectory() as folder:
        saved, cache = Path(folder, "model.partita"), Path(folder, "cache")
        pt.compile(source, device="reference").save(saved)
        run("load", saved, cache)
        ways = {
            "pt.load, cache warm": ("load", saved, cache),
            "pt.compile, cache off": ("compile", source, "off"),
            "ONNX Runtime": ("onnxruntime", source, "off"),
        }
        for label, way in ways.items():
            if given.measure == "start":
                seconds = statistics.median(run(*way)[0] for _ in range(given.repeats))
                print(f"{label:22} {seconds:.2f} s", flush=True)
            else:
                _, peak, final, private = run(
                    *way, (given.shapes, given.batch, given.length, given.tokens)
                )
                print(f"{label:22} peak {peak}, final {final}, private {private} MiB", flush=True)


if __name__ == "__main__":
    main()
