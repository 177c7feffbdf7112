import itertools

import numpy as np
import pytest
import torch

import partita as pt
from tests.passes.harness import Case, weights

SPECIAL = np.array([0.0, -0.0, 1.5, -300.7, 7e4, 1e-42, np.inf, np.nan, 49, 98, 147], np.float32)


def test_neutral_operations_disappear(device):
    def nothing(lib, x):
        y = (1 * x / 1 - 0).clone().double().float()
        return lib.where(lib.ones_like(x) > 0, y.neg().neg(), 0.0)

    case = Case(device, nothing, ("n",))
    assert case.operators == []
    case.agrees_on(SPECIAL, tolerance=0)


def test_adding_zero_still_clears_the_sign_of_zero(device):
    case = Case(device, lambda lib, x: x + 0.0, ("n",))
    assert not np.signbit(case.model(SPECIAL)[:2]).any()


def test_a_quotient_is_a_product_only_where_no_rounding_shows(device):
    case = Case(device, lambda lib, x: ((x / 49).floor(), x / 8), pt.Spec(("n",), "float64"))
    assert len(case.nodes("div")) == len(case.nodes("mul")) == 1
    case.agrees_on(SPECIAL.astype(np.float64), tolerance=0)
    smooth = Case(device, lambda lib, x: (x / 2**0.5).erf(), ("n",))
    assert not smooth.nodes("div")
    smooth.agrees_on(SPECIAL, tolerance=1e-6)


DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32"]


@pytest.mark.parametrize("source", DTYPES)
def test_two_casts_give_what_they_would_one_after_the_other(source):
    numbers = np.array([0, 1, -1, 127, 129, 257, 2049, -32767, 2**24 + 1, 2**40 + 1, 0.3, -300.7])
    x, pairs = pt.to(numbers, source), list(itertools.product([*DTYPES, "float64"], repeat=2))

    def casts(x):
        return [pt.to(pt.to(x, first), second) for first, second in pairs]

    results = pt.jit(casts, device="reference")(x)
    for pair, actual, expected in zip(pairs, results, casts(x), strict=True):
        assert actual.tobytes() == expected.tobytes(), pair


def test_elementwise_work_runs_before_an_expansion(device):
    def widened(lib, x, y):
        return x.expand(y.size(0), 5).exp().unsqueeze(0).double() + y

    case = Case(device, widened, (1, 5), pt.Spec(("n", 5), "float64"))
    assert [node.type.numel for node in case.nodes("exp") + case.nodes("cast")] == [5, 5]
    case.agrees(n=[0, 3])


def test_indexing_by_a_range_is_a_view_whose_check_needs_no_kernel(device):
    table = weights(10, 3)

    def positions(lib, x):
        rows = lib.arange(x.size(0))
        return x + (table[rows] if lib is torch else pt.embedding(rows, table))

    case = Case(device, positions, ("n", 3))
    assert case.operators == ["constant", "narrow", "add"]
    case.agrees(n=[0, 1, 10])
    with pytest.raises(pt.Error, match="index 10"):
        case.model(*case.examples(n=11))


def test_an_empty_range_of_indices_is_never_out_of_bounds(device):
    case = Case(device, lambda lib, x, y: x[20 - 3 * lib.arange(y.size(0))], ("n",), ("m",))
    assert not {"gather", "reduce"} & set(case.operators)
    case.agrees(n=[0, 2, 21, 21], m=[0, 0, 3, 12])
    with pytest.raises(pt.Error, match="index"):
        case.model(*case.examples(n=20, m=1))
