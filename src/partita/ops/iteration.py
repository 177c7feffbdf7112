"""Running a body many times, on tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from partita.graph import Iteration, Node, Part, loop
from partita.ops.primitives import Reshape
from partita.ops.promotion import expanded
from partita.ops.shapes import joined
from partita.ops.tensor import Tensor
from partita.sym import Size

State = tuple[Tensor, ...]


def iterate(
    count: Size, state: State, step: Callable[[Size, State], State]
) -> tuple[State, Tensor]:
    """The state after `count` steps, and its first tensor after each step, stacked.

    `step` takes the number of the step and the state. In a trace it is called once.
    """
    builder, sizes = state[0].builder, state[0].sizes

    def layer(state: State) -> Tensor:
        return state[0].apply(Reshape((1, *sizes)))

    if isinstance(count, int) and (builder.is_eager or count <= 1):
        layers = []
        for number in range(count):
            state = step(number, state)
            layers.append(layer(state))
        return state, joined(layers or [expanded(layer(state), (0, *sizes))], 0)

    def body(number: Size, carried: Sequence[Node]) -> Iteration:
        after = step(number, tuple(Tensor(node, builder) for node in carried))
        return Iteration([t.node for t in after], [Part(layer(after).node, 0, (count, *sizes))])

    *last, stacked = (
        Tensor(node, builder) for node in loop(builder, count, [t.node for t in state], body)
    )
    return tuple(last), stacked
