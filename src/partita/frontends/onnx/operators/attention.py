"""Attention, kept whole wherever Partita's own operator can express it."""

from __future__ import annotations

from typing import Any

from partita import ops, sym
from partita.dtypes import BOOL, FLOAT64, is_float
from partita.frontends.onnx.node import Node, translates
from partita.ops.arguments import require_rank
from partita.ops.nn.attention import attend, repeat_heads
from partita.ops.primitives import Concat
from partita.ops.tensor import Tensor
from partita.sym import Size


def split_heads(x: Tensor, heads: Size) -> Tensor:
    """(batch, length, heads * width) as (batch, heads, length, width)."""
    require_rank(x, 3, 3)
    return ops.transpose(ops.unflatten(x, 2, (heads, -1)), 1, 2)


def merge_heads(x: Tensor) -> Tensor:
    return ops.flatten(ops.transpose(x, 1, 2), 2)


def after(past: Tensor | None, new: Tensor) -> Tensor:
    return new if past is None else past.apply(Concat(2), new)


def _needs_definition(node: Node, mask: Tensor | None) -> bool:
    return (
        node.gives(3)
        or node["softcap"] != 0
        or node.input("nonpad_kv_seqlen") is not None
        or max(node.get("left_window_size", -1), node.get("right_window_size", -1)) >= 0
        or (mask is not None and not (mask.ndim and (mask.dtype == BOOL or is_float(mask.dtype))))
        or ("softmax_precision" in node.attributes and node.dtype("softmax_precision") == FLOAT64)
    )


@translates("Attention")
def _attention(
    node: Node,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
) -> Any:
    if _needs_definition(node, mask) or value.dtype != query.dtype:
        return NotImplemented
    if is_packed := query.ndim == 3:
        query = split_heads(query, node["q_num_heads"])
        key, value = (split_heads(x, node["kv_num_heads"]) for x in (key, value))
    for x in (query, key, value):
        require_rank(x, 4, 4)
    key, value = after(past_key, key), after(past_value, value)
    # A mask that is shorter than the keys is padded, not broadcast.
    if mask is not None and node.version >= 24:
        if not node.scope.expect(sym.eq(mask.sizes[-1], key.sizes[2])):
            return NotImplemented
    seen = 0 if past_key is None else past_key.sizes[2]
    result = attend(
        query,
        repeat_heads(key, query.sizes[1]),
        repeat_heads(value, query.sizes[1]),
        mask,
        scale=node.get("scale"),
        diagonal=seen if node["is_causal"] else None,
    )
    return merge_heads(result) if is_packed else result, key, value
