"""The CPU's quicker ways to multiply by weights, against float64."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest
import torch

import partita as pt
from partita.backends.cpu import target

EPSILON = 2.0**-24
random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def spread(*shape):
    return (10 ** random.uniform(-4, 4, shape)).astype(np.float32)


@pytest.fixture(autouse=True)
def pairs_wherever_they_run(monkeypatch):
    """Any processor with AVX-512 can run paired products, though few gain by them."""
    if (own := target.current()).vector_bytes == 64:
        monkeypatch.setattr(target, "current", lambda: dataclasses.replace(own, cpu="znver4"))


def multiplier(weight, **options):
    return pt.compile(lambda x: x @ weight, [pt.Spec(("m", len(weight)))], **options)


def assert_within_bound(actual, x, weight):
    """The bound of docs/performance.md: a share of the row's norm times the column's."""
    x, weight = x.astype(np.float64), weight.astype(np.float64)
    bound = 16 * EPSILON * np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(weight, axis=0))
    assert (abs(actual - x @ weight) <= bound).all()


@pytest.mark.parametrize(("depth", "columns"), [(96, 128), (193, 130), (1000, 321)])
def test_every_count_of_rows(depth, columns):
    weight = normal(depth, columns)
    model = multiplier(weight)
    for rows in (1, 31, 32, 33, 47, 61, 129, 250, 500):
        x = normal(rows, depth)
        assert_within_bound(model(x), x, weight)


def test_accuracy_does_not_depend_on_the_units_of_rows_columns_or_features():
    features, weight, x = spread(400), normal(400, 200) + 1, abs(normal(70, 400))
    x, weight = x * spread(70, 1) * features, weight * spread(200) / features[:, None]
    expected = x.astype(np.float64) @ weight
    assert (abs(multiplier(weight)(x) - expected) <= 16 * EPSILON * (abs(x) @ abs(weight))).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30, 1e-30, 0])
def test_an_extreme_row_is_right_and_leaves_the_others_alone(value):
    weight, x = normal(200, 128), normal(64, 200)
    x[5] = 0
    x[5, 7] = value
    result = multiplier(weight)(x)
    np.testing.assert_array_equal(result[5], np.float32(value) * weight[7])
    assert_within_bound(result[6:], x[6:], weight)


def test_zeros_in_weights_are_exact():
    x, order, dead = normal(64, 128) * spread(128), random.permutation(128), normal(128, 128)
    np.testing.assert_array_equal(
        multiplier(np.eye(128, dtype=np.float32)[:, order])(x), x[:, order]
    )
    dead[:, 3] = 0
    assert not multiplier(dead)(x)[:, 3].any()


@pytest.mark.parametrize("size", [0, 1e-30])
def test_a_huge_feature_with_faint_weights_and_a_faint_column_are_as_accurate(size):
    weight, x = normal(200, 128), normal(64, 200)
    weight[7] *= size
    weight[:, 9] *= 1e-7
    weight[:, 11] *= 1e-25 * (size == 0)
    x[:, 7] *= 1e29
    expected = x.astype(np.float64) @ weight
    assert (abs(multiplier(weight)(x) - expected) <= 16 * EPSILON * (abs(x) @ abs(weight))).all()


def test_small_integers_multiply_exactly():
    x, weight = random.integers(-9, 10, (64, 300)), random.integers(-9, 9, (300, 128)) | 1
    np.testing.assert_array_equal(multiplier(np.float32(weight))(np.float32(x)), x @ weight)


def test_results_do_not_depend_on_the_number_of_threads():
    weight, x = normal(300, 700), normal(333, 300)
    np.testing.assert_array_equal(*(multiplier(weight, threads=n)(x) for n in (1, 3)))


@pytest.mark.parametrize("stored", [np.float16, ml_dtypes.bfloat16])
def test_weights_that_fit_in_16_bits_are_stored_so(stored):
    weight = normal(200, 256).astype(stored).astype(np.float32)
    model = multiplier(weight)
    if stored is not np.float16 or target.current().converts_float16:
        assert stored in [
            array.dtype for array in model.compilations[0].executable.compiled.weights
        ]
    for x in (normal(1, 200), normal(70, 200)):
        assert_within_bound(model(x), x, weight)


@pytest.mark.parametrize(("depth", "columns"), [(33, 32), (385, 100), (800, 256)])
def test_bfloat16_precision_rounds_the_operands_and_nothing_else(depth, columns):
    def rounded(array):
        return array.astype(ml_dtypes.bfloat16).astype(np.float32)

    weight = normal(depth, columns)
    model = multiplier(weight, precision="bfloat16")
    for rows in (1, 20, 21, 28, 61, 300):
        x = normal(rows, depth)
        assert_within_bound(model(rounded(x)), rounded(x), rounded(weight))
        assert (abs(model(x) - x @ weight) <= 2.0**-7 * (abs(x) @ abs(weight))).all()


@pytest.mark.parametrize("padding", [0, 1, (2, 0)])
def test_wide_3x3_convolutions_stay_within_their_bound_and_their_windows(padding):
    weight = torch.from_numpy(normal(130, 128, 3, 3))
    model = pt.compile(
        lambda x: pt.conv2d(x, weight, padding=padding), [pt.Spec(("b", 128, "h", "w"))]
    )
    assert any("[16, " in kernel.result for kernel in model.kernels)
    for batch, height, width in [(0, 4, 4), (1, 3, 3), (2, 8, 5), (1, 13, 14)]:
        x = torch.from_numpy(normal(batch, 128, height, width))
        x[:, 5, 1, 2] = torch.nan
        expected = torch.conv2d(x.double(), weight.double(), padding=padding)
        bound = 16 * EPSILON * 128 * 9  # Each norm is about the root of the window's size.
        torch.testing.assert_close(model(x).double(), expected, rtol=0, atol=bound, equal_nan=True)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_products_are_summed_in_float32(dtype):
    weight, other = normal(200, 130).astype(dtype), normal(70, 200).astype(dtype)

    def function(x, y):
        return (x @ weight).to("float32"), (x @ y.mT).to("float32")

    model = pt.jit(function)
    for rows in (1, 5, 64):
        x = normal(rows, 200).astype(dtype)
        for result, right in zip(model(x, other), (weight, other.T), strict=True):
            expected = x.astype(np.float64) @ right.astype(np.float64)
            np.testing.assert_allclose(
                result, expected, rtol=ml_dtypes.finfo(dtype).eps.item(), atol=1e-4
            )
