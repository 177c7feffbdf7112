import pytest
import torch

import partita as pt
from tests.passes.harness import Case, weights

UP, DOWN, GAIN = weights(4, 6), weights(6, 4), weights(4)


def block(x):
    normed = x * (x * x).mean(-1, keepdim=True).rsqrt() * GAIN
    return x + (normed @ UP).relu() @ DOWN


@pytest.mark.parametrize("row", [0, -1])
def test_only_the_row_that_is_used_is_computed(device, row):
    case = Case(device, lambda lib, x: block(block(x))[:, row], ("b", "n", 4))
    batch = case.graph.parameters[0].shape[0]
    assert [node.shape[0] for node in case.nodes("matmul")] == [batch] * 4
    case.agrees(b=[2, 0, 1], n=[5, 1, 1])
    with pytest.raises(pt.Error, match="index"):
        case.model(*case.examples(b=2, n=0))


def test_the_last_query_of_causal_attention_still_sees_every_key(device):
    def last(lib, q, k):
        attend = (torch.nn.functional if lib is torch else pt).scaled_dot_product_attention
        result = attend(block(q), k, k, is_causal=True)
        return result[:, -2:] @ UP

    case = Case(device, last, ("b", pt.Dim("n", min=2), 4), ("b", "m", 4))
    assert [node.shape[1] for node in case.nodes("attention")] == [2]
    case.agrees(b=[2, 1, 1], n=[5, 2, 6], m=[5, 7, 3])


def test_narrowing_stops_where_rows_mix_or_all_are_needed(device):
    def mixed(lib, x):
        y = x @ UP
        return (y.softmax(0) @ DOWN)[1:2], (y.cumsum(0) @ DOWN)[:1]

    case = Case(device, mixed, (7, 4))
    assert [node.shape[0] for node in case.nodes("matmul")] == [7, 1, 1]
    case.agrees()
