"""Errors in a library, worded as in Python."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from llvmlite import ir

from partita.backends.cpu.code import WORD, Code
from partita.backends.cpu.driver import Compiled
from partita.backends.cpu.export.api import MESSAGE_BYTES
from partita.backends.cpu.sizes import Sizes
from partita.backends.cpu.values import Pointer, Value
from partita.dtypes import INT64
from partita.graph import Check, CheckFailed, Graph, map_sizes
from partita.runtime.inputs import worded
from partita.sym import Symbol, Symbolic

Wording = Sequence[str | Value]
"""Text, and numbers that are known only at run time."""

_HOLE = hashlib.sha256(b"a number goes here").hexdigest()


def constant_bytes(code: Code, contents: bytes) -> Value:
    """The address of read-only memory that holds `contents`."""
    module, type = code.module.ir, ir.ArrayType(ir.IntType(8), len(contents))
    variable = ir.GlobalVariable(module, type, module.get_unique_name("constant"))
    variable.linkage, variable.global_constant, variable.align = "private", True, 8
    variable.initializer = ir.Constant(type, bytearray(contents))
    return Value(code, code.builder.ptrtoint(variable, WORD), INT64)


def c_string(code: Code, text: str) -> Value:
    return constant_bytes(code, text.replace("\0", "\\0").encode(errors="backslashreplace") + b"\0")


def report(code: Code, error: Value, wording: Wording, *strings: Value) -> None:
    """Writes a message, followed by `strings`, to a `partita_error` that may be null."""
    form = "".join(p.replace("%", "%%") if isinstance(p, str) else "%lld" for p in wording)
    numbers = [part for part in wording if isinstance(part, Value)]
    words = error, code.word(MESSAGE_BYTES), c_string(code, form + "%s" * len(strings))
    snprintf = code.module.declare("snprintf", ir.FunctionType(WORD, [WORD] * 3, var_arg=True))
    with code.when(error != 0):
        code.builder.call(snprintf, [word.ir for word in (*words, *numbers, *strings)])


class CheckWording:
    """Lets Python word a failed check, with a hole wherever a run's number belongs."""

    def __init__(
        self, code: Code, graph: Graph, compiled: Compiled, record: Pointer, shapes: Pointer
    ) -> None:
        self._code, self._graph, self._record, self._shapes = code, graph, record, shapes
        self._places = {s: compiled.answers + n for n, s in enumerate(compiled.symbols)}

    def of(self, check: Check) -> Wording:
        code, sizes, numbers = self._code, Sizes(self._code), list[Any]()

        def hole(number: Any) -> Symbol:
            numbers.append(number)
            return Symbol(f"{_HOLE}{len(numbers) - 1}{_HOLE}", 0, True)

        def filled(text: str) -> Value:
            if not isinstance(number := numbers[int(text)], Symbolic):
                position, dim = number
                return code.pointer(self._shapes[position])[dim]
            sizes.known.update({v: self._record[self._places[v]] for v in number.variables})  # type: ignore[index]
            return sizes.size(number).to(INT64)  # type: ignore[arg-type]

        arrays: Any = [
            SimpleNamespace(shape=tuple(hole((position, dim)) for dim in range(len(node.shape))))
            for position, node in enumerate(self._graph.parameters)
        ]
        message = map_sizes(
            check.message,
            lambda size: hole(size) if size.variables <= self._places.keys() else size,
        )
        error = worded(CheckFailed(replace(check, message=message), {}), self._graph, arrays)
        return [filled(part) if n % 2 else part for n, part in enumerate(str(error).split(_HOLE))]
