"""Random programs agree with PyTorch, and touch no memory but their own."""

from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from unittest import mock

import pytest

from partita.backends.cpu import elements
from partita.backends.cpu.values import Pointer
from tests.fuzz import trial as trials
from tests.fuzz.campaign import Sandbox, campaign
from tests.fuzz.generator import generate
from tests.fuzz.program import parse
from tests.fuzz.shrinking import shrunk

FOUND = Path(__file__).with_name("found.txt").read_text().strip().split("\n\n")
SMALL = parse("""
input x1: a 3 float32
v2 = x1.flip(0)
v3 ~= m.sub(v2, x1).sum(0)
v4 = m.cat([v3, v3], 0)
return v4
at a=0
at a=21
""")


@pytest.mark.slow
def test_the_programs_that_once_failed_pass():
    counts = campaign(FOUND)
    assert counts["failures"] == 0
    assert counts["calls without a verdict"] == 0


@pytest.mark.slow
def test_a_seeded_minute_of_programs_passes():
    counts = campaign(range(240))
    assert counts["failures"] == 0
    assert counts["calls with equal results"] > 800
    assert counts["calls refused"] > 30
    assert counts["programs via onnx"] and counts["programs via pytorch"]


def test_a_seed_gives_one_program_which_survives_as_text():
    for seed in range(10):
        assert parse(str(generate(seed))) == generate(seed)


def _with_wrong_subtraction(program):
    with mock.patch.dict(elements._FUNCTIONS, sub=lambda x, y: x - y * 1.001):
        return trials.trial(program)[0]


def _with_masks_ignored(program):
    load = Pointer.load
    with mock.patch.object(Pointer, "load", lambda self, lanes=1, mask=None: load(self, lanes)):
        return trials.trial(program)[0]


@pytest.mark.slow
def test_a_planted_wrong_answer_is_found_and_shrunk():
    with Sandbox() as sandbox:
        fault = sandbox.run(_with_wrong_subtraction, SMALL)
        small = shrunk(SMALL, lambda program: sandbox.run(_with_wrong_subtraction, program))
    assert fault.kind == "cpu gives a wrong answer"
    assert (list(small.steps), small.calls) == (["v3"], ({"a": 1},))


@pytest.mark.slow
def test_a_planted_read_past_the_end_stops_the_process():
    with Sandbox() as sandbox, pytest.raises(BrokenProcessPool):
        sandbox.run(_with_masks_ignored, SMALL)
