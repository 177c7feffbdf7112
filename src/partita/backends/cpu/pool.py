"""The process's one pool of threads, as generated code.

A job is a count of parts, and for each its function, a count of words and those words. The caller
offers each worker a range of tasks and starts on its own. Whoever is done takes tasks from the
others' ranges, so a worker that is asleep or has no core delays nobody. A caller that finds the
pool busy works alone.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from llvmlite import ir

from partita.backends.cpu.abi import Context
from partita.backends.cpu.code import Code, Module
from partita.backends.cpu.values import Pointer, Value, llvm_type
from partita.dtypes import INT32

LAUNCH, RESET = "partita_launch", "partita_forget_workers"
MOST_THREADS = 256

_TASK_CYCLES = 4000  # Handing a task to a spinning worker costs about so much.
_PART_CYCLES = 600
_TASKS_PER_THREAD = 16
_MOST_TASKS = 1 << 16
_SPINS_BEFORE_SLEEP = 1 << 15
_SPINS_BEFORE_YIELD = 1 << 10
_STACK_BYTES = 1 << 22


class _Pool(IntEnum):
    BUSY = 0
    STARTED = 1
    SEATS = 16


class _Seat(IntEnum):
    """What belongs to one thread. The caller has seat 0. Each group has its own cache lines."""

    STATE = 0
    JOB = 1
    TASKS = 2
    THREADS = 3
    NEXT = 4
    END = 5
    ASLEEP = 6
    MUTEX = 16
    CONDITION = 32
    SIZE = 48


class _State(IntEnum):
    IDLE = 0
    OFFERED = 1
    WORKING = 2


def define(module: Module) -> None:
    with module.function("partita_run_task", 4) as code:
        _run_task(code, *code.arguments)
    with module.function("partita_work", 1) as code:
        _work(code, code.arguments[0])
    with module.function("partita_worker", 1) as code:
        _worker(code, code.arguments[0])
    with module.function(LAUNCH, 4) as code:
        _launch(code, code.pointer(code.arguments[0]), *code.arguments[1:])
    with module.function(RESET, 0) as code:  # For a forked child, which has none of the workers.
        _pool(code)[_Pool.BUSY] = _pool(code)[_Pool.STARTED] = 0


def _pool(code: Code) -> Pointer:
    return code.global_words("pool", _Pool.SEATS + MOST_THREADS * _Seat.SIZE)


def _seat(code: Code, number: Value) -> Pointer:
    return _pool(code) + (number * _Seat.SIZE + _Pool.SEATS)


def _run_task(code: Code, job: Value, task: Value, tasks: Value, thread: Value) -> None:
    words, place = code.pointer(job), code.variable(1)
    with code.loop(0, words[0]):
        part = words + place.value
        code.call(part[0], part + 2, task, tasks, thread)
        place.value += part[1] + 2


def _work(code: Code, number: Value) -> None:
    own = _seat(code, number)
    job, tasks, threads = own[_Seat.JOB], own[_Seat.TASKS], own[_Seat.THREADS]
    with code.loop(0, threads) as distance, code.forever() as exhausted:
        seat = _seat(code, (number + distance) % threads)
        end = seat[_Seat.END]
        code.jump_if((seat + _Seat.NEXT).read_atomically() >= end, exhausted)
        task = (seat + _Seat.NEXT).change_atomically("add", 1)
        code.jump_if(task >= end, exhausted)
        code.call("partita_run_task", job, task, tasks, number)


@contextmanager
def _spin(code: Code) -> Iterator[tuple[object, Value]]:
    """A loop that waits, and now and then lets another thread have the core."""
    spins = code.variable(0)
    with code.forever() as done:
        yield done, spins.value
        spins.value += 1
        with code.when(spins.value % _SPINS_BEFORE_YIELD == 0):
            code.call("sched_yield")
        if code.target.is_x86:
            code.call_typed("llvm.x86.sse2.pause", ir.VoidType(), [])
        else:
            code.call_typed("llvm.aarch64.isb", ir.VoidType(), [llvm_type(INT32)(15)])


def _worker(code: Code, number: Value) -> None:
    seat = _seat(code, number)
    state, asleep = seat + _Seat.STATE, seat + _Seat.ASLEEP
    with code.forever():
        with _spin(code) as (woken, spins):
            code.jump_if(state.read_atomically() == _State.OFFERED, woken)
            with code.when(spins >= _SPINS_BEFORE_SLEEP):
                # The caller sets the state and then reads this flag, so one of us sees the other.
                code.call("pthread_mutex_lock", seat + _Seat.MUTEX)
                asleep.change_atomically("xchg", 1)
                with code.when(state.read_atomically() != _State.OFFERED):
                    code.call("pthread_cond_wait", seat + _Seat.CONDITION, seat + _Seat.MUTEX)
                asleep.change_atomically("xchg", 0)
                code.call("pthread_mutex_unlock", seat + _Seat.MUTEX)
                code.jump(woken)
        with code.when(state.swap_if(_State.OFFERED, _State.WORKING)):
            code.call("partita_work", number)
            state.change_atomically("xchg", _State.IDLE)


def _start_workers(code: Code, threads: Value) -> Value:
    """How many threads there are, the caller included, which is fewer if the system refuses."""
    pool = _pool(code)
    settings = code.array(threads.dtype, 16)
    handle = code.array(threads.dtype, 1)
    with code.forever() as enough:
        number = pool[_Pool.STARTED] + 1
        code.jump_if(number >= threads, enough)
        seat = _seat(code, number)
        seat[_Seat.STATE], seat[_Seat.ASLEEP] = _State.IDLE, 0
        code.call("pthread_mutex_init", seat + _Seat.MUTEX, 0)
        code.call("pthread_cond_init", seat + _Seat.CONDITION, 0)
        code.call("pthread_attr_init", settings)
        code.call("pthread_attr_setstacksize", settings, _STACK_BYTES)
        error = code.call(
            "pthread_create", handle, settings, code.address_of("partita_worker", 1), number
        )
        code.call("pthread_attr_destroy", settings)
        code.jump_if(error.to(INT32) != 0, enough)
        pool[_Pool.STARTED] = number
    return threads.at_most(pool[_Pool.STARTED] + 1)


def _launch(code: Code, context: Pointer, job: Value, cycles: Value, units: Value) -> None:
    context[Context.CYCLES] += cycles + 100
    with code.when(context[Context.CYCLES] > context[Context.BUDGET]):
        code.call(context[Context.ON_BUDGET], context)
    with code.when(cycles < 2 * _TASK_CYCLES):
        code.leave(code.call("partita_run_task", job, 0, 1, 0))
    # Several parts go through memory together, so they get small tasks even on one thread.
    parts, wanted = code.pointer(job)[0], context[Context.THREADS].at_most(MOST_THREADS)
    most = (parts > 1).choose(_MOST_TASKS, (wanted > 1).choose(wanted * _TASKS_PER_THREAD, 1))
    tasks = (cycles // (_TASK_CYCLES + _PART_CYCLES * parts)).at_most(units).at_most(most)
    tasks = (tasks > wanted).choose(tasks - tasks % wanted, tasks.at_least(1))
    busy = _pool(code) + _Pool.BUSY
    with code.when((wanted > 1) & (tasks > 1)), code.when(busy.swap_if(0, 1)):
        _share(code, job, tasks, _start_workers(code, wanted.at_most(tasks)))
        busy.change_atomically("xchg", 0)
        code.leave()
    with code.loop(0, tasks) as task:
        code.call("partita_run_task", job, task, tasks, 0)


def _share(code: Code, job: Value, tasks: Value, threads: Value) -> None:
    with code.loop(0, threads) as number:
        seat = _seat(code, number)
        seat[_Seat.JOB], seat[_Seat.TASKS], seat[_Seat.THREADS] = job, tasks, threads
        seat[_Seat.NEXT] = tasks * number // threads
        seat[_Seat.END] = tasks * (number + 1) // threads
    with code.loop(1, threads) as number:
        seat = _seat(code, number)
        (seat + _Seat.STATE).change_atomically("xchg", _State.OFFERED)
        with code.when((seat + _Seat.ASLEEP).read_atomically() != 0):
            code.call("pthread_mutex_lock", seat + _Seat.MUTEX)
            code.call("pthread_mutex_unlock", seat + _Seat.MUTEX)
            code.call("pthread_cond_signal", seat + _Seat.CONDITION)
    code.call("partita_work", 0)
    with code.loop(1, threads) as number:
        state = _seat(code, number) + _Seat.STATE
        with _spin(code) as (finished, _):
            seen = state.read_atomically()
            code.jump_if(seen == _State.IDLE, finished)
            with code.when(seen == _State.OFFERED):
                state.swap_if(_State.OFFERED, _State.IDLE)
