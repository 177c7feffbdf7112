"""Eager cuts beside `numpy.array_split`, and cuts by run-time sizes beside eager PyTorch.

Run it from the repository's root with `python -m benchmarks.cuts [eager] [compiled]`.
"""

import itertools
import sys
import timeit

import numpy as np
import torch
from rich.console import Console
from rich.table import Table

import partita as pt
from examples import pool_packed_batch as pooling
from examples import route_to_experts as routing


def microseconds(*functions):
    """Each function's best time per call. They take turns, so that all meet the same noise."""
    timers = [timeit.Timer(function) for function in functions]
    calls = [max(1, int(0.02 / min(timer.repeat(3, 1)))) for timer in timers]
    rounds = [[t.timeit(n) / n for t, n in zip(timers, calls, strict=True)] for _ in range(9)]
    return np.min(rounds, axis=0) * 1e6


def eager_cuts():
    """A length that repeats is served from remembered slices; a new one runs the rule."""
    whole = np.zeros((8000, 4), np.float32)
    for count in (3, 1000):
        repeating = [whole[:6000]]
        changing = [whole[:length] for length in range(4000, 8000)]
        indices = list(range(0, 6000, 6000 // count))[1:]
        cases = [
            ("tensor_split", pt.tensor_split, count, repeating),
            ("chunk", pt.chunk, count, repeating),
            ("split_even", pt.split_even, count, repeating),
            ("split", pt.split, 6000 // count, repeating),
            ("split by a list", pt.split, [6000 // count] * count, repeating),
            ("tensor_split at indices", pt.tensor_split, indices, repeating),
            ("tensor_split, a new length each call", pt.tensor_split, count, changing),
        ]
        for name, cut, argument, arrays in cases:
            x, sections = itertools.cycle(arrays), count if type(argument) is int else indices
            yield (
                f"{name}, {count} pieces",
                *microseconds(
                    lambda cut=cut, x=x, argument=argument: cut(next(x), argument),
                    lambda x=x, sections=sections: np.array_split(next(x), sections),
                ),
            )


def torch_route(tokens, router, ups, downs):
    scores, choices = (tokens @ router).topk(routing.CHOSEN)
    choices, gates = choices.flatten(), scores.softmax(-1).flatten()
    order = choices.argsort()
    rows = order // routing.CHOSEN
    pieces = tokens[rows].split(choices.bincount(minlength=routing.EXPERTS).tolist())
    answers = torch.cat(
        [(p @ up).relu_() @ down for p, up, down in zip(pieces, ups, downs, strict=True)]
    )
    return torch.zeros_like(tokens).index_add_(0, rows, answers * gates[order, None])


def torch_pool(tokens, lengths):
    means = torch.stack([piece.mean(0) for piece in tokens.split(lengths.tolist())])
    return torch.nn.functional.normalize(means)


def torch_pool_by_segments(tokens, lengths):
    return torch.nn.functional.normalize(torch.segment_reduce(tokens, "mean", lengths=lengths))


def compared(name, model, arrays, rival):
    tensors = list(map(torch.from_numpy, arrays))
    np.testing.assert_allclose(model(*arrays), rival(*tensors), atol=1e-4)
    return name, *microseconds(lambda: model(*arrays), lambda: rival(*tensors))


def compiled_cuts():
    model, router = routing.build(), torch.from_numpy(routing.ROUTER)
    ups, downs = (list(map(torch.from_numpy, weights)) for weights in (routing.UP, routing.DOWN))
    for count in (1, 64, 1024):
        tokens = np.random.default_rng(count).standard_normal((count, routing.WIDTH), np.float32)
        name = f"routing, {count} tokens"
        yield compared(name, model, [tokens], lambda x: torch_route(x, router, ups, downs))
    model = pooling.build()
    for sequences in (4, 64, 1024):
        batch = pooling.random_batch(sequences, longest=64)
        name = f"pooling, {sequences} sequences"
        yield compared(f"{name} (split)", model, batch, torch_pool)
        yield compared(f"{name} (segment_reduce)", model, batch, torch_pool_by_segments)


PARTS = {"eager": (eager_cuts, "numpy.array_split"), "compiled": (compiled_cuts, "PyTorch")}


@torch.inference_mode()
def main():
    for part in sys.argv[1:] or PARTS:
        measure, rival = PARTS[part]
        table = Table("", "Partita, µs", f"{rival}, µs", "ratio")
        for name, ours, theirs in measure():
            table.add_row(name, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}")
        Console(width=100).print(table)


if __name__ == "__main__":
    main()
