"""The parts of the benchmark that run in one process. Each yields rows."""

import os
import random
from functools import partial
from unittest import mock

import numpy as np
import torch

import partita as pt
from benchmarks import held_out, jax_blocks, models, rows, workloads
from partita import peers
from partita.onnx import InferenceSession, SessionOptions

SIZES = {
    "minilm": models.sizes("batch seq", (1, 9), (1, 61), (8, 120)),
    "distilgpt2": models.sizes("batch seq", (1, 9), (1, 61), (4, 120)),
    "smollm2": models.sizes("batch seq", (1, 1), (1, 61)),
    "resnet50": models.sizes("batch height width", (1, 224, 224), (5, 224, 224)),
}
DECODED_TOKENS = 32


def _chosen(names, settings):
    return [name for name in names if not settings.only or name in settings.only]


def _each_block(chosen, settings):
    for workload in chosen:
        if _chosen([workload.name], settings):
            torch.manual_seed(0)
            module = workload.build().eval().requires_grad_(False)
            specs = [pt.Spec(shape) for shape in workload.shapes]
            model = pt.compile(module, specs, threads=settings.threads)
            yield workload, module, model, rows.block_rivals(workload, module, settings.threads)


def _blocks(chosen, settings):
    for workload, module, model, rivals in _each_block(chosen, settings):
        if workload in workloads.WORKLOADS:
            rivals["JAX"] = jax_blocks.runner(workload.name, module)
        ours = {"NumPy": peers.partita(model), "tensors": rows.on_tensors(model)}
        for dims in workload.sizes:
            yield rows.measure(workload.name, module, workload.inputs(dims), ours, rivals, settings)


def _networks(sizes, settings):
    for name in _chosen(sizes, settings):
        network, threads = models.NETWORKS[name], settings.threads
        module, path = network.build(), network.onnx_path()
        ours = {
            "from ONNX": peers.partita(pt.compile(path, threads=threads)),
            "from PyTorch": peers.partita(
                pt.compile(module, [*network.specs.values()], threads=threads)
            ),
        }
        rivals = rows.rivals(module, path, threads)
        for dims in sizes[name]:
            yield rows.measure(name, module, network.inputs(dims), ours, rivals, settings)


blocks = partial(_blocks, workloads.WORKLOADS)
networks = partial(_networks, SIZES)
held_out_blocks = partial(_blocks, held_out.WORKLOADS)
held_out_networks = partial(_networks, held_out.SIZES)


def _in_rotation(runner, inputs):
    """One job that makes every call once."""
    calls = [runner.job(*each).call for each in inputs]

    def call_each():
        for call in calls:
            call()

    return peers.Job(call_each, runner.mode)


def changing_shapes(settings):
    """The time for 50 calls, each at another shape between a block's small and medium sizes."""
    draw = random.Random(0)
    for workload, _, model, rivals in _each_block(workloads.WORKLOADS, settings):
        small, medium, _ = workload.sizes
        shapes = [
            {d: draw.randint(max(small[d], 2), max(medium[d], 2)) for d in small} for _ in range(50)
        ]
        inputs, runners = [*map(workload.inputs, shapes)], {"NumPy": peers.partita(model), **rivals}
        assert rows.error(runners["NumPy"](*inputs[0]), rivals["PyTorch"](*inputs[0])) <= 1e-4
        jobs = {key: _in_rotation(runner, inputs) for key, runner in runners.items()}
        yield rows.timed(workload.name, "50 shapes", jobs, ["NumPy"], settings)


def decoding(settings):
    """The time per token. Each engine is fed its own last cache, on its own array type."""
    network, threads = models.NETWORKS["smollm2_cached"], settings.threads
    module, path = network.build(), network.onnx_path()
    compile = partial(pt.compile, module, [*network.specs.values()], threads=threads)
    ours = {"donated": peers.partita(compile(donate="cache")), "copied": peers.partita(compile())}
    runners = ours | rows.rivals(module, path, threads)
    del runners["Inductor"]  # It takes many minutes to compile, and `networks` shows it far behind.

    def decode(runner, token, *cache):
        for _ in range(DECODED_TOKENS):
            logits, *cache = runner.prepare([token, *cache])()
        return logits

    for past in (30, 1000):
        inputs = network.inputs({"batch": 1, "seq": 1, "past": past})
        with torch.no_grad():
            expected = [np.asarray(decode(runners["PyTorch"], *inputs))]
        for runner in runners.values():
            with runner.mode():
                assert rows.error([np.asarray(decode(runner, *inputs))], expected) <= 1e-3
        jobs = {key: peers.Job(partial(decode, r, *inputs), r.mode) for key, r in runners.items()}
        row = rows.timed("smollm2", f"after {past} tokens", jobs, ours, settings)
        each = (
            {key: t / DECODED_TOKENS for key, t in own.items()} for own in (row.ours, row.peers)
        )
        yield rows.Row(row.name, row.size, *each)


def bfloat16(settings):
    """Only against peers at the same precision. Answers must be within 5% of float32's.

    SmolLM2 has no row, as OpenVINO's answers for it are not.
    """
    for name in _chosen(("minilm", "distilgpt2", "resnet50"), settings):
        network, threads = models.NETWORKS[name], settings.threads
        module, path = network.build(), network.onnx_path()
        ours = {"from ONNX": peers.partita(pt.compile(path, threads=threads, precision="bfloat16"))}
        rivals = {"OpenVINO": peers.openvino(path, threads, precision="bf16")}
        for dims in SIZES[name]:
            yield rows.measure(name, module, network.inputs(dims), ours, rivals, settings, 0.05)


def _compiled_by_torch(module, threads, **options):
    compiled = torch.compile(
        module, backend="partita", dynamic=True, options={"threads": threads, **options}
    )
    return peers.pytorch(compiled, threads)


def ways_in(settings):
    """Every way to call Partita, against ONNX Runtime."""
    network, threads = models.NETWORKS["minilm"], settings.threads
    module, path = network.build(), network.onnx_path()
    model, options = pt.compile(path, threads=threads), SessionOptions()
    options.intra_op_num_threads = threads
    session = InferenceSession(path, options)
    with mock.patch.dict(os.environ, PARTITA_CPU="x86-64-v3"):
        narrow = pt.compile(path, threads=threads)

    def by_name(inputs):
        return partial(
            session.run, None, dict(zip(network.specs, map(np.asarray, inputs), strict=True))
        )

    ours = {
        "compile": peers.partita(model),
        "tensors": rows.on_tensors(model),
        "session": peers.Runner("Partita", "", by_name),
        "torch.compile": _compiled_by_torch(module, threads),
        "frozen": _compiled_by_torch(module, threads, freeze=True),
        "AVX2": peers.partita(narrow),
        "1 thread": peers.partita(pt.compile(path, threads=1)),
    }
    rivals = {"ONNX Runtime": peers.onnxruntime(path, threads)}
    for dims in SIZES["minilm"]:
        yield rows.measure("minilm", module, network.inputs(dims), ours, rivals, settings)
    for workload, module, model, rivals in _each_block(workloads.WORKLOADS[2:3], settings):
        jit = partial(pt.jit, module.forward)
        with mock.patch.dict(os.environ, PARTITA_CPU="x86-64-v3"):
            narrow = pt.compile(module, [*map(pt.Spec, workload.shapes)], threads=threads)
        ours = {
            "compile": peers.partita(model),
            "jit": peers.partita(jit(threads=threads)),
            "tensors": rows.on_tensors(model),
            "torch.compile": _compiled_by_torch(module, threads),
            "AVX2": peers.partita(narrow),
            "1 thread": peers.partita(jit(threads=1)),
        }
        rivals = {"ONNX Runtime": rivals["ONNX Runtime"]}
        for dims in workload.sizes:
            yield rows.measure(workload.name, module, workload.inputs(dims), ours, rivals, settings)
