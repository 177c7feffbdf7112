"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from partita import sym
from partita.dtypes import computed_in
from partita.errors import ArgumentError
from partita.ops.arguments import (
    Dims,
    as_shape,
    as_size,
    require_floats,
    require_rank,
    require_sizes,
)
from partita.ops.arithmetic import in_float32, maximum, rsqrt
from partita.ops.calling import operator
from partita.ops.nn.windows import describe_windows, slide
from partita.ops.primitives import Reshape
from partita.ops.promotion import cast, expanded
from partita.ops.reductions import mean, vector_norm
from partita.ops.shapes import along
from partita.ops.tensor import Tensor
from partita.sym import Size, say

__all__ = [
    "batch_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "local_response_norm",
    "normalize",
    "rms_norm",
]


def _trailing_dims(x: Tensor, normalized_shape: Sequence[Size], *weights: Tensor | None) -> range:
    shape, name = as_shape(normalized_shape, x.builder), x.builder.origin.operator
    message = say("{} needs a shape that ends in {}, but got {}", name, shape, x.sizes)
    x.builder.require(0 < len(shape) <= x.ndim, message)
    for own, wanted in zip(x.sizes[-len(shape) :], shape, strict=True):
        x.builder.require(sym.eq(own, wanted), message)
    for weight in weights:
        if weight is not None:
            require_sizes(weight, shape, "weights")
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
    dims = _trailing_dims(x, normalized_shape, weight, bias)
    return scale_and_shift(standardize(x, dims, eps), weight, bias)


@operator
@in_float32
def rms_norm(
    x: Tensor,
    normalized_shape: Sequence[Size],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """As `torch.nn.functional.rms_norm`."""
    dims = tuple(_trailing_dims(x, normalized_shape, weight))
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    return scale_and_shift(x * rsqrt(mean(x * x, dims, keepdim=True) + eps), weight, None)


def per_channel(vector: Tensor, x: Tensor) -> Tensor:
    """A vector with one element for each channel of `x`, shaped to run along axis 1."""
    require_rank(x, 2)
    require_sizes(vector, x.sizes[1:2], "weights and statistics")
    return along(vector, 1, x.ndim)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    weight, bias = (None if v is None else cast(per_channel(v, x), x.dtype) for v in (weight, bias))
    return scale_and_shift(x, weight, bias)


def normalize_channels(
    x: Tensor,
    means: Tensor,
    variances: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    """Batch norm with given statistics: one product and one sum, whose vectors fold."""
    require_floats(x)
    wide = computed_in(x.dtype)

    def vector(values: Tensor) -> Tensor:
        return cast(per_channel(values, x), wide)

    scale = rsqrt(vector(variances) + eps)
    scale = scale if weight is None else scale * vector(weight)
    shift = -vector(means) * scale if bias is None else vector(bias) - vector(means) * scale
    return cast(cast(x, wide) * scale + shift, x.dtype)


def _normalize_by(
    x: Tensor,
    dims: Sequence[int] | None,
    means: Tensor | None,
    variances: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    """By the statistics of `x` over `dims`, or without `dims` by those given."""
    if dims is not None:
        require_floats(x)
        wide = cast(x, computed_in(x.dtype))
        return cast(_affine(standardize(wide, dims, eps), weight, bias), x.dtype)
    if means is None or variances is None:
        raise ArgumentError(f"{x.builder.origin.operator} needs running_mean and running_var")
    return normalize_channels(x, means, variances, weight, bias, eps)


@operator
def batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As `torch.nn.functional.batch_norm`, but the running statistics are never updated."""
    require_rank(x, 2)
    dims = (0, *range(2, x.ndim)) if training else None
    return _normalize_by(x, dims, running_mean, running_var, weight, bias, eps)


@operator
def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As `torch.nn.functional.instance_norm`, but the running statistics are never updated."""
    require_rank(x, 3)
    dims = range(2, x.ndim) if use_input_stats else None
    return _normalize_by(x, dims, running_mean, running_var, weight, bias, eps)


@operator
@in_float32
def group_norm(
    x: Tensor,
    num_groups: Size,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As `torch.nn.functional.group_norm`."""
    require_rank(x, 2)
    groups, (batch, channels, *space) = as_size(num_groups, x.builder), x.sizes
    message = say("group_norm cannot make {} equal groups of {} channels", groups, channels)
    x.builder.require(sym.ge(groups, 1), message)
    x.builder.require(sym.divides(groups, channels), message)
    grouped = x.apply(Reshape((batch, groups, channels // groups, *space)))
    standard = standardize(grouped, range(2, grouped.ndim), eps)
    return _affine(standard.apply(Reshape(x.sizes)), weight, bias)


def normalize_across_channels(
    x: Tensor, before: Size, after: Size, alpha: float, beta: float, k: float
) -> Tensor:
    """Local response norm over each channel, the `before` below it and the `after` above it."""
    require_rank(x, 2)
    window = describe_windows(x.builder, [before + 1 + after], [1], [1], [(before, after)])
    return x / (mean(slide(x * x, 1, window), 2) * alpha + k) ** beta


@operator
@in_float32
def local_response_norm(
    x: Tensor, size: Size, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """As `torch.nn.functional.local_response_norm`."""
    size = as_size(size, x.builder)
    return normalize_across_channels(x, size // 2, (size - 1) // 2, alpha, beta, k)


@operator
@in_float32
def normalize(x: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    """As `torch.nn.functional.normalize`."""
    return x / maximum(vector_norm(x, p, dim, keepdim=True), eps)
