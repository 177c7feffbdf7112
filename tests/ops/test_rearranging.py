import pytest
import torch

import partita as pt
from tests.ops.oracle import Input, agree, cases, constant, each

SIZES = each("m n", (3, 5), (1, 1), (0, 2), (4, 0), (6, 23))


@cases(
    {
        "roll": lambda t, x: (t.roll(x, 2), t.roll(x, (-7, x.shape[0]), (0, 1))),
        "diagonal": lambda t, x: [t.diagonal(x, offset, 1, 0) + 0 for offset in (0, 2, -4)],
        "repeat_interleave": lambda t, x: (t.repeat_interleave(x, 2), x.repeat_interleave(3, 0)),
        "meshgrid": lambda t, x: t.meshgrid(x.sum(0), x.sum(1), x.sum(), indexing="xy"),
    }
)
def test_rearrangements_match_pytorch(device, case):
    agree(device, case, [Input("m n", "int64")], SIZES)


def test_each_element_may_have_its_own_count(device):
    inputs = ["m n", Input("n", "int64", (0, 4))]
    agree(device, lambda t, x, counts: t.repeat_interleave(x, counts, 1), inputs, SIZES)


def test_unfold_needs_room_for_one_window(device):
    sizes, refused = each("n", 3, 4, 12), each("n", 0, 2)
    agree(device, lambda t, x: t.unfold(x, 0, 3, 2), ["n 2"], sizes, refused=refused)


def test_shuffles_match_pytorch(device):
    def shuffles(t, x):
        return t.pixel_shuffle(x, 2), t.pixel_unshuffle(x, 3), t.channel_shuffle(x, 2)

    sizes, refused = each("c h", (8, 6), (4, 3)), each("c h", (6, 3), (4, 4))
    agree(device, shuffles, ["2 c h 9"], sizes, refused=refused)


@cases(
    {
        "shifts": (lambda x: pt.roll(x, (1, 2), 0), "2 shifts for 1 dims"),
        "count": (lambda x: pt.repeat_interleave(x, torch.tensor([1, -1]), 0), "negative"),
        "promise": (lambda x: pt.repeat_interleave(x, 2, output_size=5), "12 elements, not 5"),
        "same dims": (lambda x: pt.diagonal(x, 0, 1, -1), "twice"),
        "step": (lambda x: pt.unfold(x, 0, 1, 0), "0 apart"),
        "factor": (lambda x: pt.pixel_shuffle(x[None], 0), "by 0"),
    }
)
def test_bad_arguments_are_named(case):
    call, message = case
    with pytest.raises(pt.Error, match=message):
        call(constant(2, 3))
