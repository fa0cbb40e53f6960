"""The variants, the probes and the cache of ceilings. Kernels run here, but no test depends on how long they take."""

import pickle
from dataclasses import asdict

import numpy as np
import pytest

import gemmlab as gl
from gemmlab.errors import KernelError
from gemmlab.gemm.ceilings import Ceilings, cache_ceilings, cache_folder, cached_ceilings
from gemmlab.inspection.explanation import recording
from gemmlab.inspection.listing import ListingIndex
from gemmlab.kernels.cpu import probes, variants
from gemmlab.targets.arrays import random_vectors, stored_array
from gemmlab.targets.base import Measurement
from gemmlab.targets.cpu.ceilings import typical

MADE_UP = Ceilings(100.0, 4, 2, {"L1": 200.0, "L2": 80.0, "memory": 10.0}, {"L1": 32 << 10, "L2": 1 << 20})
PROBLEM = gl.Problem(100, 50, 70)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMMLAB_CACHE", str(tmp_path))


@pytest.fixture
def measured(cpu, empty_cache):
    """With ceilings in the cache, so that no probe runs."""
    cache_ceilings(typical(cpu.isa, "f32", cpu.threads), cpu.device, "f32")
    return cpu


@pytest.mark.parametrize("name", ["avx2", "avx512", "neon"])
def test_each_variant_leaves_out_what_it_says_and_keeps_the_rest(name):
    problem = gl.Problem(100, 50, 70, epilogue="gelu")
    kernel = gl.target(name, threads=2).kernel(problem, {"PackB": 1, "DepthU": 32, "GlobalSplitU": 2})
    written, whole = variants.write(kernel.listing, kernel.plan), ListingIndex(kernel.listing).mix()
    for variant, section in ("no fix-up", "Fix-up"), ("no packing", "Pack B"), ("no epilogue", "Epilogue"):
        assert any(each.mix() for each in kernel.listing.find(section))
        assert not any(each.mix() for each in written[variant].find(section))
        assert ListingIndex(written[variant]).mix() == whole
    assert any(each.mix() for each in written["no fused epilogue"].find("Epilogue"))
    loops = {variant: " ".join(map(str, ListingIndex(each).main_loop())) for variant, each in written.items()}
    assert "[a_k" in loops["no misses"] and "[a_k" not in loops["no loads"] and "[b_k" not in loops["no loads"]
    assert ListingIndex(written["no loads"]).mix()["multiply"] == whole["multiply"]
    loop = {variant: each.find("Main loop")[0].mix() for variant, each in written.items()}
    fmas, multiplies = ({op: n for op, n in loop[variant].items() if n > 8} for variant in ("no loads", "no chains"))
    assert [*fmas.values()] == [*multiplies.values()] == [whole["multiply"]] and "mul" in next(iter(multiplies))
    assert not loop["no FMAs"].keys() & {*fmas, *multiplies}


def test_variants_and_probes_run_within_their_buffers_and_leave_the_flags_clear(isa):
    target, random = isa(threads=2), np.random.default_rng(0)
    problem = gl.Problem(38, 13, 45, trans="TN", epilogue="bias+swiglu")
    for candidate in {"StreamK": 3, "DepthU": 16, "PrefetchC": 2}, {"VectorAxis": "K", "PackA": 2, "PrefetchA": 4}:
        kernel = target.kernel(problem, candidate)
        written = variants.write(kernel.listing, kernel.plan)
        listings = [
            written[name]
            for name in (
                ("no edges", "no misses", "no chains", "empty")
                if "StreamK" in candidate
                else ("no lane sums", "no misses")
            )
        ]
        if "StreamK" in candidate:
            plan = kernel.plan
            listings += [probes.multiply_adds(plan, 8, 2), probes.additions(plan, 2), probes.reads(plan, 1024, 2)]
        for listing in listings:
            launch = target.kernel(problem, candidate, source=listing.text()).new_launch()
            a, b, d = (stored_array(problem, matrix, random) for matrix in "abd")
            before, vectors = (a.copy(), b.copy()), random_vectors(problem, random)
            launch.point_at(a, b, d, **vectors)
            launch.run()  # under qemu, a stray access or a flag that is left set fails here
            assert (a == before[0]).all() and (b == before[1]).all() and not np.any(getattr(launch, "flags", 0))


def test_the_probes_give_every_ceiling_and_the_tests_have_a_cache_of_their_own(real_host, use_host, cpu):
    assert cache_folder().name.startswith("gemmlab-cache-")
    use_host(caches={1: 16 << 10, 2: 128 << 10, 3: 1 << 20})  # so that there is little to read
    ceilings = Ceilings(**cpu.probe("f64").readings)
    assert list(ceilings.bandwidth_gbs) == ["L1", "L2", "L3", "memory"] and ceilings.level(40 << 10) == "L2"


def test_ceilings_are_measured_once_unless_the_machine_was_busy(empty_cache, monkeypatch):
    runs = []

    def run_probes(target, dtype):
        runs.append(dtype)
        return Measurement("ok", readings=asdict(MADE_UP), disturbed=len(runs) == 1)

    monkeypatch.setattr(type(gl.target("cpu")), "run_probes", run_probes)
    busy = gl.target("cpu", threads=1)
    assert busy.ceilings() == busy.ceilings() == MADE_UP and cached_ceilings(busy.device, "f32") is None
    assert [gl.target("cpu", threads=1).ceilings() for _ in range(2)] == [MADE_UP] * 2 and len(runs) == 2
    busy.ceilings(again=True), busy.ceilings("f64"), gl.target("cpu", threads=2).ceilings()
    assert runs[2:] == ["f32", "f64", "f32"]


@pytest.mark.parametrize("text", ["", "[]", '{"peak_gflops": 1}', "\xff", None])
def test_a_damaged_cache_is_as_none(empty_cache, text):
    device = gl.target("avx2").device
    cache_ceilings(MADE_UP, device, "f32")
    (path,) = cache_folder().rglob("*.json")
    assert cached_ceilings(device, "f32") == MADE_UP
    path.write_text(path.read_text().replace("100.0", "NaN") if text is None else text, encoding="latin-1")
    assert cached_ceilings(device, "f32") is None


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GEMMLAB_CACHE", str(tmp_path / "file"))
    cache_ceilings(MADE_UP, gl.target("avx2").device, "f32")
    assert cached_ceilings(gl.target("avx2").device, "f32") is None


def test_bare_multiplies_that_beat_the_peak_raise_it(measured):
    profiler, plan = measured.profiler(gl.Problem(64, 64, 64)), measured.kernel(gl.Problem(64, 64, 64), {}).plan
    before = profiler.peak_gflops
    profiler.learn(plan, {"no chains": 1.5 * profiler.useful_us})
    assert profiler.peak_gflops == before
    profiler.learn(plan, {"no chains": profiler.useful_us / 1.25})
    assert cached_ceilings(measured.device, "f32").peak_gflops == pytest.approx(1.25 * before)


def test_rooflines_and_peak_lines_use_the_cached_ceilings(empty_cache):
    import pandas as pd

    device = gl.target("avx2", threads=1).device
    rows = [gl.Problem(4096, n, 4096).to_dict() for n in (1, 4096)] + [gl.Problem(16, 16, 16).to_dict()]
    table = pd.DataFrame(rows).assign(device=device, solution="one", status="ok", gflops=4.0, registers=8)
    assert "ceilings(dtype)" in gl.analysis.roofline(table).attrs["note"]
    cache_ceilings(MADE_UP, device, "f32")
    for roof in gl.analysis.roofline(table), gl.analysis.roofline(table, gl.Device.host()):
        assert roof["bandwidth_gbs"].tolist() == [10, 10, 200]
        assert roof["roof_gflops"].tolist() == pytest.approx([5, 100, 100], rel=0.01)
        assert all("measured on this machine" in source for source in roof.attrs["ceilings"])
    lines = gl.analysis.plot_pareto(table, "registers", peak=gl.Device.host()).axes[0].lines
    assert [line.get_ydata()[0] for line in lines if line.get_label() == "peak"] == [100]
    assert gl.widgets.ParetoExplorer(table).data.levels(0)["peak"] == ("measured peak", 100)
    assert gl.analysis.roofline(table.assign(device="Another CPU, avx2, 1 thread"))["roof_gflops"].isna().all()


def test_an_explanation_reports_progress_and_can_be_stopped(measured):
    kernel, told = measured.kernel(PROBLEM, {"MacroTile1": 16, "GlobalSplitU": 2, "DepthU": 32}), []

    def stop(done, doing):
        if doing == "timing the sections":
            raise TimeoutError

    with pytest.raises(TimeoutError):
        gl.explain(kernel, progress=stop)
    why = gl.explain(kernel, seconds=0.1, progress=lambda done, doing: told.append(done))
    assert told == sorted(told) and len(told) > 2 and told[-1] <= 1
    assert why.basis == "measured" and why.sections["share"].sum() == pytest.approx(1) and "Time stamps" in why.method
    assert pickle.loads(pickle.dumps(kernel)).target.device == measured.device


def test_an_edit_is_checked_and_is_one_step(measured, fma):
    kernel = measured.kernel(PROBLEM, {})
    padded = measured.kernel(PROBLEM, {}, source=kernel.source.replace("    ret", "    nop\n    ret"))
    (step,) = gl.explain(kernel, padded, seconds=0.1).path
    assert (step.parameter, step.lines) == ("edit", ("+nop",))
    wrong = kernel.source.replace(fma, {"fmla": "fmls", "vfmadd": "vfnmadd"}[fma])
    with pytest.raises(KernelError, match="wrong result"):
        gl.explain(kernel, measured.kernel(PROBLEM, {}, source=wrong))


def test_a_kernel_for_any_n_on_packed_weights_is_timed_with_its_own_tiles(measured):
    planned = gl.Problem(96, 16, 64, epilogue="bias+packed_a")
    kernel = measured.kernel(planned, measured.starts(planned)[0], any_n=True).at(50)
    assert measured.built(recording._job(kernel)).plan == kernel.plan
    why = gl.explain(kernel, seconds=0.1)
    assert why.kernel is kernel and why.sections["share"].sum() == pytest.approx(1)
    change = gl.explain(kernel, measured.kernel(kernel.problem, kernel.candidate), seconds=0.1)
    assert change.steps["parameter"].tolist() == ["n at launch"]
