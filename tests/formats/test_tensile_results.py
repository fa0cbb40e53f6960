import pytest

import gemmlab as gl
from gemmlab.formats.tensile.names import fork_parameters, problem_fields, type_of

A, B = (f"Cijk_Alik_Bljk_BBS_BH_MT{tile}x64x32_MI16x16x1_SN_GSU1_WG32_8_1" for tile in (64, 128))
SIZES = "SizeI, SizeJ, SizeK, SizeL, LDD, LDC, LDA, LDB, TotalFlops"
SIZE = "100, 200, 5, 10, 100, 100, 10, 10, 2000000"
LOGIC = """- {MinimumRequiredVersion: 4.33.0}
- made_up
- {Architecture: gfx942, CUCount: 80}
- [Device 0000]
- {OperationType: GEMM, DataType: 4, DestDataType: 0, TransposeA: true, TransposeB: false, Batched: true}
- - {SolutionIndex: 0, SolutionNameMin: Cijk_Alik_Bljk_HSS_BH_MT16x16x8, MacroTile0: 64, WorkGroup: [16, 16, 1]}
  - {SolutionIndex: 1, MacroTile0: 128}
- [2, 3, 0, 1]
- - - [10, 20, 3, 40]
    - [1, 5.5]
  - - [50, 60, 1, 70, 64, 64, 70, 70]
    - [0, 0.0]
- null
- null
- DeviceEfficiency
"""


def test_the_third_size_is_the_batch_and_the_first_column_no_rate(read):
    table = read(f"GFlops, {SIZES}, WinnerGFlops, WinnerName, {A}, {B}\n7, {SIZE}, 400, {B}, 200, 400\n")
    assert table[["m", "n", "k", "batch", "dtype", "trans"]].values.tolist() == [[100, 200, 10, 5, "bf16", "TN"]] * 2
    assert table[["gflops", "us", "winner", "MacroTile0"]].values.tolist() == [
        [200, 10, False, 64],
        [400, 5, True, 128],
    ]


def test_three_sizes_and_a_custom_kernel(read):
    table = read("GFlops, SizeI, SizeJ, SizeK, TotalFlops, mine\n0, 1, 2, 3, 12, 4\n")
    assert table[["m", "n", "k", "batch", "solution"]].values.tolist() == [[1, 2, 3, 1, "mine"]]
    assert "no solution's name gives the type" in table.attrs["notes"][0]


@pytest.mark.parametrize("gap", [" ", "-"])
def test_a_name_that_was_retyped_as_words_keeps_its_type_and_parameters(read, gap):
    retyped = A.replace("_", gap).title()
    text = f"GFlops, {SIZES}, {{0}}, {{0}}\n7, {SIZE}, 200, 400\n"
    table, clean = read(text.format(retyped)), read(text.format(A))
    assert table["solution"].tolist() == [f"{retyped} column=0", f"{retyped} column=1"]
    assert table.drop(columns="solution").equals(clean.drop(columns="solution"))
    assert (table["dtype"][0], table["WorkGroup"][0]) == ("bf16", (32, 8, 1))
    assert fork_parameters(table["solution"][1]) == fork_parameters(A)


def test_cells_that_are_no_rate(read_faulty):
    rows = "".join(f"0, {SIZE}, {cells}\n" for cells in ("-1, 0", ", -nan", "oops, 8", "9"))
    table, unused = read_faulty(f"GFlops, {SIZES}, {A}, {B}\n{rows}")
    assert table["status"].tolist() == ["failed", "skipped", "untimed", "ok"]
    assert table["gflops"].mean() == 8
    assert (A in unused[4], list(unused)) == (True, [4, 5])


def test_rates_per_compute_unit_are_never_taken_for_the_whole(read):
    text = f"GFlopsPerCU, {SIZES}, {A}\n0, {SIZE}, 5\n"
    with pytest.raises(gl.GemmlabError, match="compute_units"):
        read(text)
    assert read(text, defaults={"compute_units": 80})["gflops"].tolist() == [400]
    assert read(f"GFlopsPerCU, {SIZES}, WinnerGFlops, WinnerTimeUS, {A}\n0, {SIZE}, 5, 5, 5\n")["gflops"].tolist() == [
        400
    ]


def test_the_client_log(read):
    header = "run,problem,progress,operation,problem-sizes,activation-type,solution,validation,time-us,gflops"
    row = '0,0/0,0/4,Contraction_l_Alik_Bljk_Cijk_Dijk,"(100,200,5,10)",None,{},{},{},{}\n'.format
    rows = [(A, "NO_CHECK", "-nan", "-nan"), (B, "FAILED", 1, 2000), ("mine", "PASSED", 10, 200), (A, "INVALID", 1, 1)]
    noise = "make[1]: a, b, c\n0,0/0,4/4,Solution Skipped\n"
    table = read(
        f"{'[ 50%] Building, and more' * 4}\n" * 5000 + f"{header}\n{noise}" + "".join(row(*each) for each in rows)
    )
    assert table["status"].tolist() == ["untimed", "wrong", "ok", "failed"]
    assert table["gflops"].mean() == 200
    assert gl.analysis.winners(table)[["solution", "k", "batch", "trans"]].values.tolist() == [["mine", 10, 5, "TN"]]


def test_library_logic_trusts_fields_over_names(read, column):
    table = read(LOGIC)
    assert table[["m", "k", "batch", "MacroTile0", "status"]].values.tolist() == [
        [10, 40, 3, 128, "ok"],
        [50, 70, 1, 64, "untimed"],
    ]
    assert table.loc[0, ["dtype", "out_dtype", "trans", "device"]].tolist() == ["f16", "f32", "TN", "gfx942 (80 CUs)"]
    assert (column(table, "ldd"), column(table, "WorkGroup")) == ([None, 64], [None, (16, 16, 1)])
    assert read(LOGIC.replace("DeviceEfficiency", "CUEfficiency"))["gflops"][0] == 440


def test_library_logic_as_a_mapping_without_sizes(read):
    table = read(
        "MinimumRequiredVersion: 5.0.0\nArchitectureName: gfx950\nProblemType: {DataType: 7}\n"
        "DefaultSolution: {DepthU: 32}\nSolutions: [{MacroTile0: 16}, {MacroTile0: 32, DepthU: 64}]\nExactLogic: null\n"
    )
    assert table[["DepthU", "status"]].values.tolist() == [[32, "untimed"], [64, "untimed"]]


def test_faults_of_library_logic(read, read_faulty):
    assert list(read_faulty(LOGIC.replace("[1, 5.5]", "[9, 5.5]"))[1]) == [9]
    with pytest.raises(gl.GemmlabError, match=r"line 5: unknown OperationType 'GEMM\.'"):
        read(LOGIC.replace("GEMM", "GEMM."))
    with pytest.raises(gl.GemmlabError, match="list of solutions"):
        read(LOGIC[: LOGIC.index("- - {")])
    with pytest.raises(gl.GemmlabError, match="read_config"):
        read("GlobalParameters:\n  MinimumRequiredVersion: 4.14.0\nBenchmarkProblems: []\n")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Cijk_Ailk_Bjlk_SB", ("NT", "f32", "f32", None)),
        ("Cij_Aik_Bkj_DB", ("NN", "f64", "f64", None)),
        ("Cijk_Alik_Bljk_HBH", ("TN", "f16", "f16", None)),
        ("Cijk_Alik_Bljk_BBH", ("TN", "bf16", "bf16", None)),
        ("Cijk_AlikC_Bjlk_ZB", ("CT", "cf64", "cf64", None)),
        ("Cijk_Ailk_Bljk_I8II_BH", ("NN", "i8", "i32", None)),
        ("Cijk_Ailk_Bljk_S_MX_B_Bias", ("NN", "xf32", "f32", "bias")),
        ("Cijk_Alik_Bljk_F8NBS_BH_SAB", ("TN", "f8_fnuz", "bf16", "scale_ab")),
        ("Custom_Cijk_Alik_Bljk_F8H_HHS_BH", ("TN", "f8/f16", "f16", None)),
    ],
)
def test_a_name_gives_the_problem_type(name, expected):
    assert tuple(problem_fields(f"{name}_MT64x64x8_SN").values()) == expected


def test_a_name_gives_fork_parameters():
    name = "Cijk_Ailk_Bljk_SB_MT064x128x08_MI32x32x8x1_SN_1LDSB1_AFEM2_AFEM4_GRPM1p50_GSUAMB_K1_WG32_8_1_WGMn8_XYZ3"
    assert fork_parameters(name) == {
        **{"MacroTile0": 64, "MacroTile1": 128, "DepthU": 8, "MatrixInstruction": (32, 32, 8, 1), "1LDSBuffer": 1},
        **{"AssertFree0ElementMultiple": 2, "AssertFree1ElementMultiple": 4, "GlobalReadPerMfma": 1.5},
        **{"GlobalSplitUAlgorithm": "MultipleBuffer", "WorkGroup": (32, 8, 1), "WorkGroupMapping": -8, "XYZ": 3},
    }


def logic_of(architecture, *entries):
    sizes = ", ".join(f"[[{size}, {size}, 1, {size}], [0, {rate}]]" for size, rate in entries)
    return (
        f"MinimumRequiredVersion: 5.0.0\nArchitectureName: {architecture}\n"
        "ProblemType: {DataType: 7, Batched: true}\n"
        f"Solutions: [{{MacroTile0: 256}}]\nExactLogic: [{sizes}]\n"
    )


def test_rates_per_mhz_need_the_clock(read):
    text = logic_of("gfx950", (8192, 550.25), (64, 0.05))
    with pytest.warns(gl.formats.ReadWarning, match="per MHz.*defaults={'clock_mhz'"):
        assert read(text)[["status", "gflops_per_mhz"]].values.tolist() == [["untimed", 550.25], ["untimed", 0.05]]
    assert read(text, defaults={"clock_mhz": 2000})["gflops"].tolist() == [1_100_500, 100]
    assert read(text, unit="gflops")["gflops"].tolist() == [550.25, 0.05]
    merged = logic_of("gfx942", (8192, 300.5), (4096, 600_000.0), (64, 100.25))
    assert read(merged, defaults={"clock_mhz": 2000})["gflops"].tolist() == [601_000, 600_000, 100.25]


@pytest.mark.parametrize(
    ("architecture", "size", "rate"),
    [("gfx950", 8192, 1_300_000.0), ("gfx942", 64, 120.5), ("gfx1103", 8192, 900.25), ("gfx803", 8192, 90.5)],
)
def test_true_gflops_stay_as_they_are(read, architecture, size, rate):
    assert read(logic_of(architecture, (size, rate)))["gflops"].tolist() == [rate]


@pytest.mark.parametrize("letter", ["F6", "B6", "F4", "B8"])
def test_a_configs_letter_and_a_solutions_name_give_one_type(letter):
    assert type_of(letter) == problem_fields(f"Cijk_Alik_Bljk_{letter}SS_BH_MT64x64x128")["dtype"]
