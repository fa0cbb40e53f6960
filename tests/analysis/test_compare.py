import io

import pandas as pd
import pytest

import gemmlab as gl
from gemmlab.analysis import regressions, summary
from gemmlab.errors import InputError

CASES = {  # verdict: before, after
    "faster": (100, 150),
    "slower": (100, 50),
    "same": (100, 101),
    "newly failing": (100, "wrong"),
    "fixed": ("failed", 100),
    "still failing": ("timeout", "failed"),
    "untimed": ("untimed", 100),
    "gone": (100, None),
    "new": (None, 100),
}


@pytest.fixture
def comparison(table_of):
    sides = ({m: {"a": case[side]} for m, case in enumerate(CASES.values(), 1) if case[side]} for side in (0, 1))
    return gl.compare(*map(table_of, sides))


def test_every_verdict(comparison):
    assert comparison["verdict"].tolist() == list(CASES)
    assert comparison["speedup"][:3].tolist() == pytest.approx([1.5, 0.5, 1.01])
    assert comparison["speedup"][3:].isna().all()
    assert comparison.attrs["speedup"] == pytest.approx((1.5 * 0.5 * 1.01) ** (1 / 3))
    assert regressions(comparison)["verdict"].tolist() == ["newly failing", "slower"]


def test_a_summary_puts_the_worst_first(comparison):
    lines = summary(comparison).splitlines()
    assert "1 newly failing, 1 slower, 1 faster" in lines[0]
    assert [line.split()[0] for line in lines[4:7]] == ["4×64×64", "2×64×64", "1×64×64"]


@pytest.mark.parametrize("noisy", [[80, 100, 120], {"gflops": 100, "spread": 0.2}])
def test_a_change_within_the_noise_is_no_change(table_of, noisy):
    after = table_of({8: {"a": 90}})
    assert gl.compare(table_of({8: {"a": noisy}}), after)["verdict"].item() == "same"
    assert gl.compare(table_of({8: {"a": [99, 100, 101]}}), after)["verdict"].item() == "slower"
    assert gl.compare(table_of({8: {"a": 100}}), after, threshold=0.15)["verdict"].item() == "same"


def test_solutions_in_swapped_positions_join_by_index():
    def log(*records):
        header = "transA,transB,batch_count,m,n,k,a_type,hipblaslt-Gflops,us"
        text = "".join(
            f"[{position}]:{header}\n    N,N,1,64,64,64,f16_r,{rate},1\n    --Solution index: {index}\n"
            for position, (index, rate) in enumerate(records)
        )
        return gl.read_bench(io.StringIO(text))

    result = gl.compare(log((2795, 100), (2797, 200)), log((2797, 200), (2795, 50)), by="solution")
    assert result[["solution_index", "speedup"]].values.tolist() == [[2795, 0.5], [2797, 1]]


def test_one_size_on_80_and_304_compute_units_does_not_pair_unless_asked(table_of):
    before, after = (table_of({8: {"a": n}}, device=f"gfx942 ({n} CUs)", compute_units=n) for n in (80, 304))
    with pytest.raises(InputError, match=r"80.*against.*304.*ignore"):
        gl.compare(before, after)
    assert gl.compare(before, after, ignore="device")["speedup"].item() == pytest.approx(3.8)


def test_a_model_is_compared_with_a_measurement_only_under_both_labels(table_of):
    before, after = table_of({8: {"a": 1}}, basis="modelled"), table_of({8: {"a": 2}})
    with pytest.raises(InputError, match="modelled against measured"):
        gl.compare(before, after)
    labelled = gl.compare(before, after, ignore="basis")
    assert labelled[["basis_before", "basis_after"]].values.tolist() == [["modelled", "measured"]]


def test_a_field_that_only_one_file_gives_is_overlooked_and_named(table_of):
    result = gl.compare(table_of({8: {"a": 1}}, lda=8), table_of({8: {"a": 2}}).astype({"m": "Int64"}))
    assert result["verdict"].tolist() == ["faster"]
    assert "lda" in result.attrs["note"]


def test_swapped_sizes_are_pointed_out(table_of):
    table = table_of({8: {"a": 1}})
    with pytest.raises(InputError, match="row-major"):
        gl.compare(table, table.rename(columns={"m": "n", "n": "m"}))


def test_call_counts_weigh_the_overall_speedup(table_of):
    before = pd.concat([table_of({8: {"a": 1}}, calls=9), table_of({16: {"a": 1}}, calls=1)])
    result = gl.compare(before, table_of({8: {"a": 2}, 16: {"a": 1}}))
    assert result.attrs["speedup"] == pytest.approx((9 * 8 + 16) / (9 * 4 + 16))


@pytest.mark.parametrize("bad", [{"threshold": 5}, {"by": "size"}, {"ignore": "m"}, {"ignore": ["devise"]}])
def test_a_bad_option_is_refused(table_of, bad):
    with pytest.raises(InputError):
        gl.compare(table_of({8: {"a": 1}}), table_of({8: {"a": 1}}), **bad)


def test_one_index_with_two_settings_is_two_solutions(table_of):
    before, after = (table_of({8: {"7": 10, "7 splitK=2": rate}}, solution_index=7) for rate in (20, 40))
    assert gl.compare(before, after, by="solution")["speedup"].tolist() == [1, 2]


def test_repeated_runs_without_names_give_the_noise(table_of):
    before, after = (table_of({8: {None: rates}}, first_choice=True) for rates in ([80, 100, 120], [90]))
    assert gl.compare(before, after)[["speedup", "verdict"]].values.tolist() == [[0.9, "same"]]


@pytest.mark.parametrize(
    "analyse", [gl.cover, lambda t: gl.compare(t, t, by="solution"), lambda t: gl.pareto(t, "8x64x64")]
)
def test_solutions_without_names_are_never_joined_by_position(table_of, analyse):
    with pytest.raises(InputError, match="--print_kernel_info"):
        analyse(table_of({8: {None: [1, 2]}, 16: {None: [2, 1]}}))
