"""Small models for the serving tests, each with its answer from NumPy."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import partita as pt

WIDTH = 64


def rows(count, seed=0):
    return np.random.default_rng([seed, count]).standard_normal((count, WIDTH), np.float32)


class Layer:
    """It has scratch, a check, a size that depends on data, and work enough for several threads."""

    def __init__(self, seed=0, threads=2, scale=0.125):
        self.weight, self.scale = rows(WIDTH, seed), scale
        spec = pt.Spec((pt.Dim("rows", max=100_000), WIDTH))
        self.model = pt.compile(self._function, [spec], threads=threads)

    def _function(self, x):
        hidden = (x @ self.weight * self.scale).tanh()
        return hidden @ self.weight, (x[:, 0] > 0).nonzero()

    def check(self, x):
        product, places = self.model(x)
        wanted = np.tanh(x @ self.weight * self.scale) @ self.weight
        assert product.shape == wanted.shape and abs(product - wanted).max(initial=0) < 1e-3
        assert np.array_equal(places, np.argwhere(x[:, 0] > 0))


def endless():
    """A call takes the square of its first input's length in steps."""

    def function(x, state):
        def inner(state, piece):
            return pt.split(x, 1).fold(lambda state, piece: (state + 1).tanh(), state)

        return pt.split(x, 1).fold(inner, state)

    return pt.compile(function, [pt.Spec(("n", 0)), pt.Spec((8,))])


def in_fresh_process(function, *args):
    """Runs a test module's function, which must end well and write nothing to stderr."""
    module = Path(function.__code__.co_filename).stem
    code = f"from tests.serving.{module} import {function.__name__} as f; f(*{args!r})"
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-X", "faulthandler", "-c", code],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout
