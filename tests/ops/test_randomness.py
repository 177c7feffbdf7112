import math

import numpy as np
import pytest
import torch

import partita as pt
from partita.ops.randomness import derive_seed
from tests.ops.oracle import cases

COUNT = 40_000


def distance(sample, cdf):
    """Kolmogorov's statistic. A true sample exceeds 1.95 once in a thousand times."""
    sample = torch.as_tensor(sample).double().flatten().sort().values
    steps = (torch.arange(len(sample)) + 0.5) / len(sample)
    return (cdf(sample) - steps).abs().max() * math.sqrt(len(sample))


def test_the_stream_is_splitmix64_on_every_back_end(device):
    def outputs(state):
        while True:
            word = state = (state + 0x9E3779B97F4A7C15) % 2**64
            word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
            yield word ^ word >> 31

    model = pt.jit(lambda n, seed: pt.rand(n, seed=seed, dtype="float64"), device=device)
    for count, seed in [(37, 0), (1, -5), (0, 1), (20, 2**62)]:
        stream = outputs(next(outputs(seed)))
        expected = [(next(stream) >> 11) / 2**53 for _ in range(count)]
        assert model(count, seed).tolist() == expected
        assert pt.rand(count, seed=seed, dtype="float64").tolist() == expected


def test_samples_have_their_distributions_and_are_independent(device):
    def draw(x, seed):
        other = derive_seed(seed, 5)
        return pt.rand_like(x, seed=seed), pt.randn_like(x, seed=seed), pt.rand_like(x, seed=other)

    model, x = pt.jit(draw, device=device), torch.empty(COUNT)
    uniform, normal, derived = model(x, torch.tensor(1))
    assert distance(uniform, lambda at: at) < 1.95
    assert distance(normal, torch.special.ndtr) < 1.95
    streams = [uniform, uniform.roll(1), normal, derived, model(x, torch.tensor(2))[0]]
    assert (torch.stack(streams).corrcoef() - torch.eye(5)).abs().max() < 4 / math.sqrt(COUNT)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_samples_stay_below_one(dtype):
    sample = pt.rand(COUNT, seed=0, dtype=dtype)
    assert sample.dtype.name == dtype
    assert sample.min() == 0
    assert sample.max() < 1


def assert_frequencies(sample, chances):
    counts, chances = np.bincount(np.asarray(sample, np.int64)), np.asarray(chances)
    deviations = np.sqrt(len(sample) * chances * (1 - chances))
    assert np.all(abs(counts - len(sample) * chances) <= 4 * deviations)


def test_discrete_samples_have_their_frequencies(device):
    def draw(weights, seed):
        return (
            pt.randint(-2, 3, (COUNT,), seed=seed) + 2,
            pt.bernoulli(weights[1].expand(COUNT), seed=seed),
            pt.multinomial(weights * 3, COUNT, replacement=True, seed=seed),
            pt.multinomial(weights.expand(COUNT, 4), 3, seed=seed),
        )

    chances = [0.0, 0.1, 0.6, 0.3]
    whole, flags, replaced, distinct = pt.jit(draw, device=device)(np.float32(chances), 7)
    assert_frequencies(whole, [0.2] * 5)
    assert_frequencies(flags, [0.9, 0.1])
    assert_frequencies(replaced, chances)
    assert_frequencies(distinct[:, 0], chances)
    assert (np.sort(distinct) == [1, 2, 3]).all()


@cases(
    {
        "no seed": (lambda: pt.rand(3), "seed"),
        "float seed": (lambda: pt.randn(3, seed=0.5), "integer seed"),
        "integers": (lambda: pt.rand(3, seed=0, dtype="int32"), "gives floats"),
        "empty range": (lambda: pt.randint(3, 3, (1,), seed=0), "from 3 up to 3"),
        "wide range": (lambda: pt.randint(300, (1,), seed=0, dtype="uint8"), "no uint8"),
        "chance": (lambda: pt.bernoulli(np.float32([1.5]), seed=0), "from 0 to 1"),
        "weights": (lambda: pt.multinomial(np.float32([1, -1]), 1, seed=0), "not negative"),
        "no weight": (lambda: pt.multinomial(np.float32([0, 0]), 1, seed=0), "positive weight"),
    }
)
def test_bad_arguments_are_named(case):
    call, message = case
    with pytest.raises(pt.Error, match=message):
        call()
