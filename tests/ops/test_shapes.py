import numpy as np
import pytest

import partita as pt
from tests.ops.oracle import agree, cases, constant, each

SIZES = each("m n", (3, 4), (1, 1), (0, 2), (2, 0), (5, 18))


def test_views_match_pytorch(device):
    def views(t, x):
        return (
            t.reshape(x, (x.shape[0], 2, 3 * x.shape[2])),
            t.flatten(x, 1),
            t.unflatten(x, 1, (-1, 2)),
            t.unsqueeze(x, -2).squeeze(-2),
            t.permute(x, (2, 0, 1)),
            t.movedim(x, (0, 1), (2, 0)),
            t.transpose(x, 0, -1),
            x[:, :1].expand(2, -1, 3, -1),
            t.tile(x, (2, 1)),
            x.repeat(2, 1, 1, 3),
            t.flip(x, (0, 2)),
        )

    agree(device, lambda t, x: views(t, x * 2), ["m 6 n"], SIZES)


def test_an_open_size_must_be_whole_and_unambiguous(device):
    sizes, refused = each("m n", (3, 4), (1, 2), (2, 0)), each("m n", (3, 3), (0, 2))
    agree(device, lambda t, x: t.reshape(x, (x.shape[0], 2, -1)), ["m n"], sizes, refused=refused)


@cases(
    {
        "flip": lambda x: pt.flip(x, 0),
        "flip of nothing": lambda x: pt.flip(x, ()),
        "tile": lambda x: pt.tile(x, 1),
        "pad": lambda x: pt.pad(x, (0, -1)),
        "roll": lambda x: pt.roll(x, 0),
        "repeat_interleave": lambda x: pt.repeat_interleave(x, 1),
        "index_select": lambda x: pt.index_select(x, 0, np.array([0])),
    }
)
def test_what_pytorch_copies_is_a_writable_copy(device, case):
    x = np.ones((2, 3), np.float32)
    for result in (case(x), pt.jit(case, device=device)(x)):
        assert result.flags.writeable
        assert not np.shares_memory(result, x)


@cases(
    {
        "count": (lambda x: pt.reshape(x, 4, 2), "numbers of elements"),
        "two open sizes": (lambda x: pt.reshape(x, -1, -1), "only one"),
        "negative": (lambda x: pt.reshape(x, -2, -3), "negative size"),
        "permutation": (lambda x: pt.permute(x, 0), "each axis"),
        "expand": (lambda x: pt.expand(x, 4, 3), "cannot broadcast"),
        "repeat": (lambda x: pt.tile(x, -1), "negative size"),
        "flatten": (lambda x: pt.flatten(x, 1, 0), "after end_dim"),
        "item": (lambda x: pt.item(x), r"\(2, 3\)"),
    }
)
def test_bad_arguments_are_named(case):
    call, message = case
    with pytest.raises(pt.Error, match=message):
        call(constant(2, 3))
