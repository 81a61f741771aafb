"""Verdicts on what the sampler measures on a virtual clock, with seeded noise, stalls, drift and slower hosts."""

from collections import Counter

import pytest

from cnncalc.commands.profile.verdicts import compare_timings
from cnncalc.runtime.sampling import sample, sample_in_turn
from cnncalc.runtime.timing import Timing
from tests.support.virtual_clock import GpuMachine, Machine

SEEDS = range(20)
ROUGH = {"noise": 0.05, "stalls": 2, "drift": 0.03}


@pytest.fixture
def apart(monkeypatch):
    """The verdicts when a pass of 10 ms, and later one of `ms`, run on a machine in two states."""

    def timed(machine, ms, **work):
        machine.install(monkeypatch)
        return Timing.from_dict(sample(machine, machine.work(ms, **work), 1)["inference"].to_dict())

    def verdicts(kind, before, now, ms, allowed=0.05, **work):
        pairs = (
            (timed(kind(seed=s, **before), 10, **work), timed(kind(seed=-1 - s, **now), ms, **work)) for s in SEEDS
        )
        return Counter(compare_timings(*pair, allowed).verdict for pair in pairs)

    return verdicts


@pytest.fixture
def in_turn(monkeypatch):
    def verdicts(kind, state, ms, allowed):
        counts = Counter()
        for seed in SEEDS:
            machine = kind(seed=seed, **state).install(monkeypatch)
            old, new = sample_in_turn(machine, [machine.work(10), machine.work(ms)], 3)
            counts[compare_timings(old["inference"], new["inference"], allowed).verdict] += 1
        return counts

    return verdicts


@pytest.mark.parametrize(
    ("before", "now", "ms", "possible"),
    [
        ({}, {}, 10, {"same"}),
        ({"noise": 0.02}, {"noise": 0.02}, 10, {"same"}),
        (ROUGH, ROUGH, 10, {"same", "inconclusive"}),
        (ROUGH, ROUGH, 13, {"slower"}),
        (ROUGH, ROUGH, 7, {"faster"}),
        ({}, {}, 10.8, {"inconclusive"}),  # within what a host drifts from run to run
        ({}, {"slowness": 1.5}, 10, {"inconclusive"}),
        ({}, {"slowness": 1.5}, 20, {"slower"}),
        ({}, {"load": 0.7}, 10, {"inconclusive"}),
        ({}, {"load": 0.3}, 20, {"slower"}),
        ({"slowness": 1.5}, {}, 10, {"inconclusive"}),
        ({"slowness": 2}, {}, 20, {"inconclusive"}),  # the same time as before, on a host twice as fast
        ({"load": 0.5}, {}, 20, {"inconclusive"}),
        ({"load": 0.77}, {}, 20, {"inconclusive"}),  # 54% less time than before
        ({"load": 0.5}, {"load": 0.5}, 10, {"inconclusive"}),
    ],
)
def test_separate_runs_on_a_cpu(apart, before, now, ms, possible):
    assert apart(Machine, before, now, ms).keys() <= possible


@pytest.mark.parametrize(("ms", "verdict"), [(10, "same"), (10.8, "slower"), (9.2, "faster")])
@pytest.mark.parametrize("now", [ROUGH, {"slowness": 3}, {"load": 0.6}], ids=["rough", "slower", "busy"])
def test_the_host_does_not_matter_where_the_gpu_bounds_a_pass(apart, now, ms, verdict):
    assert apart(GpuMachine, ROUGH, now, ms).keys() == {verdict}


def test_a_slower_host_that_makes_a_pass_launch_bound_fails_nothing(apart):
    assert apart(GpuMachine, {}, {"slowness": 2}, 10, launch_ms=0.4).keys() == {"inconclusive"}


@pytest.mark.parametrize("kind", [Machine, GpuMachine])
@pytest.mark.parametrize("state", [ROUGH, {"noise": 0.03, "drift": 0.1}, {"noise": 0.03, "load": 0.6}], ids=str)
def test_taking_turns_cancels_the_machine(in_turn, kind, state):
    assert in_turn(kind, state, 10.5, allowed=0.02)["slower"] >= 19
    assert in_turn(kind, state, 10, allowed=0.02).keys() <= {"same", "inconclusive"}


@pytest.mark.parametrize(("turns", "verdict"), [(4, "inconclusive"), (8, "faster")])
def test_a_few_turns_prove_only_a_large_change(turns, verdict):
    old, new = (Timing([ms] * 20, host_bound=True, turns_ms=[ms] * turns) for ms in (10, 9.3))
    assert compare_timings(old, new, 0.05).verdict == verdict


def test_an_inconclusive_verdict_says_why():
    def doubt(old, new):
        steady = Timing([10.0] * 9, reference_ms=1, host_bound=True)
        return compare_timings(steady._replace(**old), steady._replace(**new), 0.05).doubt

    assert doubt({}, {}) is None
    assert "baseline was taken on a busy machine" in doubt({"waiting": 0.5}, {})
    assert "run it again when it is idle" in doubt({}, {"waiting": 0.5, "samples_ms": [20.0] * 9})
    assert "machine itself was faster" in doubt({"reference_ms": 2}, {})
    assert "too few samples" in doubt({"samples_ms": [10.0]}, {})
