"""Operators that read and write at positions that are data."""

from __future__ import annotations

from typing import Any

from partita import ops, sym
from partita.dtypes import INT64, computed_in, is_float
from partita.frontends.onnx.node import Node, translates
from partita.frontends.onnx.values import known, tensor_of
from partita.ops.arguments import require_sizes
from partita.ops.creation import positions
from partita.ops.distinct import equal_slices
from partita.ops.indexing import (
    checked_index,
    positions_around,
    positions_with,
    take_along,
    true_positions,
)
from partita.ops.primitives import Concat, Gather, Reshape
from partita.ops.promotion import cast, expanded
from partita.ops.scattering import scatter_at
from partita.ops.tensor import Tensor
from partita.sym import say

_COMBINERS = {
    "none": None, "add": "add", "mul": "mul", "min": "minimum", "max": "maximum", "mean": "add"
}  # fmt: skip


@translates("Gather")
def _gather(node: Node, x: Tensor) -> Tensor:
    axis, indices = node.axis(x.ndim), known(node.inputs[1])
    if indices is not None and indices.array.size == 1:
        picked = ops.select(x, axis, node.size("indices"))
        return picked.apply(Reshape(picked.sizes[:axis] + indices.sizes + picked.sizes[axis:]))
    return take_along(x, axis, tensor_of(node.inputs[1], node.builder), from_end=True)


@translates("GatherElements")
def _gather_elements(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return x.apply(Gather(), *positions_with(x, node.axis(x.ndim), indices, from_end=True))


def _addressed(x: Tensor, indices: Tensor, batch: int = 0) -> list[Tensor]:
    """The positions in `x` that the tuples along the last axis of `indices` address."""
    builder, name = x.builder, x.builder.origin.operator
    *outer, last = indices.sizes
    width = builder.specialize(last)
    message = say("{} got indices of shape {} for the shape {}", name, indices.sizes, x.sizes)
    builder.require(0 <= batch <= len(outer) and batch + width <= x.ndim, message)
    places = []
    for dim in range(batch):
        builder.require(sym.eq(outer[dim], x.sizes[dim]), message)
        places.append(positions(outer[dim], builder, trailing=len(outer) - 1 - dim))
    for n in range(width):
        places.append(checked_index(indices[..., n], x.sizes[batch + n], from_end=True))
    if places:
        return positions_around(x, 0, [expanded(place, tuple(outer)) for place in places])
    whole = (positions(size, builder, trailing=x.ndim - 1 - d) for d, size in enumerate(x.sizes))
    return [expanded(along, (*outer, *x.sizes)) for along in whole]


@translates("GatherND")
def _gather_nd(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return x.apply(Gather(), *_addressed(x, indices, node.get("batch_dims", 0)))


def _scatter(node: Node, x: Tensor, places: list[Tensor], updates: Tensor) -> Tensor:
    require_sizes(updates, places[0].sizes, "updates")
    reduction = node.choice("reduction", _COMBINERS, "none")
    if reduction != "mean":
        return scatter_at(x, places, updates, _COMBINERS[reduction])
    wide = computed_in(x.dtype) if is_float(x.dtype) else INT64
    total = scatter_at(cast(x, wide), places, cast(updates, wide), "add")
    count = scatter_at(ops.ones_like(total), places, ops.ones_like(updates, dtype=wide), "add")
    return cast(total / count if is_float(wide) else total // count, x.dtype)


@translates("ScatterElements", "Scatter")
def _scatter_elements(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return _scatter(node, x, positions_with(x, node.axis(x.ndim), indices, from_end=True), updates)


@translates("ScatterND")
def _scatter_nd(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return _scatter(node, x, _addressed(x, indices), updates)


@translates("TensorScatter")
def _tensor_scatter(node: Node, cache: Tensor, update: Tensor, starts: Tensor | None) -> Tensor:
    axis = node.axis(cache.ndim)
    places = positions(update.sizes[axis], node.builder, trailing=cache.ndim - 1 - axis)
    if starts is not None:
        places = places + starts.reshape(cache.sizes[0], *[1] * (cache.ndim - 1))
    if node.choice("mode", ("linear", "circular")) == "circular":
        places = places % cache.sizes[axis]
    where = positions_with(cache, axis, expanded(places, update.sizes), from_end=False)
    return _scatter(node, cache, where, update)


@translates("NonZero")
def _non_zero(node: Node, x: Tensor) -> Tensor:
    first, *rest = (ops.unsqueeze(along, 0) for along in true_positions(x))
    return first.apply(Concat(0), *rest)[: x.ndim]


@translates("Compress")
def _compress(node: Node, x: Tensor, condition: Tensor) -> Tensor:
    x, axis = (x, node.axis(x.ndim)) if "axis" in node.attributes else (ops.flatten(x), 0)
    (chosen,) = true_positions(condition[: x.sizes[axis]])
    return x.apply(Gather(), *positions_around(x, axis, [chosen]))


@translates("Unique")
def _unique(node: Node, x: Tensor) -> tuple[Tensor, ...]:
    x, axis = (x, node.axis(x.ndim)) if "axis" in node.attributes else (ops.flatten(x), 0)
    firsts, groups, counts = equal_slices(x, axis)
    if not node["sorted"]:
        by_appearance = ops.argsort(firsts)
        firsts, counts = firsts[by_appearance], counts[by_appearance]
        groups = ops.argsort(by_appearance)[groups]
    return ops.index_select(x, axis, firsts), firsts, groups, counts


@translates("ReverseSequence")
def _reverse_sequence(node: Node, x: Tensor, lengths: Tensor) -> Tensor:
    time, batch = node.axis(2, "time_axis"), node.axis(2, "batch_axis")
    require_sizes(lengths, (x.sizes[batch],), "sequence_lens")
    lengths = checked_index(lengths, x.sizes[time] + 1, from_end=False)
    lengths = lengths.reshape(x.sizes[batch], *[1] * (x.ndim - 1 - batch))
    steps = positions(x.sizes[time], node.builder, trailing=x.ndim - 1 - time)
    source = ops.where(steps < lengths, lengths - 1 - steps, steps)
    return ops.gather(x, time, expanded(source, x.sizes))


@translates("ai.onnx.ml.ArrayFeatureExtractor")
def _array_feature_extractor(node: Node, x: Tensor, indices: Tensor) -> Any:
    rows = x if x.ndim > 1 else ops.unsqueeze(x, 0)
    return take_along(rows, rows.ndim - 1, ops.flatten(indices), from_end=False)
