"""Complex tensors inside a model."""

import pytest
import torch

import partita as pt
from tests.frontends.pytorch.harness import Function, assert_as_eager, randn, specs

TURNS = torch.polar(torch.ones(16, 2), randn(16, 2)).conj()


def as_pairs(x):
    return torch.view_as_complex(x.reshape(x.size(0), 2, 2))


def test_complex_arithmetic_equals_eager(device):
    def function(x):
        z = as_pairs(x)
        first, second = torch.cat([z, z.conj() * (1 - 2j)], 1).chunk(2, 1)
        return (
            torch.view_as_real(z * TURNS[: x.size(0)].to(z.device)).flatten(1),
            torch.sub(first, second, alpha=0.5).abs(),
            (torch.exp(1j * x) + x[:, :1]).imag,
            (torch.complex(x, x[0]).sum(1) - 3).angle(),
            (x.to(torch.complex128) * torch.polar(x.abs(), x)).real,
        )

    module, spec = Function(function), pt.Spec((pt.Dim("n", min=1, max=16), 4))
    model = pt.compile(module, inputs=[spec], device=device)
    for n in (1, 5):
        assert_as_eager(model, module, randn(n, 4))


def changes_what_it_viewed(x):
    own = x + 1
    z = as_pairs(own)
    own[0] = 0
    return z.abs()


def changes_a_part(x):
    z = as_pairs(x) * 2
    z.real[0] = 0
    return z.abs()


@pytest.mark.parametrize(
    "function",
    [as_pairs, changes_what_it_viewed, changes_a_part, lambda x: as_pairs(x).sqrt().real],
)
def test_what_pairs_cannot_follow_is_refused(function, device):
    with pytest.raises(pt.UnsupportedError, match="complex"):
        pt.compile(Function(function), inputs=specs("n 4"), device=device)
