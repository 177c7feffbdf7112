"""Cuts that other compilers got wrong, through each way in from PyTorch."""

import contextlib

import pytest
import torch
from torch import nn

import partita as pt
from tests.frontends.pytorch.harness import Function, assert_as_eager, exported, randn

KERNEL = randn(2, 2, 3, 3)


def vectors(*lengths):
    return [(randn(n),) for n in lengths]


def softmax_of_pieces(x):
    return torch.cat([piece.softmax(0) for piece in x.split(4)])


def convolve_one_half(x):
    kept, changed = x.chunk(2, 1)
    return torch.cat([kept, nn.functional.conv2d(changed, KERNEL, padding=1)], 1)


# The first call is the example.
CASES = {
    "chunk_3": (lambda x: x.chunk(3), vectors(5, 1, 2, 4)),
    "chunk_4": (lambda x: x.chunk(4), vectors(8, 5, 6, 0)),
    "softmax_of_pieces": (softmax_of_pieces, vectors(10, 1, 4, 9, 12, 13, 14, 17)),
    "rest_of_the_axis": (lambda x: x.split([2, x.size(0) - 2]), vectors(9, 2, 3, 1)),
    "tensor_split": (lambda x: x.tensor_split(3), vectors(7, 5, 6)),
    "unbind": (lambda x: x.unbind(0), [(randn(3, 2, 4),), (randn(3, 1, 5),), (randn(2, 2, 4),)]),
    "narrow_from_the_end": (lambda x: x.narrow(0, -2, 2), vectors(5, 2, 1)),
    "split_by_another_size": (
        lambda x, y: x.split(y.size(0)),
        [(randn(n), randn(m)) for n, m in ((10, 4), (3, 5), (3, 0))],
    ),
    "sizes_from_a_tensor": (
        lambda x, sizes: x.split(sizes.tolist()),
        [(randn(6), torch.tensor(s)) for s in ([1, 2, 3], [0, 6, 0], [2, 2, 3], [2, -1, 1])],
    ),
    "uneven": (lambda x: x.split(6), vectors(10, 12)),
    "split_and_cat": (
        lambda x: torch.cat(x.split([2, 1, 1], 1), 1),
        [(randn(2, 4),), (randn(1, 5),)],
    ),
    "cat_on_another_axis": (lambda x: torch.cat(x.split(1), -1), [(randn(2, 3),), (randn(3, 3),)]),
    "empty_pieces": (lambda x: x.split([4, 4]), [(randn(8, 2),), (randn(8, 0),)]),
    "cat_with_nothing": (
        lambda a, b: torch.cat([a, b], 1),
        [(randn(2, 3), randn(2, 4)), (randn(2, 3), randn(2, 0))],
    ),
    "huge_count": (lambda x: x.chunk(10**9), vectors(5, 3)),
    "negative_index": (lambda x: x.tensor_split([-1]), vectors(5, 2, 1)),
    "strided_pieces": (lambda x: x.split([3, 1], -1), [(torch.arange(12).view(3, 4),)]),
    "channels_last": (
        convolve_one_half,
        [(randn(n, 4, 5, 6).contiguous(memory_format=torch.channels_last),) for n in (2, 1)],
    ),
}


def eager_refuses(function, inputs):
    try:
        function(*inputs)
    except (RuntimeError, IndexError, AssertionError):
        return True
    return False


@pytest.mark.parametrize("case", CASES)
def test_a_module_equals_eager_or_fails_where_eager_does(case, device):
    function, calls = CASES[case]
    model = pt.compile(Function(function), inputs=calls[0], device=device)
    for inputs in calls:
        if eager_refuses(function, inputs):
            with pytest.raises(pt.Error):
                model(*inputs)
        else:
            assert_as_eager(model, function, *inputs)


@pytest.mark.parametrize("case", CASES)
def test_an_exported_program_equals_its_module_or_else_eager_or_refuses(case, device):
    function, calls = CASES[case]
    program = exported(function, *calls[0])
    model, module = pt.compile(program, device=device), program.module()
    for inputs in calls:
        if not eager_refuses(module, inputs):
            assert_as_eager(model, module, *inputs)
        elif eager_refuses(function, inputs):
            with pytest.raises(pt.Error):
                model(*inputs)
        else:
            with contextlib.suppress(pt.ShapeError):
                assert_as_eager(model, function, *inputs)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_torch_compile_back_end_equals_eager(case, device):
    torch.compiler.reset()
    function, calls = CASES[case]
    compiled = torch.compile(function, backend="partita", dynamic=True, options={"device": device})
    for inputs in calls:
        if eager_refuses(function, inputs):
            with pytest.raises((RuntimeError, IndexError, pt.Error)):
                compiled(*inputs)
        else:
            assert_as_eager(compiled, function, *inputs)


def test_pieces_are_counted_even_if_the_guards_are_lost(device):
    program = exported(softmax_of_pieces, randn(10))
    program._guards_code.clear()
    model = pt.compile(program, device=device)
    assert_as_eager(model, softmax_of_pieces, randn(11))
    with pytest.raises(pt.ShapeError, match=r"3 pieces .* a length of 14 gives 4"):
        model(randn(14))


def test_a_cancelled_split_and_cat_has_memory_of_its_own(device):
    module = Function(lambda x: torch.cat(x.split([2, 4], 1), 1))
    x = randn(4, 6)
    result = pt.compile(module, inputs=[x], device=device)(x)
    assert torch.equal(result, x) and result.data_ptr() != x.data_ptr()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.split(0),
        lambda x: x.split(-1),
        lambda x: x.chunk(0),
        lambda x: x.sum().chunk(1),
        lambda x: x.size(-3),
        lambda x: x.chunk(2, dim=2),
    ],
)
def test_a_bad_argument_is_an_error_at_once(function, device):
    with pytest.raises(pt.Error):
        pt.compile(Function(function), inputs=[pt.Spec((5, 2))], device=device)


def test_a_piece_count_that_follows_the_data_is_right_or_refused(device):
    def function(x):
        return x[x > 0].chunk(2)

    x = torch.tensor([-1.0, -1, 3, -1, -1, -1])
    with contextlib.suppress(pt.UnsupportedError):
        assert_as_eager(pt.compile(Function(function), inputs=[x], device=device), function, x)
    compiled = torch.compile(function, backend="partita", options={"device": device})
    assert_as_eager(compiled, function, x)


def test_sizes_past_32_bits(device):
    module = Function(lambda x: x.split([2**31, x.size(0) - 2**31]))
    model = pt.compile(module, inputs=[pt.Spec([pt.Dim("n", min=2**31)], "uint8")], device=device)
    x = torch.empty(2**31 + 5, dtype=torch.uint8)
    x[-5:] = torch.arange(5)
    first, second = model(x)
    assert len(first) == 2**31 and second.tolist() == [0, 1, 2, 3, 4]
