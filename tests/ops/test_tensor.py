"""Traced sizes and conditions behave as the Python numbers that they stand for."""

import math

import numpy as np
import pytest
import torch

import partita as pt
from tests.ops.oracle import TORCH, assert_same, cases


def agree_under_jit(function):
    """Gives how many compilations `function(library, x, k)` took for three calls."""
    model = pt.jit(lambda x, k: function(pt, x, k), device="reference")
    for length, k in [(5, 3), (1, 0), (6, 2)]:
        x = torch.arange(2 * length).reshape(length, 2)
        assert_same(model(x, k), function(TORCH, x, k))
    return len(model.compilations)


@cases(
    {
        "rounding": lambda n, k: math.ceil(n / 2) + 7 * math.floor(-n / 4) + math.trunc(-n / 4),
        "ties": lambda n, k: round(n / 2),
        "digits": lambda n, k: round(n / 3, 1),
        "float division": lambda n, k: n // 1.5 + n / 2 % 2 + divmod(n / 2, 2)[1],
        "divmod": lambda n, k: divmod(17, n)[1] * ~k,
        "conditions": lambda n, k: 2 * (n > 1) + (k > 2) - (n > 5) * n + -(k > 0) + (1 - (n > 2)),
        "either": lambda n, k: (n > 1) ^ (k > 2),
        "float conditions": lambda n, k: (n / 2 > 1) + (k / 2 > 0.5),
    }
)
def test_arithmetic_on_sizes_is_pythons_and_stays_symbolic(case):
    assert agree_under_jit(lambda t, x, k: x * case(x.shape[0], k)) == 1


@cases(
    {
        "bits": lambda n, k: (n & k) + 3 * (n | 2) + 5 * (1 ^ k) + (1 << k) + (n >> 1),
        "power": lambda n, k: n**k,
        "methods": lambda n, k: n.bit_length() + round(7 * n, -1) + len(f"{k:03d}"),
    }
)
def test_what_has_no_formula_takes_the_value(case):
    agree_under_jit(lambda t, x, k: x * case(x.shape[0], k))


@cases(
    {
        "causal": lambda t, x, k: t.scaled_dot_product_attention(*[x / 4] * 3, is_causal=k > 1),
        "keepdim": lambda t, x, k: x.sum(0, keepdim=x.shape[0] > 1),
        "descending": lambda t, x, k: x.sort(0, descending=k > 2)[0],
        "dropout": lambda t, x, k: t.scaled_dot_product_attention(*[x / 4] * 3, dropout_p=k // 9),
        "beta": lambda t, x, k: t.addmm(x / 0, x / 1, x.T / 1 @ (x / 1), beta=k),
    }
)
def test_an_option_may_depend_on_a_size(case):
    agree_under_jit(case)


@cases(
    {
        "sizes": lambda t, x, k: x[[0, x.shape[0] - 1]],
        "nested": lambda t, x, k: x[[[k, 0], [0, -1]], :],
        "tensors": lambda t, x, k: x[:, [x[0, 1], x[0, 0]]],
        "tuple and range": lambda t, x, k: x[(0, -1), range(2)],
        "condition": lambda t, x, k: x[k > 2],
    }
)
def test_a_subscript_may_list_traced_values(case):
    assert agree_under_jit(case) == 1


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x * float(x.sum()), pt.TraceError, "value of a float"),
        (lambda x: x * math.sqrt(x.shape[0] / 2), pt.TraceError, "pt.sqrt"),
        (lambda x: range(x.sum()), pt.DTypeError, "needs an integer"),
        (lambda x: x[[[0, 1], [1, 0]]], pt.ArgumentError, "differently"),
    ],
)
def test_what_python_cannot_have_is_named(function, error, message):
    with pytest.raises(error, match=message):
        pt.jit(function, device="reference")(np.ones((2, 2), np.float32))
