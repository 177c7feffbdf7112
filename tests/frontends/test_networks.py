"""Whole models, compiled once and run at other shapes. `sweep` has the rest of them."""

import numpy as np
import pytest
import torch
import transformers

import partita as pt
from benchmarks.models import NETWORKS
from benchmarks.workloads import WORKLOADS
from examples import generate_text, rank_sentences
from tests.frontends import sweep
from tests.frontends.sweep import TOLERANCE

pytestmark = pytest.mark.slow

CHEAP = {
    "onnx": "resnet50 dit_block",
    "pytorch": "minilm distilgpt2 whisper_encoder shufflenet yolo dit_block",
}


@pytest.mark.parametrize(
    ("name", "front_end"), [(name, way) for way, names in CHEAP.items() for name in names.split()]
)
def test_a_network_equals_eager(name, front_end, device):
    assert sweep.network(name, front_end, slice(2), device=device) <= TOLERANCE


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_a_workload_exported_to_onnx_equals_eager(workload, device):
    torch.manual_seed(0)
    module, dynamic = workload.build().eval().requires_grad_(False), torch.export.Dim.DYNAMIC
    axes = [{d: dynamic for d, n in enumerate(s) if isinstance(n, str)} for s in workload.shapes]
    example = workload.inputs(dict.fromkeys(workload.sizes[0], 6))
    exported = torch.onnx.export(module, example, dynamic_shapes=axes, verbose=False)
    model = pt.compile(exported.model_proto, device=device)
    calls = map(workload.inputs, workload.sizes)
    assert sweep.error_of(model, ((model(*x), module(*x)) for x in calls)) <= TOLERANCE


@pytest.mark.parametrize("check", [sweep.published_minilm, sweep.exported_distilgpt2])
def test_a_transformer_equals_onnx_runtime_with_padded_masks(check, device):
    shapes = [(1, 1), (8, 1), (1, 512), (3, 2), (8, 33), (2, 130)]
    assert check(shapes, device=device) <= TOLERANCE


def test_a_voice_whose_length_follows_the_data_equals_onnx_runtime(device):
    assert sweep.piper_voice(device=device) <= TOLERANCE


def test_the_example_ranks_a_paraphrase_first(device):
    sentences = ["The stock market fell.", "A dog is running in the park.", "I like green tea."]
    embedder = rank_sentences.Embedder(device)
    assert rank_sentences.rank(embedder, "A puppy plays outside.", sentences)[0][1] == sentences[1]


def test_one_compilation_reads_the_prompt_and_decodes_as_transformers_does(device):
    decoder = NETWORKS["smollm2_cached"].build()
    config, name = decoder.model.config, generate_text.CHECKPOINT
    model = pt.compile(decoder, generate_text.input_specs(config), donate="cache", device=device)
    prompt = transformers.AutoTokenizer.from_pretrained(name)("The sky is blue because").input_ids
    original = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    wanted = original.generate(torch.tensor([prompt]), max_new_tokens=24, do_sample=False)
    assert prompt + list(generate_text.generate(model, config, prompt, 24)) == wanted[0].tolist()
    assert len(model.compilations) == 1


SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 30000}
DECODER = {**SMALL, "intermediate_size": 96, "num_key_value_heads": 2, "use_cache": False}
RELATIVE = {"relative_attention": True, "position_buckets": 32, "pos_att_type": ["p2c", "c2p"]}
ARCHITECTURES = {
    "dinov2": (SMALL, sweep.pixels),
    "wav2vec2": ({**SMALL, "conv_dim": [16] * 7}, sweep.sound),
    "deberta-v2": ({**SMALL, **RELATIVE}, sweep.tokens),
    "mpt": ({**SMALL, "use_cache": False}, sweep.tokens),
    "mixtral": ({**DECODER, "num_local_experts": 4}, sweep.tokens),
}


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_transformers_model_compiles_as_it_is(kind, device):
    settings, inputs = ARCHITECTURES[kind]
    torch.manual_seed(0)
    module = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings))
    assert sweep.as_it_is(module, inputs, device=device) <= TOLERANCE


def test_a_decoder_returns_its_output_class_and_its_cache(device):
    config = transformers.AutoConfig.for_model("gpt2", **SMALL)
    module = transformers.AutoModel.from_config(config).eval().requires_grad_(False)
    model, named = pt.compile(module, inputs=sweep.tokens(3, 11), device=device), sweep.tokens(2, 5)
    got, wanted = model(**named), module(**named)
    assert type(got) is type(wanted) and got.keys() == wanted.keys()
    np.testing.assert_allclose(got[1].layers[1].keys, wanted[1].layers[1].keys, atol=1e-5)


def test_torch_compile_serves_a_whole_model(device):
    torch.compiler.reset()
    network = NETWORKS["minilm"]
    module, options = network.build(), {"device": device}
    compiled = torch.compile(module, backend="partita", dynamic=True, options=options)
    for dims in ({"batch": 2, "seq": 9}, {"batch": 3, "seq": 40}):
        inputs = network.inputs(dims)
        torch.testing.assert_close(compiled(*inputs), module(*inputs), rtol=1e-4, atol=1e-4)
