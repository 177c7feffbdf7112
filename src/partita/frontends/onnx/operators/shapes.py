"""Operators that rearrange, cut and join."""

from __future__ import annotations

from typing import Any

from partita import ops, sym
from partita.errors import ArgumentError, ShapeError
from partita.frontends.onnx.node import Node, translates
from partita.frontends.onnx.values import Known
from partita.ops.indexing import slice_axis
from partita.ops.padding import pad_axes
from partita.ops.primitives import Concat, Reshape
from partita.ops.primitives.views import replaced
from partita.ops.promotion import broadcast_shapes, expanded
from partita.ops.shapes import inferred_shape, remap, without_dims
from partita.ops.tensor import Tensor
from partita.sym import Condition, Facts, Shape, Size, product, say

_UNREACHABLE = 2**62


@translates("Reshape")
def _reshape(node: Node, x: Tensor) -> Tensor:
    facts, own = node.builder.facts, x.sizes
    is_computed = isinstance(node.input("shape"), Known)
    shape = []
    for dim, size in enumerate(node.sizes("shape") or ()):
        # A 0 copies the input's size, which a size that was computed from shapes seldom means.
        copied = own[dim] if dim < len(own) and not node.get("allowzero") else 0
        if not (is_computed and node.scope.expect(_is_literal(size, copied, facts))):
            size = facts.simplify(sym.select(sym.eq(size, 0), copied, size))
        shape.append(size)
    if all(size == -1 or facts.proves(sym.ge(size, 0)) for size in shape):
        return x.apply(Reshape(inferred_shape(x, own, tuple(shape), allow_empty=True)))
    return x.apply(Reshape(_inferred_at_run_time(x, tuple(shape))))


def _is_literal(size: Size, copied: Size, facts: Facts) -> Condition:
    """Whether a size in a new shape stands for itself."""
    is_positive = facts.simplify(sym.ge(size, 1))
    if is_positive is True:
        return True
    if copied in (0, size) or facts.given(sym.eq(size, 0)).proves(sym.eq(copied, 0)):
        return sym.ge(size, 0)
    return is_positive


def _inferred_at_run_time(x: Tensor, shape: Shape) -> Shape:
    """`shape` with its -1 replaced, where it is not known which size that is, if any."""
    builder = x.builder
    flags = [builder.facts.simplify(sym.eq(size, -1)) for size in shape]
    given = product(sym.select(flag, 1, size) for flag, size in zip(flags, shape, strict=True))
    count = sym.total(sym.select(flag, 1, 0) for flag in flags)
    message = say("cannot reshape {} to {}", x.sizes, shape)
    builder.require(sym.le(count, sym.select(sym.ge(given, 1), 1, 0)), message)
    rest = sym.floordiv(product(x.sizes), sym.maximum(given, 1))
    return tuple(sym.select(flag, rest, size) for flag, size in zip(flags, shape, strict=True))


@translates("Flatten")
def _flatten(node: Node, x: Tensor) -> Tensor:
    axis, sizes = x.ndim if node["axis"] == x.ndim else node.axis(x.ndim), x.sizes
    return x.apply(Reshape((product(sizes[:axis]), product(sizes[axis:]))))


@translates("Squeeze")
def _squeeze(node: Node, x: Tensor) -> Tensor:
    axes = node.axes(x.ndim)
    return without_dims(x, axes) if axes else ops.squeeze(x)


@translates("Unsqueeze")
def _unsqueeze(node: Node, x: Tensor) -> Tensor:
    rank = x.ndim + len(node.sizes("axes") or ())
    axes, own = node.axes(rank) or (), iter(x.sizes)
    return x.apply(Reshape(tuple(1 if dim in axes else next(own) for dim in range(rank))))


@translates("Transpose")
def _transpose(node: Node, x: Tensor) -> Tensor:
    return ops.permute(x, node["perm"]) if node.get("perm") else x.T


@translates("Expand")
def _expand(node: Node, x: Tensor) -> Tensor:
    shape = node.sizes("shape") or ()
    node.builder.require_shape(shape, "Expand")
    return expanded(x, broadcast_shapes([x.sizes, shape], node.builder))


@translates("Tile")
def _tile(node: Node, x: Tensor) -> Tensor:
    repeats = node.sizes("repeats") or ()
    if len(repeats) != x.ndim:
        raise ShapeError(f"Tile got {len(repeats)} repeats for a tensor of rank {x.ndim}")
    return ops.tile(x, repeats)


@translates("Concat")
def _concat(node: Node, first: Tensor, *rest: Tensor) -> Tensor:
    return first.apply(Concat(node.axis(first.ndim)), *rest) if rest else first


@translates("Slice")
def _slice(node: Node, x: Tensor) -> Tensor:
    starts, ends = node.sizes("starts") or (), node.sizes("ends") or ()
    axes = node.axes(x.ndim) or range(len(starts))
    steps = node.sizes("steps") or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ShapeError("Slice needs as many starts as ends, axes and steps")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if isinstance(step, int) and step > 0:
            if isinstance(x.sizes[axis], int) and isinstance(node.input("ends"), Known):
                # A table that is cut to a length, as of positions, is meant to be long enough.
                node.scope.expect(sym.le(end, x.sizes[axis]))
            x = slice_axis(x, axis, start, end, step)
        else:
            x = _slice_either_way(x, axis, start, end, step)
    return x


def _slice_either_way(x: Tensor, axis: int, start: Size, end: Size, step: Size) -> Tensor:
    size, simplify = x.sizes[axis], x.builder.facts.simplify
    x.builder.require(sym.ne(step, 0), say("Slice got a step of 0", error=ArgumentError))
    back = simplify(sym.select(sym.lt(step, 0), 1, 0))

    def clamped(bound: Size, low: Size) -> Size:
        if isinstance(bound, int) and abs(bound) >= _UNREACHABLE:
            return size - back if bound > 0 else sym.minimum(low, size - back)
        bound = bound + simplify(sym.select(sym.lt(bound, 0), size, 0))
        return sym.clamp(bound, low, size - back)

    first, last = clamped(start, 0), clamped(end, -back)
    step = sym.clamp(step, -_UNREACHABLE, _UNREACHABLE)
    span = sym.select(sym.lt(step, 0), first - last, last - first)
    length = simplify(sym.ceildiv(sym.maximum(span, 0), sym.maximum(step, -step, 1)))
    shape = replaced(x.sizes, axis, length)
    return remap(x, shape, lambda *at: replaced(at, axis, first + at[axis] * step))


@translates("DepthToSpace")
def _depth_to_space(node: Node, x: Tensor) -> Tensor:
    block, (batch, _, height, width) = node["blocksize"], x.sizes
    if node.choice("mode", ("DCR", "CRD"), "DCR") == "DCR":
        blocks = ops.unflatten(x, 1, (block, block, -1)).permute(0, 3, 4, 1, 5, 2)
    else:
        blocks = ops.unflatten(x, 1, (-1, block, block)).permute(0, 1, 4, 2, 5, 3)
    return ops.reshape(blocks, batch, blocks.sizes[1], height * block, width * block)


@translates("SpaceToDepth")
def _space_to_depth(node: Node, x: Tensor) -> Tensor:
    block = node["blocksize"]
    blocks = ops.unflatten(ops.unflatten(x, 3, (-1, block)), 2, (-1, block))
    is_channel_last = node.choice("mode", ("DCR", "CRD"), "DCR") == "DCR"
    order = (0, 3, 5, 1, 2, 4) if is_channel_last else (0, 1, 3, 5, 2, 4)
    return ops.flatten(blocks.permute(order), 1, 3)


@translates("Pad")
def _pad(node: Node, x: Tensor) -> Any:
    modes = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
    given, pads = node.axes(x.ndim), node.sizes("pads") or ()
    axes = range(x.ndim) if given is None else given
    if len(pads) != 2 * len(axes):
        raise ShapeError(f"Pad got {len(pads)} pads for {len(axes)} axes")
    fill = node.tensor("constant_value")
    value = node.get("value", 0) if fill is None or fill.sizes == (0,) else fill.reshape(())
    widths = {axis: (pads[n], pads[n + len(axes)]) for n, axis in enumerate(axes)}
    return pad_axes(x, widths, mode=modes[node.choice("mode", modes)], value=value)
