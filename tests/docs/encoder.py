"""The `encoder.onnx` of the docs' examples: embeddings, one gated layer, and a mask."""

import numpy as np
import onnx

from tests.frontends.onnx.oracle import floats, parse

TEXT = """
encoder (int64[batch, seq] input_ids, int64[batch, seq] attention_mask)
    => (float[batch, seq, 32] states) <int64[1] last = {2}> {
    [embed] embedded = Gather(table, input_ids)
    [project] projected = MatMul(embedded, weight)
    [halve] gate, up = Split<axis=2, num_outputs=2>(projected)
    [squash] opened = Sigmoid(gate)
    [gate] gated = Mul(opened, up)
    flags = Cast<to=1>(attention_mask)
    column = Unsqueeze(flags, last)
    [mask] states = Mul(gated, column)
}"""


def write_encoder(path, scale=1):
    model = parse(TEXT)
    weights = {"table": floats(30522, 32), "weight": floats(32, 64) * np.float32(scale / 6)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    onnx.save(model, path)
    return path
