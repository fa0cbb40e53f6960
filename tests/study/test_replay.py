import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gemmlab as gl
from gemmlab.errors import InputError, UnsupportedError

PROBLEM = gl.Problem(8, 8, 8)


def sweep(**columns):
    return pd.DataFrame({"m": 8, "n": 8, "k": 8} | columns)


def replayed(table, **options):
    return gl.tune(PROBLEM, target=gl.ReplayTarget(table, **options), backend="exhaustive", budget=100)


def test_a_replay_gives_the_search_that_the_device_would(make, problems):
    target = gl.ReplayTarget(make(backend="exhaustive").run(budget=480).results)
    assert target.problems == problems and target.optimum(problems[0]) == 504
    assert_frame_equal(gl.tune(problems, target=target, budget=30).results, make().run(budget=30).results)


def test_only_recorded_combinations_are_proposed():
    study = replayed(sweep(Tile=[1, 1, 2], Depth=[1, 2, 2], gflops=[5, 7, 6]))
    assert study.results[["Tile", "Depth", "gflops"]].values.tolist() == [[1, 1, 5], [1, 2, 7], [2, 2, 6]]


def test_repeats_give_their_median_and_any_fault_counts():
    table = sweep(Tile=[1, 1, 1, 2, 2], gflops=[5, 90, 6, 99, None], status=["ok"] * 4 + ["wrong"])
    study = replayed(table)
    assert study.results["status"].tolist() == ["ok", "wrong"] and study.best()["gflops"].tolist() == [6]


def test_solutions_without_parameters_are_searched_by_name():
    assert replayed(sweep(solution=["a", "b", "c"], us=[3, 1, 2])).winners() == {PROBLEM: "b"}


def test_a_table_without_sizes_stands_for_any_problem():
    assert replayed(pd.DataFrame({"Tile": [1, 2], "us": [2.0, 1.0]})).best()["Tile"].tolist() == [2]


def test_devices_are_never_mixed():
    table = sweep(Tile=[1, 2, 1, 2], gflops=[1, 2, 40, 30], device=["a", "a", "b", "b"])
    with pytest.raises(InputError, match="mixes devices"):
        replayed(table)
    assert replayed(table, device="a").best()[["device", "gflops"]].values.tolist() == [["a", 2]]


@pytest.mark.parametrize(
    ("table", "error", "words"),
    [
        ("bench.log", InputError, "gl.read_bench"),
        (sweep(Tile=[1]), InputError, "gflops"),
        (sweep(gflops=[1]), InputError, "nothing can be searched"),
        (sweep(Tile=[1], gflops=[None], status="untimed"), InputError, "no measurement"),
        (sweep(Tile=[1, 2], gflops=1, basis=["measured", "modelled"]), InputError, "mixes measured and modelled"),
        (sweep(m=9, Tile=[1], gflops=1), UnsupportedError, "has no 8×8×8"),
    ],
)
def test_a_table_that_cannot_serve_is_explained(table, error, words):
    with pytest.raises(error, match=words):
        replayed(table)
