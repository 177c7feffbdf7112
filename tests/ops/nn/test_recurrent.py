import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import partita as pt
from partita.ops.calling import admit
from partita.ops.nn.recurrent import GruCell, LstmCell, Weights, recur
from tests.ops.oracle import agree, assert_same, cases, constant, each

SIZES = each("n b", (5, 3), (1, 1), (12, 2), (3, 0))


@cases(
    {
        "rnn_tanh": ("rnn_tanh", torch.nn.RNN, {"bias": False}),
        "rnn_relu": ("rnn_relu", torch.nn.RNN, {"batch_first": True}),
        "gru": ("gru", torch.nn.GRU, {"bidirectional": True}),
        "lstm": ("lstm", torch.nn.LSTM, {"num_layers": 2, "bidirectional": True}),
        "projected lstm": ("lstm", torch.nn.LSTM, {"proj_size": 2}),
    }
)
def test_layers_match_pytorch(device, case):
    name, kind, options = case
    torch.manual_seed(0)
    layer = kind(3, 4, **options).requires_grad_(False)
    count = layer.num_layers * (1 + layer.bidirectional)
    settings = (layer.bias, layer.num_layers, 0.0, False, layer.bidirectional, layer.batch_first)

    def run(t, x, hidden, memory):
        state = (hidden, memory) if name == "lstm" else hidden
        return getattr(t, name)(x, state, list(layer.parameters()), *settings)

    states = [f"{count} b {layer.proj_size or 4}", f"{count} b 4"]
    agree(device, run, ["b n 3" if layer.batch_first else "n b 3", *states], SIZES)


@pytest.mark.parametrize(("name", "gates"), [("rnn_tanh", 1), ("gru", 3), ("lstm", 4)])
def test_cells_match_pytorch(device, name, gates):
    weights = [constant(4 * gates, 3), constant(4 * gates, 4), *constant(2, 4 * gates)]

    def step(t, x, hidden, memory):
        state = (hidden, memory) if name == "lstm" else hidden
        return getattr(t, f"{name}_cell")(x, state, *weights)

    agree(device, step, ["b 3", "b 4", "b 4"], SIZES)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_sequence_ends_at_its_length(device, reverse):
    torch.manual_seed(0)
    layer = torch.nn.LSTM(3, 4, bidirectional=True).requires_grad_(False)

    def run(x, lengths):
        weights = Weights(*(admit(w, x.builder) for w in layer.all_weights[reverse]))
        state = pt.zeros(x.shape[1], 4, builder=x.builder)
        return recur(LstmCell(weights), x, (state, state), reverse=reverse, lengths=lengths)

    x, lengths = constant(5, 3, 3), torch.tensor([5, 3, 1])
    outputs, states = layer(pack_padded_sequence(x, lengths))
    expected = pad_packed_sequence(outputs)[0].chunk(2, -1)[reverse]
    actual = pt.jit(run, device=device)(x, lengths)
    assert_same(actual, (expected, [state[int(reverse)] for state in states]))


def test_a_gru_may_reset_before_the_product(device):
    x, hidden, w, r = constant(2, 3), constant(2, 4), constant(12, 3), constant(12, 4)

    def step(x, hidden, w, r):
        cell = GruCell(Weights(w, r), order="zrn", reset_after=False)
        return cell.step(cell.project(x), (hidden,))

    (xz, xr, xn), (rz, rr, rn) = (x @ w.T).chunk(3, 1), r.chunk(3)
    update, reset = torch.sigmoid(xz + hidden @ rz.T), torch.sigmoid(xr + hidden @ rr.T)
    expected = (1 - update) * torch.tanh(xn + (reset * hidden) @ rn.T) + update * hidden
    assert_same(pt.jit(step, device=device)(x, hidden, w, r), expected)


def test_an_empty_sequence_leaves_the_state(device):
    params, state = [constant(4, 3), constant(4, 4)], constant(1, 2, 4)

    def run(x):
        return pt.rnn_tanh(x, state, params, has_biases=False)

    for function in (run, pt.jit(run, device=device)):
        outputs, last = function(torch.zeros(0, 2, 3))
        assert outputs.shape == (0, 2, 4)
        np.testing.assert_array_equal(last, state)


@cases(
    {
        "state": (
            constant(1, 5, 4),
            [constant(12, 3), constant(12, 4)],
            r"state of shape \(2, 4\)",
        ),
        "gates": (constant(1, 2, 4), [constant(16, 3), constant(16, 4)], "hidden weights"),
        "count": (constant(1, 2, 4), [constant(12, 3)], "2 parameters"),
        "extra": (constant(1, 2, 4), [constant(12, 3), constant(12, 4), constant(4, 4)], "2 param"),
    }
)
def test_bad_arguments_are_named(case):
    state, params, message = case
    with pytest.raises(pt.Error, match=message):
        pt.gru(constant(6, 2, 3), state, params, has_biases=False)
