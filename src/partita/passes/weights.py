"""Folds constant scales into weights, and merges matrix products that share their input."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from partita.dtypes import FLOAT32, FLOAT64, Array
from partita.graph import Constant, Edits, Graph, Node, Replay
from partita.ops.nn.convolution import Convolution
from partita.ops.primitives import Elementwise, Expand, MatMul, Narrow, Permute, Reshape, View
from partita.passes.patterns import contents, count_uses, function_of, graphs_in
from partita.stowage import rest, stow


@dataclass(frozen=True)
class _Layer:
    """`last` is `product * scale + shift`, perhaps reshaped, with one number for each channel."""

    product: Node
    last: Node
    scale: Array | None = None
    shift: Array | None = None
    folded: tuple[Node, ...] = ()

    @property
    def weight(self) -> Array:
        """With the channels along its first axis."""
        weight = contents(self.product.operands[1])
        assert weight is not None
        weight = weight.T if isinstance(self.product.op, MatMul) else weight
        if self.scale is None:
            return weight
        scaled: Array = (weight.T * self.scale.astype(weight.dtype)).T
        return scaled


def fold_and_merge_layers(graph: Graph) -> Edits:
    uses, edits = count_uses(graph), {}
    for body in graphs_in(graph):
        only_user = {n: node for node in body.nodes for n in node.operands if uses[n] == 1}
        siblings: dict[Node, list[_Layer]] = {}
        for node in body.nodes:
            if _owns_its_weight(node, uses):
                key = node.operands[0] if isinstance(node.op, MatMul) else node
                siblings.setdefault(key, []).append(_layer(node, only_user))
        for layers in siblings.values():
            if len(layers) > 1 or layers[0].scale is not None:
                group = _Group(layers)
                edits.update({one.last: partial(group.build, n) for n, one in enumerate(layers)})
    return edits


def _owns_its_weight(node: Node, uses: Counter[Node]) -> bool:
    """Whether a changed weight would replace the old one, rather than be held beside it."""
    if not (isinstance(node.op, Convolution) or (node.op == MatMul() and len(node.shape) == 2)):
        return False
    weight = base = node.operands[1]
    while isinstance(base.op, View) and uses[base] == 1:
        (base,) = base.operands
    if not isinstance(base.op, Constant) or uses[base] != 1 or not base.op.array.size:
        return False
    return weight.type.numel == base.op.array.size and contents(weight) is not None


def _layer(product: Node, only_user: dict[Node, Node]) -> _Layer:
    """The longest run of scales and shifts that follows `product`."""
    layer, node, channels = _Layer(product, product), product, product.shape[1]
    while (user := only_user.get(node)) and product.dtype in (FLOAT32, FLOAT64):
        dim = len(user.shape) - 1 if isinstance(product.op, MatMul) else 1
        if isinstance(user.op, Reshape) and isinstance(product.op, MatMul):
            if user.shape[-1:] != (channels,):
                break
        elif (longer := _extended(layer, node, user, dim)) is not None:
            layer = longer
        else:
            break
        node = user
    return layer


def _extended(layer: _Layer, node: Node, user: Node, dim: int) -> _Layer | None:
    function = function_of(user)
    if function not in ("add", "mul") and (
        function not in ("sub", "div") or user.operands[0] is not node
    ):
        return None
    if (numbers := _per_channel(user.operands[user.operands[0] is node], dim)) is None:
        return None
    scale, shift = layer.scale, layer.shift
    with np.errstate(all="ignore"):
        if function in ("add", "sub"):
            numbers = numbers if function == "add" else -numbers
            shift = numbers if shift is None else shift + numbers
        else:
            numbers = numbers if function == "mul" else 1 / numbers
            scale = numbers if scale is None else scale * numbers
            shift = None if shift is None else shift * numbers
    # A scale beyond these bounds could make ordinary weights overflow or vanish.
    if scale is not None and not ((scale == 0) | (abs(scale) > 1e-15) & (abs(scale) < 1e15)).all():
        return None
    if shift is not None and not (abs(shift) <= np.finfo(user.dtype).max).all():
        return None
    return replace(layer, last=user, scale=scale, shift=shift, folded=(*layer.folded, user))


def _per_channel(node: Node, dim: int) -> Array | None:
    """The vector that `node` is along `dim`, if it is constant and the same along other axes."""
    array = contents(node.operands[0] if isinstance(node.op, Expand) else node)
    channels = node.shape[dim]
    if array is None or array.size != array.shape[dim] or not isinstance(channels, int):
        return None
    return np.broadcast_to(array.ravel().astype(FLOAT64), channels) if array.size else None


@dataclass
class _Group:
    """Layers with one input, to be computed as one with all of their channels."""

    layers: Sequence[_Layer]
    _merged: Node | None = field(default=None, init=False)

    def build(self, position: int, replay: Replay) -> Node:
        layer, emit = self.layers[position], replay.builder.emit
        if self._merged is None:
            nodes = (node for one in self.layers for node in (one.product, *one.folded))
            with replay.builder.at(self.layers[0].product.origin.absorbing(nodes)):
                self._merged = self._merge(replay)
        start = sum(one.product.shape[1] for one in self.layers[:position])
        own = emit(Narrow(1, start, layer.product.shape[1]), self._merged)
        return emit(Reshape(replay.sizes(layer.last.shape)), own)

    def _merge(self, replay: Replay) -> Node:
        builder, product = replay.builder, self.layers[0].product
        weights = [layer.weight for layer in self.layers]
        array = np.concatenate(weights) if len(weights) > 1 else weights[0]
        if isinstance(product.op, Convolution):
            weight = builder.constant(stow(np.ascontiguousarray(array)))
        elif array.flags.c_contiguous:  # Either order is kept, as transposing a weight is slow.
            weight = builder.emit(Permute((1, 0)), builder.constant(stow(array)))
        else:
            weight = builder.constant(stow(np.ascontiguousarray(array.T)))
        rest(*(contents(layer.product.operands[1]) for layer in self.layers))
        result = builder.emit(replay.sizes(product.op), replay.nodes[product.operands[0]], weight)
        if all(layer.shift is None for layer in self.layers):
            return result
        shifts = [
            np.full(len(own), -0.0) if layer.shift is None else layer.shift
            for layer, own in zip(self.layers, weights, strict=True)
        ]
        shift = np.concatenate(shifts).astype(result.dtype).reshape(1, -1, *[1] * (array.ndim - 2))
        shift_node = builder.emit(Expand(result.shape), builder.constant(shift))
        return builder.emit(Elementwise("add"), result, shift_node)
