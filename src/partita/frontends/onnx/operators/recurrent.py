"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from partita import ops
from partita.frontends.onnx.node import Node, translates
from partita.ops.arguments import require_rank, require_sizes
from partita.ops.cutting.joins import stack
from partita.ops.indexing import checked_index
from partita.ops.nn.recurrent import Activation, Cell, GruCell, LstmCell, SimpleCell, Weights, recur
from partita.ops.tensor import Tensor

# Each function, with the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    "relu": (ops.relu, ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (ops.sigmoid, ()),
    "softsign": (ops.softsign, ()),
    "softplus": (ops.softplus, ()),
    "leakyrelu": (ops.leaky_relu, (0.01,)),
    "elu": (ops.elu, (1.0,)),
    "thresholdedrelu": (lambda x, alpha: ops.where(x > alpha, x, 0), (1.0,)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: alpha * ops.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: ops.clamp(alpha * x + beta, 0, 1), (0.2, 0.5)),
}
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activations(node: Node, directions: int) -> Iterator[Activation]:
    """Those of each direction in turn. The clip applies to gates, not to an LSTM's memory."""
    usual = _USUAL[node.definition.operator]
    given = [iter(node.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    for position, name in enumerate(node.get("activations") or usual * directions):
        if name.lower() not in _ACTIVATIONS:
            node.refuse(f"with the activation {name!r}")
        function, defaults = _ACTIVATIONS[name.lower()]
        factors = [next(own, default) for own, default in zip(given, defaults, strict=False)]
        yield _bound(function, factors, node.get("clip") if position % len(usual) < 2 else None)


def _bound(function: Callable[..., Tensor], factors: list[float], clip: float | None) -> Activation:
    return lambda x: function(x if clip is None else ops.clamp(x, -clip, clip), *factors)


def _cell(node: Node, direction: int, activations: list[Activation]) -> Cell:
    def own(name: str, parts: int) -> Any:
        whole = node.tensor(name)
        return (
            None
            if whole is None
            else [ops.unflatten(whole[direction], 0, (parts, -1))[n] for n in range(parts)]
        )

    weights = Weights(*own("W", 1), *own("R", 1), *(own("B", 2) or ()))
    if node.definition.operator == "RNN":
        return SimpleCell(weights, activation=activations[0])
    if node.definition.operator == "GRU":
        return GruCell(weights, "zrn", bool(node["linear_before_reset"]), activations)
    peepholes = own("P", 3)  # ONNX orders them i, o, f.
    return LstmCell(
        weights,
        "iofg",
        peepholes and [peepholes[n] for n in (0, 2, 1)],
        couple_forget=bool(node["input_forget"]),
        activations=activations,
    )


@translates(*_USUAL)
def _recurrent(node: Node, x: Tensor, _: Tensor, hidden_weights: Tensor) -> tuple[Tensor, ...]:
    directions = _DIRECTIONS[node.choice("direction", _DIRECTIONS)]
    is_batch_first, each = node.get("layout"), len(_USUAL[node.definition.operator])
    require_rank(x, 3, 3)
    require_sizes(hidden_weights, (len(directions), *hidden_weights.sizes[-2:]), "weights")

    def swapped(tensor: Tensor) -> Tensor:
        return ops.transpose(tensor, 0, 1) if is_batch_first else tensor

    x, lengths = swapped(x), node.tensor("sequence_lens")
    if lengths is not None:
        lengths = checked_index(lengths, x.sizes[0] + 1, from_end=False)
    zeros = ops.zeros(x.sizes[1], hidden_weights.sizes[2], dtype=x.dtype, builder=x.builder)
    names = ["initial_h", "initial_c"] if node.definition.operator == "LSTM" else ["initial_h"]
    activations, runs = list(_activations(node, len(directions))), []
    for n, reverse in enumerate(directions):
        cell = _cell(node, n, activations[n * each : (n + 1) * each])
        first = tuple(zeros if s is None else swapped(s)[n] for s in map(node.tensor, names))
        outputs, last = recur(cell, x, first, reverse=reverse, lengths=lengths)
        runs.append((outputs, *last))
    steps, *states = (stack(list(parts)) for parts in zip(*runs, strict=True))
    return ops.permute(steps, (2, 1, 0, 3) if is_batch_first else (1, 0, 2, 3)), *map(
        swapped, states
    )
