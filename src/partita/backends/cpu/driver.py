"""The one function that runs a whole plan: checks, sizes, memory and launches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from partita import sym
from partita.backends.cpu import machine, tasks, weights
from partita.backends.cpu.abi import RUN, Context, Status
from partita.backends.cpu.code import Code, Module
from partita.backends.cpu.jobs import Job, job_for
from partita.backends.cpu.pool import MOST_THREADS
from partita.backends.cpu.sizes import CheckedSizes
from partita.backends.cpu.target import Target
from partita.backends.cpu.values import Value
from partita.backends.cpu.weights import Packing, Recipe, Weights
from partita.dtypes import BOOL, INT64, Array
from partita.graph import Check
from partita.lower import plan as steps
from partita.lower.plan import ALIGNMENT, Address, Body, Buffer, Plan, Step, all_steps, cell_bytes
from partita.sym import Size, Symbol

_CYCLES_PER_ITERATION = 100  # So that even a loop that launches nothing can be stopped.


@dataclass(frozen=True)
class Compiled:
    """A program as machine code, with what it takes to call it and to read its record."""

    objects: tuple[bytes, ...]
    weights: Sequence[Array]
    checks: tuple[Check, ...]
    symbols: tuple[Symbol, ...]
    answers: int
    """The words of the record that come before the symbols."""


def compile_plan(plan: Plan, target: Target, precision: str = "float32") -> Compiled:
    module = Module(target)
    with module.function(RUN, 6) as code:
        driver = _Driver(code, plan, Weights(target, precision))
        driver.emit()
    objects = machine.object_code(module.ir, target, optimise=False), *driver.objects
    arrays = weights.arrays(driver.weights.recipes)
    return Compiled(
        objects, arrays, tuple(driver.checks), tuple(driver.symbols), len(driver.answers)
    )


class _Driver:
    def __init__(self, code: Code, plan: Plan, table: Weights) -> None:
        self._code, self._plan, graph = code, plan, plan.graph
        self._context, self._table, self._inputs, self._shapes, self._outputs, self._record = map(
            code.pointer, code.arguments
        )
        self.answers = [*(size for node in graph.results for size in node.shape), *graph.sizes]
        self.weights = table
        self._jobs = {
            k: [job_for(body, table, code.target) for body in k.bodies] for k in plan.kernels
        }
        jobs = [job for own in self._jobs.values() for job in own]
        routines = {call.routine.name: call.routine for job in jobs for call in job.calls}
        self.objects = dict.fromkeys(o for routine in routines.values() for o in routine.objects)
        self._workspace = Buffer("owned", BOOL, max((job.workspace for job in jobs), default=0))
        self.checks: list[Check] = []
        self._kernels = {kernel: number for number, kernel in enumerate(plan.kernels)}
        self.symbols: dict[Symbol, int] = {}
        self._sizes = CheckedSizes(
            code, lambda symbol: self._record[self._place(symbol)], self._overflow_if
        )
        self._status, self._end, self._overflowed = code.variable(0), code.label(), code.label()
        owned = dict.fromkeys(
            step.target if isinstance(step, steps.Move) else _allocated(step)
            for step in all_steps(plan.steps)
            if isinstance(step, steps.Allocate | steps.Reserve | steps.Move)
        )
        self._holders = {buffer: number for number, buffer in enumerate([*owned, self._workspace])}
        self._held = code.array(INT64, len(self._holders))  # Addresses, or 0 until allocated.
        self._job = code.array(INT64, max((job.words for job in jobs), default=0))

    def emit(self) -> None:
        code, plan = self._code, self._plan
        with code.loop(0, len(self._holders)) as number:
            self._held[number] = 0
        self._bind_inputs()
        if self._workspace.size != 0:
            self._threads = self._context[Context.THREADS].at_most(MOST_THREADS)
            self._allocate(self._workspace, self._threads * self._sizes.size(self._workspace.size))
        self._steps(plan.steps)
        for place, size in enumerate(self.answers):
            self._record[place] = self._sizes.size(size)
        for node in plan.graph.results:  # Even an empty array has strides, which must fit.
            if len(node.shape) > 1:
                factors = (sym.maximum(size, 1) for size in node.shape)
                self._sizes.size(sym.product(factors) * node.dtype.itemsize)
        for place, buffer in enumerate(plan.results):
            self._outputs[place] = self._take(buffer)
        code.jump(self._end)
        code.place(self._overflowed)
        self._status.value = (self._status.value > 0).choose(self._status.value, Status.OVERFLOW)
        code.place(self._end)
        with code.loop(0, len(self._holders)) as number, code.when(self._held[number] != 0):
            code.call(self._context[Context.RELEASE], self._held[number])
        code.leave(self._status.value)

    def _place(self, symbol: Symbol) -> int:
        return len(self.answers) + self.symbols.setdefault(symbol, len(self.symbols))

    def _set(self, symbol: Symbol, value: Value) -> None:
        self._record[self._place(symbol)] = value
        for scope in self._sizes.known.maps if symbol in self._sizes.known else ():
            for key in [k for k in scope if isinstance(k, sym.Symbolic) and symbol in k.variables]:
                del scope[key]

    def _fail_if(self, condition: Value, status: int) -> None:
        self._status.value = status
        self._code.jump_if(condition, self._end)
        self._status.value = Status.DONE

    def _overflow_if(self, condition: Value) -> None:
        self._code.jump_if(condition, self._overflowed)

    def _bind_inputs(self) -> None:
        for number, parameter in enumerate(self._plan.graph.parameters):
            shape = self._code.pointer(self._shapes[number])
            for dim, size in enumerate(parameter.shape):
                if isinstance(size, Symbol) and size not in self.symbols:
                    self._set(size, shape[dim])
                    self._fail_if(shape[dim] < 0, Status.MISMATCH)
                else:
                    self._fail_if(shape[dim] != self._sizes.size(size), Status.MISMATCH)

    def _steps(self, body: Sequence[Step]) -> None:
        code, size = self._code, self._sizes.size
        for step in body:
            match step:
                case Check(condition):
                    self.checks.append(step)
                    self._status.value = len(self.checks)  # Also if its arithmetic overflows.
                    self._fail_if(~size(condition), len(self.checks))
                case steps.Kernel(bodies):
                    for magnitude in step.magnitudes:
                        size(magnitude)  # For its test of overflow.
                    self._context[Context.KERNEL] = self._kernels[step]
                    self._launch_first(bodies, self._jobs[step])
                case steps.Allocate(buffer):
                    self._allocate(buffer, size(buffer.bytes))
                case steps.Reserve():
                    self._reserve(step)
                case steps.Release(buffer):
                    address = self._take(buffer)
                    with code.when(address != 0):  # Its memory may have moved on.
                        code.call(self._context[Context.RELEASE], address)
                case steps.Move(target, source):
                    self._held[self._holders[target]] = self._take(source)
                case steps.Bind(symbol, address):
                    self._set(symbol, code.pointer(self._address(address))[0])
                case steps.Assign(pairs):
                    for (symbol, _), value in zip(
                        pairs, [size(new) for _, new in pairs], strict=True
                    ):
                        self._set(symbol, value)
                case steps.Repeat():
                    self._repeat(step)
                case steps.Choose(condition, if_true, if_false):
                    with code.either(size(condition)) as arms:
                        for arm, inner in zip(arms, (if_true, if_false), strict=True):
                            with arm, self._sizes.scope():
                                self._steps(inner)

    def _repeat(self, step: steps.Repeat) -> None:
        code, done = self._code, self._code.label()
        with code.loop(0, self._sizes.size(step.count)) as index, self._sizes.scope():
            self._set(step.index, index)
            self._steps(step.body)
            self._job[0] = 0
            code.call(
                self._context[Context.LAUNCH], self._context, self._job, _CYCLES_PER_ITERATION, 1
            )
            self._fail_if(self._context[Context.STOP] != 0, Status.STOPPED)
            code.jump_if(self._sizes.size(step.stop) != 0, done)
        code.place(done)

    def _allocate(self, buffer: Buffer, size: Value) -> Value:
        address = self._code.call(self._context[Context.ALLOCATE], size)
        self._held[self._holders[buffer]] = address
        self._fail_if(address == 0, Status.NO_MEMORY)
        return address

    def _reserve(self, step: steps.Reserve) -> None:
        sizes = [(cell_bytes(cell) // ALIGNMENT + 1) * ALIGNMENT for cell in step.cells]
        start = self._allocate(step.arena, self._sizes.size(sym.total(sizes)))
        for cell, size in zip(step.cells, sizes, strict=True):
            self._sizes.known.update(dict.fromkeys(cell, start))
            start += self._sizes.size(size)

    def _take(self, buffer: Buffer) -> Value:
        address = self._held[self._holders[buffer]]
        self._held[self._holders[buffer]] = 0
        return address

    def _address(self, address: Address) -> Value:
        buffer = address.buffer
        if buffer.kind == "constant":
            start = self._table[self.weights.number(buffer)]
        elif buffer.kind == "input":
            start = self._inputs[self._plan.inputs.index(buffer)]
        else:
            start = (
                self._sizes.known[buffer]
                if buffer.kind == "scratch"
                else self._held[self._holders[buffer]]
            )
        offset = address.offset * buffer.dtype.itemsize
        return start if offset == 0 else start + self._sizes.size(offset)

    def _launch_first(self, bodies: Sequence[Body], jobs: Sequence[Job]) -> None:
        if len(bodies) == 1:
            self._launch(jobs[0])
            return
        with self._code.either(self._sizes.size(bodies[0].condition)) as (first, others):
            with first, self._sizes.scope():
                self._launch(jobs[0])
            with others, self._sizes.scope():
                self._launch_first(bodies[1:], jobs[1:])

    def _launch(self, job: Job) -> None:
        code, size, taken = self._code, self._sizes.size, 0
        words: list[Value | int] = [len(job.calls)]
        for call in job.calls:
            own = list(map(self._word, call.words))
            if share := call.routine.workspace:
                own.append(self._held[self._holders[self._workspace]] + self._threads * taken)
                with code.loop(0, self._threads) as thread:
                    code.pointer(own[-1] + thread * share)[0] = tasks.NOTHING_KEPT
                taken += share
            words += [code.address_of(call.routine.name, tasks.WORDS), len(own), *own]
        for place, word in enumerate(words):
            self._job[place] = word
        launch = self._context[Context.LAUNCH]
        code.call(launch, self._context, self._job, size(job.cycles), size(job.units))

    def _word(self, word: Address | Recipe | Size) -> Value:
        if isinstance(word, Buffer | Packing):
            return self._table[self.weights.number(word)]
        return self._address(word) if isinstance(word, Address) else self._sizes.size(word)


def _allocated(step: steps.Allocate | steps.Reserve) -> Buffer:
    return step.buffer if isinstance(step, steps.Allocate) else step.arena
