import functools

import numpy as np
import pytest

import partita as pt
from partita import limits
from tests.frontends.pytorch.harness import Function, specs

X = np.zeros(2, np.float32)


def nested(depth, value):
    return functools.reduce(lambda inner, _: [inner], range(depth), value)


def innermost(value):
    while isinstance(value, list):
        (value,) = value
    return value


def test_lists_may_nest_up_to_the_limit():
    model = pt.jit(lambda x: nested(limits.MAX_NESTING, innermost(x) + 1), device="reference")
    result = model(nested(limits.MAX_NESTING, X))
    np.testing.assert_equal(result, nested(limits.MAX_NESTING, X + 1))


CALLS = {
    "function takes": lambda n: pt.jit(innermost)(nested(n, X)),
    "function returns": lambda n: pt.jit(lambda x: nested(n, x))(X),
    "module takes": lambda n: pt.compile(Function(innermost), [nested(n, X)]),
    "module returns": lambda n: pt.compile(Function(lambda x: nested(n, x)), specs("2")),
}


@pytest.mark.parametrize("depth", [limits.MAX_NESTING + 1, 5000])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_deeper_lists_are_refused(call, depth):
    with pytest.raises(pt.LimitError, match="nest more than 32"):
        call(depth)
