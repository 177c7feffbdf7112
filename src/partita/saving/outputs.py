"""Verifies a description of outputs against its graph.

Outputs are built by NumPy, which checks its own indices, so this is about errors, not memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from partita import limits, sym
from partita.dtypes import INT64
from partita.errors import FormatError
from partita.graph import Builder, Node
from partita.ops.primitives import Narrow, Permute, Reshape
from partita.partition import Balanced, Listed, Partition
from partita.runtime.results import (
    ArrayOutput,
    ContainerOutput,
    CutOutput,
    MappedOutput,
    NumberOutput,
    Output,
)
from partita.sym import Size, say

_MISMATCH = "the outputs do not match the graph's results"


def verify_output(output: Output, builder: Builder, results: Sequence[Node]) -> None:
    """What cannot be proved becomes a check."""
    match output:
        case ArrayOutput():
            _array(output, builder, results)
        case CutOutput():
            _verify_cut(output, builder, results)
        case MappedOutput(count, columns, item):
            _require_few(count, builder)
            for values, shapes in columns:
                _require(max(values, shapes) < len(results) and len(results[values].shape) == 1)
                _require(results[shapes].dtype == INT64 and len(results[shapes].shape) == 2)
                builder.require(sym.le(count, results[shapes].shape[0]), say(_MISMATCH))
            _verify_item(item, [results[shapes].shape[1] for _, shapes in columns])
        case NumberOutput(position):
            _require(position < len(results) and not results[position].shape)
        case ContainerOutput():
            for item in _items(output):
                verify_output(item, builder, results)


def _require(holds: object) -> None:
    if not holds:
        raise FormatError(_MISMATCH)


def _require_few(count: Size, builder: Builder) -> None:
    is_few = sym.all_of(sym.ge(count, 0), sym.le(count, limits.MAX_PIECES))
    builder.require(is_few, say("a list cannot have {} pieces", count))


def _items(container: ContainerOutput) -> Sequence[Output]:
    items, keys = container.items, container.keys
    _require(len(set(keys)) == len(keys) == (len(items) if container.kind == "dict" else 0))
    return items


def _array(output: Any, builder: Builder, results: Sequence[Node]) -> Node:
    _require(isinstance(output, ArrayOutput))
    nodes = builder.parameters if output.source == "inputs" else results
    _require(output.position < len(nodes))
    node: Node = nodes[output.position]
    for view in output.views:
        _require(isinstance(view, Narrow | Permute | Reshape))
        node = builder.emit(view, node)
    return node


def _verify_cut(cut: CutOutput, builder: Builder, results: Sequence[Node]) -> None:
    shape, partition = _array(cut.whole, builder, results).shape, cut.partition
    _require(cut.dim < len(shape))
    if cut.drops_axis:  # Its starts are then indices, which NumPy does not clamp as it does slices.
        if not isinstance(partition, Balanced) or (partition.step, partition.longer) != (1, 0):
            raise FormatError(_MISMATCH)
        builder.require(sym.le(partition.count, shape[cut.dim]), say(_MISMATCH))
    if isinstance(partition, Listed):
        _require(len(partition.starts) == len(partition.lengths))
    elif isinstance(partition, Partition):
        for _, count in partition.runs() or ():
            _require_few(count, builder)
    else:
        starts, lengths = (_array(column, builder, results) for column in partition)
        _require(all(node.dtype == INT64 and len(node.shape) == 1 for node in (starts, lengths)))


def _verify_item(item: Output, ranks: Sequence[Size]) -> None:
    """`ranks` are those of the columns' arrays. Their shapes are data, and each call tests them."""
    match item:
        case ArrayOutput(source, position, views):
            _require(source == "results" and position < len(ranks) and not views)
        case NumberOutput(position):
            _require(position < len(ranks) and ranks[position] == 0)
        case ContainerOutput():
            for inner in _items(item):
                _verify_item(inner, ranks)
        case _:
            _require(not isinstance(item, CutOutput | MappedOutput))
