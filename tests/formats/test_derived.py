import io

import pandas as pd
import pytest

import gemmlab as gl
from gemmlab.formats import write_csv
from gemmlab.gemm.readings import parameter_columns
from gemmlab.gemm.table import DERIVED_COLUMNS

M, N, BATCH = 300, 100, 2
HALF = "Cijk_Ailk_Bljk_HHS_BH_MT128x32x16_MI16x16x1_SN"
TILES = 3 * 4 * BATCH


def costs(table, row=0):
    cells = table.iloc[row].reindex(DERIVED_COLUMNS).dropna()
    return {name.removeprefix("derived_"): value for name, value in cells.items()}


@pytest.fixture
def tensile(read):
    def call(name):
        return costs(read(f"GFlops, SizeI, SizeJ, SizeK, SizeL, {name}\n0, {M}, {N}, {BATCH}, 512, 10\n"))

    return call


def test_every_formula(tensile):
    assert tensile(f"{HALF}_GSU4_GSUAMB") == {
        "lds_bytes": 16 * (128 + 32) * 2,
        "tile_area": 4096,
        "depth_u": 16,
        "edge_waste": pytest.approx(1 - M * N / (384 * 128)),
        "tiles": TILES,
        "workgroups": TILES * 4,
        "workspace_bytes": M * N * BATCH * 4 * 4,
    }


@pytest.mark.parametrize(
    ("name", "split", "bytes_each"),
    [
        (HALF, None, None),
        (f"{HALF}_GSU1", 1, 0),
        (f"{HALF}_GSU2", 2, None),
        (f"{HALF}_GSUn1_GSUAMB", None, None),
        (f"{HALF}_GSU2_GSUAMBSK", 2, 8),
        (f"{HALF}_GSU2_GSUASB", 2, 4),
        (f"{HALF}_GSU0_SK0", 1, 0),
        (f"{HALF}_GSU0", None, None),
        (f"{HALF}_GSU0_GSUAMB_SK3", None, None),
        (f"{HALF}_GSU1_SK2", None, None),
        (f"{HALF}_GSU1_PK1", None, None),
        ("Cijk_Ailk_Bljk_SB_MT128x032x08_GSU04_GSUASB", 4, 0),
        ("Cijk_Ailk_Bljk_DB_MT128x32x8_GSU2_GSUAMB", 2, 16),
        ("Cijk_Ailk_Bljk_HB_MT128x32x8_GSU2_GSUAMB", 2, 4),
        ("Cijk_Ailk_Bljk_HBH_MT128x32x8_GSU2_GSUAMB", 2, 8),
    ],
)
def test_a_split_is_known_only_where_the_name_states_it(tensile, name, split, bytes_each):
    found = tensile(name)
    assert found["tiles"] == TILES
    assert found.get("workgroups") == (split and TILES * split)
    assert found.get("workspace_bytes") == (bytes_each and M * N * BATCH * bytes_each)


@pytest.mark.parametrize(
    ("types", "rest", "expected"),
    [
        ("ZB", "SN", 16 * 160 * 16),
        ("S_MX_B", "SN", 16 * 160 * 4),
        ("F8B8HS_BH", "SN", 16 * 160),
        ("F8H_HHS_BH", "SN_CADS1", 16 * (128 + 32 * 2)),
        ("F8H_HHS_BH", "SN_CADS0", 16 * 160 * 2),
        ("F8H_HHS_BH", "SN", None),
        ("HHS_BH", "SN_DTVA1_DTVB0", 16 * 32 * 2),
        ("HHS_BH_SPA", "SN", None),
    ],
)
def test_lds_bytes_follow_the_types_that_lds_holds(tensile, types, rest, expected):
    assert tensile(f"Cijk_Ailk_Bljk_{types}_MT128x32x16_{rest}").get("lds_bytes") == expected


def test_hipblaslt_s_split_at_launch_replaces_the_solution_s(read):
    header = "transA,transB,m,n,k,d_type,splitK,hipblaslt-Gflops,us"
    record = f"[{{0}}]:{header}\n N,N,{M},{N},512,f16_r,{{1}},10,1\n --Solution name: {HALF}_GSU2_GSUAMB\n"
    table = read(record.format(0, 0) + record.format(1, 8))
    assert table["derived_workgroups"].tolist() == [12 * 2, 12 * 8]


def test_a_kernel_s_name_gives_the_tile_but_not_the_split(read):
    header = "transA,transB,m,n,k,d_type,hipblaslt-Gflops,us,solution_index,kernel_name"
    found = costs(read(f"{header}\nN,N,{M},{N},512,f16_r,10,1,7,{HALF}_GSU1\n"))
    assert (found["tiles"], found.get("workgroups")) == (12, None)


def test_a_row_major_file_is_tiled_after_its_swap(read):
    assert costs(read(f"cu_num,M,N,K,kernelName,us\n80,{N},{M},512,{HALF},1\n"))["tiles"] == 12


def test_a_group_has_no_tile_count(read):
    header = "transA,transB,grouped_gemm,m,n,k,d_type,hipblaslt-Gflops,us"
    table = read(f"[0]:{header}\n N,N,1,(64,64),(32,32),(8,8),f16_r,10,1\n --Solution name: {HALF}_GSU1\n")
    assert set(costs(table)) == {"lds_bytes", "tile_area", "depth_u"}


VERSION_2 = "cutlass_tensorop_s16816gemm_f16_128x32_16x3_tn_align8"
VERSION_3 = "cutlass3x_sm90_tensorop_gemm_f16_f16_f32_f16_f16_128x32x16_2x1x1_0_{}_align8"
ALONG_M, ALONG_N = 3 * 4, 10 * 1  # tiles, by where the side of 128 lies


def profiled(read, name, out="column", slices=1, mode="serial", provider="CUTLASS", b="f16"):
    """The table's m and n are M and N, whatever the layout."""
    m, n = (M, N) if out == "column" else (N, M)
    return costs(
        read(
            "Provider,Operation,Disposition,m,n,k,A,B,C,accum,split_k_mode,split_k_slices,cta_m,cta_n,cta_k,Runtime\n"
            f"{provider},{name},passed,{m},{n},512,f16:row,{b}:column,f16:{out},f32,{mode},{slices},128,32,16,1\n"
        )
    )


@pytest.mark.parametrize(
    ("name", "out", "tiles", "workgroups"),
    [
        (VERSION_2, "column", ALONG_N, ALONG_N),
        (VERSION_2.replace("_tn_", "_tn_streamk_"), "column", ALONG_N, None),
        (VERSION_3.format("tnn"), "column", ALONG_M, None),
        (VERSION_3.format("tnt"), "row", ALONG_N, None),
        ("mine", "column", ALONG_M, ALONG_M),
        ("mine", "row", ALONG_N, ALONG_N),
    ],
)
def test_a_cutlass_tile_lies_as_its_kernel_computes(read, name, out, tiles, workgroups):
    found = profiled(read, name, out)
    assert (found["tiles"], found.get("workgroups"), found["lds_bytes"]) == (tiles, workgroups, 16 * 160 * 2)


def test_cutlass_s_slices_types_and_providers(read):
    assert profiled(read, VERSION_2, slices=4)["workspace_bytes"] == 0
    parallel = profiled(read, VERSION_2, slices=4, mode="parallel")
    assert (parallel["workgroups"], parallel["workspace_bytes"]) == (ALONG_N * 4, M * N * 4 * 4)
    assert "workgroups" not in profiled(read, VERSION_2, slices=64)
    assert profiled(read, VERSION_3.format("tnt"), "row", b="e4m3")["lds_bytes"] == 16 * (128 * 2 + 32)
    assert "lds_bytes" not in profiled(read, VERSION_3.format("tnn") + "_2sm")
    assert profiled(read, VERSION_2, provider="cuBLAS") == {}


def test_cutlass_s_header_may_be_retyped(read):
    header = "Operation,Disposition,M,N,K,CTA M,CTA N,CTA K,Split K Slices,Runtime"
    assert costs(read(f"{header}\nmine,passed,{M},{N},512,128,32,16,2,1\n"))["workgroups"] == ALONG_M * 2


def test_a_cutlass_name_alone(read):
    table = read(f"m,n,k,dtype,kernel,us\n{M},{N},512,f16,{VERSION_2},1\n{M},{N},512,f16,other_128x32_16x3_tn,1\n")
    assert costs(table).keys() == {"lds_bytes", "tile_area", "depth_u", "edge_waste", "tiles"}
    assert costs(table, 1) == {}


def test_derived_costs_are_no_parameters_and_give_the_default_front(read):
    names = [HALF.replace("x16_", f"x{depth}_") for depth in (16, 32, 64)]
    table = read(f"GFlops, SizeI, SizeJ, SizeK, {', '.join(names)}\n0, {M}, {N}, 512, 10, 30, 20\n")
    for same in (table, read(write_csv(table)), pd.read_csv(io.StringIO(table.to_csv()))):
        assert parameter_columns(same) == ["MacroTile0", "MacroTile1", "DepthU", "MatrixInstruction"]
        assert gl.pareto(same)[["derived_lds_bytes", "rank"]].values.tolist() == [[5120, 3], [10240, 1]]
    assert "2: 5,120 at 33% to 10,240 at 100%" in gl.analysis.summary(table)


def test_our_own_kernels_get_none():
    from gemmlab.samples import h100_sweep

    assert not set(DERIVED_COLUMNS) & set(h100_sweep().columns)


@pytest.mark.parametrize("name", ["tensilelite_hhs_nn_winner_a.csv", "cutlass_2020_sweep.gemm.csv"])
def test_every_size_of_a_real_sweep_has_a_trade_off(corpus, name):
    front = gl.pareto(gl.read_bench(corpus / "bench" / name))
    assert front.groupby(["m", "n", "k"])["derived_lds_bytes"].nunique().min() > 1
