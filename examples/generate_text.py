"""Greedy text from SmolLM2. One compilation reads the prompt and then decodes each token.

python examples/generate_text.py "Why is the sky blue?"
"""

import argparse
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from transformers.cache_utils import Cache, DynamicLayer

import partita as pt

CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"


def plain_attention(module, query, key, value, attention_mask, scaling=None, **unused):
    """The library's attention, less its `if` on a single token, which costs a second export."""
    mixed = F.scaled_dot_product_attention(
        query, key, value, attention_mask, scale=scaling, enable_gqa=True
    )
    return mixed.transpose(1, 2), None


class PlainLayer(DynamicLayer):
    """One layer's keys and values, less the library's `if` on an empty cache."""

    def __init__(self, keys, values):
        super().__init__()
        self.keys, self.values, self.is_initialized = keys, values, True

    def get_seq_length(self):
        return self.keys.size(-2)


class CachedDecoder(torch.nn.Module):
    """From new tokens and each layer's keys and values to the next logits and the longer cache."""

    def __init__(self, checkpoint: str = CHECKPOINT):
        super().__init__()
        transformers.AttentionInterface.register("plain", plain_attention)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            checkpoint, dtype=torch.float32, attn_implementation="plain"
        )

    def forward(self, input_ids, *cache):
        past, length = cache[0].size(2), input_ids.size(1)
        positions = past + torch.arange(length)
        visible = torch.arange(past + length) <= positions[:, None]
        layers = list(map(PlainLayer, cache[::2], cache[1::2]))
        hidden = self.model.model(
            input_ids,
            attention_mask=visible[None, None],
            position_ids=positions[None],
            cache=Cache(layers=layers),
        ).last_hidden_state
        grown = (part for layer in layers for part in (layer.keys, layer.values))
        return self.model.lm_head(hidden[:, -1]), *grown


def cache_shape(config, batch, past):
    return batch, config.num_key_value_heads, past, config.head_dim


def input_specs(config) -> list[pt.Spec]:
    cache = [pt.Spec(cache_shape(config, "batch", "past"))] * (2 * config.num_hidden_layers)
    return [pt.Spec(("batch", pt.Dim("seq", min=1)), "int64"), *cache]


def generate(model: pt.Model, config, prompt: list[int], limit: int) -> Iterator[int]:
    """Up to `limit` tokens that follow `prompt`."""
    cache = [np.empty(cache_shape(config, 1, 0), np.float32)] * (2 * config.num_hidden_layers)
    tokens = prompt
    for _ in range(limit):
        logits, *cache = model(np.array([tokens], np.int64), *cache)
        tokens = [int(logits.argmax())]
        yield tokens[0]
        if tokens[0] == config.eos_token_id:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description="Answer a question with SmolLM2.")
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=64, help="the most tokens to generate")
    arguments = parser.parse_args()

    decoder = CachedDecoder().eval()
    config = decoder.model.config
    model = pt.compile(decoder, inputs=input_specs(config), donate="cache")

    tokenizer = transformers.AutoTokenizer.from_pretrained(CHECKPOINT)
    chat = [{"role": "user", "content": arguments.question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    answer = list(generate(model, config, prompt, arguments.tokens))
    print(tokenizer.decode(answer, skip_special_tokens=True))


if __name__ == "__main__":
    main()
