"""A call that resembles the last one may skip the front end, but never changes its meaning."""

import numpy as np
import pytest

import partita as pt

A, B = np.float32([1, 2]), np.float32([10, 20])


def mix(x, y, scale=1, flip=False):
    first, second = (y["b"], y["a"]) if flip else y.values()
    return {"sum": x * scale + first, "rest": [x - second, None]}


CALLS = [
    ((A, {"a": A, "b": B}), {}),
    ((A, {"b": B, "a": A}), {}),
    ((A,), {"y": {"a": B, "b": B}}),
    ((), {"y": {"a": B, "b": A}, "x": B}),
    ((), {"x": B, "y": {"a": A, "b": B}}),
    ((A, {"a": A, "b": B}, 3), {}),
    ((A, {"a": A, "b": B}, -4), {}),
    ((A, {"a": A, "b": B}, 0.5), {}),
    ((A, {"a": A, "b": B}, B), {}),
    ((A, {"a": A, "b": B}), {"flip": True}),
    ((A, {"a": A, "b": B}), {"flip": False}),
    ((A, {"a": A, "b": B}), {"scale": True}),
    ((A[::-1], {"a": A, "b": B}), {"scale": True}),
]


def test_any_call_may_follow_any_other(device):
    model = pt.jit(mix, device=device)
    for earlier in CALLS:
        for later in CALLS:
            for args, kwargs in (earlier, later):
                np.testing.assert_equal(model(*args, **kwargs), mix(*args, **kwargs))


def test_a_bad_call_is_refused_after_a_good_one(device):
    inputs = [pt.Spec(["n"]), int]
    model = pt.compile(lambda x, count: [x.narrow(0, 0, count) * 2], inputs, device=device)
    for bad in ({"count": 3}, {"count": 2**70}, {"size": 1}, {"count": "1"}, {}):
        np.testing.assert_equal(model(A, count=1), [A[:1] * 2])
        with pytest.raises(pt.Error):
            model(A, **bad)
