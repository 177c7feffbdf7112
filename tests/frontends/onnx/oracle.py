"""Small models written in ONNX's text syntax, and ONNX Runtime as their oracle."""

import numpy as np
import onnx.parser
import onnxruntime

from partita.onnx import InferenceSession


def parse(text, opset=18):
    opsets = f'"": {opset}, "com.microsoft": 1, "local": 1'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> {text}")


def floats(*shape):
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape, np.float32)


def ints(values, dtype=np.int64):
    return np.array(values, dtype)


def assert_same(actual, expected, tolerance=1e-5):
    if isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for own, other in zip(actual, expected, strict=True):
            assert_same(own, other, tolerance)
    else:
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)


class Pair:
    """One model in both runtimes."""

    def __init__(self, model, device, opset=18):
        model = parse(model, opset) if isinstance(model, str) else model
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        self.oracle = onnxruntime.InferenceSession(model.SerializeToString(), options)
        self.session = InferenceSession(model, device=device)
        self.model = self.session.model

    def agree(self, *arrays, tolerance=1e-5):
        names = [value.name for value in self.oracle.get_inputs()]
        feed = dict(zip(names, arrays, strict=True))
        assert_same(self.session.run(None, feed), self.oracle.run(None, feed), tolerance)

    @property
    def compilations(self):
        return len(self.model.compilations)
