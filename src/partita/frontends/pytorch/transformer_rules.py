"""The fused operators that PyTorch's own transformer layers call when no gradient is needed."""

from __future__ import annotations

import math
from typing import Any

from partita import ops
from partita.dtypes import BOOL
from partita.frontends.pytorch.site import Site
from partita.frontends.pytorch.tensor_rules import Rule
from partita.ops.nn.attention import attend
from partita.ops.tensor import Tensor

_BY_KEY = 1  # The `mask_type` of a mask whose axes are the batch and the keys.


def _attention(
    sources: tuple[Tensor, ...], heads: int, weights: Any, mask: Tensor | None, mask_type: Any
) -> tuple[Tensor, Tensor]:
    """The result, and the weight of each key. Any element of a mask but 0 hides its key."""
    packed, packed_bias, projection, projection_bias = weights
    if all(source.node is sources[0].node for source in sources):
        parts = ops.chunk(ops.linear(sources[0], packed, packed_bias), 3, -1)
    else:
        parts = map(ops.linear, sources, ops.chunk(packed, 3), ops.chunk(packed_bias, 3))
    query, key, value = (ops.transpose(ops.unflatten(x, 2, (heads, -1)), 1, 2) for x in parts)
    scores, seen = query @ key.mT * query.shape[-1] ** -0.5, None
    if mask is not None:
        seen = ~ops.to(mask[:, None, None] if mask_type == _BY_KEY else mask, BOOL)
        scores = ops.where(seen, scores, -math.inf)
    mixed = attend(query, key, value, seen, masked_rows_are_zero=False)
    merged = ops.flatten(ops.transpose(mixed, 1, 2), 2)
    return ops.linear(merged, projection, projection_bias), ops.softmax(scores, -1)


def _multi_head_attention(*args: Any, site: Site) -> tuple[Tensor, Tensor | None]:
    query, key, value, _, heads, *weights, mask, needs_weights, averages, mask_type = args
    result, shares = _attention((query, key, value), heads, weights, mask, mask_type)
    if not needs_weights:
        return result, None if site.recorded[1] is None else ops.flatten(result)[:0]
    return result, ops.mean(shares, 1) if averages else shares


def _encoder_layer(x: Tensor, width: int, heads: int, *args: Any) -> Tensor:
    weights, (uses_gelu, norms_first, eps), norms = args[:4], args[4:7], args[7:11]
    up, down, masking = args[11:13], args[13:15], args[15:]
    activation = ops.gelu if uses_gelu else ops.relu

    def mix(x: Tensor) -> Tensor:
        return _attention((x, x, x), heads, weights, *masking)[0]

    def feed(x: Tensor) -> Tensor:
        return ops.linear(activation(ops.linear(x, *up)), *down)

    for block, norm in ((mix, norms[:2]), (feed, norms[2:])):
        if norms_first:
            x = x + block(ops.layer_norm(x, (width,), *norm, eps))
        else:
            x = ops.layer_norm(x + block(x), (width,), *norm, eps)
    return x


RULES: dict[str, Rule] = {
    "_native_multi_head_attention": _multi_head_attention,
    "_transformer_encoder_layer_fwd": _encoder_layer,
}
