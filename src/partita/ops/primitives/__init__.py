"""The primitive operators, each with a type rule and a meaning in NumPy."""

from partita.ops.primitives.elementwise import FUNCTIONS, Bitcast, Cast, Elementwise
from partita.ops.primitives.indexed import Gather, Scatter
from partita.ops.primitives.reductions import Argsort, MatMul, Reduce, Scan, identity
from partita.ops.primitives.views import (
    Concat,
    Expand,
    Index,
    Iota,
    Narrow,
    Permute,
    Remap,
    Reshape,
    View,
)

__all__ = [
    "FUNCTIONS",
    "Argsort",
    "Bitcast",
    "Cast",
    "Concat",
    "Elementwise",
    "Expand",
    "Gather",
    "Index",
    "Iota",
    "MatMul",
    "Narrow",
    "Permute",
    "Reduce",
    "Remap",
    "Reshape",
    "Scan",
    "Scatter",
    "View",
    "identity",
]
