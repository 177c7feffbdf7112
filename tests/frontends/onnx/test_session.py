"""`InferenceSession` and the `onnx.backend` interface."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import partita as pt
import partita.onnx
from partita.onnx import InferenceSession, SessionOptions, backend
from tests.frontends.onnx.oracle import assert_same, floats, ints, parse

MODEL = parse(
    """g (float[batch, 3] x, int64[?] rows, float[1] gain) => (float[?, 3] picked, float total)
    <float[1] gain = {2}> {
        scaled = Mul(x, gain)
        picked = Gather(scaled, rows)
        total = ReduceSum<keepdims = 0>(x)
    }"""
)
helper.set_model_props(MODEL, {"author": "nobody"})
X = floats(4, 3)


@pytest.fixture(scope="module")
def session(device):
    return InferenceSession(MODEL, device=device)


def script(runtime, **options):
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
    providers = ["CPUExecutionProvider"]
    session = runtime.InferenceSession(MODEL.SerializeToString(), settings, providers, **options)
    values = session.get_inputs() + session.get_outputs() + session.get_overridable_initializers()
    facts = [(value.name, value.type, value.shape) for value in values]
    feed = {"rows": ints([3, -4]), "x": X}
    return [facts, session.get_modelmeta().custom_metadata_map, session.get_providers()], [
        session.run(None, feed),
        session.run(["total", "picked", "total"], feed),
        session.run([], {**feed, "rows": [0, 1]}),
        session.run(["picked"], {**feed, "gain": np.float32([5])}),
        session.run(None, feed),
    ]


def test_a_script_for_onnx_runtime_moves_by_its_import(device):
    facts, results = script(partita.onnx, device=device)
    expected_facts, expected = script(onnxruntime)
    assert facts == expected_facts
    assert_same(results, expected)


def test_the_options_set_threads_and_fix_axes(device):
    options = SessionOptions()
    options.intra_op_num_threads = 1
    options.add_free_dimension_override_by_name("batch", 4)
    session = InferenceSession(MODEL, options, device=device)
    assert (session.model.options.threads, session.get_inputs()[0].shape) == (1, [4, 3])


def test_the_cpu_stands_in_for_another_provider_with_a_warning():
    with pytest.warns(UserWarning, match="TensorrtExecutionProvider"):
        InferenceSession(MODEL, providers=[("TensorrtExecutionProvider", {})], device="reference")


@pytest.mark.parametrize(
    ("outputs", "feed", "error", "message"),
    [
        (["nope"], {"x": X, "rows": ints([0])}, pt.ArgumentError, "no output 'nope'"),
        ("total", {"x": X, "rows": ints([0])}, pt.ArgumentError, "a list of names"),
        (None, {"x": X}, pt.ArgumentError, "no 'rows'"),
        (None, {"x": X, "row": ints([0])}, pt.ArgumentError, "got 'row'"),
        (None, [X], pt.ArgumentError, "map names to arrays"),
        (None, {"x": X.astype("float64"), "rows": ints([0])}, pt.DTypeError, '"x".*float32'),
        (None, {"x": X[0], "rows": ints([0])}, pt.ShapeError, '"x".*rank 1'),
        (None, {"x": X.T, "rows": ints([0])}, pt.ShapeError, r'"x".*\(3, 4\)'),
        (None, {"x": X, "rows": [0.5]}, pt.DTypeError, '"rows"'),
        (None, {"x": X, "rows": ints([4])}, pt.BoundsError, "Gather got the index 4.*length 4"),
    ],
)
def test_a_bad_call_is_named_and_the_next_one_works(session, outputs, feed, error, message):
    with pytest.raises(error, match=message):
        session.run(outputs, feed)
    assert_same(session.run(["picked"], {"x": X, "rows": ints([1])}), [X[1:2] * 2])


def test_the_backend_takes_inputs_in_order_or_by_name(device):
    prepared = backend.prepare(MODEL, device)
    assert_same(prepared.run([X, ints([2])])["picked"], X[2:3] * 2)
    assert_same(prepared.run({"rows": ints([0]), "x": X})[0], X[:1] * 2)


def test_the_backend_runs_a_single_node(device):
    node = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert_same(backend.run_node(node, [X, np.float32(0)], device), [np.minimum(X, 0)])


def test_the_backend_says_what_it_supports():
    assert backend.is_compatible(MODEL)
    assert not backend.is_compatible(parse("g (float[2, 2] x) => (float y) { y = Det(x) }"))
    assert backend.supports_device("CPU")
