"""Runs the CPU back end so that a stray access ends the process, and unset memory reads as NaN.

Every input, weight, result and scratch buffer touches a protected page, on one side or the other.
"""

import ctypes
import mmap
import os
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np

from partita.backends import cpu
from partita.backends.cpu import host, machine, target
from partita.backends.cpu.abi import Context
from partita.backends.cpu.code import Code, Module
from partita.backends.cpu.values import Pointer
from partita.lower.plan import Allocate, Choose, Release, Repeat, Reserve

PAGE = mmap.PAGESIZE
POISON = 0xFF  # NaN in every float, and -1 in every signed integer.
_side = ctypes.c_int64()


@contextmanager
def protecting_starts():
    """In here, new blocks start at a protected page. Elsewhere they end at one."""
    _side.value = True
    yield
    _side.value = False


def _allocate(code, size):
    """The pages are one that holds their length, a protected one, the block's and another."""
    with code.when((size < 0) | (size > 1 << 28)):
        code.leave(0)
    inside, usable = (size + (PAGE - 1)) & -PAGE, mmap.PROT_READ | mmap.PROT_WRITE
    start = code.call("mmap", 0, inside + 3 * PAGE, 0, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
    for address, length in ((start, PAGE), (start + 2 * PAGE, inside)):
        code.call("mprotect", address, length, usable)
    code.pointer(start)[0] = inside + 3 * PAGE
    code.call("memset", start + 2 * PAGE, POISON, inside)
    at_start = code.pointer(code.word(ctypes.addressof(_side)))[0] != 0
    code.leave(start + 2 * PAGE + at_start.choose(0, inside - size))


@cache
def _library():
    module = Module(target.host())
    with module.function("allocate", 1) as code:
        _allocate(code, code.arguments[0])
    with module.function("release", 1) as code:
        start = (code.arguments[0] & -PAGE) - 2 * PAGE
        code.call("munmap", start, code.pointer(start)[0])
    with module.function("launch", 4) as code:  # Small work is shared out as large work is.
        context, job, cycles, units = code.arguments
        launch = code.word(host.shared().context(1)[Context.LAUNCH])
        code.call(launch, context, job, cycles * 1000, units)
    library = machine.Library([machine.object_code(module.ir, target.host())], module.defined)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # Arrays may outlive this module.
    return library


class _Block:
    def __init__(self, like):
        allocate, self._release = (
            ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(_library().address(name))
            for name in ("allocate", "release")
        )
        self._address = allocate(like.nbytes)
        data = self._address, False
        self.__array_interface__ = {"shape": (like.nbytes,), "typestr": "|u1", "data": data}

    def __del__(self):
        self._release(self._address)


def guarded(array):
    """A dense copy of `array`, beside a protected page."""
    copy = np.asarray(_Block(array)).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _without_arenas(steps, arenas):
    for step in steps:
        match step:
            case Reserve(arena, cells):
                arenas[arena] = [buffer for cell in cells for buffer in cell]
                for buffer in arenas[arena]:
                    object.__setattr__(buffer, "kind", "owned")
                    yield Allocate(buffer)
            case Release(buffer) if buffer in arenas:
                yield from map(Release, arenas[buffer])
            case Repeat():
                yield replace(step, body=tuple(_without_arenas(step.body, arenas)))
            case Choose(condition, if_true, if_false):
                arms = (tuple(_without_arenas(arm, arenas)) for arm in (if_true, if_false))
                yield Choose(condition, *arms)
            case _:
                yield step


@contextmanager
def guarding(*, shares_arenas=False):
    """Applies to the models that are compiled inside it."""
    library, context, compile_plan, array = (
        _library(),
        host.Host.context,
        cpu.compile_plan,
        Code.array,
    )

    def guarded_context(self, threads):
        words = context(self, threads)
        for word in (Context.ALLOCATE, Context.RELEASE, *[Context.LAUNCH] * (threads > 1)):
            words[word] = library.address(word.name.lower())
        return words

    def guarded_plan(plan, *options):
        steps = plan.steps if shares_arenas else tuple(_without_arenas(plan.steps, {}))
        compiled = compile_plan(replace(plan, steps=steps), *options)
        return replace(compiled, weights=[*map(guarded, compiled.weights)])

    def poisoned_array(code, dtype, count):
        pointer, builder = array(code, dtype, count), code.builder
        code.builder = code._entry
        code.call("memset", Pointer(code, pointer.ir, dtype), POISON, count * dtype.itemsize)
        code.builder = builder
        return pointer

    with ExitStack() as patches:
        patches.enter_context(mock.patch.dict(os.environ, PARTITA_CACHE="off"))
        patches.enter_context(mock.patch.object(host.Host, "context", guarded_context))
        patches.enter_context(mock.patch.object(cpu, "compile_plan", guarded_plan))
        patches.enter_context(mock.patch.object(Code, "array", poisoned_array))
        yield
