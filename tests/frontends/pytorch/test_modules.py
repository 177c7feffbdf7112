import collections
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import partita as pt
from benchmarks.workloads import WORKLOADS
from partita.passes import optimise
from tests.frontends.pytorch.harness import Function, assert_as_eager, randn, specs

Pair = collections.namedtuple("Pair", "low high")


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_one_compilation_serves_each_size_of_a_workload(workload, device):
    module = workload.build().eval()
    model = pt.compile(module, inputs=[pt.Spec(s) for s in workload.shapes], device=device)
    for dims in (*workload.sizes[:2], dict.fromkeys(workload.sizes[0], 1)):
        assert_as_eager(model, module, *workload.inputs(dims))
    (compilation,) = model.compilations
    assert compilation.program.returns_results_as_they_are


def test_a_branch_on_a_size_follows_each_call(device):
    module = Function(lambda x: x * 2 if x.size(0) == 1 else x + 100)
    model = pt.compile(module, inputs=specs("n"), device=device)
    for n in (4, 1, 0, 7, 1):
        assert_as_eager(model, module, randn(n))
    assert len(model.compilations) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.squeeze(0) + 1,
        lambda x: x[: x.size(0) // 2].squeeze().dim() + x,
        lambda x: x.sum() if x.numel() == 0 else x.max(),
        lambda x: torch.stack([row * n for n, row in enumerate(x)]) if len(x) else x,
        lambda x: torch.arange(int(x.size(0) * 0.7)),
        lambda x: x[:3] * x[:3].size(0),
        lambda x: x[-2:] * x[1:].size(0),
    ],
)
def test_small_sizes_are_ordinary(function, device):
    model = pt.compile(Function(function), inputs=[randn(4, 2)], device=device)
    for n in (4, 1, 0, 2):
        assert_as_eager(model, function, randn(n, 2))


def test_a_dynamic_axis_of_one_broadcasts(device):
    model = pt.compile(Function(torch.add), inputs=specs("a 3", "b 3"), device=device)
    for a, b in ((4, 4), (1, 4), (4, 1), (0, 1)):
        assert_as_eager(model, torch.add, randn(a, 3), randn(b, 3))
    with pytest.raises(pt.ShapeError, match=r"inputs\[0\] \(2, 3\), inputs\[1\] \(5, 3\)"):
        model(randn(2, 3), randn(5, 3))


def test_choosing_a_kernel_does_not_cost_another_export(device):
    def function(x):
        mask = torch.ones(x.size(2), x.size(2), dtype=torch.bool).tril()[None, None]
        return F.scaled_dot_product_attention(x, x, x, mask).transpose(1, 2).flatten(2)

    model = pt.compile(Function(function), inputs=specs("b 2 s 8"), device=device)
    for b, s in ((1, 1), (3, 5), (1, 4)):
        assert_as_eager(model, function, randn(b, 2, s, 8))
    assert len(model.compilations) == 1


def test_one_compilation_serves_pytorchs_own_transformer(device):
    module = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    model = pt.compile(module, inputs=specs("b s 8"), device=device)
    for b, s in ((1, 1), (3, 5), (1, 4), (2, 1)):
        assert_as_eager(model, module, randn(b, s, 8))
    assert len(model.compilations) == 1


class Nested(nn.Module):
    def forward(self, x, extras, *, scale=1.0, flip=False, **named):
        y = x * scale + extras["bias"][0] - named["offset"]
        return {"pair": Pair(*y.chunk(2, -1)), "rest": [y.flip(0) if flip else None, x.size(0)]}


@pytest.mark.parametrize("part", [lambda n: slice(-n, None), lambda n: slice(max(0, 1 - n), 1)])
def test_axes_stay_dynamic_where_a_slice_would_differ_at_size_zero(part, device):
    table = randn(16)
    module = Function(lambda x: x + table[part(x.size(0))])
    model = pt.compile(module, inputs=[randn(5)], device=device)
    for n in (1, 2, 9, 16):
        assert_as_eager(model, module, randn(n))
    assert len(model.compilations) == 1


def test_a_mask_is_seen_to_be_causal_though_its_length_is_another_inputs(device):
    def attend(x, kept):
        is_seen = (torch.arange(kept.size(0)) <= torch.arange(x.size(1))[:, None]) & (kept > -1)
        return F.scaled_dot_product_attention(x, x, x, is_seen)

    module = Function(attend)
    model = pt.compile(module, inputs=[randn(2, 5, 4), randn(5)], device=device)
    graph = optimise(model.compilations[0].program.graph, lambda node: True)
    assert [node.op.diagonal for node in graph.nodes if node.op.name == "attention"] == [0]
    for length in (7, 1):
        assert_as_eager(model, module, randn(2, 7, 4), randn(length))


def test_nested_and_named_arguments_keep_their_form(device):
    x, bias, offset = specs("n 4", "4", "1")
    inputs = {"x": x, "extras": {"bias": [bias]}, "offset": offset, "scale": 2.0}
    model, extras = pt.compile(Nested(), inputs=inputs, device=device), {"bias": [randn(4)]}
    assert_as_eager(model, Nested(), randn(3, 4), extras, scale=2.0, offset=randn(1))
    assert_as_eager(model, Nested(), offset=randn(1), extras=extras, x=randn(1, 4), scale=2.0)
    assert len(model.compilations) == 1
    assert_as_eager(model, Nested(), randn(3, 4), extras, flip=True, offset=randn(1))
    with pytest.raises(pt.ArgumentError, match=r"compiled for the inputs .*'offset'"):
        model(randn(3, 4), extras)
    with pytest.raises(pt.ArgumentError, match="missing a required argument: 'extras'"):
        model(randn(3, 4))


def test_an_empty_container_is_an_argument_of_its_own(device):
    module = Function(lambda x, *rest: x + len(rest) + isinstance(rest[-1], list))
    model = pt.compile(module, inputs=[*specs("2"), []], device=device)
    for rest in ([[]], [()], [[], []]):
        assert_as_eager(model, module, randn(2), *rest)


def test_a_lazy_module_is_refused_with_advice(device):
    with pytest.raises(pt.ArgumentError, match="call it once"):
        pt.compile(nn.LazyLinear(2), inputs=specs("n 3"), device=device)


class Cache:
    def __init__(self, keys):
        self.layers, self.length, self.device = [{"keys": keys}], keys.size(0), keys.device


def test_an_object_may_be_returned_but_not_passed(device):
    module = Function(lambda x, unused=None: (x + 1, Cache(x * 2)))
    model = pt.compile(module, inputs=specs("n"), device=device)
    _, cache = model(randn(3))
    assert (type(cache), cache.length, cache.device) == (Cache, 3, torch.device("cpu"))
    torch.testing.assert_close(cache.layers, [{"keys": randn(3) * 2}])
    with pytest.raises(pt.ArgumentError, match="got a Cache"):
        model(randn(3), cache)


def test_an_input_declared_as_int_stays_symbolic(device):
    module = Function(lambda x, n: x.repeat(n) + n)
    model = pt.compile(module, inputs=[*specs("3"), int], device=device)
    for n in (2, 1, 5):
        assert_as_eager(model, module, randn(3), n)
    assert len(model.compilations) == 1


def test_numpy_in_gives_numpy_out(device):
    model = pt.compile(nn.ReLU(), inputs=np.zeros(3, np.float32), device=device)
    np.testing.assert_array_equal(model(np.float32([-1, 2])), np.float32([0, 2]), strict=True)


def test_a_call_outside_the_specs_is_refused_without_another_export(device):
    module = Function(lambda x: x + 1 if x.size(0) > 2 else x - 1)
    model = pt.compile(module, inputs=[pt.Spec([pt.Dim("n", max=8)])], device=device)
    with pytest.raises(pt.ShapeError, match="n must be at most 8"):
        model(randn(9))
    with pytest.raises(pt.DTypeError, match="float32"):
        model(randn(2).double())
    assert len(model.compilations) == 1


def test_sizes_that_the_module_bounds_need_not_be_declared(device):
    module = Function(lambda table, x: x + table.weight[: x.size(0)], nn.Embedding(6, 2))
    model = pt.compile(module, inputs=specs("n 2"), device=device)
    for n in (6, 1):
        assert_as_eager(model, module, randn(n, 2))


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.lock = nn.Linear(3, 3), nn.Linear(3, 3), threading.Lock()
        self.second.weight, self.plain = self.first.weight, torch.ones(3)
        self.scale, self.table = 2, np.ones(3, np.float32)

    def forward(self, x):
        if x.size(0) == 1:
            return self.first(x) * self.plain * self.scale * torch.from_numpy(self.table)
        return self.second(self.first(x))


def test_later_exports_see_the_module_as_it_was_compiled(device):
    module = Branching()
    model = pt.compile(module, inputs=specs("n 3"), device=device)
    with torch.no_grad():
        wanted = [module(randn(n, 3)) for n in (1, 2)]
        module.first.weight.zero_(), module.plain.zero_()
    module.scale, module.table[:] = 5, 0
    torch.testing.assert_close([model(randn(n, 3)) for n in (1, 2)], wanted)


def test_tied_weights_stay_one_array(device):
    (compilation,) = pt.compile(Branching(), inputs=specs("2 3"), device=device).compilations
    constants = [node for node in compilation.program.graph.nodes if node.op.name == "constant"]
    assert [node.shape for node in constants].count((3, 3)) == 1


def test_one_error_lists_every_unsupported_operator_and_its_line(device):
    class Exotic(nn.Module):
        def forward(self, x):
            y = torch.linalg.inv(x) + 1
            z = torch.lgamma(y).relu()
            return F.dropout(z, training=True), torch.fft.fft(x)

    with pytest.raises(pt.UnsupportedError) as caught:
        pt.compile(Exotic(), inputs=specs("n 3 3"), device=device)
    line, text = Exotic.forward.__code__.co_firstlineno, str(caught.value)
    assert f"aten.linalg_inv at test_modules.py:{line + 1}" in text
    assert f"aten.lgamma at test_modules.py:{line + 2}" in text
    assert f"aten.dropout at test_modules.py:{line + 3}: it is in training mode" in text
    assert "aten.fft_fft" in text and "complex64" in text and "relu" not in text


def test_a_python_decision_on_data_is_refused_with_advice(device):
    module = Function(lambda x: x if x.sum() > 0 else -x)
    with pytest.raises(pt.UnsupportedError, match=r"(?s)test_modules.py:\d+.*torch.cond"):
        pt.compile(module, inputs=specs("n"), device=device)


def test_a_generator_is_refused_rather_than_dropped(device):
    module = Function(lambda x: x + torch.randn(2, generator=torch.Generator()))
    with pytest.raises(pt.UnsupportedError, match="generator"):
        pt.compile(module, inputs=specs("2"), device=device)


def test_a_module_needs_inputs(device):
    with pytest.raises(pt.ArgumentError, match="needs inputs="):
        pt.compile(nn.ReLU(), device=device)


def test_random_numbers_are_fresh_on_each_call_and_follow_the_seed(device):
    module = Function(
        lambda x: (x + torch.randn_like(x), torch.randn(x.shape), x.clone().uniform_())
    )
    model, x = pt.compile(module, inputs=specs("n"), device=device), torch.zeros(4000)
    torch.manual_seed(1)
    first, second = model(x), model(x)
    torch.manual_seed(1)
    torch.testing.assert_close(model(x), first, rtol=0, atol=0)
    assert not torch.equal(first[0], first[1]) and not torch.equal(first[0], second[0])
    assert abs(first[0].std() - 1) < 0.1 and abs(first[2].mean() - 0.5) < 0.05


def test_a_second_export_is_unaffected_by_the_callers_modes(device):
    module, x = Branching(), randn(1, 3)
    model, wanted = pt.compile(module, inputs=specs("n 3"), device=device), module(x)
    with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
        result = model(x)
    torch.testing.assert_close(result, wanted)
