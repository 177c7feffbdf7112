import itertools
import random

import pytest
import torch
import torch.nn.functional as F

import partita as pt
from partita.ops.calling import admit
from partita.ops.nn.convolution import convolve
from partita.ops.nn.windows import same_padding
from tests.ops.oracle import Input, agree, assert_same, cases, constant, each

IMAGES = each("b h w", (2, 9, 12), (1, 5, 5), (0, 6, 7), (3, 6, 21))


@cases(
    {
        "plain": ((6, 4, 3, 3), {"padding": 1}),
        "pointwise": ((20, 4, 1, 1), {}),
        "strided and dilated": ((5, 4, 3, 2), {"stride": (2, 3), "dilation": 2, "padding": (0, 3)}),
        "grouped": ((6, 2, 3, 3), {"groups": 2, "padding": 2}),
        "depthwise": ((4, 1, 3, 3), {"groups": 4, "padding": 1, "stride": 2}),
        "depthwise with a multiplier": ((8, 1, 2, 3), {"groups": 4}),
        "same, with an even kernel": ((3, 4, 4, 2), {"padding": "same", "dilation": (1, 3)}),
    }
)
def test_conv2d_matches_pytorch(device, case):
    shape, options = case
    weight, bias = constant(*shape), constant(shape[0])
    agree(device, lambda t, x: t.conv2d(x, weight, bias, **options), ["b 4 h w"], IMAGES)


@cases(
    {
        "kernel a multiple of the stride": ((4, 3, 4, 4), {"stride": 2, "padding": 1}),
        "uneven phases": ((4, 3, 3, 3), {"stride": 2, "padding": 1, "output_padding": 1}),
        "phases without taps": ((4, 2, 2, 1), {"stride": (3, 2), "groups": 2}),
        "dilated and depthwise": ((4, 1, 3, 2), {"stride": (2, 1), "dilation": 3, "groups": 4}),
    }
)
def test_conv_transpose2d_matches_pytorch(device, case):
    shape, options = case
    weight, bias = constant(*shape), constant(shape[1] * options.get("groups", 1))
    sizes = [*IMAGES, *each("b h w", (1, 1, 1))]
    agree(device, lambda t, x: t.conv_transpose2d(x, weight, bias, **options), ["b 4 h w"], sizes)


def test_a_weight_may_be_an_input_with_dynamic_axes(device):
    agree(
        device,
        lambda t, x, w, bias: t.conv1d(x, w, bias, stride=2, padding=1),
        ["b c n", "f d k", "f"],
        each("b c d n f k", (2, 3, 3, 10, 4, 3), (1, 1, 1, 1, 1, 1), (1, 2, 2, 3, 5, 5)),
        refused=each("b c d n f k", (1, 2, 3, 8, 2, 3), (1, 2, 2, 2, 2, 5)),
    )


def test_conv3d_takes_an_input_without_a_batch(device):
    weight = constant(3, 2, 2, 3, 2)
    sizes = each("d h w", (3, 4, 5), (1, 1, 1))
    agree(device, lambda t, x: t.conv3d(x, weight, padding=1, stride=(1, 2, 1)), ["2 d h w"], sizes)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int64"])
@pytest.mark.parametrize("groups", [1, 4])
def test_other_dtypes(device, dtype, groups):
    inputs = [Input("b 4 n", dtype), Input(f"4 {4 // groups} 3", dtype)]
    agree(device, lambda t, x, w: t.conv1d(x, w, groups=groups), inputs, each("b n", (2, 19)))


@pytest.mark.parametrize("count", [20, pytest.param(150, marks=pytest.mark.slow)])
def test_random_geometries_match_pytorch(count):
    pick = random.Random(count)
    for _ in range(count):
        rank, groups, transposed = pick.randint(1, 3), pick.randint(1, 3), pick.random() < 0.6
        kernel, stride, dilation = ([pick.randint(1, 4) for _ in range(rank)] for _ in range(3))
        if rank == 3:
            stride = [min(step, 2) for step in stride]
        padding = [pick.randint(0, 3) for _ in range(rank)]
        extra = [pick.randrange(step) * transposed for step in stride]
        weight = constant(groups * pick.randint(1, 2), pick.randint(1, 2), *kernel).double()
        channels = weight.shape[0] if transposed else weight.shape[1] * groups
        x = constant(2, channels, *(pick.randint(7, 9) + 4 * (not transposed) for _ in kernel))
        arguments = (x.double(), weight, None, stride, padding, dilation, transposed, extra, groups)
        try:
            expected = torch.convolution(*arguments)
        except RuntimeError:
            with pytest.raises(pt.ShapeError):
                pt.convolution(*arguments)
        else:
            assert_same(pt.convolution(*arguments), expected)


def test_a_transposed_convolution_spreads_infinity_only_where_it_reaches(device):
    weight = constant(2, 2, 3).double()
    inputs, sizes = [Input("1 2 n", "float64", "special")], each("n", 40)
    agree(device, lambda t, x: t.conv_transpose1d(x, weight, stride=2), inputs, sizes)


def test_padding_may_depend_on_the_length(device):
    weight = constant(3, 2, 4)

    def same(x):
        pads = [same_padding(x.sizes[2], 4, stride=3, extra_first=True)]
        return convolve(x, admit(weight, x.builder), strides=[3], dilations=[1], pads=pads)

    model = pt.compile(same, inputs=[pt.Spec((1, 2, "n"))], device=device)
    for length, pads in zip(range(1, 8), itertools.cycle([(2, 1), (1, 1), (1, 0)])):
        x = constant(1, 2, length)
        assert_same(model(x), F.conv1d(F.pad(x, pads), weight, stride=3))


@cases(
    {
        "stride": ({"stride": 0}, "positive strides"),
        "dilation": ({"dilation": -1}, "positive dilations"),
        "padding": ({"padding": -1}, "not negative"),
        "padding's name": ({"padding": "full"}, "'valid', 'same'"),
        "same with a stride": ({"padding": "same", "stride": 2}, "stride of 1"),
        "too many values": ({"stride": (1, 1, 1)}, "1 or 2 values"),
        "no groups": ({"groups": 0}, "at least one group"),
        "channels": ({"groups": 2}, "groups = 2"),
        "bias": ({"bias": constant(5)}, r"bias of shape \(6,\)"),
        "dtype": ({"bias": constant(6).double()}, "one dtype"),
        "no room": ({"dilation": 4}, r"window of \(9, 9\)"),
    }
)
def test_bad_arguments_are_named(case):
    options, message = case
    with pytest.raises(pt.Error, match=message):
        pt.conv2d(constant(1, 4, 8, 8), constant(6, 4, 3, 3), **options)
