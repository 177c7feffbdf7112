import math

import numpy as np
import pytest
import torch

import partita as pt
from tests.ops.oracle import FLOATS, Input, agree, cases, each

FULL = each("m n", (7, 37), (1, 1), (40, 2))
EMPTY = each("m n", (0, 3), (3, 0))


def totals(t, x):
    return t.sum(x), t.sum(x, 0), t.prod(x, 1, True), t.cumsum(x, 1), t.cumprod(x, 0)


def truths(t, x):
    return t.any(x > 0, 0), t.all(x > 0, (0, 1), True), t.any(x), t.all(x, 1), t.any(x, ())


def moments(t, x):
    return (
        t.mean(x, -1),
        t.var(x, 0),
        t.var(x, False),
        t.std(x, 1, correction=0, keepdim=True),
        t.logsumexp(x, 1),
    )


def norms(t, x):
    return [t.vector_norm(x, order, 1) for order in (0, 1, 2, 3.5, math.inf, -math.inf)]


def extremes(t, x):
    return t.amax(x), t.amin(x, 0), t.max(x, 1), t.min(x, 0, True), t.argmax(x), t.argmin(x, 1)


@pytest.mark.parametrize("function", [totals, truths, moments, norms, extremes])
def test_reductions_match_pytorch(device, function):
    sizes = FULL if function in (norms, extremes) else FULL + EMPTY
    agree(device, function, [Input("m n", "float64")], sizes)
    agree(None, function, [Input("m n", values="special")], each("m n", (3, 4), (2, 2), (5, 1)))


@pytest.mark.parametrize("function", [totals, truths, extremes])
@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_integers_are_reduced_as_in_pytorch(function, dtype):
    agree(None, function, [Input("m n", dtype)], FULL)


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_16_bit_floats_are_summed_in_float32(device, dtype):
    def sums(t, x):
        return t.sum(x, 1), t.mean(x), t.var(x, 1), t.std(x * 512, 1), t.vector_norm(x * 512, 2, 1)

    agree(device, sums, [Input("m n", dtype, "positive")], each("m n", (2, 3000)))


def test_the_first_extreme_is_found_and_nan_wins(device):
    agree(device, extremes, [Input("m n", values="special")], FULL, refused=EMPTY)


def test_a_scalar_is_its_own_reduction():
    def scalar(t, x):
        return (
            t.sum(x, 0),
            t.max(x, -1),
            t.argmax(x),
            t.cumsum(x, 0),
            t.softmax(x, 0),
            t.transpose(x, 0, -1),
            t.squeeze(x, 0),
        )

    agree(None, scalar, [""])


@cases(
    {
        "dim": (lambda x: pt.sum(x, 2), "from -2 to 1"),
        "repeated dim": (lambda x: pt.sum(x, (0, -2)), "twice"),
        "integers": (lambda x: pt.mean(x.long()), "needs floats"),
        "two dims": (lambda x: pt.cumsum(x, (0, 1)), "an integer"),
    }
)
def test_bad_arguments_are_named(case):
    call, message = case
    with pytest.raises(pt.Error, match=message):
        call(torch.ones(2, 3))


@pytest.mark.skipif(np.finfo(np.longdouble).nmant == 52, reason="no type is wider than float64")
def test_an_eager_sum_of_float64_does_not_drift_down_a_column():
    total = pt.sum(np.full((4096, 2), 0.1), 0)
    np.testing.assert_allclose(total, math.fsum([0.1] * 4096), rtol=1e-15)
