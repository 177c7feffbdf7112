import pytest

import partita as pt
from tests.ops.oracle import Input, agree, cases, constant, each

SIZES = each("b n", (2, 7), (1, 2), (0, 3), (3, 40))
NORMS = {
    "batch": lambda t, x, w, b: t.batch_norm(x, b, w, w, b),
    "batch, by its own statistics": lambda t, x, w, b: t.batch_norm(x, None, None, w, b, True),
    "instance": lambda t, x, w, b: t.instance_norm(x, weight=w, bias=b),
    "group": lambda t, x, w, b: t.group_norm(x, 3, w, b),
    "layer": lambda t, x, w, b: t.layer_norm(x.mT, (6,), w, b),
    "layer, over dynamic axes": lambda t, x, w, b: t.layer_norm(x, x.shape[1:]),
    "rms": lambda t, x, w, b: t.rms_norm(x.mT, (6,), w),
    "unit length": lambda t, x, w, b: t.normalize(x, 3.0, -1),
}


def inputs(dtype):
    return [Input("b 6 n", dtype), Input("6", dtype, "positive"), Input("6", dtype)]


@cases(NORMS)
def test_norms_match_pytorch(device, case):
    agree(device, case, inputs("float32"), SIZES[:2] + SIZES[3:])


@cases(NORMS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_other_dtypes(case, dtype):
    agree(None, case, inputs(dtype), SIZES[:1])


def test_an_empty_batch_stays_empty(device):
    def norms(t, *tensors):
        return [NORMS[name](t, *tensors) for name in ("batch", "group", "layer")]

    agree(device, norms, inputs("float32"), SIZES[2:3])


def test_local_response_norm_has_pytorchs_uneven_window(device):
    agree(device, lambda t, x: t.local_response_norm(x, 4, 0.5), ["b 6 n"], SIZES)


@cases(
    {
        "groups": (lambda x: pt.group_norm(x, 4), "4 equal groups of 6"),
        "no statistics": (lambda x: pt.batch_norm(x, None, None), "running_mean"),
        "statistics": (lambda x: pt.batch_norm(x, constant(1), constant(1)), r"shape \(6,\)"),
        "shape": (lambda x: pt.layer_norm(x, (6,)), r"ends in \(6,\)"),
        "weight": (lambda x: pt.layer_norm(x, (5,), constant(1)), r"shape \(5,\)"),
    }
)
def test_bad_arguments_are_named(case):
    call, message = case
    with pytest.raises(pt.Error, match=message):
        call(constant(2, 6, 5))
