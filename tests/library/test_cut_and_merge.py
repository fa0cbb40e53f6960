import itertools
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import gemmlab as gl
from gemmlab.errors import InputError

SPECIALISTS = {10: {1: 100, 2: 10, 3: 80, 4: 5}, 20: {1: 10, 2: 100, 3: 80, 4: 5}}
SMALL, LARGE = gl.Problem(10, 100, 100), gl.Problem(20, 100, 100)


def tiles(library):
    return {problem.m: winner["Tile"] for problem, winner in library.winners.items()}


def test_a_cut_may_keep_a_kernel_that_wins_nowhere_and_says_what_it_loses(tuned):
    library = tuned(SPECIALISTS)
    cut = library.cut(1)
    assert tiles(cut) == {10: 3, 20: 3} and tiles(library) == {10: 1, 20: 2} == tiles(library.cut(2))
    assert cut.losses[["gflops", "best_gflops", "regret"]].values == pytest.approx(np.array([[80, 100, 0.2]] * 2))
    assert cut.losses.attrs["regret"] == pytest.approx(0.2) and library.cut(9).losses.attrs["regret"] == 0
    assert cut.to_frame()["gflops"].tolist() == pytest.approx([80, 80])
    assert cut.candidate(gl.Problem(999, 1, 1)) == {"Tile": 3}


def test_a_loaded_librarys_cut_is_the_best_of_the_whole_study(tuned, tmp_path):
    rates = np.random.default_rng(0).uniform(1, 9, (6, 12))
    tuned({m + 1: dict(enumerate(row)) for m, row in enumerate(rates)}).save(tmp_path / "library.yaml")
    loaded, shares = gl.Library.load(tmp_path / "library.yaml"), rates / rates.max(axis=1, keepdims=True)
    for count in 1, 2, 3:
        best = max(shares[:, chosen].max(axis=1).mean() for chosen in itertools.combinations(range(12), count))
        cut = loaded.cut(count)
        assert len(set(tiles(cut).values())) <= count and cut.losses.attrs["regret"] == pytest.approx(1 - best)
        assert np.mean([shares[m - 1, tile] for m, tile in tiles(cut).items()]) == pytest.approx(best)


def test_calls_weigh_a_cut(tuned, tmp_path):
    table = pd.DataFrame([SMALL.to_dict() | {"calls": 1}, LARGE.to_dict() | {"calls": 99, "epilogue": "bias"}])
    for calls in {LARGE: 5}, gl.Workload("w", [SMALL, LARGE], weights=[1, 99]), table:
        assert tiles(tuned(SPECIALISTS).cut(1, calls=calls)) == {10: 2, 20: 2}
    tuned(SPECIALISTS, calls={SMALL: 100, LARGE: 1}).save(tmp_path / "library.yaml")
    cut = gl.Library.load(tmp_path / "library.yaml").cut(1)
    assert tiles(cut) == {10: 1, 20: 1} and cut.losses.attrs["regret"] == pytest.approx(0.9 * 2 / 102)


def test_a_kernel_never_serves_a_size_on_which_it_failed(tuned, tmp_path):
    with pytest.warns(UserWarning, match="No kernel of the cut suits 1 of the 3"):
        cut = tuned({10: {1: 9}, 11: {1: 9, 2: 1}, 20: {2: 9}}).cut(1)
    assert tiles(cut) == {10: 1, 11: 1} and cut.losses["regret"].tolist() == [0, 0, 1]
    cut.save(tmp_path / "cut.yaml")
    with pytest.raises(gl.GemmlabError, match="No candidate"):
        gl.Library.load(tmp_path / "cut.yaml").candidate(LARGE)


def test_without_speeds_a_cut_keeps_what_is_valid_and_claims_no_loss():
    straight, turned = gl.Problem(32, 32, 32), gl.Problem(32, 32, 32, trans="TN")
    cut = gl.Library(gl.target("avx2"), {straight: {"PackA": 0}, turned: {"PackA": 1}}).cut(1)
    assert cut.winners == {straight: {"PackA": 1}, turned: {"PackA": 1}}
    assert cut.losses["regret"].isna().tolist() == [True, False] and cut.to_frame()["gflops"].isna().all()


@pytest.mark.filterwarnings("error")
def test_on_one_device_the_faster_wins_and_conflicts_are_listed(tuned):
    ours = tuned({1: {1: 50}, 2: {1: 50}, 3: {1: 50}, 4: {1: 50}, 5: {1: 50}})
    theirs = tuned({2: {2: 60}, 3: {2: 40}, 4: {2: 50}, 6: {2: 50}}).merge(tuned({5: {1: 70}}))
    merged = ours.merge(theirs)
    assert tiles(merged) == {1: 1, 2: 2, 3: 1, 4: 1, 5: 1, 6: 2} and len(ours.winners) == 5
    assert merged.conflicts[["m", "kept", "reason", "self_gflops", "other_gflops"]].values.tolist() == [
        [2, "other", "faster", 50, 60],
        [3, "self", "faster", 50, 40],
        [4, "self", "came first", 50, 50],
    ]
    assert tiles(ours.merge(theirs, prefer="other")) == {1: 1, 2: 2, 3: 2, 4: 2, 5: 1, 6: 2}
    assert ours.merge(ours).conflicts.empty
    assert merged.cut(1, calls={gl.Problem(1, 100, 100): 1}).losses["regret"][1] == pytest.approx(1 / 6)


@pytest.mark.parametrize(
    ("ours", "theirs", "kept", "reason"),
    [
        ({}, {"name": "another"}, "self", "tuned on this device"),
        ({"basis": "modelled"}, {}, "other", "measured"),
        ({}, {"basis": "modelled"}, "self", "measured"),
    ],
)
def test_unlike_speeds_are_never_compared(tuned, tmp_path, ours, theirs, kept, reason):
    rates = (1, 1000) if kept == "self" else (1000, 1)
    with pytest.warns(UserWarning, match="cannot be compared"):
        merged = tuned({10: {1: rates[0]}}, **ours).merge(tuned({10: {2: rates[1]}, 20: {2: 1}}, **theirs))
    assert merged.conflicts[["kept", "reason", "compared"]].values.tolist() == [[kept, reason, False]]
    merged.save(tmp_path / "merged.yaml")
    with pytest.warns(UserWarning, match="another device") if "name" in theirs else nullcontext():
        frame = gl.Library.load(tmp_path / "merged.yaml").to_frame()
    assert frame[["device", "basis"]].values[1].tolist() == [
        theirs.get("name", "made up"),
        theirs.get("basis", "measured"),
    ]


def test_an_edit_does_not_follow_a_merge_to_a_target_with_another_launch():
    one, two = gl.target("avx2", threads=1), gl.target("avx2", threads=2)
    winner = {"StreamK": 3, "DepthU": 8}
    edited = gl.Library(two, {SMALL: winner}, sources={SMALL: "// mine"})
    assert gl.Library(two, {}).merge(edited).kernel(SMALL).source == "// mine"
    with pytest.warns(UserWarning, match="edited listing"):
        assert gl.Library(one, {}).merge(edited).kernel(SMALL).source == one.kernel(SMALL, winner).source


def test_refusals(tuned):
    library, cpu = tuned(SPECIALISTS), gl.Library(gl.target("avx2"), {SMALL: {}})
    refusals = {
        "whole number of at least 1": lambda: library.cut(0),
        "names none": lambda: library.cut(1, calls={gl.Problem(1, 1, 1): 3}),
        "count of calls": lambda: library.cut(1, calls={SMALL: -1}),
        "calls is a": lambda: library.cut(1, calls=[1, 2]),
        "takes a library": lambda: library.merge("other.yaml"),
        "Did you mean 'DepthU'": lambda: gl.Library(cpu.target, {SMALL: {"DeptU": 8}}).candidate(SMALL),
        "prefer": lambda: library.merge(library, prefer="mine"),
        "avx2 and gfx942": lambda: cpu.merge(gl.Library(gl.target("gfx942"), {SMALL: {}})),
    }
    for message, call in refusals.items():
        with pytest.raises(InputError, match=message):
            call()
