"""The blocks of `workloads` for JAX. Each takes the PyTorch module's weights first."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp

from benchmarks.workloads import FeatureTowers
from partita import peers, trees


def _normalised(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


def swiglu(_, x):
    gate, up = jnp.split(x, 2, -1)
    return jax.nn.silu(gate) * up


def rotary(_, qkv, cos, sin):
    def rotated(x):
        x = x.reshape(*x.shape[:2], -1, 64).swapaxes(1, 2)
        low, high = jnp.split(x, 2, -1)
        return x * cos + jnp.concatenate((-high, low), -1) * sin

    return tuple(map(rotated, jnp.split(qkv, [576, 768], -1)[:2]))


def lstm_gates(_, gates, cell):
    keep, forget, update, emit = jnp.split(gates, 4, 1)
    cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(keep) * jnp.tanh(update)
    return jax.nn.sigmoid(emit) * jnp.tanh(cell), cell


def modulate(_, x, condition):
    shift, scale, gate = jnp.split(condition[:, None], 3, -1)
    return x + gate * (_normalised(x) * (1 + scale) + shift)


def channel_shuffle(_, x):
    kept, changed = jnp.split(x, 2, 1)
    return jnp.stack((kept, jax.nn.relu(changed)), 2).reshape(x.shape)


def feature_towers(_, x):
    features = jnp.split(x, list(itertools.accumulate(FeatureTowers.widths))[:-1], 1)
    return jnp.concatenate([jnp.tanh(_normalised(feature)) for feature in features], 1)


def box_decode(_, x):
    centre, extent, scores = jnp.split(x, [2, 4], -1)
    half = jnp.exp(extent) / 2
    return jnp.concatenate((centre - half, centre + half, jax.nn.sigmoid(scores)), -1)


def swap_halves(_, x):
    head, tail = jnp.split(x, [x.shape[1] // 2], 1)
    return jnp.concatenate((tail * 0.5, head + 1), 1)


def attention(weights, x):
    qkv = x @ weights["qkv.weight"] + weights["qkv.bias"]
    heads = (part.reshape(*x.shape[:2], 8, 32) for part in jnp.split(qkv, 3, -1))
    mixed = jax.nn.dot_product_attention(*heads, is_causal=True).reshape(x.shape)
    return mixed @ weights["out.weight"] + weights["out.bias"]


def gated_mlp(weights, x):
    return x + swiglu(None, x @ weights["up.weight"]) @ weights["down.weight"]


def runner(name, module):
    """JAX compiles for each shape, with the weights as constants. That is not timed."""
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    weights = {key: value.numpy().T.copy() for key, value in module.state_dict().items()}
    function = jax.jit(partial(globals()[name], weights))

    def prepare(inputs):
        arrays = trees.map_leaves(lambda x: jnp.asarray(x.numpy()), inputs)
        return lambda: jax.block_until_ready(function(*arrays))

    return peers.Runner("JAX", jax.__version__, prepare)
