"""A library's `run` and `release`: what `entry` and `Executable` are to Python."""

from __future__ import annotations

import itertools
import operator
from functools import reduce

import numpy as np

from partita.backends.cpu import allocator, pool
from partita.backends.cpu.abi import RUN, Context, Status
from partita.backends.cpu.code import Code, Module
from partita.backends.cpu.driver import Compiled
from partita.backends.cpu.export.api import DTYPE_CODES, Outcome, Signature, Tensor
from partita.backends.cpu.export.loading import Handle
from partita.backends.cpu.export.messages import CheckWording, Wording, constant_bytes, report
from partita.backends.cpu.values import Pointer, Value
from partita.dtypes import INT32, INT64
from partita.graph import Node
from partita.runtime.program import Program
from partita.sym import Size, show_shape

_NEVER = 2**63 - 1  # Nothing here has to be told how long a run takes.


def define(module: Module, signature: Signature, program: Program, compiled: Compiled) -> None:
    """`program` is flattened. The image holds the weights, and then the model's state."""
    with module.function(f"{signature.name}_release", 1) as code, code.when(code.arguments[0] != 0):
        output = code.pointer(code.arguments[0])
        with code.when(output[Tensor.DATA] != 0):
            code.call(allocator.RELEASE, output[Tensor.DATA])
            output[Tensor.DATA] = 0
    with module.function(f"{signature.name}_run", 4) as code:
        _Run(code, signature, program, compiled).emit()


class _Run:
    def __init__(
        self, code: Code, signature: Signature, program: Program, compiled: Compiled
    ) -> None:
        self._code, self._signature = code, signature
        self._program, self._compiled, graph = program, compiled, program.graph
        self._handle, self._inputs, self._outputs = map(code.pointer, code.arguments[:3])
        self._data, self._shapes = (code.array(INT64, len(graph.parameters)) for _ in range(2))
        self._results = code.array(INT64, len(graph.results))
        self._record = self._zeros(compiled.answers + len(compiled.symbols))

    def _zeros(self, count: int) -> Pointer:
        words = self._code.array(INT64, count)
        self._code.call("memset", words, 0, 8 * count)
        return words

    def _fail_if(self, condition: Value, outcome: Outcome, wording: Wording) -> None:
        with self._code.when(condition):
            self._fail(outcome, wording)

    def _fail(self, outcome: Outcome, wording: Wording) -> None:
        report(self._code, self._code.arguments[3], wording)
        self._code.leave(outcome)

    def emit(self) -> None:
        code, signature = self._code, self._signature
        if signature.outputs:
            self._fail_if(self._outputs.address == 0, Outcome.BAD_INPUT, ["the outputs are null"])
            code.call("memset", self._outputs, 0, 8 * Tensor.WORDS * len(signature.outputs))
        if signature.inputs:
            self._fail_if(self._inputs.address == 0, Outcome.BAD_INPUT, ["the inputs are null"])
        self._fail_if(self._handle.address == 0, Outcome.BAD_INPUT, ["the model is null"])
        sizes: dict[Size, Value] = {}
        for position, (name, node) in enumerate(signature.inputs):
            self._take(position, f'input "{name}"', node, sizes)
        self._add_hidden_inputs()
        context = self._zeros(len(Context))
        context[Context.ALLOCATE] = code.address_of(allocator.ALLOCATE, 1)
        context[Context.RELEASE] = code.address_of(allocator.RELEASE, 1)
        context[Context.LAUNCH] = code.address_of(pool.LAUNCH, 4)
        context[Context.THREADS], context[Context.BUDGET] = self._handle[Handle.THREADS], _NEVER
        table = self._handle + Handle.TABLE
        status = code.call(
            RUN, context, table, self._data, self._shapes, self._results, self._record
        )
        with code.when(status != Status.DONE):
            self._word(status)
        self._give()

    def _take(self, position: int, name: str, node: Node, sizes: dict[Size, Value]) -> None:
        """`sizes` gathers the value of each symbol."""
        tensor, bad = self._inputs + position * Tensor.WORDS, Outcome.BAD_INPUT
        dtype, rank, data = tensor[Tensor.DTYPE], tensor[Tensor.RANK], tensor[Tensor.DATA]
        wanted = f"{name} must have dtype PARTITA_{node.dtype.name.upper()}, but has "
        self._fail_if(dtype != DTYPE_CODES[node.dtype], bad, [wanted, dtype])
        wanted = f"{name} must have shape {show_shape(node.shape)}, but has "
        self._fail_if(rank != len(node.shape), bad, [wanted, "rank ", rank])
        shape = [tensor[Tensor.SHAPE + dim] for dim in range(len(node.shape))]
        listed = [part for size in shape for part in (", ", size)][1:]
        mismatch = [wanted, "(", *listed, ",)" if len(shape) == 1 else ")"]
        has_elements = self._code.word(1) != 0
        for size, actual in zip(node.shape, shape, strict=True):
            if isinstance(size, int):
                self._fail_if(actual != size, bad, mismatch)
            elif size in sizes:
                self._fail_if(
                    actual != sizes[size], bad, [*mismatch, f", and {size} = ", sizes[size]]
                )
            else:
                self._fail_if(sizes.setdefault(size, actual) < 0, bad, mismatch)
            has_elements &= actual != 0
        is_unusable = has_elements & ((data == 0) | (data % node.dtype.itemsize != 0))
        self._fail_if(is_unusable, bad, [f"the data of {name} is null or not aligned"])
        self._data[position], self._shapes[position] = data, tensor + Tensor.SHAPE

    def _add_hidden_inputs(self) -> None:
        code, calls, first = self._code, self._program.calls, len(self._signature.inputs)
        for number, array in enumerate(calls.state):
            place = Handle.TABLE + len(self._compiled.weights) + number
            self._data[first + number] = self._handle[place]
            self._shapes[first + number] = constant_bytes(
                code, np.array(array.shape, INT64).tobytes()
            )
        if calls.has_seed:
            seed = code.array(INT64, 1)
            failed = code.call("getentropy", seed, 8).to(INT32) != 0
            self._fail_if(failed, Outcome.CHECK_FAILED, ["the system gives no random seed"])
            seed[0] &= _NEVER
            self._data[first + len(calls.state)] = self._shapes[first + len(calls.state)] = seed

    def _word(self, status: Value) -> None:
        code, compiled = self._code, self._compiled
        wording = CheckWording(code, self._program.graph, compiled, self._record, self._shapes)
        for number, check in enumerate(compiled.checks, 1):
            with code.when(status == number):
                self._fail(Outcome.CHECK_FAILED, wording.of(check))
        no_memory = ["there is not enough memory for this call"]
        self._fail_if(status == Status.NO_MEMORY, Outcome.NO_MEMORY, no_memory)
        self._fail(Outcome.TOO_LARGE, ["a size in this call does not fit in 64 bits"])

    def _give(self) -> None:
        code, results = self._code, self._program.graph.results
        starts = itertools.accumulate((len(node.shape) for node in results), initial=0)
        shapes = [
            [self._record[start + dim] for dim in range(len(node.shape))]
            for node, start in zip(results, starts, strict=False)
        ]
        for number, (_, node) in enumerate(self._signature.outputs):
            tensor = self._outputs + number * Tensor.WORDS
            tensor[Tensor.DATA], tensor[Tensor.DTYPE] = (
                self._results[number],
                DTYPE_CODES[node.dtype],
            )
            tensor[Tensor.RANK] = len(node.shape)
            for dim, size in enumerate(shapes[number]):
                tensor[Tensor.SHAPE + dim] = size
        for position, number in self._program.writes:
            size = reduce(operator.mul, shapes[number], code.word(results[number].dtype.itemsize))
            code.call("memcpy", self._data[position], self._results[number], size)
            code.call(allocator.RELEASE, self._results[number])
