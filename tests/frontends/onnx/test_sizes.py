"""Shapes are arithmetic on symbols, and a file's claims about them are only hints."""

import itertools

import numpy as np
import pytest

import partita as pt
from partita.frontends import onnx
from tests.frontends.onnx.oracle import Pair, assert_same, floats, ints, parse

HEADS = """g (float[b, s, 8] x) => (float[?, ?, ?] y)
<int64 zero = {0}, int64 one = {1}, int64[1] front = {0},
 int64[1] two = {2}, int64[1] rest = {-1}> {
    shape = Shape(x)
    b = Gather(shape, zero)
    s = Gather(shape, one)
    rows = Mul(b, s)
    first = Unsqueeze(rows, front)
    new = Concat<axis = 0>(first, two, rest)
    y = Reshape(x, new)
}"""


def test_arithmetic_on_shapes_leaves_no_operator():
    _, program = onnx.source(parse(HEADS)).ahead_of_time()
    assert [node.op.name for node in program.graph.nodes] == ["reshape"]


def test_one_compilation_serves_every_shape(device):
    pair = Pair(HEADS, device)
    for b, s in [(1, 1), (3, 1), (2, 7)]:
        pair.agree(floats(b, s, 8))
    assert pair.compilations == 1


def test_an_empty_batch_cancels_beside_an_open_size(device):
    pair = Pair(
        """g (float[b, s, 8] x) => (float[?, ?, ?, ?] y) <int64[2] rest = {-1, 4}> {
            front = Shape<end = 2>(x)
            new = Concat<axis = 0>(front, rest)
            y = Reshape<allowzero = 1>(x, new)
        }""",
        device,
    )
    for b, s in [(0, 3), (2, 0), (2, 3)]:
        pair.agree(floats(b, s, 8))
    assert pair.compilations == 1


def test_int32_arithmetic_on_a_size_does_not_overflow_unnoticed():
    pair = Pair(
        """g (float[n] x) => (int64 y) <int32 factor = {1000000000}> {
            n = Size(x)
            narrow = Cast<to = 6>(n)
            product = Mul(narrow, factor)
            y = Cast<to = 7>(product)
        }""",
        "reference",
    )
    pair.agree(floats(2))
    with pytest.raises(pt.ShapeError, match="3000000000 does not fit in int32"):
        pair.model(floats(3))


def test_sizes_divide_and_compare_as_onnx_defines(device):
    pair = Pair(
        """g (float[a, b] x) => (int64[2] q, int64[2] r, int64[2] w, int32[1] p)
        <int64[2] shift = {5, 3}, int64[2] by = {2, -3}> {
            shape = Shape(x)
            signed = Sub(shape, shift)
            q = Div(signed, by)
            r = Mod(signed, by)
            less = Less(signed, by)
            w = Where(less, shape, signed)
            product = ReduceProd(signed)
            p = Cast<to = 6>(product)
        }""",
        device,
    )
    for shape in itertools.product(range(9), range(8)):
        pair.agree(floats(*shape))


def test_a_computed_size_of_zero_copies_the_input_size(device):
    pair = Pair(
        """g (float[a, b] x, float[n] other) => (float[?, ?] y) <int64[1] rest = {-1}> {
            n = Shape(other)
            new = Concat<axis = 0>(n, rest)
            y = Reshape(x, new)
        }""",
        device,
    )
    for n in (3, 0, 2, 0):
        pair.agree(floats(6, 4), floats(n))


def test_a_shape_that_is_data_needs_no_new_compilation(device):
    pair = Pair("g (float[a, b] x, int64[3] s) => (float[?, ?, ?] y) { y = Reshape(x, s) }", device)
    for shape in ([2, 3, 4], [0, -1, 2], [-1, 0, 1], [1, 1, -1]):
        pair.agree(floats(6, 4), ints(shape))
    for shape in ([5, 5, 1], [-1, -1, 2], [-2, -3, 4], [-1, 5, 1], [2**62 + 6, 4, 1]):
        with pytest.raises(pt.ShapeError):
            pair.model(floats(6, 4), ints(shape))
    assert pair.compilations == 1


def test_slices_clamp_in_both_directions(device):
    pair = Pair(
        """g (float[n] x, int64[1] start, int64[1] end, int64[1] step) => (float[?] y)
        <int64[1] axes = {0}> { y = Slice(x, start, end, axes, step) }""",
        device,
    )
    bounds = (-(2**63), -9, -3, -1, 0, 2, 5, 9)
    for n, start, end, step in itertools.product((1, 5), bounds, bounds, (-2, -1, 1, 3)):
        pair.agree(floats(n), ints([start]), ints([end]), ints([step]))
    assert pair.compilations == 1


def test_an_axis_that_is_data_is_compiled_for_once_per_value(device):
    text = "g (float[a, b] x, int64[1] axes) => (float[?] y) { y = ReduceSum<keepdims=0>(x, axes) }"
    pair = Pair(text, device)
    for shape, axis in [((2, 3), 0), ((2, 3), 1), ((5, 4), 0), ((1, 7), 1)]:
        pair.agree(floats(*shape), ints([axis]))
    assert pair.compilations == 2


@pytest.mark.parametrize("tail", ["y = Identity(sum)", "s = Shape(sum) y = Reshape(sum, s)"])
def test_a_shared_dim_name_and_a_declared_output_shape_promise_nothing(tail, device):
    text = f"g (float[n] a, float[n] b) => (float[7] y) {{ sum = Add(a, b) {tail} }}"
    model = pt.compile(parse(text), device=device)
    for m, n in [(3, 3), (3, 1), (1, 4), (0, 1), (2, 2)]:
        assert_same(model(floats(m), floats(n)), floats(m) + floats(n))
    with pytest.raises(pt.ShapeError, match=r"Add cannot broadcast \(2,\) with \(3,\)"):
        model(floats(2), floats(3))


def test_an_input_without_a_shape_is_compiled_for_once_per_rank(device):
    model = pt.compile(parse("g (float[] x) => (float[] y) { y = Neg(x) }"), device=device)
    for shape in [(2,), (3, 4), (5,), (), (1, 1)]:
        assert_same(model(floats(*shape)), -floats(*shape))
    assert len(model.compilations) == 3


def test_specs_fix_and_bound_axes(device):
    spec = pt.Spec((1, pt.Dim("seq", max=4), "width"))
    model = pt.compile(parse(HEADS), inputs={"x": spec}, device=device)
    assert model(floats(1, 4, 8)).shape == (4, 2, 4)
    for shape, message in [((1, 5, 8), "seq must be at most 4"), ((2, 1, 8), r"\(1, seq, 8\)")]:
        with pytest.raises(pt.ShapeError, match=message):
            model(floats(*shape))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([pt.Spec((1, 2, 9))], "its Spec says"),
        ([pt.Spec((1, 2, 8), "int64")], "its Spec says int64"),
        ({"z": pt.Spec((1,))}, "names 'z'"),
        ([None, None], "2 entries"),
    ],
)
def test_a_spec_that_contradicts_the_file_is_refused(inputs, message):
    with pytest.raises(pt.Error, match=message):
        pt.compile(parse(HEADS), inputs=inputs)


def test_outputs_share_memory_with_nothing(device):
    text = """g (float[n] x) => (float[n] a, float[n] b, float[2] c) <float[2] w = {1, 2}> {
        a = Identity(x)
        b = Identity(x)
        c = Identity(w)
    }"""
    model, x = pt.compile(parse(text), device=device), floats(3)
    a, b, c = model(x)
    assert not any(np.shares_memory(*pair) for pair in [(a, x), (b, x), (a, b)])
    c[:] = 0
    assert model(x)[2].tolist() == [1, 2]
