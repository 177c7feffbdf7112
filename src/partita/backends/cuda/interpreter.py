"""The CPU in a GPU's place, by Triton's interpreter. It is slow, and is for testing."""

from __future__ import annotations

import threading
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction, TensorHandle, interpreter_builder

from partita.backends.cuda import combiners
from partita.backends.cuda.gpus import Gpu
from partita.backends.cuda.kernels import ALIGNMENT, Source
from partita.backends.cuda.text import define
from partita.ops.primitives import FUNCTIONS

running = threading.RLock()
"""While it runs, the interpreter replaces the contents of `triton.language`."""

interpreter_builder.options = replace(interpreter_builder.options, sanitize_overflow=False)


class _Libdevice:
    """The interpreter cannot call CUDA's mathematics, so NumPy's stands in for it."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        meaning = FUNCTIONS["round" if name == "rint" else name].meaning

        def call(*operands: Any) -> Any:
            values = meaning(*(operand.handle.data for operand in operands))
            widest = max(operands, key=lambda operand: len(operand.shape))
            kind = tl.block_type(widest.dtype, list(values.shape)) if widest.shape else widest.dtype
            return tl.tensor(
                TensorHandle(values.astype(widest.handle.data.dtype), widest.dtype), kind
            )

        return call


_NAMES = {
    "tl": tl,
    "libdevice": _Libdevice(),
    **{name: InterpretedFunction(function) for name, function in combiners.BY_NAME.items()},
    "add": tl.standard._sum_combine,  # The same sum, which it knows and takes a block at a time.
}


class Kernel:
    """Takes a compiled kernel's arguments, and gives them the types that it declares."""

    def __init__(self, source: Source) -> None:
        self._function = InterpretedFunction(define(source.text, source.name, _NAMES))
        self._aligned = source.aligned
        self._types = [tl.str_to_ty(code, None) for _, code in source.types]

    def __getitem__(self, grid: tuple[int, int, int]) -> Callable[..., None]:
        return partial(self.launch, grid)

    def launch(self, grid: tuple[int, int, int], *arguments: int, stream: int) -> None:
        assert not any(arguments[n] % ALIGNMENT for n in self._aligned), "a GPU would fault here"
        typed = [
            tl.tensor(TensorHandle(np.array([n], "uint64" if t.is_ptr() else t.name), t), t)
            for n, t in zip(arguments, self._types, strict=True)
        ]
        with running, np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            self._function[grid](*typed)


_kernel = lru_cache(maxsize=4096)(Kernel)


class Interpreter(Gpu):
    def load(self, sources: Sequence[Source]) -> list[Any]:
        return list(map(_kernel, sources))

    def selected(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def stream(self) -> int:
        return 0

    def wait(self) -> None:
        """Each launch has finished by the time that it returns."""

    def can_capture(self) -> bool:
        return False

    def stopwatch(self) -> Callable[[], float]:
        start = time.perf_counter()
        return lambda: time.perf_counter() - start
