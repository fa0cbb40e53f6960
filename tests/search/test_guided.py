"""Every score here is made up, but for the last test's."""

import math
import random
from statistics import fmean, median

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from gemmlab.errors import InputError
from gemmlab.search import Context, Outcome
from gemmlab.search.registry import create
from gemmlab.search.space import SearchSpace
from gemmlab.search.surrogate import Forecast, GaussianProcess, standardise

PEAK = dict(zip("abcdef", (6, 2, 5, 1, 3, 4), strict=True))


def guided(space, chosen=None, **context):
    return create("guided", Context(space, **context), **{"children": 400} | (chosen or {}))


def best(proposals, score):
    return max(score(proposal.candidate) for proposal in proposals)


def test_it_climbs_a_hill_in_a_few_dozen_measurements(space, drive, hill):
    assert median(best(drive(guided(space, seed=seed), hill, 70), hill) for seed in range(3)) == 100


def test_noise_does_not_lead_it_astray(space, drive, hill):
    rng = random.Random(0)
    assert best(drive(guided(space), lambda c: hill(c) * rng.gauss(1, 0.05), 90), hill) > 90


def test_each_size_gets_its_own_winner_even_where_few_candidates_apply(space, drive, hill):
    def other(candidate):
        return 1e3 * hill(candidate, (3, 3, 1, 6, 3, 4)) if candidate["c"] < 3 else None

    proposals = drive(guided(space, tasks=[[0], [3], [9]]), lambda c: (hill(c), other(c), None), 120)
    assert best(proposals, hill) > 90
    assert best(proposals, lambda c: other(c) or 0) > 90e3


def test_it_learns_where_candidates_fail(space, drive, hill):
    def score(candidate):  # the slope leads straight into the failures, which are half of the space
        return math.nan if candidate["c"] > 3 else hill(candidate)

    scores = [score(proposal.candidate) for proposal in drive(guided(space), score, 80)]
    assert np.isnan(scores[20:]).mean() < 0.25
    assert np.nanmax(scores) > 0.9 * hill(PEAK | {"c": 3})


@pytest.mark.filterwarnings("error")
@settings(max_examples=40)
@given(
    values=st.lists(st.sampled_from([0, -4, 3, 2**70, 0.5, None, "x", [], [1, 2], [2, "y"], {"k": 1}]), min_size=1),
    scores=st.lists(st.sampled_from([None, math.nan, 0.0, -2.0, 1e-9, 1.0, 1e30]), max_size=4),
    tasks=st.integers(1, 20),
    cost=st.sampled_from([None, "a"]),
    hinted=st.booleans(),
    initial=st.integers(1, 4),
)
def test_it_measures_all_of_any_space_before_it_ends(drive, values, scores, tasks, cost, hinted, initial):
    space, rng = SearchSpace({"a": range(3), "b": values[:4]}, groups=[[{"c": 1}, {"d": 2, "a": 0}]]), random.Random(0)

    def score(candidate):
        return tuple(rng.choices([*scores, 3.0], k=tasks))

    prior = [{"candidate": {"a": 9, "z": 1}, "task": [0], "score": None}] if hinted else None
    chosen = {"cost": cost, "prior": prior, "initial": initial, "batch": 3, "children": 30}
    backend = guided(space, chosen, tasks=[[task] for task in range(tasks)], estimate=score if hinted else None)
    assert len(drive(backend, score, 99)) == len(list(space))


def test_starts_come_first_and_all_get_their_turn(space, drive, hill):
    starts = space.sample(24, seed=5)
    proposals = drive(guided(space, starts=[PEAK | {"b": 7}, PEAK | {"a": 70}, *starts]), hill, 50)
    assert [proposal.candidate for proposal in proposals[:3]] == [PEAK | {"a": 7}, *starts[:2]]
    assert all(start in [proposal.candidate for proposal in proposals] for start in starts)


def test_starts_suffice_where_sampling_finds_nothing_valid(drive):
    names = [f"p{index}" for index in range(16)]
    space = SearchSpace({name: range(8) for name in names}, lambda c: sum(c.values()) <= 12)
    proposals = drive(guided(space, starts=[dict.fromkeys(names, 0)]), lambda c: 1.0 + c["p3"] + c["p9"], 60)
    assert len(proposals) == 60
    assert best(proposals, lambda c: c["p3"] + c["p9"]) >= 7


def test_a_rough_estimate_saves_measurements(space, drive, hill):
    def needed(**context):
        runs = [drive(guided(space, seed=seed, **context), hill, 60) for seed in range(3)]
        return fmean([*(proposal.candidate for proposal in run), PEAK].index(PEAK) for run in runs)

    assert needed(estimate=lambda c: [7 * hill(c, (6, 2, 4, 1, 3, 6))]) < 0.8 * needed()


def test_a_wrong_estimate_is_overruled(space, drive, hill):
    assert best(drive(guided(space, estimate=lambda c: [1 / hill(c)]), hill, 80), hill) > 90


def test_an_earlier_study_of_the_nearest_size_saves_measurements(space, drive, hill):
    def near(candidate):
        return hill(candidate, (6, 2, 5, 2, 3, 4))

    earlier = [proposal.candidate for proposal in drive(guided(space, seed=9), near, 70)]
    prior = [{"candidate": c, "task": [1], "score": near(c)} for c in earlier]
    prior += [{"candidate": c, "task": [9], "score": 1 / near(c)} for c in earlier]
    proposals = drive(guided(space, {"prior": prior}, tasks=[[0]]), hill, 22)
    assert (proposals[0].origin, proposals[0].candidate) == ("prior", max(earlier, key=near))
    assert best(proposals, hill) == 100
    with pytest.raises(InputError, match="needs 2 coordinates"):
        guided(space, {"prior": prior}, tasks=[[0, 0]])


@pytest.mark.parametrize("cost", ["bytes", "c"])
def test_a_cost_fills_in_the_front(space, drive, hill, cost):
    def peak(c):  # each price has its own best settings
        return (6, 2, 5, 6 - c, c + 1, 4)

    def score(candidate):
        return hill(candidate, peak(min(candidate["c"], 5)))

    def front(chosen):
        found = drive(guided(space, chosen), lambda c: Outcome(c, (score(c),), ({"bytes": 2 ** c["c"]},)), 80)
        under = [[score(p.candidate) for p in found if p.candidate["c"] <= c] for c in range(6)]
        return fmean(max(scores, default=0) / hill(PEAK | {"c": c}) for c, scores in enumerate(under))

    assert front({"cost": cost}) > 0.9 > front({})


def test_a_cost_that_nothing_reports_is_refused(space, drive, hill):
    with pytest.raises(InputError, match="Did you mean 'registers'"):
        drive(guided(space, {"cost": "register"}), lambda c: Outcome(c, (hill(c),), ({"registers": 1},)), 20)


def test_the_number_of_threads_changes_nothing(space, drive, hill):
    histories = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            histories.append(drive(guided(space), hill, 40))
    assert histories[0] == histories[1]


def test_a_promise_lowers_the_variance_as_a_measurement_would():
    x = np.random.default_rng(0).random((24, 3), dtype=np.float32)
    process = GaussianProcess(x[:20], standardise(x[:20, :1].astype(float))[0], np.ones(3))
    forecast = Forecast(process, x[20:])
    forecast.assume_measured(0)
    forecast.assume_measured(1)
    across = process.covariance(x[:22], x[22:])
    explained = across * np.linalg.solve(process.covariance(x[:22], x[:22]) + process.noise * np.eye(22), across)
    assert forecast.deviation[2:, 0] ** 2 == pytest.approx(process.variance(x[22:]) - explained.sum(axis=0), rel=1e-3)


def test_it_finds_the_optimum_of_a_real_gemm_space(corpus, drive):
    table = pd.read_csv(corpus / "spaces" / "gemm_hub_rtx2080ti.csv.gz")
    times = table.pop("time_ms")
    shares = dict(zip(table.itertuples(index=False, name=None), times.min() / times, strict=True))
    space = SearchSpace({name: sorted(set(table[name])) for name in table}, lambda c: tuple(c.values()) in shares)

    def score(candidate):
        return shares[tuple(candidate.values())]

    assert median(best(drive(create("guided", Context(space, s)), score, 100), score) for s in range(5)) >= 0.99
