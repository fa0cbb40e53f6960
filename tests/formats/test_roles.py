"""Rows that differ in the work are different problems, and rows that differ in the kernel are different solutions."""

import io

import pytest

import gemmlab as gl
from gemmlab.formats import ReadWarning, write_bench_yaml, write_csv, write_override
from gemmlab.gemm.readings import parameter_columns
from gemmlab.gemm.table import problem_key, problems_of

quiet = pytest.mark.filterwarnings("ignore::gemmlab.formats.report.ReadWarning")
CUTLASS = "Provider,Operation,Disposition,m,n,k,A,B,C,{},Runtime\n"
AITER = "gfx,cu_num,M,N,K,kernelId,splitK,us,kernelName\ngfx950,256,32,3072,2048,7,0,6.5,{}\n"


def bench(names, *rows, batch=1):
    """A hipblaslt-bench log. Each row has its further cells and its index, and is faster than the one before."""
    header = f"[0]:transA,transB,batch_count,m,n,k,a_type,b_type,d_type,{names},hipblaslt-Gflops,us"
    return "hipBLASLt git version: abc1234\n" + "".join(
        f"{header}\n    T,N,{batch},100,100,50,f8_r,f8_r,f16_r,{cells},{100 * at},{10 * batch / at}\n"
        f"    --Solution index: {index}\n"
        for at, (cells, index) in enumerate(rows, 1)
    )


def counts(table):
    return len(table[problem_key(table)].drop_duplicates()), table["solution"].nunique()


def test_only_minus_one_is_no_index(read, column):
    table = read(bench("beta", (0, -1), (0, 0), (0, -2130706400)))
    assert column(table, "solution") == [None, "0", "-2130706400"]
    for again in (write_override(table), write_csv(table[2:]), "m,n,k,solution_index,us\n1,1,1,-2130706400,1\n"):
        assert read(again)["solution_index"].tolist() == [-2130706400]


@pytest.mark.parametrize(
    "text",
    [
        "GemmTunableOp_Half_TN,tn_1_2_3,Gemm_Hipblaslt_-7,0.5\n",
        "M,N,K,dtype,libtype,solidx,us\n1,2,3,torch.bfloat16,hipblaslt,-7,5\n",
        "hipblaslt-bench -m 1 -n 2 -k 3 --algo_method index --solution_index -7\n",
    ],
)
def test_a_negative_index_in_other_files(read, text):
    assert read(text)["solution_index"].tolist() == [-7]


def test_an_override_says_when_it_cannot_name_the_fastest(read):
    with pytest.warns(UserWarning, match="slower one is written"):
        write_override(read(bench("beta", (0, 5), (0, -1))))


def test_each_pair_of_scale_modes_is_a_problem_and_is_written_back(read):
    modes = ["0,0", "1,1", "2,2", "2,1", "1,2", "1,0", "3,3", "6,6", "1001,3"]
    table = read(bench("scaleA,scaleB", *((pair, 7) for pair in modes)))
    assert table["epilogue"][1:3].tolist() == ["scale_ab", "scale_ab+rowwise"] and counts(table) == (9, 1)
    assert [",".join(line.split(",")[22:24]) for line in write_override(table).splitlines()[2::2]] == modes
    assert read(write_bench_yaml(table))["epilogue"].equals(table["epilogue"])


def test_scale_modes_in_commands_and_in_tensile_s_names(read):
    calls = "".join(f"hipblaslt-bench -m 8 --scaleA {mode} --scaleB {mode}\n" for mode in ("s", "v", "1", "2", "3"))
    assert counts(read(calls))[0] == 3
    names = [f"Cijk_Alik_Bljk_{kind}_MT64x64x8" for kind in ("F8BS_BH_SAB", "F8BS_BH_SABV", "F4BS_MXA32_MXB32_BH")]
    table = read(f"SizeI,SizeJ,SizeK,{','.join(names)}\n8,8,8,1,2,3\n")
    assert table[["dtype", "epilogue"]].values.tolist() == [
        ["f8", "scale_ab"],
        ["f8", "scale_ab+rowwise"],
        ["f4", "block_scale"],
    ]


@pytest.mark.parametrize(
    ("names", "first", "second", "batch", "details"),
    [
        ("alpha", "1", "0", 1, ["alpha=1", "alpha=0"]),
        ("rotating_buffer", "0", "512", 1, ["rotating_buffer=0", "rotating_buffer=512"]),
        ("bias_vector,bias_type", "1,f16_r", "1,f32_r", 1, ["bias_type=f16", "bias_type=f32"]),
        ("bias_vector,bias_type", "0,f16_r", "0,f32_r", 1, None),
        ("stride_a", "5000", "0", 4, ["stride_a=own", "stride_a=0"]),
        ("stride_a", "5000", "0", 1, None),
    ],
)
def test_a_setting_parts_problems_only_where_it_changes_the_work(read, names, first, second, batch, details):
    table = read(bench(names, (first, 7), (second, 7), batch=batch))
    assert (table["problem_detail"].tolist() if "problem_detail" in table else None) == details
    apart = read(bench(names, (first, 7), batch=batch), bench(names, (second, 7), batch=batch))
    assert counts(apart) == counts(table)


def test_an_unknown_column_is_announced_and_takes_the_role_it_is_given(read):
    text = bench("mode", ("a", 7), ("b", 7))
    with pytest.warns(ReadWarning, match="'mode' is taken for part of the problem.*roles={'mode': 'problem'}"):
        assert read(text)["problem_detail"].tolist() == ["mode=a", "mode=b"]
    assert read(text, roles={"Mode": "solution"})["solution"].tolist() == ["7 mode=a", "7 mode=b"]
    table = read(text, roles={"mode": "reading"})
    assert (counts(table), table["mode"].tolist(), parameter_columns(table)) == ((1, 1), ["a", "b"], [])
    for roles, message in (
        ({"node": "reading"}, "Did you mean 'mode'"),
        ({"mode": "x"}, "Unknown role"),
        ([1], "dict"),
    ):
        with pytest.raises(gl.GemmlabError, match=message):
            read(text, roles=roles)


@quiet
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("m,n,k,kernel,split,us\n8,8,8,a,1,5\n8,8,8,a,2,4\n9,8,8,a,2,4\n", (2, 2)),
        ("m,n,k,kernel,layer,us\n8,8,8,a,up,5\n9,8,8,a,down,4\n", (2, 1)),
        ("m,n,k,kernel,Power (W),us\n8,8,8,a,250,5\n8,8,8,a,251,4\n", (1, 1)),
        ("m,n,k,Tile,activation,us\n8,8,8,16,relu,5\n8,8,8,16,gelu,4\n", (2, 1)),
        ("m,n,k,kernel,sparsity,us\n8,8,8,a,0.5,5\n8,8,8,a,0.9,4\n", (2, 1)),
        ("m,n,k,kernel,,us\n8,8,8,a,x,5\n8,8,8,a,y,4\n", (1, 2)),
        ("cu_num,M,N,K,layout,kernelName,us\n80,8,8,8,x,a8w8_a,5\n80,8,8,8,y,a8w8_a,4\n", (2, 1)),
        ("cu_num,M,N,K,kernelName,stages,us\n80,8,8,8,a8w8_a,2,5\n80,8,8,8,a8w8_a,3,4\n", (1, 2)),
        ("cu_num,M,N,K,kernelName,us\n80,8,8,8,a8w8_blockscale_a,5\n80,8,8,8,a8w8_bpreshuffle_a,4\n", (2, 2)),
        ("SizeI,SizeJ,SizeK,Cij_Aik_Bkj_S_MT8x8x8,Cij_Aik_Bkj_S_MT8x8x8\n8,8,8,1,2\n", (1, 2)),
        ("SizeI,SizeJ,SizeK,power_w,Cij_Aik_Bkj_S_MT8x8x8\n8,8,8,300,2\n", (1, 1)),
        (
            "".join(f"ScaledGemmTunableOp_Half_TN,tn_1_2_3_bias_{bias},Default,1\n" for bias in ("Half", "float")),
            (2, 1),
        ),
        (
            CUTLASS.format("use_pdl") + "".join(f"CUTLASS,a,passed,8,8,8,,,,{on},1\n" for on in ("true", "false")),
            (1, 2),
        ),
        (CUTLASS.format("cta_m") + "".join(f"cuBLAS,a{m},passed,8,8,8,,,,{m},1\n" for m in (64, 128)), (1, 1)),
        (
            CUTLASS.format("runtime_input_datatype_a")
            + "".join(f"CUTLASS,a,passed,8,8,8,,,,{t},1\n" for t in ("e4m3", "e5m2")),
            (2, 1),
        ),
    ],
)
def test_problems_and_solutions_of_each_format(read, text, expected):
    table = read(text)
    assert counts(table) == expected == counts(read(write_csv(table)))


def test_a_cluster_shape_chosen_at_launch_names_the_solution(read):
    rows = "".join(
        f"CUTLASS,k_0x0x1_0_tnn,passed,8,8,8,,,,{shape},1,{ms}\n" for shape, ms in (("1,1", 4), ("2,1", 2), ("4,4", 5))
    )
    table = read(CUTLASS.format("cluster_m,cluster_n,cluster_k") + rows)
    assert gl.analysis.winners(table)[["solution", "us"]].values.tolist() == [["k_0x0x1_0_tnn cluster=2x1x1", 2000]]


@pytest.mark.parametrize(
    ("kernel", "dtype"),
    [
        ("_ZN5aiter41f4gemm_bf16_per1x32Fp4_64x256E", "f4"),
        ("_ZN5aiter42fp8gemm_bf16_blockscale_32x128E", "f8"),
        ("_ZN5aiter41I8gemm_bf16_perTokenI8_32x128E", "i8"),
        ("_ZN5aiter39bf16gemm_fp32bf16_tn_64x64E", "bf16"),
    ],
)
def test_aiter_s_type_comes_from_its_kernels(tmp_path, kernel, dtype):
    (path := tmp_path / "a8w8_tuned_gemm.csv").write_text(AITER.format(kernel))
    assert gl.read_bench(path)["dtype"].tolist() == [dtype]


def test_a_file_s_name_gives_no_type(tmp_path):
    (path := tmp_path / "bf16_baseline.csv").write_text(AITER.format("tile"))
    with pytest.warns(ReadWarning, match="defaults={'dtype'"):
        assert gl.read_bench(path)["dtype"].isna().all()
    assert gl.read_bench(path, defaults={"dtype": "f8"})["dtype"].tolist() == ["f8"]


@pytest.mark.parametrize("compute", ["compute_type", "comput_type"])
def test_rocblas_gemm_tune(read, compute):
    header = f"transA,transB,M,N,batch_count,K,alpha,beta,lda,ldb,ldc,input_type,output_type,{compute},solution_index"
    table = read(f"{header}\nT,N,8,4,2,16,1,0,16,16,8,bf16_r,f32_r,f32_r,-315\n")
    assert problems_of(table) == [gl.Problem(8, 4, 16, 2, "bf16", "TN", lda=16, ldb=16, ldc=8, beta=0, out_dtype="f32")]
    assert table[["solution_index", "compute_type", "winner"]].values.tolist() == [[-315, "f32", True]]


def test_one_device_under_several_spellings(read):
    tails = (
        "",
        ":sramecc+:xnack-",
        ":sramecc+:xnack- (PCI Chip ID: 0x75a3)",
        " (PCI Chip ID: 0x75a3) with 8 GB memory",
    )
    logs = [f"Device ID 0 : Made-up\u00a0GPU gfx950{tail}\n{bench('beta', (0, 7))}" for tail in tails]
    names = ("Made-up\u202fGPU  gfx950\u200b", "MADE UP GPU gfx950", "Made-up GPU gfx950:xnack+")
    sheet = "m,n,k,device,us\n" + "".join(f"8,8,8,{name},1\n" for name in names)
    assert set(read(*logs, sheet)["device"]) == {"Made-up GPU gfx950"}


@pytest.mark.parametrize("cell", ["#DIV/0!", "#N/A", "#NAME?", "#WERT!", "#¡VALOR!", "#####"])
def test_a_spreadsheet_s_error_is_no_comment(read, cell):
    table = read(f"Gain,m,n,k,kernel,gflops\n# a remark\n2,8,8,8,a,9\n{cell},16,8,8,a,14\n")
    assert table[["m", "solution"]].values.tolist() == [[8, "a"], [16, "a"]]


def test_a_row_that_is_commented_out_is_reported():
    with pytest.warns(ReadWarning, match="line 3: a comment"):
        assert len(gl.read_bench(io.StringIO("# m,n,k,us\n8,8,8,1\n# 9,8,8,1\n"))) == 1


def test_a_point_among_semicolons_may_part_thousands(read):
    text = "m;n;k;gflops\n8;8;8;900\n8;8;8;1.400\n"
    with pytest.raises(gl.GemmlabError, match=r"line 3.*decimal="):
        read(text)
    assert read(text, decimal=",")["gflops"].tolist() == [900, 1400]
