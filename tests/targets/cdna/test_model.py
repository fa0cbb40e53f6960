import pandas as pd
import pytest

from gemmlab.errors import InputError, UnsupportedError
from gemmlab.gemm.problem import Problem
from gemmlab.targets.cdna import model

TILE = {"MacroTile0": 128, "MacroTile1": 128, "DepthU": 32, "MatrixInstruction": (32, 32, 8, 1)}
LARGE = Problem(8192, 8192, 8192, dtype="f16")


def test_it_ranks_measured_tiles(corpus):
    table = pd.read_csv(corpus / "cdna/gfx90a_measured_tiles.csv")
    table["modelled"] = [
        model.gflops(
            "gfx90a",
            Problem(row["m"], row["n"], row["k"], dtype="f16"),
            row | {"MatrixInstruction": (row["mi_m"], row["mi_n"], row["mi_k"], 1)},
        )
        for row in table.to_dict("records")
    ]
    sizes = [size for _, size in table.groupby(["m", "n", "k"])]
    assert pd.Series(s["gflops"].corr(s["modelled"], method="spearman") for s in sizes).median() >= 0.92
    assert pd.Series(s["gflops"][s["modelled"].idxmax()] / s["gflops"].max() for s in sizes).median() >= 0.90


@pytest.mark.parametrize("part", model.PARTS)
@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
def test_the_terms_add_up_and_stay_below_the_peak(part, dtype):
    problem, peak = Problem(8192, 8192, 8192, dtype=dtype), model.PARTS[part].device.peak(dtype)
    terms = model.terms(part, problem, TILE)
    assert terms["total_us"] == pytest.approx(
        sum(terms[f"{name}_us"] for name in ("loop", "store", "fix_up", "launch"))
    )
    assert terms["loop_us"] >= max(terms[f"{name}_us"] for name in ("matrix", "lds", "fetch", "latency", "memory"))
    assert peak / 10 < model.gflops(part, problem, TILE) < peak


def test_a_plain_architecture_names_a_part():
    assert [model.PARTS[name].units for name in ("gfx90a", "MI210", "gfx942", "gfx950")] == [110, 104, 304, 256]


def test_nine_numbers_say_the_same_as_the_tile_that_they_make():
    nine = {"DepthU": 32, "MatrixInstruction": [32, 32, 8, 1, 1, 2, 2, 2, 2]}
    assert model.terms("MI210", LARGE, nine) == model.terms("MI210", LARGE, TILE)


def test_one_tile_too_many_costs_a_wave_and_stream_k_wins_it_back():
    even, over = (Problem(128 * tiles, 128, 16384, dtype="f16") for tiles in (110, 111))
    assert model.terms("gfx90a", even, TILE)["quantisation"] == 1
    assert model.terms("gfx90a", over, TILE)["quantisation"] == pytest.approx(111 / 220)
    for mode in range(1, 6):
        shared = TILE | {"StreamK": mode, "StreamKSplit": 8}
        assert model.terms("gfx90a", over, shared)["fix_up_us"] > 0
        assert model.gflops("gfx90a", over, shared) > 1.2 * model.gflops("gfx90a", over, TILE)


@pytest.mark.parametrize("tiles", [3, 111])
def test_a_persistent_loop_over_whole_tiles_is_quantised_like_no_loop(tiles):
    problem, whole = Problem(128 * tiles, 128, 1024, dtype="f16"), TILE | {"StreamK": 3, "StreamKFullTiles": -1}
    assert model.terms("gfx90a", problem, whole)["quantisation"] == model.terms("gfx90a", problem, TILE)["quantisation"]


def test_split_k_pays_only_where_tiles_are_few():
    deep, split = Problem(256, 256, 65536, dtype="f16"), TILE | {"GlobalSplitU": 8}
    assert model.gflops("gfx942", deep, split) > 4 * model.gflops("gfx942", deep, TILE)
    assert model.gflops("gfx942", LARGE, split) < model.gflops("gfx942", LARGE, TILE)


@pytest.mark.parametrize(
    ("name", "worse", "better"),
    [
        ("PrefetchGlobalRead", 0, 1),
        ("PrefetchLocalRead", 0, 1),
        ("GlobalReadVectorWidthA", 1, 8),
        ("LdsPadB", 0, 4),
        ("WorkGroupMapping", 1, 16),
    ],
)
def test_parameters_pull_the_way_they_should(name, worse, better):
    assert model.gflops("gfx90a", LARGE, TILE | {name: worse}) < model.gflops("gfx90a", LARGE, TILE | {name: better})


def test_an_empty_sum_still_takes_time():
    assert model.gflops("gfx942", Problem(64, 64, 0, dtype="f16"), TILE) == 0


def test_refusals():
    with pytest.raises(InputError, match="Did you mean 'MI300X'"):
        model.terms("mi300x", LARGE, TILE)
    with pytest.raises(UnsupportedError, match="f64"):
        model.terms("gfx942", Problem(8, 8, 8, dtype="f64"), TILE)
    for name in TILE:
        for value in None, 0, "128":
            with pytest.raises(InputError, match=name):
                model.terms("gfx942", LARGE, TILE | {name: value})
