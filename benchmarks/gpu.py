"""Tests the GPU back end, then times it beside eager PyTorch and torch.compile. No network is used.

    python -m benchmarks.gpu

With TRITON_INTERPRET=1 it is a rehearsal on the CPU at tiny sizes, whose times mean nothing.
"""

import argparse
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import torch
import transformers
import triton
from torch.utils._pytree import tree_leaves

import partita as pt
from benchmarks import models
from benchmarks.workloads import WORKLOADS
from partita import peers
from partita.backends.cuda import gpus

SUITES = (
    (
        "tests/backends/test_conformance.py",
        "tests/ops/cutting/test_recorded_sizes.py",
        "tests/ops/cutting/test_known_faults.py",
    ),
    ("tests/backends/cuda", "-m", "slow or not slow"),
)
PARTS = ("suite", "models", "blocks", "networks")
MODES = {"compile": "default", "reduce-overhead": "reduce-overhead"}
ENGINES = ("Partita", "eager", *MODES)
MOST_ERROR = 1e-4  # As a share of the greatest value.
IS_REHEARSAL = gpus.is_interpreted()
CALLS = 1 if IS_REHEARSAL else 20  # Between two waits for the GPU.


class Text(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids, attention_mask=attention_mask)[0]


def minilm():
    layers, width = (1, 24) if IS_REHEARSAL else (6, 384)
    config = transformers.BertConfig(
        num_hidden_layers=layers, hidden_size=width, intermediate_size=4 * width
    )
    return Text(transformers.BertModel(config))


def distilgpt2():
    layers, width = (1, 24) if IS_REHEARSAL else (6, 768)
    config = transformers.GPT2Config(n_layer=layers, n_embd=width, use_cache=False)
    return Text(transformers.GPT2LMHeadModel(config))


NETWORKS = [replace(models.NETWORKS[make.__name__], make=make) for make in (minilm, distilgpt2)]


class Subject:
    """A module on the GPU, compiled once, with its inputs at each size."""

    def __init__(self, name, module, specs, source, gpu):
        self.name, self.gpu, self.module = name, gpu, module.to(gpu.device)
        self.model = pt.compile(self.module, specs, device="cuda")
        self.calls = [
            (dims, [x.to(gpu.device) for x in source.inputs(dims)])
            for dims in source.sizes[: 1 if IS_REHEARSAL else None]
        ]

    def error(self):
        """The greatest over every size, and over enough calls for a CUDA graph to take over."""
        errors = []
        for _, inputs in self.calls:
            wanted = tree_leaves(self.module(*inputs))
            for _ in range(1 if IS_REHEARSAL else 5):
                pairs = zip(tree_leaves(self.model(*inputs)), wanted, strict=True)
                errors += [
                    (ours - theirs).abs().max() / theirs.abs().max() for ours, theirs in pairs
                ]
        return float(torch.stack(errors).max())

    def job(self, function, inputs):
        def call():
            for _ in range(CALLS):
                function(*inputs)
            self.gpu.wait()

        return peers.Job(call)

    def rows(self, seconds, deadline):
        """For each size, the seconds of one call by each engine, and by a copy of as many bytes."""
        torch.compiler.reset()
        engines = {"Partita": self.model, "eager": self.module}
        for name, mode in MODES.items():
            if time.monotonic() < deadline:
                peer = torch.compile(self.module, dynamic=True, mode=mode)
                try:
                    for _, inputs in reversed(self.calls * 3):  # It compiles, warms up and records.
                        peer(*inputs)
                    engines[name] = peer
                except Exception as error:  # A peer's failure should not cost the other rows.
                    print(f"{name} failed on {self.name}: {error!r:.300}", file=sys.stderr)
        for dims, inputs in self.calls:
            jobs = {name: self.job(engine, inputs) for name, engine in engines.items()}
            moved = sum(x.nbytes for x in (*inputs, *tree_leaves(self.module(*inputs))))
            halves = [torch.empty(moved // 8, device=self.gpu.device) for _ in range(2)]
            jobs["copy"] = self.job(torch.Tensor.copy_, halves)
            timings = peers.time_in_turns(jobs, seconds, rounds=3)
            yield dims, {name: timing.median / CALLS for name, timing in timings.items()}


def is_right(subject):
    error = subject.error()
    print(f"{subject.name}: differs from eager PyTorch by {error:.1e} of the greatest value")
    return error <= MOST_ERROR


def print_table(subjects, seconds, deadline):
    """Each row's ratio is the quickest peer's time over ours."""
    print("\n| Name | Sizes |", " | ".join(f"{name} µs" for name in ENGINES), "| Ratio | Of copy |")
    print("|---" * (len(ENGINES) + 4) + "|")
    ratios = []
    for subject in subjects:
        for dims, times in subject.rows(seconds, deadline):
            ratio = min(times[name] for name in ENGINES[1:] if name in times) / times["Partita"]
            ratios += [ratio] * all(name in times for name in ENGINES)
            cells = [f"{times[n] * 1e6:.1f}" if n in times else "not run" for n in ENGINES]
            sizes = " ".join(f"{name}={size}" for name, size in dims.items())
            share = f"{times['copy'] / times['Partita']:.0%}"
            row = (subject.name, sizes, *cells, f"{ratio:.2f}", share)
            print("|", " | ".join(row), "|", flush=True)
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\nGeometric mean of the {len(ratios)} rows that have every peer: {mean:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="blocks and networks")
    parser.add_argument("--seconds", type=float, default=0.15, help="for each figure")
    parser.add_argument(
        "--minutes", type=float, default=8, help="after which torch.compile is no longer started"
    )
    settings, start = parser.parse_args(), time.monotonic()
    try:
        gpu = gpus.current()
    except pt.Error as error:
        sys.exit(str(error))
    name = "A rehearsal on the CPU" if IS_REHEARSAL else torch.cuda.get_device_name(gpu.device)
    print(f"{name}, torch {torch.__version__}, Triton {triton.__version__}", flush=True)
    failed, deadline = [], start + 60 * settings.minutes
    for suite in SUITES if "suite" in settings.parts else ():
        command = [sys.executable, "-m", "pytest", "-q", "--device=cuda", *suite]
        failed += [suite[0]] * bool(subprocess.call(command, cwd=Path(__file__).parents[1]))

    def chosen(candidates, *parts):
        is_wanted = not {*parts}.isdisjoint(settings.parts)
        return [c for c in candidates if is_wanted and c.name in (settings.only or [c.name])]

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    networks = [
        Subject(n.name, n.build(), [*n.specs.values()], n, gpu)
        for n in chosen(NETWORKS, "models", "networks")
    ]
    blocks = [
        Subject(w.name, w.build().eval(), [pt.Spec(shape) for shape in w.shapes], w, gpu)
        for w in chosen(WORKLOADS, "blocks")
    ]
    failed += [subject.name for subject in networks + blocks if not is_right(subject)]
    for part, subjects in (("blocks", blocks), ("networks", networks)):
        if part in settings.parts:
            print_table([s for s in subjects if s.name not in failed], settings.seconds, deadline)
    print(f"\n{time.monotonic() - start:.0f} s in all")
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
