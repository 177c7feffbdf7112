"""One GPU. All that needs the hardware is here: loading kernels, streams, capture and clocks."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache, lru_cache
from typing import Any, TypeVar

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.extra import libdevice

from partita.backends.cuda import combiners
from partita.backends.cuda.kernels import ALIGNMENT, Source
from partita.backends.cuda.text import define
from partita.errors import UnsupportedError

T = TypeVar("T")

_LEAST_CAPABILITY = 80  # Triton's own.
_OPTIONS = {
    "num_warps": 4,
    "enable_fp_fusion": False,  # Memory bounds these kernels, and `a*b - a*b` should stay 0.
    "enable_reflect_ftz": False,  # Keeps subnormal numbers.
    "sanitize_overflow": False,  # Integers wrap.
}
_NAMES = {"tl": tl, "libdevice": libdevice} | {
    name: triton.JITFunction(function) for name, function in combiners.BY_NAME.items()
}


def compiled(source: Source, capability: int) -> Any:
    """Machine code, which takes no GPU to make.

    The parameters' types and alignment are stated here. Triton's `jit` would take them from each
    call's values, and compile again for a size that is 1 or a multiple of 16.
    """
    function = triton.JITFunction(define(source.text, source.name, _NAMES))
    hints = {(position,): [["tt.divisibility", ALIGNMENT]] for position in source.aligned}
    unit = ASTSource(function, dict(source.types), attrs=hints)
    return triton.compile(unit, GPUTarget("cuda", capability, 32), _OPTIONS)


class Gpu:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.graph_bytes = 0
        """What the live CUDA graphs on it hold."""
        self.capturing = threading.Lock()
        self._side_streams: dict[int, torch.cuda.Stream] = {}
        self._kernel = lru_cache(maxsize=4096)(compiled)

    def load(self, sources: Sequence[Source]) -> list[Any]:
        """Each is launched as `kernel[programs, 1, 1](*arguments, stream=stream)`."""
        major, minor = torch.cuda.get_device_capability(self.device)
        if (capability := 10 * major + minor) < _LEAST_CAPABILITY:
            raise UnsupportedError(
                f"Triton needs a GPU of compute capability 8.0 or more, and {self.device} "
                f"has {major}.{minor}"
            )
        with ThreadPoolExecutor() as pool:
            kernels = list(pool.map(lambda source: self._kernel(source, capability), sources))
        with self.selected():
            for kernel in kernels:
                kernel[1, 1, 1]  # Loads it into the current device, and launches nothing.
        return kernels

    def selected(self) -> AbstractContextManager[Any]:
        return torch.cuda.device(self.device.index)

    def stream(self) -> int:
        """The handle of the calling thread's current stream."""
        return int(torch.cuda.current_stream(self.device.index).cuda_stream)

    def wait(self) -> None:
        torch.cuda.current_stream(self.device.index).synchronize()

    def can_capture(self) -> bool:
        """Not while the caller is capturing a graph of their own."""
        return not torch.cuda.is_current_stream_capturing()

    def capture(self, work: Callable[[], T], beside: Any) -> tuple[Any, T, int]:
        """A graph of `work`, what `work` returned into it, and the bytes that this has reserved.

        It shares its memory with the graph `beside`, if there is one. Hold `capturing` for it.
        """
        graph, pool = torch.cuda.CUDAGraph(), None if beside is None else beside.pool()
        with self._on_side_stream():
            work()  # Libraries make their plans and workspaces on a stream's first call.
            before = torch.cuda.memory_reserved(self.device)
            with _without_collection():
                graph.capture_begin(pool=pool, capture_error_mode="thread_local")
                try:
                    outcome = work()
                finally:
                    graph.capture_end()
        return graph, outcome, max(torch.cuda.memory_reserved(self.device) - before, 0)

    @contextmanager
    def _on_side_stream(self) -> Iterator[None]:
        """The default stream cannot be captured.

        Each of the caller's streams has its own, since a graph keeps the cuBLAS workspace of the
        stream that it was captured on. They come from the high-priority pool, which few others use.
        """
        own = torch.cuda.current_stream(self.device.index)
        if own.cuda_stream not in self._side_streams:
            self._side_streams[own.cuda_stream] = torch.cuda.Stream(self.device, priority=-1)  # type: ignore[no-untyped-call]
        side = self._side_streams[own.cuda_stream]
        side.wait_stream(own)
        try:
            with torch.cuda.stream(side):
                yield
        finally:
            own.wait_stream(side)

    def stopwatch(self) -> Callable[[], float]:
        """A function that gives the seconds of what has been launched since this call."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        start.record()

        def stop() -> float:
            end.record()
            end.synchronize()
            return float(start.elapsed_time(end)) / 1000

        return stop


@contextmanager
def _without_collection() -> Iterator[None]:
    """The collector might destroy a graph or unload a kernel, which CUDA forbids in a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def is_interpreted() -> bool:
    return bool(triton.knobs.runtime.interpret)


@cache
def at(device: torch.device) -> Gpu:
    if device.type == "cuda":
        return Gpu(device)
    from partita.backends.cuda.interpreter import Interpreter

    return Interpreter(device)


def current() -> Gpu:
    """PyTorch's current GPU, or under TRITON_INTERPRET=1 the CPU in its place."""
    if is_interpreted():
        return at(torch.device("cpu"))
    if torch.version.cuda is None:
        raise UnsupportedError(
            f'device="cuda" needs a build of PyTorch for CUDA, and {torch.__version__} is not one: '
            'pip uninstall torch, then pip install "partita[cuda]"'
        )
    if not torch.cuda.is_available():
        raise UnsupportedError(
            'device="cuda" needs an NVIDIA GPU, and PyTorch finds none: install a driver for '
            f"CUDA {torch.version.cuda}, and check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
    return at(torch.device("cuda", torch.cuda.current_device()))
