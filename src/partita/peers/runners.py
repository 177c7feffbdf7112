"""Each engine at its best settings for latency, in float32, on a given number of threads."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

from partita import trees
from partita.arrays import is_array, to_numpy, to_torch
from partita.dtypes import Array
from partita.errors import Error
from partita.peers.timing import Job

File = str | os.PathLike[str]


class UnavailableError(Error):
    """An engine is not installed, or cannot be used without reporting to its makers."""


@dataclass(frozen=True)
class Runner:
    """A model in one engine. Inputs are NumPy arrays or CPU tensors, in the model's order.

    `prepare` turns them into the engine's own arguments, and gives the call that is to be timed.
    """

    name: str
    version: str
    prepare: Callable[[Sequence[Any]], Callable[[], Any]]
    mode: Callable[[], AbstractContextManager[Any]] = nullcontext

    def job(self, *inputs: Any) -> Job:
        return Job(self.prepare(inputs), self.mode)

    def __call__(self, *inputs: Any) -> list[Array]:
        """Copies of the results, as one flat list."""
        with self.mode():
            results = self.prepare(inputs)()
        return [to_numpy(leaf).copy() for leaf in trees.leaves(results) if leaf is not None]


def _converted(inputs: Sequence[Any], convert: Callable[[Array], Any] = lambda x: x) -> Any:
    return trees.map_leaves(lambda x: convert(to_numpy(x)) if is_array(x) else x, inputs)


def _library(name: str) -> Any:
    if find_spec(name) is None:
        raise UnavailableError(f"{name} is not installed; `pip install {name}` adds it")
    return import_module(name)


def partita(model: Callable[..., Any]) -> Runner:
    """A compiled model, which already has its number of threads."""
    return Runner("Partita", metadata.version("partita"), lambda x: partial(model, *_converted(x)))


def onnxruntime(path: File, threads: int) -> Runner:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    ort = _library("onnxruntime")
    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 4  # What fails is raised, and need not be logged as well.
    session = ort.InferenceSession(os.fspath(path), options, providers=["CPUExecutionProvider"])
    names = [given.name for given in session.get_inputs()]
    outputs = [output.name for output in session.get_outputs()]

    def prepare(inputs: Sequence[Any]) -> Callable[[], Any]:
        return partial(session.run, outputs, dict(zip(names, _converted(inputs), strict=True)))

    return Runner("ONNX Runtime", ort.__version__, prepare)


def openvino(path: File, threads: int, precision: str = "f32") -> Runner:
    """It reads its inputs in place and reuses the memory of its results, which saves it copies."""
    if find_spec("openvino") and find_spec("openvino_telemetry"):
        raise UnavailableError(
            "importing openvino would report usage; `pip uninstall openvino-telemetry` stops that"
        )
    ov = _library("openvino")
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # Or it takes fewer threads than the others have.
        "ENABLE_CPU_PINNING": False,  # The calling thread is every other engine's too.
        "INFERENCE_PRECISION_HINT": precision,
        "KV_CACHE_PRECISION": precision,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    }
    request = ov.Core().compile_model(os.fspath(path), "CPU", settings).create_infer_request()

    def infer(inputs: Any) -> Any:
        return request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()

    version = ov.__version__.partition("-")[0]
    return Runner("OpenVINO", version, lambda inputs: partial(infer, _converted(inputs)))


def pytorch(module: Callable[..., Any], threads: int) -> Runner:
    """Eager PyTorch, in inference mode."""
    torch = _library("torch")
    return _in_torch("PyTorch", module, threads, torch.inference_mode)


def inductor(module: Callable[..., Any], threads: int, **options: Any) -> Runner:
    """`torch.compile` with dynamic shapes and frozen weights. Its first call compiles."""
    torch = _library("torch")
    compiled = torch.compile(module, dynamic=True, options={"freezing": True, **options})

    @contextmanager
    def frozen() -> Iterator[None]:  # Dynamo reads the setting too, and not from `options`.
        with torch.no_grad(), import_module("torch._inductor.config").patch(freezing=True):
            yield

    return _in_torch("Inductor", compiled, threads, frozen)


def _in_torch(name: str, module: Callable[..., Any], threads: int, inference: Any) -> Runner:
    torch = _library("torch")

    @contextmanager
    def mode() -> Iterator[None]:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        with inference():
            yield

    def prepare(inputs: Sequence[Any]) -> Callable[[], Any]:
        return partial(module, *_converted(inputs, to_torch))

    return Runner(name, str(torch.__version__), prepare, mode)
