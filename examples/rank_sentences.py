"""Rank sentences by their similarity to a query, with all-MiniLM-L6-v2 from its ONNX file.

pip install huggingface_hub tokenizers
python examples/rank_sentences.py "How do I bake bread?" ["A sentence to rank." ...]
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import partita as pt

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUERY = "How do I bake bread?"
SENTENCES = [
    "The train to Lyon leaves at seven.",
    "Knead the dough, let it rise, and put it in a hot oven.",
    "A compiler turns source code into machine code.",
    "Sourdough needs a lively starter and plenty of time.",
    "The goalkeeper saved two penalties in the final.",
    "Simmer the soup until the lentils are soft.",
]


class Embedder:
    """Compiled once. Each call may bring any number of sentences, of any length."""

    def __init__(self, device: str = "cpu") -> None:
        self.model = pt.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx"), device=device)
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(512)

    def __call__(self, sentences: list[str]) -> np.ndarray:
        """One unit vector per sentence: the mean of its tokens' states."""
        encoded = self.tokenizer.encode_batch(sentences)
        ids = np.array([sentence.ids for sentence in encoded], np.int64)
        mask = np.array([sentence.attention_mask for sentence in encoded], np.int64)
        states = self.model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
        totals = (states * mask[:, :, None]).sum(axis=1)
        return totals / np.linalg.norm(totals, axis=1, keepdims=True)


def rank(embed: Embedder, query: str, sentences: list[str]) -> list[tuple[float, str]]:
    """Each sentence with its cosine similarity to `query`, the most similar first."""
    similarities = embed(sentences) @ embed([query])[0]
    return sorted(zip(similarities.tolist(), sentences, strict=True), reverse=True)


if __name__ == "__main__":
    query, *sentences = sys.argv[1:] or [QUERY]
    print(query)
    for similarity, sentence in rank(Embedder(), query, sentences or SENTENCES):
        print(f"  {similarity:6.3f}  {sentence}")
