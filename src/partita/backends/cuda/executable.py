"""A compiled program, ready on each GPU that it has been called on."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch

from partita.backends.cuda import driver, gpus
from partita.backends.cuda.calls import Caller
from partita.backends.cuda.gpus import Gpu
from partita.backends.cuda.graphs import Graphs
from partita.backends.cuda.tensors import TORCH_TYPES, OnDevice, dense, uploaded
from partita.dtypes import Array
from partita.errors import AllocationError, ArgumentError
from partita.graph import CheckFailed
from partita.lower.plan import Kernel, Plan
from partita.runtime.inputs import bind_symbols

_PLAIN = (torch.Tensor, torch.nn.Parameter)


class Executable:
    def __init__(self, plan: Plan, gpu: Gpu) -> None:
        self.plan, self._home, self._lock = plan, gpu, threading.Lock()
        self._is_read = driver.inputs_that_kernels_read(plan)
        self._types = [TORCH_TYPES[buffer.dtype] for buffer in plan.inputs]
        self._loaded: dict[torch.device, Graphs] = {}
        self._timed: dict[torch.device, Caller] = {}
        self._on(gpu.device)

    def _on(self, device: torch.device) -> Graphs:
        with self._lock, _reporting_memory():
            if device not in self._loaded:
                gpu = gpus.at(device)
                self._loaded[device] = Graphs(Caller(driver.build(self.plan, gpu), gpu))
            return self._loaded[device]

    def listings(self) -> dict[str, str]:
        return self._loaded[self._home.device].caller.driver.listings

    def run(self, inputs: Sequence[Array]) -> tuple[Sequence[Array], Sequence[int]]:
        with _reporting_memory():
            device, tensors = self._placed(inputs)
            graphs = self._loaded.get(device) or self._on(device)
            results, sizes, _ = graphs.run(tensors) or self._refuse(inputs)
        wrapped = list(map(OnDevice, results))
        if any(isinstance(array, OnDevice) for array in inputs):
            return cast(list[Array], wrapped), sizes
        return list(map(np.asarray, wrapped)), sizes

    def kernel_seconds(self, inputs: Sequence[Array]) -> dict[Kernel, float]:
        device, tensors = self._placed(inputs)
        gpu, seconds = gpus.at(device), dict.fromkeys(self.plan.kernels, 0.0)

        @contextmanager
        def timed(kernel: Kernel) -> Iterator[None]:
            stop = gpu.stopwatch()
            yield
            seconds[kernel] += stop()

        if device not in self._timed:
            self._timed[device] = Caller(driver.build(self.plan, gpu, is_timed=True), gpu)
        self._timed[device].run(tensors, timed=timed)
        return seconds

    def _placed(self, inputs: Sequence[Any]) -> tuple[torch.device, list[Any]]:
        """The device of this call, and its inputs as the driver takes them."""
        if [array.dtype for array in inputs] != [buffer.dtype for buffer in self.plan.inputs]:
            self._refuse(inputs)
        devices = {array.tensor.device for array in inputs if isinstance(array, OnDevice)}
        if len(devices) > 1:
            names = " and ".join(sorted(map(str, devices)))
            raise ArgumentError(f"the inputs of one call must be on one GPU, but are on {names}")
        device = next(iter(devices), self._home.device)
        return device, [
            dense(x.tensor) if isinstance(x, OnDevice) else uploaded(x, device) if is_read else x
            for x, is_read in zip(inputs, self._is_read, strict=True)
        ]

    def _refuse(self, inputs: Sequence[Array]) -> Any:
        bind_symbols(self.plan.graph, inputs)
        raise AssertionError("the driver refused inputs that match its graph")

    def shortcut(self) -> Callable[..., Any]:
        return self._on_tensors

    def _on_tensors(self, *args: Any) -> Any:
        if len(args) != len(self._types):
            return NotImplemented
        device = next((x.device for x in args if type(x) in _PLAIN), None)
        for x, buffer, dtype, is_read in zip(
            args, self.plan.inputs, self._types, self._is_read, strict=True
        ):
            if type(x) in _PLAIN:
                is_dense = x.layout is torch.strided and not x.is_nested
                fits = is_dense and x.dtype is dtype and x.device == device
            else:
                fits = type(x) is np.ndarray and not is_read and x.dtype == buffer.dtype
            if not fits:
                return NotImplemented
        if device is None or (graphs := self._loaded.get(device)) is None:
            return NotImplemented
        try:
            outcome = graphs.run([x if type(x) is np.ndarray else dense(x) for x in args])
        except (CheckFailed, torch.OutOfMemoryError):  # The slower way words the error.
            return NotImplemented
        if outcome is None:
            return NotImplemented
        return results[0] if len(results := outcome[0]) == 1 else tuple(results)


@contextmanager
def _reporting_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise AllocationError(f"there is not enough memory on the GPU: {error}") from None
