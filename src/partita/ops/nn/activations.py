"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from partita.errors import ArgumentError
from partita.graph import Builder, TensorType
from partita.ops.arguments import as_dim
from partita.ops.arithmetic import erf, exp, in_float32, log, maximum, tanh
from partita.ops.calling import operator
from partita.ops.composite import Composite
from partita.ops.primitives.elementwise import FLOATS, common_dtype
from partita.ops.primitives.views import require_dim
from partita.ops.reductions import reduce
from partita.ops.tensor import Tensor

__all__ = ["gelu", "log_softmax", "relu", "sigmoid", "silu", "softmax"]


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
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    if approximate != "none":
        raise ArgumentError(f"gelu approximates by 'none' or 'tanh', not {approximate!r}")
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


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


@operator
@in_float32
def softmax(x: Tensor, dim: int) -> Tensor:
    """As `torch.softmax`. A row that is all -inf gives NaN."""
    return x.apply(Softmax(as_dim(dim, x))) if x.ndim else exp(x - x)


@operator
@in_float32
def log_softmax(x: Tensor, dim: int) -> Tensor:
    """As `torch.log_softmax`."""
    shifted = x - reduce("maximum", x, dim, keepdim=True)
    return shifted - log(reduce("add", exp(shifted), dim, keepdim=True))
