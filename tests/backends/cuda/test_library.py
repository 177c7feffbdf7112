import math

import pytest
import torch
import torch.nn.functional as F

import partita as pt
from tests.ops.oracle import Input, agree, cases, constant, each


@pytest.fixture
def calls(monkeypatch):
    """From the name of one of PyTorch's functions to a list of the arguments of its calls."""

    def watch(owner, name):
        seen, function = [], getattr(owner, name)

        def watched(*args, **kwargs):
            seen.append((*args, *kwargs.values()))
            return function(*args, **kwargs)

        monkeypatch.setattr(owner, name, watched)
        return seen

    return watch


def storage(tensor):
    return tensor.untyped_storage().data_ptr()


def test_products_read_pieces_and_write_their_parts_of_a_join_in_place(calls, place):
    products, x = calls(torch, "matmul"), torch.randn(5, 12, device=place)
    weight = constant(6, 4)
    model = pt.compile(
        lambda x: pt.cat([x[:, :6] @ weight, x[:, 6:] @ (weight * 2)], 1),
        [pt.Spec(("n", 12))],
        device="cuda",
    )
    result = model(x)
    assert len(model.kernels) == 2
    assert [(storage(a), storage(out)) for a, _, out in products] == [
        (storage(x), storage(result))
    ] * 2
    torch.testing.assert_close(result.cpu(), x.cpu() @ torch.block_diag(weight, weight * 2))


@cases(
    {
        "alone": (lambda t, x, bias: t.linear(x, constant(4, 6), bias), 1),
        "read twice": (lambda t, x, bias: ((y := x @ constant(6, 4)) + bias, y), 0),
        "for each row": (lambda t, x, bias: x @ constant(6, 4) + bias[:2, None, None], 0),
    }
)
def test_cublas_adds_a_products_bias(case, calls):
    seen = calls(torch, "addmm")
    agree("cuda", case[0], ["2 n 6", "4"], each("n", 0, 3))
    assert len(seen) == case[1]


def test_attention_reads_its_pieces_in_place_and_its_mask_unrepeated(calls, place):
    def attend(t, x, mask):
        query, key, value = (p.unflatten(2, (2, 8)).transpose(1, 2) for p in x.chunk(3, -1))
        return t.scaled_dot_product_attention(query, key, value, mask[:, None, None])

    x, mask = torch.randn(3, 5, 48, device=place), torch.randn(3, 5, device=place)
    wanted, seen = attend(F, x, mask), calls(F, "scaled_dot_product_attention")
    model = pt.compile(
        lambda *inputs: attend(pt, *inputs),
        [pt.Spec(("b", "s", 48)), pt.Spec(("b", "s"))],
        device="cuda",
    )
    torch.testing.assert_close(model(x, mask), wanted)
    [(query, key, value, bias, *_)] = seen
    assert {*map(storage, (query, key, value))} == {storage(x)} and bias.shape == (3, 1, 1, 5)


def test_attention_is_only_given_rows_that_the_fused_kernels_can_read(calls, place):
    seen, x = calls(F, "scaled_dot_product_attention"), torch.randn(2, 2, 3, 9, device=place)
    pt.jit(lambda x: pt.scaled_dot_product_attention(*[x[..., 1:]] * 3), device="cuda")(x)
    for operand in seen[0][:3]:
        assert operand.data_ptr() % 16 == 0 and all(n % 4 == 0 for n in operand.stride()[:-1])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@cases(
    {
        "no batch": ["q 8", "k 8", "k 8"],
        "one batch axis": ["3 q 8", "3 k 8", "3 k 8"],
        "grouped": ["2 4 q 8", "2 2 k 8", "2 2 k 8"],
        "one key head": ["2 4 q 8", "2 1 k 8", "2 1 k 8"],
        "three batch axes": ["2 3 2 q 8", "2 1 2 k 8", "2 1 2 k 8"],
    }
)
def test_attention_of_any_rank(case, dtype):
    def function(t, query, key, value):
        return t.scaled_dot_product_attention(query, key, value, enable_gqa=query.ndim == 4)

    agree("cuda", function, [Input(axes, dtype) for axes in case], each("q k", (1, 5), (4, 3)))


@pytest.mark.parametrize("batch", [(65_537, 1), (1, 257, 256)], ids=str)
def test_attention_fits_its_batches_and_heads_into_a_grid(batch, calls, place):
    x = torch.randn(*batch, 2, 4, device=place)
    seen = calls(F, "scaled_dot_product_attention")
    result = pt.jit(lambda x: pt.scaled_dot_product_attention(x, x, x), device="cuda")(x)
    torch.testing.assert_close(result, (x @ x.mT / 2).softmax(-1) @ x)
    assert max(size for query, *_ in seen for size in query.shape[:2]) <= 65_535


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_row_masked_with_the_least_float_is_not_taken_to_be_hidden(dtype, calls, place):
    x = torch.linspace(0.25, 1, 48).reshape(1, 2, 3, 8).to(dtype)  # Positive, so nothing cancels.
    least = torch.finfo(dtype).min
    mask = torch.tensor([[least] * 3, [least, least / 2, -math.inf], [0, -1, least]], dtype=dtype)
    wanted = F.scaled_dot_product_attention(x, x, x, mask)
    seen = calls(F, "scaled_dot_product_attention")
    model = pt.jit(lambda x, mask: pt.scaled_dot_product_attention(x, x, x, mask), device="cuda")
    torch.testing.assert_close(model(x.to(place), mask.to(place)).cpu(), wanted)
    scaled = seen[0][3].float() * math.log2(math.e)  # As the fused kernels take it.
    assert scaled.isfinite().flatten().tolist() == mask.isfinite().flatten().tolist()


def test_a_masked_row_is_nan_where_the_source_used_softmax():
    def function(t, x, bias):
        hidden = t.where(bias > 0.3, bias, -math.inf)
        return t.softmax(x @ x.mT * 0.5 + hidden, -1) @ x

    agree("cuda", function, ["2 n 8", "2 n n"], each("n", 0, 1, 3))


@cases(
    {
        "one tap": lambda t, x: t.conv2d(x[:, 2:], constant(3, 4, 1, 1)),
        "uneven padding": lambda t, x: t.conv2d(x, constant(3, 6, 2, 4), padding="same"),
        "channels last": lambda t, x: t.conv2d(x.permute(0, 2, 3, 1), constant(2, 5, 3, 3)).relu(),
        "transposed": lambda t, x: t.conv_transpose2d(x, constant(6, 2, 3, 3), stride=2),
        "reversed": lambda t, x: t.flip(x, (3,)) @ constant(5, 2),
    }
)
def test_convolutions_and_views_that_libraries_lack(case):
    agree("cuda", case, ["b 6 5 5"], each("b", 0, 2))


@pytest.mark.parametrize("allowed", [False, True])
def test_convolution_uses_tf32_only_if_products_may(allowed, calls, place):
    seen = calls(torch, "_convolution")
    torch.set_float32_matmul_precision("high" if allowed else "highest")
    try:
        pt.jit(pt.conv1d, device="cuda")(*torch.randn(2, 1, 2, 3, device=place))
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen[0][-1] is allowed


def test_float32_products_keep_all_their_bits(place):
    x = torch.full((64, 64), 1 + 2.0**-16, device=place)  # TF32 would read this as 1.
    unit = torch.eye(64, device=place)
    taps = F.pad(unit[..., None], (1, 1))
    product, convolved = pt.jit(
        lambda x, unit, taps: (x @ unit, pt.conv1d(x, taps, padding=1)), device="cuda"
    )(x, unit, taps)
    torch.testing.assert_close((product, convolved), (x, x), rtol=0, atol=4e-6)


@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable_among_zeros_and_nans_of_either_sign(descending, place):
    x = torch.tensor([0.0, -math.nan, -0.0, 2, math.nan, -math.inf, 0.0, -1])
    model = pt.jit(lambda x: pt.argsort(x, descending=descending), device="cuda")
    assert model(x.to(place)).tolist() == x.argsort(descending=descending, stable=True).tolist()
