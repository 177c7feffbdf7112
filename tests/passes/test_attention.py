import math

import numpy as np
import pytest
import torch

import partita as pt
from tests.passes.harness import Case

LOWEST = torch.finfo(torch.float32).min
TRIANGLE = torch.ones(1, 1, 16, 16).tril()
N, M = pt.Dim("n", max=16), pt.Dim("m", max=16)
INPUTS = (("b", 2, N, 4), ("b", 2, M, 4), ("b", 2, M, 3), pt.Spec(("b", 1, 1, M), "bool"))
SIZES = {"b": [2, 1, 3, 2], "n": [5, 1, 3, 6], "m": [5, 7, 2, 1]}


def causal(lib, s, shift=0):
    return lib.arange(s.size(3)) <= lib.arange(s.size(2))[:, None] + shift


def past(s):
    return s.size(3) - s.size(2)


def triangle(lib, s):
    return lib.narrow(lib.narrow(TRIANGLE, 2, 0, s.size(2)), 3, 0, s.size(3))


# Each mask, then whether a diagonal and whether a bias should be left of it.
MASKS = {
    "none": (lambda lib, s, pad: s, False, False),
    "zeros": (lambda lib, s, pad: s + lib.zeros_like(s), False, False),
    "all true": (lambda lib, s, pad: s.where(lib.arange(s.size(3)) >= 0, LOWEST), False, False),
    "added": (lambda lib, s, pad: (1 - pad.float()) * LOWEST + s, False, True),
    "filled": (lambda lib, s, pad: s.masked_fill(~pad, -math.inf) * 0.5, False, True),
    "minus a billion": (lambda lib, s, pad: s.masked_fill(~pad, -1e9), False, True),
    "causal by a billion": (lambda lib, s, pad: s.where(causal(lib, s), -1e9), True, False),
    "causal": (lambda lib, s, pad: s.where(causal(lib, s), LOWEST), True, False),
    "after a past": (lambda lib, s, pad: s.where(causal(lib, s, past(s)), -math.inf), True, False),
    "rows may see nothing": (lambda lib, s, pad: s.where(causal(lib, s, -2), LOWEST), True, True),
    "anticausal": (lambda lib, s, pad: s.masked_fill(causal(lib, s), -math.inf), False, True),
    "stored": (lambda lib, s, pad: s.masked_fill(triangle(lib, s) == 0, -math.inf), True, False),
    "triu": (lambda lib, s, pad: s + lib.full(s.shape[2:], -math.inf).triu(1), True, False),
    "padded": (lambda lib, s, pad: s.where(causal(lib, s) & pad, -math.inf), True, True),
    "hidden": (lambda lib, s, pad: s.masked_fill(~causal(lib, s) | ~pad, -math.inf), True, True),
    "finite": (lambda lib, s, pad: s.where(causal(lib, s, past(s)) & pad, LOWEST), True, True),
    "clamped": (lambda lib, s, pad: (s + (1 - pad.float()) * LOWEST).clamp(LOWEST), False, True),
    "two finite fills": (
        lambda lib, s, pad: s.where(causal(lib, s), LOWEST) + (1 - pad.float()) * LOWEST,
        False,
        True,
    ),
}


@pytest.mark.parametrize(("mask", "has_diagonal", "has_bias"), MASKS.values(), ids=MASKS)
def test_written_out_attention_is_recognised(device, mask, has_diagonal, has_bias):
    def attention(lib, q, k, v, pad):
        return mask(lib, (q * 0.7) @ (k.mT * 0.9) / 3, pad).softmax(-1) @ v

    case = Case(device, attention, *INPUTS)
    (node,) = case.nodes("attention")
    assert node.operands[:3] == case.graph.parameters[:3]
    assert (node.op.diagonal is not None, len(node.operands) == 4) == (has_diagonal, has_bias)
    case.agrees(**SIZES)


@pytest.mark.parametrize(("shift", "flaw"), [(-2, 0), (0, 0), (3, 0), (0, 1)])
def test_only_an_exact_triangle_of_fixed_size_becomes_a_diagonal(device, shift, flaw):
    bias = torch.full((2, 5, 7), -math.inf).triu(shift + 1)
    bias[1, 3, 1] = flaw
    case = Case(device, lambda lib, q, k: (q @ k.mT + bias).softmax(-1) @ k, (2, 5, 4), (2, 7, 4))
    (node,) = case.nodes("attention")
    assert (node.op.diagonal, len(node.operands)) == ((None, 4) if flaw else (shift, 3))
    case.agrees()


@pytest.mark.parametrize("is_guarded", [False, True])
def test_a_fully_masked_row_keeps_the_meaning_that_the_source_gave_it(device, is_guarded):
    def attention(lib, q, k, v, pad):
        weights = (q @ k.mT + lib.where(pad, 0.0, -math.inf)).softmax(-1)
        return (lib.where(weights.isnan(), 0.0, weights) if is_guarded else weights) @ v

    case = Case(device, attention, *INPUTS)
    assert len(case.nodes("attention")) == 1
    q, k, v, pad = case.examples(b=2, n=3, m=4)
    pad[0], pad[1] = False, True
    case.agrees_on(q, k, v, pad)
    assert np.isnan(case.model(q, k, v, pad)[0]).all() != is_guarded


@pytest.mark.parametrize("padding", [slice(0), slice(2), slice(3, None)], ids=str)
def test_a_row_that_a_finite_fill_hides_wholly_still_averages_every_key(device, padding):
    def attention(lib, q, k, v, pad):
        scores = q @ k.mT
        return scores.masked_fill(~(causal(lib, scores) & pad), LOWEST).softmax(-1) @ v

    case = Case(device, attention, *INPUTS)
    q, k, v, pad = case.examples(b=2, n=5, m=5)
    pad[:] = True
    pad[0, :, :, padding] = False
    case.agrees_on(q, k, v, pad)


def test_a_mask_whose_sizes_may_broadcast_the_scores_is_recognised(device):
    def attention(lib, q, k, bias):
        return (q @ k.mT + bias).softmax(-1) @ k

    case = Case(device, attention, ("b", "n", 4), ("b", "m", 4), ("c", "r", "m"))
    assert len(case.nodes("attention")) == 1
    case.agrees(b=[2, 1, 2], c=[2, 3, 1], n=[3, 1, 2], r=[1, 4, 2], m=[4, 2, 1])


@pytest.mark.parametrize(
    "weigh",
    [lambda s, pad: s.softmax(-2), lambda s, pad: s.where(pad, -10.0).softmax(-1)],
    ids=["softmax over the queries", "a fill that scores would change"],
)
def test_what_only_resembles_attention_is_left_alone(device, weigh):
    case = Case(device, lambda lib, q, k, v, pad: weigh(q @ k.mT, pad) @ v, *INPUTS)
    assert not case.nodes("attention")
    case.agrees(**SIZES)


def test_attention_that_the_back_end_does_not_claim_stays_written_out(device):
    case = Case(
        device, lambda lib, q: (q @ q.mT).softmax(-1) @ q, ("n", 4), claims=lambda node: False
    )
    assert len(case.nodes("matmul")) == 2
    assert not {"attention", "softmax"} & set(case.operators)
