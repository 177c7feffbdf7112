"""Rules that do more than pass their arguments on. The operators have tests of their own."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan

import partita as pt
from tests.frontends.pytorch.harness import Function, assert_as_eager, randn, specs

WEIGHT = randn(2, 4, 4)
GROUPS = {
    "arithmetic": lambda x: (
        torch.add(x, x[0], alpha=2),
        torch.rsub(x, 1, alpha=3),
        x.div(0.3, rounding_mode="floor"),
        x.round(decimals=1),
        x.clamp_max(0.5),
        torch.fmax(x.log(), x),
        x.log().nan_to_num(),
        torch.addcdiv(x, x, x.exp(), value=2),
        x.to(torch.int32) * 2.5,
        x.new_full((2,), x.size(0), dtype=torch.int16),
    ),
    "narrow_operands": lambda x: (
        torch.add(x.long(), (x > 0).to(torch.int8) * 100, alpha=3),
        torch.addcmul(x.long(), *[(x > 0).to(torch.int8) * 50] * 2),
        torch.addcdiv(x.sign().half(), *[x.sign().half() * 300] * 2, value=1000),
        (x.sign().half() * 100).round(decimals=3),
        torch.baddbmm(*[x[None, :1, :1].sign().half() * 512] * 3, beta=0, alpha=2**-10),
    ),
    "reductions": lambda x: (
        x.var(1, False),
        x.std(),
        torch.var_mean(x, dim=0, correction=0, keepdim=True),
        x.norm(dim=1),
        tuple(x.max(1)),
        tuple(x.median(1)),
        tuple(x.kthvalue(2, 1, keepdim=True)),
        (x > 0).any(1),
        x.softmax(1, dtype=torch.float64),
    ),
    "counting": lambda x: (
        tuple(x.round().cummax(0)),
        tuple(x.log().cummin(1)),
        x.median(),
        x[:0].median(),
        x.round().unique(),
        x.round().unique(return_inverse=True, return_counts=True),
        (x > 0).unique(dim=0, return_counts=True),
        x.sign().unique_consecutive(return_inverse=True),
        x.argmax(1).bincount(x[:, 0], minlength=2),
        x.histc(5, -1, 1.5),
        x.index_reduce(1, torch.tensor([0, 2, 2, 0]), x, "amax", include_self=False),
    ),
    "products": lambda x: (
        torch.baddbmm(x[:, :1], x[None], x.t()[None], beta=0.5, alpha=2),
        torch.einsum("ij,kj->ik", x, x),
        torch.cdist(x, x[:1] + 1, p=1),
        F.bilinear(x, x, WEIGHT, WEIGHT[:, 0, 0]),
        torch._weight_norm(x, x[:, :1], 0),
        torch._weight_norm(x[0].view(2, 2), x[0, :2, None], -2),
    ),
    "sizes": lambda x: (
        x / x.size(0) ** 0.5,
        x[: math.ceil(x.size(0) / 3)],
        x[: max(x.size(0) - 2, 1)],
        x * (x.size(0) ** 2 % 5),
        torch.arange(math.floor(x.size(0) * 0.7)),
        x.size(0) / 2,
        x + round(x.size(0) / 2),
    ),
    "sizes_from_data": lambda x: (
        x[x > 0],
        x.nonzero(),
        x * x[0, 0].item(),
        x.new_ones((x > 0).sum().item()),
        x.repeat_interleave((x[:, 0] > 0).long(), dim=0),
    ),
    "decomposed": lambda x: (
        torch.diag_embed(x),
        torch.hstack([x, x]),
        x.diff(dim=1),
        F.cosine_similarity(x, x + 1),
        F.smooth_l1_loss(x, x.exp()),
        x.sinc(),
    ),
    "bags": lambda x: [
        F.embedding_bag(
            torch.tensor([0, 3, 1, 1, 2]),
            x[:1].t().repeat(1, 2),
            torch.tensor([0, 2, 2]),
            **options,
        )
        for options in ({"mode": "sum"}, {"mode": "max"}, {"mode": "mean", "padding_idx": 1})
    ],
}


@pytest.mark.parametrize("group", GROUPS)
def test_operators_equal_eager(group, device):
    inputs = [pt.Spec((pt.Dim("n", min=1), 4))]
    model = pt.compile(Function(GROUPS[group]), inputs=inputs, device=device)
    for n in (7, 3):
        assert_as_eager(model, GROUPS[group], randn(n, 4))
    assert len(model.compilations) == 1


def test_image_layers_equal_eager(device):
    def function(layers, x):
        resized = F.interpolate(x, scale_factor=1.5, mode="bilinear"), F.interpolate(x, size=(3, 9))
        return layers(x), *resized, F.adaptive_max_pool2d(x, 2), F.pad(x, (1, 2, 0, 1), "reflect")

    layers = nn.Sequential(
        nn.Conv2d(4, 4, 3, padding="same", groups=2),
        nn.GroupNorm(2, 4),
        nn.ConvTranspose2d(4, 4, 2, stride=2),
        nn.InstanceNorm2d(4, affine=True),
        nn.ELU(inplace=True),
        nn.AvgPool2d(3, ceil_mode=True),
    )
    module = Function(function, layers)
    model = pt.compile(module, inputs=specs("b 4 h w"), device=device)
    for shape in ((2, 4, 7, 9), (1, 4, 6, 5)):
        assert_as_eager(model, module, randn(*shape))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_serves_every_length(kind, device):
    module = kind(3, 4, batch_first=True, bidirectional=True).eval()
    model = pt.compile(module, inputs=specs("b s 3"), device=device)
    for shape in ((2, 5, 3), (1, 9, 3), (3, 1, 3)):
        assert_as_eager(model, module, randn(*shape))
    assert len(model.compilations) == 1


def branch(x):
    return torch.cond(x.sum() > 0, lambda x: x.cos(), lambda x: x.sin() * 2, (x,))


def loop(x):
    def body(steps, x):
        return steps + 1, x * 2

    return torch.while_loop(lambda steps, x: x.abs().sum() < 50, body, (torch.tensor(0), x))


def rows(x):
    last, sums = scan(lambda total, row: (total + row, total * row), x[0] * 0, x)
    return last, sums, map_rows(lambda row: row.softmax(0), x)


def modes(x):
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        return x @ x.t()


@pytest.mark.parametrize("function", [branch, loop, rows, modes])
def test_control_flow_equals_eager(function, device):
    model = pt.compile(Function(function), inputs=specs("n 4"), device=device)
    for x in (randn(3, 4).abs(), -randn(5, 4).abs(), randn(2, 4) * 100):
        assert_as_eager(model, function, x)


def test_an_assertion_on_data_is_checked_on_each_call(device):
    def function(x):
        torch._assert_async((x >= 0).all(), "x is negative")
        return x.sqrt()

    model = pt.compile(Function(function), inputs=specs("n"), device=device)
    assert_as_eager(model, function, randn(3).abs())
    with pytest.raises(pt.Error, match="x is negative"):
        model(-torch.ones(2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_module_in_half_precision(dtype, device):
    module = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8)).to(dtype)
    x = randn(3, 8).to(dtype)
    result = pt.compile(module, inputs=[x], device=device)(x)
    torch.testing.assert_close(result, module(x), rtol=0, atol=4 * torch.finfo(dtype).eps)


def test_an_overload_that_a_rule_does_not_cover_is_refused(device):
    def function(x):
        resized = torch.ops.aten.upsample_bilinear2d(x[None, None], [4, 6], False, 1.6, None)
        return resized, torch.mm(x.half(), x.half(), out_dtype=torch.float32)

    with pytest.raises(pt.UnsupportedError, match=r"(?s)only some of its axes.*aten.mm.dtype"):
        pt.compile(Function(function), inputs=specs("3 3"), device=device)
