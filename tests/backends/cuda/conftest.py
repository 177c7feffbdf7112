"""These tests run on the GPU if there is one, and otherwise under Triton's interpreter."""

import importlib.util
import os

import pytest
import torch

collect_ignore_glob = [] if importlib.util.find_spec("triton") else ["*"]  # It is only for Linux.
HAS_GPU = torch.cuda.is_available() and not os.environ.get("TRITON_INTERPRET")


@pytest.fixture(autouse=True)
def place(monkeypatch):
    """Where the tensors that the back end calls its own are."""
    if not HAS_GPU:
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    return torch.device("cuda:0" if HAS_GPU else "cpu")


@pytest.fixture
def hardware(place, monkeypatch):
    """The code that only a GPU runs: on one, or else over stand-ins for CUDA."""
    from partita.backends.cuda import gpus
    from tests.backends.cuda import stand_ins

    if HAS_GPU:
        yield gpus.at(place)
    else:
        with stand_ins.installed(monkeypatch) as gpu:
            yield gpu
