"""Small graphs, built with the builder alone."""

import numpy as np

from partita.backends.reference import Interpreter
from partita.dtypes import FLOAT32
from partita.graph import Builder, Node, TensorType
from partita.ops.primitives import Elementwise


def start(**options):
    """A builder with the inputs x[n] and y[m]."""
    builder = Builder(**options)
    n, m = builder.symbol("n"), builder.symbol("m")
    x, y = (builder.parameter(s.name, TensorType((s,), FLOAT32)) for s in (n, m))
    return builder, x, y, n, m


def apply(builder, function, *operands):
    return builder.emit(Elementwise(function), *operands)


def run(graph, n, m):
    inputs = [np.arange(length, dtype=FLOAT32) for length in (n, m)]
    return [result.tolist() for result in Interpreter(graph, inputs).run(graph)]


def outline(graph):
    return [step.op.name if isinstance(step, Node) else "check" for step in graph.steps]
