"""Matrix products."""

from __future__ import annotations

from partita import ops
from partita.dtypes import FLOAT64, computed_in, is_float
from partita.errors import ShapeError
from partita.frontends.onnx.node import Node, translates
from partita.ops.promotion import cast, expanded
from partita.ops.tensor import Tensor


@translates("MatMul")
def _mat_mul(node: Node, x: Tensor, other: Tensor) -> Tensor:
    return ops.matmul(x, other)


@translates("Gemm")
def _gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None) -> Tensor:
    if b.ndim != 2 or (a.ndim != 2 and node.version < 29):
        raise ShapeError(f"Gemm needs matrices, but got the shapes {a.sizes} and {b.sizes}")
    result = ops.matmul(a.mT if node["transA"] and a.ndim > 1 else a, b.T if node["transB"] else b)
    wide = computed_in(a.dtype) if is_float(a.dtype) else FLOAT64

    def scaled(x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else cast(x, wide) * factor

    result = scaled(result, node["alpha"])
    if c is not None and node["beta"] != 0:
        result = result + expanded(scaled(c, node["beta"]), result.sizes)
    return cast(result, a.dtype)


@translates("Einsum")
def _einsum(node: Node, *operands: Tensor) -> Tensor:
    return cast(ops.einsum(node["equation"], *operands), operands[0].dtype)
