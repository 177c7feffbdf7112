"""Normalisation layers."""

from __future__ import annotations

from typing import Any

from partita import ops
from partita.dtypes import FLOAT32, computed_in, promote
from partita.frontends.onnx.node import Node, translates
from partita.ops.nn.norms import normalize_across_channels, normalize_channels, scale_and_shift
from partita.ops.promotion import cast, expanded
from partita.ops.tensor import Tensor


@translates("RMSNormalization")
@translates("LayerNormalization", "SimplifiedLayerNormalization", is_contributed=True)
def _layer_normalization(node: Node, x: Tensor, scale: Tensor, bias: Tensor | None) -> Any:
    """Unlike in PyTorch, the scale and the bias broadcast, and the result has their type."""
    axes = tuple(range(node.axis(x.ndim, default=-1), x.ndim))
    dtype, wide = scale.dtype, computed_in(promote(x.dtype, scale.dtype))
    weights = [None if w is None else expanded(cast(w, wide), x.sizes) for w in (scale, bias)]
    x, statistics = cast(x, wide), []
    if node.definition.operator == "LayerNormalization":
        statistics.append(ops.mean(x, axes, True))
        x = x - statistics[0]
    statistics.append(ops.rsqrt(ops.mean(x * x, axes, True) + node.get("epsilon", 1e-5)))
    result = scale_and_shift(x * statistics[-1], *weights)
    return cast(result, dtype), *(cast(s, node.dtype("stash_type", FLOAT32)) for s in statistics)


@translates("BatchNormalization", note="Inference only")
def _batch_normalization(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> Tensor:
    if node.get("training_mode") or any(node.definition.outputs[1:]):
        node.refuse("in training mode")
    node.choice("spatial", (1,), 1)
    rows = x if x.ndim > 1 else ops.unsqueeze(x, 1)
    normal = normalize_channels(rows, mean, variance, scale, bias, node["epsilon"])
    return ops.reshape(normal, x.sizes)


@translates("InstanceNormalization")
def _instance_normalization(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return ops.instance_norm(x, weight=scale, bias=bias, eps=node["epsilon"])


@translates("GroupNormalization")
def _group_normalization(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Any:
    if node.version < 21:  # Its weights were per group, which its definition has right.
        return NotImplemented
    return ops.group_norm(x, node["num_groups"], scale, bias, node["epsilon"])


@translates("LRN")
def _lrn(node: Node, x: Tensor) -> Tensor:
    size, wide = node["size"], cast(x, computed_in(x.dtype))
    factors = node["alpha"], node["beta"], node["bias"]
    return cast(normalize_across_channels(wide, (size - 1) // 2, size // 2, *factors), x.dtype)


@translates("LpNormalization")
def _lp_normalization(node: Node, x: Tensor) -> Tensor:
    wide = cast(x, computed_in(x.dtype))
    norm = ops.vector_norm(wide, node.choice("p", (1, 2)), node.axis(x.ndim), True)
    return cast(ops.where(norm == 0, 0, wide / norm), x.dtype)
