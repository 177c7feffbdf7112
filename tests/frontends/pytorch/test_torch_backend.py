import warnings

import pytest
import torch
from torch import nn

from partita.model import Model
from partita.torch_backend import FallbackWarning
from tests.frontends.pytorch.harness import assert_as_eager, randn


@pytest.fixture
def compiled(device):
    torch.compiler.reset()

    def compile(function, **options):
        options = {"device": device, **options}
        return torch.compile(function, backend="partita", dynamic=True, options=options)

    with warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        yield compile


@pytest.fixture
def models(monkeypatch):
    """The Partita models that the back end makes."""
    made = []

    def make(*args):
        made.append(Model(*args))
        return made[-1]

    monkeypatch.setattr("partita.torch_backend.Model", make)
    return made


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Dropout(), nn.GLU()).eval()


@pytest.mark.parametrize("settings", [{}, {"norm_first": True, "activation": "gelu"}])
def test_pytorchs_fused_encoder_layer_is_compiled(settings, compiled):
    layer = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True, **settings).eval()
    padding, future = torch.arange(5) > torch.tensor([[4], [2], [1]]), torch.ones(5, 5).triu(1) > 0
    masks = {"src_key_padding_mask": padding, **({"src_mask": future} if settings else {})}
    assert_as_eager(compiled(layer), layer, randn(3, 5, 8), **masks)


@pytest.mark.parametrize("needs_weights", [True, False])
def test_pytorchs_fused_attention_is_compiled(needs_weights, compiled):
    def attend(x, y, *weights):
        fused = torch._native_multi_head_attention(x, y, y, 8, 2, *weights, None, needs_weights)
        return fused if needs_weights else fused[0]

    weights = randn(24, 8), randn(24), randn(8, 8), randn(8)
    assert_as_eager(compiled(attend), attend, randn(3, 5, 8), randn(3, 5, 8).cos(), *weights)


def test_one_model_serves_each_batch_and_follows_changes_to_parameters(compiled, models):
    module = network()
    function = compiled(module)
    assert_as_eager(function, module, randn(3, 4))
    with torch.no_grad():
        module[0].weight.mul_(2)
    assert_as_eager(function, module, randn(7, 4))
    module[0].bias.data = randn(8)
    module[1].weight = nn.Parameter(randn(8))
    assert_as_eager(function, module, randn(5, 4))
    assert len(models) == 1


def test_frozen_weights_are_those_of_each_modules_first_call(compiled):
    first, second, x = network(), network(), randn(3, 4)
    with torch.no_grad():
        wanted = [first(x), second(x)]
        functions = [compiled(module, freeze=True) for module in (first, second)]
        torch.testing.assert_close([function(x) for function in functions], wanted)
        first[0].weight.zero_()
        torch.testing.assert_close(functions[0](x), wanted[0])


def test_numbers_that_change_cost_no_compilation(compiled, models):
    def function(x, scale, shift):
        return x * scale + shift, x.size(0) + shift

    ours = compiled(function)
    for n, scale, shift in ((3, 0.5, 7), (4, 1.25, 9), (5, -2.0, 3)):
        assert_as_eager(ours, function, randn(n), scale, shift)
    assert len(models) == 1


def test_an_unsupported_operator_runs_in_pytorch_with_one_warning(compiled, models):
    def function(x):
        return torch.fft.rfft(torch.lgamma(x.exp() + 1).relu()).abs() * x.size(0)

    ours = compiled(function)
    with pytest.warns(
        FallbackWarning, match=r"(?s)aten.lgamma at test_torch_backend.*rfft"
    ) as seen:
        for n in (4, 6):
            assert_as_eager(ours, function, randn(n))
    assert len(seen) == 1 and len(models) == 3


def test_a_graph_that_needs_gradients_runs_in_pytorch_with_one_warning(compiled, models):
    module = network()
    function = compiled(module)
    with pytest.warns(FallbackWarning, match="needs gradients") as seen:
        for n in (3, 5):
            function(randn(n, 4)).sum().backward()
    assert len(seen) == 1 and not models and module[0].weight.grad.any()


def test_autocast_runs_in_pytorch(compiled):
    module = network()
    with pytest.warns(FallbackWarning, match="autocast"), torch.autocast("cpu"):
        assert_as_eager(compiled(module), module, randn(3, 4))


def test_views_and_layouts_survive_a_graph_break(compiled):
    def function(x):
        y = x.t() * 2
        row, own = y[0], x[1]
        torch._dynamo.graph_break()
        row.add_(1), own.zero_()
        return y.t().view(-1)

    assert_as_eager(compiled(function), function, randn(3, 4))


def test_inputs_that_overlap_are_changed_as_in_eager(compiled):
    def function(x, y):
        x.add_(1)
        return y * 2

    ours = compiled(function)
    assert_as_eager(ours, function, randn(3), randn(3))
    assert_as_eager(*(lambda x, f=f: f(x[:3], x[1:]) for f in (ours, function)), randn(4))


def test_random_numbers_follow_the_seed(compiled):
    function, x = compiled(lambda x: x + torch.rand_like(x)), torch.zeros(50)
    torch.manual_seed(0)
    first, second = function(x), function(x)
    torch.manual_seed(0)
    assert torch.equal(function(x), first) and not torch.equal(first, second)


def test_a_graph_that_cannot_be_traced_runs_in_pytorch(compiled, monkeypatch):
    def refuse(*args):
        raise RuntimeError("no tracer for this\nand pages more")

    monkeypatch.setattr("partita.frontends.pytorch.dynamo.to_aten", refuse)
    with pytest.warns(FallbackWarning, match="failed with RuntimeError: no tracer for this$"):
        assert_as_eager(compiled(torch.sin), torch.sin, randn(3))


def test_a_buffer_that_the_graph_changes_is_not_frozen(compiled):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("steps", torch.zeros(2))

        def forward(self, x):
            self.steps[:1].add_(1)
            return torch.lgamma(x.exp()) * self.steps.data

    ours, twin = compiled(Counter(), freeze=True), Counter()
    with pytest.warns(FallbackWarning, match="lgamma"):
        for _ in range(2):
            assert_as_eager(ours, twin, randn(2))


def loop_with_lgamma(x):
    def body(steps, x):
        return steps + 1, torch.lgamma(x)

    return torch.while_loop(lambda steps, x: steps < 2, body, (torch.tensor(0), x))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x, y: torch.lgamma(torch.cat([x, y])) * (x.size(0) + y.size(0)), "lgamma"),
        (lambda x, y: (x * torch.tensor([1j])).imag + 1, "complex64"),
        (lambda x, y: loop_with_lgamma(x), "while_loop"),
        (lambda x, y: torch.vmap(torch.sin)(x), "torch.func"),
        (lambda x, y: x.view([1] * 32 + [-1]) + 1, "LimitError"),
    ],
)
def test_what_falls_back_still_equals_eager(function, words, compiled):
    with pytest.warns(FallbackWarning, match=words):
        assert_as_eager(compiled(function), function, randn(3).abs(), randn(5).abs())


def test_assigning_to_part_of_an_input_keeps_its_gradient(compiled):
    def function(x):
        x[0] = 0

    leaf = torch.ones(3, requires_grad=True)
    with pytest.warns(FallbackWarning, match="needs gradients"):
        compiled(function)(doubled := leaf * 2)
    doubled.sum().backward()
    assert leaf.grad.tolist() == [0, 2, 2]
