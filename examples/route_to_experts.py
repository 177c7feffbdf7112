"""A mixture-of-experts layer. How many tokens each expert gets is known only in mid-run.

Run it with `python examples/route_to_experts.py`.
"""

import numpy as np

import partita as pt

WIDTH, HIDDEN, EXPERTS, CHOSEN = 256, 512, 8, 2

_random = np.random.default_rng(0)


def _weights(rows, columns):
    return _random.standard_normal((rows, columns), np.float32) / rows**0.5


ROUTER = _weights(WIDTH, EXPERTS)
UP = [_weights(WIDTH, HIDDEN) for _ in range(EXPERTS)]
DOWN = [_weights(HIDDEN, WIDTH) for _ in range(EXPERTS)]


def expert(tokens, up, down):
    return pt.relu(tokens @ up) @ down


def route(tokens):
    scores, choices = pt.topk(tokens @ ROUTER, CHOSEN)
    choices, gates = pt.flatten(choices), pt.flatten(pt.softmax(scores, -1))

    # With the tokens in order of their experts, each expert's share is one piece.
    order = pt.argsort(choices)
    rows = order // CHOSEN
    counts = pt.sum(pt.one_hot(choices, EXPERTS), 0)
    answers = pt.cat(pt.split(tokens[rows], counts).map(expert, UP, DOWN))

    return pt.index_add(pt.zeros_like(tokens), 0, rows, answers * gates[order, None])


def build(**options):
    return pt.compile(route, inputs=[pt.Spec(("tokens", WIDTH), "float32")], **options)


def token_by_token(tokens):
    """The same layer in plain NumPy, to compare with."""
    result = np.zeros_like(tokens)
    for token, row in zip(tokens, result, strict=True):
        scores = token @ ROUTER
        best = np.argsort(-scores)[:CHOSEN]
        for index, weight in zip(best, np.exp(scores[best]), strict=True):
            row += np.maximum(token @ UP[index], 0) @ DOWN[index] * weight
        row /= np.exp(scores[best]).sum()
    return result


def main(**options):
    model = build(**options)
    for count in (0, 1, 7, 300):
        tokens = _random.standard_normal((count, WIDTH), np.float32)
        np.testing.assert_allclose(model(tokens), token_by_token(tokens), atol=1e-4)
        print(f"{count:3} tokens: equal to NumPy")
    print(f"{len(model.compilations)} compilation")


if __name__ == "__main__":
    main()
