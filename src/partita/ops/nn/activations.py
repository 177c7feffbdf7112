"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from partita import sym
from partita.dtypes import DType, as_dtype, computed_in
from partita.errors import ArgumentError
from partita.graph import Builder, TensorType
from partita.ops.arguments import (
    as_dim,
    as_number,
    one_of,
    require_floats,
    require_one_dtype,
    require_rank,
)
from partita.ops.arithmetic import (
    clamp,
    erf,
    exp,
    expm1,
    in_float32,
    log,
    log1p,
    masked_fill,
    maximum,
    minimum,
    tanh,
    where,
)
from partita.ops.calling import operator
from partita.ops.composite import Composite
from partita.ops.primitives import Narrow, Reshape
from partita.ops.primitives.elementwise import FLOATS, common_dtype
from partita.ops.primitives.views import require_dim
from partita.ops.promotion import as_element, cast, expanded, require_fit
from partita.ops.reductions import reduce
from partita.ops.shapes import along, at_least_1d, flatten
from partita.ops.tensor import Tensor
from partita.sym import say

__all__ = [
    "celu",
    "elu",
    "gelu",
    "glu",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "leaky_relu",
    "log_softmax",
    "logsigmoid",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "softshrink",
    "softsign",
    "tanhshrink",
    "threshold",
]


@operator
def relu(x: Tensor) -> Tensor:
    """As `torch.relu`."""
    return maximum(x, 0)


@operator
@in_float32
def sigmoid(x: Tensor) -> Tensor:
    """As `torch.sigmoid`."""
    return 1 / (1 + exp(-x))


@operator
@in_float32
def silu(x: Tensor) -> Tensor:
    """As `torch.nn.functional.silu`."""
    return x / (1 + exp(-x))


@operator
@in_float32
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """As `torch.nn.functional.gelu`."""
    one_of(approximate, ("none", "tanh"), "approximate", x.builder)
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


@operator
@in_float32
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    """As `torch.nn.functional.leaky_relu`."""
    return where(x > 0, x, x * negative_slope)


@operator
def prelu(x: Tensor, weight: Tensor) -> Tensor:
    """As `torch.nn.functional.prelu`: one slope, or one for each channel."""
    require_one_dtype(x, weight)
    require_rank(weight, 0, 1, "a weight")
    slopes = along(flatten(weight), 1, x.ndim) if x.ndim > 1 else weight.reshape(())
    return where(x > 0, x, x * expanded(slopes, x.sizes))


@operator
def hardtanh(x: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """As `torch.nn.functional.hardtanh`."""
    if x.dtype.kind == "u" and as_number(min_val, x.builder) <= -1:
        raise ArgumentError(f"hardtanh of {x.dtype} needs a min_val of at least 0, not {min_val}")
    return clamp(x, *(as_element(end, x.dtype, x.builder) for end in (min_val, max_val)))


@operator
def relu6(x: Tensor) -> Tensor:
    """As `torch.nn.functional.relu6`."""
    return clamp(x, 0, 6)


@operator
def threshold(x: Tensor, threshold: float, value: float) -> Tensor:
    """As `torch.nn.functional.threshold`."""
    require_fit(x.dtype, threshold)
    return masked_fill(x, x <= threshold, value)


@operator
@in_float32
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """As `torch.nn.functional.elu`."""
    return where(x > 0, x, expm1(x) * alpha)


@operator
@in_float32
def selu(x: Tensor) -> Tensor:
    """As `torch.selu`."""
    return elu(x, 1.6732632423543772) * 1.0507009873554805


@operator
@in_float32
def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """As `torch.celu`."""
    if (alpha := as_number(alpha, x.builder)) == 0:
        raise ArgumentError("celu needs an alpha other than 0")
    return where(x > 0, x, expm1(x / alpha) * alpha)


@operator
@in_float32
def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """As `torch.nn.functional.softplus`."""
    if beta == 1:
        return where(x > threshold, x, log1p(exp(x)))
    return where(x * beta > threshold, x, log1p(exp(x * beta)) / beta)


@operator
@in_float32
def logsigmoid(x: Tensor) -> Tensor:
    """As `torch.nn.functional.logsigmoid`."""
    return minimum(x, 0) - log1p(exp(-abs(x)))


@operator
@in_float32
def mish(x: Tensor) -> Tensor:
    """As `torch.nn.functional.mish`."""
    # tanh(log(1 + e)) is n / (n + 2) with n = e * (e + 2). From 20 on it rounds to 1.
    grown = exp(minimum(x, 20))
    excess = grown * (grown + 2)
    return x * (excess / (excess + 2))


@operator
@in_float32
def softsign(x: Tensor) -> Tensor:
    """As `torch.nn.functional.softsign`."""
    return x / (1 + abs(x))


@operator
@in_float32
def hardsigmoid(x: Tensor) -> Tensor:
    """As `torch.nn.functional.hardsigmoid`."""
    return relu6(x + 3) / 6


@operator
@in_float32
def hardswish(x: Tensor) -> Tensor:
    """As `torch.nn.functional.hardswish`."""
    return x * relu6(x + 3) / 6


@operator
def hardshrink(x: Tensor, lambd: float = 0.5) -> Tensor:
    """As `torch.nn.functional.hardshrink`."""
    return where(abs(x) <= lambd, 0, x)


@operator
@in_float32
def softshrink(x: Tensor, lambd: float = 0.5) -> Tensor:
    """As `torch.nn.functional.softshrink`."""
    if (lambd := as_number(lambd, x.builder)) < 0:
        raise ArgumentError(f"softshrink needs a lambd of at least 0, but got {lambd}")
    return x - clamp(x, -lambd, lambd)


@operator
@in_float32
def tanhshrink(x: Tensor) -> Tensor:
    """As `torch.nn.functional.tanhshrink`."""
    return x - tanh(x)


@operator
@in_float32
def glu(x: Tensor, dim: int = -1) -> Tensor:
    """As `torch.nn.functional.glu`."""
    dim = as_dim(dim, x)
    length = x.sizes[dim]
    x.builder.require(sym.divides(2, length), say("glu needs an even length, but got {}", length))
    values, gates = (x.apply(Narrow(dim, start, length // 2)) for start in (0, length // 2))
    return values * sigmoid(gates)


@dataclass(frozen=True)
class Softmax(Composite):
    dim: int

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        (source,) = operands
        require_dim(self.dim, source, self.name)
        common_dtype(operands, FLOATS, self.name)
        return source

    def decompose(self, *operands: Tensor) -> Tensor:
        (x,) = operands
        weights = exp(x - reduce("maximum", x, self.dim, keepdim=True))
        return weights * (1 / reduce("add", weights, self.dim, keepdim=True))


def _scores(x: Tensor, dtype: Any) -> tuple[Tensor, DType]:
    """`x` in the type to compute in, and the result's type."""
    x = x if dtype is None else cast(x, as_dtype(dtype))
    require_floats(x)
    return cast(at_least_1d(x), computed_in(x.dtype)), x.dtype


@operator
def softmax(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """As `torch.softmax`. A row that is all -inf gives NaN."""
    scores, dtype = _scores(x, dtype)
    return cast(scores.apply(Softmax(as_dim(dim, scores))), dtype).apply(Reshape(x.sizes))


@operator
def log_softmax(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """As `torch.log_softmax`."""
    scores, dtype = _scores(x, dtype)
    dim = as_dim(dim, scores)
    shifted = scores - reduce("maximum", scores, dim, keepdim=True)
    result = shifted - log(reduce("add", exp(shifted), dim, keepdim=True))
    return cast(result, dtype).apply(Reshape(x.sizes))
