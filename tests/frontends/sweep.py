"""Whole models through both front ends, each compiled once and compared at many shapes.

`python -m tests.frontends.sweep [NAME ...]` runs them all. The slow tests run the cheaper ones.
"""

import os
import sys
from functools import partial

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch.utils import _pytree as pytree

import partita as pt
from benchmarks.models import NETWORKS

TOLERANCE = 1e-4
LENGTHS = [*range(1, 34), *range(48, 512, 31), 127, 128, 129, 511, 512]
SHAPES = [(1 + n % 8, length) for n, length in enumerate(LENGTHS)] + [(8, 1), (1, 512), (8, 512)]


def error_of(model, pairs):
    """The greatest error norm over result norm, among pairs of results from one compilation."""
    errors = []
    for got, wanted in pairs:
        for ours, theirs in zip(pytree.tree_leaves(got), pytree.tree_leaves(wanted), strict=True):
            ours, theirs = torch.as_tensor(ours), torch.as_tensor(theirs)
            assert ours.shape == theirs.shape
            errors.append(float(torch.dist(ours, theirs) / theirs.norm()))
    assert len(model.compilations) == 1
    return np.max(errors)


def network(name, front_end, sizes=slice(None), **options):
    """Against eager PyTorch."""
    chosen = NETWORKS[name]
    module = chosen.build()
    if front_end == "onnx":
        model = pt.compile(chosen.onnx_path(), **options)
    else:
        model = pt.compile(module, inputs=list(chosen.specs.values()), **options)
    calls = map(chosen.inputs, chosen.sizes[sizes])
    return error_of(model, ((model(*inputs), module(*inputs)) for inputs in calls))


def against_onnx_runtime(path, feeds, **options):
    model, oracle = pt.compile(path, **options), onnxruntime.InferenceSession(path)
    feeds = ({value.name: feed[value.name] for value in oracle.get_inputs()} for feed in feeds)
    return error_of(model, ((model(**feed), oracle.run(None, feed)) for feed in feeds))


def padded_tokens(batch, length):
    random = np.random.default_rng([batch, length])
    lengths = random.integers(1, length + 1, (batch, 1))
    return {
        "input_ids": random.integers(1000, 28000, (batch, length)),
        "attention_mask": (np.arange(length) < lengths).astype(np.int64),
        "token_type_ids": random.integers(0, 2, (batch, length)),
    }


def published_minilm(shapes=SHAPES, **options):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    return against_onnx_runtime(path, (padded_tokens(*shape) for shape in shapes), **options)


def exported_distilgpt2(shapes=SHAPES, **options):
    path = NETWORKS["distilgpt2"].onnx_path()
    return against_onnx_runtime(path, (padded_tokens(*shape) for shape in shapes), **options)


def piper_voice(**options):
    """The length of its output follows the data. Both scales of noise are 0."""
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    feeds = (
        {
            "input": np.random.default_rng(count).integers(1, 100, (1, count)),
            "input_lengths": np.int64([count]),
            "scales": np.float32([0, slowness, 0]),
        }
        for count, slowness in [(3, 1.0), (23, 1.0), (40, 1.3)]
    )
    return against_onnx_runtime(hf_hub_download("rhasspy/piper-voices", name), feeds, **options)


def tokens(batch, length):
    feed = padded_tokens(batch, length)
    return {name: torch.from_numpy(feed[name]) for name in ("input_ids", "attention_mask")}


def token_pairs(batch, length):
    answer = tokens(batch, length // 2 + 1)["input_ids"]
    return {**tokens(batch, length), "decoder_input_ids": answer, "use_cache": False}


def pixels(batch, length):
    return {"pixel_values": torch.randn(batch, 3, 64 + 8 * length, 96)}


def sound(batch, length):
    return {"input_values": torch.randn(batch, 400 * length)}


def as_it_is(module, inputs, **options):
    """A model of `transformers`, given only an example and called by name."""
    module = module.eval().requires_grad_(False)
    model = pt.compile(module, inputs=inputs(3, 11), **options)
    calls = inputs(1, 7), inputs(2, 20)
    return error_of(model, ((model(**named), module(**named)) for named in calls))


def checkpoint(name, inputs):
    return as_it_is(transformers.AutoModel.from_pretrained(name, dtype=torch.float32), inputs)


CHECKPOINTS = {
    "sentence-transformers/all-mpnet-base-v2": tokens,
    "distilbert/distilbert-base-cased-distilled-squad": tokens,
    "google/flan-t5-small": token_pairs,
    "facebook/dinov2-small": pixels,
    "facebook/wav2vec2-base-960h": sound,
}
CHECKS = {
    **{
        f"{name}/{front_end}": partial(network, name, front_end)
        for name in NETWORKS
        for front_end in ("onnx", "pytorch")
    },
    **{check.__name__: check for check in (published_minilm, exported_distilgpt2, piper_voice)},
    **{name: partial(checkpoint, name, inputs) for name, inputs in CHECKPOINTS.items()},
}


def main(wanted):
    errors = []
    for name, check in CHECKS.items():
        if not wanted or any(part in name for part in wanted):
            errors.append(check())
            print(f"{name:50} {errors[-1]:.1e}", flush=True)
    return 0 if np.max(errors) <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
