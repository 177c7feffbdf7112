"""A program whose every output is a result of its graph, for callers that have only arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from partita import sym, trees
from partita.dtypes import BOOL
from partita.errors import UnsupportedError
from partita.graph import Builder, Node, Origin, Replay, SizeValue, map_sizes, prune
from partita.ops.primitives import Cast, Narrow, Reshape
from partita.partition import Partition
from partita.runtime.program import Program
from partita.runtime.results import (
    ArrayOutput,
    ContainerOutput,
    CutOutput,
    FixedOutput,
    NumberOutput,
    Outcome,
    Output,
    SizeOutput,
)


def flattened(program: Program) -> Program:
    """The results are the outputs in order, then the writes. A number becomes a rank-0 array."""
    flat = _Flattener(program)
    output = flat.output(program.output)
    writes = tuple((place, flat.result(flat.given[n]).position) for place, n in program.writes)
    return Program(prune(flat.builder.finish(flat.results)), output, (), writes, program.calls)


def output_names(program: Program) -> list[str]:
    """Of a flattened program: the source's names, or else how Python would reach each output."""
    results: Any = program.graph.results
    built = program.output.build(Outcome((), results, {}, lambda node: node))
    pairs = zip(trees.paths(built, "output"), trees.leaves(built), strict=True)
    paths = [path for path, leaf in pairs if isinstance(leaf, Node)]
    own = program.calls.output_names
    return list(own) if len(own) == len(paths) else paths


class _Flattener:
    def __init__(self, program: Program) -> None:
        graph, self.builder = program.graph, Builder(share=True)
        replay = Replay(self.builder)
        self.given = replay.run(graph, replay.parameters(graph))
        self.builder.origin = Origin("output")
        self._sizes = dict(zip(program.symbols, replay.sizes(graph.sizes), strict=True))
        self.results: list[Node] = []

    def result(self, node: Node) -> ArrayOutput:
        self.results.append(node)
        return ArrayOutput("results", len(self.results) - 1)

    def _known(self, value: Any) -> Any:
        return _substituted(value, self._sizes)

    def _array(self, output: ArrayOutput) -> Node:
        nodes = self.builder.parameters if output.source == "inputs" else self.given
        node = nodes[output.position]
        for view in output.views:
            node = self.builder.emit(self._known(view), node)
        return node

    def output(self, output: Output) -> Output:
        match output:
            case ArrayOutput():
                return self.result(self._array(output))
            case NumberOutput(position):
                return self.result(self.given[position])
            case SizeOutput(bool() | sym.Predicate() as value) | FixedOutput(bool() as value):
                flag = self.builder.emit(SizeValue(sym.select(self._known(value), 1, 0)))
                return self.result(self.builder.emit(Cast(BOOL), flag))
            case SizeOutput(size) | FixedOutput(int() as size):
                return self.result(self.builder.emit(SizeValue(self._known(size))))
            case FixedOutput(float() as number):
                return self.result(self.builder.constant(np.array(number)))
            case FixedOutput():
                return output
            case ContainerOutput():
                return replace(output, items=tuple(map(self.output, output.items)), make=None)
            case CutOutput(partition=Partition(count=int())):
                return ContainerOutput("list", tuple(map(self.result, self._pieces(output))))
        raise UnsupportedError(
            "it returns a list whose length or pieces differ from call to call; "
            "unpack the pieces, as in `a, b = ...`, or join them with cat"
        )

    def _pieces(self, cut: CutOutput) -> Iterator[Node]:
        partition, whole = self._known(cut.partition), self._array(cut.whole)
        for start, length in partition.pieces(partition.count):
            piece = self.builder.emit(Narrow(cut.dim, start, length), whole)
            if cut.drops_axis:
                shape = whole.shape
                piece = self.builder.emit(
                    Reshape((*shape[: cut.dim], *shape[cut.dim + 1 :])), piece
                )
            yield piece


def _substituted(value: Any, sizes: Mapping[Any, sym.Size]) -> Any:
    return map_sizes(value, lambda size: sym.substitute(size, sizes))
