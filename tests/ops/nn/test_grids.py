import pytest
import torch

import partita as pt
from tests.ops.oracle import Input, agree, constant, each

SIZES = each("b h w p q", (2, 4, 6, 5, 7), (1, 1, 1, 3, 2), (0, 2, 2, 2, 2), (1, 3, 2, 0, 1))


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [False, True])
def test_grid_sample_matches_pytorch(device, mode, padding, corners):
    is_compiled = not corners and (mode == "bilinear" or padding == "zeros")
    agree(
        device if is_compiled else None,
        lambda t, x, grid: t.grid_sample(x, grid, mode, padding, corners),
        [Input("b 3 h w", "float64"), Input("b p q 2", "float64")],
        SIZES,
    )


@pytest.mark.parametrize("padding", ["zeros", "border"])
def test_coordinates_may_be_nan_or_infinite(device, padding):
    inputs = ["b 3 h w", Input("b p q 2", values="special")]
    agree(device, lambda t, *both: t.grid_sample(*both, padding_mode=padding), inputs, SIZES[:1])


def test_volumes_are_sampled(device):
    agree(device, lambda t, *both: t.grid_sample(*both), ["b 2 3 h w", "b 2 p q 3"], SIZES)


@pytest.mark.parametrize("corners", [False, True])
def test_affine_grid_matches_pytorch(device, corners):
    def grid(t, theta, like):
        return t.affine_grid(theta, like.shape, corners)

    agree(device, grid, ["b 2 3", "b 1 h w"], SIZES[:2])
    agree(None, grid, ["b 3 4", "b 1 2 h w"], SIZES[:2])


def test_a_grid_needs_a_coordinate_for_each_axis():
    with pytest.raises(pt.ShapeError, match=r"grid of shape \(1, 2, 2, 2\)"):
        pt.grid_sample(constant(1, 1, 3, 3), constant(1, 2, 2, 3))


@pytest.mark.parametrize("padding_mode", ["border", "reflection"])
def test_an_infinity_at_the_edge_stays_one(padding_mode):
    def corner(t, grid):
        image = torch.tensor([[[[1, 2], [3, torch.inf]]]])
        return t.grid_sample(image, grid * 0 + 1, "bilinear", padding_mode, False)

    agree(None, corner, ["1 1 1 2"])
