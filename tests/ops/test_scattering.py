import pytest
import torch

import partita as pt
from tests.ops.oracle import Input, agree, assert_same, cases, constant, each

SIZES = each("m n k", (4, 6, 9), (1, 1, 1), (3, 2, 0), (2, 30, 19))
TABLE, ROWS = Input("m k", "int64", (0, "n")), Input("k", "int64", (0, "m"))


def test_scatter_keeps_the_last_update_or_combines_all(device):
    def scatters(t, x, index, src):
        return (
            t.scatter(x, 1, index, src),
            t.scatter(x, -1, index[:1], 2.5),
            t.scatter(x, 1, index, 2, reduce="multiply"),
            t.scatter_add(x, 1, index[:, 1:], src),
        )

    agree(device, scatters, ["m n", TABLE, "m k"], SIZES)


@pytest.mark.parametrize("dtype", ["float32", "int32", "float16"])
def test_scatter_reduce_matches_pytorch(device, dtype):
    def reduced(t, x, index, src):
        return [
            t.scatter_reduce(x, 1, index, src, how, include_self=own)
            for how in ("sum", "prod", "mean", "amax", "amin")
            for own in (True, False)
        ]

    inputs = [Input("m n", dtype), TABLE, Input("m k", dtype)]
    agree(device if dtype == "float32" else None, reduced, inputs, SIZES)


def test_bools_are_scattered_by_or():
    inputs = [Input("m n", "bool"), TABLE, Input("m k", "bool")]
    agree(None, lambda t, x, index, src: t.scatter_add(x, 1, index, src), inputs, SIZES)


def test_whole_slices_are_scattered(device):
    def slices(t, x, rows, source):
        return (
            t.index_add(x, 0, rows, source, alpha=2),
            t.index_fill(x, 0, rows - x.shape[0], 7),
            t.index_put(x, (rows,), source, accumulate=True),
            t.index_put(x, (rows - 1,), x[:1]),
        )

    agree(device, slices, ["m n", ROWS, "k n"], SIZES)
    agree(None, lambda t, x: t.index_copy(x, 1, torch.tensor([2, 0]), x[:, :2]), ["2 4"])


def test_masks_choose_where_to_write(device):
    def masked(t, x, source):
        mask = x > 0
        return (
            t.index_put(x, (mask,), source[0, 0]),
            t.index_put(x, (mask[:, 0],), source[0, 0], accumulate=True),
            t.index_put(x, (mask,), -x[mask]),
            t.masked_scatter(x, mask[:1], source),
        )

    agree(device, masked, ["m n", "m n"], SIZES)


def test_index_put_may_skip_an_axis(device):
    x, index, values = constant(3, 4, 5), torch.tensor([2, 0]), constant(2, 4)
    expected = x.clone()
    expected[index, :, index] = values
    model = pt.jit(lambda x, i, values: pt.index_put(x, (i, None, i), values), device=device)
    assert_same(model(x, index, values), expected)


def test_ranges_are_replaced(device):
    def replaced(t, x):
        return (
            t.slice_scatter(x, -x[:, 1:-2], 1, 1, -2),
            t.slice_scatter(x, -x[:, 1::3], 1, 1, step=3),
            t.slice_scatter(x, -x),
            t.select_scatter(x, -x[0], 0, -1),
        )

    agree(device, replaced, ["m n"], SIZES)


@cases(
    {
        "index": (lambda x, i: pt.scatter(x, 0, i + 2, 1.0), "index 2 for an axis of length 2"),
        "source": (lambda x, i: pt.scatter(x, 0, i, x[:1]), r"source \(1, 3\)"),
        "dtype": (lambda x, i: pt.scatter(x, 0, i, i), "one dtype"),
        "reduction": (lambda x, i: pt.scatter_reduce(x, 0, i, x, "max"), "'amax'"),
        "slices": (lambda x, i: pt.index_add(x, 0, i[0], x), r"shape \(3, 3\)"),
        "range": (lambda x, i: pt.slice_scatter(x, x, 1, 1), r"shape \(2, 2\)"),
        "too few": (lambda x, i: pt.masked_scatter(x, i == 0, x[0]), "6 elements"),
        "no indices": (lambda x, i: pt.index_put(x, (), x), "at least one"),
    }
)
def test_bad_arguments_are_named(case):
    call, message = case
    with pytest.raises(pt.Error, match=message):
        call(constant(2, 3), torch.zeros(2, 3, dtype=torch.int64))


def test_indices_must_fit_the_other_axes_even_without_elements(device):
    def both_ways(t, x, index, source):
        return t.gather(x, 0, index), t.scatter_add(x, 0, index, source)

    inputs = ["2 w", Input("n m", "int64", (0, 2)), "3 w"]
    sizes = each("w n m", (4, 0, 4), (0, 3, 0), (3, 2, 2))
    agree(device, both_ways, inputs, sizes, refused=each("w n m", (1, 1, 2), (2, 4, 1)))
    with pytest.raises(pt.ShapeError, match=r"indices of shape \(0, 4\) for the shape \(2, 1\)"):
        pt.gather(torch.ones(2, 1), 0, torch.zeros(0, 4, dtype=torch.int64))


def test_one_value_under_a_mask_takes_the_dtype_of_the_tensor():
    agree(None, lambda t, x, value: t.index_put(x, (x > 0,), value), ["4", Input("", "int64")])
