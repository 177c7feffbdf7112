"""Sizes past 32 and 64 bits, divisions that the processor traps, and memory that is not there."""

import resource

import numpy as np
import psutil
import pytest

import partita as pt
from partita.ops.shapes import remap
from tests.serving.models import in_fresh_process

LONG = 2**31 + 1000


@pytest.mark.slow
def test_an_input_of_more_than_2_to_the_31_elements_is_read_to_its_end():
    x = np.zeros(LONG, np.uint8)  # Pages that are only read take no memory.
    x[[5, 2**31 - 1, LONG - 2]] = 1, 2, 7

    def function(x, places):
        rows = x.reshape(-1, 8)
        return x.sum(), x.argmax(), x[places], x[-3:] + 1, rows.amax(0), rows[-1] + rows[0]

    total, peak, picked, last, columns, ends = pt.jit(function)(x, np.array([LONG - 2, -LONG + 5]))
    assert (total, peak, picked.tolist(), last.tolist()) == (10, LONG - 2, [7, 1], [1, 8, 1])
    assert columns.tolist() == [0, 0, 0, 0, 0, 1, 7, 2]
    assert ends.tolist() == [0, 0, 0, 0, 0, 1, 7, 0]


@pytest.mark.slow
def test_a_result_of_more_than_2_to_the_31_elements_is_written_to_its_end():
    down, across = (np.arange(n).astype(np.uint8) for n in (2**16 + 3, 2**15 + 1))
    result = pt.jit(lambda a, b: pt.cat([a[:-1, None] + b, a[-1:, None] - b]))(down, across)
    np.testing.assert_array_equal(result[-1], down[-1] - across)
    np.testing.assert_array_equal(result[:-1, -1], down[:-1] + across[-1])
    np.testing.assert_array_equal(result[-2], down[-2] + across)


@pytest.mark.slow
def test_a_product_reads_rows_beyond_2_to_the_31_elements():
    x = np.zeros((2**21 + 8, 1024), np.float32)
    x[-1], weight = 1, np.ones((1024, 16), np.float32)
    result = pt.jit(lambda x: x[7 :: 2**18] @ weight)(x)
    assert result[:, 0].tolist() == [0] * 8 + [1024]


ONE = np.ones(1, np.float32)
OVERFLOWING = {
    "elements": (lambda x, n: x.expand(n, n, n) + 1, 2**22),
    "elements that wrap to 0": (lambda x, n: x.expand(n, n) + 1, 2**32),
    "bytes that wrap to 0": (lambda x, n: x.expand(n) + 1, 2**62),
    "a joined length": (lambda x, n: pt.cat([x.expand(n)] * 4) + 1, 2**62),
    "a padded length": (lambda x, n: pt.pad(x, [n, n]), 2**63 - 1),
    "scratch": (lambda x, n: x.expand(n).cumsum(0)[-1:] + 1, 2**62),
    "two scratch buffers": (lambda x, n: x.expand(n).cumsum(0).flip(0).cumsum(0)[:1] + 1, 2**60),
    "the count of a sum": (lambda x, n: x.expand(n, n).sum(), 2**32),
    "a count that wraps to 0": (lambda x, n: x.expand(n, 1024).sum(), 2**54),
    "a position in a view": (lambda x, n: x.repeat(3).expand(n, n, 3).flatten()[-5:] + 1, 2**32),
    "repeats": (lambda x, n: x.repeat(4).repeat_interleave(pt.full((4,), n)), 2**62),
    "an empty result": (lambda x, n: x[:0].expand(n, n, 0) + 1, 2**40),
}


@pytest.mark.parametrize(("function", "size"), OVERFLOWING.values(), ids=OVERFLOWING)
def test_a_size_that_64_bits_cannot_hold_is_refused(function, size):
    model = pt.jit(function)
    with pytest.raises((pt.LimitError, pt.AllocationError, pt.ShapeError)):
        model(ONE, size)
    np.testing.assert_array_equal(model(ONE, 2), pt.jit(function, device="reference")(ONE, 2))


@pytest.mark.parametrize(("function", "size"), OVERFLOWING.values(), ids=OVERFLOWING)
def test_a_fixed_size_that_64_bits_cannot_hold_is_refused(function, size):
    with pytest.raises((pt.LimitError, pt.AllocationError, pt.ShapeError)):
        pt.compile(lambda x: function(x, size), [pt.Spec((1,))])(ONE)


@pytest.mark.parametrize("number", [2**63 + 2, 2**64 + 2, 2**128 + 2])
def test_a_number_beyond_64_bits_does_not_wrap_in_a_size(number):
    for start in (lambda n: n // number, lambda n: n * number % 7):
        with pytest.raises(pt.LimitError, match="64 bits"):
            pt.jit(lambda x, start=start: x[start(x.size(0)) :] + 1)(np.ones(6))


def test_a_position_whose_dividend_would_wrap_is_refused():
    def function(x, step):
        return remap(x, (4,), lambda i: (i * step.size % 5,)) + 1

    model, x = pt.compile(function, [pt.Spec((5,), "float64"), int]), np.arange(5.0)
    assert model(x, 2**60 + 1).tolist() == [i * (2**60 + 1) % 5 + 1 for i in range(4)]
    with pytest.raises(pt.LimitError):
        model(x, 2**62 + 1)


@pytest.mark.parametrize("start", [2**63 - 1, 2**62, -(2**63)])
def test_a_range_whose_end_wraps_around_is_refused(start):
    model = pt.jit(lambda x, start, length: x.narrow(0, start, length) + 1)
    for length in (2, 2**63 - 1, 2**62):
        with pytest.raises(pt.Error):
            model(np.ones(4), start, length)


def test_split_sizes_whose_sum_wraps_around_are_refused():
    model = pt.jit(lambda x, sizes: pt.stack(pt.split(x, sizes).map(pt.sum)))
    assert model(np.ones(4), np.array([1, 3])).tolist() == [1, 3]
    with pytest.raises(pt.ShapeError):
        model(np.ones(4), np.array([2**62] * 4 + [4]))


DIVISIONS = (
    pt.floor_divide,
    pt.remainder,
    pt.fmod,
    lambda x, y: pt.div(x, y, rounding_mode="trunc"),
)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint32"])
def test_division_by_zero_is_an_error(dtype):
    x = np.arange(1, 41, dtype=dtype)
    for function in DIVISIONS:
        model = pt.jit(lambda x, y, function=function: function(x, y))
        with pytest.raises(pt.DivisionError):
            model(x, x - x[-1])
        assert len(set(model(x, x).tolist())) == 1


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_the_least_integer_over_minus_one_wraps(dtype):
    x, y = np.full(37, np.iinfo(dtype).min, dtype), np.full(37, -1, dtype)
    results = pt.jit(lambda x, y: [function(x, y) for function in DIVISIONS])(x, y)
    np.testing.assert_array_equal(results, [x, x * 0, x * 0, x])


def test_division_of_sizes_never_traps():
    model = pt.jit(lambda x, a, b: x + a // b + a % b)
    assert model(np.zeros(1, int), -7, 2) == -3
    for a, b in [(1, 0), (-(2**63), -1)]:
        with pytest.raises(pt.Error):
            model(np.zeros(1, int), a, b)


def short_of_memory():
    def function(x, n):
        kept = x.expand(n) + 1
        return kept, kept.cumsum(0).flip(0).cumsum(0)

    model, process = pt.jit(function, threads=4), psutil.Process()
    model(ONE, 5)
    before = process.memory_info().vms
    resource.setrlimit(resource.RLIMIT_AS, (before + (96 << 20), resource.RLIM_INFINITY))
    for _ in range(20):  # The first buffer fits, and must be given back.
        with pytest.raises(pt.AllocationError, match=f"n = {2**24}"):
            model(ONE, 2**24)
    # Three of these fit only if the 64 MB that were kept for reuse make way.
    assert model(ONE, 6 << 20)[1][0] == 12 << 20


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces the limit")
@pytest.mark.slow
def test_a_failed_allocation_is_an_error_that_leaks_nothing():
    in_fresh_process(short_of_memory)


def short_of_threads():
    model, x = pt.jit(lambda x: x.exp(), threads=8), np.zeros(100_000, np.float32)
    model(x[:5])
    room = psutil.Process().memory_info().vms + (7 << 20)  # For one worker's stack.
    resource.setrlimit(resource.RLIMIT_AS, (room, resource.RLIM_INFINITY))
    assert (model(x) == 1).all()
    assert psutil.Process().num_threads() < 8


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces the limit")
@pytest.mark.slow
def test_a_call_makes_do_with_the_threads_that_the_system_grants():
    in_fresh_process(short_of_threads)
