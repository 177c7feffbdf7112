"""Long sums, norms of data far from zero, and rows that are wholly masked."""

import math

import numpy as np
import pytest
import torch

import partita as pt

EPS = 2.0**-23


def _positive(*shape):
    return np.random.default_rng(0).random(shape, np.float32) + np.float32(1)


def _relative(actual, wanted):
    return np.max(abs(actual - wanted) / abs(wanted))


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize(("shape", "dim"), [((20_000_000,), 0), ((500_000, 3), 0), ((4096, 40), 0)])
def test_a_long_sum_does_not_drift(shape, dim, is_static):
    x = _positive(*shape)
    spec = pt.Spec(shape if is_static else ["a", "b"][: len(shape)])
    total, mean = pt.compile(lambda x: (x.sum(dim), x.mean(dim)), [spec])(x)
    assert _relative(total, x.sum(dim, np.float64)) <= 8 * EPS
    assert _relative(mean, x.mean(dim, np.float64)) <= 8 * EPS


def test_a_long_running_sum_does_not_drift():
    x = _positive(2_000_000)
    assert _relative(pt.jit(lambda x: x.cumsum(0))(x), x.cumsum(dtype=np.float64)) <= EPS


@pytest.mark.parametrize("shape", [(4_000_000,), (200_000, 20)])
def test_a_long_sum_of_float64_does_not_drift(shape):
    x = np.full(shape, 0.1)
    total, running = pt.jit(lambda x: (x.sum(0), x.cumsum(0)))(x)
    assert _relative(np.stack([total, running[-1]]), math.fsum([0.1] * len(x))) <= 8 * 2.0**-52


def test_a_long_sum_of_float64_keeps_its_infinities():
    x = np.ones((5, 1000))
    x[:, 7], x[:, 500] = [np.inf, -np.inf, np.inf, np.nan, 1e308], [1, 1, -np.inf, 1, 1e308]
    total, running = pt.jit(lambda x: (x.sum(1), x.cumsum(1)))(x)
    np.testing.assert_array_equal(
        [total, running[:, -1]], [[np.inf, -np.inf, *[np.nan] * 2, np.inf]] * 2
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_floats_are_summed_in_a_wider_type(dtype):
    ones = torch.ones(2, 8192, dtype=dtype)
    total, product = pt.jit(lambda x: (x.sum(1), x @ x.mT))(ones)
    assert total.tolist() == [8192] * 2
    assert product.tolist() == [[8192] * 2] * 2


@pytest.mark.slow
@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("rows", [1, 30])
def test_a_deep_product_is_as_accurate_as_stated(rows, is_constant):
    x, weight = _positive(rows, 65_536), _positive(65_536, 64)
    actual = pt.jit(lambda x: x @ weight)(x) if is_constant else pt.jit(pt.matmul)(x, weight)
    assert _relative(actual, x.astype(np.float64) @ weight) <= 32 * EPS


@pytest.mark.parametrize("scales", ["even", "rows", "columns", "depth", "outliers", "sparse rows"])
def test_a_product_with_constant_weights_keeps_its_bound_on_uneven_data(scales):
    rng = np.random.default_rng(1)
    x, weight = rng.standard_normal((64, 768)), rng.standard_normal((768, 256))
    match scales:
        case "rows":
            x *= 10.0 ** rng.uniform(-15, 15, (64, 1))
        case "columns":
            weight *= 10.0 ** rng.uniform(-6, 6, 256)
        case "depth":
            x *= 10.0 ** rng.uniform(-4, 4, 768)
        case "outliers":
            x[:, ::97] *= 1000
            weight[::97] /= 1000
        case "sparse rows":
            x *= rng.random(x.shape) < 0.01
    x, weight = x.astype(np.float32), weight.astype(np.float32)
    error = pt.jit(lambda x: x @ weight)(x) - x.astype(np.float64) @ weight
    sizes = np.linalg.norm(x.astype(np.float64), axis=1)[:, None] * np.linalg.norm(weight, axis=0)
    assert (abs(error) <= 8 * EPS * sizes).all()


@pytest.mark.parametrize("width", [7, 768, "n"])
@pytest.mark.parametrize("offset", [1e2, 1e4])
def test_norms_of_data_with_a_large_mean_lose_only_what_rounding_the_mean_costs(offset, width):
    count = 50_000 if width == "n" else width
    x = (np.random.default_rng(0).standard_normal((4, count)) + offset).astype(np.float32)

    def function(x):
        return pt.layer_norm(x, [x.size(1)], eps=0), pt.group_norm(x, 1, eps=0), x.var(1)

    *standard, variance = pt.compile(function, [pt.Spec(("rows", width))])(x)
    x = x.astype(np.float64)
    deviation = x.std(1, keepdims=True)
    slack = 2 * EPS * offset / deviation + 16 * EPS
    for actual in standard:
        assert (abs(actual - (x - x.mean(1, keepdims=True)) / deviation) <= slack).all()
    assert _relative(variance, x.var(1, ddof=1)) <= slack.max() ** 2 + 16 * EPS


@pytest.mark.parametrize("length", [1, 5, 16, 300])
def test_a_fully_masked_row_is_nan_from_softmax_and_zero_from_attention(length):
    x = torch.randn(2, length, 8, generator=torch.Generator().manual_seed(0))
    seen = torch.ones(2, length, length, dtype=torch.bool).tril()
    seen[1, length // 2] = False

    def function(library, x, seen):
        scores = (x @ x.mT).masked_fill(~seen, -math.inf)
        whole = library.scaled_dot_product_attention(x, x, x, seen)
        return whole, scores.softmax(-1), scores.log_softmax(-1), (scores * 1.5).softmax(-1) @ x

    actual = pt.jit(lambda x, seen: function(pt, x, seen))(x, seen)
    assert (actual[0][1, length // 2] == 0).all()
    assert all(result[1, length // 2].isnan().all() for result in actual[1:])
    torch.testing.assert_close(actual, function(torch.nn.functional, x, seen), equal_nan=True)


def test_softmax_of_huge_and_very_unequal_scores_is_finite():
    x = np.array([[3e38, 3e38, -3e38], [-3e38, -3e38, -3e38], [0, -200, -1e4]], np.float32)
    wanted = [[0.5, 0.5, 0], [1 / 3] * 3, [1, 0, 0]]
    np.testing.assert_allclose(pt.jit(lambda x: x.softmax(1))(x), wanted, rtol=EPS)


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("operand", range(3))
def test_a_nan_that_attention_can_see_reaches_the_result(operand, queries):
    generator = torch.Generator().manual_seed(0)
    q, k, v = inputs = [torch.randn(2, n, 16, generator=generator) for n in (queries, 300, 300)]
    inputs[operand][1, -1, 3] = math.nan
    actual = pt.jit(pt.scaled_dot_product_attention)(q, k, v)
    torch.testing.assert_close(actual, (q @ k.mT / 4).softmax(-1) @ v, equal_nan=True)


@pytest.mark.parametrize("fill", [-1e9, -1e12, float(np.finfo(np.float32).min)])
def test_scores_that_are_scaled_after_a_finite_mask_give_even_weights(fill):
    def function(x):
        scores = x * 0.3
        return scores.softmax(1), scores.log_softmax(1).exp(), (scores - scores.amax()).exp() / 20

    np.testing.assert_allclose(pt.jit(function)(np.full((2, 20), fill, np.float32)), 0.05, 1e-6)


def test_equal_products_cancel_exactly():
    x = _positive(100)
    assert not pt.jit(lambda x, y: (x * x - y * y).sqrt())(x, x).any()
