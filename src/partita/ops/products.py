"""Matrix products."""

from __future__ import annotations

from partita import sym
from partita.errors import DTypeError, ShapeError
from partita.ops.calling import alias, operator
from partita.ops.primitives import MatMul, Reshape
from partita.ops.promotion import broadcast_shapes, expanded
from partita.ops.shapes import unsqueeze, without_dims
from partita.ops.tensor import Tensor
from partita.sym import product, say

__all__ = ["bmm", "linear", "matmul", "mm"]


@operator
def matmul(x: Tensor, other: Tensor) -> Tensor:
    """As `torch.matmul`."""
    message = say("{} cannot multiply {} by {}", x.builder.origin.operator, x.sizes, other.sizes)
    if not x.ndim or not other.ndim:
        raise ShapeError(message.text())
    if x.dtype != other.dtype:
        name = x.builder.origin.operator
        raise DTypeError(f"{name} needs one dtype, but got {x.dtype} and {other.dtype}")
    if other.ndim == 1:
        result = matmul(x, unsqueeze(other, 1))
        return without_dims(result, [result.ndim - 1])
    x.builder.require(sym.eq(x.sizes[-1], other.sizes[-2]), message)
    if other.ndim == 2:
        *rows, depth = x.sizes
        result = x.apply(Reshape((product(rows), depth))).apply(MatMul(), other)
        return result.apply(Reshape((*rows, other.sizes[-1])))
    if x.ndim == 1:
        return without_dims(matmul(unsqueeze(x, 0), other), [other.ndim - 2])
    batch = broadcast_shapes([x.sizes[:-2], other.sizes[:-2]], x.builder)
    left, right = (expanded(side, batch + side.sizes[-2:]) for side in (x, other))
    return left.apply(MatMul(), right)


@operator
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `torch.nn.functional.linear`."""
    result = matmul(x, weight.T)
    return result if bias is None else result + expanded(bias, result.sizes)


mm = alias("mm", matmul)
bmm = alias("bmm", matmul)
