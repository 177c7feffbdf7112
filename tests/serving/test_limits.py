"""Programs within the limits of docs/limits.md compile, and those beyond them are refused."""

import functools
import re
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import partita as pt
from partita import limits

X = np.linspace(-1, 1, 32, dtype=np.float32).reshape(4, 8)
SPECS = [pt.Spec(("n", 8))]


def _repeated(step, times, x):
    return functools.reduce(lambda y, _: step(y, x), range(times), x)


def test_the_page_states_every_limit_at_its_value():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    rows = re.findall(r"\| ([\d,]+) \| `(MAX_\w+)` \|", page)
    stated = {name: int(value.replace(",", "")) for value, name in rows}
    assert stated == {name: value for name, value in vars(limits).items() if name.isupper()}


CHAINS = {
    "one expression": (lambda y, x: y * 0.5 + x, 1100),
    "each value used twice": (lambda y, x: (y + y) * 0.5, 1100),
    "reductions": (lambda y, x: y - y.mean(1)[:, None], 1100),
    "lookups": (lambda y, x: y[:, [1, 2, 3, 4, 5, 6, 7, 0]], 1100),
    "joins": (lambda y, x: pt.cat([y, x]), 1100),
    "rolls": (lambda y, x: pt.roll(y, 1, 0), 101),
    "reshapes": (lambda y, x: pt.flip(y, 0).T.reshape(-1, 8), 50),
    "slices of a dynamic axis": (lambda y, x: pt.cat([y, x[:1]])[1:], 30),
}


@pytest.mark.slow
@pytest.mark.parametrize(("step", "times"), CHAINS.values(), ids=CHAINS)
def test_a_long_chain_compiles_within_pythons_stack(step, times):
    model = pt.compile(lambda x: _repeated(step, times, x) * 2, SPECS)
    np.testing.assert_allclose(model(X), _repeated(step, times, X) * 2, atol=1e-5)


def _shuffled(x):
    return _repeated(lambda y, _: y.T.reshape(4, 8), 600, x)


def _constant(x):
    return pt.cat([x[:0], X])


VIEWED = {
    "folded": lambda x: x + pt.exp(_shuffled(_constant(x))),
    "a weight": lambda x: x @ _shuffled(_constant(x)).T,
    "read in a loop": lambda x: (lambda y: pt.split(x, 1).fold(lambda s, p: s * p + y, y))(
        _shuffled(x)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("function", VIEWED.values(), ids=VIEWED)
def test_a_long_chain_of_views_compiles_within_pythons_stack(function):
    np.testing.assert_allclose(pt.compile(function, SPECS)(X), function(X), atol=1e-5)


def test_the_greatest_rank_works_and_one_more_is_refused():
    shape = (2, 3, *[1] * (limits.MAX_RANK - 3), 4)
    x = np.arange(24.0).reshape(shape)
    model = pt.compile(lambda x: x.T.sum(0, keepdim=True), [pt.Spec(("a", *shape[1:]), x.dtype)])
    np.testing.assert_array_equal(model(x), x.T.sum(0, keepdims=True))
    with pytest.raises(pt.LimitError, match="33 axes"):
        pt.jit(lambda x: x[None])(x)


def _nested_folds(depth, x):
    return (
        pt.split(x, 2).fold(lambda state, piece: _nested_folds(depth - 1, state), x) if depth else x
    )


BEYOND = {
    "nesting": (lambda x: _nested_folds(limits.MAX_NESTING + 1, x), "nest more than 32"),
    "a deep size": (lambda x: _repeated(lambda y, x: y[1:], 2000, x), "nests more than 100"),
    "a size's degree": (lambda x: _repeated(lambda n, m: n * n + 1, 50, x.size(0)), "factors"),
    "a size's coefficient": (lambda x: _repeated(lambda n, m: n * 3, 2000, x.size(0)), "great"),
    "a size's terms": (lambda x: sum(x.size(0) // k for k in range(2, 200)) ** 2, "terms"),
    "pieces": (lambda x: x[0, :1].expand(10**9).unbind(), "1,000,000"),
    "traced pieces": (lambda x: list(x[0, :1].expand(10**6).unbind()), "100,000"),
}


@pytest.mark.parametrize(("function", "words"), BEYOND.values(), ids=BEYOND)
def test_a_program_beyond_a_limit_is_refused(function, words):
    with pytest.raises(pt.LimitError, match=words):
        pt.compile(function, SPECS)


def test_a_trace_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(limits, "MAX_STEPS", 500)
    with pytest.raises(pt.LimitError, match="more than 500 operators"):
        pt.compile(lambda x: _repeated(pt.add, 10**15, x), SPECS)


def test_a_huge_constant_is_not_made_while_compiling():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g (int64[1] start, int64[1] end) => (int64[n] y) <int64 b = {3000000000000}> {
            a = Constant<value_int = 0>()
            three = Constant<value_int = 3>()
            steps = Range(a, b, three)
            shifted = Add(steps, three)
            y = Slice(shifted, start, end)
        }""")
    assert pt.compile(model)(np.array([-2]), np.array([-1])).tolist() == [3 * 10**12 - 3]


def test_a_model_keeps_only_its_latest_compilations(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TRACES", 3)
    model = pt.jit(lambda x: x * len(x), device="reference")
    assert [model(np.ones(n))[0] for n in range(1, 8)] == list(range(1, 8))
    assert len(model.compilations) == 3
