import pytest
import torch

import partita as pt
from tests.passes.harness import Case, weights

W, SCALES = weights(3, 5), weights(64, 3)
KERNEL = weights(2, 3, 1)

WORK = {
    "elementwise": lambda p, i: (p * 2).tanh() + p,
    "softmax along the cut": lambda p, i: p.softmax(0),
    "softmax across the cut": lambda p, i: p.softmax(1),
    "centred": lambda p, i: p - p.sum(0, keepdim=True),
    "running sum": lambda p, i: p.cumsum(0),
    "matmul": lambda p, i: (p @ W).relu(),
    "gram": lambda p, i: p.mT @ p,
    "own constants": lambda p, i: p * SCALES[i] + (i + 2.5),
    "cut again": lambda p, i: p.narrow(0, 0, 1) * p.narrow(0, p.size(0) - 1, 1),
}


@pytest.mark.parametrize("work", WORK.values(), ids=WORK)
def test_equal_pieces_of_a_dynamic_axis_are_computed_at_once(device, work):
    def blocks(lib, x):
        size = x.size(0) // 64
        return lib.cat([work(x.narrow(0, i * size, size), i) for i in range(64)])

    case = Case(device, blocks, (pt.Dim("n", min=64), 3))
    assert len(case.operators) < 20
    case.agrees(n=[64, 130, 200])


def test_uneven_pieces_of_row_wise_work_are_computed_at_once(device):
    def blocks(lib, x):
        return lib.cat([(p @ W).softmax(-1) * 2 for p in x.tensor_split(50, 1)], 1)

    case = Case(device, blocks, ("b", "n", 3))
    assert len(case.operators) < 10
    case.agrees(b=[2, 1, 2], n=[7, 0, 123])


@pytest.mark.parametrize(
    "work", [lambda p: p.softmax(1), lambda p: p.mean(1, keepdim=True) @ W], ids=["softmax", "mean"]
)
def test_uneven_pieces_of_other_work_become_a_loop(device, work):
    case = Case(
        device, lambda lib, x: lib.cat([*map(work, x.tensor_split(50, 1))], 1), ("b", "n", 3)
    )
    assert len(case.nodes("loop")) == 1
    assert len(case.operators) < 20
    case.agrees(b=[2, 1, 2], n=[7, 100, 123])


def test_pieces_of_listed_sizes_become_a_loop_over_a_table(device):
    sizes = [2 + i * i % 7 for i in range(60)]

    def blocks(lib, x):
        return lib.cat([p.softmax(0) * SCALES[i] for i, p in enumerate(x.split(sizes))])

    case = Case(device, blocks, ("n", 3))
    assert len(case.operators) < 20
    case.agrees(n=[sum(sizes)])
    with pytest.raises(pt.ShapeError):
        case.model(*case.examples(n=sum(sizes) + 1))


def test_work_with_no_batched_form_becomes_a_loop(device):
    case = Case(device, lambda lib, x: lib.cat([p.flip(0) for p in x.split(3)]), (150, "n"))
    assert len(case.nodes("remap")) == 1
    case.agrees(n=[0, 2])


def test_a_shorter_last_piece_is_computed_apart(device):
    case = Case(
        device, lambda lib, x: lib.cat([p.softmax(1) for p in x.split(4, 1)], 1), ("b", 202)
    )
    assert len(case.nodes("softmax")) == 2
    case.agrees(b=[0, 2])


def test_overlapping_windows_and_stacks_are_rolled(device):
    def windows(lib, x):
        return lib.stack([x.narrow(1, 2 * i, 5).amax(1) for i in range(50)], 1)

    case = Case(device, windows, ("b", "n"))
    assert len(case.nodes("reduce")) == 1
    case.agrees(b=[2, 3], n=[103, 110])
    with pytest.raises(pt.ShapeError):
        case.model(*case.examples(b=2, n=102))


def test_convolutions_of_pieces_become_one(device):
    def blocks(lib, x):
        conv = torch.nn.functional.conv1d if lib is torch else pt.conv1d
        return lib.cat([conv(p, KERNEL, padding=1) for p in x.split(2, 2)], 2)

    case = Case(device, blocks, ("b", 3, 100))
    assert len(case.nodes("convolution")) == 1
    case.agrees(b=[2])


def test_pieces_that_depend_on_each_other_are_left_alone():
    def recurrence(lib, x):
        states = [x[:1]]
        for piece in x.split(1):
            states.append((states[-1] + piece).tanh())
        return lib.cat(states[1:])

    case = Case("reference", recurrence, (150, "n"))
    assert len(case.nodes("tanh")) == 150
    case.agrees(n=[2])
