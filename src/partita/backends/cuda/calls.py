"""One call of a driver, on the caller's stream."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from partita.backends.cuda.driver import Driver, Outcome
from partita.backends.cuda.gpus import Gpu
from partita.errors import AllocationError, LimitError
from partita.sym import Symbol


def read_now(symbol: Symbol, element: Any) -> int:
    """For an element on the GPU, this waits for the stream."""
    return int(element)


class Caller:
    def __init__(self, driver: Driver, gpu: Gpu) -> None:
        self.driver, self.gpu = driver, gpu
        self._device, self._kind = gpu.device, gpu.device.type

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        try:
            return torch.empty(shape, dtype=dtype, device=self._device)
        except (RuntimeError, TypeError) as error:
            size = math.prod(max(n, 1) for n in shape) * dtype.itemsize
            if size >= 2**63:
                raise LimitError(f"the size of {shape} does not fit in 64 bits") from None
            if not isinstance(error, torch.OutOfMemoryError) and self._kind != "cpu":
                raise
            raise AllocationError(f"there is not enough memory for {size} bytes more") from error

    def run(
        self,
        inputs: Sequence[Any],
        allocate: Callable[..., torch.Tensor] | None = None,
        read: Callable[[Symbol, Any], int] = read_now,
        timed: Any = None,
    ) -> Outcome | None:
        if torch.is_autocast_enabled(self._kind):  # It would change the libraries' types.
            with torch.autocast(self._kind, enabled=False):
                return self.run(inputs, allocate, read, timed)
        allocate = allocate or self.allocate
        try:
            with self.gpu.selected():
                return self.driver.run(inputs, self.gpu.stream(), allocate, read, timed)
        except OverflowError:  # Triton's launcher could not convert an argument, or the grid.
            raise LimitError(
                "a size in this call does not fit in 64 bits, or needs 2**31 programs in one launch"
            ) from None
