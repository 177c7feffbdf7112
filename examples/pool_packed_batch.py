"""One vector per sequence from a batch that is packed end to end, with no padding.

Run it with `python examples/pool_packed_batch.py`.
"""

import numpy as np

import partita as pt

WIDTH = 384


def pool(sequence):
    mean = pt.mean(sequence, 0)
    return mean / pt.sqrt(pt.sum(mean * mean))


def pool_each(tokens, lengths):
    """Both the number of sequences and their lengths change from call to call."""
    return pt.stack(pt.split(tokens, lengths).map(pool))


def build(**options):
    inputs = [pt.Spec(("tokens", WIDTH), "float32"), pt.Spec(("sequences",), "int64")]
    return pt.compile(pool_each, inputs=inputs, **options)


def random_batch(sequences, longest):
    random = np.random.default_rng(sequences)
    lengths = random.integers(1, longest + 1, sequences)
    return random.standard_normal((lengths.sum(), WIDTH), np.float32), lengths


def main(**options):
    model = build(**options)
    for sequences in (1, 5, 200):
        tokens, lengths = random_batch(sequences, longest=100)
        means = np.add.reduceat(tokens, lengths.cumsum() - lengths) / lengths[:, None]
        expected = means / np.linalg.norm(means, axis=1, keepdims=True)
        np.testing.assert_allclose(model(tokens, lengths), expected, atol=1e-5)
        print(f"{sequences:3} sequences, {len(tokens):5} tokens: equal to NumPy")
    print(f"{len(model.compilations)} compilation")


if __name__ == "__main__":
    main()
