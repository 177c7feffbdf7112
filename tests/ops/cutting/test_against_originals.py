"""Random ranks, axes and lengths, against PyTorch and NumPy."""

import numpy as np
import pytest
import torch

import partita as pt


def random_sizes(random, length):
    bounds = np.sort(random.integers(0, length + 1, 3))
    return np.diff(bounds, prepend=0, append=length).tolist()


def random_range(random, length):
    start = int(random.integers(0, length + 1))
    return [start - length * int(random.integers(2) and start < length), (length - start) // 2]


def random_divisor(random, length):
    return int(random.choice([k for k in range(1, 40) if length % k == 0]))


def random_count(random, length):
    return int(random.integers(1, 40))


def numpy_split(x, count, dim):
    return np.split(x.numpy(), count, dim)


# Ours, the original, and a way to draw an argument.
CUTS = {
    "chunk": (pt.chunk, torch.chunk, random_count),
    "split": (pt.split, torch.split, lambda random, n: int(random.integers(n // 50 + 1, n + 3))),
    "split sizes": (pt.split, torch.split, random_sizes),
    "split_even": (pt.split_even, numpy_split, random_divisor),
    "tensor_split": (pt.tensor_split, torch.tensor_split, random_count),
    "tensor_split indices": (
        pt.tensor_split,
        lambda x, indices, dim: np.array_split(x.numpy(), indices, dim),
        lambda random, n: random.integers(-n - 2, n + 3, 3).tolist(),
    ),
    "unbind": (lambda x, _, dim: pt.unbind(x, dim), lambda x, _, dim: x.unbind(dim), random_count),
    "narrow": (
        lambda x, span, dim: pt.PieceList([pt.narrow(x, dim, *span)]),
        lambda x, span, dim: [x.narrow(dim, *span)],
        random_range,
    ),
}


def assert_same_pieces(actual, expected):
    assert [(tuple(p.shape), p.tolist()) for p in actual] == [
        (tuple(p.shape), p.tolist()) for p in expected
    ]


@pytest.mark.parametrize("rank", range(1, 6))
@pytest.mark.parametrize("name", CUTS)
def test_a_cut_equals_its_original_eagerly_as_views_and_in_kernels(name, rank, device):
    ours, original, draw = CUTS[name]
    random = np.random.default_rng([rank, *name.encode()])
    dim = int(random.integers(-rank, rank))

    def program(x, argument):
        pieces = ours(x, argument, dim)
        return pieces, pieces.map(pt.neg)

    model = pt.jit(program, device=device)
    for length in [0, 1, *random.integers(2, 40, 4), random.integers(1000, 3000)]:
        shape = random.integers(1, 4 if length < 40 else 2, rank)
        shape[dim] = length
        x = random.permutation(shape.prod()).reshape(shape)
        argument, any_dim = draw(random, int(length)), int(random.integers(-rank, rank))
        views, negated = model(x, argument)
        assert_same_pieces(views, original(torch.from_numpy(x), argument, dim))
        assert_same_pieces(negated, original(torch.from_numpy(-x), argument, dim))
        moved = np.moveaxis(x, dim, any_dim)
        expected = original(torch.from_numpy(moved), argument, any_dim)
        assert_same_pieces(ours(moved, argument, any_dim), expected)
    assert len(model.compilations) == 1


@pytest.mark.parametrize("join", ["cat", "stack"])
@pytest.mark.parametrize(
    "dtypes",
    [("int64", "float32"), ("uint8", "int8"), ("bool", "int32"), ("float32", "float64", "int16")],
)
def test_joins_promote_as_pytorch_does(join, dtypes, device):
    arrays = [np.arange(6).reshape(2, 3).astype(dtype) for dtype in dtypes]
    model = pt.jit(lambda arrays: getattr(pt, join)(arrays, -1), device=device)
    expected = getattr(torch, join)(list(map(torch.from_numpy, arrays)), -1).numpy()
    for actual in (model(arrays), getattr(pt, join)(arrays, -1)):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_cat_skips_an_empty_vector_as_pytorch_does(device):
    tensors = [torch.empty(0), torch.ones(2, 3, dtype=torch.int64)]
    for cat in (pt.cat, pt.jit(lambda tensors: pt.cat(tensors), device=device)):
        torch.testing.assert_close(cat(tensors), torch.cat(tensors))


@pytest.mark.parametrize("join", ["cat", "stack"])
@pytest.mark.parametrize("cut", [lambda x: x.unbind(1), lambda x: x.tensor_split(2, 1)])
@pytest.mark.parametrize("dim", [0, -1])
def test_a_cut_is_joined_along_any_axis(join, cut, dim, device):
    model = pt.jit(lambda x: getattr(pt, join)(cut(x), dim), device=device)
    for shape in [(2, 4, 3), (1, 2, 0), (3, 6, 1)]:
        x = torch.arange(np.prod(shape)).reshape(shape)
        torch.testing.assert_close(model(x), getattr(torch, join)(cut(x), dim))
