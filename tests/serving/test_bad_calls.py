"""A wrong call raises an error that names its cause, and the model works on the next call."""

import numpy as np
import pytest
import torch

import partita as pt
from tests.fuzz.guards import guarded

TABLE = np.arange(40, dtype=np.float32).reshape(10, 4)


def _function(x, ids):
    return (x + pt.embedding(ids, TABLE)) @ TABLE.T


@pytest.fixture(scope="module")
def model():
    rows = pt.Dim("rows", max=500)
    return pt.compile(_function, [pt.Spec((rows, 4)), pt.Spec((rows,), "int64")])


def _arguments(count=6):
    return np.arange(count * 4, dtype=np.float32).reshape(count, 4), np.arange(count) % 10


def _assert_works(model):
    x, ids = _arguments()
    np.testing.assert_array_equal(model(x, ids), (x + TABLE[ids]) @ TABLE.T)


X, IDS = _arguments()
WRONG = {
    "rank": ((X[0], IDS), {}, pt.ShapeError, r'"x".*\(4,\).*rank 1, not 2'),
    "fixed size": ((X[:, :3], IDS), {}, pt.ShapeError, r'"x".*\(rows, 4\).*\(6, 3\)'),
    "shared size": ((X, IDS[:5]), {}, pt.ShapeError, r'"ids".*\(5,\).*rows = 6'),
    "bound": (_arguments(501), {}, pt.ShapeError, r'at most 500.*501.*"x"'),
    "dtype": ((X.astype(float), IDS), {}, pt.DTypeError, '"x".*float32.*float64'),
    "dtype of equal width": ((X, IDS.astype("u8")), {}, pt.DTypeError, '"ids".*int64.*uint64'),
    "complex": ((X.astype("c8"), IDS), {}, pt.DTypeError, '"x".*complex64'),
    "objects": ((X, IDS.astype(object)), {}, pt.DTypeError, '"ids".*object'),
    "torch dtype": ((torch.ones(6, 4).half(), IDS), {}, pt.DTypeError, '"x".*float16'),
    "sparse": ((torch.ones(6, 4).to_sparse(), IDS), {}, pt.ArgumentError, '"x".*sparse'),
    "no contents": ((torch.ones(6, 4, device="meta"), IDS), {}, pt.ArgumentError, '"x".*meta'),
    "masked": ((np.ma.masked_less(X, 3), IDS), {}, pt.ArgumentError, '"x".*mask'),
    "none": ((None, IDS), {}, pt.ArgumentError, '"x".*None'),
    "list": ((X, IDS.tolist()), {}, pt.ArgumentError, r'"ids".*\[0, 1'),
    "too few": ((X,), {}, pt.ArgumentError, "ids"),
    "too many": ((X, IDS, IDS), {}, pt.ArgumentError, "3"),
    "unknown name": ((X,), {"idz": IDS}, pt.ArgumentError, "idz"),
    "given twice": ((X, IDS), {"x": X}, pt.ArgumentError, "x"),
    "index too high": ((X, IDS + 5), {}, pt.BoundsError, "embedding.* 10 .* 10"),
    "negative index": ((X, IDS - 1), {}, pt.BoundsError, "embedding.* -1 .* 10"),
    "least index": ((X, IDS | -(2**63)), {}, pt.BoundsError, str(-(2**63))),
    "index that wraps to 0": ((X, IDS * 0 + 2**62), {}, pt.BoundsError, str(2**62)),
}


@pytest.mark.parametrize(("args", "kwargs", "error", "words"), WRONG.values(), ids=WRONG)
def test_a_wrong_call_names_its_cause_and_does_no_harm(model, args, kwargs, error, words):
    _assert_works(model)
    with pytest.raises(error, match=words):
        model(*args, **kwargs)
    _assert_works(model)


def _unaligned(x):
    moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def _read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def _field(x):
    records = np.zeros(x.shape, [("tag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


class _Subclass(np.ndarray):
    pass


LAYOUTS = {
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "fortran": np.asfortranarray,
    "unaligned": _unaligned,
    "read-only": _read_only,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "swapped and unaligned": lambda x: _unaligned(x.astype(x.dtype.newbyteorder())),
    "field of records": _field,
    "equal dtype": lambda x: x.view(np.dtype(x.dtype, metadata={"a": 1})),
    "subclass": lambda x: x.view(_Subclass),
    "beside a protected page": guarded,
    "torch": torch.tensor,
    "torch strided": lambda x: torch.tensor(x).repeat_interleave(2, -1)[..., ::2],
    "torch negated lazily": lambda x: torch.tensor(-x)._neg_view(),
}


@pytest.mark.parametrize("count", [0, 1, 37])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_answer_of_a_plain_array(model, layout, count):
    x, ids = _arguments(count)
    _assert_works(model)
    given = layout(x), layout(ids)
    np.testing.assert_array_equal(model(*given), (x + TABLE[ids]) @ TABLE.T, strict=True)
    assert given[0].tolist() == x.tolist()


def test_an_input_whose_rows_share_memory_is_read_as_its_values(model):
    x, ids = np.broadcast_to(X[1], (6, 4)), np.broadcast_to(3, 6)
    np.testing.assert_array_equal(model(x, ids), (x + TABLE[ids]) @ TABLE.T)


def test_a_bool_is_true_for_any_byte_but_zero():
    flags = np.arange(256, dtype=np.uint8).view(bool)
    count, negated, places = pt.jit(lambda x: (x.sum(), ~x, x.nonzero()))(flags)
    assert (count, negated.sum(), len(places)) == (255, 1, 255)


@pytest.mark.parametrize("options", [{"donate": 0.5}, {"donate": [0]}, {"device": ["cpu"]}])
def test_options_that_take_names_refuse_anything_else(options):
    with pytest.raises(pt.ArgumentError, match="names as strings"):
        pt.jit(lambda x: x, **options)
