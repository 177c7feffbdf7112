"""What holds for the arguments of all operators."""

import math

import numpy as np
import pytest
import torch

import partita as pt
from tests.ops.oracle import TORCH, agree, cases


@cases(
    {
        "flip": lambda t, x: t.flip(x, dims=[0]),
        "permute": lambda t, x: t.permute(x, dims=(1, 0)),
        "reshape": lambda t, x: t.reshape(x, shape=(-1,)),
        "tile": lambda t, x: t.tile(x, dims=(2,)),
        "expand": lambda t, x: t.expand(x, size=(4, 2, 3)),
        "zeros": lambda t, x: t.zeros(size=x.shape, dtype=None),
    }
)
def test_sizes_and_dims_may_be_passed_by_name(case):
    agree(None, case, ["2 3"])


@cases(
    {
        "flip": lambda t, x: t.flip(x, [-1]),
        "movedim": lambda t, x: t.movedim(x, 0, -1),
        "unfold": lambda t, x: t.unfold(x, 0, 1, 1),
    }
)
def test_a_scalar_has_the_dims_0_and_minus_1(case):
    agree(None, case, [""])


@cases(
    {
        "masked_fill": lambda t, x: t.masked_fill(x, x > 0, -math.inf),
        "where": lambda t, x: t.where(x > 0, x, 300),
        "clamp": lambda t, x: t.clamp(x, 0, 256),
        "hardtanh": lambda t, x: t.hardtanh(x),
        "threshold": lambda t, x: t.threshold(x, 300, 0),
        "pad": lambda t, x: t.pad(x, (1, 1), value=300),
        "pow": lambda t, x: t.pow(x, 256),
        "scatter": lambda t, x: t.scatter(x, 0, x.long(), 300),
        "index_fill": lambda t, x: t.index_fill(x, 0, x.long(), 300),
        "linspace": lambda t, x: t.linspace(0, 300, 4, dtype=x.dtype),
    }
)
def test_a_number_that_an_integer_type_cannot_hold_is_refused(case):
    x = torch.arange(3, dtype=torch.uint8)
    with pytest.raises(RuntimeError):
        case(TORCH, x)
    with pytest.raises(pt.ArgumentError, match="uint8"):
        case(pt, x)


def test_numpys_scalars_are_tensors_of_rank_0():
    total = pt.sum(np.float32([1, 7])) * 2
    assert pt.relu(total) == 16
    assert (pt.sqrt(total), pt.sqrt(total).dtype) == (4, np.float32)


def test_memory_that_an_eager_call_cannot_get_is_an_allocation_error():
    with pytest.raises(pt.AllocationError, match="zeros"):
        pt.zeros(2**40, 2**20)


def test_a_tensor_with_no_memory_of_its_own_is_refused():
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *_):
            raise RuntimeError("no contents")

    with pytest.raises(pt.ArgumentError, match="cannot read this Wrapper"):
        pt.relu(torch.Tensor._make_wrapper_subclass(Wrapper, (2,)))


def test_text_that_is_no_dtype_is_named():
    with pytest.raises(pt.DTypeError, match="is not one of"):
        pt.zeros(1, dtype="f4,(")
