"""The HIP path against a stand-in runtime, in this process and in the measuring process."""

import gc
import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest

import gemmlab as gl
from gemmlab.errors import KernelError, UnsupportedError
from gemmlab.targets.base import Job
from gemmlab.targets.cdna import hip, hip_target

STAND_IN = str(Path(__file__).parent / "emulator" / "hip_stand_in.py")
PROBLEM = gl.Problem(40, 24, 80, dtype="f16")
CANDIDATE = {"MatrixInstruction": [16, 16, 16, 1, 1, 1, 1, 2, 1], "DepthU": 16, "StreamK": 3}
pytestmark = pytest.mark.filterwarnings("ignore:Target 'hip' has been tested")


@pytest.fixture
def rocm(monkeypatch, tmp_path):
    def install(**options):
        script = f"import runpy\nrunpy.run_path({STAND_IN!r})['StandIn'](**{options}).install(setattr)\n"
        (tmp_path / "sitecustomize.py").write_text(script, "utf-8")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        installed.append(runpy.run_path(STAND_IN)["StandIn"](**options).install(monkeypatch.setattr))
        return installed[-1]

    installed = []
    hip.runtime.cache_clear()
    yield install
    gc.collect()  # what was allocated is freed while the stand-in can still be called
    hip.runtime.cache_clear()


def test_without_rocm_the_way_out_is_named(rocm, monkeypatch):
    monkeypatch.setattr(hip, "LIBRARY", "libabsent.so")
    with pytest.raises(UnsupportedError, match=r"(?s)needs ROCm.*Set ROCM_PATH.*gfx942"):
        gl.target("hip")


def test_a_runtime_that_is_there_and_does_not_load_is_named_with_its_error(rocm, monkeypatch, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libabsent.so.6").write_text("not a library")
    monkeypatch.setattr(hip, "LIBRARY", "libabsent.so")
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    with pytest.raises(UnsupportedError, match=r"(?s)lib[/\\]libabsent\.so\.6: \[?\w+.*Mend that installation"):
        gl.target("hip")


@pytest.mark.parametrize(("options", "words"), [({"devices": 0}, "finds 0 GPUs"), ({"arch": "gfx1100"}, "is gfx1100")])
def test_a_machine_without_a_cdna_gpu_is_refused(rocm, options, words):
    rocm(**options)
    with pytest.raises(UnsupportedError, match=words):
        gl.target("hip")


def test_the_ceiling_is_the_labelled_parts_or_else_the_fastest_parts(rocm):
    rocm()
    target = gl.target("hip")
    assert 181e3 < target.ceiling_gflops(PROBLEM, device="AMD Instinct MI210, gfx90a") < 1.5 * 181e3
    assert 2517e3 < target.ceiling_gflops(PROBLEM) < 1.5 * 2517e3


def test_the_first_use_says_that_it_is_untried(rocm):
    rocm()
    hip_target._warn_once.cache_clear()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        gl.target("hip"), gl.target("hip")
    assert len(said) == 1 and "has not been run on hardware" in str(said[0].message)
    assert said[0].filename == __file__


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx950"])
def test_a_call_runs_on_the_gpu_and_frees_what_it_took(rocm, arch):
    runtime, chance = rocm(arch=arch), np.random.default_rng(0)
    a, b, c = (chance.integers(-3, 4, shape).astype(np.float16) for shape in ((40, 80), (80, 24), (40, 24)))
    kernel = gl.target("hip").kernel(PROBLEM, CANDIDATE)
    np.testing.assert_array_equal(kernel(a, b, out=c.copy(), alpha=2, beta=-1), 2 * (a @ b) - c)
    assert runtime.clock > 0 and not runtime.live
    assert set(kernel.trace()["worker"]) == set(range(5))


def test_the_runtime_s_errors_are_passed_on(rocm):
    rocm()
    kernel = gl.target("gfx90a").kernel(PROBLEM, CANDIDATE)
    with pytest.raises(KernelError, match="hipModuleLoadData failed with error 209: as the stand-in says"):
        hip.Launcher(kernel.binary, kernel.launch)
    with pytest.raises(UnsupportedError, match="out of memory"):
        hip.Buffer(5 << 30)
    with pytest.raises(UnsupportedError, match=r"Stand-in has 8\.0 GiB"):
        gl.target("hip").require(gl.Problem(65536, 65536, 64, dtype="f16"))


def test_kernels_are_checked_and_timed_in_another_process(rocm):
    runtime, target = rocm(), gl.target("hip")
    source = target.kernel(PROBLEM, CANDIDATE).source
    wrong, faulty = source.replace("v_cvt_f16_f32", "v_mov_b32"), source.replace("s_barrier", "s_nop 0")
    try:
        results = list(target.measure([Job(PROBLEM, CANDIDATE, source=text) for text in (wrong, faulty, None)]))
        results += target.confirm([Job(PROBLEM, CANDIDATE)])
    finally:
        target.close()
    assert [result.status for result in results] == ["wrong", "failed", "ok", "ok"]
    assert results[2].us == results[3].us == 500
    assert (target.basis, target.device, runtime.clock) == ("measured", "Stand-in, gfx942", 0)


def test_a_study_runs_on_it(rocm):
    rocm()
    space = gl.SearchSpace({name: [value] for name, value in CANDIDATE.items()} | {"StreamK": [0]})
    best = gl.tune([PROBLEM], target="hip", space=space, budget=1).best()
    assert best[["status", "basis", "us"]].to_numpy().tolist() == [["ok", "measured", 500]]


def test_a_fused_fp8_kernel_is_checked_and_timed(rocm):
    rocm()
    problem = gl.Problem(42, 9, 40, dtype="f8_fnuz", trans="TN", epilogue="bias+swiglu+rowwise")
    target, candidate = gl.target("hip"), {"MatrixInstruction": [16, 16, 32, 1, 1, 2, 1, 1, 1]}
    harness, kernel = target.harness(problem), target.kernel(problem, candidate)
    wrong = target.kernel(problem, candidate, source=kernel.source.replace("v_exp_f32", "v_mov_b32"))
    assert "elements are wrong" in harness.check(wrong, 1.0, 0.0)
    assert harness.check(kernel, 1.5, 0.0) is None
    assert harness.timer(kernel)() == 500
    with pytest.raises(UnsupportedError, match=r"not f8 \(e4m3\)"):
        target.require(gl.Problem(32, 32, 32, dtype="f8"))
