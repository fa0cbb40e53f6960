import json
import re

import pytest

import gemmlab as gl
from gemmlab.gemm.readings import parameter_columns
from gemmlab.gemm.table import problems_of

TUNABLE = """Validator,PT_VERSION,2.9.0
Validator,HIPBLASLT_VERSION,1000-abc1234
Validator,GCN_ARCH_NAME,gfx942:sramecc+:xnack-
GemmTunableOp_Half_TN,tn_100_200_50_ld_50_50_100,Gemm_Rocblas_-9,0.002
GemmTunableOp_Half_TN,tn_100_200_50_ld_50_50_100,Gemm_Rocblas_9,0.004
GemmStridedBatchedTunableOp_float_NN,nn_10_20_30_B_5,Gemm_Hipblaslt_NN_9,0.001,- { function: matmul, M: 10 }
ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e5m2fnuz_BFloat16_TN,tn_1_2_3_ld_3_3_1_rw_0_bias_BFloat16,Default,0.5
GemmAndBiasTunableOp_BFloat16_TN,tn_4_5_6_ld_6_6_4
"""
CUTLASS = (
    "Problem,Provider,OperationKind,Operation,Disposition,Status,m,n,k,A,B,C,split_k_slices,cta_m,Runtime,GFLOPs\n"
)
AITER = "gfx,cu_num,M,N,K,kernelId,splitK,us,kernelName,tflops,bw,errRatio\n"
CACHE = {
    "device_name": "Made-up GPU",
    "kernel_name": "matmul",
    "tune_params_keys": ["tile", "k"],
    "cache": {
        "16,1": {"tile": 16, "k": 1, "time": 2.0, "times": [1.0, 2.0, 3.0], "GFLOP/s": 50.0, "energy": 0.5},
        "32,1": {"tile": 32, "k": 1, "time": "CompilationFailedConfig"},
        "64,1": {"tile": 64, "k": 1, "__error__": "InvalidConfig"},
        "64,2": {"tile": 64, "k": 2, "time": 1.0},
    },
}


def test_tunableop(read, column):
    table = read(TUNABLE)
    assert table[["solution", "gflops", "us", "status"]][:2].values.tolist() == [
        ["Gemm_Rocblas_-9", 1000, 2, "ok"],
        ["Gemm_Rocblas_9", 500, 4, "ok"],
    ]
    assert gl.analysis.winners(table[:2])[["solution", "solutions"]].values.tolist() == [["Gemm_Rocblas_-9", 2]]
    assert problems_of(table)[1:] == [
        gl.Problem(10, 20, 30, 5),
        gl.Problem(
            1, 2, 3, 1, "f8_fnuz/bf8_fnuz", "TN", lda=3, ldb=3, ldc=1, out_dtype="bf16", epilogue="bias+scale_ab"
        ),
        gl.Problem(4, 5, 6, 1, "bf16", "TN", lda=6, ldb=6, ldc=4, epilogue="bias"),
    ]
    assert column(table, "solution_index") == [None, None, 9, None, None]
    assert (table["status"][4], set(table["device"])) == ("untimed", {"gfx942"})


def test_a_tunableop_file_whose_columns_were_moved_is_refused_with_their_order(read):
    moved = "\n".join(",".join(line.split(",")[::-1]) for line in TUNABLE.splitlines())
    with pytest.raises(gl.GemmlabError, match="line 4: the columns are not in PyTorch's order: operator, sig"):
        read(moved)


def test_only_hipblaslt_s_solutions_of_a_tunableop_file_go_into_an_override(read):
    with pytest.warns(UserWarning, match="2 problem"):
        text = gl.formats.write_override(read(TUNABLE))
    assert text.startswith("Git Version: abc1234\n")
    assert read(text)[["m", "batch", "solution_index"]].values.tolist() == [[10, 5, 9]]


def test_cutlass(read_faulty, column):
    rows = """1,CUTLASS,gemm,tile64,passed,success,100,200,50,f16:row,f16:column,f32:column,1,64,0.002,1010
1,CUTLASS,gemm,tile64,not_verified,success,100,200,50,f16:row,f16:column,f32:column,2,64,0.004,505
1,cuBLAS,gemm,tile64,passed,success,100,200,50,f16:row,f16:column,f32:column,1,64,0.001,2020
1,CUTLASS,gemm,fast,incorrect,success,100,200,50,f16:row,f16:column,f32:column,1,64,0.0001,20200
1,CUTLASS,gemm,big,failed,internal,100,200,50,f16:row,f16:column,f32:column,1,512,0,
2,CUTLASS,gemm,rows,passed,success,100,200,50,s8:row,s8:row,s32:row,1,64,0.002,1010
3,CUTLASS,trmm,other,passed,success,100,200,50,f16:row,f16:row,f16:row,1,64,0.002,1010
"""
    table, unused = read_faulty(f"  Runtime: 1 ms\nCSV Results:\n\n{CUTLASS}{rows}")
    assert table["solution"].tolist() == ["tile64", "tile64 split_k_slices=2", "cuBLAS", "fast", "big", "rows"]
    assert table["status"].tolist() == ["ok", "ok", "ok", "wrong", "failed", "ok"]
    assert column(table, "us") == [2, 4, 1, None, None, 2]
    assert problems_of(table) == [
        gl.Problem(100, 200, 50, dtype="f16", trans="TN", out_dtype="f32"),
        gl.Problem(200, 100, 50, dtype="i8", trans="NN", out_dtype="i32"),
    ]
    assert (parameter_columns(table), list(unused)) == (["split_k_slices", "cta_m"], [11])


def test_aiter_is_row_major_and_its_time_rules(read, column):
    rows = ["1,2000,50,3,0,2,a8w8_a,0.1,9,0", "1,2000,50,4,0,1,a8w8_b,0.2,9,0.9", "2,2000,50,3,0,-1,a8w8_a,0,0,0"]
    table = read(AITER + "".join(f"gfx942,80,{row}\n" for row in [*rows, "3,2000,50,3,2,3,a8w8_a,0.21,9,0.07"]))
    assert problems_of(table)[0] == gl.Problem(2000, 1, 50, dtype="i8", trans="TN")
    assert table["status"].tolist() == ["ok", "wrong", "failed", "ok"]
    assert column(table, "gflops") == [100, None, None, 200]


def test_a_spreadsheet_s_total_is_no_problem_and_its_3_point_0_is_3(read_faulty):
    table, unused = read_faulty(AITER + "gfx942,80,1,2,3,3.0,2.0,1,,1,1,0\nTotal,80,1,2,3,3,2,1,,1,1,0\n")
    assert (table["solution"].tolist(), list(unused)) == (["3 splitK=2"], [3])


def test_compute_units_keep_one_size_two_problems(read):
    small, large = (f"gfx942,{units},64,128,256,3,0,{us},a8w8_a,1,1,0\n" for units, us in ((80, 4), (304, 1)))
    assert gl.analysis.winners(read(AITER + small + large))["us"].tolist() == [4, 1]
    with pytest.raises(gl.GemmlabError, match=r"compute_units \(80 against 304\)"):
        gl.compare(read(AITER + small), read(AITER + large))


def test_a_bare_list_of_sizes_says_how_it_was_taken(read):
    with pytest.warns(gl.formats.ReadWarning, match="row_major=False"):
        assert read("M,N,K\n1,2,3\n")[["m", "n"]].values.tolist() == [[2, 1]]
    assert problems_of(read("M,N,K\n1,2,3\n", row_major=False)) == [gl.Problem(1, 2, 3)]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("M,N,K,cuBLAS (TFLOPS),Our kernel (TFLOPS)\n100.000000,200.000000,50.000000,1.0,0.5\n", {}),
        (",M,N,K,cuBLAS,Our kernel,Our kernel-min\n0,100,200,50,0.002,0.004,0.001\n", {"unit": "ms"}),
        (
            "matmul:\n       M      N     K  cuBLAS  Our kernel\n0  100.0  200.0  50.0     1.0         0.5\n",
            {"unit": "TFLOPS"},
        ),
        ("M,cuBLAS (us),Our kernel (us)\n100,2,4\n", {"defaults": {"m": 200, "k": 50}}),
    ],
)
def test_triton(read, text, options):
    assert read(text, **options)[["m", "n", "k", "solution", "gflops"]].values.tolist() == [
        [200, 100, 50, "cuBLAS", 1000],
        [200, 100, 50, "Our kernel", 500],
    ]


def test_triton_s_gaps_are_not_guessed_silently(read):
    with pytest.raises(gl.GemmlabError, match="unit="):
        read("M,N,K,cuBLAS,Triton\n1,1,1,2,3\n")
    with pytest.warns(gl.formats.ReadWarning, match="cube"):
        assert problems_of(read("M,Triton (TFLOPS)\n256.0,3\n")) == [gl.Problem(256, 256, 256)]


def test_a_kernel_tuner_cache_without_a_problem_size(read, column):
    table = read(json.dumps(CACHE))
    assert table["status"].tolist() == ["ok", "failed", "skipped", "ok"]
    assert (column(table, "us"), column(table, "gflops")) == ([2000, None, None, 1000], [50, None, None, None])
    assert (parameter_columns(table), table["spread"][0], table["energy"][0]) == (["tile", "param_k"], 0.5, 0.5)
    assert table["m"].isna().all()
    assert read(json.dumps(CACHE), defaults={"m": 100, "n": 100, "k": 100})["gflops"][3] == 2


def test_a_kernel_tuner_cache_with_its_results_in_quotes(read):
    quoted = re.sub(r"\d+\.\d+", r'"\g<0>"', json.dumps(CACHE))
    assert '"time": "2.0"' in quoted
    assert read(quoted).equals(read(json.dumps(CACHE)))


@pytest.mark.filterwarnings("ignore::gemmlab.formats.report.ReadWarning")
def test_a_kernel_tuner_cache_cut_off_anywhere_keeps_its_whole_entries(read):
    text = json.dumps(CACHE)
    ends = [text.index("}", text.index(f'"{name}"')) + 1 for name in CACHE["cache"]]
    for cut in [*range(ends[0], len(text), 7), *(end + 1 for end in ends)]:
        assert len(read(text[:cut])) == sum(end <= cut for end in ends)
