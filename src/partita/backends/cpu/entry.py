"""The one function through which Python calls every compiled program, by the fast-call convention.

It takes only exact, dense NumPy arrays. Unusual arguments and the wording of errors are Python's.
Its `self` is an array of words that describes the program: see `Table`.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from partita.backends.cpu import pool
from partita.backends.cpu.abi import Context, Status
from partita.backends.cpu.code import Code, Module
from partita.backends.cpu.values import Pointer, Value
from partita.dtypes import INT32

ENTRY, ON_BUDGET, TIMED_LAUNCH = "partita_entry", "partita_on_budget", "partita_timed_launch"
FIRST_BUDGET = 20_000
"""Cycles after which a call lets go of the GIL."""

_LATER_BUDGET = 400_000_000  # Cycles between looks at signals.
_DENSE_AND_ALIGNED = 0x1 | 0x100  # NPY_ARRAY_C_CONTIGUOUS, NPY_ARRAY_ALIGNED
_WRITEABLE = 0x400

IMPORTS = (
    "PyCapsule_GetContext", "PyCapsule_GetPointer", "PyCapsule_New", "PyCapsule_SetContext",
    "PyErr_CheckSignals", "PyEval_RestoreThread",
    "PyEval_SaveThread", "PyTuple_New", "PyTuple_SetItem", "Py_DecRef", "Py_IncRef",
)  # fmt: skip
NUMPY_IMPORTS = {"PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}
"""With their places in NumPy's table of C functions, which its ABI fixes."""


class Table(IntEnum):
    RUN = 0
    WEIGHTS = 1
    INPUTS = 2
    OUTPUTS = 3
    RECORD_WORDS = 4
    REPORTS = 5
    """If set, the last argument is an array that gets the status and the record, and the outputs
    always come as a tuple."""
    ARRAY_TYPE = 6
    REFUSAL = 7
    """The object that a call gives when it cannot finish."""
    CONTEXT = 8
    TYPES = CONTEXT + len(Context)
    """A dtype and a rank for each input, and then for each output."""


class _Array(IntEnum):
    """The words of a PyArrayObject, from the last one of its PyObject header."""

    TYPE = 0
    DATA = 1
    RANK = 2
    SHAPE = 3
    DTYPE = 6
    FLAGS = 7


def define(module: Module) -> None:
    with module.function("partita_drop_capsule", 1) as code:
        block = code.call("PyCapsule_GetPointer", code.arguments[0], 0)
        code.call(code.call("PyCapsule_GetContext", code.arguments[0]), block)
    with module.function(ON_BUDGET, 1) as code:
        _on_budget(code, code.pointer(code.arguments[0]))
    with module.function(TIMED_LAUNCH, 4) as code:
        _timed_launch(code, code.pointer(code.arguments[0]))
    with module.function(ENTRY, 3) as code:
        _Entry(code).emit()


def _on_budget(code: Code, context: Pointer) -> None:
    with code.when(context[Context.HOST] != 0):
        code.call("PyEval_RestoreThread", context[Context.HOST])
        with code.when(context[Context.STOP] == 0):
            context[Context.STOP] = code.call("PyErr_CheckSignals").to(INT32).to(context.dtype)
    context[Context.HOST] = code.call("PyEval_SaveThread")
    context[Context.BUDGET] = context[Context.CYCLES] + _LATER_BUDGET


def _timed_launch(code: Code, context: Pointer) -> None:
    def now() -> Value:
        moment = code.array(context.dtype, 2)
        code.call("clock_gettime", time.CLOCK_MONOTONIC, moment)
        return moment[0] * 10**9 + moment[1]

    start = now()
    code.call(pool.LAUNCH, *code.arguments)
    code.pointer(context[Context.TIMES])[context[Context.KERNEL]] += now() - start


def _fields(code: Code, array: Value) -> Pointer:
    return code.pointer(array + (object.__basicsize__ - 8))


class _Entry:
    def __init__(self, code: Code) -> None:
        self._code, self._arguments = code, code.pointer(code.arguments[1])
        self._table = code.pointer(_fields(code, code.arguments[0])[_Array.DATA])
        self._context = code.array(self._table.dtype, len(Context))

    def emit(self) -> None:
        code, table, context = self._code, self._table, self._context
        count, reports = table[Table.INPUTS], table[Table.REPORTS]
        self._refuse_if(code.arguments[2] != count + reports)
        inputs = code.words(count)
        shapes = code.words(count)
        outputs = code.words(table[Table.OUTPUTS])
        own_report = code.variable(code.words(table[Table.RECORD_WORDS] + 1).address)
        with code.when(reports != 0):
            own_report.value = _fields(code, self._arguments[count])[_Array.DATA]
        report = code.pointer(own_report.value)
        report[0] = Status.MISMATCH
        with code.loop(0, count) as number:
            array = _fields(code, self._arguments[number])
            wanted = table + (2 * number + Table.TYPES)
            self._refuse_if(array[_Array.TYPE] != table[Table.ARRAY_TYPE])
            self._refuse_if(
                (array[_Array.DTYPE] != wanted[0])
                | (array[_Array.RANK].to(INT32) != wanted[1].to(INT32))
                | (array[_Array.FLAGS] & _DENSE_AND_ALIGNED != _DENSE_AND_ALIGNED)
            )
            inputs[number], shapes[number] = array[_Array.DATA], array[_Array.SHAPE]
        for word in Context:
            context[word] = table[Table.CONTEXT + word]
        status = code.call(
            table[Table.RUN], context, table[Table.WEIGHTS], inputs, shapes, outputs, report + 1
        )
        with code.when(context[Context.HOST] != 0):
            code.call("PyEval_RestoreThread", context[Context.HOST])
        report[0] = status
        with code.when(context[Context.STOP] != 0):  # A signal's handler has raised.
            with code.when(status == Status.DONE):
                self._release_from(outputs, code.word(0))
            code.leave(0)
        self._refuse_if(status != Status.DONE)
        self._give(outputs, report + 1)

    def _refuse_if(self, condition: Value) -> None:
        with self._code.when(condition):
            self._code.call("Py_IncRef", self._table[Table.REFUSAL])
            self._code.leave(self._table[Table.REFUSAL])

    def _release_from(self, outputs: Pointer, first: Value) -> None:
        with self._code.loop(first, self._table[Table.OUTPUTS]) as number:
            self._code.call(self._context[Context.RELEASE], outputs[number])

    def _give(self, outputs: Pointer, sizes: Pointer) -> None:
        code, table = self._code, self._table
        count, results, place = table[Table.OUTPUTS], code.variable(0), code.variable(0)
        is_bare = (count == 1) & (table[Table.REPORTS] == 0)

        @contextmanager
        def failing_if(made: Value, unowned: Value) -> Iterator[None]:
            with code.when(made == 0):
                yield
                self._release_from(outputs, unowned)
                code.call("Py_DecRef", results.value)
                code.leave(0)

        with code.when(~is_bare):
            results.value = code.call("PyTuple_New", count)
            with failing_if(results.value, code.word(0)):
                pass
        with code.loop(0, count) as number:
            kind = table + (2 * (table[Table.INPUTS] + number) + Table.TYPES)
            owner = code.call(
                "PyCapsule_New", outputs[number], 0, code.address_of("partita_drop_capsule", 1)
            )
            with failing_if(owner, number):
                pass
            code.call("PyCapsule_SetContext", owner, self._context[Context.RELEASE])
            code.call("Py_IncRef", kind[0])  # The array takes over one reference.
            shape = sizes + place.value
            array = code.call(
                "PyArray_NewFromDescr", table[Table.ARRAY_TYPE], kind[0], kind[1], shape, 0,
                outputs[number], _DENSE_AND_ALIGNED | _WRITEABLE, 0,
            )  # fmt: skip
            with failing_if(array, number + 1):
                code.call("Py_DecRef", owner)
            code.call("PyArray_SetBaseObject", array, owner)
            with code.when(is_bare):
                code.leave(array)
            code.call("PyTuple_SetItem", results.value, number, array)
            place.value += kind[1]
        code.leave(results.value)
