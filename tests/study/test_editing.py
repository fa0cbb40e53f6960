"""Changing a study halfway, and measuring what the user chooses."""

from types import SimpleNamespace

import pytest
from pandas.testing import assert_frame_equal

import gemmlab as gl
from gemmlab.errors import InputError, UnsupportedError

PEAK = {"Tile": 4, "Depth": 5, "Unroll": 4}


@pytest.mark.parametrize("budget", [9, 20])
def test_narrowing_keeps_what_was_measured(make, search, space, budget):
    study = make(**search).run(budget=budget)
    before = study.results
    study.space = space.replace({"Depth": [5, 6]})
    after = study.run(budget=budget + 15).results
    new = after[~after["solution"].isin(before["solution"])]
    assert_frame_equal(after[: len(before)], before)
    assert len(new) == 30 and set(new["Depth"]) <= {5, 6}


def test_widening_revives_a_finished_search(make, search, space):
    study = make(**search, space=gl.SearchSpace({"Tile": [1, 2], "Depth": [5], "Unroll": [1, 4]})).run(budget=99)
    assert study.stopped == "finished"
    study.space = study.space.replace({"Tile": [1, 2, 4]})
    assert len(study.run(budget=99).results) == 12
    assert study.candidate(study.best()["solution"][0]) == PEAK


def test_a_new_parameter_is_empty_in_older_rows(make, search, space):
    study = make(**search).run(budget=8)
    study.space = space.replace({"Prefetch": [0, 1]})
    assert study.run(budget=20).results["Prefetch"].isna().tolist() == [True] * 16 + [False] * 24


def test_a_refused_edit_changes_nothing(make, space):
    study = make().run(budget=10)
    with pytest.raises(InputError, match="no valid candidate"):
        study.space = space.replace(valid=lambda candidate: False)
    with pytest.raises(InputError, match="crossover"):
        study.configure(crossover="nonsense")
    assert_frame_equal(study.run(budget=30).results, make().run(budget=30).results)


def test_new_operator_settings_shape_the_next_generation(make):
    study = make(backend="ductile", settings={"pop_size": 12})
    study.step()
    study.configure(crossover="spx")
    study.step()
    assert {proposal.crossover for proposal in study.generation().proposals} - {None} == {"spx"}
    assert study.settings["crossover"]["name"] == "spx" and study.settings["pop_size"] == 12


@pytest.mark.parametrize("budget", [0, 3])
def test_an_injected_candidate_is_measured_next(make, search, budget):
    study = make(**search).run(budget=budget)
    study.inject(PEAK)
    assert study.candidate(study.run(budget=budget + 1).results["solution"].iloc[-1]) == PEAK
    assert study.generation().proposals[0].origin == "injected"
    assert study.run(budget=40).results["solution"].value_counts().max() == 2


@pytest.mark.parametrize(
    ("candidate", "words"),
    [
        (PEAK | {"Tile": 99}, "Widen"),
        (PEAK | {"tile": 1}, "Did you mean 'Tile'"),
        ({"Tile": 4}, "lacks Depth, Unroll"),
        ("Tile=4", "dict"),
        (PEAK, "already measured"),
    ],
)
def test_a_bad_injection_is_explained(make, candidate, words):
    study = make()
    study.measure(PEAK)
    with pytest.raises(InputError, match=words):
        study.inject(candidate)


def test_edits_survive_reopening(make, search, space, path, score):
    def edited(reopen):
        study = make(**search, path=path if reopen else None)
        edits = [
            lambda: study.run(budget=13),
            lambda: study.inject({"Tile": 12, "Depth": 9, "Unroll": 4}),
            lambda: study.run(budget=22),
            lambda: setattr(study, "space", space.replace({"Depth": [4, 5, 9, 20]})),
            lambda: study.configure(**dict.fromkeys(search["settings"], 7)),
            lambda: study.run(budget=45),
        ]
        for edit in edits:
            edit()
            study = make(**search, path=path) if reopen else study
        return study.results

    assert_frame_equal(edited(reopen=True), edited(reopen=False))


def test_measuring_by_hand_goes_outside_the_space_and_never_twice(make, score):
    calls = []
    study = make(lambda problem, candidate: calls.append(candidate) or score(problem, candidate))
    outside = PEAK | {"Unroll": 64}
    assert study.measure(outside)["gflops"].tolist() == study.measure(outside)["gflops"].tolist() == [564, 548]
    assert len(calls) == 2 and set(study.run(budget=20).best()["Unroll"]) == {64}


def test_a_custom_listing_races_the_generated_kernels(writer, problems, path):
    study = gl.tune(problems, target=writer, budget=6, path=path)
    assert set(study.measure(PEAK, source="broken")["status"]) == {"wrong"}
    study.measure(PEAK, source="fast", name="mine")
    assert study.confirm()[["solution", "confirmation"]].values.tolist() == [["mine", True]] * 2
    reopened = gl.Study.open(path)
    assert (reopened.source("mine"), reopened.source("custom1")) == ("fast", "broken")
    with pytest.raises(InputError, match="already has another solution"):
        study.measure(PEAK, source="other", name="mine")


def test_a_target_without_listings_refuses_one(make):
    with pytest.raises(UnsupportedError, match="no kernels"):
        make().measure(PEAK, source="nop")


def test_build_only_runs_and_records_nothing(writer, problems):
    study = gl.Study(problems, target=writer)
    assert study.build()["status"].value_counts().to_dict() == {"untimed": 32, "failed": 16}
    assert len(study.build(budget=3)) == 6
    assert not writer.jobs and study.results.empty


def test_a_pool_comes_from_a_list_a_library_a_table_a_study_or_its_file(make, path, problems):
    earlier = make(backend="exhaustive", path=path, space=gl.SearchSpace({"Tile": [4, 8], "Depth": [5], "Unroll": [9]}))
    winners = {problem: earlier.candidate(name) for problem, name in earlier.run(budget=9).winners().items()}
    for pool in (list(winners.values()), SimpleNamespace(winners=winners), earlier.best(), earlier, path):
        study = make(backend="exhaustive", settings={"pool": pool}).run(budget=99)
        assert study.results["solution"].unique().tolist() == ["Tile=4 Depth=5 Unroll=9", "Tile=8 Depth=5 Unroll=9"]


def test_an_earlier_study_gives_a_head_start(make, problems):
    earlier = make(backend="exhaustive").run(budget=480)
    assert make(settings={"prior": earlier}).run(budget=8).best()["gflops"].tolist() == [504, 504]


def test_an_option_that_a_backend_cannot_honour_warns_once(make):
    with pytest.warns(UserWarning, match="cannot honour 'pool'") as caught:
        make(backend="random", settings={"pool": [PEAK]}).run(budget=40)
    assert len(caught) == 1


def test_a_restart_repeats_the_search_and_leaves_the_file(make, path):
    study = make(path=path, seed=3).run(budget=20)
    saved, again = path.read_bytes(), study.restarted()
    assert again.results.empty
    assert_frame_equal(again.run(budget=20).results, study.results)
    assert path.read_bytes() == saved
