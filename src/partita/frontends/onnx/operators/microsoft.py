"""The fused operators that ONNX Runtime's tools put into transformers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from partita import ops, sym
from partita.dtypes import INT32, INT64
from partita.frontends.onnx.node import F, Node, translates
from partita.frontends.onnx.operators.attention import after, merge_heads, split_heads
from partita.ops.arguments import require_rank
from partita.ops.creation import positions
from partita.ops.cutting.joins import cat, stack
from partita.ops.nn.attention import attend, repeat_heads
from partita.ops.promotion import cast
from partita.ops.tensor import Tensor
from partita.sym import Size


def _contributed(*names: str, note: str = "") -> Callable[[F], F]:
    return translates(*(f"com.microsoft.{name}" for name in names), note=note, is_contributed=True)


def _only(node: Node, *, inputs: int, outputs: int, attributes: str, **idle: list[Any]) -> None:
    """With no schema to check against, whatever is not understood here has to be refused.

    The `attributes` may have any value. `idle` has the values at which others change nothing.
    """
    if any(node.definition.inputs[inputs:]) or any(node.definition.outputs[outputs:]):
        node.refuse(f"with more than {inputs} inputs or {outputs} outputs")
    for name in node.attributes:
        if name not in attributes.split():
            node.choice(name, idle.get(name, ()))


def _plus(x: Tensor, other: Tensor | None) -> Tensor:
    return x if other is None else x + other


@_contributed("Gelu", "BiasGelu", "FastGelu")
def _gelu(node: Node, x: Tensor, bias: Tensor | None) -> Tensor:
    return ops.gelu(_plus(x, bias), "tanh" if node.definition.operator == "FastGelu" else "none")


@_contributed("QuickGelu")
def _quick_gelu(node: Node, x: Tensor) -> Tensor:
    return x * ops.sigmoid(x * node.get("alpha", 1.702))


@_contributed("FusedMatMul")
def _fused_mat_mul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    _only(
        node,
        inputs=2,
        outputs=1,
        attributes="alpha transA transB",
        transBatchA=[0],
        transBatchB=[0],
    )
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
    node: Node, ids: Tensor, segments: Tensor | None, words: Tensor, places: Tensor
) -> tuple[Tensor, ...]:
    require_rank(ids, 2, 2)
    kinds, scale, shift, mask, order = map(node.tensor, range(4, 9))
    order = positions(ids.sizes[1], node.builder) if order is None else order
    total = ops.embedding(ids, words) + ops.embedding(order, places)
    total = total if segments is None else total + ops.embedding(segments, kinds)
    normal = ops.layer_norm(total, total.sizes[-1:], scale, shift, node.get("epsilon", 1e-12))
    lengths = ops.sum(ops.zeros_like(ids) if mask is None else mask == 1, 1)
    return normal, cast(lengths, INT32), total


def _padding_bias(node: Node, mask: Tensor | None, key: Tensor) -> Tensor | None:
    """A mask of lengths, or of ones and zeros by key or by query and key, as a bias of scores."""
    if mask is None:
        return None
    require_rank(mask, 1, 3, "a mask")
    if mask.ndim == 1:
        is_lengths = sym.eq(mask.sizes[0], key.sizes[0])
        node.refuse_unless(is_lengths, "with a mask that is not one length for each row")
        mask = positions(key.sizes[2], node.builder) < mask[:, None]
    is_seen = cast(mask, INT64) > 0
    bias = ops.where(is_seen, 0.0, node.get("mask_filter_value", -10000.0))
    return cast(bias[:, None, None] if mask.ndim == 2 else bias[:, None], key.dtype)


def _attend(node: Node, query: Tensor, key: Tensor, value: Tensor, *masks: Tensor | None) -> Tensor:
    padding, bias = _padding_bias(node, masks[0], key), masks[1]
    diagonal = key.sizes[2] - query.sizes[2] if node.get("unidirectional") else None
    bias = bias if padding is None else _plus(padding, bias)
    scale = node.get("scale") or None
    return merge_heads(attend(query, key, value, bias, scale=scale, diagonal=diagonal))


_ATTENTION_ATTRIBUTES = "num_heads scale unidirectional mask_filter_value"


@_contributed(
    "Attention", note="No rotary embedding, shared cache buffer or mask of start positions"
)
def _attention(
    node: Node,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    past: Tensor | None,
) -> tuple[Tensor, ...]:
    names = f"{_ATTENTION_ATTRIBUTES} qkv_hidden_sizes rotary_embedding_dim"
    _only(node, inputs=6, outputs=2, attributes=names, do_rotary=[0], past_present_share_buffer=[0])
    widths = node.get("qkv_hidden_sizes") or [weight.sizes[-1] // 3] * 3
    parts = _plus(x @ weight, bias).split(widths, -1).exactly(3)
    query, key, value = (split_heads(part, node["num_heads"]) for part in parts)
    if past is not None:
        key, value = after(past[0], key), after(past[1], value)
    result = _attend(node, query, key, value, mask, node.tensor(5))
    return (result, stack([key, value])) if node.gives(1) else (result,)


@_contributed(
    "MultiHeadAttention", note="No packed operands, shared cache buffer or mask of start positions"
)
def _multi_head_attention(node: Node, *operands: Tensor) -> tuple[Tensor, ...]:
    _only(node, inputs=8, outputs=3, attributes=_ATTENTION_ATTRIBUTES)
    bias, mask, score_bias, past_key, past_value = map(node.tensor, range(3, 8))
    if len(operands) < 3 or any(x is None or x.ndim > 4 for x in operands[:3]):
        node.refuse("with packed operands")
    heads: list[Tensor] = []
    start: Size = 0
    for x in operands[:3]:
        if x.ndim == 3:
            own = None if bias is None else bias.narrow(0, start, x.sizes[2])
            x, start = split_heads(_plus(x, own), node["num_heads"]), start + x.sizes[2]
        heads.append(x)
    if node.get("unidirectional"):  # Nothing says how unequal queries and keys would line up.
        queries, keys = heads[0].sizes[2], heads[1].sizes[2]
        is_aligned = sym.any_of(sym.eq(queries, keys), sym.eq(queries, 1))
        node.refuse_unless(is_aligned, "that is unidirectional, with unequal queries and keys,")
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
    names = "interleaved num_heads rotary_embedding_dim"
    _only(node, inputs=4, outputs=1, attributes=names, scale=[1], is_packed_batching=[0])
    if width := node.get("rotary_embedding_dim"):
        cos, sin = cos[:, : width // 2], sin[:, : width // 2]
    count = node.get("num_heads") or sym.floordiv(x.sizes[-1], 2 * cos.sizes[-1])
    heads = split_heads(x, count) if x.ndim == 3 else x
    if places.ndim < 2:
        places = (positions(heads.sizes[2], node.builder) + ops.reshape(places, ()))[None]
    result = _rotated(heads, places, cos, sin, interleaved=bool(node.get("interleaved")))
    return merge_heads(result) if x.ndim == 3 else result


@_contributed("GroupQueryAttention", note="A cache that grows, and rows of one length")
def _group_query_attention(node: Node, query: Tensor, key: Any, value: Any) -> tuple[Tensor, ...]:
    _only(
        node, inputs=9, outputs=3,
        attributes="num_heads kv_num_heads scale causal do_rotary rotary_interleaved "
        "qk_norm_epsilon q_norm_epsilon k_norm_epsilon",
        softcap=[0], local_window_size=[-1], sliding_window_cache=[0], smooth_softmax=[-1, 0],
        qk_output=[0], kv_cache_bit_width=[0], k_quant_type=["NONE"], v_quant_type=["NONE"],
    )  # fmt: skip
    past_key, past_value, lasts, total, cos, sin = map(node.tensor, range(3, 9))
    heads, shared = node["num_heads"], node["kv_num_heads"]
    if key is None:
        packed = split_heads(query, heads + 2 * shared)
        query, key, value = packed.split([heads, shared, shared], 1).exactly(3)
    else:
        query, key, value = map(split_heads, (query, key, value), (heads, shared, shared))
    seen, length = 0 if past_key is None else past_key.sizes[2], query.sizes[2]
    is_ragged = ops.any(lasts != seen + length - 1) | ops.any(total != seen + length)
    is_even = sym.negate(node.condition(is_ragged))
    node.refuse_unless(is_even, "with padded rows or a shared cache buffer")
    if node.get("do_rotary"):
        if cos is None or sin is None:
            node.reject("needs cos_cache and sin_cache for do_rotary")
        places = (positions(length, node.builder) + seen)[None]
        pairing = bool(node.get("rotary_interleaved"))
        query, key = (_rotated(x, places, cos, sin, interleaved=pairing) for x in (query, key))
    key, value = after(past_key, key), after(past_value, value)
    wide = (repeat_heads(x, heads) for x in (key, value))
    diagonal = seen if node.get("causal", 1) else None
    result = attend(query, *wide, scale=node.get("scale") or None, diagonal=diagonal)
    return merge_heads(result), key, value
