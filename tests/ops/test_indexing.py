import pytest
import torch

import partita as pt
from tests.ops.oracle import Input, agree, assert_same, cases, constant, each

SIZES = each("m n k", (4, 6, 3), (1, 1, 1), (3, 2, 0), (2, 30, 19))
ROWS, COLUMNS = Input("k", "int64", (0, "m")), Input("k", "int32", (0, "n"))


@cases(
    {
        "slices": lambda x, i, j: (x[1:], x[:, -2:, ::2], x[..., 1:-1:3], x[-1, None, :9]),
        "neighbouring indices": lambda x, i, j: (x[i], x[:, 1, j], x[i - x.shape[0], [2]]),
        "separated indices": lambda x, i, j: (x[i, :, j], x[i[:, None], ..., j]),
        "an int beside indices": lambda x, i, j: (x[0, :, j], x[i, :, -1]),
        "bytes and bools": lambda x, i, j: (
            x[(x > 0).to(torch.uint8)],
            x[:, True],
            x[False],
            x[x.sum() > 0, 0],
        ),
        "masks": lambda x, i, j: (x[x > 0], x[:, x[0] > 0], x[x[:, 0, 0] > 0, 1:]),
    }
)
@pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
def test_subscripts_match_pytorch(device, case):
    inputs = [Input("m 3 n"), ROWS, COLUMNS]
    model = pt.compile(case, inputs=[each.spec for each in inputs], device=device)
    for size in SIZES:
        tensors = [each.make(size, torch.Generator().manual_seed(0)) for each in inputs]
        assert_same(model(*tensors), case(*tensors))


def test_indexed_reads_match_pytorch(device):
    def reads(t, x, rows, table):
        return (
            t.index_select(x, 0, rows),
            t.embedding(rows[None], x),
            t.gather(x, 1, table[:1]),
            t.take(x, table - 1),
            t.take_along_dim(x, table[:1], 1),
            t.one_hot(rows, x.shape[0]),
            t.select(x, 1, -1),
        )

    agree(device, reads, ["m n", ROWS, Input("m k", "int64", (0, "n"))], SIZES)


def test_sizes_that_depend_on_data(device):
    def found(t, x):
        return t.nonzero(x > 0), t.masked_select(x, x[:, :1] > 0), t.nonzero(x < 0, as_tuple=True)

    agree(device, found, ["m k"], SIZES)
    agree(device, lambda t, i: t.one_hot(i), [ROWS], SIZES[:2], refused=SIZES[2:3])


def test_listed_integers_follow_the_data(device):
    def head(x, counts):
        (first, second), _ = counts.tolist()
        return x[first : first + second] * 2

    specs = [pt.Spec(("n",)), pt.Spec((2, 2), "int64")]
    model, x = pt.compile(head, inputs=specs, device=device), constant(6)
    for counts in torch.tensor([[[1, 3], [0, 0]], [[4, 9], [1, 1]]]):
        assert_same(model(x, counts), head(x, counts))


def test_scalars_are_indexed_as_in_pytorch():
    def scalar(t, x, zero):
        return t.gather(x, 0, zero), t.index_select(x, 0, zero), t.nonzero(x), t.take(x, zero)

    agree(None, scalar, ["", Input("", "int64", (0, 1))])


@cases(
    {
        "subscript": (lambda x, i: x[i], -5),
        "embedding": (lambda x, i: pt.embedding(i, x), -1),
        "gather": (lambda x, i: pt.gather(x, 0, i[None]), 4),
        "one_hot": (lambda x, i: pt.one_hot(i, 4), 2**40),
    }
)
def test_an_index_out_of_range_is_named_and_the_model_works_on(device, case):
    function, index = case
    model, x = pt.jit(function, device=device), constant(4, 2)
    with pytest.raises(pt.BoundsError, match=f"index {index} for an axis of length 4"):
        model(x, torch.tensor([0, index]))
    assert_same(model(x, torch.tensor([0, 3])), function(x, torch.tensor([0, 3])))


@cases(
    {
        "too many": lambda x: x[0, 0, 0],
        "step": lambda x: x[::-1],
        "floats": lambda x: x[x],
        "mask": lambda x: x[x.T > 0],
        "text": lambda x: x["a"],
        "ragged list": lambda x: x[[[0], [0, 1]]],
    }
)
def test_bad_subscripts_are_refused(case):
    with pytest.raises(pt.Error):
        pt.compile(case, inputs=[pt.Spec((2, 3))], device="reference")
