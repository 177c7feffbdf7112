"""What every back end must do, against eager PyTorch. `--device` picks the back end."""

import numpy as np
import pytest
import torch

import partita as pt
from benchmarks.workloads import WORKLOADS
from tests.ops.oracle import FLOATS, INTEGERS, Input, agree, cases, constant, each

AROUND_VECTORS = each("m n", (0, 5), (3, 0), (1, 1), (2, 15), (3, 16), (5, 17), (7, 65), (33, 130))


@cases(
    {
        "arithmetic": lambda t, x: (x * 2 + 1).abs().sqrt() / (x * x + 1),
        "functions": lambda t, x: (x.exp().log1p(), x.tanh() * x.erf(), t.silu(x) + x.sin()),
        "choice": lambda t, x: t.where(x > 0, x, x.floor()).clamp(-1, 1),
        "transposed": lambda t, x: x.mT * 2,
        "stepped": lambda t, x: x[:, ::3] + 1,
        "reversed": lambda t, x: t.flip(x, (0, 1)) - x,
        "reshaped": lambda t, x: x.mT.flatten() + x.flatten(),
        "join": lambda t, x: t.cat([x[:, 1:] * 2, x[:, :1], x.relu()], 1),
        "join of rows": lambda t, x: t.cat([x, x.sum(0, keepdim=True), -x], 0),
        "interleaved": lambda t, x: t.stack([x, -x], -1).flatten(1),
        "sums": lambda t, x: (x.sum(0), x.sum(1), x.sum()),
        "softmax": lambda t, x: (t.softmax(x, 0), t.log_softmax(x, 1)),
        "running": lambda t, x: (x.cumsum(0), x.cumsum(1)),
        "sorted": lambda t, x: tuple(t.sort(x, dim=1)),
        "nonzero": lambda t, x: (t.nonzero(x > 0), x[x < 0] * 2),
        "padded": lambda t, x: t.pad(x, (1, 2, 2, 0), value=3.0) * 2,
    }
)
def test_one_compilation_serves_every_shape(device, case):
    agree(device, case, ["m n"], AROUND_VECTORS)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS])
def test_every_dtype(device, dtype):
    def function(t, x, y):
        return x + y, t.maximum(x, y), x < y, x.to(torch.float32), t.cat([x, y], 1).amax(1)

    agree(device, function, [Input("m n", dtype)] * 2, each("m n", (2, 3), (3, 70)))


def test_a_dynamic_axis_that_is_one_broadcasts(device):
    sizes = each("a b c d", (3, 20, 3, 20), (1, 20, 3, 1), (3, 1, 1, 20), (0, 1, 1, 5))
    refused = each("a b c d", (3, 20, 2, 20))
    agree(
        device,
        lambda t, x, y: t.mul(x, y).sum(1) + (x - y).mT,
        ["a b", "c d"],
        sizes,
        refused=refused,
    )


def test_special_values_propagate(device):
    def function(t, x):
        return x.amax(1), x.amin(0), x.relu(), x.exp(), x.tanh(), t.softmax(x, 1), x.argmax(1)

    agree(device, function, [Input("m n", values="special")], each("m n", (9, 3), (5, 40)))


@cases(
    {
        "plain": (lambda t, x, y: x @ y, "m k", "k n"),
        "transposed": (lambda t, x, y: x.mT @ y.mT, "k m", "n k"),
        "batched": (lambda t, x, y: (x @ y).relu(), "3 m k", "3 k n"),
        "shared": (lambda t, x, y: x[:, :, 1:] @ y[1:], "2 m k", "k n"),
    }
)
def test_products_of_inputs(device, case):
    sizes = each("m k n", (0, 3, 2), (1, 1, 1), (1, 20, 70), (7, 17, 33), (13, 1, 5), (20, 40, 65))
    agree(device, case[0], case[1:], sizes)


@pytest.mark.parametrize(("depth", "columns"), [(5, 3), (64, 100), (200, 192)])
def test_products_with_weights(device, depth, columns):
    up, bias = constant(2 * columns, depth), constant(2 * columns, 1)[:, 0]

    def gated(t, x):
        gate, value = t.linear(x, up, bias).chunk(2, -1)
        return t.silu(gate) * value

    agree(device, gated, [f"2 m {depth}"], each("m", 0, 1, 5, 19, 50))


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"scale": 0.5}], ids=str)
def test_attention(device, options):
    def function(t, query, key, value):
        return t.scaled_dot_product_attention(query, key, value, enable_gqa=True, **options)

    sizes = each("q k", (1, 1), (1, 40), (3, 3), (9, 9), (35, 210))
    agree(device, function, ["2 4 q 24", "2 2 k 24", "2 2 k 20"], sizes)


def test_attention_with_a_mask(device):
    def function(t, x, mask):
        return t.scaled_dot_product_attention(x, x, x, mask)

    agree(device, function, ["2 3 n 16", Input("2 1 n n", "bool")], each("n", 1, 2, 7, 40))


@pytest.mark.parametrize(
    "options", [{"padding": 1}, {"stride": 2, "groups": 2}, {"groups": 8}], ids=str
)
def test_convolution(device, options):
    weight = constant(16, 8 // options.get("groups", 1), 3, 3)

    def function(t, x):
        return t.max_pool2d(t.conv2d(x, weight, **options).relu(), 2, ceil_mode=True)

    agree(device, function, ["b 8 h w"], each("b h w", (1, 3, 3), (2, 9, 14)))


def test_gathers_and_scatters(device):
    def function(t, x, index):
        return t.embedding(index, x), x.gather(1, index), x.scatter_add(1, index, x)

    inputs = ["n n", Input("n n", "int64", (0, "n"))]
    agree(device, function, inputs, each("n", 1, 3, 20))


def test_a_bad_index_is_an_error_and_the_next_call_works(device):
    table = np.arange(12, dtype=np.float32).reshape(4, 3)
    model = pt.compile(lambda i: pt.embedding(i, table), [pt.Spec(("n",), "int64")], device=device)
    with pytest.raises(pt.BoundsError, match="4"):
        model(np.array([0, 4]))
    np.testing.assert_array_equal(model(np.array([3, 1])), table[[3, 1]])


def test_loops_over_a_number_of_pieces_that_varies(device):
    def blockwise(x, sizes):
        blocks = pt.split(x, 4).map(lambda block: pt.softmax(block, 0))
        return pt.cat(blocks), pt.stack(pt.split(x, sizes).map(lambda piece: piece.sum(0)))

    model = pt.compile(blockwise, [pt.Spec(("n", 3)), pt.Spec(("k",), "int64")], device=device)
    for sizes in ([1], [2, 0, 3], [4, 9]):
        x = torch.randn(sum(sizes), 3)
        blocks, sums = model(x, torch.tensor(sizes))
        torch.testing.assert_close(blocks, torch.cat([b.softmax(0) for b in x.split(4)]))
        torch.testing.assert_close(sums, torch.stack([p.sum(0) for p in x.split(sizes)]))


def test_a_later_call_leaves_an_earlier_result_alone(device):
    model = pt.compile(lambda x: x + 1, [pt.Spec(("n",))], device=device)
    results = [model(np.full(5, n, np.float32)) for n in range(6)]
    assert [result.tolist() for result in results] == [[n + 1] * 5 for n in range(6)]


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_the_benchmarked_blocks_at_their_small_sizes(device, workload):
    module = workload.build().eval().requires_grad_(False)
    model = pt.compile(module, [pt.Spec(shape) for shape in workload.shapes], device=device)
    inputs = workload.inputs(workload.sizes[0])
    torch.testing.assert_close(model(*inputs), module(*inputs), rtol=1e-5, atol=1e-5)
