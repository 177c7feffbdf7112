"""ONNX Runtime's interface, so that `import partita.onnx as onnxruntime` moves a script over."""

from partita.frontends.onnx.document import Metadata as ModelMetadata
from partita.onnx.options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
)
from partita.onnx.session import InferenceSession, NodeArg

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
]
