"""Split, into outputs or into a sequence."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from partita import sym
from partita.errors import ShapeError
from partita.frontends.onnx.node import Node, translates
from partita.frontends.onnx.values import Known, dense, tensor_of
from partita.ops.cutting.cuts import STRICT_SPLIT, cut, unbind
from partita.ops.cutting.sequence import Cut
from partita.ops.primitives import Expand, Narrow, Reshape
from partita.ops.tensor import Tensor
from partita.partition import Balanced, Listed, Partition, rules
from partita.partition.layouts import starts_of
from partita.sym import Scope, Size, say

_INTO_SEQUENCE = replace(STRICT_SPLIT, by_number=partial(rules.split, when_empty=0))


@translates("Split")
def _split(node: Node, x: Tensor) -> tuple[Tensor, ...]:
    axis, count, builder = node.axis(x.ndim), node.output_count, node.builder
    partition: Partition
    if sizes := node.sizes("split"):
        if len(sizes) != count or "num_outputs" in node.attributes:
            raise ShapeError(f"Split has {count} outputs, so it needs that many sizes or none")
        partition = rules.split_sizes(x.sizes[axis], sizes, builder, allow_rest=False)
    elif "num_outputs" in node.attributes:
        if node["num_outputs"] != count:
            node.reject(f"has {count} outputs, but num_outputs is {node['num_outputs']}")
        partition = _last_shorter(x.sizes[axis], count, builder)
    else:
        partition = rules.split_even(x.sizes[axis], count, builder)
    return tuple(x.apply(Narrow(axis, *piece)) for piece in partition.pieces(count))


def _last_shorter(length: Size, count: int, scope: Scope) -> Listed:
    """Exactly `count` pieces of ceil(length / count), and the last takes what is left."""
    step = sym.ceildiv(length, count)
    lengths = (*[step] * (count - 1), length - step * (count - 1))
    template = "Split cannot cut a length of {} into {} pieces: the first {} would each take {}"
    scope.require(sym.ge(lengths[-1], 0), say(template, length, count, count - 1, step))
    return Listed(tuple(starts_of(lengths)), lengths, is_tiling=True)


@translates("SplitToSequence")
def _split_to_sequence(node: Node, x: Tensor) -> Any:
    axis, sizes = node.axis(x.ndim), node.input("split")
    if sizes is None:
        return cut(_INTO_SEQUENCE, x, 1, axis) if node["keepdims"] else unbind(x, axis)
    if dense(sizes).ndim == 0:
        size = node.size("split")
        message = say("SplitToSequence needs a positive size, but got {}", size)
        node.builder.require(sym.ge(size, 1), message)
        return cut(_INTO_SEQUENCE, x, size, axis)
    vector = tensor_of(sizes, node.builder)
    if vector.ndim == 1 and (step := _common_size(vector)):
        (count,), length = vector.sizes, x.sizes[axis]
        template = "SplitToSequence got {} sizes of {} for a length of {}"
        node.builder.require(sym.eq(count * step, length), say(template, count, step, length))
        return Cut("split", x, axis, Balanced(count, step))
    is_known = isinstance(sizes, Known) and sizes.ndim == 1
    return cut(_INTO_SEQUENCE, x, node.sizes("split") if is_known else vector, axis)


def _common_size(sizes: Tensor) -> int | None:
    """The one positive number that fills `sizes`. Pieces then have a length that is known now."""
    source = sizes.node
    while isinstance(source.op, Expand | Reshape):
        (source,) = source.operands
    values = sizes.builder.value_of(source)
    if values is None or not values.size or not 0 < values.min() == values.max():
        return None
    return int(values.min())
