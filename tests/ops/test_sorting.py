import pytest
import torch

from tests.ops.oracle import Input, agree, each

SIZES = each("m n", (3, 50), (1, 1), (0, 4), (2, 0), (17, 2))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint8", "bool"])
def test_sorting_is_stable_and_puts_nan_last(device, dtype):
    def sorts(t, x):
        return t.sort(x, stable=True), t.argsort(x, dim=0, descending=True, stable=True)

    agree(device, sorts, [Input("m n", dtype, "special")], SIZES)


def test_topk_takes_a_dynamic_count(device):
    def top(t, x, like):
        return t.topk(x, like.shape[0]), t.topk(x.T, like.shape[0], 0, largest=False)

    sizes, refused = each("n k", (40, 5), (1, 1), (3, 0), (6, 6)), each("n k", (3, 4))
    agree(device, top, ["2 n", "k"], sizes, refused=refused)


def test_a_scalar_is_sorted():
    agree(None, lambda t, x: (t.sort(x), t.topk(x, 1)), [""])


def test_searching_matches_pytorch(device):
    def search(t, x, values):
        rows = t.sort(x).values
        return t.searchsorted(rows, values), t.searchsorted(rows, values, right=True)

    agree(device, search, [Input("m n", "int32"), Input("m 9", "int32")], SIZES)


def test_buckets_match_pytorch_at_nan_and_infinity(device):
    edges = torch.tensor([-2.5, 0.0, 0.0, 1.0, 100.0])

    def buckets(t, x):
        return t.bucketize(x, edges), t.bucketize(x, edges, right=True, out_int32=True)

    agree(device, buckets, [Input("m n", values="special")], SIZES)
