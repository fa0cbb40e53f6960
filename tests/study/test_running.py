import threading
import time
from contextlib import nullcontext

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gemmlab as gl
from gemmlab import text
from gemmlab.errors import InputError, StudyError, UnsupportedError
from gemmlab.gemm.table import FIXED_COLUMNS
from gemmlab.search import Backend, Proposal
from gemmlab.study import messages


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only when a test says so."""
    now = [0.0]
    fake = type("time", (), dict.fromkeys(("monotonic", "perf_counter"), staticmethod(lambda: now[0])))
    for module in ("study.evaluator", "targets.executors"):
        monkeypatch.setattr(f"gemmlab.{module}.time", fake)
    return now


def test_a_budget_counts_candidates_not_rows(make, search):
    study = make(**search).run(budget=25)
    table = study.results
    assert (table["solution"].nunique(), len(table), study.measured, study.stopped) == (25, 50, 25, "budget")
    assert tuple(table.columns[: len(FIXED_COLUMNS)]) == FIXED_COLUMNS
    assert len(study.run(budget=25).results) == 50


def test_several_short_runs_equal_one_long_one(make, search):
    short = make(**search)
    for budget in (1, 7, 8, 23, 40):
        short.run(budget=budget)
    assert_frame_equal(short.results, make(**search).run(budget=40).results)


def test_the_history_does_not_depend_on_the_cores(make, use_host):
    tables = []
    for cores in (1, 64):
        use_host(core_count=cores)
        tables.append(make().run(budget=40).results)
    assert_frame_equal(*tables)
    assert not tables[0].equals(make(seed=1).run(budget=40).results)


def test_the_whole_space_gives_each_problem_its_own_peak(make):
    study = make(backend="exhaustive").run(budget=10_000)
    assert (study.measured, study.stopped, study.partial) == (480, "finished", False)
    assert study.best()[["m", "Tile", "Depth", "Unroll", "gflops"]].values.tolist() == [
        [64, 4, 5, 4, 504],
        [128, 8, 5, 4, 504],
    ]
    assert study.candidate(study.best()["solution"][1]) == {"Tile": 8, "Depth": 5, "Unroll": 4}
    assert study.step().empty


def test_a_step_is_one_generation_with_its_ancestry(make):
    study = make(backend="ductile", settings={"pop_size": 10})
    first, second = study.step(), study.step()
    assert (set(first["generation"]), set(second["generation"]), study.generations) == ({0}, {1}, 2)
    generation = study.generation()
    assert generation.finished and set(generation.solutions) == set(second["solution"])
    earlier = [study.candidate(name) for name in first["solution"]]
    parents = [parent for proposal in generation.proposals for parent in proposal.parents]
    assert parents and all(parent in earlier for parent in parents)
    assert study.log() and len(study.statistics()) == 2


def test_with_no_limit_a_slow_start_still_gives_a_winner(make, monkeypatch):
    monkeypatch.setattr("gemmlab.study.study.DEFAULT_SECONDS", 0)
    study = make().run()
    assert study.measured == 1 and len(study.best()) == len(study.problems)


def test_a_time_limit_stops_promptly_and_says_so(make, clock):
    def slow(problem, candidate):
        clock[0] += 0.3
        return 1.0

    study = make(slow, backend="exhaustive", settings={"batch": 200})
    with pytest.warns(UserWarning, match="partial.*1 s"):
        study.run(seconds=1)
    assert clock[0] == pytest.approx(1.2)
    assert study.partial and "partial" in str(study)


def test_without_limits_a_search_ends_within_ten_seconds_a_problem(make, clock):
    def slow(problem, candidate):
        clock[0] += 0.25
        return 1.0

    make(target=gl.CustomTarget(slow, noisy=True), backend="random").run()
    assert 15 < clock[0] <= 20


def test_a_time_limit_leaves_room_to_confirm(make, clock):
    def slow(problem, candidate):
        clock[0] += 0.1
        return candidate["Tile"]

    with pytest.warns(UserWarning, match="partial"):
        study = make(target=gl.CustomTarget(slow, noisy=True), backend="random").run(seconds=5)
    assert study.best()["confirmation"].all() and clock[0] <= 5.1


def test_another_thread_reads_and_stops_a_run(make, score):
    stop, waiting, go, calls = threading.Event(), threading.Event(), threading.Event(), []

    def gated(problem, candidate):
        calls.append(candidate)
        if len(calls) == 7:
            waiting.set()
            go.wait(30)
        return score(problem, candidate)

    study = make(gated)
    runner = threading.Thread(target=study.run, kwargs={"budget": 400, "stop": stop})
    runner.start()
    assert waiting.wait(30)
    assert len(study.results) == 6 and not study.generation().finished and study.settings
    with pytest.raises(StudyError, match="running"):
        study.step()
    stop.set()
    go.set()
    runner.join()
    assert (len(calls), study.stopped, study.partial) == (7, "stop", True)
    assert_frame_equal(study.run(budget=30).results, make().run(budget=30).results)


def test_reading_all_the_while_does_not_disturb_a_run(make):
    study, sizes = make(), []
    runner, settings = threading.Thread(target=study.run, args=(48,)), study.settings
    runner.start()
    while runner.is_alive():
        sizes.append(len(study.results))
        assert set(study.best()["m"]) <= {64, 128} and study.settings == settings
        assert "of guided on 2 problems, measured on custom" in str(study)
        time.sleep(0.001)
    assert sizes == sorted(sizes)
    assert_frame_equal(study.results, make().run(budget=48).results)


def test_watch_is_called_after_each_candidate(make):
    study, seen = make(), []
    study.run(budget=5, watch=lambda: seen.append(study.measured))
    assert seen == [1, 2, 3, 4, 5]


def test_the_progress_bar_shows_only_when_asked(make, capsys):
    make().run(budget=3)
    assert capsys.readouterr() == ("", "")
    make().run(budget=3, progress=True)
    assert "% |" in capsys.readouterr().err


def test_the_progress_bar_moves_within_a_candidate(writer, monkeypatch):
    drawn = []
    monkeypatch.setattr(messages, "text_bar", lambda show: nullcontext(lambda done, caption: drawn.append(caption)))
    gl.tune([gl.Problem(size, 8, 8) for size in (4, 8, 16)], target=writer, backend="exhaustive", budget=2)
    assert drawn.count("1 candidate") == 3


def test_an_inner_loop_reports_on_the_bar_of_the_outer(monkeypatch):
    drawn = []
    monkeypatch.setattr(text, "text_bar", lambda show, delay: nullcontext(lambda *said: drawn.append(said)))
    for _ in text.with_progress("ab", "Layers", 2):
        assert list(text.with_progress("c", "Kernels", 1)) == ["c"]
    list(text.with_progress("c", "Kernels", 1))
    assert drawn[2:] == [(0.5, "Layers, 2 of 2."), (0.5, "Layers, 2 of 2. Kernels, 1 of 1."), (0, "Kernels, 1 of 1.")]


def test_a_pair_that_breaks_a_rule_is_skipped_with_the_reason(writer):
    study = gl.tune([gl.Problem(2, 8, 8), gl.Problem(4, 8, 8)], target=writer, backend="exhaustive", budget=100)
    table = study.results.query("not confirmation")
    skipped = table.query("status == 'skipped'")
    assert set(table["Tile"]) == {1, 2, 4}
    assert set(zip(skipped["m"], skipped["Tile"], skipped["note"], strict=True)) == {
        (2, 4, "fits: the tile is larger than m")
    }
    assert skipped["gflops"].isna().all() and len(writer.jobs) == len(table) - len(skipped)


def test_the_second_timing_names_the_winner(writer, problems):
    writer.second_timing = {"Tile=4 Depth=5 Unroll=2": 100.0, "Tile=4 Depth=5 Unroll=1": None}
    study = gl.tune(problems[0], target=writer, backend="exhaustive", budget=24)
    assert study.winners() == {problems[0]: "Tile=4 Depth=4 Unroll=2"}
    assert (study.measured, study.results["confirmation"].sum(), len(writer.rounds)) == (24, 5, 1)
    assert "Tile=4 Depth=5 Unroll=1" not in set(study.pareto(cost="registers", dominated=True)["solution"])
    study.run(budget=24)
    assert len(writer.rounds) == 1


def test_when_all_finalists_fail_the_next_are_tried(writer, problems):
    first = gl.tune(problems[0], target=type(writer)(), backend="exhaustive", budget=24).target.rounds[0]
    writer.second_timing = dict.fromkeys(first)
    best = gl.tune(problems[0], target=writer, backend="exhaustive", budget=24).best()
    assert best["confirmation"][0] and best["solution"][0] == writer.rounds[1][0] and best["solution"][0] not in first


def test_the_front_trades_speed_for_cost(writer, problems):
    front = gl.tune(problems[0], target=writer, backend="exhaustive", budget=24).pareto(cost="registers")
    assert sorted(zip(front["registers"], front["gflops"], strict=True)) == [(1, 493), (2, 498), (4, 502)]


def test_a_search_in_which_nothing_works_says_why(make):
    with pytest.warns(UserWarning, match="No candidate works.*ZeroDivisionError"):
        study = make(lambda problem, candidate: 1 / 0).run(budget=20)
    assert study.best().empty and study.winners() == {} and study.measured == 20


def test_results_are_a_copy(make):
    study = make().run(budget=4)
    table = study.results
    table["gflops"] = pd.NA
    study.candidate(table["solution"][0]).clear()
    assert study.results["gflops"].notna().any() and study.candidate(table["solution"][0])


def test_a_backend_that_repeats_itself_ends_the_search(make, path, problems):
    class Stuck(Backend):
        def propose(self, limit=None):
            return [Proposal({"Tile": 1, "Depth": 1, "Unroll": 1})]

        def tell(self, outcomes):
            pass

    study = make(backend=Stuck).run(budget=10)
    assert (study.measured, len(study.results), study.stopped) == (1, 2, "finished")


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"problems": []}, InputError, "at least one problem"),
        ({"problems": "512x512x512"}, InputError, "gl.Problem"),
        ({"target": len}, InputError, "CustomTarget"),
        ({"space": {"Tile": [1]}}, InputError, "SearchSpace"),
        ({"space": None}, UnsupportedError, "no space of its own"),
        ({"space": gl.SearchSpace({"Tile": [1, 2]}, valid=lambda c: False)}, InputError, "valid rejected 2"),
        ({"backend": "gided"}, InputError, "Did you mean 'guided'"),
        ({"settings": {"popsize": 4}}, InputError, "pop_size"),
        ({"seed": -1}, InputError, "seed"),
        ({"client": "tcp://127.0.0.1:8786"}, InputError, "Client"),
    ],
)
def test_a_refused_study_leaves_no_file(make, path, changes, error, words):
    with pytest.raises(error, match=words):
        make(path=path, **changes)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("limits", [{"budget": -1}, {"budget": 2.5}, {"seconds": float("nan")}, {"stop": True}])
def test_bad_limits_are_named(make, limits):
    with pytest.raises(InputError, match=next(iter(limits))):
        make().run(**limits)


@pytest.mark.parametrize(("backend", "asked"), [("guided", 2), ("exhaustive", 0), ("ductile", 0)])
def test_a_target_ranks_initial_candidates_only_for_a_backend_that_uses_them(writer, problems, backend, asked):
    calls = []
    writer.starts = lambda problem: calls.append(problem) or []
    gl.Study(problems, target=writer, backend=backend).step()
    assert len(calls) == asked
