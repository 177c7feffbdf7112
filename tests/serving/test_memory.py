"""Memory, references and threads stay level."""

import numpy as np
import psutil
import pytest

import partita as pt
from tests.serving import soak
from tests.serving.models import in_fresh_process


def _assert_level(growth, kilobytes):
    assert growth.heap_kilobytes < kilobytes and growth.resident_kilobytes < 4096, growth
    assert growth.objects < 10 and growth.mappings < 10, growth
    assert (growth.references, growth.threads, growth.files) == (0, 0, 0), growth


def calling(count):
    _assert_level(soak.over_calls(count), kilobytes=64)


@pytest.mark.slow
def test_nothing_grows_with_calls():
    in_fresh_process(calling, 200_000)


def dropping():
    _assert_level(soak.over_models(50, warming=50), kilobytes=200)


@pytest.mark.slow
def test_nothing_grows_with_models_that_are_dropped():
    in_fresh_process(dropping)


def shrinking():
    model, one = pt.jit(lambda x, n: x.expand(n) + 1), np.ones(1, np.uint8)
    model(one, 100_000)
    before = psutil.Process().memory_info().rss
    model(one, 200 << 20)
    for _ in range(5000):
        model(one, 100_000)
    assert psutil.Process().memory_info().rss - before < 10 << 20


@pytest.mark.slow
def test_the_memory_of_one_large_call_goes_back_to_the_system():
    in_fresh_process(shrinking)
