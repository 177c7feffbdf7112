"""Runs one function under PyTorch and under Partita, and shows what the passes made of it."""

import numpy as np
import torch

import partita as pt
from partita.graph import Node
from partita.passes import optimise


def weights(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape)))


def _example(spec, dims, rng):
    shape = [dims[getattr(s, "name", s)] if not isinstance(s, int) else s for s in spec.shape]
    if spec.dtype == "bool":
        return rng.random(shape) < 0.6
    return rng.standard_normal(shape).astype(spec.dtype)


class Case:
    """`function(lib, *tensors)`, where `lib` is `torch` or `partita`. A bare shape is float32."""

    def __init__(self, device, function, *inputs, claims=lambda node: True):
        self.function = function
        self.specs = [i if isinstance(i, pt.Spec) else pt.Spec(i, "float32") for i in inputs]
        self.model = pt.compile(lambda *xs: function(pt, *xs), inputs=self.specs, device=device)
        self.graph = optimise(self.model.compilations[0].program.graph, claims)

    def nodes(self, name):
        return [n for n in self.graph.walk() if isinstance(n, Node) and n.op.name == name]

    @property
    def operators(self):
        return [n.op.name for n in self.graph.walk() if isinstance(n, Node)]

    def examples(self, **dims):
        rng = np.random.default_rng(0)
        return [_example(spec, dims, rng) for spec in self.specs]

    def agrees_on(self, *arrays, tolerance=2e-5):
        expected, actual = self.function(torch, *map(torch.from_numpy, arrays)), self.model(*arrays)
        if not isinstance(expected, tuple):
            expected, actual = (expected,), (actual,)
        for own, wanted in zip(actual, expected, strict=True):
            np.testing.assert_allclose(own, wanted.numpy(), tolerance, tolerance, strict=True)

    def agrees(self, **sizes):
        """Compares with PyTorch. Each dim is given as a list: one size for each call."""
        for values in zip(*sizes.values(), strict=True) if sizes else [()]:
            self.agrees_on(*self.examples(**dict(zip(sizes, values, strict=True))))
