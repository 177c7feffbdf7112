"""Recurrent cells, and the layers that run them along a sequence."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from partita.errors import ArgumentError, UnsupportedError
from partita.ops.arguments import as_int, as_number, require_one_dtype, require_rank, require_sizes
from partita.ops.arithmetic import tanh, where
from partita.ops.calling import named
from partita.ops.creation import positions, zeros
from partita.ops.iteration import State, iterate
from partita.ops.nn.activations import relu, sigmoid
from partita.ops.primitives import Narrow
from partita.ops.products import linear
from partita.ops.shapes import flip, joined, transpose, unsqueeze, without_dims
from partita.ops.tensor import Tensor
from partita.sym import Shape, Size

__all__ = [
    "gru",
    "gru_cell",
    "lstm",
    "lstm_cell",
    "rnn_relu",
    "rnn_relu_cell",
    "rnn_tanh",
    "rnn_tanh_cell",
]

Activation = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Weights:
    """Matrices and biases with one block of rows for each gate."""

    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None = None
    hidden_bias: Tensor | None = None


@dataclass(frozen=True)
class Cell:
    """One step of a recurrence. `order` has a letter for each block of its weights' rows."""

    weights: Weights
    order: str = "h"

    @property
    def width(self) -> Size:
        return self.weights.hidden.sizes[0] // len(self.order)

    def state_widths(self) -> Shape:
        return (self.width,)

    def require_fit(self, batch: Size, state: State) -> None:
        weights = self.weights
        require_rank(weights.hidden, 2, 2, "weights")
        rows, widths = len(self.order) * self.width, self.state_widths()
        require_sizes(weights.hidden, (rows, widths[0]), "hidden weights")
        require_sizes(weights.input, (rows, *weights.input.sizes[-1:]), "input weights")
        for bias in (weights.input_bias, weights.hidden_bias):
            if bias is not None:
                require_sizes(bias, (rows,), "a bias")
        if len(state) != len(widths) or not all(isinstance(part, Tensor) for part in state):
            name = weights.hidden.builder.origin.operator
            raise ArgumentError(f"{name} needs a state of {len(widths)} tensors")
        require_one_dtype(weights.hidden, *state)
        for part, width in zip(state, widths, strict=True):
            require_sizes(part, (batch, width), "a state")

    def project(self, x: Tensor) -> Tensor:
        """The input's share of the gates. It needs no state, so all steps' are one product."""
        return linear(x, self.weights.input, self.weights.input_bias)

    def recall(self, hidden: Tensor) -> Tensor:
        """The state's share of the gates."""
        return linear(hidden, self.weights.hidden, self.weights.hidden_bias)

    def gate(self, gates: Tensor, letter: str, dim: int = 1) -> Tensor:
        return gates.apply(Narrow(dim, self.order.index(letter) * self.width, self.width))

    def step(self, projected: Tensor, state: State) -> State:
        raise NotImplementedError


@dataclass(frozen=True)
class SimpleCell(Cell):
    activation: Activation = tanh

    def step(self, projected: Tensor, state: State) -> State:
        return (self.activation(projected + self.recall(state[0])),)


@dataclass(frozen=True)
class GruCell(Cell):
    """Gates r (reset), z (update) and n (new). The reset acts after the product, or before it."""

    order: str = "rzn"
    reset_after: bool = True
    activations: Sequence[Activation] = (sigmoid, tanh)

    def step(self, projected: Tensor, state: State) -> State:
        (hidden,), (squash, activate) = state, self.activations
        recalled = self.recall(hidden) if self.reset_after else None

        def share(letter: str, source: Tensor) -> Tensor:
            if recalled is not None:
                return self.gate(recalled, letter)
            weight, bias = self.weights.hidden, self.weights.hidden_bias
            own_bias = None if bias is None else self.gate(bias, letter, 0)
            return linear(source, self.gate(weight, letter, 0), own_bias)

        reset, update = (squash(self.gate(projected, g) + share(g, hidden)) for g in "rz")
        past = reset * share("n", hidden) if self.reset_after else share("n", reset * hidden)
        new = activate(self.gate(projected, "n") + past)
        return (new + update * (hidden - new),)


@dataclass(frozen=True)
class LstmCell(Cell):
    """Gates i (input), f (forget), g (new) and o (output). Peepholes are for i, f and o."""

    order: str = "ifgo"
    peepholes: Sequence[Tensor] | None = None
    projection: Tensor | None = None
    couple_forget: bool = False
    activations: Sequence[Activation] = (sigmoid, tanh, tanh)

    def state_widths(self) -> Shape:
        return (self.width if self.projection is None else self.projection.sizes[0], self.width)

    def step(self, projected: Tensor, state: State) -> State:
        (hidden, memory), (squash, activate, emit) = state, self.activations
        gates = projected + self.recall(hidden)

        def opening(letter: str, seen: Tensor) -> Tensor:
            gate = self.gate(gates, letter)
            if self.peepholes is not None:
                gate = gate + self.peepholes["ifo".index(letter)] * seen
            return squash(gate)

        admit = opening("i", memory)
        keep = 1 - admit if self.couple_forget else opening("f", memory)
        memory = keep * memory + admit * activate(self.gate(gates, "g"))
        hidden = opening("o", memory) * emit(memory)
        return (hidden if self.projection is None else linear(hidden, self.projection), memory)


def _layer_of(x: Tensor, position: Size) -> Tensor:
    return without_dims(x.apply(Narrow(0, position, 1)), [0])


def recur(
    cell: Cell, x: Tensor, state: State, *, reverse: bool = False, lengths: Tensor | None = None
) -> tuple[Tensor, State]:
    """Runs `cell` along [length, batch, inputs]. Gives each step's output, and the last state.

    Past a sequence's entry in `lengths`, its state stands still and its outputs are zeros.
    """
    require_rank(x, 3, 3)
    length, batch, _ = x.sizes
    cell.require_fit(batch, state := tuple(state))
    if lengths is not None:
        require_sizes(lengths, (batch,), "lengths")
        lengths = unsqueeze(lengths, 1)
    projected = cell.project(x)

    def step(number: Size, before: State) -> State:
        time = length - 1 - number if reverse else number
        after = cell.step(_layer_of(projected, time), before)
        if lengths is None:
            return after
        return tuple(where(lengths > time, *pair) for pair in zip(after, before, strict=True))

    state, outputs = iterate(length, state, step)
    outputs = flip(outputs, 0) if reverse else outputs
    if lengths is not None:
        outputs = where(positions(length, x.builder, trailing=2) < lengths, outputs, 0)
    return outputs, state


def _run_cell(cell: Cell, x: Tensor, state: Any) -> State:
    require_rank(x, 2, 2)
    if state is None:
        widths = cell.state_widths()
        state = [zeros(x.sizes[0], width, dtype=x.dtype, builder=x.builder) for width in widths]
    state = tuple(state) if isinstance(state, tuple | list) else (state,)
    cell.require_fit(x.sizes[0], state)
    return cell.step(cell.project(x), state)


def _cells(
    make: Callable[..., Cell], params: Sequence[Tensor], count: int, has_biases: bool
) -> list[Cell]:
    """PyTorch lists each cell's two matrices, then any biases, then any projection."""
    plain = 4 if has_biases else 2
    is_list = isinstance(params, tuple | list) and all(isinstance(p, Tensor) for p in params)
    most = plain + (make is LstmCell)
    if count < 1 or not is_list or len(params) not in (plain * count, most * count):
        raise ArgumentError(f"{count} recurrent cells need a list of {plain * count} parameters")
    each = len(params) // count
    groups = (params[start : start + each] for start in range(0, len(params), each))
    if each == plain:
        return [make(Weights(*own)) for own in groups]
    return [make(Weights(*own[:plain]), projection=own[plain]) for own in groups]


def _family(name: str, make: Callable[..., Cell]) -> tuple[Callable[..., Any], ...]:
    """The operators for one step and for stacked layers."""

    def one_step(
        x: Tensor,
        hx: Any,
        w_ih: Tensor,
        w_hh: Tensor,
        b_ih: Tensor | None = None,
        b_hh: Tensor | None = None,
    ) -> Tensor | State:
        require_rank(w_hh, 2, 2, "weights")
        state = _run_cell(make(Weights(w_ih, w_hh, b_ih, b_hh)), x, hx)
        return state if len(state) > 1 else state[0]

    def layers(
        x: Tensor,
        hx: Any,
        params: Sequence[Tensor],
        has_biases: bool = True,
        num_layers: int = 1,
        dropout: float = 0.0,
        train: bool = False,
        bidirectional: bool = False,
        batch_first: bool = False,
    ) -> tuple[Tensor, ...]:
        if train and as_number(dropout, x.builder):
            raise UnsupportedError(f"{name} with dropout is for training; pass train=False")
        require_rank(x, 3, 3)
        directions = (False, True) if bidirectional else (False,)
        depth = as_int(num_layers, x.builder)
        cells = _cells(make, params, depth * len(directions), has_biases)
        initial = tuple(hx) if isinstance(hx, tuple | list) else (hx,)
        for part in initial:
            if not isinstance(part, Tensor):
                raise ArgumentError(f"{name} needs tensors for `hx`, not {type(part).__name__}")
            require_sizes(part, (len(cells), *part.sizes[-2:]), "a state")
        x, numbers, finals = transpose(x, 0, 1) if batch_first else x, itertools.count(), []
        for _ in range(depth):
            runs = [
                recur(cells[n], x, tuple(_layer_of(part, n) for part in initial), reverse=reverse)
                for reverse, n in zip(directions, numbers, strict=False)
            ]
            x = joined([outputs for outputs, _ in runs], 2)
            finals += [state for _, state in runs]
        states = (joined([unsqueeze(s, 0) for s in own], 0) for own in zip(*finals, strict=True))
        return transpose(x, 0, 1) if batch_first else x, *states

    return named(f"{name}_cell", one_step), named(name, layers)


rnn_tanh_cell, rnn_tanh = _family("rnn_tanh", SimpleCell)
rnn_relu_cell, rnn_relu = _family("rnn_relu", functools.partial(SimpleCell, activation=relu))
gru_cell, gru = _family("gru", GruCell)
lstm_cell, lstm = _family("lstm", LstmCell)
