"""The tensor IR, with its builder, printer and rewrite driver."""

from partita.graph.builder import Builder, Rule, Rules
from partita.graph.control import Iteration, Part, branch, loop
from partita.graph.ir import (
    Check,
    CheckFailed,
    Graph,
    Node,
    Op,
    Origin,
    TensorType,
    chain_to,
    map_sizes,
    sizes_in,
)
from partita.graph.prune import prune
from partita.graph.rewrite import Edits, Replay, inline, rewrite
from partita.graph.structure import (
    Branch,
    Constant,
    Join,
    Loop,
    Parameter,
    Read,
    Result,
    SizeValue,
    varying_sizes,
)

__all__ = [
    "Branch",
    "Builder",
    "Check",
    "CheckFailed",
    "Constant",
    "Edits",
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
    "Replay",
    "Result",
    "Rule",
    "Rules",
    "SizeValue",
    "TensorType",
    "branch",
    "chain_to",
    "inline",
    "loop",
    "map_sizes",
    "prune",
    "rewrite",
    "sizes_in",
    "varying_sizes",
]
