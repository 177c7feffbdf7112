import math
import random

import pytest
import torch.nn.functional as F

import partita as pt
from tests.ops.oracle import Input, agree, assert_same, cases, constant, each

IMAGES = each("b h w", (2, 9, 12), (1, 3, 4), (0, 6, 7), (1, 4, 35))


@cases(
    {
        "max": lambda t, x: t.max_pool2d(x, 3, 2, 1),
        "max, rounded up": lambda t, x: t.max_pool2d(x, 2, (2, 3), 1, (2, 1), ceil_mode=True),
        "max, with indices": lambda t, x: t.max_pool2d(x, 3, 2, 1, return_indices=True),
        "average": lambda t, x: t.avg_pool2d(x, 2),
        "average, rounded up": lambda t, x: t.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        "average of the input only": lambda t, x: t.avg_pool2d(x, 3, 2, 1, True, False),
        "given divisor": lambda t, x: t.avg_pool3d(x, (1, 2, 2), divisor_override=3),
        "global": lambda t, x: t.adaptive_avg_pool2d(x, 1),
        "adaptive average": lambda t, x: t.adaptive_avg_pool2d(x, (5, None)),
        "adaptive max": lambda t, x: t.adaptive_max_pool2d(x, (2, 5), return_indices=True),
        "norm": lambda t, x: t.lp_pool2d(x, 2, 3, 2, ceil_mode=True),
        "unpool": lambda t, x: t.max_unpool2d(
            *t.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape
        ),
    }
)
def test_pooling_matches_pytorch(device, case):
    sizes = [size for size in IMAGES if size["b"]]
    agree(device, case, [Input("b 3 h w", values="special")], sizes)
    agree(None, case, [Input("b 3 h w", "float64")], sizes)


def test_an_empty_batch_is_pooled_but_an_empty_image_is_not(device):
    refused = each("b h w", (1, 0, 4), (1, 1, 4))
    agree(device, lambda t, x: t.max_pool2d(x, 2), ["b 3 h w"], IMAGES, refused=refused)


def test_the_adaptive_size_may_be_dynamic(device):
    agree(
        device,
        lambda t, x, like: t.adaptive_avg_pool1d(x, like.shape[0]),
        ["2 n", "m"],
        each("n m", (10, 3), (3, 10), (1, 1), (12, 4), (5, 0)),
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "uint8"])
def test_other_dtypes(device, dtype):
    def pools(t, x):
        greatest = t.max_pool2d(x, 3, 1, 1)
        return greatest if "int" in dtype else (greatest, t.avg_pool2d(x, 3, 1, 1))

    agree(device, pools, [Input("b 3 h w", dtype)], IMAGES[:1])


@pytest.mark.parametrize("count", [20, pytest.param(150, marks=pytest.mark.slow)])
def test_random_geometries_match_pytorch(count):
    pick = random.Random(count)
    for _ in range(count):
        size, stride, ceil_mode = pick.randint(1, 5), pick.randint(1, 4), pick.random() < 0.5
        x, padding = constant(2, 2, pick.randint(1, 12)).round(), pick.randint(0, size // 2)
        for name, options in {
            "max_pool1d": {"dilation": pick.randint(1, 2), "return_indices": x.shape[2] > 2},
            "avg_pool1d": {"count_include_pad": pick.random() < 0.5},
        }.items():
            options |= {"stride": stride, "padding": padding, "ceil_mode": ceil_mode}
            try:
                expected = getattr(F, name)(x, size, **options)
            except RuntimeError:
                with pytest.raises(pt.ShapeError):
                    getattr(pt, name)(x, size, **options)
            else:
                assert_same(getattr(pt, name)(x, size, **options), expected)


def test_adaptive_bins_overlap_as_in_pytorch():
    for length in range(1, 8):
        for count in (2, 3, 5):
            x = constant(2, length)
            assert_same(pt.adaptive_avg_pool1d(x, count), F.adaptive_avg_pool1d(x, count))
            assert_same(pt.adaptive_max_pool1d(x, count), F.adaptive_max_pool1d(x, count))


@cases(
    {
        "padding": (lambda x: pt.max_pool2d(x, 2, padding=2), "half its window"),
        "window": (lambda x: pt.avg_pool2d(x, 0), "positive sizes"),
        "rank": (lambda x: pt.max_pool1d(x, 2), "rank 2 to 3"),
        "divisor": (lambda x: pt.avg_pool2d(x, 2, divisor_override=0), "divisor_override"),
        "size": (lambda x: pt.adaptive_avg_pool2d(x, -1), "negative size"),
        "integers": (lambda x: pt.adaptive_avg_pool2d(x.long(), 1), "needs floats"),
        "indices": (lambda x: pt.max_unpool2d(x, x.long() + 999, 2), "index 999"),
    }
)
def test_bad_arguments_are_named(case):
    call, message = case
    with pytest.raises(pt.Error, match=message):
        call(constant(1, 2, 6, 6))


@pytest.mark.parametrize("norm", [math.inf, -math.inf])
def test_an_infinite_norm_pools_the_extreme_magnitude(norm):
    agree(None, lambda t, x: t.lp_pool2d(x, norm, 2, ceil_mode=True), ["2 5 4"])
