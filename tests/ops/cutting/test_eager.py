"""Cuts of each library's arrays stay in that library."""

import re

import array_api_strict
import dask.array
import jax
import numpy as np
import pytest
import torch

import partita as pt

LIBRARIES = {
    "numpy": np.asarray,
    "torch": torch.from_numpy,
    "jax": jax.numpy.asarray,
    "dask": lambda x: dask.array.from_array(x, chunks=4),
    "strict": array_api_strict.asarray,
}

CUTS = [
    (lambda x: pt.chunk(x, 4, 1), lambda x: np.split(x, [2, 4], 1)),
    (lambda x: pt.split(x, 2), lambda x: np.split(x, [2])),
    (lambda x: pt.split(x, [1, -1, 0], -1), lambda x: np.split(x, [1, 6], 1)),
    (lambda x: pt.split_even(x, 3, 1), lambda x: np.split(x, 3, 1)),
    (lambda x: pt.tensor_split(x, 4, 1), lambda x: np.array_split(x, 4, 1)),
    (lambda x: pt.tensor_split(x, [4, -5, 9], 1), lambda x: np.array_split(x, [4, -5, 9], 1)),
    (lambda x: pt.unbind(x, 1), lambda x: list(x.T)),
    (lambda x: [pt.narrow(x, 1, -4, 3)], lambda x: [x[:, 2:5]]),
]

X = np.arange(18, dtype=np.float32).reshape(3, 6)


def contents(array):
    return np.asarray(array) if isinstance(array, dask.array.Array) else np.from_dlpack(array)


@pytest.mark.parametrize("library", LIBRARIES)
def test_pieces_are_arrays_of_the_same_library(library):
    x = LIBRARIES[library](X)
    for ours, original in CUTS:
        for piece, expected in zip(ours(x), original(X), strict=True):
            assert type(piece) is type(x)
            np.testing.assert_array_equal(contents(piece), expected, strict=True)
    assert (pt.size(x), pt.size(x, -1)) == ((3, 6), 6)


@pytest.mark.parametrize("library", LIBRARIES)
def test_sizes_may_be_arrays_of_the_same_library(library):
    x, sizes, one = (LIBRARIES[library](np.array(v)) for v in (X, [4, -1], 1))
    assert [piece.shape[1] for piece in pt.split(x, sizes, one)] == [4, 2]


@pytest.mark.parametrize("library", LIBRARIES)
def test_joins_stay_in_the_library_and_promote_alike(library):
    x, whole = LIBRARIES[library](X), LIBRARIES[library](X.astype(np.int32))
    for ours, original in [(pt.cat, np.concatenate), (pt.stack, np.stack)]:
        joined = ours([X, x, whole], 1)
        assert type(joined) is type(x)
        np.testing.assert_array_equal(contents(joined), original([X] * 3, 1), strict=True)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_pieces_are_views(library):
    for ours, _ in CUTS:
        pieces = [contents(piece) for piece in ours(LIBRARIES[library](X))]
        assert all(np.shares_memory(piece, X) for piece in pieces if piece.size)


def test_an_element_of_a_vector_is_a_view_too():
    x = np.zeros(3)
    pt.unbind(x)[1][...] = 5
    assert x.tolist() == [0, 5, 0]


def test_any_dtype_and_subclass_is_cut():
    masked = np.ma.masked_array([1j, 2j, 3j], [False, False, True])
    assert [piece.tolist() for piece in pt.chunk(masked, 2)] == [[1j, 2j], [None]]


def test_gradients_flow_through_cuts_and_joins():
    for ours, original in CUTS:
        x = torch.from_numpy(X).requires_grad_()
        pt.cat([piece.flatten() * (i + 1) for i, piece in enumerate(ours(x))]).sum().backward()
        expected = np.zeros_like(X)
        for i, piece in enumerate(original(expected)):
            piece += i + 1
        np.testing.assert_array_equal(x.grad, expected)


def test_dask_computes_nothing():
    def refuse(block):
        raise AssertionError("computed")

    x = dask.array.zeros((3, 6), chunks=2).map_blocks(refuse, meta=np.empty((0, 0)))
    for ours, original in CUTS:
        assert [piece.shape for piece in ours(x)] == [piece.shape for piece in original(X)]
    joined = pt.cat(pt.split(x, 2))
    with pytest.raises(AssertionError, match="computed"):
        joined.compute()


def test_a_length_that_dask_does_not_know_is_refused_only_on_the_cut_axis():
    x = dask.array.from_array(X, chunks=2)
    kept = x[x[:, 0] > 0]
    with pytest.raises(pt.ShapeError, match="length of dim 0"):
        pt.chunk(kept, 2)
    np.testing.assert_array_equal(pt.chunk(kept, 2, 1)[1], X[1:, 3:])


def test_under_jax_jit_cuts_are_plain_slices():
    for ours, original in CUTS:
        text = jax.jit(ours).lower(X).as_text()
        used = re.findall(r"stablehlo\.(\w+)", text)
        assert used.count("slice") == len(original(X)), text
        assert set(used) <= {"slice", "reshape"}, text
        jax.tree.map(np.testing.assert_array_equal, list(jax.jit(ours)(X)), original(X))
