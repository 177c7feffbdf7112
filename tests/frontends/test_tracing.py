"""Which calls of a `jit` function share a trace."""

import dataclasses

import numpy as np
import pytest
import torch

import partita as pt

X = np.ones(2)


def test_sizes_and_ints_share_a_trace_but_ranks_and_dtypes_do_not():
    model = pt.jit(lambda x, n: x * n, device="reference")
    calls = [(X, 2), (np.ones(5), -3), (np.ones((1, 1)), 4), (X.astype("f4"), 5), (X, 6)]
    assert [(model(x, n).flat[0], len(model.compilations)) for x, n in calls] == [
        (2, 1), (-3, 1), (4, 2), (5, 3), (6, 3),
    ]  # fmt: skip


def test_other_values_key_the_trace_by_type_and_by_every_bit():
    model = pt.jit(lambda x, scale: x * scale, device="reference")
    for scale in (0.0, -0.0, 1.0, True, float("nan"), float("nan")):
        assert model(X, scale).tobytes() == (X * scale).tobytes()
    assert len(model.compilations) == 5


def test_objects_that_hold_arrays_key_the_trace_or_are_refused():
    @dataclasses.dataclass(frozen=True)
    class Holder:
        weight: object

    model = pt.jit(lambda x, holder: x * holder.weight, device="reference")
    assert [model(X, Holder(torch.full((2,), n)))[0] for n in (2.0, 3.0)] == [2, 3]
    with pytest.raises(pt.ArgumentError, match="unhashable Holder"):
        model(X, Holder(X))


def test_a_built_in_function_without_a_signature_is_traced():
    assert pt.jit(max, device="reference")(1, 2) == 2
