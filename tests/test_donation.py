import numpy as np
import pytest
import torch

import partita as pt


def decode(x, cache):
    cache = pt.cat([cache, pt.tanh(x)], dim=1)
    return pt.scaled_dot_product_attention(x, cache, cache), cache


SPECS = [pt.Spec((3, "new", 8)), pt.Spec((3, "past", 8))]


def tokens(count, seed=0):
    return np.random.default_rng(seed).standard_normal((3, count, 8), np.float32)


def assert_as_eager(model, x, cache):
    expected, results = decode(x, np.array(cache)), model(x, cache)
    for ours, theirs in zip(results, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
    return results[1]


@pytest.fixture(scope="module", params=[(), ("cache",)], ids=["kept", "donated"])
def model(request, device):
    return pt.compile(decode, SPECS, device=device, donate=request.param)


def test_a_cache_grows_by_steps_of_any_size(model):
    cache = tokens(0)
    for step, count in enumerate([5, 1, 1, 0, 70, 1, 400, 1]):
        cache = assert_as_eager(model, tokens(count, step), cache)


def test_two_continuations_of_one_prefix_do_not_disturb_each_other(model):
    _, prefix = model(tokens(4), tokens(0))
    first = assert_as_eager(model, tokens(2, seed=1), prefix)
    before = prefix.copy(), first.copy()
    second = assert_as_eager(model, tokens(3, seed=2), prefix)
    assert_as_eager(model, tokens(1, seed=3), first[:, :-1])
    assert_as_eager(model, tokens(1, seed=4), second)
    np.testing.assert_array_equal(prefix, before[0])
    np.testing.assert_array_equal(first, before[1])


def test_wrong_inputs_are_named_and_the_cache_survives(model):
    _, cache = model(tokens(4), tokens(0))
    with pytest.raises(pt.ShapeError, match=r'"cache" must have shape \(3, past, 8\)'):
        model(tokens(1), cache[0])
    with pytest.raises(pt.ShapeError, match='"x"'):
        model(tokens(1)[:2], cache)
    assert_as_eager(model, tokens(1), cache)


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_only_a_donated_cache_grows_in_place(kind):
    for donate in ((), "cache"):
        model = pt.jit(decode, donate=donate)
        _, cache = model(kind(tokens(4)), kind(tokens(2)))
        _, longer = model(kind(tokens(1)), cache)
        assert np.shares_memory(np.asarray(cache), np.asarray(longer)) == bool(donate)


def test_no_kernel_copies_a_donated_cache():
    model = pt.compile(decode, SPECS, donate="cache")
    assert not any(part.is_copy for kernel in model.kernels for part in kernel.parts)


def test_a_name_stands_for_all_that_is_nested_in_its_argument():
    model = pt.jit(lambda x, cache: [pt.cat([c, x], dim=1) for c in cache], donate="cache")
    short = model(tokens(1), [tokens(2), tokens(3)])
    assert all(map(np.shares_memory, short, model(tokens(1), short)))


def test_an_unknown_name_is_refused():
    with pytest.raises(pt.ArgumentError, match="cannot donate 'keys': the inputs are 'x', 'cache'"):
        pt.compile(decode, SPECS, donate="keys")
