"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from partita import sym
from partita.ops.arguments import as_shape
from partita.ops.arithmetic import in_float32, rsqrt
from partita.ops.calling import operator
from partita.ops.promotion import expanded
from partita.ops.reductions import mean
from partita.ops.tensor import Tensor
from partita.sym import Size, say

__all__ = ["layer_norm", "rms_norm"]


def _trailing_dims(x: Tensor, normalized_shape: Sequence[Size]) -> range:
    shape, name = as_shape(normalized_shape, x.builder), x.builder.origin.operator
    message = say("{} needs a shape that ends in {}, but got {}", name, shape, x.sizes)
    x.builder.require(0 < len(shape) <= x.ndim, message)
    for own, wanted in zip(x.sizes[-len(shape) :], shape, strict=True):
        x.builder.require(sym.eq(own, wanted), message)
    return range(x.ndim - len(shape), x.ndim)


def scale_and_shift(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * expanded(weight, x.sizes)
    return x if bias is None else x + expanded(bias, x.sizes)


def standardize(x: Tensor, dims: Sequence[int], eps: float) -> Tensor:
    """`x` with mean 0 and variance 1 over `dims`. Two passes keep it exact for a large mean."""
    centred = x - mean(x, tuple(dims), keepdim=True)
    return centred * rsqrt(mean(centred * centred, tuple(dims), keepdim=True) + eps)


@operator
@in_float32
def layer_norm(
    x: Tensor,
    normalized_shape: Sequence[Size],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As `torch.nn.functional.layer_norm`."""
    return scale_and_shift(standardize(x, _trailing_dims(x, normalized_shape), eps), weight, bias)


@operator
@in_float32
def rms_norm(
    x: Tensor,
    normalized_shape: Sequence[Size],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """As `torch.nn.functional.rms_norm`."""
    dims = tuple(_trailing_dims(x, normalized_shape))
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    return scale_and_shift(x * rsqrt(mean(x * x, dims, keepdim=True) + eps), weight, None)
