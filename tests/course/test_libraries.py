import itertools

import numpy as np
import pytest

import gemmlab as gl
from gemmlab.course import libraries


def best_of_all(shares, count):
    return max(itertools.combinations(range(len(shares)), count), key=lambda rows: shares[list(rows)].max(0).sum())


def test_the_solutions_pass_and_so_does_a_better_choice_than_the_greedy_one(solution):
    assert libraries.check_front(solution("08", "pareto_front"))
    assert libraries.check_choose(solution("08", "choose"))
    assert libraries.check_choose(best_of_all)


@pytest.mark.parametrize(
    ("answer", "counterexample"),
    [
        (lambda ps: [p for p in ps if not any(q[0] < p[0] and q[1] > p[1] for q in ps)], "costs no more and is no"),
        (lambda ps: [max(ps, key=lambda p: (p[1], -p[0]))], "you dropped"),
        (lambda ps: [p[::-1] for p in ps], "not among them"),
        (lambda ps: range(len(ps)), "not the list asked for"),
    ],
)
def test_a_wrong_front_gets_a_counterexample(answer, counterexample):
    verdict = libraries.check_front(answer)
    assert verdict.outcome == "failed" and counterexample in verdict.message and "For the points [(" in verdict.message


@pytest.mark.parametrize(
    ("answer", "counterexample"),
    [
        (lambda shares, count: np.argsort(-shares.mean(axis=1))[:count], "give a mean share of"),
        (lambda shares, count: np.argsort(-(shares == 1).sum(axis=1))[:count], "give a mean share of"),
        (lambda shares, count: range(len(shares)), "Give 1 to 1 row numbers"),
        (lambda shares, count: shares[:count], "not the list asked for"),
    ],
)
def test_a_poor_choice_gets_a_counterexample(answer, counterexample):
    verdict = libraries.check_choose(answer)
    assert verdict.outcome == "failed" and counterexample in verdict.message


def test_regret_on_unseen_sizes_with_hindsight_and_by_the_nearest_size():
    made_up = {8: (100, 50, 90), 512: (40, 100, 90), 16: (60, 80, 100), 256: (50, 100, 50)}  # by m, for each tile
    target = gl.CustomTarget(lambda problem, candidate: made_up[problem.m][candidate["Tile"]])
    common = {"target": target, "space": gl.SearchSpace({"Tile": [0, 1, 2]}), "backend": "exhaustive", "budget": 3}
    seen, unseen = (gl.tune([gl.Problem(m, 8, 8) for m in sizes], **common) for sizes in ((8, 512), (16, 256)))

    assert libraries.shares_of_best(unseen).to_numpy().tolist() == [[0.6, 0.5], [0.8, 1], [1, 0.5]]
    assert libraries.regrets(seen, unseen, 1).tolist() == pytest.approx([0.1, 0.25, 0.25])
    assert libraries.regrets(seen, unseen, 2).tolist() == pytest.approx([0, 0.1, 0.2])


@pytest.mark.filterwarnings("ignore:The machine was busy")
def test_the_pool_has_whatever_a_library_would_run_even_if_no_study_timed_it():
    target, sizes = gl.target("cpu", threads=1), [gl.Problem(96, 48, 32)]
    poor = {"ThreadTile0": 1, "ThreadTile1": 1, "Unroll": 1}  # the model ranks it far below the first guess

    def timed(problems, pool):
        return gl.tune(problems, target=target, backend="exhaustive", settings={"pool": pool}, budget=len(pool))

    seen = timed([gl.Problem(8, 3, 5)], [poor])
    pool = libraries.pool(seen, sizes, [1])
    assert pool[1:] == [libraries.library_of(seen, 1).candidate(sizes[0])]
    unseen = timed(sizes, pool)
    share = libraries.shares_of_best(unseen).loc[unseen.solution(pool[1]), sizes[0]]
    assert libraries.regrets(seen, unseen, 1)[libraries.BY_RULE] == pytest.approx(1 - share)
    with pytest.raises(gl.GemmlabError, match="was not timed"):
        libraries.regrets(seen, timed(sizes, [poor]), 1)
