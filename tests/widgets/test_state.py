from itertools import combinations, pairwise

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gemmlab as gl
from gemmlab.targets.base import Measurement
from gemmlab.widgets import ParetoExplorer
from gemmlab.widgets.state import editing
from gemmlab.widgets.state.benchmarks import filtered
from gemmlab.widgets.state.kernels import InspectedKernel
from gemmlab.widgets.state.lineage import diversity, random_search
from gemmlab.widgets.state.selection import Selection


@given(st.lists(st.integers(0, 9), min_size=1, max_size=8))
def test_random_search_is_the_median_over_all_draws(scores):
    for draws, median in enumerate(random_search(scores, 10), 1):
        bests = sorted(map(max, combinations(scores, draws)))
        assert median == bests[len(bests) // 2]


def test_diversity():
    assert [diversity([{"g": value} for value in values], "g") for values in ("aaa", "abc", "aab")] == pytest.approx(
        [0, 1, 2 / 3]
    )


def test_typed_values():
    assert editing.values_of("48, K, [16, 16]", "g") == [48, "K", [16, 16]]
    assert editing.merged([64, 128, 0], [96, 64]) == [64, 96, 128, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m", "Cannot read"),
        ("mm > 1", "Did you mean 'm'"),
        ("m > x", "holds numbers"),
        ("s < a", "holds text"),
        ("m > 9", "No row"),
    ],
)
def test_filters(text, message):
    table = pd.DataFrame({"m": [1, 2, 3], "s": ["MT(64", "mt(128", "x"]})
    assert filtered(table, "m >= 2, s ~ MT(")["m"].tolist() == [2]
    with pytest.raises(gl.GemmlabError, match=message):
        filtered(table, text)


def test_an_emulated_trace_is_busy_on_no_more_compute_units_than_its_plan():
    kernel = gl.target("gfx942").kernel(gl.Problem(128, 128, 256, dtype="f16"), {})
    inspected = InspectedKernel(kernel, edited=False)
    inspected.run_traced()
    assert inspected.planned.busy == 4 / 304 and 2 / 304 < inspected.trace.busy < 4 / 304
    assert inspected.planned.workers == inspected.trace.workers == 304


@pytest.mark.parametrize("name", ["gfx90a", "cpu"])
def test_a_trace_tells_its_progress_and_ends_when_it_is_told_to(name):
    inspected, shares = InspectedKernel(gl.target(name).kernel(gl.Problem(64, 64, 256), {}), edited=False), []

    def go_on():
        shares.append(inspected.progress)
        return inspected.progress < 0.4

    inspected.run_traced(go_on)
    assert inspected.trace is None and inspected.progress is None
    assert 0.4 <= shares[-1] < 0.6 and all(a <= b for a, b in pairwise(shares))
    inspected.run_traced()
    assert inspected.trace.spans


def test_the_fastest_vendor_is_timed_once_on_each_problem(monkeypatch):
    problems, asked = [gl.Problem(8, 8, 8), gl.Problem(8, 8, 16, lda=12)], []

    def versus_vendor(job):
        asked.append(job.problem)
        rates = {"gemmlab": 9.0} | ({"slow": 2.0, "quick": 3.0} if job.problem.lda else {})
        return {name: Measurement("ok", rate, 1 / rate) for name, rate in rates.items()} | {
            "bad": Measurement("failed")
        }

    target = gl.CustomTarget(lambda problem, candidate: 1.0)
    monkeypatch.setattr(target, "versus_vendor", versus_vendor)
    selection = Selection.of(gl.tune(problems, target=target, space=gl.SearchSpace({"Tile": [1]}), backend="random"))
    selection.data.lines.time_vendor(selection.data.study, selection.data.tasks)
    selection.data.lines.time_vendor(selection.data.study, selection.data.tasks)
    assert asked == problems
    assert [selection.data.levels(number).get("vendor") for number in (0, 1)] == [None, ("quick", 3.0)]


def test_linked_views_share_one_selection_and_one_source_of_data(study):
    pareto = ParetoExplorer(study.run(8), peak=150)
    other = ParetoExplorer(pareto.selection)
    other.selection.select(problem=1)
    assert pareto.selection.problem == study.problems[1]
    assert other.data is pareto.data and other.data.levels(1) == {"peak": ("peak", 150)}


def test_a_chosen_solution_ends_with_its_table(study):
    selection = Selection.of(study.run(8).results)
    selection.select(selection.solution)
    selection.data.load(study.results.head(1).assign(solution="another"))
    assert selection.following and selection.solution == "another"
