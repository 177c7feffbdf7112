"""Verifies a description of outputs against its graph.

Outputs are built by NumPy, which checks its own indices, so this is about errors, not memory.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from partita import limits, sym
from partita.dtypes import INT64
from partita.errors import FormatError
from partita.graph import Builder, Node, map_sizes, sizes_in
from partita.ops.primitives import Narrow, Permute, Reshape
from partita.partition import Listed, Partition
from partita.runtime.results import (
    ArrayOutput,
    ContainerOutput,
    CutOutput,
    MappedOutput,
    NumberOutput,
    Output,
)
from partita.sym import Size, Symbol, say

_MISMATCH = "the outputs do not match the graph's results"


def verify_output(
    output: Output, builder: Builder, results: Sequence[Node], sizes: Mapping[Symbol, Size]
) -> None:
    """`sizes` are the values of the output's symbols. What cannot be proved becomes a check."""
    if not all(size.variables <= sizes.keys() for size in sizes_in(output)):
        raise FormatError("an output uses a symbol that has no value")
    _verify(map_sizes(output, lambda size: sym.substitute(size, sizes)), builder, results)


def _require(holds: object) -> None:
    if not holds:
        raise FormatError(_MISMATCH)


def _verify(output: Output, builder: Builder, results: Sequence[Node]) -> None:
    match output:
        case ArrayOutput():
            _array(output, builder, results)
        case CutOutput():
            _verify_cut(output, builder, results)
        case MappedOutput(count, columns, item):
            builder.require(sym.le(count, limits.MAX_PIECES), say("too many pieces: {}", count))
            for values, shapes in columns:
                _require(max(values, shapes) < len(results) and len(results[values].shape) == 1)
                _require(results[shapes].dtype == INT64 and len(results[shapes].shape) == 2)
                builder.require(sym.le(count, results[shapes].shape[0]), say(_MISMATCH))
            _verify_item(item, len(columns))
        case NumberOutput(position):
            _require(position < len(results) and not results[position].shape)
        case ContainerOutput(kind, items, keys):
            _require(kind != "dict" or len(set(keys)) == len(items) == len(keys))
            for item in items:
                _verify(item, builder, results)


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
    _require(cut.dim < len(_array(cut.whole, builder, results).shape))
    if isinstance(partition := cut.partition, Listed):
        _require(len(partition.starts) == len(partition.lengths))
    elif isinstance(partition, Partition):
        for _, count in partition.runs() or ():
            builder.require(sym.le(count, limits.MAX_PIECES), say("too many pieces: {}", count))
    else:
        starts, lengths = (_array(column, builder, results) for column in partition)
        _require(all(node.dtype == INT64 and len(node.shape) == 1 for node in (starts, lengths)))


def _verify_item(item: Output, columns: int) -> None:
    """The shapes of a mapped item's arrays are data, so there are only their positions to check."""
    match item:
        case ArrayOutput(source, position, views):
            _require(source == "results" and position < columns and not views)
        case NumberOutput(position):
            _require(position < columns)
        case CutOutput(whole):
            _verify_item(whole, columns)
        case ContainerOutput(kind, items, keys):
            _require(kind != "dict" or len(set(keys)) == len(items) == len(keys))
            for inner in items:
                _verify_item(inner, columns)
