"""Compiles a function once, runs it at several shapes, and compares it with NumPy."""

import timeit
from functools import partial

import numpy as np

import partita as pt


def gate_and_swap(x):
    """SwiGLU, and then an uneven cut along the dynamic axis itself."""
    gate, up = pt.chunk(x, 2, dim=-1)
    head, tail = pt.split(pt.silu(gate) * up, [x.size(1) // 2, -1], dim=1)
    return pt.cat([tail, head], dim=1)


def in_numpy(x):
    gate, up = np.split(x, 2, axis=-1)
    head, tail = np.split(gate / (1 + np.exp(-gate)) * up, [x.shape[1] // 2], axis=1)
    return np.concatenate([tail, head], axis=1)


def microseconds(function, x):
    return min(timeit.repeat(partial(function, x), number=10, repeat=5)) * 1e5


def main():
    model = pt.compile(gate_and_swap, inputs=[pt.Spec(("batch", "seq", 1024))])
    print(model.explain(), end="\n\n")
    print(f"{'shape':>16} {'Partita':>12} {'NumPy':>12} {'greatest difference':>21}")
    for batch, seq in [(1, 1), (1, 7), (3, 50), (8, 333)]:
        x = np.random.default_rng(0).standard_normal((batch, seq, 1024), np.float32)
        np.testing.assert_allclose(model(x), in_numpy(x), rtol=1e-5, atol=1e-6)
        ours, theirs = microseconds(model, x), microseconds(in_numpy, x)
        difference = abs(model(x) - in_numpy(x)).max()
        print(f"{x.shape!s:>16} {ours:9.1f} µs {theirs:9.1f} µs {difference:21.1e}")
    print(f"\nCompilations: {len(model.compilations)}")


if __name__ == "__main__":
    main()
