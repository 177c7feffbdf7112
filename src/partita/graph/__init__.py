"""The tensor IR, with its builder, printer and rewrite driver."""

from partita.graph.builder import Builder
from partita.graph.control import Iteration, Part, branch, loop
from partita.graph.ir import (
    Check,
    CheckFailed,
    Graph,
    Node,
    Op,
    Origin,
    TensorType,
    map_sizes,
    sizes_in,
)
from partita.graph.prune import prune
from partita.graph.rewrite import Rule, inline, rewrite
from partita.graph.structure import Branch, Constant, Join, Loop, Parameter, Read, Result, SizeValue

__all__ = [
    "Branch",
    "Builder",
    "Check",
    "CheckFailed",
    "Constant",
    "Graph",
    "Iteration",
    "Join",
    "Loop",
    "Node",
    "Op",
    "Origin",
    "Parameter",
    "Part",
    "Read",
    "Result",
    "Rule",
    "SizeValue",
    "TensorType",
    "branch",
    "inline",
    "loop",
    "map_sizes",
    "prune",
    "rewrite",
    "sizes_in",
]
