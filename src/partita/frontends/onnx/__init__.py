"""ONNX models as graphs."""

from partita.frontends.onnx.source import OnnxSource, source

__all__ = ["OnnxSource", "source"]
