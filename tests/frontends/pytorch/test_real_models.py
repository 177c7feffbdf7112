"""Whole models, compiled once and compared with eager PyTorch at other shapes."""

import pytest
import torch
import transformers

import partita as pt
from benchmarks.models import NETWORKS
from examples import generate_text
from tests.frontends.pytorch.harness import randn, relative_error

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", [name for name in NETWORKS if name != "smollm2_cached"])
def test_a_network_equals_eager_from_one_compilation(name, device):
    network = NETWORKS[name]
    module = network.build()
    model = pt.compile(module, inputs=list(network.specs.values()), device=device)
    for dims in network.sizes[:2]:
        inputs = network.inputs(dims)
        assert relative_error(model(*inputs), module(*inputs)) <= 1e-4
    assert len(model.compilations) == 1


def test_one_compilation_reads_the_prompt_and_decodes_as_transformers_does(device):
    network = NETWORKS["smollm2_cached"]
    decoder = network.build()
    config = decoder.model.config
    model = pt.compile(decoder, inputs=generate_text.input_specs(config), device=device)
    inputs = network.inputs(network.sizes[1])
    assert relative_error(model(*inputs), decoder(*inputs)) <= 1e-4

    name = generate_text.CHECKPOINT
    prompt = transformers.AutoTokenizer.from_pretrained(name)("The sky is blue because").input_ids
    original = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    wanted = original.generate(torch.tensor([prompt]), max_new_tokens=24, do_sample=False)
    assert prompt + list(generate_text.generate(model, config, prompt, 24)) == wanted[0].tolist()
    assert len(model.compilations) == 1


def tokens(batch, length):
    ids = (randn(batch, length).abs() * 100).long() + 5
    mask = torch.ones_like(ids)
    mask[1:, -2:] = 0
    return {"input_ids": ids, "attention_mask": mask}


def pixels(batch, length):
    return {"pixel_values": randn(batch, 3, 64 + 8 * length, 96)}


def sound(batch, length):
    return {"input_values": randn(batch, 400 * length)}


SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 1000}
RELATIVE = {"relative_attention": True, "position_buckets": 32, "pos_att_type": ["p2c", "c2p"]}
ARCHITECTURES = {
    "dinov2": (SMALL, pixels),
    "wav2vec2": ({**SMALL, "conv_dim": [16] * 7}, sound),
    "deberta-v2": ({**SMALL, **RELATIVE}, tokens),
    "bloom": (SMALL, tokens),
    "convnext": ({"hidden_sizes": [8, 16, 32, 64], "depths": [1] * 4}, pixels),
    "gpt2": (SMALL, tokens),
}


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_transformers_model_compiles_as_it_is(kind, device):
    settings, inputs = ARCHITECTURES[kind]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **settings)
    module = transformers.AutoModel.from_config(config).eval().requires_grad_(False)
    model = pt.compile(module, inputs=inputs(3, 11), device=device)
    for named in (inputs(1, 7), inputs(2, 20)):
        got, wanted = model(**named), module(**named)
        assert type(got) is type(wanted) and got.keys() == wanted.keys()
        assert relative_error(got.last_hidden_state, wanted.last_hidden_state) <= 1e-4
    assert len(model.compilations) == 1


def test_torch_compile_serves_a_whole_model(device):
    torch.compiler.reset()
    network = NETWORKS["minilm"]
    module, options = network.build(), {"device": device}
    compiled = torch.compile(module, backend="partita", dynamic=True, options=options)
    for dims in ({"batch": 2, "seq": 9}, {"batch": 3, "seq": 40}):
        inputs = network.inputs(dims)
        assert relative_error(compiled(*inputs), module(*inputs)) <= 1e-4
