import numpy as np
import pytest

import partita as pt
from partita.ops.padding import pad_axes
from tests.ops.oracle import Input, agree, cases, constant, each

MODES = ["constant", "reflect", "replicate", "circular"]
SIZES = each("b h w", (2, 4, 5), (1, 3, 21), (0, 3, 4))


@pytest.mark.parametrize("mode", MODES)
def test_padding_and_cropping_match_pytorch(device, mode):
    def pads(t, x):
        return t.pad(x, (3, 1, 0, 2), mode), t.pad(x, (-1, 2, 1, -1), mode)

    refused = [] if mode in ("constant", "replicate") else each("b h w", (1, 4, 2))
    agree(device, pads, ["b 2 h w"], SIZES, refused=refused)


@pytest.mark.parametrize("dtype", ["float16", "int8", "bool"])
def test_the_width_may_be_dynamic_and_of_either_sign(device, dtype):
    def to_eight(t, x):
        return t.pad(x, (0, 8 - x.shape[1]), value=1)

    agree(device, to_eight, [Input("2 n", dtype)], each("n", 0, 1, 8, 13))


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_cropping_must_leave_one_of_the_padded_axes(mode):
    sizes, refused = each("h w", (1, 2), (2, 1)), each("h w", (1, 1))
    agree(None, lambda t, x: t.pad(x, (-1, 0, 0, -1), mode), ["1 h w"], sizes, refused=refused)


@pytest.mark.parametrize(("mode", "numpy_mode"), [("reflect",) * 2, ("circular", "wrap")])
def test_margins_may_be_wider_than_the_axis(device, mode, numpy_mode):
    model = pt.jit(lambda x: pad_axes(x, {0: (7, 9)}, mode), device=device)
    for length in range(1, 12):
        x = np.arange(length)
        np.testing.assert_array_equal(model(x), np.pad(x, (7, 9), numpy_mode))
    with pytest.raises(pt.ShapeError, match="nothing to copy"):
        model(np.arange(0))


@cases(
    {
        "odd": (((1,),), "two widths"),
        "too many": (((1,) * 6,), "at most 2 axes"),
        "mode": (((1, 1), "edge"), "'replicate'"),
        "value": (((1, 1), "reflect", 2.0), "no value"),
        "crop": (((-2, -2),), "cannot crop 2 and 2 from an axis of length 3"),
    }
)
def test_bad_arguments_are_named(case):
    arguments, message = case
    with pytest.raises(pt.Error, match=message):
        pt.pad(constant(2, 3), *arguments)
