"""In-place operators, and which tensors share memory."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import partita as pt
from tests.frontends.pytorch.harness import Function, assert_as_eager, exported, randn, specs


def through_views(x):
    y = x * 2
    row, columns = y[0], y.t()[1:3]
    columns.add_(1)
    y[:, ::2] *= 3
    row.relu_()
    y.view(-1)[-1] = 7
    return y, row, columns


def through_pieces(x):
    y = x + 0
    left, right = y.chunk(2, dim=1)
    left.copy_(right.sigmoid())
    right.zero_()
    y.diagonal().fill_(5)
    return y


def through_copies(x):
    y = x + 0
    y.t().reshape(-1).neg_()
    y.t().contiguous().add_(1)
    y.to(torch.float64).add_(2)
    y.to(torch.float32, copy=True).add_(3)
    y.clone().add_(4)
    return y


def through_the_same_tensor(x):
    y = x + 0
    y.reshape(-1).neg_()
    y.to(torch.float32).add_(1)
    F.dropout(y, training=False).mul_(2)
    y.detach().unsqueeze_(0).sub_(3)
    return y


def through_undeclared_views(x):
    y = x + 0
    first = y[0]
    grid = torch.meshgrid(y[0], y[-1], indexing="ij")
    y.unsafe_chunk(2, 1)[1].add_(1)
    torch.cartesian_prod(first).mul_(2)
    torch.atleast_3d(x, y)[1].sub_(3)
    y.data.neg_()
    return y, grid[0] * grid[1]


def through_repeats(x):
    y = x + 0
    y[:1].expand(3, 4)[1].add_(1)
    y.unfold(1, 2, 1)[:, 1].mul_(2)
    return y


def by_index(x):
    y = torch.zeros_like(x)
    y[x > 0] = 1
    y[torch.tensor([0, -1]), 1] += x[0, :2]
    y.masked_fill_(x < -1, -2).clamp_(max=1.5).lerp_(x, 0.5).addcmul_(x, x)
    flags = x > 0
    flags &= x < 1
    return y, flags, torch.arange(4).add_(1)


def on_an_input(x):
    before, view = x.clone(), x[:, 1]
    x[:, :2].add_(1)
    return before, view * 1, x


@pytest.mark.parametrize(
    "function",
    [
        through_views,
        through_pieces,
        through_copies,
        through_the_same_tensor,
        through_undeclared_views,
        through_repeats,
        by_index,
        on_an_input,
    ],
)
def test_a_write_reaches_exactly_the_tensors_that_share_its_memory(function, device):
    model = pt.compile(Function(function), inputs=specs("n 4"), device=device)
    for n in (3, 6, 1):
        assert_as_eager(model, function, randn(n, 4))


@pytest.mark.parametrize("function", [through_copies, through_the_same_tensor])
def test_a_saved_program_shares_the_same_memory(function, tmp_path, device):
    torch.export.save(exported(function, randn(3, 4)), tmp_path / "model.pt2")
    assert_as_eager(pt.compile(tmp_path / "model.pt2", device=device), function, randn(5, 4))


def test_an_output_shares_an_inputs_memory_only_where_eagers_does(device):
    def function(x):
        views = x.chunk(2, 1)[1], x.t(), x.view(-1)
        return *views, x.clone(), x.t().contiguous(), F.pad(x, (0, 0)), x.to(x.dtype, copy=True)

    x = randn(3, 4)
    results = pt.compile(Function(function), inputs=specs("n 4"), device=device)(x)
    wanted = function(x)
    x.add_(1)
    torch.testing.assert_close(results, wanted)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        self.total[:1] += x.sum()
        return self.total * 2 if x.size(0) == 1 else self.total + 1


@pytest.mark.parametrize("form", ["module", "program"])
def test_a_buffer_keeps_its_changes_from_call_to_call(form, device):
    module = Counter()
    if form == "module":
        model, lengths = pt.compile(module, inputs=specs("n"), device=device), (3, 1, 2)
    else:
        program = torch.export.export(module, (randn(3),)).run_decompositions({})
        model, lengths = pt.compile(program, device=device), (3, 3)
    twin = copy.deepcopy(module)
    for n in lengths:
        assert_as_eager(model, twin, randn(n))
    assert not module.total.any()


class Assigning(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.register_buffer("first", torch.zeros(2))
        self.register_buffer("second", torch.ones(2))

    def forward(self, x):
        return self.step(self, x)


def test_a_buffer_that_is_assigned_keeps_its_new_value(device):
    def step(self, x):
        old = self.first
        self.first, self.second = self.second + x, self.first
        return old, self.first * self.second

    model, twin = pt.compile(Assigning(step), inputs=specs("2"), device=device), Assigning(step)
    for _ in range(3):
        assert_as_eager(model, twin, randn(2))


@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_what_one_export_leaves_on_the_module_does_not_reach_the_next(device):
    def step(self, x):
        if not hasattr(self, "scale"):
            self.scale = torch.full((), 2.0)
        self.first = torch.arange(x.size(0))
        return x * self.scale + self.first if x.size(0) > 1 else x - self.scale

    model = pt.compile(Assigning(step), inputs=specs("n"), device=device)
    for n in (3, 1):
        assert_as_eager(model, Assigning(step), randn(n))


def growing(self, x):
    self.first = torch.cat([self.first, x])
    return self.first


def swapping_data(self, x):
    self.first.data = x * 2
    return self.first


def writing_in_a_branch(self, x):
    y = x + 0
    return torch.cond(x.sum() > 0, lambda y: y.add_(1) * 2, lambda y: y * 3, (y,)), y


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (growing, "replaces its buffer 'first'"),
        (swapping_data, "`.data`"),
        (writing_in_a_branch, "changes an operand of a branch"),
        (lambda self, x: x[None].t_() + x.t_(), "changes the shape of an input"),
        (lambda self, x: (x * 2)[1:].as_strided((1,), (1,), 0), "lies in memory"),
    ],
)
def test_a_use_of_memory_that_cannot_be_followed_is_refused(step, words, device):
    with pytest.raises(pt.UnsupportedError, match=words):
        pt.compile(Assigning(step), inputs=specs("2"), device=device)


def test_buffers_that_change_may_share_a_storage_but_no_element(device):
    def made(second):
        module, whole = Assigning(lambda self, x: self.first.add_(x) * self.second), randn(4)
        module.first, module.second = whole[:2], whole[second]
        return module

    model = pt.compile(made(slice(2, 4)), inputs=specs("2"), device=device)
    assert_as_eager(model, made(slice(2, 4)), randn(2))
    with pytest.raises(pt.UnsupportedError, match=r"first, whose memory .*second shares"):
        pt.compile(made(slice(1, 3)), inputs=specs("2"), device=device)


def test_a_changed_input_may_lie_beside_another_but_not_overlap_it(device):
    def function(x, y):
        x.add_(1)
        return x * y

    model = pt.compile(Function(function), [pt.Spec(("n",))] * 2, device=device)
    whole = torch.arange(8.0)
    assert model(whole[:4], whole[4:]).tolist() == [4, 10, 18, 28]
    before = whole.clone()
    with pytest.raises(pt.ArgumentError, match="shares memory"):
        model(whole[:4], whole[3:7])
    assert torch.equal(whole, before)
