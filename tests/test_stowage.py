"""Weights are resident once."""

import gc
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from onnx import numpy_helper

import partita as pt
from partita import stowage
from tests.frontends.onnx.oracle import parse
from tests.saving.samples import assert_same, floats

pytestmark = pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="reads Linux's /proc")


def stowed(folder):
    """The bytes of each file in `folder` that is mapped, and how many of them are resident."""
    blocks = Path("/proc/self/smaps").read_text().split(str(folder))[1:]
    sizes = [[int(b.split(f"\n{key}:")[1].split()[0]) for key in ("Size", "Rss")] for b in blocks]
    return [(size * 1024, resident * 1024) for size, resident in sizes]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "stowed").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "stowed"))
    return tmp_path / "stowed"


def test_an_array_is_resident_only_while_it_is_read_and_its_file_goes_with_it(folder):
    original = floats(512, 512)
    view = stowage.stow(original.T)[1:]
    assert stowed(folder) == [(original.nbytes, 0)]
    assert_same(view, original.T[1:], 0)
    assert stowed(folder)[0][1] > original.nbytes / 2
    stowage.rest(view)
    assert (stowed(folder), list(folder.iterdir())) == ([(original.nbytes, 0)], [])
    del view
    assert stowed(folder) == []


def test_without_a_folder_to_write_in_a_snapshot_is_an_ordinary_copy(folder):
    folder.rmdir()
    original = floats(512, 512)
    copy = stowage.snapshot(original)
    original += 1
    assert_same(copy, floats(512, 512), 0)


def _from_onnx(weights):
    model = parse(
        "g (float[n, 512] x) => (float[] y, float[] z) { y = MatMul(x, a) z = MatMul(x, b) }"
    )
    model.graph.initializer.extend(map(numpy_helper.from_array, weights, "ab"))
    return pt.compile(model)


def _from_function(weights):
    return pt.compile(lambda x: (x @ weights[0], x @ weights[1]), [pt.Spec(("n", 512))])


def _from_module(weights):
    class Two(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = (torch.nn.Parameter(torch.from_numpy(w)) for w in weights)

        def forward(self, x):
            return x @ self.a, x @ self.b

    return pt.compile(Two(), [pt.Spec(("n", 512))])


def _from_pickle(weights):
    return pickle.loads(pickle.dumps(_from_function(weights)))


@pytest.mark.parametrize("make", [_from_onnx, _from_function, _from_module, _from_pickle])
def test_only_the_packed_weights_stay_in_memory(folder, tmp_path, make):
    weights, x = [floats(512, 512), floats(512, 256)], floats(3, 512)
    model, expected = make(weights), [x @ weight for weight in weights]
    for weight in weights:
        weight[:] = np.nan
    assert_same(model(x), expected, 1e-3)
    model.save(tmp_path / "m")
    model.explain()
    gc.collect()
    sizes, resident = zip(*stowed(folder), strict=True)
    assert (sum(sizes), sum(resident)) == (2 * sum(w.nbytes for w in weights), 0)  # Also merged.
    assert_same(pt.load(tmp_path / "m", device="reference")(x), expected, 1e-3)
    del model
    gc.collect()
    assert stowed(folder) == []
