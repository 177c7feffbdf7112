"""A library's `load` and `unload`."""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from partita.backends.cpu import allocator, pool
from partita.backends.cpu.allocator import HUGE_PAGE, MADV_HUGEPAGE
from partita.backends.cpu.code import Code, Module
from partita.backends.cpu.export import image as images
from partita.backends.cpu.export.api import Outcome
from partita.backends.cpu.export.messages import Wording, c_string, constant_bytes, report
from partita.backends.cpu.export.processor import missing_features
from partita.backends.cpu.target import Target
from partita.backends.cpu.values import Value
from partita.dtypes import INT32, INT64
from partita.lower.plan import ALIGNMENT

_CORE_MASK_WORDS = 128


class Handle(IntEnum):
    """The words of a loaded model."""

    THREADS = 0
    BLOCK = 1
    TABLE = 2
    """The address of each array of the image."""


def define(module: Module, name: str, image: images.Image, target: Target) -> None:
    with module.function(f"{name}_unload", 1) as code, code.when(code.arguments[0] != 0):
        code.call("free", code.pointer(code.arguments[0])[Handle.BLOCK])
        code.call("free", code.arguments[0])
    with module.function(f"{name}_load", 4) as code:
        _load(code, name, image, target)


def _load(code: Code, name: str, image: images.Image, target: Target) -> None:
    result, path, threads, error = code.arguments
    made = code.variable(0)

    def fail_if(condition: Value, outcome: Outcome, wording: Wording, *strings: Value) -> None:
        with code.when(condition):
            report(code, error, wording, *strings)
            code.call(f"{name}_unload", made.value)
            code.leave(outcome)

    fail_if(result == 0, Outcome.BAD_INPUT, ["there is no place to put the model"])
    code.pointer(result)[0] = 0
    fail_if(path == 0, Outcome.BAD_INPUT, ["the path of the weights is null"])
    fail_if(threads < 0, Outcome.BAD_INPUT, ["threads must be 0 or more, not ", threads])
    for feature, is_missing in missing_features(code, target):
        message = f"this library is for {target.cpu}, but this processor lacks {feature}"
        fail_if(is_missing, Outcome.WRONG_CPU, [message])

    no_memory = [f"there is not enough memory for {image.size:,} bytes of weights"]
    made.value = code.call("calloc", Handle.TABLE + len(image.offsets), 8)
    fail_if(made.value == 0, Outcome.NO_MEMORY, no_memory)
    handle = code.pointer(made.value)
    alignment = HUGE_PAGE if image.size >= HUGE_PAGE else ALIGNMENT
    refused = code.call("posix_memalign", handle + Handle.BLOCK, alignment, image.size + ALIGNMENT)
    fail_if(refused.to(INT32) != 0, Outcome.NO_MEMORY, no_memory)
    block = handle[Handle.BLOCK]
    if alignment == HUGE_PAGE:
        code.call("madvise", block, image.size, MADV_HUGEPAGE)

    file = code.call("fopen", path, c_string(code, "rbe"))
    cause = code.call("strerror", code.pointer(code.call("__errno_location"), INT32)[0].to(INT64))
    fail_if(file == 0, Outcome.BAD_WEIGHTS, ["cannot read "], path, c_string(code, ": "), cause)
    count = code.call("fread", block, 1, image.size + 1, file)  # One more shows a longer file.
    code.call("fclose", file)
    foreign = ["these weights are damaged, or were not exported with this library: "]
    fail_if(count != image.size, Outcome.BAD_WEIGHTS, foreign, path)
    fail_if(images.differs(code, image, code.pointer(block)), Outcome.BAD_WEIGHTS, foreign, path)

    offsets = code.pointer(constant_bytes(code, np.array(image.offsets, INT64).tobytes()))
    with code.loop(0, len(image.offsets)) as number:
        handle[number + Handle.TABLE] = block + offsets[number]
    handle[Handle.THREADS] = (threads == 0).choose(_cores(code), threads).at_most(pool.MOST_THREADS)
    with code.when(code.global_words("knows_of_forks", 1).swap_if(0, 1)):
        for function in (pool.RESET, allocator.UNLOCK):
            code.call("pthread_atfork", 0, 0, code.address_of(function, 0))
    code.pointer(result)[0] = handle


def _cores(code: Code) -> Value:
    """Those that the process may run on."""
    mask, count = code.array(INT64, _CORE_MASK_WORDS), code.variable(0)
    with code.when(code.call("sched_getaffinity", 0, 8 * _CORE_MASK_WORDS, mask).to(INT32) == 0):
        with code.loop(0, _CORE_MASK_WORDS) as place:
            count.value += mask[place].intrinsic("ctpop")
    return count.value.at_least(1)
