"""A model that uses every part of the file format, and ways to edit a saved file."""

import dataclasses
import json
from pathlib import Path

import numpy as np

import partita as pt
from partita import graph, saving, sym
from partita.ops.primitives import Bitcast

FILE = Path(__file__).parents[1] / "data" / "version-1.partita"


def floats(*shape):
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape, np.float32)


WEIGHT, FILTERS = floats(4, 6), floats(2, 1, 3)


def doubled_if_long(x):
    is_long = sym.ge(x.sizes[0], 4)
    (node,) = graph.branch(x.builder, is_long, lambda: [pt.cat([x, x]).node], lambda: [x.node])
    return pt.Tensor(node, x.builder)


def everything(x, pair, step, *, mode):
    """x is (n, 4), and pair["rows"] picks some of its rows."""
    rows, scale = pair["rows"], pair["scale"]
    hidden = pt.softmax(x @ WEIGHT, 1)
    attended = pt.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=True)
    return {
        "arrays": (
            hidden[:, 1:4] * scale,
            attended[0].flip(0).cumsum(0).mT,
            pt.conv1d(x[:, None], FILTERS, padding=1).sum(1),
            x[rows].argsort(1) + pt.arange(4, builder=x.builder) + x.size(0) // step,
            x.index_add(0, rows, x[rows]),
            x[x > 0].to("float16"),
            x.apply(Bitcast(np.dtype("int32"))),
            pt.cat(pt.split(x, step).map(lambda block: block - block.mean(0))),
            doubled_if_long(x),
        ),
        "views": [x.mT, pt.split(x, step), pt.tensor_split(x, 3), pt.split(x, [1, -1], 1)],
        "sums": pt.split(x, step).map(lambda block: block.sum(0)),
        "plain": (x.size(0) * 2, x.size(0) > 2, x.sum().item(), mode, None),
        "is_small": "yes" if x.size(0) < 100 else "no",
    }


def arguments(n, step=2):
    pair = {"rows": np.arange(n)[::-2].copy(), "scale": floats(n, 1)}
    return (floats(n, 4), pair, step), {"mode": 0.5}


def sampler(**options):
    """`everything`, traced for small and for large inputs."""
    model = pt.jit(everything, **options)
    for n in (100, 5):
        args, kwargs = arguments(n)
        model(*args, **kwargs)
    return model


def edit(path, change):
    """Lets `change` alter the file's first program, and gives the file a checksum that fits."""
    package = saving.read(path)
    record = json.loads(package.description)
    change(record["programs"][0])
    saving.write(dataclasses.replace(package, description=json.dumps(record)), path)


def assert_same(actual, expected, tolerance=1e-5):
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        actual, expected = list(actual.values()), list(expected.values())
    if isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for own, other in zip(actual, expected, strict=True):
            assert_same(own, other, tolerance)
    elif expected is None or isinstance(expected, str):
        assert actual == expected
    else:
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(
            actual.astype(float), expected.astype(float), rtol=tolerance, atol=tolerance
        )
