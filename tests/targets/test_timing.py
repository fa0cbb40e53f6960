"""Timing on a made-up machine, whose clock the tests drive."""

import itertools
import random
from types import SimpleNamespace

import pytest

import gemmlab as gl
from gemmlab.targets import timing
from gemmlab.targets.base import Job
from gemmlab.targets.cpu.harness import stalled_share
from gemmlab.targets.timing import Harness, Pace, Reference, Sample, steady_rounds
from gemmlab.targets.worker import RequestHandler

PROBLEM = gl.Problem(100, 100, 100)


class MadeUp(Harness):
    """`weather` gives each batch's slowdown, which CPU time cannot see, and its wait for a core, which it can."""

    search, final, nbytes = Pace(0.024, 5, 15), Pace(0.08, 9, 61), 0

    def __init__(self, weather):
        super().__init__(PROBLEM)
        self.weather, self.now, self.given = iter(weather), 0.0, []

    def check(self, kernel, alpha, beta):
        return None

    def timer(self, kernel):
        def timer():
            slowdown, wait = next(self.weather)
            us = getattr(kernel, "us", kernel) * slowdown + wait
            self.now, self.stalled = self.now + us / 1e6, wait / us
            self.given.append(us)
            return us

        return timer


@pytest.fixture
def machine(monkeypatch):
    def make(weather):
        harness = MadeUp(weather)
        monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: harness.now))
        return harness

    return make


def test_drift_corrects_the_estimate_and_never_the_time(machine):
    harness = machine(itertools.repeat((1.5, 0)))
    result = harness.time(harness.timer(300), None, Reference(harness.timer(100), known_us=100))
    assert (result.us, result.estimate_us, result.disturbed, result.note) == (450, 300, False, "")
    assert result.gflops == PROBLEM.flops / 450 / 1e3


@pytest.mark.parametrize(("reference", "estimate"), [((1, 90_000), 300), ((900, 0), 150)])
def test_a_stalled_reference_cannot_flatter_a_candidate_without_bound(machine, reference, estimate):
    harness = machine(itertools.cycle([(1, 0), reference]))
    result = harness.time(harness.timer(300), None, Reference(harness.timer(100), known_us=100))
    assert (result.us, result.estimate_us) == (300, estimate)


def test_interrupted_samples_are_left_out(machine):
    harness = machine(itertools.cycle([(1, 3000), (1, 4000), (1, 0)]))
    result = harness.time(harness.timer(100), None)
    assert (result.us, result.spread, result.disturbed) == (100, 0, False) and result.stalled > 0.9


def test_a_disturbed_timing_is_tried_again(machine):
    harness = machine(itertools.chain([(1, 5000)] * 5, itertools.repeat((1, 0))))
    result = harness.time(harness.timer(100), None)
    assert (result.us, result.disturbed, len(harness.given)) == (100, False, 5 + 15)


def test_what_stays_disturbed_is_flagged_after_three_attempts(machine):
    harness = machine(itertools.repeat((1, 4900)))
    result = harness.time(harness.timer(100), None)
    assert (result.us, result.disturbed, len(harness.given)) == (5000, True, 3 * 5)
    assert result.estimate_us == pytest.approx(100)


def test_a_long_disturbed_timing_is_not_tried_again(machine):
    harness = machine(itertools.repeat((1, 400_000)))
    assert harness.time(harness.timer(200_000), None).disturbed and len(harness.given) == 2


def test_the_spread_shows_what_cpu_time_cannot(machine):
    harness = machine(itertools.cycle([(1, 0), (2, 0)]))
    result = harness.time(harness.timer(100), None)
    assert result.disturbed and result.stalled == 0 and len(harness.given) == 3 * 15


def test_a_slow_candidate_is_cut_short_but_not_for_being_interrupted(machine):
    harness = machine(itertools.repeat((1, 0)))
    assert harness.time(harness.timer(200), best_us=100).us == 200 and len(harness.given) == 2
    harness = machine(itertools.chain([(1, 500)] * 2, itertools.repeat((1, 0))))
    assert harness.time(harness.timer(100), best_us=100).us == 100 and len(harness.given) == 15


@pytest.mark.parametrize(("us", "timed"), [(105_000, []), (95_000, [95_000] * 4), (10_500, [10_500] * 2)])
def test_a_costly_launch_is_timed_only_while_it_leads_and_its_check_is_a_sample(machine, us, timed):
    harness = machine(itertools.repeat((1, 0)))
    harness.costly_us, long = 8_000, us > timing.LONG_US
    result = harness.time(harness.timer(us), 100_000 if long else 10_000, first=Sample(us) if long else None)
    assert (result.us, result.disturbed, harness.given) == (us, False, timed)


def test_finalists_are_compared_in_one_state_of_the_machine():
    """The machine slows by half in the middle of the sixth round, between the two."""
    slower = [Sample(us) for us in [102] * 6 + [153] * 5]
    faster = [Sample(us) for us in [100] * 5 + [150] * 6]
    harness, samples = MadeUp([]), [slower, faster, faster]
    assert harness.summary(slower).us < harness.summary(faster).us
    rounds = steady_rounds(samples)
    assert harness.summary(slower, rounds).us / harness.summary(faster, rounds).us == pytest.approx(1.02)


@pytest.mark.parametrize(
    ("used", "threads", "slept", "share"),
    [
        ([1.0], 1, False, 0),
        ([0.25], 1, False, 0.75),
        ([1.0, 0.0], 2, False, 0.5),  # the second never got a core
        ([1.0, 0.25], 2, True, 0),  # the second ran out of work
        ([1.0, 0.0, 1.0, 0.0], 2, False, 0),  # the kernel has work for two of four
    ],
)
def test_waiting_for_a_core_is_told_from_having_no_work(used, threads, slept, share):
    assert stalled_share(1.0, used, threads, slept=slept) == share


def storms(seed):
    """Spells of calm, of a slower clock and of other programs."""
    rng = random.Random(seed)
    while True:
        slowdown, chance = rng.choice([1, 1, 1.4]), rng.choice([0, 0.5, 1])
        for _ in range(rng.randrange(20, 400)):
            yield slowdown * rng.uniform(1, 1.01), rng.uniform(1000, 50_000) if rng.random() < chance else 0


@pytest.mark.filterwarnings("ignore:The machine was busy")
@pytest.mark.parametrize("seed", range(10))
def test_a_search_on_a_busy_machine_stores_the_clocks_times_and_finds_the_fastest(machine, monkeypatch, seed):
    harness, target = machine(storms(seed)), gl.target("avx2", threads=1)
    true_us = {depth: 100 * 1.1**place for place, depth in enumerate(random.Random(seed).sample(range(4, 24), 20))}

    def built(job):
        return SimpleNamespace(us=true_us[job.candidate["DepthU"]], resources={})

    monkeypatch.setattr(target, "built", built)
    monkeypatch.setattr(target, "require_device", lambda: None)
    worker = RequestHandler(target)
    worker.harnesses[PROBLEM] = harness
    monkeypatch.setattr(target, "_run", lambda task, jobs, ahead=(): getattr(worker, task)(jobs))
    study = gl.tune(PROBLEM, target=target, space=gl.SearchSpace({"DepthU": list(true_us)}), backend="exhaustive")
    results = study.results
    assert set(results["us"]) <= set(harness.given) and (results["us"] >= results["DepthU"].map(true_us)).all()
    assert true_us[study.best()["DepthU"].item()] == 100
    assert target.confirm([Job(PROBLEM, {"DepthU": 4})])[0].us in harness.given
