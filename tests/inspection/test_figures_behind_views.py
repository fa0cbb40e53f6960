from itertools import combinations, pairwise

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gemmlab as gl
from gemmlab.inspection.resource_use import gauges
from gemmlab.inspection.timeline import planned
from gemmlab.kernels.schedule import Schedule
from gemmlab.widgets.state import editing
from gemmlab.widgets.state.benchmarks import filtered
from gemmlab.widgets.state.lineage import diversity, random_search


@given(st.integers(1, 20), st.integers(1, 9), st.integers(0, 5), st.integers(1, 7), st.integers(1, 3))
def test_a_plan_runs_every_iteration_once_and_adds_only_what_is_saved(tiles, iterations, mode, units, split):
    values = gl.target("avx2").parameters() | {"StreamK": mode, "StreamKSplit": split, "GlobalSplitU": split}
    timeline = planned(Schedule.of((tiles, 1, 1), iterations, values, units), units)
    run = [(s.tile, i) for s in timeline.spans if s.phase == "compute" for i in range(s.begin, s.end)]
    assert sorted(run) == [(tile, i) for tile in range(tiles) for i in range(iterations)]
    assert all(a.stop <= b.start for worker in range(units) for a, b in pairwise(timeline.items(worker)))
    added = {span.tile: span.start for span in timeline.spans if span.phase == "add"}
    assert all(span.stop <= added[span.tile] for span in timeline.spans if span.phase == "save")


def test_stream_k_fills_the_last_wave():
    whole, shared = (planned(Schedule(9, 1, 1, 4, mode, grid=4), 4) for mode in (0, 1))
    assert (whole.length, whole.busy, shared.length, shared.busy) == (12, 0.75, 9, 1.0)


def test_gauges():
    target, tile = gl.target("sm_90a"), {"MacroTile0": 128, "MacroTile1": 128, "StreamK": 0}
    plan = target.judge(gl.Problem(192, 128, 4096, dtype="bf16"), tile)[0]
    shares = {gauge.name: gauge.share for gauge in gauges(plan)}
    assert shares["Edge waste"] == 0.25 and shares["Shared memory"] == plan.shared_bytes / (227 << 10)
    plan = gl.target("avx2", threads=4).judge(gl.Problem(96, 8, 8), {"MacroTile0": 16, "ThreadTile1": 8})[0]
    found = {gauge.name: gauge for gauge in gauges(plan)}
    assert found["Vector registers"].text == "19 of 16" and found["Last-wave use"].share == 0.5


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
