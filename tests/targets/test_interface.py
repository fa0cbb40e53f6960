"""What callers may ask of any target or plan, without knowing its family."""

import re
from pathlib import Path

import pytest

import gemmlab as gl
from gemmlab.errors import UnsupportedError
from gemmlab.targets.base import Job

PACKAGE = Path(gl.__file__).parent


@pytest.mark.parametrize(
    ("target", "dtype", "candidate", "tile", "processors"),
    [
        ({"name": "avx2", "threads": 3}, "f32", {"MacroTile0": 96, "MacroTile1": 48}, (96, 48), (3, "thread")),
        (
            {"name": "sm_80", "multiprocessors": 10},
            "f16",
            {"MacroTile0": 128, "MacroTile1": 64},
            (128, 64),
            (10, "multiprocessor"),
        ),
        (
            {"name": "gfx942"},
            "f16",
            {"MatrixInstruction": [16, 16, 16, 1, 1, 4, 2, 2, 2]},
            (128, 64),
            (304, "compute unit"),
        ),
    ],
)
def test_a_plan_reports_its_tile_and_its_use_of_the_device(target, dtype, candidate, tile, processors):
    plan = gl.target(**target).kernel(gl.Problem(1536, 1536, 512, dtype=dtype), candidate).plan
    assert (plan.tile, plan.processors) == (tile, processors)
    assert plan.resident % processors[0] == 0 and plan.edge_waste()[0] == 0
    assert plan.costs.keys() == {"registers", "shared_bytes", "workspace_bytes"}
    registers = plan.resource_use()[0]
    assert 0 < registers.used <= min(registers.available, plan.costs["registers"])


def test_a_target_of_scores_answers_the_questions_about_kernels():
    target, problem = gl.CustomTarget(lambda problem, candidate: 1.0), gl.Problem(8, 8, 8)
    assert (target.writes_kernels, dict(target.forks), target.scores(problem)) == (False, {}, [])
    assert target.judge(problem, {}) == (None, {})
    with pytest.raises(UnsupportedError, match="workload's data"):
        target.measure_on_operands(Job(problem, {}))


def test_no_caller_tests_for_a_class_of_target():
    callers = [path for path in PACKAGE.rglob("*.py") if not {"targets", "course"} & {*path.relative_to(PACKAGE).parts}]
    assert [path.name for path in callers if re.search(r"isinstance\(.*\wTarget\b", path.read_text("utf-8"))] == []
