"""The fused operators that ONNX Runtime's tools put into transformers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from partita import ops, sym
from partita.dtypes import INT32, INT64
from partita.errors import UnsupportedError
from partita.frontends.onnx.node import F, Node, translates
from partita.frontends.onnx.operators.attention import after, merge_heads, split_heads
from partita.ops.arguments import require_rank, require_sizes
from partita.ops.creation import positions
from partita.ops.cutting.joins import cat, stack
from partita.ops.nn.attention import attend, repeat_heads
from partita.ops.promotion import cast
from partita.ops.tensor import Tensor

Optional = Tensor | None


def _contributed(*names: str, note: str = "") -> Callable[[F], F]:
    return translates(*(f"com.microsoft.{name}" for name in names), note=note, is_contributed=True)


def _only(node: Node, *, inputs: int, outputs: int, attributes: str) -> None:
    """With no schema to check against, whatever is not understood here has to be refused."""
    if any(node.definition.inputs[inputs:]) or any(node.definition.outputs[outputs:]):
        node.refuse(f"with more than {inputs} inputs or {outputs} outputs")
    for name, value in node.attributes.items():
        if name not in attributes.split() and value not in (0, -1):
            node.refuse(f"with {name}={value!r}")


def _plus(x: Tensor, other: Optional) -> Tensor:
    return x if other is None else x + other


@_contributed("Gelu", "BiasGelu", "FastGelu")
def _gelu(node: Node, x: Tensor, bias: Optional) -> Tensor:
    return ops.gelu(_plus(x, bias), "tanh" if node.definition.operator == "FastGelu" else "none")


@_contributed("QuickGelu")
def _quick_gelu(node: Node, x: Tensor) -> Tensor:
    return x * ops.sigmoid(x * node.get("alpha", 1.702))


@_contributed("FusedMatMul")
def _fused_mat_mul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    _only(node, inputs=2, outputs=1, attributes="alpha transA transB")
    a, b = (x.mT if node.get(n) and x.ndim > 1 else x for x, n in ((a, "transA"), (b, "transB")))
    return ops.matmul(a, b) * float(node.get("alpha", 1))


@_contributed("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_norm(node: Node, x: Tensor, skip: Tensor, scale: Tensor) -> tuple[Any, ...]:
    if node.gives(1) or node.gives(2):
        node.refuse("with the outputs that only training needs")
    is_rms, epsilon = "Simplified" in node.definition.operator, node.get("epsilon", 1e-12)
    total = _plus(x + skip, node.tensor(3 if is_rms else 4))
    if is_rms:
        return ops.rms_norm(total, x.sizes[-1:], scale, epsilon), None, None, total
    return ops.layer_norm(total, x.sizes[-1:], scale, node.tensor(3), epsilon), None, None, total


@_contributed("EmbedLayerNormalization")
def _embed_layer_norm(
    node: Node, ids: Tensor, segments: Optional, words: Tensor, places: Tensor
) -> tuple[Tensor, ...]:
    require_rank(ids, 2, 2)
    kinds, scale, shift, mask, order = map(node.tensor, range(4, 9))
    order = positions(ids.sizes[1], node.builder) if order is None else order
    total = ops.embedding(ids, words) + ops.embedding(order, places)
    total = total if segments is None else total + ops.embedding(segments, kinds)
    normal = ops.layer_norm(total, total.sizes[-1:], scale, shift, node.get("epsilon", 1e-12))
    return (
        normal,
        cast(ops.sum(ops.zeros_like(ids) if mask is None else mask == 1, 1), INT32),
        total,
    )


def _padding_bias(node: Node, mask: Optional, key: Tensor) -> Optional:
    """A mask of lengths, or of ones and zeros by key or by query and key, as a bias of scores."""
    if mask is None:
        return None
    require_rank(mask, 1, 3, "a mask")
    if mask.ndim == 1:
        require_sizes(mask, key.sizes[:1], "lengths")
        mask = positions(key.sizes[2], node.builder) < mask[:, None]
    is_seen = cast(mask, INT64) > 0
    bias = ops.where(is_seen, 0.0, node.get("mask_filter_value", -10000.0))
    return cast(bias[:, None, None] if mask.ndim == 2 else bias[:, None], key.dtype)


def _attend(node: Node, query: Tensor, key: Tensor, value: Tensor, *masks: Optional) -> Tensor:
    padding, bias = _padding_bias(node, masks[0], key), masks[1]
    diagonal = key.sizes[2] - query.sizes[2] if node.get("unidirectional") else None
    bias = bias if padding is None else _plus(padding, bias)
    scale = node.get("scale") or None
    return merge_heads(attend(query, key, value, bias, scale=scale, diagonal=diagonal))


_ATTENTION_ATTRIBUTES = "num_heads scale unidirectional mask_filter_value"


@_contributed("Attention", note="No rotary embedding or shared cache buffer")
def _attention(
    node: Node, x: Tensor, weight: Tensor, bias: Optional, mask: Optional, past: Optional
) -> tuple[Tensor, ...]:
    _only(node, inputs=6, outputs=2, attributes=f"{_ATTENTION_ATTRIBUTES} qkv_hidden_sizes")
    widths = node.get("qkv_hidden_sizes") or [weight.sizes[-1] // 3] * 3
    parts = _plus(x @ weight, bias).split(widths, -1).exactly(3)
    query, key, value = (split_heads(part, node["num_heads"]) for part in parts)
    if past is not None:
        key, value = after(past[0], key), after(past[1], value)
    result = _attend(node, query, key, value, mask, node.tensor(5))
    return (result, stack([key, value])) if node.gives(1) else (result,)


@_contributed("MultiHeadAttention", note="No packed operands or shared cache buffer")
def _multi_head_attention(node: Node, *operands: Tensor) -> tuple[Tensor, ...]:
    _only(node, inputs=8, outputs=3, attributes=_ATTENTION_ATTRIBUTES)
    bias, mask, score_bias, past_key, past_value = map(node.tensor, range(3, 8))
    if len(operands) < 3 or any(x is None or x.ndim > 4 for x in operands[:3]):
        node.refuse("with packed operands")
    heads, start = [], 0
    for x in operands[:3]:
        if x.ndim == 3:
            own = None if bias is None else bias.narrow(0, start, x.sizes[2])
            x, start = split_heads(_plus(x, own), node["num_heads"]), start + x.sizes[2]  # type: ignore[assignment]
        heads.append(x)
    key, value = after(past_key, heads[1]), after(past_value, heads[2])
    return _attend(node, heads[0], key, value, mask, score_bias), key, value


def _rotated(x: Tensor, places: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool) -> Tensor:
    """(batch, heads, length, width) turned by the angles of (batch, length) positions."""
    half = cos.sizes[-1]
    cos, sin = (ops.embedding(places, table)[:, None] for table in (cos, sin))
    turned, rest = x.narrow(3, 0, 2 * half), x[..., 2 * half :]
    axis = 4 if interleaved else 3
    pairs = ops.unflatten(turned, 3, (half, 2) if interleaved else (2, half))
    a, b = (ops.select(pairs, axis, n) for n in range(2))
    turned = ops.flatten(stack([a * cos - b * sin, b * cos + a * sin], axis), 3)
    return turned if rest.sizes[3] == 0 else cat([turned, rest], 3)


@_contributed("RotaryEmbedding")
def _rotary_embedding(node: Node, x: Tensor, places: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    _only(node, inputs=4, outputs=1, attributes="interleaved num_heads rotary_embedding_dim scale")
    node.choice("scale", (1.0,), 1.0)
    if width := node.get("rotary_embedding_dim"):
        cos, sin = cos[:, : width // 2], sin[:, : width // 2]
    count = node.get("num_heads") or x.sizes[-1] // (2 * cos.sizes[-1])
    heads = split_heads(x, count) if x.ndim == 3 else x
    if places.ndim < 2:
        places = (positions(heads.sizes[2], node.builder) + ops.reshape(places, ()))[None]
    result = _rotated(heads, places, cos, sin, interleaved=bool(node.get("interleaved")))
    return merge_heads(result) if x.ndim == 3 else result


@_contributed("GroupQueryAttention", note="A cache that grows, and rows of one length")
def _group_query_attention(node: Node, query: Tensor, key: Any, value: Any) -> tuple[Tensor, ...]:
    names = "num_heads kv_num_heads scale do_rotary rotary_interleaved"
    _only(node, inputs=9, outputs=3, attributes=names)
    past_key, past_value, lasts, total, cos, sin = map(node.tensor, range(3, 9))
    heads, shared = node["num_heads"], node["kv_num_heads"]
    if key is None:
        packed = split_heads(query, heads + 2 * shared)
        query, key, value = packed.split([heads, shared, shared], 1).exactly(3)
    else:
        query, key, value = map(split_heads, (query, key, value), (heads, shared, shared))
    seen, length = 0 if past_key is None else past_key.sizes[2], query.sizes[2]
    is_ragged = ops.any(lasts != seen + length - 1) | ops.any(total != seen + length)
    message = sym.say(
        "GroupQueryAttention with padded rows or a shared cache buffer is not supported",
        error=UnsupportedError,
    )
    node.builder.require(sym.negate(node.condition(is_ragged)), message)
    if node.get("do_rotary"):
        if cos is None or sin is None:
            node.reject("needs cos_cache and sin_cache for do_rotary")
        places, pairing = (
            (positions(length, node.builder) + seen)[None],
            node.get("rotary_interleaved"),
        )
        query, key = (
            _rotated(x, places, cos, sin, interleaved=bool(pairing)) for x in (query, key)
        )
    key, value = after(past_key, key), after(past_value, value)
    wide = (repeat_heads(x, heads) for x in (key, value))
    return (
        merge_heads(attend(query, *wide, scale=node.get("scale") or None, diagonal=seen)),
        key,
        value,
    )
