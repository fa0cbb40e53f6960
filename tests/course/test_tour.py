from types import SimpleNamespace

import numpy as np
import pytest

import gemmlab as gl
from gemmlab.course import tour


def test_the_solution_passes(solution):
    assert tour.check_operands(solution("01", "operands"))


@pytest.mark.parametrize(
    ("answer", "counterexample"),
    [
        (lambda x, w: (x, w), "x of 5×7 and w of 7×5, your a is not column-major"),
        (lambda x, w: (np.asfortranarray(x), np.asfortranarray(w)), "your a is a copy"),
        (lambda x, w: (x.T, w.T), "d.T is 7×7, but x @ w is 5×5"),
        (lambda x, w: (x.reshape(-1).reshape(x.shape, order="F"), w.reshape(-1).reshape(w.shape, order="F")), "d.T[0"),
        (lambda x, w: (w.T, w.T), "a has 7 columns but b has 5 rows"),
        (lambda x, w: x @ w, "return two matrices"),
    ],
)
def test_wrong_operands_get_a_counterexample(answer, counterexample):
    verdict = tour.check_operands(answer)
    assert verdict.outcome == "failed" and counterexample in verdict.message


@pytest.mark.parametrize(("name", "multiply"), [("avx2", "vfmadd231ps"), ("avx512", "vfmadd231ps"), ("neon", "fmla")])
def test_the_loops_are_what_the_tour_says_on_every_cpu(name, multiply):
    target, problem = gl.target(name, threads=2), gl.Problem(150, 100, 3000)
    kernel = target.kernel(problem, {"ThreadTile0": 2, "ThreadTile1": 5, "Unroll": 1, "StreamK": 3})
    assert tour.main_loop(kernel).count(multiply) == 2 * 5
    loop = tour.persistent_loop(kernel).text
    assert loop.count("PersistentLoopStart") >= 2 and multiply not in loop
    assert "registers" in target.rejections(problem, {"ThreadTile0": 6, "ThreadTile1": 8})


def test_a_gpu_loop_is_short_enough_for_a_page():
    problem = gl.Problem(512, 512, 512, dtype="bf16", trans="TN")
    loop = tour.main_loop(gl.target("sm_90a").kernel(problem, {"MacroTile1": 256, "SourceSwap": 0}))
    assert "m64n256k16" in loop and "{%sum0, …, %sum127}" in loop


def test_numpy_is_judged_on_one_thread_where_its_threads_are_starved(monkeypatch):
    seconds = iter([2e-3, 4e-3, 90e-3] * tour.TURNS)  # made up: ours, NumPy alone, and NumPy on all threads
    monkeypatch.setattr(tour, "_seconds", lambda call, **options: next(seconds))
    x = np.ones((100, 100), np.float32)
    speeds = tour.versus_numpy(SimpleNamespace(matmul=np.matmul), [(x, x)])
    assert speeds.iloc[0].to_dict() == pytest.approx({"gemmlab": 1, "NumPy": 0.5})
