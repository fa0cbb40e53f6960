import pytest

from gemmlab.course import tensilelite


def test_the_solution_passes(solution):
    assert tensilelite.check_regret(solution("11", "regret"))


def best(runs, lists, how):
    return runs.loc[how(runs[list(lists)].isin(lists), axis=1), "gflops"].max()


@pytest.mark.parametrize(
    "answer",
    [
        lambda runs, lists: 1 - best(runs, lists, type(runs).any) / runs["gflops"].max(),
        lambda runs, lists: runs["gflops"].max() / best(runs, lists, type(runs).all) - 1,
        lambda runs, lists: "none",
    ],
    ids=["one value in a list is enough", "a share of the slower rate", "no number"],
)
def test_a_wrong_regret_gets_the_runs_that_show_it(answer):
    verdict = tensilelite.check_regret(answer)
    assert verdict.outcome == "failed" and "but the regret is" in verdict.message and "gflops" in verdict.message
