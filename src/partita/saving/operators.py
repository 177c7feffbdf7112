"""The operators of the file format. Names and meanings here never change; new ones may be added.

Sources, reads and control flow are in `writing` and `reading`.
"""

from partita.graph import SizeValue
from partita.ops import primitives
from partita.ops.nn.activations import Softmax
from partita.ops.nn.attention import Attention
from partita.ops.nn.convolution import Convolution
from partita.saving.fields import (
    COUNT,
    DTYPE,
    FLAG,
    FLOAT,
    INT,
    POSITION,
    SHAPE,
    SIZE,
    Records,
    many,
    one_of,
    optional,
)

_COMBINE = one_of("add", "mul", "minimum", "maximum")

OPERATORS = Records(
    "op",
    {
        "argsort": (primitives.Argsort, {"count": SIZE, "descending": FLAG}),
        "attention": (
            Attention,
            {"scale": FLOAT, "diagonal": optional(SIZE), "masked_rows_are_zero": FLAG},
        ),
        "bitcast": (primitives.Bitcast, {"dtype": DTYPE}),
        "cast": (primitives.Cast, {"dtype": DTYPE}),
        "concat": (primitives.Concat, {"dim": COUNT}),
        "convolution": (
            Convolution,
            {"strides": many(INT), "dilations": many(INT), "pads": many(SHAPE), "groups": INT},
        ),
        "elementwise": (primitives.Elementwise, {"function": one_of(*primitives.FUNCTIONS)}),
        "expand": (primitives.Expand, {"shape": SHAPE}),
        "gather": (primitives.Gather, {}),
        "iota": (primitives.Iota, {"length": SIZE}),
        "matmul": (primitives.MatMul, {}),
        "narrow": (primitives.Narrow, {"dim": COUNT, "start": SIZE, "length": SIZE, "step": INT}),
        "permute": (primitives.Permute, {"order": many(COUNT)}),
        "reduce": (primitives.Reduce, {"combine": _COMBINE, "dims": many(COUNT)}),
        "remap": (primitives.Remap, {"shape": SHAPE, "index": many(POSITION)}),
        "reshape": (primitives.Reshape, {"shape": SHAPE}),
        "scan": (primitives.Scan, {"combine": _COMBINE, "dim": COUNT}),
        "scatter": (primitives.Scatter, {"combine": optional(_COMBINE)}),
        "size": (SizeValue, {"size": SIZE}),
        "softmax": (Softmax, {"dim": COUNT}),
    },
)

OPERAND_COUNTS = {"iota": 0, "size": 0} | dict.fromkeys(
    ("bitcast", "cast", "scan"), 1
)  # Other type rules count their operands themselves.
