"""Transcendental functions by name. docs/promises.md gives their error bounds."""

from __future__ import annotations

from collections.abc import Callable

from llvmlite import ir

from partita.backends.cpu import exponentials, trigonometry
from partita.backends.cpu.exponentials import exp as exp
from partita.backends.cpu.values import Value
from partita.dtypes import FLOAT32, FLOAT64


def _from_c_library(name: str, *operands: Value) -> Value:
    """Lane by lane, in a loop, which compiles much sooner than a call for each lane."""
    first, code = operands[0], operands[0].code
    arrays = [code.array(first.dtype, first.lanes) for _ in operands]
    for array, operand in zip(arrays, operands, strict=True):
        array.store(operand)
    with code.loop(0, first.lanes) as lane:
        scalars = [array[lane] for array in arrays]
        symbol = name + "f" * (first.dtype == FLOAT32)
        result = code.call_typed(symbol, scalars[0].ir.type, [x.ir for x in scalars])
        arrays[0][lane] = scalars[0].like(result)
    return arrays[0].load(first.lanes)


def _periodic(name: str, x: Value) -> Value:
    """The rare angle that needs hundreds of digits of pi goes to the C library."""
    code, is_huge = x.code, abs(x) > trigonometry.GREATEST_ANGLE
    result, flags = code.variable(getattr(trigonometry, name)(x)), ir.IntType(x.lanes)
    any_huge = code.builder.icmp_unsigned("!=", code.builder.bitcast(is_huge.ir, flags), flags(0))
    with code.when(Value(code, any_huge, is_huge.dtype)):
        result.value = is_huge.choose(_from_c_library(name, x), result.value)
    return result.value


def transcendental(name: str, *operands: Value) -> Value:
    operands = operands[0].matched(operands[1]) if operands[1:] else operands
    if name in ("sin", "cos", "tan"):
        return _periodic(name, *operands)
    if name == "pow" and operands[0].dtype == FLOAT64:
        return _from_c_library(name, *operands)
    home = exponentials if hasattr(exponentials, name) else trigonometry
    function: Callable[..., Value] = getattr(home, name)
    return function(*operands)
