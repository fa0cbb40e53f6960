import math

import pytest

import gemmlab as gl
from gemmlab.course import forks


def test_the_solutions_pass(solution):
    assert forks.check_best_tile(solution("04", "best_tile"))
    assert forks.stuck_space().census().valid == 0
    assert forks.check_rescue(solution("04", "rescue"))


@pytest.mark.parametrize(
    ("best_tile", "said"),
    [
        (lambda registers: (math.isqrt(registers),) * 2, "4×4, which needs 21"),
        (lambda registers: (2, (registers - 3) // 2), "3×4 fits too"),
        (lambda registers: (3, 4), "For 32 registers"),
        (lambda registers: 12, "Return (height, width)"),
    ],
)
def test_a_wrong_tile_gets_a_counterexample(best_tile, said):
    verdict = forks.check_best_tile(best_tile)
    assert verdict.outcome == "failed" and said in verdict.message


@pytest.mark.parametrize(
    ("rescue", "said"),
    [
        (lambda space: space.replace({"1LDSBuffer": [0, 1]}), "global read: 112 lines"),
        (lambda space: space.replace(rules=None), "LDS: needs 98,304"),
        (lambda space: space.replace({"DepthU": [32, 64, 128]}), "must stay"),
        (lambda space: space.replace({"1LDSBuffer": [1]}), "has lost 0"),
        (lambda space: space.replace({"1LDSBuffer": [0, 1], "GlobalReadVectorWidthB": [2, 4, 8]}), "added 3"),
        (lambda space: space.replace({"LDSBuffer": [1]}), "1LDSBuffer"),
        (lambda space: space.parameters, "Return a gl.SearchSpace"),
    ],
)
def test_a_wrong_rescue_is_told_what_still_stands(rescue, said):
    verdict = forks.check_rescue(rescue)
    assert verdict.outcome == "failed" and said in verdict.message


def test_the_diagram_puts_columns_in_the_sets_that_the_lesson_says():
    assert forks.cache_sets(1024, 3) == [0, 0, 0] and forks.cache_sets(1040, 3) == [0, 1, 2]


def test_the_model_still_says_what_the_lesson_says_of_deep_slices():
    gpu, tile = gl.target(forks.ARCH), {"MatrixInstruction": [16, 16, 16, 1, 1, 2, 2, 2, 2]}
    deep = {depth: tile | {"DepthU": depth} for depth in (16, 32, 48, 64, 96, 128)}
    assert "LDS" in gpu.rejections(forks.PROBLEM, tile | {"DepthU": 144})
    assert min(deep, key=lambda depth: gpu.estimate(forks.PROBLEM, deep[depth])) == 128
    assert [gpu.terms(forks.PROBLEM, deep[depth])["occupancy"] for depth in (48, 64)] == [2, 1]
    change = gl.explain(*(gpu.kernel(forks.PROBLEM, deep[depth]) for depth in (96, 128)))
    assert change.steps["moved"].item().lower().startswith("loads")
