"""Random programs give the same results, and refuse the same inputs, after the passes as before."""

import math
import random

import numpy as np
import pytest

import partita as pt
from partita.backends.reference import Interpreter
from partita.graph import CheckFailed
from partita.passes import optimise, rolling

SPECS = [pt.Spec(shape, "float64") for shape in [("a", "b", 4), ("c", "b", 4), (2, 6, 4)]]


def _size(rng, x):
    size = x.size(rng.randrange(x.ndim))
    return rng.choice([0, 1, 2, size, size // 2, size - 1])


def _constant(rng, *shape):
    return np.random.default_rng(rng.randrange(99)).standard_normal(shape)


def _positions(rng, x, dim):
    steps = pt.arange(x.size(dim)).reshape(-1, *[1] * (x.ndim - 1 - dim))
    return steps * rng.choice([1, 1, 2, -1]) + _size(rng, x)


def _rejoined(rng, x, y, dim):
    pieces = list(x.tensor_split(rng.choice([2, 3]), dim))
    pieces.insert(rng.randrange(3), rng.choice([y, pieces[0], x.narrow(dim, 0, 0)]))
    return pt.cat(pieces, dim)


def _attention(rng, x, y, dim):
    scores = x @ y.mT * 0.3
    seen = pt.arange(scores.size(-1)) <= pt.arange(scores.size(-2))[:, None] + _size(rng, x) - 1
    seen = rng.choice([seen, seen & (scores > -0.2), ~seen])
    return pt.where(seen, scores, rng.choice([-math.inf, -1e300])).softmax(-1) @ y


def _linear(rng, x, y, dim):
    first, second = (x @ _constant(rng, 4, 4) for _ in range(2))
    return first * _constant(rng, 4) + (second - _constant(rng, 4))


def _piecewise(rng, x, y, dim):
    size, seed = x.size(dim), rng.random()
    pieces = rng.choice(
        [
            lambda: x.tensor_split(3, dim),
            lambda: x.split_even(2, dim),
            lambda: x.split([1, 2, 1, size - 4], dim),
            lambda: [x.narrow(dim, start, 2) for start in (2, 1, 0)],
        ]
    )()

    def work(piece, number):
        own = random.Random(seed)
        for _ in range(own.randint(0, 3)):
            other = own.choice([piece, piece, y, piece + number])
            piece = own.choice(STEPS)(own, piece, other, own.randrange(3))
        return piece

    return pt.cat([work(p, n + 2) for n, p in enumerate(pieces)], rng.choice([dim, dim, 0]))


STEPS = [
    lambda rng, x, y, dim: x + y,
    lambda rng, x, y, dim: (x * rng.choice([1, 2]) / rng.choice([1, 3, 4])).tanh(),
    lambda rng, x, y, dim: x.narrow(dim, _size(rng, x), _size(rng, y)),
    lambda rng, x, y, dim: x[(slice(None),) * dim + (slice(rng.choice([1, -1, -2]), None),)],
    lambda rng, x, y, dim: x[(slice(None),) * dim + (slice(None, _size(rng, y), 2),)],
    lambda rng, x, y, dim: x.select(dim, rng.choice([0, -1])).unsqueeze(rng.randrange(x.ndim)),
    lambda rng, x, y, dim: x.permute(rng.sample(range(x.ndim), x.ndim)),
    lambda rng, x, y, dim: x.flatten(0, 1).unsqueeze(dim),
    lambda rng, x, y, dim: x.reshape(x.size(1), x.size(0), x.size(2)),
    lambda rng, x, y, dim: x.sum(dim, keepdim=True).expand(y.shape),
    lambda rng, x, y, dim: x.sum(dim, keepdim=True),
    lambda rng, x, y, dim: x.softmax(dim),
    lambda rng, x, y, dim: x.cumsum(dim),
    lambda rng, x, y, dim: x.flip(dim),
    lambda rng, x, y, dim: pt.cat([x, y], dim),
    lambda rng, x, y, dim: x[(slice(None),) * dim + (_positions(rng, y, dim).flatten(),)],
    lambda rng, x, y, dim: x.gather(dim, pt.expand(_positions(rng, y, 2), y.shape)),
    lambda rng, x, y, dim: pt.where(_positions(rng, x, dim) <= _positions(rng, x, 2), x, y),
    lambda rng, x, y, dim: x @ y.mT,
    lambda rng, x, y, dim: x @ _constant(rng, 4, 4),
    _rejoined,
    _attention,
    _linear,
]


def random_graph(rng):
    def program(*inputs):
        values = list(inputs)
        for _ in range(rng.randint(2, 6)):
            x = rng.choice([values[-1], rng.choice(values)])
            y = rng.choice([x, rng.choice(values)])
            values.append(rng.choice([*STEPS, *[_piecewise] * 5])(rng, x, y, rng.randrange(3)))
        return values[-1] * 2, rng.choice(values) * 2

    return pt.compile(program, inputs=SPECS, device="reference").compilations[0].program.graph


def outcome(graph, inputs):
    try:
        return Interpreter(graph, inputs).run(graph)
    except CheckFailed:
        return None


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 16))]
)
def test_the_passes_change_no_result_and_drop_no_check(seed, monkeypatch):
    monkeypatch.setattr(rolling, "MIN_ROLLED", 2)
    rng, data, compared = random.Random(seed), np.random.default_rng(seed), 0
    for _ in range(50):
        try:
            before = random_graph(rng)
        except pt.Error:
            continue
        try:
            after = optimise(before, rng.choice([lambda node: True, lambda node: False]))
        except pt.Error:
            after = None  # A check that can be seen to fail on every call.
        for _ in range(10):
            a, b = rng.choice([0, 1, 2, 2, 4]), rng.choice([0, 1, 2, 4, 6, 6])
            shapes = [(a, b, 4), (rng.choice([a, a, 1, 2]), b, 4), (2, 6, 4)]
            inputs = [data.standard_normal(shape) for shape in shapes]
            expected, actual = outcome(before, inputs), after and outcome(after, inputs)
            context = f"{shapes}\n{before}\n{after}"
            assert (expected is None) == (actual is None), context
            for own, wanted in zip(actual or (), expected or (), strict=True):
                np.testing.assert_allclose(own, wanted, 1e-9, 1e-9, err_msg=context, strict=True)
                compared += 1
    assert compared > 50
