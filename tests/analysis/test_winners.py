import io
import math
import warnings

import pandas as pd
import pytest

import gemmlab as gl
from gemmlab.analysis import winners
from gemmlab.analysis.scores import AnalysisWarning
from gemmlab.errors import InputError


def first(gflops):
    return {"gflops": gflops, "first_choice": True}


def test_a_solution_is_judged_by_its_median_and_condemned_by_one_wrong_answer(table_of):
    table = table_of({8: {"lucky": [900, 10, 11], "steady": [50, 51, 52], "wrong": [999, "wrong"], "dead": "failed"}})
    best = winners(table)
    assert best[["solution", "gflops", "solutions"]].values.tolist() == [["steady", 51, 2]]
    assert table.loc[best.index[0], "gflops"] == 51


def test_a_confirmation_replaces_the_search_timing(table_of):
    again = {"gflops": 40, "confirmation": True}
    crash = {"status": "failed", "confirmation": True}
    assert winners(table_of({8: {"a": [90, 91, again], "b": 50, "c": [99, crash]}}))["solution"].tolist() == ["b"]


def test_unusable_rows_of_a_log_never_win_or_spoil_the_mean():
    header = "transA,transB,batch_count,m,n,k,a_type,hipblaslt-Gflops,hipblaslt-GB/s,us,norm_error,atol,rtol"
    tails = ["999999,1,2,0,0,0", "3.2733e+06,1,0.6,0,0,0", "inf,inf,0,0,0,0", "-nan,-nan,-nan,0,0,0"]
    tails.append("9e+06,1,0.2,0.9,failed,failed")
    log = "".join(f"[{i}]:{header}\n    N,N,1,1000,1000,1000,f16_r,{tail}\n" for i, tail in enumerate(tails))
    best = winners(gl.read_bench(io.StringIO(log)))
    assert best["gflops"].tolist() == [3.2733e6]
    assert best.attrs["gain"] == pytest.approx(3.2733e6 / 999999)


def test_the_gain_is_a_geometric_mean_without_call_counts(table_of):
    best = winners(table_of({8: {"a": first(10), "b": 40}, 16: {"a": first(20), "b": 10}, 32: {"a": "failed"}}))
    assert best["gain"].tolist() == [4, 1]
    assert best.attrs["gain"] == pytest.approx(2)
    assert "1 problem" in best.attrs["note"]


@pytest.mark.parametrize("together", [False, True])
def test_with_call_counts_the_gain_is_the_ratio_of_total_times(table_of, together):
    table = table_of({8: {"a": first(10), "b": 40}, 16: {"a": first(20), "b": 10}})
    log = table_of({8: {None: [{"calls": 1}, {"calls": 2}]}, 16: {None: {"calls": 5}}}, status="untimed", device=None)
    best = winners(pd.concat([table, log])) if together else winners(table, calls=log)
    assert best["calls"].tolist() == [3, 5]
    assert best.attrs["gain"] == pytest.approx((3 * 8 / 10 + 5 * 16 / 20) / (3 * 8 / 40 + 5 * 16 / 20))


def test_a_log_of_other_problems_is_refused_with_the_difference(table_of):
    log = table_of({8: {None: "untimed"}}, calls=3, dtype="f16", device=None)
    with pytest.raises(InputError, match=r"dtype \(f16 against f32\)"):
        winners(table_of({8: {"a": 1}}), calls=log)


def test_a_failed_first_choice_gives_no_gain(table_of):
    best = winners(table_of({8: {"a": {"status": "wrong", "first_choice": True}, "b": 40}}))
    assert math.isnan(best["gain"].item())
    assert best.attrs["gain"] is None


@pytest.mark.parametrize("apart", [{"device": "other"}, {"basis": "modelled"}, {"beta": 1.0}, {"compute_units": 80}])
def test_rows_from_another_place_or_problem_are_never_ranked_together(table_of, apart):
    assert len(winners(pd.concat([table_of({8: {"a": 1}}), table_of({8: {"b": 2}}, **apart)]))) == 2


def test_without_sizes_the_shortest_time_wins():
    table = pd.DataFrame({"solution": ["a", "b"], "us": [5.0, 3.0]})
    assert winners(table)["solution"].tolist() == ["b"]


@pytest.mark.parametrize("bad", ["bench.log", pd.DataFrame({"m": [1]}), pd.DataFrame({"gflops": ["fast"]})])
def test_anything_but_a_results_table_is_refused(bad):
    with pytest.raises(InputError):
        winners(bad)


def test_a_first_choice_that_met_no_rival_gives_no_gain(table_of):
    best = winners(table_of({8: {"Default": first(10)}, 16: {"b": 40}}))
    assert best.attrs["gain"] is None
    assert "no gain" in best.attrs["note"]


def scaled(factor):
    return f"scaled for drift: the machine took {factor:.2f} times as long as at first"


@pytest.mark.parametrize(
    ("gflops", "columns", "remark"),
    [
        (1_400_000, {"device": "NVIDIA H100 80GB HBM3", "dtype": "f16"}, "peak: 1 winner, at up to 1,400,000 GFLOPS"),
        (700_000, {"device": "H100"}, "peak: 1 winner"),
        (2_700_000, {"device": "H100", "dtype": "f16", "epilogue": "sparse"}, "peak: 1 winner"),
        (2_700_000, {"device": "H100", "dtype": None}, "peak: 1 winner"),
        (100, {"note": scaled(5.2)}, "1 winner, by up to 5.20 times"),
    ],
)
def test_a_winner_that_is_hard_to_believe_is_kept_and_remarked_on(table_of, gflops, columns, remark):
    table = table_of({64: {"a": gflops, "b": 10}}, **columns)
    with pytest.warns(AnalysisWarning, match=remark) as caught:
        assert winners(table)["solution"].tolist() == ["a"]
    assert caught[0].filename == __file__
    assert remark in gl.analysis.summary(table)


@pytest.mark.parametrize(
    ("gflops", "columns"),
    [
        (1_100_000, {"device": "H100", "dtype": "f16"}),
        (450_000, {"device": "H100"}),
        (1_000_000, {"device": "MI300X", "compute_type": "f32_bf16"}),
        (1_900_000, {"device": "H100", "dtype": "f16", "epilogue": "sparse"}),
        (1_900_000, {"device": "H100", "dtype": "f8/f16"}),
        (300_000, {"device": "RTX 4090", "dtype": "f16", "compute_type": "f16"}),
        (9_000_000, {"device": "MI355X", "dtype": "f4"}),
        (9_000_000, {"device": "card"}),
        (100, {"note": scaled(1.9)}),
    ],
)
def test_a_believable_winner_gets_no_remark(table_of, gflops, columns):
    table = table_of({64: {"a": gflops, "b": {"gflops": 10, "note": scaled(5.2)}}}, **columns)
    with warnings.catch_warnings(action="error"):
        winners(table)
    assert "note:" not in gl.analysis.summary(table)
