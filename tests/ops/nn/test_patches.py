import pytest

import partita as pt
from tests.ops.oracle import agree, constant, each


def test_patches_are_taken_and_summed_as_in_pytorch(device):
    def there_and_back(t, x):
        options = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (1, 0), "stride": (1, 2)}
        columns = t.im2col(x, **options)
        return columns, t.col2im(columns, x.shape[-2:], **options)

    sizes, refused = each("b h w", (2, 5, 8), (1, 1, 3), (0, 4, 4)), each("b h w", (1, 4, 2))
    agree(device, there_and_back, ["b 2 h w"], sizes, refused=refused)
    agree(None, there_and_back, ["2 h w"], sizes)


def test_the_number_of_patches_must_fit_the_image():
    with pytest.raises(pt.ShapeError, match="9 columns"):
        pt.col2im(constant(1, 4, 8), (4, 4), 2)
