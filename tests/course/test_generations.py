import random

import numpy as np
import pytest

import gemmlab as gl
from gemmlab import samples
from gemmlab.course import generations
from gemmlab.search import operators

PROBLEM = gl.Problem(512, 512, 16384, dtype="bf16", trans="TN")
PLAIN = {"pop_size": 12, "div_thr": 0, "period": 0, "polish": False}


@pytest.fixture(scope="module")
def search():
    replay = gl.ReplayTarget(samples.h100_sweep())
    common = {"target": replay, "space": replay.space([PROBLEM]), "backend": "ductile", "progress": False}
    return lambda budget, **settings: gl.tune([PROBLEM], budget=budget, settings=PLAIN | settings, **common)


def test_the_solution_passes_and_can_race(solution, search, monkeypatch):
    mutate = solution("07", "mutate")
    assert generations.check_mutation(mutate)
    monkeypatch.setitem(operators.OPERATORS["mutation"], "mine", mutate)
    assert any(child.mutated for child in search(24, mutation="mine").generation(1).proposals)


def test_another_right_answer_passes():
    assert generations.check_mutation(operators.nearby)


@pytest.mark.parametrize(("odds", "outcome"), [(1.5, "passed"), (1.25, "failed")])
def test_the_stated_odds_are_enough_and_much_less_is_not(odds, outcome):
    def mutate(choice, length, rng):
        others = [index for index in range(length) if index != choice]
        return rng.choices(others, [odds if abs(index - choice) == 1 else 1 for index in others])[0]

    assert generations.check_mutation(mutate).outcome == outcome


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [(1, 1, "better"), (-1, -1, "worse"), (0, 0, "no difference"), (1, 0, "not proved"), (1, -1, "not proved")],
)
def test_a_verdict_needs_both_batches(first, second, verdict):
    noise = np.linspace(-1, 1, 20)
    assert f"Verdict: {verdict}" in generations.judge(first + noise, second + noise)


def test_the_interval_is_students():
    assert generations.interval(np.array([1.0, 2, 3])) == pytest.approx((2 - 2.484, 2 + 2.484), abs=1e-3)


@pytest.mark.parametrize(
    ("answer", "counterexample"),
    [
        (operators.uniform, "A neighbour should be at least 1.5 times as likely"),
        (operators.step, "choice 0 in a list of 3, 4,000 mutations never gave 2"),
        (lambda choice, length, rng: choice + rng.choice([-1, 1]), "it gave -1"),
        (lambda choice, length, rng: min(max(choice + rng.choice([-1, 1]), 0), length - 1), "it gave 0 again"),
        (lambda choice, length, rng, own=random.Random(0): operators.nearby(choice, length, own), "from rng"),  # noqa: B008
        (lambda choice, length, rng: [operators.nearby(choice, length, rng)], "it gave [1]"),
    ],
)
def test_a_wrong_operator_gets_a_counterexample(answer, counterexample):
    verdict = generations.check_mutation(answer)
    assert verdict.outcome == "failed" and counterexample in verdict.message


def test_without_mutation_a_lost_value_stays_lost_and_the_search_ends_early(search):
    pressure = {"selection": {"name": "tournament", "tournament": {"k": 4}}, "survival": "current"}
    collapsed, mutated = search(96, **pressure, mutation={"prob": 0}), search(96, **pressure)
    returns = [np.diff((generations.gene_pool(study) > 0).astype(int)).max() > 0 for study in (collapsed, mutated)]
    assert returns == [False, True]
    assert collapsed.measured < mutated.measured == 96


def test_a_family_shows_where_each_gene_came_from(search):
    study = search(24)
    for child in study.generation(1).proposals:
        for gene, row in generations.family(study, child).drop("TFLOPS").iterrows():
            assert gene in child.mutated if row["from"] == "mutation" else row["child"] == row[row["from"]]


def test_the_surrogate_is_judged_on_unmeasured_candidates_and_beats_chance(search):
    study = search(24)
    guesses = generations.forecast(study)
    assert sorted([*guesses["recorded"], *study.results["gflops"]]) == sorted(study.target.scores(PROBLEM))
    assert 0.3 < guesses["guess"].corr(guesses["recorded"]) < 0.99
