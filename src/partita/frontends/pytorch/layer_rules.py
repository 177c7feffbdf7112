"""Rules for ATen's neural-network layers and random numbers. See `table` for their form."""

from __future__ import annotations

import math
from typing import Any

from partita import ops, sym
from partita.dtypes import BOOL, computed_in
from partita.errors import UnsupportedError
from partita.frontends.pytorch.site import Site
from partita.frontends.pytorch.tensor_rules import Rule, leading
from partita.ops.tensor import Tensor, plain
from partita.sym import say

_SAME_NAME = """
adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d avg_pool1d avg_pool2d avg_pool3d celu
channel_shuffle col2im conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
convolution gelu glu gru_cell hardshrink hardsigmoid hardswish hardtanh im2col leaky_relu linear
lstm_cell max_pool1d max_pool2d max_pool3d mish one_hot pad pixel_shuffle pixel_unshuffle prelu relu
relu6 rms_norm rnn_relu_cell rnn_tanh_cell selu sigmoid silu softplus softshrink threshold
"""
_RANKS = (1, 2, 3)
_TRAINING = "it is in training mode; call .eval() on the module"


def _dropout(x: Tensor, p: float, train: bool) -> Tensor:
    if train and p != 0:
        raise UnsupportedError(_TRAINING)
    return x


def _softmax(rule: Rule) -> Rule:
    def softmax(x: Tensor, dim: int, *unused: Any, site: Site, dtype: Any = None) -> Any:
        return rule(ops.to(x, site.recorded.dtype), dim)

    return softmax


def _safe_softmax(x: Tensor, dim: int, dtype: Any, *, site: Site) -> Tensor:
    x = ops.to(x, site.recorded.dtype)
    return ops.where(ops.all(x == -math.inf, dim, keepdim=True), 0, ops.softmax(x, dim))


def _elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    if scale == input_scale == 1:
        return ops.elu(x, alpha)
    return ops.where(x > 0, x, alpha * ops.expm1(x * input_scale)) * scale


def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, *settings: Any) -> Tensor:
    training, momentum, eps, *_ = settings
    if training and mean is not None:
        raise UnsupportedError(_TRAINING)
    return ops.batch_norm(x, mean, var, weight, bias, training, momentum, eps)


def _instance_norm(x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, *settings: Any) -> Any:
    use_input_stats, momentum, eps, _ = settings
    if use_input_stats and mean is not None:
        raise UnsupportedError(_TRAINING)
    return ops.instance_norm(x, mean, var, weight, bias, use_input_stats, momentum, eps)


def first_result(rule: Rule) -> Rule:
    """An operator whose other results are kept for gradients."""

    def first(*args: Any, site: Site, **kwargs: Any) -> tuple[Any, ...]:
        if any(user.args[1] != 0 and user.users for user in site.node.users):
            raise UnsupportedError("the model reads a result that is meant for gradients")
        return rule(*args, **kwargs), *[None] * (len(site.recorded) - 1)

    return first


def _native_layer_norm(x: Tensor, shape: Any, *rest: Any, site: Site) -> tuple[Tensor, ...]:
    dims, wide = range(-len(shape), 0), ops.to(x, computed_in(x.dtype))
    variance = ops.var(wide, list(dims), correction=0, keepdim=True)
    moments = ops.mean(wide, list(dims), keepdim=True), ops.rsqrt(variance + rest[-1])
    return ops.layer_norm(x, shape, *rest), *(ops.to(m, site.recorded[1].dtype) for m in moments)


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Any, *rest: Any, site: Site, **named: Any
) -> Tensor:
    """A mask that may broadcast along the queries or the keys could not be seen to be causal."""
    if mask is not None:
        for own, x in zip(reversed(mask.sizes), (key, query), strict=False):
            if not isinstance(own, int):
                site.assumptions.expect(sym.eq(own, x.sizes[-2]))
    return ops.scaled_dot_product_attention(query, key, value, mask, *rest, **named)


def _flash_attention(
    query: Tensor, key: Tensor, value: Tensor, p: float, is_causal: bool, **named: Any
) -> Tensor:
    return ops.scaled_dot_product_attention(
        query, key, value, dropout_p=p, is_causal=is_causal, enable_gqa=True, **named
    )


def _with_indices(pool: Rule) -> Rule:
    return lambda *args: pool(*args, return_indices=True)


def _padding(mode: str) -> Rule:
    return lambda x, widths, *value: ops.pad(x, widths, mode, *value)


def _resizing(name: str, mode: str, *, antialias: bool = False) -> dict[str, Rule]:
    aligns = not mode.startswith("nearest")

    def by_size_or_scales(x: Tensor, size: Any, *rest: Any) -> Tensor:
        return ops.interpolate(
            x, size, rest[-1], mode, rest[0] if aligns else None, None, antialias
        )

    def by_both(x: Tensor, size: Any, *rest: Any) -> Tensor:
        scales = list(rest[aligns:])
        if all(scale is None for scale in scales):
            return by_size_or_scales(x, size, *rest[:aligns], None)
        if any(scale is None for scale in scales):
            raise UnsupportedError("it has a scale for only some of its axes")
        result = by_size_or_scales(x, None, *rest[:aligns], scales)
        for ours, wanted in zip(result.sizes[2:], map(plain, size), strict=True):
            message = say("{} got a size of {} but a scale that gives {}", name, wanted, ours)
            x.builder.require(sym.eq(ours, wanted), message)
        return result

    return {f"{name}.vec": by_size_or_scales, name: by_both}


def _grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return ops.grid_sample(x, grid, modes[mode], paddings[padding], align_corners)


def _random(draw: Rule) -> Rule:
    """`draw` takes the operator's arguments and `options` for an operator such as `rand`."""

    def random(*args: Any, site: Site, generator: Any = None, dtype: Any = None) -> Tensor:
        if generator is not None:
            raise UnsupportedError("it draws from a generator of its own")
        seed, dtype = site.assumptions.next_seed(), site.recorded.dtype
        return ops.to(draw(*args, seed=seed, dtype=dtype, builder=site.builder), dtype)

    return random


def _bernoulli(x: Tensor, p: Any = None, *, dtype: Any, **options: Any) -> Tensor:
    return ops.to(ops.rand(x.shape, **options) < (x if p is None else p), BOOL)


def _normal(mean: Any, std: Any, shape: Any = None, **options: Any) -> Any:
    return ops.randn((mean + std).shape if shape is None else shape, **options) * std + mean


_RANDOM: dict[str, Rule] = {
    "rand": ops.rand,
    "randn": ops.randn,
    "randint": ops.randint,
    "rand_like": lambda x, **options: ops.rand(x.shape, **options),
    "randn_like": lambda x, **options: ops.randn(x.shape, **options),
    "randint_like": lambda x, *bounds, **options: ops.randint(*bounds, x.shape, **options),
    "uniform": lambda x, low, high, **options: ops.rand(x.shape, **options) * (high - low) + low,
    "normal": _normal,
    "normal_": lambda x, mean, std, **options: _normal(mean, std, x.shape, **options),
    "normal_functional": lambda x, mean, std, **options: _normal(mean, std, x.shape, **options),
    "exponential": lambda x, rate, **options: -ops.log1p(-ops.rand(x.shape, **options)) / rate,
    "bernoulli": _bernoulli,
    "multinomial": lambda *args, seed, **unused: ops.multinomial(*args, seed=seed),
}

RULES: dict[str, Rule] = {
    **{name: getattr(ops, name) for name in _SAME_NAME.split()},
    **{name: _random(draw) for name, draw in _RANDOM.items()},
    **{f"{kind}dropout": _dropout for kind in ("", "alpha_", "feature_", "feature_alpha_")},
    **{f"{private}softmax": _softmax(ops.softmax) for private in ("", "_")},
    **{f"{private}log_softmax": _softmax(ops.log_softmax) for private in ("", "_")},
    "_safe_softmax": _safe_softmax,
    "elu": _elu,
    "log_sigmoid": ops.logsigmoid,
    "embedding": lambda weight, indices, *unused: ops.embedding(indices, weight),
    "_convolution": leading(ops.convolution, 9),
    "scaled_dot_product_attention": _attention,
    "_scaled_dot_product_flash_attention_for_cpu": first_result(_flash_attention),
    # Norms.
    "layer_norm": leading(ops.layer_norm, 5),
    "native_layer_norm": _native_layer_norm,
    "group_norm": leading(ops.group_norm, 5),
    "native_group_norm": first_result(
        lambda x, weight, bias, n, c, area, groups, eps: ops.group_norm(
            x, groups, weight, bias, eps
        )
    ),
    "instance_norm": _instance_norm,
    "batch_norm": _batch_norm,
    "native_batch_norm": first_result(_batch_norm),
    "_native_batch_norm_legit_no_training": first_result(
        lambda *args: _batch_norm(*args[:5], False, *args[5:])
    ),
    # Windows and images.
    **{f"_adaptive_avg_pool{n}d": getattr(ops, f"adaptive_avg_pool{n}d") for n in (2, 3)},
    **{
        f"adaptive_max_pool{n}d": _with_indices(getattr(ops, f"adaptive_max_pool{n}d"))
        for n in _RANKS
    },
    **{f"max_pool{n}d_with_indices": _with_indices(getattr(ops, f"max_pool{n}d")) for n in _RANKS},
    **{f"reflection_pad{n}d": _padding("reflect") for n in _RANKS},
    **{f"replication_pad{n}d": _padding("replicate") for n in _RANKS},
    "constant_pad_nd": _padding("constant"),
    **{k: v for n in _RANKS for k, v in _resizing(f"upsample_nearest{n}d", "nearest").items()},
    **{
        key: rule
        for n in _RANKS
        for key, rule in _resizing(f"_upsample_nearest_exact{n}d", "nearest-exact").items()
    },
    **_resizing("upsample_linear1d", "linear"),
    **_resizing("upsample_bilinear2d", "bilinear"),
    **_resizing("upsample_trilinear3d", "trilinear"),
    **_resizing("upsample_bicubic2d", "bicubic"),
    **_resizing("_upsample_bilinear2d_aa", "bilinear", antialias=True),
    **_resizing("_upsample_bicubic2d_aa", "bicubic", antialias=True),
    **{f"grid_sampler{kind}": _grid_sample for kind in ("", "_2d", "_3d")},
    "affine_grid_generator": ops.affine_grid,
    # Recurrent layers. The overloads for packed sequences are left out.
    **{f"{name}.input": getattr(ops, name) for name in ("gru", "lstm", "rnn_relu", "rnn_tanh")},
}
