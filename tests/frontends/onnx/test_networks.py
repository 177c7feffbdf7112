"""Whole models, compiled once and run at shapes other than the one they were exported at."""

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

import partita as pt
from tests.frontends.onnx.oracle import ints, relative_error

pytestmark = pytest.mark.slow

NETWORKS = (
    "minilm distilgpt2 smollm2 smollm2_cached t5_encoder whisper_encoder vit resnet50 shufflenet "
    "yolo dit_block"
)
WORKLOADS = (
    "swiglu rotary lstm_gates modulate channel_shuffle feature_towers box_decode swap_halves "
    "attention gated_mlp"
)


def assert_matches_eager(model, module, inputs):
    actual, expected = model(*(x.numpy() for x in inputs)), module(*inputs)
    if not isinstance(expected, tuple):
        actual, expected = [actual], [expected]
    for own, other in zip(actual, expected, strict=True):
        assert relative_error(own, other.numpy()) <= 1e-4


@pytest.mark.parametrize("name", NETWORKS.split())
def test_an_exported_network_matches_eager_pytorch(name, device):
    from benchmarks.models import NETWORKS

    network = NETWORKS[name]
    model, module = pt.compile(network.onnx_path(), device=device), network.build()
    for dims in (network.sizes[0], network.sizes[2]):
        assert_matches_eager(model, module, network.inputs(dims))
    assert len(model.compilations) == 1


@pytest.mark.parametrize("name", WORKLOADS.split())
def test_an_exported_workload_matches_eager_pytorch(name, device):
    import torch

    from benchmarks.workloads import WORKLOADS

    (workload,) = (workload for workload in WORKLOADS if workload.name == name)
    torch.manual_seed(0)
    module, dynamic = workload.build().eval().requires_grad_(False), torch.export.Dim.DYNAMIC
    axes = [{d: dynamic for d, n in enumerate(s) if isinstance(n, str)} for s in workload.shapes]
    example = workload.inputs(dict.fromkeys(workload.sizes[0], 6))
    exported = torch.onnx.export(module, example, dynamic_shapes=axes, verbose=False)
    model = pt.compile(exported.model_proto, device=device)
    for dims in workload.sizes:
        assert_matches_eager(model, module, workload.inputs(dims))
    assert len(model.compilations) == 1


def published_minilm():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def exported_distilgpt2():
    from benchmarks.models import NETWORKS

    return NETWORKS["distilgpt2"].onnx_path()


@pytest.mark.parametrize("locate", [published_minilm, exported_distilgpt2])
def test_a_transformer_matches_onnx_runtime_with_padded_masks(locate, device):
    path, random = locate(), np.random.default_rng(0)
    model, oracle = pt.compile(path, device=device), onnxruntime.InferenceSession(path)
    for batch, length in [(1, 1), (8, 1), (1, 512), (3, 2), (8, 33), (2, 130)]:
        lengths = random.integers(1, length + 1, (batch, 1))
        given = {
            "input_ids": random.integers(1000, 30000, (batch, length)),
            "attention_mask": ints(np.arange(length) < lengths),
            "token_type_ids": random.integers(0, 2, (batch, length)),
        }
        feed = {value.name: given[value.name] for value in oracle.get_inputs()}
        assert relative_error(model(**feed), oracle.run(None, feed)[0]) <= 1e-4
    assert len(model.compilations) == 1


def test_a_voice_whose_length_follows_the_data_matches_onnx_runtime(device):
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    path, random = hf_hub_download("rhasspy/piper-voices", name), np.random.default_rng(0)
    model, oracle = pt.compile(path, device=device), onnxruntime.InferenceSession(path)
    for count, slowness in [(3, 1.0), (23, 1.0), (40, 1.3)]:
        feed = {
            "input": random.integers(1, 100, (1, count)),
            "input_lengths": ints([count]),
            "scales": np.float32([0, slowness, 0]),
        }
        assert relative_error(model(**feed), oracle.run(None, feed)[0]) <= 1e-4
    assert len(model.compilations) == 1


def test_the_example_ranks_a_paraphrase_first(device):
    from examples.rank_sentences import Embedder, rank

    sentences = ["The stock market fell.", "A dog is running in the park.", "I like green tea."]
    ranked = rank(Embedder(device), "A puppy plays outside.", sentences)
    assert ranked[0][1] == sentences[1]
