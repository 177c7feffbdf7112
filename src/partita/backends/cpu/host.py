"""What this process has once, for all programs: the pool, the allocator and Python's way in."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from partita.backends.cpu import allocator, entry, machine, pool
from partita.backends.cpu.abi import Context
from partita.backends.cpu.code import Module
from partita.backends.cpu.target import host
from partita.dtypes import INT64, Array
from partita.runtime.cache import fetch

_METH_FASTCALL = 0x80
_lock = threading.Lock()


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Words(np.ndarray[Any, Any]):
    """An array that keeps alive what its words point to."""

    owners: object


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _imports() -> dict[str, int]:
    open_capsule = _python_function(
        "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
    )
    table = ctypes.cast(
        open_capsule(_multiarray_umath._ARRAY_API, None), ctypes.POINTER(ctypes.c_int64)
    )
    python = (
        ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0 for name in entry.IMPORTS
    )
    numpy = {name: table[place] for name, place in entry.NUMPY_IMPORTS.items()}
    return dict(zip(entry.IMPORTS, python, strict=True)) | numpy


def _generated() -> tuple[bytes, list[str]]:
    module = Module(host())
    for part in (allocator, pool, entry):
        part.define(module)
    return machine.object_code(module.ir, host()), module.defined


class Host:
    def __init__(self) -> None:
        code, names = fetch(_generated, ("host", machine.describe(host())))
        self._library = machine.Library([code], names, _imports())
        self._method = _MethodDefinition(b"run", self._library.address(entry.ENTRY), _METH_FASTCALL)
        for name in (pool.RESET, allocator.UNLOCK):
            os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(self._library.address(name)))
        # Workers, and arrays that outlive the interpreter's cleanup, need this code to the end.
        _python_function("Py_IncRef", None, ctypes.py_object)(self)

    def context(self, threads: int) -> list[int]:
        address = self._library.address
        words = {
            Context.ALLOCATE: address(allocator.ALLOCATE),
            Context.RELEASE: address(allocator.RELEASE),
            Context.LAUNCH: address(pool.LAUNCH),
            Context.THREADS: min(threads, pool.MOST_THREADS),
            Context.BUDGET: entry.FIRST_BUDGET,
            Context.ON_BUDGET: address(entry.ON_BUDGET),
        }
        return [words.get(word, 0) for word in Context]

    def timed(self, context: Sequence[int], nanoseconds: Array) -> list[int]:
        """`context`, changed to add each kernel's time to an array."""
        words = list(context)
        words[Context.LAUNCH] = self._library.address(entry.TIMED_LAUNCH)
        words[Context.TIMES] = nanoseconds.ctypes.data
        return words

    def function(self, table: Sequence[int], owners: object) -> Callable[..., Any]:
        """The entry, bound to a program's `entry.Table`."""
        words = np.array(table, INT64).view(_Words)
        words.owners = owners
        bind = _python_function(
            "PyCFunction_NewEx",
            ctypes.py_object,
            ctypes.c_void_p,
            ctypes.py_object,
            ctypes.c_void_p,
        )
        return bind(ctypes.addressof(self._method), words, None)  # type: ignore[no-any-return]


_shared = cache(Host)


def shared() -> Host:
    with _lock:
        return _shared()
