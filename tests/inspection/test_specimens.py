from itertools import pairwise

import pandas as pd
import pytest

import gemmlab as gl
from gemmlab.inspection import resource_use, timeline
from gemmlab.kernels.schedule import Schedule
from gemmlab.widgets.state.kernels import InspectedKernel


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
