"""Split and the sequences, against the table of piece sizes and the cases others got wrong."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest

import partita as pt
from tests.frontends.onnx.oracle import Pair, assert_same, floats, ints, parse

TABLE = Path(__file__).parents[2] / "data" / "partitions.jsonl"
ROWS = [row for row in map(json.loads, TABLE.read_text().splitlines()) if "onnx." in row["op"]]


@functools.cache
def splitter(device, count, opset=18, attributes="", sizes=False):
    names = ", ".join(f"y{n}" for n in range(count))
    outputs = ", ".join(f"float[?] y{n}" for n in range(count))
    declared, used = (", int64[?] sizes", ", sizes") if sizes else ("", "")
    text = f"g (float[n] x{declared}) => ({outputs}) {{ {names} = Split{attributes}(x{used}) }}"
    return pt.compile(parse(text, opset), device=device)


@functools.cache
def sequencer(device, sizes_type):
    declared, used = (f", {sizes_type} s", ", s") if sizes_type else ("", "")
    text = f"g (float[n] x{declared}) => (seq(float[?]) y) {{ y = SplitToSequence(x{used}) }}"
    return pt.compile(parse(text), device=device)


def pieces_of(row, x, device):
    arg = row["arg"]
    match row["op"]:
        case "onnx.SplitToSequence" if arg is None:
            return sequencer(device, None)(x)
        case "onnx.Split13.equal":
            result = splitter(device, arg, 13)(x)
        case "onnx.Split18.num_outputs":
            result = splitter(device, arg, 18, f"<num_outputs={arg}>")(x)
        case "onnx.Split18.split":
            result = splitter(device, len(arg), sizes=True)(x, ints(arg))
        case "onnx.SplitToSequence":
            return sequencer(device, "int64[?]" if isinstance(arg, list) else "int64")(x, ints(arg))
    return result if isinstance(result, tuple) else [result]


@pytest.mark.parametrize("op", sorted({row["op"] for row in ROWS}))
def test_pieces_are_those_of_the_table(op, device):
    for row in (row for row in ROWS if row["op"] == op):
        x = np.arange(row["length"], dtype=np.float32)
        if row.get("error"):
            with pytest.raises((pt.ShapeError, pt.FormatError)):
                pieces_of(row, x, device)
                pytest.fail(f"no error for {row}")
        else:
            pieces = pieces_of(row, x, device)
            assert [len(piece) for piece in pieces] == row["sizes"], row
            assert [value for piece in pieces for value in piece] == x.tolist(), row


def test_any_number_of_pieces_is_mapped_and_joined_by_one_compilation(device):
    pair = Pair(
        """g (float[n] x) => (float[?] y, int64 count) <int64 four = {4}> {
            pieces = SplitToSequence(x, four)
            mapped = SequenceMap<body = b (float[?] p) => (float[?] q) { q = Softmax(p) }>(pieces)
            y = ConcatFromSequence<axis = 0>(mapped)
            count = SequenceLength(pieces)
        }""",
        device,
    )
    for n in range(1, 18):
        pair.agree(floats(n))
    assert pair.compilations == 1


def test_the_number_of_pieces_may_follow_the_data(device):
    pair = Pair(
        """g (float[6] x) => (seq(float[?]) y) <int64 two = {2}, float zero = {0}> {
            positive = Greater(x, zero)
            kept = Compress(x, positive)
            y = SplitToSequence(kept, two)
        }""",
        device,
    )
    for threshold in (0, 2, 4):
        pair.agree(np.arange(6, dtype=np.float32) - threshold)
    assert pair.compilations == 1


def test_sizes_may_be_computed_from_the_axis_that_is_cut(device):
    pair = Pair(
        """g (float[n] x) => (float[?] a, float[?] b) <int64[1] two = {2}> {
            length = Shape(x)
            rest = Sub(length, two)
            sizes = Concat<axis = 0>(two, rest)
            a, b = Split(x, sizes)
        }""",
        device,
    )
    with pytest.raises(pt.ShapeError, match="add up to the length 1"):
        pair.model(floats(1))
    for n in (2, 3, 9):
        pair.agree(floats(n))


def test_the_size_may_be_that_of_another_input(device):
    pair = Pair(
        """g (float[n] x, float[m] other) => (seq(float[?]) y) {
            size = Size(other)
            y = SplitToSequence(x, size)
        }""",
        device,
    )
    pair.agree(floats(10), floats(4))
    pair.agree(floats(3), floats(5))
    with pytest.raises(pt.ShapeError, match="positive size, but got 0"):
        pair.model(floats(3), floats(0))


def test_without_keepdims_the_axis_is_dropped(device):
    pair = Pair(
        """g (float[k, a, b] x, int64 i) => (seq(float[?, ?]) all, float[?, ?] one) {
            all = SplitToSequence<keepdims = 0>(x)
            one = SequenceAt(all, i)
        }""",
        device,
    )
    pair.agree(floats(3, 2, 4), ints(-1))
    pair.agree(floats(5, 1, 0), ints(2))
    with pytest.raises(pt.BoundsError, match="no piece 3 among 3"):
        pair.model(floats(3, 2, 4), ints(3))


def test_a_split_that_is_joined_again_keeps_its_check_and_gives_new_memory(device):
    text = """g (float[r, c] x) => (float[?, ?] y) <int64[3] sizes = {2, 1, 1}> {
        a, b, c = Split<axis = 1>(x, sizes)
        y = Concat<axis = 1>(a, b, c)
    }"""
    model, x = pt.compile(parse(text), device=device), floats(3, 4)
    with pytest.raises(pt.ShapeError, match=r"length 5, but got \(2, 1, 1\)"):
        model(floats(1, 5))
    assert_same(model(x), x)
    assert not np.shares_memory(model(x), x)


def test_pieces_may_be_joined_along_another_axis(device):
    text = """g (float[r, c] x) => (float[?, ?] y) {
        rows = SplitToSequence(x)
        y = ConcatFromSequence<axis = -1>(rows)
    }"""
    Pair(text, device).agree(floats(2, 3))


def test_empty_and_strided_pieces(device):
    pair = Pair(
        """g (float[r, c] x, float[r, e] extra) => (float[?, ?] a, float[?, ?] b, float[?, ?] y)
        <int64[2] sizes = {3, 1}> {
            a, b = Split<axis = -1>(x, sizes)
            y = Concat<axis = 1>(x, extra)
        }""",
        device,
    )
    pair.agree(np.arange(12, dtype=np.float32).reshape(3, 4), floats(3, 0))
    pair.agree(floats(0, 4), floats(0, 2))


def test_one_piece_may_be_convolved_in_any_layout(device):
    pair = Pair(
        """g (float[n, 4, h, w] x, float[2, 2, 3, 3] k) => (float[?, ?, ?, ?] y) {
            a, b = Split<axis = 1, num_outputs = 2>(x)
            c = Conv<pads = [1, 1, 1, 1]>(b, k)
            y = Concat<axis = 1>(a, c)
        }""",
        device,
    )
    pair.agree(floats(2, 5, 6, 4).transpose(0, 3, 1, 2), floats(2, 2, 3, 3))


@pytest.mark.parametrize(
    ("shape", "axis", "message"),
    [("[r, c]", 2, "from -2 to 1"), ("[r, c]", -3, "from -2 to 1"), ("", 0, "rank 0")],
)
def test_a_wrong_axis_is_refused_at_once(shape, axis, message, device):
    text = f"g (float{shape} x) => (float a, float b) {{ a, b = Split<axis = {axis}>(x) }}"
    with pytest.raises(pt.ShapeError, match=message):
        pt.compile(parse(text, 13), device=device)


@pytest.mark.slow
def test_an_axis_may_be_longer_than_32_bits_count(device):
    text = """g (uint8[n] x) => (int64[1] length, uint8[?] b) <int64[2] sizes = {2147483648, 5}> {
        a, b = Split(x, sizes)
        length = Shape(a)
    }"""
    x = np.zeros(2**31 + 5, np.uint8)
    x[-5:] = range(5)
    length, tail = pt.compile(parse(text), device=device)(x)
    assert (length.tolist(), tail.tolist()) == ([2**31], [0, 1, 2, 3, 4])
