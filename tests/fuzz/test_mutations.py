"""The ONNX importer takes damaged models without a crash or an error of another kind."""

import pytest

from tests.fuzz import mutations


@pytest.mark.slow
def test_the_models_run_before_they_are_damaged():
    assert {mutations.outcome(model) for model in mutations.originals()} == {"ran"}


@pytest.mark.slow
def test_damaged_models_are_refused_or_run_as_on_the_reference():
    counts = mutations.campaign(range(100))
    assert counts["failures"] == 0
    assert counts["ran"] > 10 and counts["refused by compile"] > 10
