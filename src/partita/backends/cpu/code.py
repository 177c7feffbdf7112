"""Functions of generated code, with their loops, conditions and variables.

Every function takes and gives 64-bit words, which is also how C passes pointers.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

from llvmlite import ir

from partita.backends.cpu.target import Target
from partita.backends.cpu.values import POINTER, Operand, Pointer, Value, llvm_type
from partita.dtypes import INT64, DType, is_float

WORD = llvm_type(INT64)
CACHE_LINE = 64


@cache
def _signature(words: int) -> Any:
    return ir.FunctionType(WORD, [WORD] * words)


class Module:
    def __init__(self, target: Target) -> None:
        self.target, self.ir = target, ir.Module()

    @property
    def defined(self) -> list[str]:
        return [function.name for function in self.ir.functions if function.blocks]

    def declare(self, name: str, type: Any) -> Any:
        return self.ir.globals.get(name) or ir.Function(self.ir, type, name)

    @contextmanager
    def function(self, name: str, words: int) -> Iterator[Code]:
        """Defines a function, which gives 0 if it runs to its end."""
        function = self.declare(name, _signature(words))
        function.attributes.add("nounwind")
        code = Code(self, function)
        yield code
        code.finish()

    def global_words(self, name: str, count: int) -> Any:
        """Words that start as 0 and are private to this module."""
        if name not in self.ir.globals:
            variable = ir.GlobalVariable(self.ir, ir.ArrayType(WORD, count), name)
            variable.linkage, variable.align = "internal", CACHE_LINE
            variable.initializer = ir.Constant(variable.value_type, None)
            variable.type = POINTER
        return self.ir.globals[name]


class Variable:
    def __init__(self, code: Code, first: Value) -> None:
        self._code, self._like, self._slot = code, first, code.slot(first.ir.type)
        self.value = first

    @property
    def value(self) -> Value:
        return self._like.like(self._code.builder.load(self._slot, typ=self._like.ir.type))

    @value.setter
    def value(self, new: Operand) -> None:
        self._code.builder.store(self._like.matched(new)[1].ir, self._slot)


class Code:
    """Appends instructions to one function."""

    def __init__(self, module: Module, function: Any) -> None:
        self.module, self.target = module, module.target
        self._entry = ir.IRBuilder(function.append_basic_block())
        self._start = function.append_basic_block()
        self.builder = ir.IRBuilder(self._start)
        self.arguments = [Value(self, argument, INT64) for argument in function.args]

    def finish(self) -> None:
        self._entry.branch(self._start)
        self.builder.ret(WORD(0))

    def constant(self, number: Any, dtype: DType = INT64, lanes: int = 1) -> Value:
        return Value(self, _constant(_exact(number, dtype), dtype, lanes), dtype, lanes)

    def lane_numbers(self, lanes: int, dtype: DType = INT64) -> Value:
        return Value(self, ir.Constant(llvm_type(dtype, lanes), list(range(lanes))), dtype, lanes)

    def word(self, value: Value | Pointer | int) -> Value:
        if isinstance(value, Pointer):
            return value.address
        return value if isinstance(value, Value) else self.constant(value)

    def pointer(self, address: Value, dtype: DType = INT64) -> Pointer:
        return Pointer(self, self.builder.inttoptr(address.ir, POINTER), dtype)

    def slot(self, type: Any, count: int | None = None) -> Any:
        slot = self._entry.alloca(type, count and WORD(count))
        slot.type = POINTER
        return slot

    def variable(self, first: Value | int) -> Variable:
        return Variable(self, self.word(first))

    def array(self, dtype: DType, count: int) -> Pointer:
        """Memory on the stack, aligned to a cache line."""
        slot = self.slot(llvm_type(dtype), max(count, 1))
        slot.align = CACHE_LINE
        return Pointer(self, slot, dtype)

    def words(self, count: Value) -> Pointer:
        """As `array`, for a small count that is only known at run time."""
        slot = self.builder.alloca(WORD, count.ir)
        slot.type = POINTER
        return Pointer(self, slot, INT64)

    def global_words(self, name: str, count: int) -> Pointer:
        return Pointer(self, self.module.global_words(name, count), INT64)

    def call_typed(self, name: str, result: Any, operands: Sequence[Any]) -> Any:
        function = self.module.ir.globals.get(name) or self.module.declare(
            name, ir.FunctionType(result, [operand.type for operand in operands])
        )
        return self.builder.call(function, operands)

    def call(self, function: str | Value, *words: Value | Pointer | int) -> Value:
        """Calls a function by its name or its address."""
        if isinstance(function, str):
            callee = self.module.declare(function, _signature(len(words)))
        else:
            callee = self.builder.inttoptr(function.ir, _signature(len(words)).as_pointer())
        return Value(self, self.builder.call(callee, [self.word(w).ir for w in words]), INT64)

    def address_of(self, function: str, words: int) -> Value:
        return Value(
            self,
            self.builder.ptrtoint(self.module.declare(function, _signature(words)), WORD),
            INT64,
        )

    def leave(self, result: Value | int = 0) -> None:
        self.builder.ret(self.word(result).ir)
        self.builder.position_at_end(self.builder.append_basic_block())

    def label(self) -> Any:
        return self.builder.append_basic_block()

    def place(self, label: Any) -> None:
        """Carry on at `label`."""
        self.builder.branch(label)
        self.builder.position_at_end(label)

    def jump_if(self, condition: Value, label: Any) -> None:
        onward = self.label()
        self.builder.cbranch(condition.ir, label, onward)
        self.builder.position_at_end(onward)

    def jump(self, label: Any) -> None:
        self.builder.branch(label)
        self.builder.position_at_end(self.label())

    @contextmanager
    def when(self, condition: Value | bool) -> Iterator[None]:
        if condition is True:
            yield
            return
        assert isinstance(condition, Value)
        with self.builder.if_then(condition.ir):
            yield

    @contextmanager
    def either(self, condition: Value) -> Iterator[Any]:
        """Gives two context managers: for where the condition holds, and for where it does not."""
        with self.builder.if_else(condition.ir) as arms:
            yield arms

    @contextmanager
    def forever(self) -> Iterator[Any]:
        """A loop that is left by a jump to the label that it gives."""
        again, done = self.label(), self.label()
        self.place(again)
        yield done
        self.builder.branch(again)
        self.builder.position_at_end(done)

    @contextmanager
    def loop(self, start: Value | int, end: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """`for index in range(start, end, step)`, for a positive step."""
        start, end, builder = self.word(start), self.word(end), self.builder
        before, body, done = builder.block, self.label(), self.label()
        builder.cbranch((start < end).ir, body, done)
        builder.position_at_end(body)
        index = start.like(builder.phi(WORD))
        index.ir.add_incoming(start.ir, before)
        yield index
        following = index + step
        index.ir.add_incoming(following.ir, builder.block)
        builder.cbranch((following < end).ir, body, done)
        builder.position_at_end(done)


def _exact(number: Any, dtype: DType) -> Any:
    """A key for a number that tells 0.0 from -0.0."""
    return struct.pack("d", number) if is_float(dtype) else int(number)


@lru_cache(maxsize=4096)
def _constant(number: int | bytes, dtype: DType, lanes: int) -> Any:
    if isinstance(number, bytes):
        scalar = ir.Constant(llvm_type(dtype), struct.unpack("d", number)[0])
    else:
        bits = llvm_type(dtype).width
        scalar = ir.Constant(llvm_type(dtype), number % 2**bits)
    return scalar if lanes == 1 else ir.Constant(llvm_type(dtype, lanes), [scalar] * lanes)


def ceil_divided(dividend: Value, divisor: Value | int) -> Value:
    return (dividend + (divisor - 1)) // divisor
