"""A model mapped over Dask's blocks."""

import os
import signal
from collections import Counter

import dask.array as da
import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster

import partita as pt
from tests.saving.samples import assert_same, floats

WEIGHT = floats(300, 300) / 16


def jitted(function):
    return pt.jit(function, device="reference")


def test_blocks_are_mapped_and_joined_with_known_shapes(device):
    def function(x, parts, *, shift):
        return {"y": pt.relu(x @ WEIGHT) * parts["gain"] + shift, "z": (parts["ids"] * 2, None)}

    x, ids, gain = floats(11, 300), np.arange(11), floats(300)
    parts = {"gain": gain, "ids": da.from_array(ids, 3)}
    blocks = da.from_array(x, ((4, 0, 6, 1), 100))
    result = pt.map_blocks(pt.jit(function, device=device), blocks, parts, shift=2)
    assert (result["y"].chunks, result["y"].dtype) == (((4, 6, 1), (300,)), np.float32)
    expected = {"y": np.maximum(x @ WEIGHT, 0) * gain + 2, "z": (ids * 2, None)}
    assert_same(da.compute(result)[0], expected, 1e-4)


def test_a_last_block_that_needs_another_trace_gets_one():
    model = jitted(lambda x: x * 2 if x.size(0) > 2 else x * 3)
    assert pt.map_blocks(model, da.ones(7, chunks=3)).compute().tolist() == [2] * 6 + [3]


def test_an_output_may_have_other_rows_than_the_input():
    x = floats(20)
    result = pt.map_blocks(jitted(lambda x: (x[x > 0], x.sum(0, True))), da.from_array(x, 5))
    assert np.isnan(result[0].shape[0])
    assert_same(da.compute(*result), (x[x > 0], x.reshape(4, 5).sum(1)))


def test_mistakes_are_refused_before_anything_is_computed():
    class Increment(torch.nn.Module):
        def forward(self, x):
            return x.add_(1)

    x, spec = da.ones(6, chunks=4, dtype="float32"), pt.Spec((pt.Dim("n", min=3),))
    for error, message, model, arguments in [
        (pt.ShapeError, "n must be at least 3", pt.compile(pt.relu, spec, device="reference"), [x]),
        (pt.DTypeError, "float32", pt.compile(pt.relu, spec, device="reference"), [x.astype(int)]),
        (pt.ShapeError, "equally many rows", jitted(lambda a, b: a), [x, x[1:]]),
        (pt.ShapeError, "cannot be joined", jitted(lambda a: a[:, None] * a), [x]),
        (pt.ShapeError, "no batch axis", jitted(lambda a: a.sum()), [x]),
        (pt.ShapeError, "compute_chunk_sizes", jitted(pt.relu), [x[x > 0]]),
        (pt.ArgumentError, "needs Dask arrays", jitted(pt.relu), [floats(3)]),
        (
            pt.UnsupportedError,
            "changes an input",
            pt.compile(Increment(), spec, device="reference"),
            [x],
        ),
    ]:
        with pytest.raises(error, match=message):
            pt.map_blocks(model, *arguments)


_PRELOAD = """
import os
from partita import Model, stowage

def note(event):
    with open(os.environ["NOTES"], "a") as file:
        print(os.getpid(), event, file=file)

def noting(function, describe):
    def noted(*args):
        note(describe(*args))
        return function(*args)
    return noted

if Model.__init__.__name__ != "noted":  # Dask runs a preload more than once.
    Model.__init__ = noting(Model.__init__, lambda _, source, given: f"threads={given.threads}")
    stowage.snapshot = noting(stowage.snapshot, lambda array: f"bytes={array.nbytes}")
"""


@pytest.mark.slow
def test_a_job_survives_the_death_of_a_worker_and_each_gets_the_weights_once(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTES", str(notes := tmp_path / "notes"))
    model, x = pt.compile(lambda x: pt.tanh(x @ WEIGHT), [pt.Spec(("n", 300))]), floats(400, 300)

    def kill_once(block, block_id):
        """Ends a worker that has compiled the model, half-way through the job."""
        has_compiled = notes.exists() and f"{os.getpid()} threads" in notes.read_text()
        if block_id[0] >= 15 and has_compiled:
            try:
                with (tmp_path / "killed").open("x") as file:
                    file.write(str(os.getpid()))
            except FileExistsError:
                return block
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    settings = {
        "dashboard_address": "127.0.0.1:0",
        "host": "127.0.0.1",
        "local_directory": str(tmp_path),
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, preload=[_PRELOAD], **settings) as cluster:
        with Client(cluster):
            result = pt.map_blocks(model, da.from_array(x, (10, 300)))
            actual = result.map_blocks(kill_once, meta=result._meta).compute()
    assert_same(actual, np.tanh(x @ WEIGHT), 1e-4)
    events = Counter(tuple(line.split()) for line in notes.read_text().splitlines())
    events = {key: count for key, count in events.items() if int(key[0]) != os.getpid()}
    assert {event for _, event in events} == {"threads=1", f"bytes={WEIGHT.nbytes}"}
    assert set(events.values()) == {1}
    compilers = {pid for pid, event in events if event == "threads=1"}
    assert {(tmp_path / "killed").read_text()} < compilers
