import itertools
import math

import numpy as np
import pytest

import partita as pt
from partita.cli.conversion import converted
from partita.dtypes import BY_NAME, is_float

NUMBERS = [0, 1, -1, 2, 127, 128, 255, 256, 257, 2049, 65520, 2**24 + 1, -(2**31), 2**31, 2**53 + 1]
NUMBERS += [2**63 - 1, -(2**63), 2**63, 2**64 - 1, 2**64, 10**400, 0.1, 1.5, 3.0, 2.0**63, 1e300]
NUMBERS += [math.inf, math.nan]


def held(number, dtype):
    """What `dtype` makes of a number, as a Python number, or None if it makes nothing of it."""
    try:
        with np.errstate(all="ignore"):
            return np.array(float(number) if is_float(dtype) else int(number)).astype(dtype).item()
    except (OverflowError, ValueError):
        return None


def assert_follows_the_rule(given, number, dtype):
    expected = held(number, dtype)
    may_round = isinstance(number, float) and is_float(dtype)
    if expected == number or (may_round and math.isfinite(expected) == math.isfinite(number)):
        result = converted("x", given, dtype)
        assert result.dtype == dtype and repr(result.tolist()) == repr([expected])
    else:
        with pytest.raises(pt.DTypeError, match=f"takes {dtype}, which cannot hold"):
            converted("x", given, dtype)


@pytest.mark.parametrize("dtype", BY_NAME.values(), ids=str)
def test_floats_may_be_rounded_but_no_integer_changes(dtype):
    for number in NUMBERS:
        assert_follows_the_rule([number], number, dtype)
    for source, number in itertools.product(BY_NAME.values(), NUMBERS):
        if (own := held(number, source)) is not None:
            assert_follows_the_rule(np.array([own], source), own, dtype)


@pytest.mark.parametrize("order", "<>")
def test_either_byte_order_is_read(order):
    for kind, dtype in (("i4", "int64"), ("i8", "int64"), ("f8", "float32"), ("f4", "float32")):
        result = converted("x", np.array([[1, 258]], order + kind), np.dtype(dtype))
        assert result.dtype == dtype and result.dtype.isnative and result.tolist() == [[1, 258]]


def test_a_large_integer_beside_a_float_is_kept_exactly():
    assert converted("x", [2**53 + 1, 2.0], np.dtype("int64")).tolist() == [2**53 + 1, 2]


def test_the_error_says_where_the_number_stands():
    with pytest.raises(pt.DTypeError, match=r'"ids" takes int32, .* 2147483648 at \[1, 0\]'):
        converted("ids", np.array([[1], [2**31]]), np.dtype("int32"))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([[1, 2], [3]], "different lengths"),
        (["1"], "must hold numbers"),
        ([None], "must hold numbers"),
        ({"a": 1}, "must hold numbers"),
        (np.array(["1"]), "holds <U1"),
        (np.array([1j]), "holds complex128"),
    ],
)
def test_what_is_not_numbers_is_refused(value, message):
    with pytest.raises(pt.Error, match=message):
        converted("x", value, np.dtype("float32"))
