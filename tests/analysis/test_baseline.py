import io

import pandas as pd
import pytest

import gemmlab as gl
from gemmlab.analysis import summary, versus, winners

RESULTS = {
    64: {"cuBLAS": 100, "a": 150, "b": 120},
    128: {"cuBLAS": 100, "a": 50, "b": 80},
    256: {"cuBLAS": 100},
    512: {"cuBLAS": "failed", "a": 70},
}
TUNABLEOP = """Validator,PT_VERSION,2.5.0
GemmTunableOp_Half_TN,tn_1024_1024_1024,Default,0.10
GemmTunableOp_Half_TN,tn_2048_2048_2048,Gemm_Hipblaslt_1,0.50
GemmTunableOp_Half_TN,tn_2048_2048_2048,Gemm_Hipblaslt_2,0.40
"""


@pytest.mark.parametrize("way", ["name", "any case", "index", "first choice", "rows", "file"])
def test_a_baseline_meets_the_best_other_solution_however_it_is_named(table_of, tmp_path, way):
    table = table_of(RESULTS)
    table["solution_index"] = table["solution"].map({"cuBLAS": 7, "a": 8, "b": 9})
    rows = table[table["solution"] == "cuBLAS"]
    gl.formats.write_csv(rows, tmp_path / "vendor.csv")
    ways = {"name": "cuBLAS", "any case": "cublas", "index": 7, "rows": rows, "file": str(tmp_path / "vendor.csv")}
    found = versus(table.assign(first_choice=table["solution"] == "cuBLAS"), ways.get(way))
    assert found[["m", "solution_before", "solution_after", "verdict"]].values.tolist() == [
        [64, "cuBLAS", "a", "faster"],
        [128, "cuBLAS", "b", "slower"],
    ]
    assert found.attrs["speedup"] == pytest.approx((1.5 * 0.8) ** 0.5)
    assert "only the baseline was timed: 1 problem" in found.attrs["note"]
    assert "valid timing of the baseline: 1 problem" in found.attrs["note"]


def test_a_solution_is_never_compared_with_itself(table_of):
    file, table = gl.read_bench(io.StringIO(TUNABLEOP)), table_of(RESULTS)
    for results, baseline in (file, None), (file, "Default"), (file, file[:1]), (table, table):
        with pytest.raises(gl.GemmlabError, match="nothing to compare"):
            versus(results, baseline)


def test_a_first_choice_that_was_timed_alone_does_not_dilute_the_gain(table_of):
    table = table_of({64: {"Default": 100, "a": 200}, 128: {"Default": 100}})
    best = winners(table.assign(first_choice=table["solution"] == "Default"))
    assert best.attrs["gain"] == pytest.approx(2) and best["gain"].isna().tolist() == [False, True]


def test_first_choices_without_names_are_told_from_their_rivals(table_of):
    table = table_of({64: {"x": 100, "y": 100}, 128: {"x": 100, "y": 90}, 256: {"x": 5}})
    found = versus(table.assign(first_choice=table["solution"] == "x", solution=None))
    assert found["speedup"].tolist() == [1, 0.9]


def test_another_run_is_set_against_the_winners_and_says_where_they_are_alike(table_of):
    other = table_of({64: {"a": 75}, 128: {"vendor": 50}}, device="other card")
    with pytest.raises(gl.GemmlabError, match=r"ignore=\['device'\]"):
        versus(table_of(RESULTS), other)
    found = versus(table_of(RESULTS), other, ignore="device")
    assert found["speedup"].tolist() == [2, 2] and "same name on 1 problem" in found.attrs["note"]


def test_a_log_s_calls_weigh_the_mean_and_failed_rivals_show(table_of):
    timed = table_of({64: {"base": 100, "a": 200}, 128: {"base": 100, "a": 50}, 256: {"base": 1, "a": "wrong"}})
    log = table_of({64: {None: {"status": "untimed", "calls": 4}}, 128: {None: {"status": "untimed", "calls": 1}}})
    found = versus(pd.concat([timed, log.assign(device=None)]), "base")
    assert found.attrs["speedup"] == pytest.approx((4 * 64 / 100 + 128 / 100) / (4 * 64 / 200 + 128 / 50))
    assert found["verdict"].tolist() == ["faster", "slower", "newly failing"]


def test_a_modelled_baseline_meets_only_modelled_rows(table_of):
    model = table_of({64: {"model": 100}}, basis="modelled")
    with pytest.raises(gl.GemmlabError, match="basis"):
        versus(table_of(RESULTS), model)
    assert "measured and modelled" in summary(versus(table_of(RESULTS), model, ignore="basis"))


@pytest.mark.parametrize(
    ("baseline", "words"), [("cuBALS", "Did you mean 'cuBLAS'"), (None, "No baseline"), (1.5, "path")]
)
def test_a_baseline_that_is_not_there_is_refused(table_of, baseline, words):
    with pytest.raises(gl.GemmlabError, match=words):
        versus(table_of(RESULTS), baseline)
