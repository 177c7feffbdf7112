"""The node tests of the installed onnx package. Each passes, or is refused by name."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import partita as pt
from partita.onnx import backend

pytestmark = pytest.mark.slow

SHARDS = 16
LEAST_PASSES = 1850  # Each shard must reach its share of these.


@pytest.fixture(scope="session")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(collect_testcases(None), key=lambda case: case.name)


def as_arrays(value):
    if isinstance(value, list | tuple):
        return [as_arrays(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def assert_matches(actual, expected, case):
    """By the tolerances of onnx's own runner, which allows bfloat16 two units in the last place."""
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for own, other in zip(actual, expected, strict=True):
            assert_matches(own, other, case)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    rtol = case.rtol
    if expected.dtype.name == "bfloat16":
        actual, expected, rtol = actual.astype("float32"), expected.astype("float32"), 2**-6
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=case.atol)


def passes(case, device):
    try:
        prepared = backend.prepare(case.model, device)
        runs = [(prepared.run(as_arrays(given)), wanted) for given, wanted in case.data_sets]
    except pt.UnsupportedError as error:
        assert any(node.op_type in str(error) for node in case.model.graph.node), str(error)
        return False
    if "bernoulli" in case.name:  # These expect one draw of NumPy's generator.
        ((outputs, (wanted,)),) = runs
        assert (outputs[0].dtype, outputs[0].shape) == (wanted.dtype, wanted.shape)
        assert np.isin(outputs[0], [0, 1]).all()
        return False
    for outputs, wanted in runs:
        assert_matches(outputs, as_arrays(wanted), case)
    return True


@pytest.mark.parametrize("shard", range(SHARDS))
def test_each_case_passes_or_is_refused_by_name(cases, shard, device):
    own, passed, failures = cases[shard::SHARDS], 0, []
    for case in own:
        try:
            passed += passes(case, device)
        except Exception as error:
            failures.append(f"{case.name}: {type(error).__name__}: {error}")
    assert not failures, "\n\n".join(failures)
    assert passed >= LEAST_PASSES * len(own) / len(cases)
