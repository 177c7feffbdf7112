"""The translators, in files by family. Importing a file adds its operators to the table."""

from partita.frontends.onnx.operators import (  # noqa: F401
    attention,
    control,
    creation,
    cutting,
    detection,
    elementwise,
    images,
    indexing,
    microsoft,
    norms,
    products,
    quantization,
    randomness,
    recurrent,
    reductions,
    sequences,
    shapes,
    signals,
    softmax,
    windows,
)
from partita.frontends.onnx.operators.sizes import on_sizes

__all__ = ["on_sizes"]
