import os
import pickle
from dataclasses import replace

import numpy as np
import pytest

import gemmlab as gl
from gemmlab.library import choice
from gemmlab.targets import cache, toolchain

LAYER = gl.Problem(192, 16, 96, trans="TN")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMMLAB_CACHE", str(tmp_path))
    return tmp_path / "kernels"


@pytest.fixture
def tools(monkeypatch):
    """The commands that were run."""
    ran, run = [], toolchain.run
    monkeypatch.setattr(toolchain, "run", lambda command, *rest: ran.append(command) or run(command, *rest))
    return ran


def test_a_winner_serves_the_counts_near_its_own_and_loses_those_that_it_does_not_suit():
    target, few = gl.target("sm_90a"), gl.Problem(4096, 16, 4096, dtype="bf16", trans="TN")
    winner = target.starts(few)[1]
    library = gl.Library(target, {few: winner})
    tuned, near, far = (library.choice(replace(few, n=n)) for n in (16, 15, 700))
    assert (tuned.candidate, tuned.any_n, tuned.predicted_us) == (winner, False, None) and "won this" in repr(tuned)
    assert near.candidate == winner and f"the winner of {few}, modelled at" in repr(near)
    assert far.candidate["MacroTile1"] > winner["MacroTile1"] and "first guess, modelled at" in repr(far)


def test_a_winner_that_is_not_valid_for_a_size_is_passed_over():
    library = gl.Library(gl.target("avx2", threads=1), {replace(LAYER, trans="NN"): {"PackA": 0}})
    assert library.choice(LAYER).option.tuned is None
    assert library.choice(replace(LAYER, batch=2)).any_n is False


def test_a_target_without_a_model_takes_the_nearest_tuned_size():
    winners = {gl.Problem(32, 32, 32): {"Tile": 1}, gl.Problem(1024, 1024, 1024): {"Tile": 2}}
    library = gl.Library(gl.CustomTarget(lambda problem, candidate: 1.0), winners)
    assert [library.candidate(gl.Problem(size, 64, size))["Tile"] for size in (48, 700)] == [1, 2]


def test_after_warming_up_no_count_needs_a_tool_and_nor_does_the_next_library(folder, tools, monkeypatch):
    monkeypatch.setattr(choice, "RANGES", (1, 4, 8, 16, 32))
    library = gl.Library(gl.target("cpu", threads=2), {LAYER: {}})
    library.warm_up()
    assert tools and len(list(folder.iterdir())) < 12
    tools.clear()
    weight = np.random.default_rng(0).integers(-4, 5, (192, 96)).astype("f4")
    for each in library, pickle.loads(pickle.dumps(library)):
        for n in [*range(1, 40), 500]:
            x = np.ones((n, 96), "f4")
            np.testing.assert_array_equal(each.linear(x, weight), x @ weight.T)
    assert not tools
    assert not library.kernel(LAYER).schedule.any_n and library.kernel(replace(LAYER, n=17)).schedule.any_n


def test_another_thread_count_gets_kernels_that_use_its_threads():
    large = gl.Problem(1024, 256, 1024)
    library = gl.Library(gl.target("avx2", threads=1), {large: {}})
    assert library.with_threads(1) is library and library.with_threads(4) is library.with_threads(4)
    assert library.kernel(large).schedule.workers == 1 and library.with_threads(4).kernel(large).schedule.workers >= 4


def test_the_cache_is_keyed_checked_and_bounded(folder, monkeypatch):
    def built(key, content):
        return cache.cached([key], lambda: content)

    assert [built("a", b"first"), built("a", b"second"), built("b", b"third")] == [b"first", b"first", b"third"]
    one, other = folder.iterdir()
    one.write_bytes(other.read_bytes())
    other.write_bytes(other.read_bytes()[:-1])
    assert [built("a", b"new a"), built("b", b"new b"), built("a", b"")] == [b"new a", b"new b", b"new a"]
    monkeypatch.setattr(cache, "MOST_BYTES", 100)
    for path in one, other:
        os.utime(path, (0, 0))
    built("b", b"")
    built("c", b"12345")
    assert [built("b", b"gone"), built("a", b"gone")] == [b"new b", b"gone"]


@pytest.mark.parametrize("fault", [pytest.param("shared", marks=pytest.mark.posix("permission bits")), "a file"])
def test_a_folder_that_others_can_write_or_that_cannot_be_made_is_not_used(folder, fault):
    if fault == "shared":
        cache.cached(["a"], lambda: b"first")
        folder.chmod(0o777)
    else:
        folder.touch()
    assert cache.cached(["a"], lambda: b"second") == b"second"
