"""A table that went through pandas gives the answers that it gave before."""

import io
import itertools
import warnings

import pandas as pd
import pytest

import gemmlab as gl
from gemmlab import analysis
from gemmlab.formats import write_csv, write_override
from gemmlab.gemm.readings import parameter_columns
from gemmlab.gemm.table import IMPOSSIBLE
from gemmlab.widgets.state.index import ResultIndex


def with_layers(table):
    sizes = table[["m"]].drop_duplicates()
    return table.merge(sizes.assign(layer=[f"layer {at}" for at in range(len(sizes))]), on="m", how="left")


def halves(table):
    first, second = table.iloc[: len(table) // 2], table.iloc[len(table) // 2 :].reset_index(drop=True)
    second.attrs = {}
    return pd.concat([first, second])


TRIPS = {
    "merge": with_layers,
    "a reading merged in": lambda table: halves(table).assign(tflops=table["gflops"].to_numpy() / 1e3 + 1e-4),
    "concat": halves,
    "filter": lambda table: halves(table).query("status != 'none'").reset_index(),
    "to_csv": lambda table: pd.read_csv(io.StringIO(table.to_csv())),
    "to_csv and our reader": lambda table: gl.read_bench(io.StringIO(table.to_csv())),
    "our writer": lambda table: gl.read_bench(io.StringIO(write_csv(halves(table)))),
    "our writer and read_csv": lambda table: pd.read_csv(io.StringIO(write_csv(table))),
}


def study_table():
    def measure(problem, candidate):
        rate = problem.m + candidate["Tile"][0] * 3.5 + candidate["Unroll"]
        return {"gflops": rate, "spills": candidate["Tile"][0] // candidate["Unroll"]}

    space = gl.SearchSpace({"Tile": [[16, 8], [32, 8]], "Unroll": [1, 2, 4]})
    problems = [gl.Problem(m, 8, 8) for m in (8, 24)]
    return gl.tune(problems, target=gl.CustomTarget(measure), space=space, backend="exhaustive").results


def log_table(named=True):
    lines = ["hipBLASLt git version: 0123e45"]
    for m, (at, tile) in itertools.product((64, 200), enumerate((16, 32, 64))):
        lines.append(f"[{at}]:transA,transB,m,n,k,d_type,hipblaslt-Gflops,hipblaslt-GB/s,us")
        lines += [f"N,N,{m},64,64,f16_r,{m + tile},{tile},{m / tile}", f"--Solution index: {100 + at}"]
        if named:
            lines.append(f"--Solution name: Cijk_Ailk_Bljk_HHS_BH_MT{tile}x16x16_MI16x16x1_SN_WG32_{at + 1}_1")
    return gl.read_bench(io.StringIO("\n".join(lines) + "\n"))


TABLES = {"study": study_table, "log": log_table, "log of indices": lambda: log_table(named=False)}


def answers(table):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        front = gl.pareto(table)
    replay, sweep = gl.ReplayTarget(table), ResultIndex(table)
    return {
        "parameters": parameter_columns(table),
        "front": (front.attrs["cost"], front["solution"].tolist()),
        "winners": analysis.winners(table)["solution"].tolist(),
        "cover": gl.cover(table, 2).attrs["kernels"],
        "importance": analysis.importance(table)["parameter"].tolist(),
        "roofline": analysis.roofline(table, "MI210")["efficiency"].round(9).tolist(),
        "summary": analysis.summary(table),
        "replay": (replay.problems, replay.space().sample(3, seed=0)),
        "explorer": (sweep.labels, list(sweep.names), sweep.costs[0], sweep.candidate(0)),
    }


@pytest.fixture(scope="module", params=TABLES)
def made_up(request):
    table = TABLES[request.param]()
    return request.param, table, answers(table)


@pytest.fixture(scope="module")
def real(corpus):
    table = gl.read_bench(corpus / "bench" / "cutlass_2020_sweep.gemm.csv")
    return table, answers(table)


@pytest.mark.parametrize("trip", TRIPS)
def test_every_answer_stays(made_up, trip):
    source, table, expected = made_up
    after = TRIPS[trip](table)
    assert answers(after) == expected
    assert set(gl.compare(table, after, by="solution")["verdict"]) == {"same"}
    if source != "study":
        assert write_override(after) == write_override(table)


@pytest.mark.parametrize("trip", TRIPS)
def test_a_real_sweep_keeps_its_parameters(real, trip):
    table, expected = real
    assert answers(TRIPS[trip](table)) == expected
    assert expected["importance"][0] == "warps_m"


def test_two_files_keep_their_readings_in_a_concat(corpus):
    both = pd.concat(gl.read_bench(path) for path in sorted((corpus / "bench").glob("aiter_*")))
    assert parameter_columns(both) == ["kernelId", "splitK", "libtype", "solidx"]


def test_our_csv_may_have_its_columns_moved():
    saved = pd.read_csv(io.StringIO(write_csv(study_table())))
    moved = saved[saved.columns[::-1]].to_csv(index=False)
    assert parameter_columns(gl.read_bench(io.StringIO(moved))) == ["Unroll", "Tile"]


def test_a_setting_merged_in_by_solution_is_a_parameter():
    table = log_table(named=False)
    merged = table.merge(pd.DataFrame({"solution": ["100", "101", "102"], "Ratio": [0.5, 0.5, 2.0]}))
    assert parameter_columns(merged) == ["Ratio"]


def test_configurations_under_one_name_stay_parameters():
    rows = [f"{m},8,8,{name},{tile},{m + tile}" for m in (8, 16) for name in ("a", "b") for tile in (16, 32)]
    assert parameter_columns(gl.read_bench(io.StringIO("\n".join(["m,n,k,kernel,Tile,gflops", *rows])))) == ["Tile"]


def test_undisturbed_timings_outrank_disturbed_ones(table_of):
    slow = {"gflops": 1, "disturbed": True}
    results = {8: {"a": [slow, slow | {"confirmation": True}, 9], "b": [5], "c": [slow]}}
    table = table_of(results)
    for same in (table, gl.read_bench(io.StringIO(write_csv(table))), TRIPS["to_csv"](table)):
        assert gl.pareto(same, "m", dominated=True)["gflops"].tolist() == [9, 5, 1]
        assert gl.ReplayTarget(same).scores(gl.Problem(8, 64, 64)) == [9, 5, 1]
        assert parameter_columns(same) == []
    assert gl.read_bench(io.StringIO(write_csv(table)))["disturbed"].tolist() == [True, True, False, False, True]


def test_a_rate_above_the_peak_never_counts(table_of):
    table = table_of({8: {"a": {"gflops": 45_997_805, "disturbed": True, "note": IMPOSSIBLE}, "b": 40}})
    for same in (table, halves(table), TRIPS["to_csv"](table), TRIPS["our writer"](table)):
        assert analysis.winners(same)["solution"].tolist() == ["b"]
        assert gl.ReplayTarget(same).optimum(gl.Problem(8, 64, 64)) == 40
    assert "1 ok row left out" in analysis.summary(table)


def test_a_parameter_may_be_called_disturbed():
    space = gl.SearchSpace({"disturbed": [1, 2, 3]})
    target = gl.CustomTarget(lambda problem, candidate: candidate["disturbed"])
    study = gl.tune([gl.Problem(8, 8, 8)], target=target, space=space, backend="exhaustive")
    plain = gl.read_bench(io.StringIO("m,n,k,disturbed,gflops\n8,8,8,1,1\n8,8,8,2,2\n8,8,8,3,3\n"))
    for table in (study.results, gl.read_bench(io.StringIO(write_csv(study.results))), plain):
        assert parameter_columns(table) == ["disturbed"]
        assert analysis.winners(table)["disturbed"].tolist() == [3]
