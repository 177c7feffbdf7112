"""The ONNX importer takes damaged models without a crash or an error of another kind."""

import onnx.parser
import pytest

import partita as pt
from tests.fuzz import mutations
from tests.fuzz.campaign import Sandbox


@pytest.mark.slow
def test_the_models_run_before_they_are_damaged():
    assert {mutations.outcome(model) for model in mutations.originals()} == {"ran"}


@pytest.mark.slow
def test_a_huge_stride_is_not_walked_while_compiling():
    model = onnx.ModelProto()
    model.CopyFrom(next(m for m in mutations.originals() if m.graph.name == "spread"))
    model.graph.node[0].attribute[0].ints[1] = 2**45
    with Sandbox() as sandbox:
        assert sandbox.run(mutations.outcome, model) == "refused by each call"


def test_a_nameless_input_among_any_number_is_refused():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g (float[n] x) => (float[m] y) { y = Concat<axis = 0>(x, "") }""")
    with pytest.raises(pt.FormatError, match="lacks its input"):
        pt.compile(model)


@pytest.mark.slow
def test_damaged_models_are_refused_or_run_as_on_the_reference():
    counts = mutations.campaign(range(100))
    assert counts["failures"] == 0
    assert counts["ran"] > 10 and counts["refused by compile"] > 10
