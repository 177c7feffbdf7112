"""Normalisation layers."""

from __future__ import annotations

from typing import Any

from partita import ops
from partita.dtypes import FLOAT32, computed_in
from partita.frontends.onnx.node import Node, translates
from partita.ops.nn.norms import normalize_across_channels, normalize_channels, scale_and_shift
from partita.ops.promotion import cast
from partita.ops.tensor import Tensor


@translates("LayerNormalization", is_contributed=True)
def _layer_normalization(node: Node, x: Tensor, scale: Tensor, bias: Tensor | None) -> Any:
    axis = node.axis(x.ndim, default=-1)
    epsilon, axes = node.get("epsilon", 1e-5), tuple(range(axis, x.ndim))
    result = ops.layer_norm(x, x.sizes[axis:], scale, bias, epsilon)
    if node.output_count == 1:
        return result
    wide, stash = cast(x, computed_in(x.dtype)), node.dtype("stash_type", FLOAT32)
    spread = ops.rsqrt(ops.var(wide, axes, correction=0, keepdim=True) + epsilon)
    return result, cast(ops.mean(wide, axes, True), stash), cast(spread, stash)


@translates("RMSNormalization")
@translates("SimplifiedLayerNormalization", is_contributed=True)
def _rms_normalization(node: Node, x: Tensor, scale: Tensor) -> Tensor:
    shape = x.sizes[node.axis(x.ndim, default=-1) :]
    normal = ops.rms_norm(x, shape, None, node.get("epsilon", 1e-5))
    return scale_and_shift(cast(normal, scale.dtype), scale, None)


@translates("BatchNormalization", note="Inference only")
def _batch_normalization(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> Tensor:
    if node.get("training_mode") or any(node.definition.outputs[1:]):
        node.refuse("in training mode")
    node.choice("spatial", (1,), 1)
    rows = x if x.ndim > 1 else ops.unsqueeze(x, 1)
    return normalize_channels(rows, mean, variance, scale, bias, node["epsilon"]).reshape(x.sizes)  # type: ignore[no-any-return]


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
