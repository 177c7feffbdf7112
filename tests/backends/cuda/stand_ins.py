"""Stand-ins for `torch.cuda` and for Triton's driver, so that `Gpu` itself runs on CPU tensors.

Kernels are compiled for sm_90 and launched through Triton's own handle, then interpreted. A graph
replays the launches and the PyTorch operators that it saw, on the same memory. What CUDA forbids
is an error: capturing the default stream, waiting in a capture, or launching on another stream.
"""

import inspect
import itertools
import threading
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from partita.backends.cuda import gpus, interpreter
from partita.backends.cuda.kernels import Source


class Stream:
    _handles = itertools.count()

    def __init__(self, device=None, priority=0):
        self.cuda_stream = next(self._handles)

    def wait_stream(self, other):
        assert STATE.graph is None

    def synchronize(self):
        assert STATE.graph is None


class _State(threading.local):
    stream = default = Stream()
    graph = None


STATE = _State()
RESERVED = [0]


@contextmanager
def _on(stream):
    before, STATE.stream = STATE.stream, stream
    try:
        yield
    finally:
        STATE.stream = before


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.steps, self._made = [], []

    def capture_begin(self, *args, **kwargs):
        _REAL_CAPTURE.bind(self, *args, **kwargs)
        assert STATE.graph is None and STATE.stream is not STATE.default
        STATE.graph = self
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        STATE.graph = None
        for tensor in self._made:  # A real capture computes nothing.
            torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).fill_(0xFF)
            RESERVED[0] += tensor.nbytes

    def pool(self):
        return id(self), 0

    def replay(self):
        for step in self.steps:
            step()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        call = partial(function, *args, **(kwargs or {}))
        result = call()
        read = {x.untyped_storage().data_ptr() for x in _tensors((args, kwargs))}
        is_new = [x.untyped_storage().data_ptr() not in read for x in _tensors(result)]
        self._made += itertools.compress(_tensors(result), is_new)

        def again():
            for old, new in itertools.compress(
                zip(_tensors(result), _tensors(call()), strict=True), is_new
            ):
                old.copy_(new)

        self.steps.append(again)
        return result


_REAL_CAPTURE = inspect.signature(torch.cuda.CUDAGraph.capture_begin)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _launcher(unit, metadata):
    aligned = tuple(position for (position,) in unit.attrs)
    kernel = interpreter.Kernel(Source(unit.name, unit.fn.src, (*unit.signature.items(),), aligned))

    def launch(x, y, z, stream, function, packed, details, on_enter, on_exit, *arguments):
        assert stream == STATE.stream.cuda_stream and 0 < x < 2**31
        assert all(type(argument) is int for argument in arguments)
        step = partial(kernel.launch, (x, y, z), *arguments, stream=stream)
        (STATE.graph.steps.append if STATE.graph else lambda now: now())(step)

    return launch


_DRIVER = SimpleNamespace(
    get_current_device=lambda: 0,
    get_current_stream=lambda device: STATE.stream.cuda_stream,
    get_current_target=lambda: SimpleNamespace(warp_size=32),
    launcher_cls=_launcher,
    utils=SimpleNamespace(
        get_device_properties=lambda device: {"max_shared_mem": 48 << 10},
        load_binary=lambda *args: (None, 0, 0, 0, 1024),
    ),
)


@contextmanager
def installed(monkeypatch):
    for name, stand_in in {
        "CUDAGraph": Graph,
        "Stream": Stream,
        "current_stream": lambda device=None: STATE.stream,
        "device": nullcontext,
        "get_device_capability": lambda device: (9, 0),
        "is_current_stream_capturing": lambda: STATE.graph is not None,
        "memory_reserved": lambda device: RESERVED[0],
        "stream": _on,
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    gpu = gpus.Gpu(torch.device("cpu"))
    monkeypatch.setattr(gpus, "at", lambda device: gpu)
    triton.runtime.driver.set_active(_DRIVER)
    try:
        yield gpu
    finally:
        triton.runtime.driver.set_active(None)
