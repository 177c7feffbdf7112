"""Verifies that a description of outputs refers only to what its graph has.

Outputs are built by NumPy, which checks its own indices, so this is about errors, not memory.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from partita.errors import FormatError
from partita.graph import Node, sizes_in
from partita.ops.primitives import Narrow, Permute, Reshape
from partita.partition import Partition
from partita.runtime.results import (
    ArrayOutput,
    ContainerOutput,
    CutOutput,
    MappedOutput,
    NumberOutput,
    Output,
)
from partita.sym import Symbol


def verify_output(
    output: Output, inputs: Sequence[Node], results: Sequence[Node], symbols: Collection[Symbol]
) -> None:
    if not all(size.variables <= set(symbols) for size in sizes_in(output)):
        raise FormatError("an output uses a symbol that has no value")
    if not _fits(output, {"inputs": len(inputs), "results": len(results)}):
        raise FormatError("the outputs do not match the graph's results")


def _fits(output: Output, counts: dict[str, int]) -> bool:
    match output:
        case ArrayOutput(source, position, views):
            are_views = all(isinstance(view, Narrow | Permute | Reshape) for view in views)
            return are_views and position < counts[source]
        case CutOutput(whole, _, partition):
            arrays = [whole, *(() if isinstance(partition, Partition) else partition)]
            are_arrays = all(isinstance(x, ArrayOutput) and _fits(x, counts) for x in arrays)
            return are_arrays and len(arrays) in (1, 3)
        case MappedOutput(_, columns, item):
            are_there = all(len(pair) == 2 and max(pair) < counts["results"] for pair in columns)
            return are_there and _fits(item, {**counts, "results": len(columns)})
        case NumberOutput(position):
            return position < counts["results"]
        case ContainerOutput(kind, items, keys):
            has_keys = kind != "dict" or len(set(keys)) == len(items) == len(keys)
            return has_keys and all(_fits(item, counts) for item in items)
    return True
