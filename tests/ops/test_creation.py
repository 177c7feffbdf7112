import pytest
import torch

import partita as pt
from tests.ops.oracle import Input, agree, assert_same, cases, each

SIZES = each("m n", (3, 5), (1, 1), (0, 2), (4, 0), (20, 2))


def test_sizes_may_be_dynamic(device):
    def created(t, x):
        m, n = x.shape
        return (
            t.arange(m),
            t.arange(n, -3, -2),
            t.arange(0.5, m + 1, 0.75),
            t.arange(0.5, m + 1.2, 1.5, dtype=torch.int64),
            t.arange(0.5, m + 1.2, 1.5, dtype=torch.int32),
            t.full((m, 2), n),
            t.full((n,), 1.5),
            t.zeros(m, n),
            t.ones((n,), dtype=torch.int8),
            t.eye(m, n),
            t.linspace(-1, n, m),
        )

    model = pt.compile(lambda x: created(pt, x), inputs=[pt.Spec(("m", "n"))], device=device)
    for size in SIZES:
        x = torch.zeros(*size.values())
        assert_same(model(x), created(torch, x))
        assert_same(created(pt, x), created(torch, x))


@pytest.mark.parametrize("dtype", ["bool", "bfloat16"])
def test_triangles_and_likenesses_match_pytorch(device, dtype):
    def like(t, x):
        return t.tril(x), t.triu(x, -1), t.tril(x, x.shape[1] - 2), t.full_like(x, 1)

    agree(device, like, [Input("2 m n", dtype)], SIZES)


@cases(
    {
        "no step": lambda: pt.arange(0, 5, 0),
        "wrong way": lambda: pt.arange(5, 0),
        "no float step": lambda: pt.arange(0.0, 5.0, 0.0),
        "wrong float way": lambda: pt.arange(0.5, 0.0),
        "not a number": lambda: pt.arange(float("nan")),
        "negative size": lambda: pt.zeros(2, -1),
        "negative steps": lambda: pt.linspace(0, 1, -1),
        "float size": lambda: pt.eye(2.0),
        "overflow": lambda: pt.full((2,), 300, dtype="uint8"),
        "vector": lambda: pt.tril(torch.ones(3)),
    }
)
def test_bad_arguments_are_refused(case):
    with pytest.raises(pt.Error):
        case()


def test_linspace_of_integers_starts_from_whole_ends():
    agree(None, lambda t: t.linspace(-3.5, 7.5, 6, dtype=torch.int64), [])
