import pytest
import torch

import partita as pt
from tests.ops.oracle import FLOATS, Input, agree, cases, constant, each

PLAIN = """celu elu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu relu6
selu sigmoid silu softplus softshrink softsign tanhshrink"""
SIZES = each("b n", (5, 38), (1, 2), (0, 4))


def plain(t, x):
    return [getattr(t, name)(x) for name in PLAIN.split()]


def with_options(t, x):
    return (
        t.celu(x, 0.5),
        t.elu(x, 2.0),
        t.gelu(x, approximate="tanh"),
        t.hardtanh(x, -0.25, 3.0),
        t.leaky_relu(x, -0.5),
        t.softplus(x, 2.0, 4.0),
        t.threshold(x, 0.5, -7.0),
        t.glu(x),
    )


def along_an_axis(t, x):
    return [f(x, dim) for f in (t.softmax, t.log_softmax) for dim in (0, -1)]


@pytest.mark.parametrize("function", [plain, with_options, along_an_axis])
@pytest.mark.parametrize("dtype", FLOATS)
def test_activations_match_pytorch_at_nan_and_infinity_too(device, function, dtype):
    agree(device if dtype == "float32" else None, function, [Input("b n", dtype, "special")], SIZES)


def test_gelu_and_softmax_match_pytorch_in_16_bits(device):
    agree(
        device,
        lambda t, x: (t.gelu(x), t.softmax(x, 1), t.softmax(x, 0, dtype=torch.float32)),
        [Input("b n", "bfloat16")],
        SIZES,
    )


def test_prelu_has_one_slope_or_one_for_each_channel(device):
    sizes, refused = each("c k", (3, 3), (3, 1), (1, 1)), each("c k", (3, 2), (1, 3))
    agree(device, lambda t, x, w: t.prelu(x, w), ["2 c 4", "k"], sizes, refused=refused)


def test_integers_stay_integers():
    agree(None, lambda t, x: (t.relu(x), t.relu6(x), t.hardtanh(x)), [Input("9", "int32")])


@cases(
    {
        "odd length": (lambda x: pt.glu(x), "even length, but got 5"),
        "approximation": (lambda x: pt.gelu(x, "fast"), "'none', 'tanh'"),
        "alpha": (lambda x: pt.celu(x, 0), "other than 0"),
        "lambd": (lambda x: pt.softshrink(x, -1), "at least 0"),
        "dim": (lambda x: pt.softmax(x, 2), "from -2 to 1"),
    }
)
def test_bad_arguments_are_named(case):
    call, message = case
    with pytest.raises(pt.Error, match=message):
        call(constant(2, 5))
