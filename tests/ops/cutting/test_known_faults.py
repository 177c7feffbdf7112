"""Kinds of fault that other tensor compilers have had, each run eagerly, by `jit` and `compile`."""

import numpy as np
import pytest
import torch

import partita as pt


@pytest.fixture(params=["eager", "jit", "compile"])
def prepare(request, device):
    """Makes a function ready for arguments of these ranks, with every axis dynamic."""

    def ready(function, *ranks, dtype="int64"):
        if request.param == "eager":
            return function
        if request.param == "jit":
            return pt.jit(function, device=device)
        shapes = [[f"size{n}_{dim}" for dim in range(rank)] for n, rank in enumerate(ranks or [1])]
        return pt.compile(function, [pt.Spec(tuple(s), dtype) for s in shapes], device=device)

    return ready


def counting(*shape):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape)


def lengths(pieces):
    return [len(piece) for piece in pieces]


@pytest.mark.parametrize(
    ("cut", "answers"),
    [
        (lambda x: pt.chunk(x, 3), {1: [1], 2: [1, 1], 4: [2, 2], 5: [2, 2, 1]}),
        (lambda x: pt.chunk(x, 4), {5: [2, 2, 1], 6: [2, 2, 2], 0: [0, 0, 0, 0]}),
        (lambda x: pt.split(x, [2, pt.size(x, 0) - 2]), {2: [2, 0], 3: [2, 1], 9: [2, 7], 1: None}),
        (lambda x: pt.split(x, [1, pt.size(x, 0) - 2]), {1: [1, 0], 2: None}),
        (lambda x: pt.tensor_split(x, 3), {5: [2, 2, 1], 6: [2, 2, 2], 7: [3, 2, 2]}),
        (lambda x: [pt.narrow(x, 0, -2, 2)], {1: None, 2: [2]}),
        (lambda x: pt.split(x, 6), {10: [6, 4]}),
        (lambda x: pt.split(x, [0, -1]), {0: [0, 0]}),
        (lambda x: pt.split(x, [5, -1]), {5: [5, 0], 4: None}),
        (lambda x: pt.split(x, 0), {5: None, 0: [0]}),
        (lambda x: pt.chunk(x, 10**9), {5: [1] * 5}),
        (lambda x: pt.tensor_split(x, [-1]), {5: [4, 1]}),
        (lambda x: pt.split(x, 2**63 - 1).map(pt.neg), {5: [5], 0: [0]}),
        (lambda x: pt.split(x, 2**61).map(pt.neg), {5: [5], 0: [0]}),
        (lambda x: pt.tensor_split(x, [-(2**63), 2**63 - 1]).map(pt.neg), {5: [0, 5, 0]}),
    ],
)
def test_the_pieces_follow_the_length(cut, answers, prepare):
    model = prepare(cut)
    for length, expected in answers.items():
        if expected is None:
            with pytest.raises(pt.ShapeError):
                model(counting(length))
        else:
            assert lengths(model(counting(length))) == expected


def test_the_softmax_of_each_piece_gives_as_many_rows_as_there_were(prepare):
    model = prepare(
        lambda x: pt.cat(pt.split(x, 4).map(lambda p: pt.softmax(p, 0))), dtype="float32"
    )
    for length in range(1, 18):
        x = torch.linspace(-2, 3, length)
        torch.testing.assert_close(model(x), torch.cat([p.softmax(0) for p in x.split(4)]))


def test_the_count_follows_the_data(prepare):
    model = prepare(lambda x: pt.chunk(x[x > 0], 2))
    for values, expected in [
        ([0, 0, 7, 0, 0, 0], [[7]]),
        ([1, 0, 7, 0, 2, 0], [[1, 7], [2]]),
        ([0] * 6, [[], []]),
    ]:
        assert [piece.tolist() for piece in model(np.array(values))] == expected


def test_unbind_keeps_dynamic_axes(prepare):
    x = counting(3, 2, 5)
    np.testing.assert_array_equal(prepare(pt.unbind, 3)(x), list(x), strict=True)


def test_one_inputs_size_cuts_another(prepare):
    model = prepare(lambda x, y: pt.split(x, pt.size(y, 0)), 1, 1)
    assert lengths(model(counting(10), counting(4))) == [4, 4, 2]
    assert lengths(model(counting(3), counting(5))) == [3]
    with pytest.raises(pt.ShapeError, match="positive size"):
        model(counting(3), counting(0))


def test_a_decision_on_a_size_is_taken_again(device):
    model = pt.jit(lambda x: x * 2 if x.size(0) == 1 else x + 100, device=device)
    assert model(counting(4)).tolist() == [100, 101, 102, 103]
    assert model(np.array([3])).tolist() == [6]


@pytest.mark.parametrize("count", [3, 40, "k"])
@pytest.mark.parametrize("computes", [False, True])
def test_sizes_follow_a_tensor_on_each_call(count, computes, device):
    def program(x, sizes):
        pieces = x.split(sizes)
        return [-pieces[i] for i in range(3)] if computes else pieces

    model = pt.compile(
        program, [pt.Spec(("n",), "int64"), pt.Spec((count,), "int64")], device=device
    )
    padding = [0] * 37 * (count == 40)
    for sizes, expected in [
        ([1, 2, 3], [1, 2, 3]),
        ([6, 0, 0], [6, 0, 0]),
        ([1, -1, 1], [1, 4, 1]),
    ]:
        assert lengths(model(counting(6), np.array(sizes + padding)))[:3] == expected
    wrapping = [[2**63 - 1, 2**63 - 1, 8], [2**63 - 1, 2**63 - 1, -1], [-(2**63), -(2**63), 6]]
    for sizes in [
        [1, 2, 4],
        [1, 2, 2],
        [-1, -1, 2],
        [-1, -1, 8],
        [-2, 4, 4],
        [7, -1, 0],
        *wrapping,
    ]:
        with pytest.raises(pt.ShapeError, match="add up to the length 6"):
            model(counting(6), np.array(sizes + padding))


def test_two_sizes_that_wrap_around_are_refused(prepare):
    model = prepare(lambda x, sizes: pt.split(x, [sizes[0], sizes[1], -1])[2] + 1, 1, 1)
    assert model(counting(6), np.array([1, 3])).tolist() == [5, 6]
    with pytest.raises(pt.ShapeError, match="add up to the length 6"):
        model(counting(6), np.array([2**63 - 1, 2**63 - 1]))


def test_a_split_and_a_cat_that_cancel_keep_the_check(prepare):
    model = prepare(lambda x: pt.cat(pt.split(x, [2, 1, 1], 1), 1), 2)
    with pytest.raises(pt.ShapeError, match="add up to the length 5"):
        model(counting(1, 5))


@pytest.mark.parametrize(
    "rejoin",
    [
        lambda x: pt.cat(pt.split(x, [2, 4], 1), 1),
        lambda x: pt.cat(list(pt.split(x, [2, 4], 1)), 1),
        lambda x: pt.cat([x]),
        lambda x: pt.stack(pt.unbind(x, 1), 1),
    ],
)
def test_a_join_has_memory_of_its_own(rejoin, prepare):
    x = counting(4, 6)
    joined = prepare(rejoin, 2)(x)
    np.testing.assert_array_equal(joined, x)
    assert not np.shares_memory(joined, x)


def test_a_cat_along_another_axis_does_not_cancel_the_split(prepare):
    joined = prepare(lambda x: pt.cat(pt.split(x, 1), -1), 2)(counting(2, 3))
    assert joined.tolist() == [[0, 1, 2, 3, 4, 5]]


def test_empty_tensors_are_cut_and_joined(prepare):
    pieces = prepare(lambda x: pt.split(x, [4, 4]), 2)(counting(8, 0))
    assert [piece.shape for piece in pieces] == [(4, 0), (4, 0)]
    joined = prepare(lambda a, b: pt.cat([a, b], 1), 2, 2)(counting(2, 3), counting(2, 0))
    np.testing.assert_array_equal(joined, counting(2, 3))


CUTS = [
    lambda x, dim: pt.chunk(x, 2, dim),
    lambda x, dim: pt.split(x, 2, dim),
    lambda x, dim: pt.split(x, [1, -1], dim),
    lambda x, dim: pt.split_even(x, 2, dim),
    lambda x, dim: pt.tensor_split(x, 2, dim),
    lambda x, dim: pt.unbind(x, dim),
    lambda x, dim: pt.narrow(x, dim, 0, 1),
    lambda x, dim: pt.cat([x, x], dim),
    lambda x, dim: pt.size(x, dim),
]


@pytest.mark.parametrize("cut", CUTS)
def test_a_wrong_dim_is_refused_with_the_valid_range(cut, prepare):
    for dim in (2, -3):
        with pytest.raises(pt.ShapeError, match="from -2 to 1"):
            prepare(lambda x, dim=dim: cut(x, dim), 2)(counting(2, 4))
    with pytest.raises(pt.ShapeError, match="rank 0"):
        prepare(lambda x: cut(x, 0), 0)(counting())


@pytest.mark.parametrize("cut", CUTS)
def test_a_dim_may_be_a_numpy_integer_or_an_array_of_one(cut, prepare):
    x = counting(2, 4)
    results = prepare(lambda x: [cut(x, dim) for dim in (np.int64(1), np.array([1]))], 2)(x)
    np.testing.assert_equal(results, [cut(x, 1)] * 2)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: pt.split(x, -1), pt.ShapeError),
        (lambda x: pt.chunk(x, 0), pt.ShapeError),
        (lambda x: pt.chunk(x, 2.0), pt.ArgumentError),
        (lambda x: pt.chunk(x, [1, 2]), pt.ArgumentError),
        (lambda x: pt.split(x, [2.5, 2.5]), pt.ArgumentError),
        (lambda x: pt.split(x, np.array([2.0, 3.0])), pt.ArgumentError),
        (lambda x: pt.split(x, None), pt.ArgumentError),
        (lambda x: pt.chunk(x, 2, "rows"), pt.ArgumentError),
        (lambda x: pt.chunk([x], 2), pt.ArgumentError),
        (lambda x: pt.cat(x), pt.ArgumentError),
        (lambda x: pt.cat([x, 1]), pt.ArgumentError),
        (lambda x: pt.cat([]), pt.ShapeError),
        (lambda x: pt.cat([x, x[None]]), pt.ShapeError),
        (lambda x: pt.cat([x[None], x[None, 1:]]), pt.ShapeError),
        (lambda x: pt.stack([x, x[1:]]), pt.ShapeError),
        (lambda x: pt.chunk(x, 2)[2], pt.BoundsError),
        (lambda x: pt.chunk(x, 2)["first"], pt.ArgumentError),
        (lambda x: pt.chunk(x, 2).map(pt.add, 1), pt.ArgumentError),
        (lambda x: pt.tensor_split(x, 10**9), pt.LimitError),
        (lambda x: pt.chunk(x[:0], 10**9), pt.LimitError),
        (lambda x: pt.split_even(x[:0], 10**9), pt.LimitError),
    ],
)
def test_a_bad_argument_is_refused(call, error, prepare):
    with pytest.raises(error):
        prepare(call)(counting(5))


@pytest.mark.parametrize("cut", [pt.unbind, lambda x: pt.split(x, 1)])
def test_a_billion_pieces_are_refused(cut, prepare):
    with pytest.raises(pt.LimitError, match="1000000000 pieces, but the limit is 1,000,000"):
        prepare(cut, 2)(np.empty((10**9, 0), np.int64))


def test_strided_pieces_hold_the_right_elements(prepare):
    _, last = prepare(lambda x: pt.split(x, [3, 1], -1).map(pt.clone), 2)(counting(3, 4))
    assert last.tolist() == [[3], [7], [11]]


def test_half_of_a_channels_last_image_goes_through_a_convolution(prepare):
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(2, 2, 3, 3, generator=generator)
    x = torch.randn(2, 4, 5, 6, generator=generator).to(memory_format=torch.channels_last)

    def block(x, library):
        kept, changed = library.chunk(x, 2, 1)
        return library.cat([kept, library.conv2d(changed, weight, padding=1)], 1)

    model = prepare(lambda x: block(x, pt), 4, dtype="float32")
    torch.testing.assert_close(model(x), block(x, torch))


def test_an_axis_may_be_longer_than_32_bits_can_count(prepare):
    x = np.zeros(2**31 + 5, np.uint8)  # Pages that nothing touches take no memory.
    x[-5:] = range(5)

    def program(x):
        first, last = pt.split(x, [2**31, -1])
        return first, last + 1

    first, last = prepare(program, dtype="uint8")(x)
    assert (len(first), last.tolist()) == (2**31, [1, 2, 3, 4, 5])
