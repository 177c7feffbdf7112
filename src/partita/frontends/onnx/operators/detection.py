"""The operators of object detectors."""

from __future__ import annotations

import math

from partita import ops, sym
from partita.dtypes import INT64, computed_in
from partita.frontends.onnx.node import Node, translates
from partita.frontends.onnx.operators.looping import Step, repeat
from partita.ops.arguments import as_size, require_rank, require_sizes
from partita.ops.arithmetic import any_true
from partita.ops.creation import positions
from partita.ops.cutting.joins import stack
from partita.ops.indexing import checked_index, true_positions
from partita.ops.primitives import Gather
from partita.ops.promotion import broadcast_all, cast
from partita.ops.reductions import reduce
from partita.ops.shapes import along
from partita.ops.tensor import Tensor
from partita.sym import Size


def _corners(node: Node, boxes: Tensor) -> tuple[Tensor, Tensor]:
    first, second = boxes[..., :2], boxes[..., 2:]
    if node["center_point_box"]:
        return first - second / 2, first + second / 2
    return ops.minimum(first, second), ops.maximum(first, second)


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


@translates("NonMaxSuppression")
def _non_max_suppression(node: Node, boxes: Tensor, scores: Tensor) -> Tensor:
    """Each round picks the best box that is left in every class of every image."""
    require_rank(scores, 3, 3)
    builder, (batch, classes, count) = node.builder, scores.sizes
    require_sizes(boxes, (batch, count, 4), "boxes")
    rounds = builder.facts.simplify(sym.clamp(node.size("max_output_boxes_per_class", 0), 0, count))
    overlap_limit, least = node.tensor("iou_threshold"), node.tensor("score_threshold")
    low, high = (ops.expand(c[:, None], (batch, classes, count, 2)) for c in _corners(node, boxes))
    places = positions(count, builder)

    def pick(turn: Size, state: list[Tensor]) -> Step:
        alive, chosen = state
        best = reduce("maximum", ops.where(alive, scores, -math.inf), 2, True)
        place = reduce("minimum", ops.where(alive & (scores == best), places, count), 2, True)
        at = ops.expand(ops.clamp(place, max=count - 1)[..., None], (batch, classes, 1, 2))
        own_low, own_high = ops.gather(low, 2, at), ops.gather(high, 2, at)
        shared = _area(ops.relu(ops.minimum(high, own_high) - ops.maximum(low, own_low)))
        overlap = shared / (_area(high - low) + _area(own_high - own_low) - shared)
        limit = 0.0 if overlap_limit is None else ops.reshape(overlap_limit, ())
        alive = alive & (places != place) & ~((shared > 0) & (overlap > limit))
        chosen = ops.where(positions(rounds, builder) == turn, place, chosen)
        return Step([alive, chosen], stop=sym.negate(any_true(alive)))

    eligible = scores == scores if least is None else scores > ops.reshape(least, ())
    nothing = ops.full((batch, classes, rounds), count, dtype=INT64, builder=builder)
    _, chosen = repeat(builder, rounds, [eligible, nothing], pick)
    found = true_positions(chosen < count)
    return stack([*found[:2], chosen.apply(Gather(), *found)], 1)  # type: ignore[no-any-return]


def _samples(node: Node, start: Tensor, end: Tensor, bins: int, length: Size) -> list[Tensor]:
    """Along one axis: the elements that each bin reads, their weights, and how many samples it has.

    The first two have the axes (region, bin, sample, neighbour).
    """
    builder, extent = node.builder, end - start
    if node.get("coordinate_transformation_mode") != "half_pixel":
        extent = ops.clamp(extent, 1)
    else:
        start = start - 0.5
    start, width = (ops.reshape(x, x.sizes[0], 1, 1, 1) for x in (start, extent / bins))
    most: Size = node["sampling_ratio"]
    count = ops.full_like(width, most) if most else ops.clamp(ops.ceil(width), 0)
    if not most:
        most = sym.maximum(as_size(reduce("maximum", cast(count, INT64), None, False), builder), 0)
    sample, neighbour = positions(most, builder, trailing=1), positions(2, builder)
    at = start + positions(bins, builder, trailing=2) * width + (sample + 0.5) * width / count
    is_inside = (at >= -1) & (at <= length) & (sample < count)
    at = ops.clamp(at, 0, length - 1)
    weight = ops.where(neighbour == 0, 1 - (at - ops.floor(at)), at - ops.floor(at))
    return [cast(at, INT64) + neighbour, ops.where(is_inside, weight, 0), sample < count]


@translates("RoiAlign")
def _roi_align(node: Node, x: Tensor, regions: Tensor, images: Tensor) -> Tensor:
    require_rank(x, 4, 4)
    require_rank(images, 1, 1)
    require_sizes(regions, (*images.sizes, 4), "rois")
    edges = cast(regions, computed_in(regions.dtype)) * node["spatial_scale"]
    rows = _samples(node, edges[:, 1], edges[:, 3], node["output_height"], x.sizes[2])
    columns = _samples(node, edges[:, 0], edges[:, 2], node["output_width"], x.sizes[3])
    # The axes are (region, channel, row, column, then a sample and a neighbour for each of those).
    row, row_weight, has_row = (t[:, None, :, None, :, :, None, None] for t in rows)
    column, column_weight, has_column = (t[:, None, None, :, None, None] for t in columns)
    image = along(checked_index(images, x.sizes[0], from_end=False), 0, 8)
    channel = along(positions(x.sizes[1], x.builder), 1, 8)
    values = cast(
        x.apply(Gather(), *broadcast_all([image, channel, row, column])), computed_in(x.dtype)
    )
    weight, is_sample, inner = row_weight * column_weight, has_row & has_column, (4, 5, 6, 7)
    shares = ops.where(weight == 0, 0, values * weight)
    count = ops.sum(is_sample, inner)
    if node.choice("mode", ("avg", "max")) == "avg":
        return cast(ops.sum(shares, inner) / ops.clamp(count, 1), x.dtype)
    greatest = reduce("maximum", ops.where(is_sample, shares, -math.inf), inner, False)
    return cast(ops.where(count > 0, greatest, 0), x.dtype)
