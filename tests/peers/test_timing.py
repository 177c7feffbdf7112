"""The clock is a fake one, which only the jobs advance."""

import timeit
from contextlib import contextmanager
from functools import partial
from itertools import groupby

import pytest

from partita import peers
from partita.peers import timing


class Clock:
    def __init__(self):
        self.now = self.used = self.spins_until = 0.0
        self.calls = []

    def perf_counter(self):
        return self.now

    def process_time(self):
        return self.used

    def sleep(self, seconds):
        self.used += min(seconds, max(0, self.spins_until - self.now))
        self.now += seconds

    def engine(self, name, seconds, first=0, spins=0):
        def call():
            is_new_turn = not self.calls or self.calls[-1][0] != name
            self.calls.append((name, is_new_turn and self.now < self.spins_until))
            self.now += seconds + first * is_new_turn
            self.spins_until = self.now + spins

        return call


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(timing, "time", clock := Clock())
    monkeypatch.setattr(timeit, "Timer", partial(timeit.Timer, timer=clock.perf_counter))
    return clock


def test_times_are_per_call_and_leave_out_the_first_of_a_turn(clock):
    jobs = {name: peers.Job(clock.engine(name, name, first=5)) for name in (2e-6, 1e-3, 3.0)}
    for seconds, own in peers.time_in_turns(jobs, seconds=0.02, rounds=2).items():
        assert own.rounds == pytest.approx([seconds] * 2, rel=1e-4)


def test_engines_take_turns_and_none_starts_while_another_spins(clock):
    jobs = {name: peers.Job(clock.engine(name, 0.01, spins=0.2)) for name in "abc"}
    peers.time_in_turns(jobs, rounds=3)
    assert "".join(name for name, _ in groupby(name for name, _ in clock.calls)) == "abcbcacab"
    assert not any(is_disturbed for _, is_disturbed in clock.calls)


def test_a_job_runs_in_its_mode_which_is_not_timed(clock):
    @contextmanager
    def mode():
        clock.now += 7
        clock.calls.append(("enter", False))
        yield
        clock.calls.append(("leave", False))

    (own,) = peers.time_in_turns({"a": peers.Job(clock.engine("a", 1), mode)}, rounds=1).values()
    assert [name for name, _ in clock.calls] == ["enter", "a", "a", "leave"] and own.median == 1
