"""One GPU. All that needs the hardware is here: loading kernels, streams, capture and clocks."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache, lru_cache
from typing import Any, TypeVar
from weakref import WeakSet, WeakValueDictionary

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


class Pool:
    """The memory of all the graphs that replay on one stream. They never overlap, so they share it.

    It also holds cuBLAS's workspace, which the first capture allocates and later ones reuse.
    PyTorch frees that with any one of the graphs, so it must lie where the others keep it mapped.
    """

    def __init__(self, device: torch.device) -> None:
        self.bytes = 0
        self.replaying = threading.Lock()
        """Held until a replay's results are copied out, as the next one may overwrite them."""
        self._device = device
        self._first: Any = None
        # The default stream cannot be captured. Few others draw streams of high priority.
        self._stream = torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]

    def capture(self, work: Callable[[], T]) -> tuple[Any, T]:
        """A graph of `work`, and what that returned. This thread must have run it before.

        `torch.cuda.graph` would wait for the whole device, and empty the allocator's cache.
        """
        graph, own = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self._device)
        shared = None if self._first is None else self._first.pool()
        before = torch.cuda.memory_reserved(self._device)
        self._stream.wait_stream(own)
        with torch.cuda.stream(self._stream), _without_collection():
            graph.capture_begin(pool=shared, capture_error_mode="thread_local")
            try:
                outcome = work()
            finally:
                graph.capture_end()
        own.wait_stream(self._stream)
        self.bytes += max(torch.cuda.memory_reserved(self._device) - before, 0)
        if self._first is None:  # PyTorch keeps a pool only while it has a graph.
            self._first = graph
        return graph, outcome


class Gpu:
    def __init__(self, device: torch.device) -> None:
        self.device, self.capturing = device, threading.Lock()
        self.holders: WeakSet[Any] = WeakSet()
        """Whatever holds `bytes` of memory for CUDA graphs. Hold `capturing` to use it."""
        self._pools: WeakValueDictionary[int, Pool] = WeakValueDictionary()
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
        return int(triton.runtime.driver.active.get_current_stream(self.device.index))

    def wait(self) -> None:
        torch.cuda.current_stream(self.device.index).synchronize()

    def can_capture(self) -> bool:
        """Not while the caller is capturing a graph of their own."""
        return not torch.cuda.is_current_stream_capturing()

    def pool(self) -> Pool:
        """That of the current stream. Hold `capturing` to get it, and to capture into it."""
        if (pool := self._pools.get(stream := self.stream())) is None:
            self.holders.add(pool := Pool(self.device))
            self._pools[stream] = pool
        return pool

    @property
    def graph_bytes(self) -> int:
        return sum(holder.bytes for holder in self.holders)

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
