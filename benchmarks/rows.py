"""One row of the benchmark: engines side by side on the same inputs, answers checked first."""

import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import machine
from partita import peers


@dataclass(frozen=True)
class Row:
    """Seconds for each of our ways in, the judged one first, and for each peer."""

    name: str
    size: str
    ours: dict[str, float]
    peers: dict[str, float]
    least: float | None = None

    def speedup(self, way=None):
        return min(self.peers.values()) / self.ours[way or next(iter(self.ours))]


def on_tensors(model):
    return peers.Runner("Partita", "", lambda inputs: lambda: model(*inputs))


def error(actual, expected):
    pairs = zip(actual, expected, strict=True)
    return max(np.linalg.norm(np.float64(a) - e) / np.linalg.norm(e) for a, e in pairs)


def label(inputs):
    return "x".join(map(str, inputs[0].shape))


def least_seconds(module, inputs, results, threads):
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH), torch.no_grad():
        module(*inputs)
    # Only the rows that are asked for are read from an embedding.
    tables = {id(m.weight) for m in module.modules() if isinstance(m, torch.nn.Embedding)}
    tables -= {id(m.weight) for m in module.modules() if isinstance(m, torch.nn.Linear)}
    weights = (weight for weight in module.parameters() if id(weight) not in tables)
    size = sum(array.nbytes for array in (*inputs, *results, *weights))
    return machine.least_seconds(counter.get_total_flops(), size, threads)


def measure(name, module, inputs, ours, theirs, settings, tolerance=1e-4):
    """`ours` and `theirs` are runners by name. Each must first agree with eager `module`."""
    expected = peers.pytorch(module, settings.threads)(*inputs)
    for key, runner in (ours | theirs).items():
        if not (found := error(runner(*inputs), expected)) <= tolerance:
            raise AssertionError(f"{key} is off by {found:.1e} on {name} at {label(inputs)}")
    jobs = {key: runner.job(*inputs) for key, runner in (ours | theirs).items()}
    least = least_seconds(module, inputs, expected, settings.threads)
    return timed(name, label(inputs), jobs, ours, settings, least)


def timed(name, size, jobs, ours, settings, least=None):
    times = {k: t.median for k, t in peers.time_in_turns(jobs, settings.seconds, rounds=7).items()}
    own = {key: times.pop(key) for key in ours}
    return Row(name, size, own, times, least)


def rivals(module, path, threads):
    torch.compiler.reset()
    runners = [engine(path, threads) for engine in (peers.onnxruntime, peers.openvino)]
    runners += [engine(module, threads) for engine in (peers.inductor, peers.pytorch)]
    return {runner.name: runner for runner in runners}


def block_rivals(workload, module, threads):
    shapes = [{n: d for n, d in enumerate(s) if isinstance(d, str)} for s in workload.shapes]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path, example = Path(folder, "block.onnx"), workload.inputs(workload.sizes[1])
        options = {"dynamic_shapes": shapes, "external_data": False, "verbose": False}
        torch.onnx.export(module, example, path, **options)
        return rivals(module, path, threads)
