"""tests/data/version-1.partita is `samples.sampler()` as the first release saved it.

Never write it again: every later release has to open it as it is.
"""

import json
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import partita as pt
from partita import saving
from tests.saving.samples import FILE, FILTERS, WEIGHT, arguments, assert_same


def expected(x, pair, step, *, mode):
    x, rows, scale = map(torch.from_numpy, (x, pair["rows"], pair["scale"]))
    n, blocks = len(x), x.split(step)
    attended = F.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=True)
    return {
        "arrays": (
            (x @ torch.from_numpy(WEIGHT)).softmax(1)[:, 1:4] * scale,
            attended[0].flip(0).cumsum(0).mT,
            F.conv1d(x[:, None], torch.from_numpy(FILTERS), padding=1).sum(1),
            x[rows].argsort(1) + torch.arange(4) + n // step,
            x.index_add(0, rows, x[rows]),
            x[x > 0].half(),
            x.view(torch.int32),
            torch.cat([block - block.mean(0) for block in blocks]),
            torch.cat([x, x]) if n >= 4 else x,
        ),
        "views": [x.mT, blocks, x.tensor_split(3), x.split([1, 3], 1)],
        "sums": [block.sum(0) for block in blocks],
        "plain": (2 * n, n > 2, x.sum().item(), mode, None),
        "is_small": "yes" if n < 100 else "no",
    }


@pytest.mark.parametrize(
    "sizes", [[(1, 1), (3, 2), (8, 3)], pytest.param([(101, 50)], marks=pytest.mark.slow)]
)
def test_it_answers_as_pytorch_does(device, sizes):
    model = pt.load(FILE, device=device)
    for n, step in sizes:
        args, kwargs = arguments(n, step)
        assert_same(model(*args, **kwargs), expected(*args, **kwargs), 1e-4)


def test_it_uses_every_operator_of_version_1():
    def operators(value):
        if isinstance(value, dict):
            yield value.get("op")
        for item in value.values() if isinstance(value, dict) else value:
            yield from operators(item) if isinstance(item, dict | list) else ()

    names = """argsort attention bitcast branch cast check concat constant convolution elementwise
    expand gather guard iota loop matmul narrow permute read reduce remap reshape result scan
    scatter size softmax"""
    assert set(operators(json.loads(saving.read(FILE).description))) == {None, *names.split()}


def test_loading_imports_neither_torch_nor_onnx():
    script = (
        "import sys, partita as pt; pt.load(sys.argv[1], device='reference');"
        "print(sorted({'torch', 'onnx', 'google'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, FILE], text=True) == "[]\n"
