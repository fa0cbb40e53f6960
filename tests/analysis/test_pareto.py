import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gemmlab as gl
from gemmlab.analysis.scores import AnalysisWarning
from gemmlab.errors import InputError

points = st.lists(st.tuples(st.integers(1, 5), st.integers(0, 4)), min_size=1, max_size=8)


@settings(max_examples=60)
@given(st.lists(points, min_size=1, max_size=3))
def test_a_front_is_exactly_the_points_that_no_other_dominates(table_of, problems):
    results = {
        m: {f"s{i}": {"gflops": gflops, "registers": cost} for i, (gflops, cost) in enumerate(own)}
        for m, own in enumerate(problems, 1)
    }
    expected = {
        (m, f"s{i}")
        for m, own in enumerate(problems, 1)
        for i, point in enumerate(own)
        if not any(other != point and other[0] >= point[0] and other[1] <= point[1] for other in own)
    }
    front = gl.pareto(table_of(results), cost="registers")
    assert set(zip(front["m"], front["solution"], strict=True)) == expected
    everything = gl.pareto(table_of(results), cost="registers", dominated=True)
    assert (len(everything), everything["on_front"].sum()) == (sum(map(len, problems)), len(expected))


@pytest.mark.parametrize("other", ["16x64x64", gl.Problem(16, 64, 64)])
def test_a_front_against_another_size(table_of, other):
    table = table_of({8: {"a": 9, "b": 5, "c": 4, "only here": 99}, 16: {"c": 3, "b": 7, "a": 1}})
    front = gl.pareto(table, cost=other)
    assert front[front["m"] == 8][["solution", "other_gflops"]].values.tolist() == [["b", 7], ["a", 1]]
    assert "1 result" in front.attrs["note"]


def test_without_a_cost_it_ranks_and_says_why(table_of):
    with pytest.warns(AnalysisWarning, match="ranking, not a front"):
        ranking = gl.pareto(table_of({8: {"a": 1, "b": 3, "c": 3, "d": "wrong"}}))
    assert ranking[["solution", "rank"]].values.tolist() == [["b", 1], ["c", 1], ["a", 3]]


def test_the_default_cost_is_the_first_that_varies(table_of):
    results = {8: {"a": {"gflops": 1, "code_bytes": 1}, "b": {"gflops": 2, "code_bytes": 2}}}
    assert gl.pareto(table_of(results, registers=16)).attrs["cost"] == "code_bytes"


@pytest.mark.parametrize(
    ("cost", "message"),
    [("us", "reciprocal"), ("registres", "Did you mean 'registers'"), ("9x9x9", "no problem"), ("solution", "numbers")],
)
def test_a_bad_cost_is_refused(table_of, cost, message):
    with pytest.raises(InputError, match=message):
        gl.pareto(table_of({8: {"a": 1}}), cost=cost)
