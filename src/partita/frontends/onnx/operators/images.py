"""Resizing and sampling."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from partita import ops, sym
from partita.dtypes import FLOAT32, FLOAT64, INT64
from partita.errors import ShapeError
from partita.frontends.onnx.node import Node, translates
from partita.frontends.onnx.values import Known, dense, known, tensor_of
from partita.ops.arguments import as_size
from partita.ops.nn.resize import resize, scaled_length
from partita.ops.promotion import as_tensor, cast
from partita.ops.tensor import Tensor
from partita.sym import Size

_ASPECT_POLICIES = {"stretch": None, "not_larger": ops.minimum, "not_smaller": ops.maximum}


def _numbers(node: Node, name: str, count: int) -> list[Tensor] | None:
    """A float vector's elements. Old exporters give an empty one for an input that they omit."""
    value = (
        Known.constant(np.array(node[name], FLOAT32))
        if name in node.attributes
        else node.input(name)
    )
    if value is None:
        return None
    vector = tensor_of(value, node.builder)
    given = node.builder.specialize(sym.product(vector.sizes))
    if given not in (0, count):
        raise ShapeError(f"{node.definition.operator} needs {count} {name}, but got {given}")
    return [ops.select(vector, 0, n) for n in range(given)] or None


def _scaled_length(length: Size, scale: Tensor) -> Size:
    """The product is a float32, as in ONNX Runtime: 10 times 0.7 gives 7, and exactly it gives 6.

    A scale such as 2 or 1.5 leaves nothing to round, so its length stays an expression.
    """
    builder, fixed = scale.builder, known(scale)
    if fixed is not None and not ((value := fixed.array.item()) > 0 and value * 256 % 1 > 0):
        return scaled_length(length, scale, builder)
    is_positive = as_size(cast(scale > 0, INT64), builder)
    builder.require(sym.eq(is_positive, 1), sym.say("Resize needs scales that are positive"))
    return as_size(
        cast(ops.floor(cast(as_tensor(length, builder), FLOAT32) * scale), INT64), builder
    )


def _keeping_aspect(node: Node, x: Tensor, sizes: dict[int, Size]) -> tuple[Any, Any]:
    pick = _ASPECT_POLICIES[node.choice("keep_aspect_ratio_policy", _ASPECT_POLICIES, "stretch")]
    if pick is None:
        return sizes, None
    ratios = (cast(as_tensor(n, x.builder), FLOAT64) / x.sizes[axis] for axis, n in sizes.items())
    scale = functools.reduce(pick, ratios)
    lengths = {axis: cast(ops.floor(scale * x.sizes[axis] + 0.5), INT64) for axis in sizes}
    return {a: as_size(n, x.builder) for a, n in lengths.items()}, dict.fromkeys(sizes, scale)


@translates("Resize", "Upsample")
def _resize(node: Node, x: Tensor) -> Tensor:
    axes = node.axes(x.ndim) or range(x.ndim)
    given, factors = node.input("sizes"), _numbers(node, "scales", len(axes))
    has_sizes = given is not None and dense(given).sizes != (0,)
    if has_sizes == (factors is not None):
        node.reject("needs either scales or sizes")
    if factors is None:
        lengths, scales = _keeping_aspect(
            node, x, dict(zip(axes, node.sizes("sizes") or (), strict=True))
        )
    else:
        scales = dict(zip(axes, factors, strict=True))
        lengths = {axis: _scaled_length(x.sizes[axis], scale) for axis, scale in scales.items()}
    # Before opset 11 there was no choice of coordinates, and ONNX Runtime rounds up to shrink.
    if node.version == 10 and node["mode"] == "nearest":
        for axis in axes:
            if x.builder.decide(node.condition(scales[axis] < 1)):
                own = {axis: lengths.pop(axis)}
                x = resize(x, own, scales=scales, coordinates="asymmetric", rounding="ceil")
    coordinates, region = node.get("coordinate_transformation_mode", "asymmetric"), None
    if coordinates == "tf_half_pixel_for_nn":
        node.refuse(f"with coordinate_transformation_mode={coordinates!r}")
    if coordinates == "tf_crop_and_resize" and (roi := _numbers(node, "roi", 2 * len(axes))):
        region = {axis: (roi[n], roi[n + len(axes)]) for n, axis in enumerate(axes)}
    return resize(
        x,
        lengths,
        scales=scales,
        mode="linear" if node["mode"] == "bilinear" else node["mode"],
        coordinates=coordinates,
        rounding=node.get("nearest_mode", "floor"),
        cubic_coefficient=node.get("cubic_coeff_a", -0.75),
        exclude_outside=bool(node.get("exclude_outside")),
        antialias=bool(node.get("antialias")),
        region=region,
        extrapolation=node.get("extrapolation_value", 0.0),
    )


@translates("GridSample")
def _grid_sample(node: Node, x: Tensor, grid: Tensor) -> Tensor:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(node["mode"], node["mode"])
    return ops.grid_sample(x, grid, mode, node["padding_mode"], bool(node["align_corners"]))


@translates("AffineGrid")
def _affine_grid(node: Node, theta: Tensor) -> Tensor:
    return ops.affine_grid(theta, node.sizes("size"), bool(node["align_corners"]))
