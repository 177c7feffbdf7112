"""Convolution and pooling."""

from __future__ import annotations

from typing import Any

from partita import ops, sym
from partita.dtypes import computed_in
from partita.frontends.onnx.node import Node, translates
from partita.ops.arguments import require_rank, require_sizes
from partita.ops.creation import positions
from partita.ops.nn import pooling
from partita.ops.nn.convolution import convolve, convolve_transposed
from partita.ops.nn.patches import sum_patches
from partita.ops.nn.windows import Window, same_padding
from partita.ops.primitives import Reshape
from partita.ops.promotion import cast
from partita.ops.reductions import reduce
from partita.ops.tensor import Tensor
from partita.sym import Shape, Size, product, say

_AUTO_PADS = ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")


def _per_axis(node: Node, name: str, count: int, default: int) -> list[int]:
    values: list[int] = node.get(name) or [default] * count
    if len(values) != count:
        node.reject(f"needs {count} {name}, but got {values}")
    return values


def _geometry(node: Node, space: Shape, kernel: Shape) -> dict[str, Any]:
    """The strides, dilations and pads of windows over `space`."""
    rank, auto = len(space), node.choice("auto_pad", _AUTO_PADS, "NOTSET")
    if len(kernel) != rank:
        node.reject(f"got a kernel of {len(kernel)} axes for {rank} spatial axes")
    strides, dilations = (_per_axis(node, name, rank, 1) for name in ("strides", "dilations"))
    flat = [0] * 2 * rank if auto == "VALID" else _per_axis(node, "pads", 2 * rank, 0)
    pads: list[tuple[Size, Size]] = list(zip(flat[:rank], flat[rank:], strict=True))
    if auto.startswith("SAME"):
        axes = zip(space, kernel, strides, dilations, strict=True)
        pads = [same_padding(*axis, extra_first=auto == "SAME_LOWER") for axis in axes]
    return {"strides": strides, "dilations": dilations, "pads": pads}


def _convolution_geometry(node: Node, x: Tensor, weight: Tensor) -> dict[str, Any]:
    require_rank(x, 3)
    if node.get("kernel_shape"):
        require_sizes(weight, (*weight.sizes[:2], *node["kernel_shape"]), "weights")
    return {**_geometry(node, x.sizes[2:], weight.sizes[2:]), "groups": node["group"]}


@translates("Conv")
def convolution(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return convolve(x, weight, bias, **_convolution_geometry(node, x, weight))


@translates("ConvTranspose")
def _conv_transpose(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    geometry, rank = _convolution_geometry(node, x, weight), x.ndim - 2
    extra, wanted = _per_axis(node, "output_padding", rank, 0), node.get("output_shape")
    for axis, length in enumerate(x.sizes[2:]):
        stride, (before, after) = geometry["strides"][axis], geometry["pads"][axis]
        if wanted or node["auto_pad"].startswith("SAME"):
            span = (weight.sizes[2 + axis] - 1) * geometry["dilations"][axis] + 1
            target = wanted[axis - rank] if wanted else length * stride
            excess = stride * (length - 1) + extra[axis] + span - target
            cropped = sym.maximum(excess, 0)
            before = cropped // 2 if node["auto_pad"] == "SAME_UPPER" else cropped - cropped // 2
            after = excess - before
        geometry["pads"][axis] = before, after - extra[axis]
    return convolve_transposed(x, weight, bias, **geometry)


def _windows(node: Node, x: Tensor) -> tuple[Window, ...]:
    require_rank(x, 3)
    kernel = tuple(node["kernel_shape"])
    # With automatic padding, the formulas for both roundings give the same count.
    rounds_up = bool(node.get("ceil_mode")) and node["auto_pad"] in ("NOTSET", "")
    geometry = _geometry(node, x.sizes[2:], kernel)
    return pooling.windows_of(x, kernel, ceil_mode=rounds_up, **geometry)


@translates("MaxPool")
def _max_pool(node: Node, x: Tensor) -> Any:
    windows = _windows(node, x)
    values = pooling.max_pool(x, windows)
    if not node.gives(1):
        return values
    places, (batch, channels, *space) = pooling.max_pool_indices(x, windows), x.sizes
    if node["storage_order"]:
        by_column = ops.zeros_like(places)
        for axis in reversed(range(len(space))):
            length = sym.maximum(space[axis], 1)
            by_column, places = by_column * length + places % length, places // length
        places = by_column
    planes = positions(batch * channels, x.builder).reshape(batch, channels, *[1] * len(space))
    return values, places + planes * product(space)


@translates("AveragePool", note="Not dilations, ceil_mode and count_include_pad together")
def _average_pool(node: Node, x: Tensor) -> Tensor:
    windows, counts_pads = _windows(node, x), bool(node["count_include_pad"])
    # ONNX's reference counts the part of a window that overhangs the pads. PyTorch and ONNX Runtime
    # do not, and exported models mean theirs. Only with dilations is there no such tradition.
    if counts_pads and any(w.dilation > 1 and w.overhang != 0 for w in windows):
        node.refuse("with dilations, ceil_mode and count_include_pad together")
    return pooling.avg_pool(x, windows, count_include_pad=counts_pads)


@translates("LpPool")
def _lp_pool(node: Node, x: Tensor) -> Tensor:
    powers = abs(cast(x, computed_in(x.dtype))) ** node["p"]
    return cast(pooling.sum_pool(powers, _windows(node, x)) ** (1 / node["p"]), x.dtype)


@translates("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _global_pool(node: Node, x: Tensor) -> Tensor:
    require_rank(x, 2)
    wide = ops.unsqueeze(cast(x, computed_in(x.dtype)), -1)  # So that there is an axis to reduce.
    space = tuple(range(2, wide.ndim))
    match node.definition.operator:
        case "GlobalAveragePool":
            pooled = ops.mean(wide, space, True)
        case "GlobalMaxPool":
            pooled = reduce("maximum", wide, space, True)
        case _:
            pooled = ops.vector_norm(wide, node["p"], space, True)
    return cast(pooled.apply(Reshape(pooled.sizes[:-1])), x.dtype)


@translates("MaxUnpool")
def _max_unpool(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    require_rank(x, 3)
    kernel = node["kernel_shape"]
    geometry = _geometry(node, x.sizes[2:], tuple(kernel))
    axes = zip(x.sizes[2:], kernel, geometry["strides"], geometry["pads"], strict=True)
    space = tuple((n - 1) * stride + size - sum(pads) for n, size, stride, pads in axes)
    shape = node.sizes("output_shape") or (*x.sizes[:2], *space)
    node.builder.require(len(shape) == x.ndim, say("MaxUnpool got the output shape {}", shape))
    node.builder.require_shape(shape, "MaxUnpool")
    require_sizes(indices, x.sizes, "indices")
    flat = pooling.max_unpool(ops.flatten(x), ops.flatten(indices), (product(shape),))
    return flat.apply(Reshape(shape))


@translates("Col2Im")
def _col2im(node: Node, columns: Tensor) -> Tensor:
    space, kernel = node.sizes("image_shape") or (), node.sizes("block_shape") or ()
    return sum_patches(columns, space, kernel, **_geometry(node, space, kernel))
