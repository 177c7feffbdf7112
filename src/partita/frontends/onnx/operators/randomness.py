"""Random numbers. With a `seed` they are the same on each call, and without one they are fresh."""

from __future__ import annotations

import numpy as np

from partita import ops
from partita.dtypes import FLOAT32, INT64, computed_in
from partita.frontends.onnx.node import Node, translates
from partita.frontends.onnx.values import dense
from partita.ops.promotion import as_tensor, cast
from partita.ops.randomness import derive_seed
from partita.ops.tensor import Tensor


def _seed(node: Node) -> Tensor:
    scope = node.scope
    if "seed" in node.attributes or scope.seed is None:
        seed = as_tensor(int(np.float64(node["seed"]).view(INT64)), node.builder)
    else:
        seed = derive_seed(scope.seed, scope.number_of(node.definition))
    for iteration in scope.iterations:
        seed = derive_seed(seed, iteration)
    return seed


@translates(
    "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", is_random=True
)
def _random(node: Node) -> Tensor:
    like = dense(node.inputs[0]) if node.inputs else None
    dtype = node.dtype("dtype", FLOAT32 if like is None else like.dtype)
    shape = tuple(node["shape"]) if like is None else like.sizes
    if "Normal" in node.definition.operator:
        draw, low, scale = ops.randn, node["mean"], node["scale"]
    else:
        draw, low, scale = ops.rand, node["low"], node["high"] - node["low"]
    values = draw(shape, seed=_seed(node), dtype=dtype, builder=node.builder)
    return values if (low, scale) == (0, 1) else values * scale + low


@translates("Bernoulli", is_random=True)
def _bernoulli(node: Node, x: Tensor) -> Tensor:
    return cast(ops.bernoulli(x, seed=_seed(node)), node.dtype("dtype", x.dtype))


@translates("Multinomial", is_random=True)
def _multinomial(node: Node, logits: Tensor) -> Tensor:
    chances = ops.softmax(cast(logits, computed_in(logits.dtype)), -1)
    drawn = ops.multinomial(chances, node["sample_size"], True, seed=_seed(node))
    return cast(drawn, node.dtype("dtype"))
