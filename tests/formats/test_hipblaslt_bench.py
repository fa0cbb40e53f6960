import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gemmlab as gl
from gemmlab.formats.hipblaslt.bench import BenchParser
from gemmlab.formats.hipblaslt.override import write_override
from gemmlab.gemm.readings import parameter_columns
from gemmlab.gemm.table import problems_of

FRONT = "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,beta,a_type,b_type,c_type,d_type,compute_type"
HEADER = f"{FRONT},hipblaslt-Gflops,hipblaslt-GB/s,us"
BANNER = """hipBLASLt version: 1000
hipBLASLt git version: abc1234
Query device success: there are 2 devices. (Target device ID is 1)
Device ID 0 : Made-up A gfx90a:sramecc+:xnack-
Device ID 1 : Made-up B gfx942:sramecc+:xnack-
with 206.1 GB memory, max. SCLK 2100 MHz, max. MCLK 1300 MHz, compute capability 9.4
"""
VERIFY = ",CPU-Gflops,CPU-us,norm_error,atol,rtol"


def values(m=1000, beta=0):
    return f"T,N,0,1,{m},500,100,1,{beta},f16_r,f16_r,f16_r,f16_r,f32_r"


def record(position, gflops, index=None, *, m=1000, beta=0, us=None, names="", more=""):
    us = m * 100 / float(gflops) if us is None else us
    text = f"[{position}]:{HEADER}{names}\n    {values(m, beta)},{gflops},12.5,{us}{more}\n"
    if index is not None:
        name = f"Cijk_Alik_Bljk_HHS_BH_MT{index % 100}x64x32_MI16x16x1_SN"
        text += f"    --Solution index: {index}\n    --Solution name:  {name}_WGMn8\n    --kernel name:    {name}\n"
    return text


def problem(*records, winner=None):
    crown = "" if winner is None else f"Winner: \n{records[winner]}"
    return f"Is supported {len(records)} / Total solutions: {len(records)}\n{''.join(records)}{crown}"


LOG = BANNER + "".join(
    problem(record(0, 100, 2795, m=m), record(1, 400, 2797, m=m), record(2, 200, 16, m=m), winner=1)
    for m in (1000, 2000, 3000)
)


def test_every_solution_is_a_row_and_the_winner_a_mark(read):
    table = read(LOG)
    assert table["gflops"].tolist() == [100, 400, 200] * 3
    assert table["winner"].tolist() == [False, True, False] * 3
    assert table["first_choice"].tolist() == [True, False, False] * 3
    assert table["solution_index"].tolist() == [2795, 2797, 16] * 3
    assert table["MacroTile0"].tolist() == [95, 97, 16] * 3
    assert set(table["device"]) == {"Made-up B gfx942"}
    assert set(table["WorkGroupMapping"]) == {-8}
    assert parameter_columns(table) == ["MacroTile0", "MacroTile1", "DepthU", "MatrixInstruction", "WorkGroupMapping"]
    assert problems_of(table)[0] == gl.Problem(1000, 500, 100, dtype="f16", trans="TN", beta=0, out_dtype="f16")


@pytest.mark.parametrize("prefix", ["", "[0]", "[0]:", "    ", "[2025-01-02 03:04:05] [0]:", "\x1b[32m[0]:"])
def test_every_header_style(read, prefix):
    assert read(f"{prefix}{HEADER}\n{values()}, 250, 12.5, 400\n")[["gflops", "us"]].values.tolist() == [[250, 400]]


def test_old_and_new_records_in_one_log(read, column):
    old = "transA,transB,M,N,K,d_type,hipblaslt-Gflops,us\nN,N,1000,500,100,f32_r, 50, 2000\n"
    table = read(old + record(0, 250) + old)
    assert table[["gflops", "us"]].values.tolist() == [[50, 2000], [250, 400], [50, 2000]]
    assert column(table, "gib_per_s") == [None, 12.5, None]


def test_an_exponent_beats_six_nines(read):
    table = read(problem(record(0, "999999", 1), record(1, "3.2733e+06", 2)))
    assert gl.analysis.winners(table)["gflops"].tolist() == [3273300]


def test_bad_rows_never_win_or_spoil_an_average(read):
    passed, failed = ",1,1,1e-7,1e-5,1e-5", ",1,1,0.9,failed,failed"
    table = read(
        problem(
            record(0, 100, 1, names=VERIFY, more=passed),
            f"[1]:{HEADER}\n{values()},inf,inf,0\n[2]:{HEADER}\n{values()},-nan,-nan,-nan\n",
            record(3, 900, 4, names=VERIFY, more=failed),
            record(4, 300, 5, names=VERIFY, more=passed),
            winner=2,
        )
    )
    assert table["status"].tolist() == ["ok", "untimed", "untimed", "wrong", "ok"]
    assert table["winner"].tolist() == [False, False, False, True, False]
    assert table["gflops"].mean() == 200
    assert gl.analysis.winners(table)["solution_index"].tolist() == [5]
    assert read(write_override(table, git_version="a"))["solution_index"].tolist() == [5]


def test_solutions_join_by_index_and_not_by_position(read):
    before = read(problem(record(0, 100, 2795), record(1, 200, 2797)))
    after = read(problem(record(0, 220, 2797), record(1, 50, 2795)))
    joined = before.merge(after, on="solution").set_index("solution_index_x")
    assert (joined["gflops_y"] / joined["gflops_x"]).to_dict() == {2795: 0.5, 2797: 1.1}
    assert gl.compare(before, after)["speedup"].tolist() == [1.1]


def test_a_line_that_starts_with_a_bracket_is_no_header(read_faulty):
    table, unused = read_faulty(record(0, 100) + "[12:00:01] a,b,c,d,e\n[rank0] ready\n" + record(1, 200))
    assert table["gflops"].tolist() == [100, 200]
    assert list(unused) == [3, 4]


def test_a_warning_after_a_header_is_not_the_values(read_faulty):
    table, unused = read_faulty(record(0, 100).replace("\n", "\nWarning: slow, very, very, very, slow\n", 1))
    assert table["gflops"].tolist() == [100]
    assert list(unused) == [2]


def test_grouped_sizes_shift_no_column(read, column):
    lines = (
        f"N,N,2,1,{m},(32,32),(16,16),1,0,f16_r,f16_r,f16_r,f16_r,f32_r,7,1,28\n" for m in ("(64,128)", "(64,256)")
    )
    table = read("".join(f"[0]:{HEADER}\n    {line}" for line in lines))
    assert table[["n", "k", "gflops", "us", "epilogue"]].values.tolist() == [[32, 16, 7, 28, "grouped"]] * 2
    assert column(table, "m") == [None, None]
    assert table["problem_detail"].tolist() == ["64×32×16 + 128×32×16", "64×32×16 + 256×32×16"]


def test_a_truncated_run_keeps_its_losers_and_marks_no_winner(read_faulty):
    table, unused = read_faulty(problem(record(0, 400), record(1, 100)) + f"[2]:{HEADER}\n")
    assert table[["gflops", "winner"]].values.tolist() == [[400, False], [100, False]]
    assert unused == {6: "no values follow this header"}


def test_a_time_cut_off_by_the_end_of_the_file_is_not_believed(read_faulty):
    table, unused = read_faulty(record(0, 100) + record(1, 80).removesuffix("50.0\n"))
    assert (len(table), list(unused)) == (1, [4])


@pytest.mark.parametrize("function", [False, True])
def test_the_winner_counts_once_with_or_without_the_function_name(read, function):
    text = LOG.replace("]:transA", "]:function,transA").replace("    T,N", "    matmul,T,N") if function else LOG
    assert len(read(text)) == 9


def test_overhead_records_are_kept_apart_and_hide_no_later_header(read):
    overhead = "[overhead]:function,api_name,us/iter,best_us\napi_overhead,getHeuristic,3.5,3\napi_overhead,run,9,8\n"
    table = read(record(0, 100) + overhead + "[amax]:function,m,n,type,dtype,us\namax,8,8,f,f,2\n" + record(0, 200))
    assert table["gflops"].tolist() == [100, 200]
    assert [each.get("us/iter", each["program"]) for each in table.attrs["overhead"]] == [3.5, 9, "amax"]


def test_a_final_problem_without_results_empties_nothing(read_faulty, read):
    table, unused = read_faulty(LOG + "Is supported 0 / Total solutions: 0\nerror: NO solution found!\n")
    pd.testing.assert_frame_equal(table, read(LOG))
    assert list(unused) == [LOG.count("\n") + 2]


def test_a_run_without_any_result_says_why(read):
    with pytest.raises(gl.GemmlabError, match="NO solution found"):
        read(BANNER + "error: NO solution found!\n")


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (",12.5", "", "values as in the header"),
        (",100,12.5", ",fast,12.5", "not a number"),
        ("T,N", "T,X", "N, T or C"),
        ("T,N", "Total,", "N, T or C"),
    ],
)
def test_a_malformed_record_costs_only_itself(read_faulty, old, new, reason):
    table, unused = read_faulty(record(0, 100, 1).replace(old, new) + record(1, 200, 2))
    assert table["solution_index"].tolist() == [2]
    assert reason in unused[2]


def test_split_k_makes_another_solution(read):
    text = "".join(
        record(k, 100, 7).replace("type,hip", "type,splitK,hip").replace("32_r,", f"32_r,{k},") for k in (2, 4)
    )
    assert read(text)["solution"].nunique() == 2


def test_hipblaslt_perf_samples_are_repeats(read):
    table = read(f"function,{FRONT},sample_num,mean_us,GB/s,gflops,us\nmatmul,{values()},2,750,1,2,100,200,1000,500\n")
    assert table[["gflops", "us", "gib_per_s"]].values.tolist() == [[100, 1000, 1], [200, 500, 2]]


def test_hipblaslt_perf_of_a_script_names_its_winners(read, column):
    rows = f"{values()},100,1000,3,77,Fast\n{values(2000)},100,2000,0,-1,N/A\n"
    table = read(f"{FRONT},gflops,us,winner-idx,solution-idx,solution-name\n{rows}")
    assert (column(table, "solution"), column(table, "solution_index")) == (["Fast", None], [77, None])
    assert table["first_choice"].tolist() == [False, True]


def test_rocblas_bench_with_two_columns_called_us(read_faulty):
    text = "transA,transB,M,N,K,alpha,lda,beta,rocblas-Gflops,us,CPU-Gflops,us\nN,T,10,10,10,(1: 0),10,(2: 0),4,2,1,8\n"
    table, unused = read_faulty(text + "M,N,alpha,rocblas-Gflops,us\n")
    assert table[["gflops", "us", "beta"]].values.tolist() == [[4, 2, 2]]
    assert table.attrs["formats"] == ("rocblas-bench",)
    assert "not a GEMM" in unused[3]


def test_rows_are_there_as_the_output_arrives():
    parser, counts = BenchParser(), []
    for line in (record(0, 100, 1) + record(1, 200, 2)).splitlines(keepends=True):
        parser.feed(line)
        counts.append(len(parser.table()))
    assert counts == [0, 1, 1, 1, 1, 1, 2, 2, 2, 2]


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, LOG.count("\n") - 1), st.sampled_from(["drop", "twice", "noise"])), max_size=5)
)
def test_a_damaged_log_reads_alike_in_bulk_and_line_by_line(edits):
    lines = LOG.splitlines(keepends=True)
    for at, edit in edits:
        lines[at] = {"drop": "", "twice": lines[at] * 2, "noise": f"[note] a [b]\n{lines[at]}"}[edit]
    bulk, single = BenchParser(), BenchParser()
    bulk.feed_text("".join(lines))
    for line in "".join(lines).splitlines():
        single.feed(line)
    table, expected = bulk.table(), single.table()
    pd.testing.assert_frame_equal(table, expected)
    assert table.attrs == expected.attrs


def test_an_override_holds_each_winner_in_the_layout_that_hipblaslt_counts(read):
    text = write_override(read(LOG))
    version, _, first, *_ = text.splitlines()
    cells = first.strip().split(",")
    assert (version, len(cells), cells[3:7], cells[34]) == (
        "Git Version: abc1234",
        37,
        ["1", "1000", "500", "100"],
        "2797",
    )
    assert cells[17:22] == ["f16_r"] * 4 + ["f32_r"]
    assert read(text)[["m", "solution_index", "winner"]].values.tolist() == [
        [m, 2797, True] for m in (1000, 2000, 3000)
    ]


def test_a_tuning_file_without_headers(read):
    text = write_override(read(LOG))
    bare = "".join(line for line in text.splitlines(keepends=True) if "transA" not in line)
    pd.testing.assert_frame_equal(read(bare), read(text))


def test_an_override_warns_of_problems_that_hipblaslt_cannot_tell_apart(read):
    with pytest.warns(UserWarning, match="1 size.* different winners"):
        write_override(read(BANNER + record(0, 100, 1) + record(0, 100, 2, beta=1)))


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        ([record(0, 100, 1)], "git_version="),
        ([BANNER + record(0, 100)], "--print_kernel_info"),
        ([LOG, LOG.replace("is 1)", "is 0)")], "one device"),
        ([LOG, LOG.replace("abc1234", "def5678")], "abc1234 and def5678"),
    ],
)
def test_an_override_that_could_not_work_is_refused(read, texts, words):
    with pytest.raises(gl.GemmlabError, match=words):
        write_override(read(*texts))
