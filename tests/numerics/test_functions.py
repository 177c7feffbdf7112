"""Each function keeps to the error bound that docs/promises.md states for it."""

import re
from pathlib import Path

import numpy as np
import pytest

import partita as pt
from partita.backends.cpu import target
from tests.numerics.accuracy import FUNCTIONS, compiled, errors, samples

_PAGE = (Path(__file__).parents[2] / "docs" / "promises.md").read_text()
BOUNDS = {
    (name, dtype): float(bound)
    for names, *bounds in re.findall(r"^\| (`.*`) \| ([\d.]+) \| ([\d.]+) \|", _PAGE, re.MULTILINE)
    for name in re.findall(r"`(\w+)`", names)
    for dtype, bound in zip(("float32", "float64"), bounds, strict=True)
}
LEVELS = ["", *(pytest.param(name, marks=pytest.mark.slow) for name in ("x86-64-v3", "x86-64"))]


@pytest.fixture(params=LEVELS)
def level(request, monkeypatch):
    if request.param and not target.host().is_x86:
        pytest.skip("these are levels of x86-64")
    monkeypatch.setenv("PARTITA_CPU", request.param)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_stated_bound_holds_over_the_whole_range(name, dtype, level):
    if dtype == "float64" and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("NumPy has no wider float here to compare with")
    is_slow = dtype == "float64" and name in ("erf", "erfc", "gelu")
    operands = samples(dtype, 200 if is_slow else 4000, FUNCTIONS[name].operands)
    found = errors(name, compiled(name, dtype), operands)
    assert found.max() <= BOUNDS[name, dtype], [x[found.argmax()] for x in operands]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_that_level_off_reach_their_limits_and_never_pass_them(dtype, level):
    x = np.concatenate([np.linspace(0, 50, 200_001), [1e4, 1e30]]).astype(dtype)
    model = pt.jit(lambda x: (pt.tanh(x), pt.erf(x), pt.sigmoid(x), pt.gelu(-x)))
    *rising, gelu = model(x)
    for values in rising:
        assert values.max() == 1
        assert (values[x > 40] == 1).all()
    assert (gelu[x > 40] == 0).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_results_that_programs_rely_on_are_exact(dtype, level):
    def function(zero, n):
        return pt.exp(zero), pt.cos(zero), pt.cosh(zero), pt.log(zero + 1), 2**n, (zero - 3) ** n

    zero, n = np.zeros(12, dtype), np.arange(12, dtype=dtype)
    wanted = [zero + 1, zero + 1, zero + 1, zero, 2**n, (-3) ** n]
    np.testing.assert_array_equal(pt.jit(function)(zero, n), wanted)


@pytest.mark.parametrize("length", [1, 8, 19])
def test_rows_shorter_than_a_vector_keep_the_bounds(length):
    names = ["exp", "tanh", "erf", "sin", "log", "atan"]
    x = np.resize(samples("float32", 100)[0], (700, length))
    for name in names:
        model = pt.compile(lambda x, f=name: getattr(pt, f)(x.flip(1)), [pt.Spec(("n", length))])
        found = errors(name, lambda x, model=model: model(x)[:, ::-1], [x])
        assert found.max() <= BOUNDS[name, "float32"], name
