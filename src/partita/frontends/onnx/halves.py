"""Arithmetic on float16, in float32 from one operator to the next, as ONNX Runtime's CPU does.

A value is rounded where another kind of operator or an output takes it. Models that were converted
to float16 rely on this: the squares in a written-out norm would overflow otherwise.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from partita.dtypes import FLOAT16, FLOAT32
from partita.frontends.onnx.node import Node
from partita.frontends.onnx.values import Value, tensor_of
from partita.ops.promotion import cast
from partita.ops.tensor import Tensor

# Their results have the type of the first operand or, for Where, the second.
_ARITHMETIC = {
    "Abs", "Add", "Div", "Erf", "Exp", "Gemm", "Log", "MatMul", "Mean", "Mul", "Neg", "Pow",
    "Reciprocal", "ReduceMean", "ReduceSum", "Relu", "Sigmoid", "Softmax", "Sqrt", "Sub", "Sum",
    "Tanh", "Where", "com.microsoft.FusedMatMul", "com.microsoft.SkipLayerNormalization",
    "com.microsoft.SkipSimplifiedLayerNormalization",
}  # fmt: skip


class Halves:
    """Remembers, for each float16 result, the float32 value that it was rounded from."""

    def __init__(self) -> None:
        self._unrounded: dict[Tensor, Tensor] = {}

    def apply(self, translate: Callable[[Node], Any], node: Node) -> Any:
        name = node.definition.title
        if name not in _ARITHMETIC or not _is_half(node.inputs[name == "Where"]):
            return translate(node)
        wide = translate(replace(node, inputs=[self._widened(node, x) for x in node.inputs]))
        return tuple(map(self._rounded, wide if isinstance(wide, tuple) else [wide]))

    def _rounded(self, wide: Tensor | None) -> Tensor | None:
        if wide is None:
            return None
        result = cast(wide, FLOAT16)
        self._unrounded[result] = wide
        return result

    def _widened(self, node: Node, value: Value) -> Value:
        if not _is_half(value):
            return value
        if value in self._unrounded:
            return self._unrounded[value]
        return cast(tensor_of(value, node.builder), FLOAT32)


def _is_half(value: Value) -> bool:
    return hasattr(value, "dtype") and value.dtype == FLOAT16
