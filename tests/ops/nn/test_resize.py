import itertools

import numpy as np
import onnxruntime
import pytest
import torch.nn.functional as F
from onnx import helper
from onnx.reference import ReferenceEvaluator

import partita as pt
from partita.graph import Builder
from partita.ops.calling import admit
from partita.ops.nn.resize import resize, scaled_length
from tests.frontends.onnx.oracle import parse
from tests.ops.oracle import Input, agree, assert_same, cases, constant, each

IMAGES = each("b h w", (2, 5, 7), (1, 2, 2), (0, 4, 4), (1, 14, 23))


@cases(
    {
        "nearest, doubled": {"scale_factor": 2},
        "nearest": {"size": (9, 4)},
        "nearest-exact": {"scale_factor": 1.7, "mode": "nearest-exact"},
        "bilinear": {"scale_factor": (2.0, 0.5), "mode": "bilinear"},
        "corners": {"size": (6, 1), "mode": "bilinear", "align_corners": True},
        "bicubic": {"size": (7, 3), "mode": "bicubic"},
        "antialiased": {"size": (3, 4), "mode": "bicubic", "antialias": True},
        "area": {"size": (3, 2), "mode": "area"},
    }
)
def test_interpolate_matches_pytorch(device, case):
    agree(device, lambda t, x: t.interpolate(x, **case), ["b 3 h w"], IMAGES)


def test_the_size_may_be_another_tensors(device):
    agree(
        device,
        lambda t, x, like: t.interpolate(x, like.shape, mode="linear"),
        ["1 2 n", "m"],
        each("n m", (4, 9), (9, 4), (1, 1), (5, 5)),
        refused=each("n m", (4, 0), (0, 4)),
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_other_dtypes(device, dtype):
    inputs = [Input("1 2 3 h w", dtype)]
    agree(device, lambda t, x: t.interpolate(x, (4, 3, 9), mode="trilinear"), inputs, IMAGES[:1])


def test_nearest_rounds_its_coordinates_as_pytorch_does():
    for old, new in itertools.product([2, 6, 14, 26, 50], [3, 7, 22, 41, 46, 82]):
        x = constant(1, 1, old)
        assert_same(pt.interpolate(x, new), F.interpolate(x, new))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_scales_and_options_match_pytorch(mode):
    is_nearest = mode.startswith("nearest")
    x = constant(1, 2, 5, 200 if is_nearest else 12)  # Smaller images take another kernel.
    flags = [(None, False)] if is_nearest else itertools.product([False, True], repeat=2)
    for (corners, antialias), scale in itertools.product(flags, [0.75, 0.25, 1.125, 2.125, 3]):
        for recompute in (None, True):
            arguments = (x, None, scale, mode, corners, recompute, antialias)
            assert_same(pt.interpolate(*arguments), F.interpolate(*arguments))


def onnx_runtime(node):
    model = parse("g (float[n] x, float[2] roi, float[1] scales) => (float[m] y) {}", opset=19)
    model.graph.node.append(node)
    return onnxruntime.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize(
    "coordinates",
    [
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_crop_and_resize",
    ],
)
def test_resize_matches_onnx(coordinates):
    x, region = constant(8).numpy(), (-0.125, 0.75)
    variants = [
        *(
            {"nearest_mode": m}
            for m in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
        ),
        *({"mode": m, "antialias": a} for m in ["linear", "cubic"] for a in [0, 1]),
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
    ]
    for variant, scale in itertools.product(variants, [0.125, 0.5, 0.6, 1.25, 2]):
        node = helper.make_node(
            "Resize", ["x", "roi", "scales"], ["y"],
            coordinate_transformation_mode=coordinates, extrapolation_value=7.0, **variant,
        )  # fmt: skip
        scales = np.float32([scale])
        feeds = {"x": x, "roi": np.float32(region), "scales": scales}
        # The reference divides in float64, which breaks the ties of a scale such as 0.6.
        in_float32 = "nearest_mode" in variant and coordinates != "half_pixel_symmetric"
        oracle = onnx_runtime(node) if in_float32 else ReferenceEvaluator(node)
        (expected,) = oracle.run(None, feeds)
        builder = Builder(eager=True)
        result = resize(
            admit(x, builder),
            {0: scaled_length(8, scales.item(), builder)},
            scales={0: scales.item()},
            mode=variant.get("mode", "nearest"),
            coordinates=coordinates,
            rounding=variant.get("nearest_mode", "floor"),
            cubic_coefficient=variant.get("cubic_coeff_a", -0.75),
            exclude_outside=variant.get("exclude_outside", False),
            antialias=variant.get("antialias", False),
            region={0: region},
            extrapolation=7.0,
        )
        actual = builder.value_of(result.node)
        np.testing.assert_allclose(actual, expected, atol=1e-5, err_msg=f"{variant} by {scale}")


@cases(
    {
        "neither": ({}, "either"),
        "both": ({"size": 2, "scale_factor": 2}, "either"),
        "mode": ({"size": 2, "mode": "cubic"}, "`mode`"),
        "rank": ({"size": 2, "mode": "linear"}, "rank 3"),
        "corners": ({"size": 2, "align_corners": True}, "align_corners"),
        "antialias": ({"size": 2, "antialias": True}, "antialiases"),
        "scale": ({"scale_factor": float("nan")}, "positive scale"),
        "nothing left": ({"scale_factor": 0.01}, "at least 1"),
    }
)
def test_bad_arguments_are_named(case):
    options, message = case
    with pytest.raises(pt.Error, match=message):
        pt.interpolate(constant(1, 2, 4, 4), **options)
