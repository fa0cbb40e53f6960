import math
from collections import Counter

import pytest

import gemmlab as gl
from gemmlab.errors import InputError
from gemmlab.search import Context, Outcome
from gemmlab.search.ductile import diversity
from gemmlab.search.registry import create
from gemmlab.search.space import SearchSpace


def ductile(space, tasks=1, **settings):
    return create("ductile", Context(space, tasks=[[task] for task in range(tasks)]), **settings)


@pytest.mark.parametrize(("longest", "first"), [(51, 128), (52, 256), (103, 512), (600, 690)])
def test_the_first_generation_follows_the_longest_list(longest, first):
    assert len(ductile(SearchSpace({"a": range(longest), "b": range(30)})).propose()) == first


@pytest.mark.parametrize(("threshold", "sizes"), [(0, [114, 67, 43, 31]), (1, [114, 93, 76, 62])])
def test_the_population_decays(threshold, sizes, drive):
    space, told = SearchSpace({name: range(100) for name in "abc"}), []
    drive(ductile(space, pop_size=20, n_gen=4, div_thr=threshold), lambda c: 1.0 + c["a"], 999, told)
    assert list(map(len, told)) == sizes


def test_diversity_is_the_mean_share_of_differing_genes():
    assert diversity([(0, 0), (0, 1), (1, 2)]) == pytest.approx((0.5 + 1 + 1) / 3)


@pytest.mark.parametrize(("period", "generations"), [(2, 3), (0, 9)])
def test_it_stops_when_nothing_improves(space, drive, period, generations):
    backend = ductile(space, pop_size=10, period=period, n_gen=9, polish=False)
    drive(backend, lambda c: 5.0, 999)
    assert len(backend.statistics()) == generations


def test_cheaper_values_are_sampled_more_often(space):
    backend = ductile(space, pop_size=2048, weights=[{"c": [0, 4] + [99] * 6}])
    counts = Counter(proposal.candidate["c"] for proposal in backend.propose())
    assert set(counts) == {0, 1}
    assert counts[1] / counts[0] == pytest.approx(math.exp(-1), rel=0.25)


def test_a_group_is_one_gene(drive):
    tiles = [{"x": size, "y": 64 // size} for size in (1, 2, 4, 8, 16)]
    space = SearchSpace({"a": range(20)}, groups=[tiles])
    proposals = drive(ductile(space, pop_size=10, mutation={"weights": {"group_0": 2}}), lambda c: 1.0 + c["a"], 40)
    assert {proposal.candidate["x"] * proposal.candidate["y"] for proposal in proposals} == {64}


@pytest.mark.parametrize(("soo", "champions"), [(False, [0, 1]), (True, [2])])
def test_champions_are_per_size_or_the_all_rounder(space, soo, champions):
    backend = ductile(space, tasks=2, soo=soo)
    backend.tell([Outcome({"a": a}, scores) for a, scores in enumerate([(10, 100), (1, 1000), (9, 900)])])
    assert [champion["a"] for champion in backend.champions()] == champions


def test_polishing_ends_on_a_peak(space, drive, hill):
    proposals = drive(ductile(space, pop_size=6, period=1, tol=9), hill, 999)
    assert "neighbour" in {proposal.origin for proposal in proposals}
    assert max(hill(proposal.candidate) for proposal in proposals) == 100


def test_a_surrogate_picks_better_children(space, drive, hill):
    plain, screened = (drive(ductile(space, pop_size=20, surrogate=on), hill, 80) for on in (False, True))
    assert sum(hill(p.candidate) for p in screened) > 1.1 * sum(hill(p.candidate) for p in plain)


def test_the_log_is_appended_to_and_not_repeated_on_resume(space, drive, hill, tmp_path):
    path, told = tmp_path / "search.log", []
    path.write_text("earlier\n")
    first, second = (ductile(space, pop_size=10, n_gen=3, log_file=path) for _ in range(2))
    drive(first, hill, 20, told)
    second.restore(told, first.state())
    drive(second, hill, 999, told)
    assert path.read_text().splitlines() == ["earlier", *second.log()]
    assert [line.split()[1] for line in second.log()[-2:]] == ["X:", "F:"]
    scores = [outcome.scores[0] for outcome in told[0]]
    row = second.statistics()[0]
    assert (row["n_evals"], row["f_avg"], row["f_max"]) == pytest.approx((10, sum(scores) / 10, max(scores)))


def test_verification_drops_a_champion_that_was_lucky_or_fails():
    later, seen = {9: math.nan, 8: 50.0}, set()

    def measure(problem, candidate):
        a, again = candidate["a"], candidate["a"] in seen
        seen.add(a)
        return later[a] if again and a in later else 100.0 + a

    target, space = gl.CustomTarget(measure, noisy=True), SearchSpace({"a": range(10)})
    study = gl.tune([gl.Problem(8, 8, 8)], target=target, space=space, backend="ductile", budget=10)
    assert study.best()["a"].tolist() == [7]
    assert 9 not in study.champions()["a"].tolist()


def test_overrides_do_not_leak_into_the_defaults(space):
    assert ductile(space, selection={"common": {"ratio": 0.9}}).settings()["selection"]["common"]["elitism"] == 0.05
    assert ductile(space).settings()["selection"]["common"]["ratio"] == 0.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"popsize": 8}, "Did you mean 'pop_size'"),
        ({"pop_size": 2}, "at least 3"),
        ({"tol": math.nan}, "tol must be a finite number"),
        ({"soo": "maybe"}, "true or false"),
        ({"selection": "turnament"}, "Did you mean 'tournament'"),
        ({"selection": {"tournament": {"size": 3}}}, "'size'"),
        ({"crossover": {"common": {"prob": 2}}}, "crossover.common.prob"),
        ({"weights": [{"a": [1, 2]}]}, "2 costs for a, which has 8"),
        ({"log_file": "no/such/folder.log"}, "folder that exists"),
    ],
)
def test_bad_settings_are_refused_by_name(space, settings, message):
    with pytest.raises(InputError, match=message):
        ductile(space, **settings)


@pytest.mark.parametrize("settings", [{"weights": [{"z": [1]}]}, {"mutation": {"weights": {"z": 1}}}])
def test_an_unknown_gene_warns(space, settings):
    with pytest.warns(UserWarning, match="Unknown gene 'z'") as caught:
        ductile(space, **settings)
    assert caught[0].filename == __file__
