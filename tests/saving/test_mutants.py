import pytest

from tests.saving.fuzz import campaign


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 900), marks=pytest.mark.slow)])
def test_a_mutated_file_is_refused_or_runs_safely(seeds):
    counts, failures = campaign(seeds)
    assert not failures
    assert min(counts["refused"], counts["ran"]) > len(seeds) / 10
