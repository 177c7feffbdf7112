"""The memory of calls. Large blocks are kept for reuse, as fresh pages cost a fault each."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from partita.backends.cpu.code import Code, Module
from partita.backends.cpu.values import Pointer, Value
from partita.lower.plan import ALIGNMENT

ALLOCATE, RELEASE, UNLOCK = "partita_allocate", "partita_release", "partita_unlock_memory"

_LARGE = 1 << 16
HUGE_PAGE = 1 << 21
_MOST_BYTES = 1 << 47  # No address space is larger.
_SPARE_BYTES = 1 << 24  # Kept beyond the most that was ever in use at once.
_MOST_KEPT = 64
_PATIENCE = 4096  # Large allocations that may pass a kept block over before it is freed.
MADV_HUGEPAGE = 14

# The words before each block's first byte.
_RELEASED_AT, _START, _CAPACITY = -3, -2, -1
_HEADER_BYTES = 24


class _State(IntEnum):
    LOCK = 0
    IN_USE = 1
    PEAK = 2
    KEPT_BYTES = 3
    KEPT = 4
    CLOCK = 5  # Counts large allocations.
    BLOCKS = 6  # The kept blocks, oldest first.


def define(module: Module) -> None:
    with module.function(ALLOCATE, 1) as code:
        _allocate(code, code.arguments[0])
    with module.function(RELEASE, 1) as code:
        _release(code, code.pointer(code.arguments[0]))
    with module.function(UNLOCK, 0) as code:  # For a forked child, whose other threads are gone.
        state = _state(code)
        with code.when(state[_State.LOCK] != 0):
            for word in (_State.LOCK, _State.KEPT, _State.KEPT_BYTES):
                state[word] = 0


def _state(code: Code) -> Pointer:
    return code.global_words("memory", _State.BLOCKS + _MOST_KEPT)


@contextmanager
def _locked(code: Code) -> Iterator[Pointer]:
    state = _state(code)
    with code.forever() as acquired:
        code.jump_if((state + _State.LOCK).swap_if(0, 1), acquired)
        code.call("sched_yield")
    yield state
    (state + _State.LOCK).change_atomically("xchg", 0)


def _fresh(code: Code, capacity: Value, alignment: Value | int) -> Value:
    start = code.call("malloc", capacity + alignment + _HEADER_BYTES)
    block = (start + _HEADER_BYTES + (alignment - 1)) & -alignment
    with code.when(start != 0):
        code.pointer(block)[_START], code.pointer(block)[_CAPACITY] = start, capacity
    return (start != 0).choose(block, 0)


def _allocate(code: Code, size: Value) -> None:
    with code.when((size < 0) | (size > _MOST_BYTES)):
        code.leave(0)
    with code.when(size < _LARGE):
        code.leave(_fresh(code, size, ALIGNMENT))
    capacity, found = (size + (size >> 4)) & -4096, code.variable(0)  # Room for a little growth.
    with _locked(code) as state:
        best, least = code.variable(-1), code.variable(2 * size)
        with code.loop(0, state[_State.KEPT]) as number:
            own = code.pointer(state[number + _State.BLOCKS])[_CAPACITY]
            with code.when((own >= size) & (own <= least.value)):
                best.value, least.value = number, own
        with code.when(best.value >= 0):
            found.value = _remove(code, state, best.value)
        state[_State.IN_USE] += (best.value >= 0).choose(least.value, capacity)
        limit = state[_State.PEAK].at_least(state[_State.IN_USE]) + _SPARE_BYTES
        state[_State.CLOCK] += 1
        with code.forever() as done:
            code.jump_if(state[_State.KEPT] == 0, done)
            age = state[_State.CLOCK] - code.pointer(state[_State.BLOCKS])[_RELEASED_AT]
            fits = state[_State.IN_USE] + state[_State.KEPT_BYTES] <= limit
            code.jump_if(fits & (age < _PATIENCE), done)
            _drop_oldest(code, state)
    with code.when(found.value == 0):
        is_huge = capacity >= HUGE_PAGE
        alignment = is_huge.choose(HUGE_PAGE, ALIGNMENT)
        found.value = _fresh(code, capacity, alignment)
        with code.when(found.value == 0):  # The kept blocks may be what stands in the way.
            with _locked(code) as state, code.loop(0, state[_State.KEPT]):
                _drop_oldest(code, state)
            found.value = _fresh(code, capacity, alignment)
        if "linux" in code.target.triple:
            with code.when(is_huge & (found.value != 0)):
                code.call("madvise", found.value, capacity, MADV_HUGEPAGE)
        with _locked(code) as state:
            state[_State.IN_USE] -= (found.value == 0).choose(capacity, 0)
            state[_State.PEAK] = state[_State.PEAK].at_least(state[_State.IN_USE])
    code.leave(found.value)


def _remove(code: Code, state: Pointer, number: Value) -> Value:
    blocks = state + _State.BLOCKS
    block = blocks[number]
    state[_State.KEPT] -= 1
    with code.loop(number, state[_State.KEPT]) as later:
        blocks[later] = blocks[later + 1]
    state[_State.KEPT_BYTES] -= code.pointer(block)[_CAPACITY]
    return block


def _drop_oldest(code: Code, state: Pointer) -> None:
    code.call("free", code.pointer(_remove(code, state, code.word(0)))[_START])


def _release(code: Code, block: Pointer) -> None:
    capacity = block[_CAPACITY]
    with code.when(capacity < _LARGE):
        code.call("free", block[_START])
        code.leave()
    with _locked(code) as state:
        with code.when(state[_State.KEPT] == _MOST_KEPT):
            _drop_oldest(code, state)
        block[_RELEASED_AT] = state[_State.CLOCK]
        state[state[_State.KEPT] + _State.BLOCKS] = block
        state[_State.KEPT] += 1
        state[_State.KEPT_BYTES] += capacity
        state[_State.IN_USE] -= capacity
