import os
import sys
from importlib.util import find_spec

import numpy as np
import onnx
import pytest

import partita as pt
from partita import peers
from tests.frontends.onnx.oracle import assert_same, floats, parse

HAS_OPENVINO = find_spec("openvino") and not find_spec("openvino_telemetry")
X, W = floats(40, 64), floats(64, 48)
EXPECTED = [(X.astype(float) @ W).astype(np.float32), -X]


@pytest.fixture
def path(tmp_path):
    text = """g (float[n, 64] x, float[64, 48] w) => (float[n, 48] y, float[n, 64] z) {
        y = MatMul(x, w) z = Neg(x) }"""
    onnx.save(parse(text), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_runners_give_the_same_flat_list(path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    for runner in (peers.partita(pt.compile(path)), peers.onnxruntime(path, 1)):
        assert_same(runner(X, W), EXPECTED)
        assert_same(list(runner.job(X, W).call()), EXPECTED)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


@pytest.mark.slow
@pytest.mark.skipif(not HAS_OPENVINO, reason="needs openvino, without openvino-telemetry")
def test_openvino_computes_in_float32_and_its_results_are_kept(path):
    runner = peers.openvino(path, 1)
    first = runner(X, W)
    runner(X + 1, W)
    assert_same(first, EXPECTED)


@pytest.mark.slow
def test_pytorch_gets_tensors_threads_and_inference_mode():
    import torch

    def module(x, w):
        assert torch.is_inference_mode_enabled() and torch.get_num_threads() == 1
        return {"y": x.mm(w), "z": (x.neg(), None)}

    threads = torch.get_num_threads()
    assert_same(peers.pytorch(module, 1)(X, W), EXPECTED)
    torch.set_num_threads(threads)


def test_openvino_is_not_imported_while_it_would_report_usage(path, tmp_path, monkeypatch):
    for name in ("openvino", "openvino_telemetry"):
        (tmp_path / f"{name}.py").write_text("raise AssertionError('imported')")
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(peers.UnavailableError, match="pip uninstall openvino-telemetry"):
        peers.openvino(path, 1)
