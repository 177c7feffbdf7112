import pytest

from tests.saving.fuzz import campaign


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 900), marks=pytest.mark.slow)])
def test_a_mutated_file_is_refused_or_runs_safely(seeds):
    counts, failures = campaign(seeds)
    assert not failures
    assert min(counts["refused"], counts["ran"]) > len(seeds) / 10


def test_the_mutants_that_once_failed_pass():
    """Two reduce one axis twice, and two have a position beyond 64 bits."""
    counts, failures = campaign([32518, 32647, 40650, 42343])
    assert (counts.total(), failures) == (4, {})
