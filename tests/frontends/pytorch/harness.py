"""Small modules, and comparing a compiled model with eager PyTorch."""

import torch
from torch import nn
from torch.utils import _pytree as pytree

import partita as pt


class Function(nn.Module):
    """`function(*inputs)`, or with layers `function(*layers, *inputs)`."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)
        self.eval()

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def specs(*shapes):
    """Specs of float32 from shapes such as "b 3 n"."""
    return [pt.Spec([int(n) if n.isdigit() else n for n in shape.split()]) for shape in shapes]


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def exported(function, *examples, **settings):
    """As a user would export it, with the first axis of each input dynamic."""
    axes = tuple({0: torch.export.Dim.AUTO} for _ in examples)
    return torch.export.export(Function(function), examples, dynamic_shapes=(axes,), **settings)


def assert_as_eager(model, eager, *args, **kwargs):
    """The results are equal, and so are the inputs afterwards."""
    ours, theirs = (pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs)) for _ in "12")
    with torch.no_grad():
        got, wanted = model(*ours[0], **ours[1]), eager(*theirs[0], **theirs[1])
    assert pytree.tree_structure(got) == pytree.tree_structure(wanted)
    pairs = zip(pytree.tree_leaves((got, ours)), pytree.tree_leaves((wanted, theirs)), strict=True)
    for left, right in pairs:
        if isinstance(right, torch.Tensor | float):
            torch.testing.assert_close(left, right, rtol=1e-4, atol=1e-5, equal_nan=True)
        else:
            assert left == right
