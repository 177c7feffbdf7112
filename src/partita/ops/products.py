"""Matrix products."""

from __future__ import annotations

from partita import sym
from partita.dtypes import computed_in
from partita.errors import ShapeError
from partita.ops.arguments import require_one_dtype, require_rank, require_sizes
from partita.ops.arithmetic import ne, where
from partita.ops.calling import alias, operator
from partita.ops.primitives import MatMul, Reshape
from partita.ops.promotion import broadcast_shapes, cast, expanded
from partita.ops.shapes import unsqueeze, without_dims
from partita.ops.tensor import Tensor
from partita.sym import product, say

__all__ = ["addmm", "bmm", "dot", "linear", "matmul", "mm", "outer"]


@operator
def matmul(x: Tensor, other: Tensor) -> Tensor:
    """As `torch.matmul`."""
    message = say("{} cannot multiply {} by {}", x.builder.origin.operator, x.sizes, other.sizes)
    if not x.ndim or not other.ndim:
        raise ShapeError(message.text())
    require_one_dtype(x, other)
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
    require_rank(weight, 1, 2, "a weight")
    require_one_dtype(x, weight, bias)
    result = matmul(x, weight.T)
    return result if bias is None else result + expanded(bias, result.sizes)


@operator
def addmm(x: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """As `torch.addmm`. With a `beta` of 0, even a NaN in `x` is ignored."""
    require_one_dtype(x, mat1, mat2)
    if (wide := computed_in(x.dtype)) != x.dtype and not (alpha == 1 and beta in (0, 1)):
        # A term may overflow 16 bits where the scaled sum does not.
        widened = (cast(operand, wide) for operand in (x, mat1, mat2))
        return cast(addmm(*widened, beta=beta, alpha=alpha), x.dtype)
    result = matmul(mat1, mat2)
    result, x = result if alpha == 1 else result * alpha, expanded(x, result.sizes)
    if not isinstance(beta, int | float):
        return result + where(ne(beta, 0, builder=x.builder), x * beta, 0)
    return result if beta == 0 else result + (x if beta == 1 else x * beta)


@operator
def dot(x: Tensor, other: Tensor) -> Tensor:
    """As `torch.dot`."""
    require_rank(x, 1, 1)
    require_sizes(other, x.sizes, "a second vector")
    return matmul(x, other)


@operator
def outer(x: Tensor, other: Tensor) -> Tensor:
    """As `torch.outer`."""
    require_rank(x, 1, 1)
    require_rank(other, 1, 1)
    return unsqueeze(x, 1) * other


mm = alias("mm", matmul)
bmm = alias("bmm", matmul)
