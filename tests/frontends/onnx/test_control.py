"""Branches, loops and functions."""

import numpy as np
import pytest

import partita as pt
from tests.frontends.onnx.oracle import Pair, assert_same, floats, ints, parse

YES, NO = np.array(True), np.array(False)


def test_a_branch_on_a_size_is_taken_on_each_call(device):
    pair = Pair(
        """g (float[n] x) => (float[?] y) <int64 one = {1}> {
            n = Size(x)
            single = Equal(n, one)
            y = If(single) <
                then_branch = t () => (float[?] a) { a = Add(x, x) },
                else_branch = e () => (float[?] b) { b = Concat<axis = 0>(x, x) }>
        }""",
        device,
    )
    for n in (4, 1, 0):
        pair.agree(floats(n))
    assert pair.compilations == 1


def test_a_check_stays_in_its_branch(device):
    pair = Pair(
        """g (float[n] x, bool pick) => (float y) <int64 three = {3}> {
            y = If(pick) <
                then_branch = t () => (float a) { a = Gather(x, three) },
                else_branch = e () => (float b) { b = ReduceSum<keepdims = 0>(x) }>
        }""",
        device,
    )
    with pytest.raises(pt.BoundsError, match="index 3"):
        pair.model(floats(2), YES)
    pair.agree(floats(2), NO)
    pair.agree(floats(4), YES)


def test_branches_may_differ_in_rank(device):
    pair = Pair(
        """g (float[n, m] x) => (float[] y) <int64[1] one = {1}> {
            m = Shape<start = 1>(x)
            single = Equal(m, one)
            y = If(single) <
                then_branch = t () => (float[] a) { a = Squeeze(x, one) },
                else_branch = e () => (float[] b) { b = Identity(x) }>
        }""",
        device,
    )
    for shape in [(2, 1), (2, 3), (5, 1), (1, 4)]:
        pair.agree(floats(*shape))
    assert pair.compilations == 2


def test_a_loop_gives_its_counters_in_the_rank_that_the_body_declares(device):
    pair = Pair(
        """g (int64[1] most, bool[1] go) => (int64[?, 1] numbers, bool[?, 1] flags) {
            numbers, flags = Loop(most, go) <
                body = b (int64[1] i, bool[1] on) => (bool[1] more, int64[1] number, bool[1] flag) {
                    more = Identity(on)
                    number = Identity(i)
                    flag = Identity(on)
                }>
        }""",
        device,
    )
    for count in (3, 0):
        pair.agree(ints([count]), YES[None])


def test_a_loop_grows_its_state_and_stops_when_the_data_says(device):
    pair = Pair(
        """g (float[n] x, int64 most, bool go) => (float[?] last, float[?] totals)
        <float limit = {40}> {
            last, totals = Loop(most, go, x) <
                body = b (int64 i, bool c, float[?] s) => (bool more, float[?] t, float total) {
                    doubled = Add(s, s)
                    t = Concat<axis = 0>(doubled, x)
                    total = ReduceSum<keepdims = 0>(t)
                    more = Less(total, limit)
                }>
        }""",
        device,
    )
    for n, most, go in [(1, 100, YES), (3, 100, YES), (2, 2, YES), (2, 0, YES), (2, 5, NO)]:
        pair.agree(np.ones(n, np.float32), ints(most), go)
    assert pair.compilations == 1


def test_nested_loops_see_outer_values(device):
    pair = Pair(
        """g (float[n, m] x) => (float[?] sums) <float zero = {0}, int64 first = {0}> {
            shape = Shape(x)
            n = Gather(shape, first)
            sums = Loop(n, "") <body = outer (int64 i, bool c) => (bool d, float sum) {
                d = Identity(c)
                row = Gather(x, i)
                m = Size(row)
                sum = Loop(m, "", zero) <
                  body = inner (int64 j, bool e, float s) => (bool f, float t) {
                    f = Identity(e)
                    item = Gather(row, j)
                    t = Add(s, item)
                }>
            }>
        }""",
        device,
    )
    for shape in [(3, 4), (1, 1), (2, 0)]:
        pair.agree(floats(*shape))
    assert pair.compilations == 1


def test_a_loop_may_collect_a_sequence(device):
    pair = Pair(
        """g (float[n] x, int64 count) => (float[?] y) <int64[1] front = {0}> {
            empty = SequenceEmpty()
            all = Loop(count, "", empty) <
                body = b (int64 i, bool c, seq(float[?]) s) => (bool d, seq(float[?]) t) {
                    d = Identity(c)
                    end = Unsqueeze(i, front)
                    head = Slice(x, front, end)
                    t = SequenceInsert(s, head)
                }>
            y = ConcatFromSequence<axis = 0>(all)
        }""",
        device,
    )
    for n, count in [(5, 3), (7, 3), (2, 4), (30, 40)]:
        pair.agree(floats(n), ints(count))
    assert pair.compilations == 1


@pytest.mark.parametrize("length", ["n", 20])
def test_repeating_each_row_as_pytorch_exports_it_takes_one_compilation(length, device):
    pair = Pair(
        f"""g (float[{length}, m] x, int64[{length}] counts) => (float[?, m] y)
        <int64[1] one = {{1}}, bool go = {{1}}> {{
            n = Shape(counts)
            ones = ConstantOfShape<value = int64[1] {{1}}>(n)
            repeats = SplitToSequence(counts, ones)
            rows = SplitToSequence(x, ones)
            empty = SequenceEmpty()
            all = Loop(n, go, empty) <
                body = b (int64[1] i, bool c, seq(float[?, ?]) s) => (bool d, seq(float[?, ?]) t) {{
                    d = Cast<to = 9>(go)
                    repeat = SequenceAt(repeats, i)
                    row = SequenceAt(rows, i)
                    shape = Concat<axis = 0>(repeat, one)
                    repeated = Expand(row, shape)
                    t = SequenceInsert(s, repeated)
                }}>
            y = ConcatFromSequence<axis = 0>(all)
        }}""",
        device,
    )
    for n in (3, 1, 200) if length == "n" else (length,):
        pair.agree(floats(n, 2), np.arange(n) % 3)
    with pytest.raises(pt.ShapeError, match="negative"):
        pair.model(floats(20, 2), np.full(20, -2))
    assert pair.compilations == 1


def test_collecting_tensors_of_one_shape_takes_one_compilation(device):
    pair = Pair(
        """g (float[n] x, int64 count) => (float[?, ?] y, seq(float[?]) all, float[?] last) {
            empty = SequenceEmpty()
            all, last = Loop(count, "", empty, x) <
                body = b (int64 i, bool c, seq(float[?]) s, float[?] h)
                => (bool d, seq(float[?]) t, float[?] next) {
                    d = Identity(c)
                    next = Cos(h)
                    t = SequenceInsert(s, next)
                }>
            y = ConcatFromSequence<axis = 1, new_axis = 1>(all)
        }""",
        device,
    )
    for n, count in [(5, 3), (2, 1), (2, 40)]:
        pair.agree(floats(n), ints(count))
    assert pair.compilations == 1


def test_a_scan_runs_along_any_axis_in_either_direction(device):
    pair = Pair(
        """g (float[k] first, float[k, n] x) => (float[?] last, float[?, ?] all) {
            last, all = Scan(first, x) <
                num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = b (float[?] s, float[?] item) => (float[?] t, float[?] out) {
                    t = Add(s, item)
                    out = Tanh(t)
                }>
        }""",
        device,
    )
    for k, n in [(2, 5), (3, 1)]:
        pair.agree(floats(k), floats(k, n))
    assert pair.compilations == 1


FUNCTIONS = """g (float[n] x) => (float[n] y) {
    a = local.Twice<slope = 0.5>(x)
    y = local.Leak(a)
}
<domain: "local", opset_import: ["": 18, "local": 1]>
Twice <slope> (p) => (r) {
    q = local.Leak<leak: float = @slope>(p)
    r = local.Leak<leak: float = @slope>(q)
}
<domain: "local", opset_import: ["": 18]>
Leak <leak: float = 0.25> (p) => (q) { q = LeakyRelu<alpha: float = @leak>(p) }
"""


def test_functions_pass_attributes_on_and_have_defaults(device):
    x = floats(9)
    assert_same(pt.compile(parse(FUNCTIONS), device=device)(x), np.where(x < 0, x / 16, x))


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(pt.LimitError, match="nest more than"):
        pt.compile(parse(FUNCTIONS.replace("r = local.Leak<leak", "r = local.Twice<slope")))


def test_functions_that_stand_for_too_many_operators_are_refused():
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    text = "g (float x) => (float y) { y = local.F30(x) }"
    text += f"{header} F0 (p) => (r) {{ r = Neg(p) }}"
    for n in range(30):
        text += f"{header} F{n + 1} (p) => (r) {{ q = local.F{n}(p) r = local.F{n}(q) }}"
    with pytest.raises(pt.LimitError, match="more than 1,000,000 operators"):
        pt.compile(parse(text))


def test_an_optional_input_may_be_left_out(device):
    text = """g (float[n] x, optional(float[n]) extra) => (float[n] y) {
        given = OptionalHasElement(extra)
        y = If(given) <
            then_branch = t () => (float[n] a) { e = OptionalGetElement(extra) a = Add(x, e) },
            else_branch = f () => (float[n] b) { b = Neg(x) }>
    }"""
    model, x = pt.compile(parse(text), device=device), floats(3)
    assert_same([model(x), model(x, None), model(x, x)], [-x, -x, x + x])
