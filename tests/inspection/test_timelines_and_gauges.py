from itertools import pairwise

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gemmlab as gl
from gemmlab.inspection import resource_use, timeline
from gemmlab.inspection.resource_use import gauges
from gemmlab.inspection.timeline import planned
from gemmlab.kernels.schedule import Schedule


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


@pytest.mark.parametrize("name", ["avx2", "neon", "gfx942", "sm_90a"])
def test_planned_resources_are_the_kernels(name):
    on_cpu = name in ("avx2", "neon")
    target = gl.target(name, threads=1) if on_cpu else gl.target(name)
    problem = gl.Problem(200, 200, 200, dtype="f32" if on_cpu else "f16")
    kernel = target.kernel(problem, {"PackA": 1} if on_cpu else {"StreamK": 1})
    planned, built = resource_use.resources(kernel.plan, {}), resource_use.cost_texts(kernel.resources)
    assert (planned["shared"], planned["workspace"]) == (built["shared"], built["workspace"])
    assert "0 B" not in planned.values()


@pytest.mark.parametrize(("tiles", "busy"), [(2, 0.5), (4, 1), (7, 1), (9, 5 / 8)])
def test_a_trace_that_goes_to_plan_has_the_plans_lanes_and_busy_share(tiles, busy):
    """Four processors, with places for two workgroups each."""
    schedule = Schedule(tiles, 1, 1, 10, 0, grid=tiles)
    plan = timeline.planned(schedule, 8, 4)
    table = pd.DataFrame(plan.spans).rename(columns={"start": "start_us", "stop": "stop_us"})
    trace = timeline.traced(schedule, table.assign(unit=100 + table["worker"] % 4, worker=table["tile"]), 4)
    assert (trace.spans, trace.workers, trace.busy) == (plan.spans, plan.workers, plan.busy)
    assert plan.busy == busy
