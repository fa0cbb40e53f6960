import io
import math

import numpy as np
import pandas as pd
import pytest

import gemmlab as gl
from gemmlab.errors import FormatError, InputError, StudyError

PROBLEMS = [gl.Problem(100, 50, 10), gl.Problem(200, 50, 10)]
TILES = gl.SearchSpace({"Tile": [1, 2, 3]})


def row_for(result):
    study = gl.Study(PROBLEMS[0], target=gl.CustomTarget(lambda problem, candidate: result), space=TILES)
    return study.measure({"Tile": 1}).iloc[0]


@pytest.mark.parametrize("result", [50, 50.0, np.float32(50), np.array([50.0]), {"gflops": 50}, {"us": 2}])
def test_a_rate_or_a_time_gives_both(result):
    assert row_for(result)[["status", "gflops", "us"]].tolist() == ["ok", 50, 2]


@pytest.mark.parametrize("result", [math.nan, math.inf, -1, 0, None, "50", True, [1, 2], {}, {"gflops": 1, "m": 2}])
def test_anything_else_is_a_failed_row(result):
    row = row_for(result)
    assert row["status"] == "failed" and math.isnan(row["gflops"]) and "returned" in row["note"]


def test_costs_become_columns():
    assert row_for({"gflops": 1, "registers": 24, "watts": 3.5})[["registers", "watts"]].tolist() == [24, 3.5]


def test_a_cost_is_not_taken_for_a_parameter(make):
    study = make(lambda problem, candidate: {"gflops": 1, "watts": candidate["Tile"]}).run(budget=4)
    assert list(gl.ReplayTarget(study.results).parameters()) == ["Tile", "Depth", "Unroll"]


def test_the_function_is_called_in_proposal_order_and_may_raise_or_edit_its_argument(make):
    calls = []

    def score(problem, candidate):
        calls.append(dict(candidate))
        return 1 / (candidate.pop("Unroll") - 3) ** 2

    study = make(score, problems=PROBLEMS[0])
    table = study.step()
    assert calls == [proposal.candidate for proposal in study.generation().proposals]
    assert (table["status"] == "failed").tolist() == (table["Unroll"] == 3).tolist()
    assert set(table["note"]) == {"", "ZeroDivisionError: division by zero"}


def batched(text, wrap=str):
    """A study whose benchmark hands back `text`, in which {0}, {1} and {2} are the solutions' names."""
    target = gl.CustomTarget(batch=lambda problems, solutions: wrap(text.format(*solutions)))
    return gl.Study(PROBLEMS, target=target, space=TILES, backend="exhaustive")


HEADER = "GFlops, SizeI, SizeJ, SizeK, SizeL, LDD, TotalFlops, {0}, {1}, {2}\n"
FIRST, SECOND = "0, 100, 50, 1, 10, 100, 100000, ", "1, 200, 50, 1, 10, 200, 200000, "
GOOD = HEADER + FIRST + "10.5, -1, 3.2733e+06\n" + SECOND + "20, 40, 0\n"


@pytest.mark.parametrize(
    ("text", "wrap"),
    [
        (GOOD, str),
        (GOOD, lambda text: io.BytesIO(text.replace("\n", "\r\n").encode("utf-16"))),
        (GOOD, lambda text: pd.read_csv(io.StringIO(text))),
        ("Results\n\n" + GOOD.replace(",", ";").replace(".", ","), str),
        (HEADER + SECOND + "20, 40, 0\n" + FIRST + "10.5, -1, 3273300\n", str),
        ("{2},{1},{0}\n3273300,-1,10.5\n0,40,20\n", str),
    ],
)
def test_a_results_csv_scores_a_generation(text, wrap):
    table = batched(text, wrap).step().fillna({"gflops": 0})
    assert table[["Tile", "m", "status", "gflops"]].values.tolist() == [
        [1, 100, "ok", 10.5],
        [1, 200, "ok", 20],
        [2, 100, "wrong", 0],
        [2, 200, "ok", 40],
        [3, 100, "ok", 3273300],
        [3, 200, "skipped", 0],
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GOOD.replace("40", "fast"), r"row 2 \(200×50×10 f32 NN\) on line 3, column 'S\w+': the cell is 'fast'"),
        (GOOD.replace("40", "nan"), "row 2 .* not a number"),
        (GOOD.replace("40", "-7"), "row 2 .* is -7"),
        (GOOD.replace(", 0\n", "\n"), r"row 2 .* column 'S\w+': the cell is missing"),
        (GOOD.replace("{1}", "other"), r"no column 'S\w+'"),
        (GOOD.replace("10.5", "10,5"), "line 2, has more cells"),
        (GOOD.replace(",", "\t").replace("10.5", "10,500").replace("3.2733e+06", "3"), "line 2: '10,500' is ambiguous"),
        (HEADER + FIRST + "1, 2, 3\n", "no row for problem 1, 200×50×10"),
        (GOOD + SECOND + "1, 2, 3\n", "line 4, is one row too many"),
        ("", "empty"),
    ],
)
def test_a_fault_in_the_csv_is_placed_and_blames_no_candidate(text, words):
    study = batched(text)
    with pytest.raises(FormatError, match=words):
        study.step()
    assert study.results.empty


def test_a_broken_benchmark_gets_the_same_generation_again(make, tmp_path):
    calls = []

    def benchmark(problems, solutions):
        calls.append(list(solutions))
        if len(calls) == 1:
            raise OSError("no such program")
        rows = [{name: candidate["Tile"] for name, candidate in solutions.items()} for _ in problems]
        pd.DataFrame(rows).to_csv(tmp_path / "results.csv")
        return tmp_path / "results.csv"

    study = make(target=gl.CustomTarget(batch=benchmark), backend="random", settings={"batch": 40})
    with pytest.raises(StudyError, match="no such program"):
        study.step()
    table = study.run(budget=50).results
    assert calls[0] == calls[1] and list(map(len, calls)) == [40, 40, 10]
    assert (table["gflops"] == table["Tile"]).all()


@pytest.mark.parametrize(
    "arguments", [{}, {"function": 3}, {"function": len, "batch": len}, {"batch": len, "name": ""}]
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(InputError):
        gl.CustomTarget(**arguments)
