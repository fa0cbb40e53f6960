import copy
import mmap
import multiprocessing
import pickle
import subprocess
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import gemmlab as gl
from gemmlab.errors import FormatError, UnsupportedError
from gemmlab.targets.cpu import target as cpu_target

VERSION_1 = Path(__file__).with_name("version1.yaml")
RANDOM = np.random.default_rng(0)
X, W = RANDOM.integers(-4, 5, (40, 64)).astype("f4"), RANDOM.integers(-4, 5, (64, 96)).astype("f4")
PROBLEM = gl.Problem.of(X, W)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "library.yaml"


@pytest.fixture
def cpu():
    try:
        (target := gl.target("cpu", threads=1)).require_device()
    except UnsupportedError as error:
        pytest.skip(str(error))
    return target


def quietly(path, **options):
    with warnings.catch_warnings(action="ignore"):
        return gl.Library.load(path, **options)


@pytest.mark.filterwarnings("error", "ignore:The machine was busy")
def test_a_tuned_library_comes_back_whole_and_loading_starts_nothing(cpu, path, monkeypatch):
    space = gl.SearchSpace({"DepthU": [16, 64]})
    library = gl.tune([PROBLEM, gl.Problem(8, 8, 0)], target=cpu, space=space, backend="exhaustive").library()
    library.save(path)
    with monkeypatch.context() as patch:
        patch.delattr(subprocess, "Popen")
        loaded = gl.Library.load(path)
    assert loaded.winners == library.winners and repr(loaded) == repr(library) and "another" not in repr(loaded)
    pd.testing.assert_frame_equal(loaded.to_frame(), library.to_frame())
    assert yaml.safe_load(path.read_text())["library"]["kernels"][0]["candidate"].keys() == cpu.parameters().keys()
    np.testing.assert_array_equal(loaded.matmul(X[:7], W), X[:7] @ W)

    text = path.read_text()
    with pytest.raises(FormatError, match="exists already"):
        gl.Library(cpu, {}).save(path)
    loaded.save(path, overwrite=True)
    assert path.read_text() == text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["gfx90a", "sm_90a", "sm_80"])
def test_a_gpu_library_loads_without_a_gpu(name, path):
    target, problem = gl.target(name), gl.Problem(256, 256, 256, dtype="f16")
    library = gl.Library(target, {problem: target.starts(problem)[0]})
    library.save(path)
    assert gl.Library.load(path).kernel(problem).source == library.kernel(problem).source


def test_winners_whose_parameters_another_gpu_lacks_give_way_to_its_first_guess(path):
    problem, older = gl.Problem(256, 256, 256, dtype="f16"), gl.target("sm_80")
    gl.Library(gl.target("sm_90a"), {problem: {"Consumers": 2}}).save(path)
    with pytest.warns(UserWarning, match=r"another device.*not valid for sm_80"):
        assert gl.Library.load(path, target=older).candidate(problem) == older.starts(problem)[0]


def test_a_library_from_an_amd_gpu_loads_on_that_parts_model(path):
    body = {"target": {"name": "hip"}, "device": {"name": "AMD Instinct MI300A", "architecture": "gfx942"}}
    winner = {"problem": PROBLEM.to_dict(), "kernel": 1, "device": "AMD Instinct MI300A, gfx942"}
    body |= {"winners": [winner], "kernels": [{"id": 1, "candidate": {}}]}
    path.write_text(yaml.safe_dump({"version": 1, "library": body}))
    with pytest.warns(UserWarning, match="another device"):
        assert gl.Library.load(path).target.device == "MI300A, gfx942"


def test_version_1_is_read_and_is_right_on_another_instruction_set(runnable_host, use_host, path):
    use_host(features=runnable_host.features - {"avx512f"})
    with pytest.warns(UserWarning, match=r"another device \(Made-up CPU.*edited listing"):
        library = gl.Library.load(VERSION_1)
    assert library.target.name != "avx512" and "tuned on another device: Made-up CPU" in repr(library)
    frame = library.to_frame()
    assert frame[["m", "gflops", "us", "calls"]].values.tolist() == [
        [96, 122.88, 4, 10],
        [24, 57.6, 2, 1],
        [8, 1.024, 1, 0],
    ]
    assert set(frame["basis"]) == {"measured"} and frame["edit"][2] == "withheld" and frame["lda"][1] == 304
    assert library.winners[PROBLEM]["ThreadTile0"] == 4
    if library.target.name == "avx2":  # which has too few registers for that
        assert library.candidate(PROBLEM) != library.winners[PROBLEM]
    for x, w in (X, W), (X[:8, :8].copy(), W[:8, :8].copy()):
        np.testing.assert_array_equal(library.matmul(x, w), x @ w)
    stream_k = list(library.winners.values())[1]
    fails, serves = (gl.Problem(m, 8, 300, dtype="f64", trans="TN") for m in (25, 26))
    assert stream_k["StreamK"] == 3 and library.candidate(fails) != stream_k
    assert library.data.failed(fails, stream_k) and not library.data.failed(serves, stream_k)
    assert library.cut(1, calls=dict.fromkeys(library.winners, 1)).losses["regret"].tolist() == pytest.approx(
        [0.2, 0.2, 0]
    )

    library.save(path)
    saved, original = (yaml.safe_load(each.read_text())["library"] for each in (path, VERSION_1))
    assert saved["winners"] == original["winners"] and saved["target"] == original["target"]


def test_a_parameter_that_a_file_lacks_takes_its_default_and_a_changed_default_changes_nothing(path, monkeypatch):
    gl.Library(gl.target("avx2"), {PROBLEM: {"DepthU": 16}}).save(path)
    forks = cpu_target.CpuTarget.forks
    later = {"Unroll": replace(forks["Unroll"], default=8), "Later": replace(forks["PackB"], name="Later", default=1)}
    monkeypatch.setattr(cpu_target.CpuTarget, "forks", forks | later)
    candidate = quietly(path, target="avx2").kernel(PROBLEM).candidate
    assert (candidate["DepthU"], candidate["Unroll"], candidate["Later"]) == (16, forks["Unroll"].default, 1)


def test_an_edit_is_used_only_if_it_is_trusted_and_its_launch_is_unchanged(cpu, path):
    winner = {"StreamK": 3, "DepthU": 8}
    generated = cpu.kernel(PROBLEM, winner).source
    gl.Library(cpu, {PROBLEM: winner}, sources={PROBLEM: generated + "// mine\n"}).save(path)
    assert "        // mine\n" in path.read_text()  # it can be read before it is trusted
    with pytest.warns(UserWarning, match="trust_edits=True"):
        wary = gl.Library.load(path)
    for library in wary, wary.cut(1), quietly(path, trust_edits="no"):
        assert library.kernel(PROBLEM).source == generated
    with pytest.warns(UserWarning, match="edited listing"):
        assert gl.Library(cpu, {}).merge(wary).kernel(PROBLEM).source == generated
    wary.save(path, overwrite=True)  # the edit is not lost on the way
    assert gl.Library.load(path, trust_edits=True).kernel(PROBLEM).source.endswith("// mine\n")
    other = quietly(path, target=gl.target("cpu", threads=2), trust_edits=True)
    assert "mine" not in other.kernel(PROBLEM).source


def test_a_winner_that_the_user_replaced_keeps_no_speed(tuned, path):
    library = tuned({10: {1: 9}, 20: {1: 9}})
    library.winners[gl.Problem(10, 100, 100)] = {"Tile": 7}
    library.save(path)
    loaded = gl.Library.load(path)
    assert loaded.winners == library.winners and loaded.to_frame()["gflops"].isna().tolist() == [True, False]
    with pytest.raises(UnsupportedError, match="Pass it again"):
        loaded.kernel(PROBLEM)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 1", "version: 2", "line 2: It has version 2.*Upgrade"),
        ("library:", "workload:", "not a library"),
        ("{Unroll: 2}", "{Unrol: 2}", "line 52: Unknown avx512 fork parameter 'Unrol'. Did you mean 'Unroll'"),
        ("{Unroll: 2}", "{Unroll: many}", "line 52: Unroll is 'many'"),
        ("{Unroll: 2}", "!!python/object/apply:os.getpid []", "not valid YAML"),
        ("name: avx512", "name: avx1024", "line 4: Unknown target"),
        ("threads: 48,", "threads: -1,", "line 4: threads"),
        ("kernel: 2", "kernel: 9", "No kernel has the id 9"),
        ("id: 2", "id: 1", "Two kernels"),
        ("{m: 8, n: 8, k: 8,", "{m: 96, n: 40, k: 64,", "two winners"),
        ("{m: 8, n: 8, k: 8,", "{m: 8, n: 8,", "lacks k"),
        ("us: 4.0", "us: .nan", "us must be a finite number"),
        ("gflops: 57.6", "gflop: 57.6", "Did you mean 'gflops'"),
        ("    basis: measured\n", "", "needs its device, its basis"),
    ],
)
def test_a_damaged_file_is_refused_with_the_place_and_the_cause(path, old, new, message):
    path.write_text(VERSION_1.read_text().replace(old, new, 1))
    with pytest.raises(FormatError, match=message):
        gl.Library.load(path)


def test_no_route_uses_an_edit_that_was_not_trusted(cpu, path, tmp_path, monkeypatch):
    monkeypatch.setattr("gemmlab.targets.cpu.export.BLOCKS", [(32, 32, 32)])
    edit = cpu.kernel(PROBLEM, {}).source + '#error "the edit was assembled"\n'
    gl.Library(cpu, {PROBLEM: {}}, sources={PROBLEM: edit}).save(path)
    with warnings.catch_warnings(action="ignore"):
        wary, own = gl.Library.load(path), gl.Library(cpu, {PROBLEM: {"DepthU": 16}})
        wary.save(tmp_path / "again.yaml")
        routes = [
            gl.Library.load(path, target="cpu"),
            gl.Library.load(tmp_path / "again.yaml"),
            own.merge(wary, prefer="other"),
            wary.merge(own, prefer="self").cut(1),
            gl.Library(gl.target("cpu", threads=2), {}).merge(wary),
            copy.deepcopy(wary),
            pickle.loads(pickle.dumps(wary)),
        ]
    for library in routes:
        assert library.to_frame()["edit"].tolist() == ["withheld"]
        np.testing.assert_array_equal(library.matmul(X, W), X @ W)
    files = routes[2].export(tmp_path / "out", also=[PROBLEM])
    assert not any(b"the edit was assembled" in file.read_bytes() for file in files)
    with pytest.raises(gl.GemmlabError, match="the edit was assembled"):
        gl.Library.load(path, trust_edits=True).matmul(X, W)


def test_a_library_that_has_run_can_be_sent_to_another_process(cpu):
    library = gl.Library(cpu, {PROBLEM: {"DepthU": 16}})
    library.matmul(X, W)
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_array_equal(pool.submit(library.matmul, X, W).result(), X @ W)
    twin = copy.deepcopy(library)
    twin.winners[PROBLEM]["DepthU"] = 8
    assert (library.kernel(PROBLEM).plan.depth, twin.kernel(PROBLEM).plan.depth) == (16, 8)


def test_rows_that_lie_2_gib_apart_are_copied(cpu):
    pages = mmap.mmap(-1, 2**31 + 4096, access=mmap.ACCESS_COPY)  # only the pages that are touched take memory
    x = np.ndarray((2, 64), "f4", pages, strides=(2**31, 4))
    x[:] = X[:2]
    library = gl.Library(cpu, {PROBLEM: {}})
    for _ in range(2):
        np.testing.assert_array_equal(library.matmul(x, W), X[:2] @ W)
        np.testing.assert_array_equal(library.matmul(W.T, x.T), W.T @ X[:2].T)


def test_a_target_lists_its_fallbacks_for_another_machine(monkeypatch):
    monkeypatch.setattr(cpu_target, "permitted_cores", lambda: 2)
    recipe = {"name": "avx512", "threads": 3, "cores": [4, 5, 6]}
    cpu, elsewhere = gl.target(**recipe), [{"name": "avx512", "threads": 2}, {"name": "cpu", "threads": 2}]
    assert cpu.fallbacks(recipe, tuned_here=False) == elsewhere
    assert cpu.fallbacks(recipe, tuned_here=True) == [recipe, {"name": "avx512", "threads": 3}, *elsewhere]
    recipe = {"name": "sm_80", "ordinal": 3}
    assert gl.target("sm_80").fallbacks(recipe, tuned_here=False) == [recipe, {"name": "sm_80"}, {"name": "cuda"}]
