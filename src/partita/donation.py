"""Donated inputs that the program only extends, such as a decoder's cache, grow in place.

The result is the start of a larger array, its room. When that result comes back as the input, the
new part is written right after it. Each result can be extended only once, so a second continuation
of one prefix gets a copy, and no earlier result ever changes.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakValueDictionary

import numpy as np

from partita import sym
from partita.backends import Executable
from partita.dtypes import Array
from partita.errors import ArgumentError
from partita.graph import Builder, Check, CheckFailed, Graph, Node, Replay, TensorType, prune
from partita.lower.overwriting import Overwrite
from partita.ops.primitives import Concat, Narrow
from partita.ops.primitives.views import replaced
from partita.runtime.inputs import bind_symbols
from partita.sym.expr import Compare

if TYPE_CHECKING:
    from partita.lower.plan import Kernel, Plan

_LEAST_SPARE = 64
_NO_ROOM = sym.say("a donated input has no room to grow")

_rooms: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()
"""By where a result lies that nobody has extended yet."""


@dataclass(frozen=True)
class _Growth:
    """The graph's result at `result` is its input at `input`, extended along `dim`."""

    input: int
    result: int
    dim: int

    def start(self, room: Array, length: int) -> Array:
        return room[(slice(None),) * self.dim + (slice(length),)]

    def room_for(self, array: Array, capacity: int) -> Array:
        shape: Any = replaced(array.shape, self.dim, capacity)
        room = np.empty(shape, array.dtype)
        self.start(room, array.shape[self.dim])[...] = array
        return room

    def place(self, array: Array) -> Hashable:
        return array.ctypes.data, array.shape, array.strides, array.dtype, self.dim


def _growths(graph: Graph, names: Sequence[str]) -> list[_Growth]:
    """A name also stands for everything nested in the argument that has it."""
    inputs = [parameter.origin.place for parameter in graph.parameters]
    donated: dict[Node, int] = {}
    for name in names:
        own = [
            n
            for n, full in enumerate(inputs)
            if full.startswith((f"{name}[", f"{name}.")) or full == name
        ]
        if not own:
            raise ArgumentError(
                f"cannot donate {name!r}: the inputs are {', '.join(map(repr, inputs))}"
            )
        donated.update({graph.parameters[n]: n for n in own})
    return [
        _Growth(donated.pop(node.operands[0]), position, node.op.dim)
        for position, node in enumerate(graph.results)
        if isinstance(node.op, Concat)
        and node.operands[0] in donated
        and graph.results.count(node) == 1
    ]


def _growing(graph: Graph, growths: Sequence[_Growth]) -> Graph:
    """`graph` with an empty array in place of each growing input, and then its room.

    The empty array gives the input's sizes. All rooms have one capacity. The results' lengths
    follow the graph's own sizes.
    """
    builder = Builder(share=True)
    replay, stubs = Replay(builder), {growth.input for growth in growths}
    types = replay.input_types(graph)
    arguments = [
        builder.parameter(
            node.origin.place, TensorType((*t.shape, 0), t.dtype) if n in stubs else t
        )
        for n, (node, t) in enumerate(zip(graph.parameters, types, strict=True))
    ]
    rooms, capacity = {}, builder.symbol("capacity")
    for growth in growths:
        type, name = types[growth.input], f"room for {graph.parameters[growth.input].origin.place}"
        shape = replaced(type.shape, growth.dim, capacity)
        room = rooms[graph.results[growth.result]] = builder.parameter(
            name, TensorType(shape, type.dtype)
        )
        arguments[growth.input] = builder.emit(Narrow(growth.dim, 0, type.shape[growth.dim]), room)
    replay.run(Graph(graph.parameters, (), ()), arguments)
    written = {}
    for step in graph.steps:
        replay.run(Graph((), (step,), ()))
        if isinstance(step, Node) and step in rooms and isinstance(step.op, Concat):
            room, whole, dim = rooms[step], replay.nodes[step], step.op.dim
            builder.check(Check(sym.le(whole.shape[dim], room.shape[dim]), _NO_ROOM, step.origin))
            with builder.at(step.origin):
                written[step] = builder.emit(Overwrite(), room, whole)
    results = [written.get(node) or replay.nodes[node] for node in graph.results]
    lengths = (graph.results[growth.result].shape[growth.dim] for growth in growths)
    return prune(builder.finish(results, replay.sizes((*graph.sizes, *lengths))))


def build(graph: Graph, names: Sequence[str], compile: Callable[[Graph], Executable]) -> Executable:
    growths = _growths(graph, names)
    return (
        _Growing(graph, growths, compile(_growing(graph, growths))) if growths else compile(graph)
    )


class _Growing:
    def __init__(self, graph: Graph, growths: Sequence[_Growth], inner: Executable) -> None:
        self._graph, self._growths, self._inner = graph, growths, inner

    @property
    def plan(self) -> Plan | None:
        return self._inner.plan

    def shortcut(self) -> None:
        return None

    def listings(self) -> dict[str, str]:
        return self._inner.listings()

    def kernel_seconds(self, inputs: Sequence[Array]) -> dict[Kernel, float]:
        return self._in_rooms(self._inner.kernel_seconds, inputs)[0]  # type: ignore[no-any-return]

    def run(self, inputs: Sequence[Array]) -> tuple[Sequence[Array], Sequence[int]]:
        (results, sizes), rooms = self._in_rooms(self._inner.run, inputs)
        results, own = list(results), len(self._graph.sizes)
        for growth, room, length in zip(self._growths, rooms, sizes[own:], strict=True):
            results[growth.result] = grown = growth.start(room, length)
            _rooms[growth.place(grown)] = room
        return results, sizes[:own]

    def _in_rooms(
        self, run: Callable[[Sequence[Array]], Any], inputs: Sequence[Array]
    ) -> tuple[Any, list[Array]]:
        growths, given = self._growths, list(inputs)
        arrays = [inputs[growth.input] for growth in growths]
        pairs = list(zip(growths, arrays, strict=True))
        rooms: list[Any] = [_rooms.pop(growth.place(array), None) for growth, array in pairs]

        def moved(length: int) -> list[Array]:
            capacity = length + max(length // 2, _LEAST_SPARE)
            return [growth.room_for(array, capacity) for growth, array in pairs]

        capacities = {r is not None and r.shape[g.dim] for g, r in zip(growths, rooms, strict=True)}
        if len(capacities) > 1 or not capacities.pop():
            bind_symbols(self._graph, inputs)  # So that errors speak of what was given.
            rooms = moved(max(array.shape[growth.dim] for growth, array in pairs))
        for growth, array in pairs:
            given[growth.input] = np.empty((*array.shape, 0), array.dtype)
        while True:
            try:
                return run([*given, *rooms]), rooms
            except CheckFailed as failure:
                if failure.check.message != _NO_ROOM:
                    raise
                spare = cast(Compare, failure.check.condition).value
                rooms = moved(rooms[0].shape[growths[0].dim] - sym.evaluate(spare, failure.values))
