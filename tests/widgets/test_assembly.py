import io
import threading

import numpy as np
import pandas as pd
import pytest

import gemmlab as gl
from gemmlab import samples
from gemmlab.widgets import AssemblyInspector, Lab

TILES = {"MacroTile0": 32, "MacroTile1": 32, "DepthU": 16, "StreamK": 3}  # 3 tiles of 4 iterations


@pytest.fixture
def inspector():
    inspector = AssemblyInspector(gl.Study([gl.Problem(96, 32, 64)], target=gl.target("cpu", threads=2)))
    inspector.selection.select(TILES)
    return inspector


@pytest.mark.parametrize("name", ["avx2", "avx512", "neon", "sm_80", "sm_90a", "gfx90a", "gfx942", "gfx950"])
def test_every_target(name, shown):
    problem = gl.Problem(1000, 520, 2048, dtype="f16" if name.startswith(("sm", "gfx")) else "f32")
    lab = Lab(gl.Study([problem], target=name))
    assert lab.assembly.mix()["multiply"] and all(0 <= gauge.share <= 4 for gauge in lab.forks.gauges())
    lab.selection.pin()
    for mode in range(6):
        if not lab.study.target.rejections(problem, lab.selection.candidate | {"StreamK": mode}):
            lab.assembly.set_mode(mode)
            lab.assembly.show_item(0)
            assert bool(mode) == any("PersistentLoopStart" in line for line in lab.assembly.marked)
            assert 'role="alert"' not in shown(lab)
    assert "image/png" in lab.assembly._repr_mimebundle_()[0]


def test_it_opens_at_the_main_loop_and_finds_things(inspector, fma):
    assert inspector._cursor.rows[inspector._cursor.at].op == "Main loop"
    inspector.search(fma.upper())
    assert len(inspector.marked) == inspector.kernel.source.count(fma)
    inspector.show_uses("share_end")
    assert inspector.marked and all("share_end" in line for line in inspector.marked)
    inspector.show_fork("WorkGroupMapping")
    assert inspector.marked[0].startswith("Tile walk")
    with pytest.raises(gl.GemmlabError, match="Did you mean 'Main loop'"):
        inspector.fold("main lop")


def test_diff_needs_a_baseline(inspector):
    with pytest.raises(gl.GemmlabError, match="Pin a candidate"):
        inspector.show_diff()
    inspector.selection.pin()
    assert inspector.diff() == []
    inspector.selection.select(TILES | {"PrefetchA": 8})
    inspector.show_diff()
    assert inspector.diff() and all(line.startswith(("+ prefetch", "+ prfm")) for line in inspector.diff())


def test_stepping_a_worker(inspector, shown):
    inspector.show_item(0, 0)
    assert "Fix-up" not in inspector.marked and "branches back" in shown(inspector)
    inspector.show_item(0, 1)
    assert "Fix-up" in inspector.marked and "falls through" in shown(inspector)
    inspector.set_mode(5)
    inspector.show_item(1, 0)
    assert "saves its partial sums" in shown(inspector)
    assert [inspector._cursor.rows[row].note[:12] for row in inspector._cursor.current] == ["static close"]
    with pytest.raises(gl.GemmlabError, match="has 2 work items"):
        inspector.show_item(0, 2)


def test_the_trace_has_the_planned_items(inspector, shown):
    def items():
        table = inspector.timeline()
        return sorted(table[table["phase"] == "compute"][["worker", "tile", "begin", "end"]].to_numpy().tolist())

    planned = items()
    assert "planned" in shown(inspector)
    inspector.trace()
    assert items() == planned and inspector.timeline().attrs["unit"] == "µs" and "µs, measured on" in shown(inspector)


def test_a_recorded_trace_must_be_this_kernels(inspector, shown):
    trace = inspector.kernel.trace()
    inspector.show_trace(trace)
    assert inspector.timeline()["stop"].max() == trace["stop_us"].max() and "recorded trace" in shown(inspector)
    inspector.set_mode(0)
    with pytest.raises(gl.GemmlabError, match="other work items"):
        inspector.show_trace(trace)


def test_an_emulated_trace_says_so(shown):
    inspector = AssemblyInspector(gl.Study([gl.Problem(64, 64, 64, dtype="f16")], target="gfx90a"))
    inspector.trace()
    assert "emulated" in shown(inspector) and "measured" not in shown(inspector)


def test_an_edited_listing_is_shown_and_compared(inspector):
    study, source = inspector.study, inspector.kernel.source
    with study:
        study.measure(TILES, source=source.replace("gemm:\n", "gemm:\n    nop\n"), name="mine")
    inspector.selection.pin()
    inspector.selection.select("mine")
    assert inspector.diff() == ["+ nop"]


def test_a_recorded_sweep_gets_its_writer_from_the_device():
    row = {"m": 256, "n": 256, "k": 256, "dtype": "f16", "solution": "s", "gflops": 1.0, "DepthU": 64}
    table = pd.DataFrame([row]).assign(device="made up, sm_80", status="ok", basis="modelled")
    replay = gl.ReplayTarget(table)
    for source in table, gl.tune(replay.problems, target=replay, budget=1):
        assert "mma.sync" in AssemblyInspector(source).kernel.source


def test_the_recorded_h100_sweep_and_its_traces(shown):
    replay, traces = gl.ReplayTarget(samples.h100_sweep()), samples.h100_traces()
    lab = Lab(gl.Study(replay.problems, target=replay))
    lab.stepper.step()
    assert "true optimum" in shown(lab) and "wgmma" in lab.assembly.kernel.source
    traced = {"MacroTile0": 128, "MacroTile1": 256, "SourceSwap": 0, "StreamKFullTiles": 0, "StreamK": 3}
    lab.selection.select(traced, problem="2560x1792x4096")
    for mode in 0, 3:
        lab.assembly.set_mode(mode)
        lab.assembly.show_trace(traces[traces["StreamK"] == mode])
        assert "recorded trace" in shown(lab) and 'role="alert"' not in shown(lab)


@pytest.fixture
def amd_lab():
    lab = Lab(gl.Study([gl.Problem(128, 128, 256, dtype="f16")], target="gfx942"))
    lab.study.measure({"StreamK": 0})
    lab.selection.data.refresh()
    lab.selection.select(lab.study.results["solution"].item())
    return lab


def test_pin_takes_the_stream_k_variant_on_show(amd_lab, click):
    inspector, selection = amd_lab.assembly, amd_lab.selection
    own = selection.solution
    inspector.set_mode(3)
    click(inspector, "_pin", True)
    assert inspector.diff() == [] and selection.baseline.candidate["StreamK"] == inspector.mode == 3
    inspector.set_mode(4)
    inspector.set_mode(None)
    assert (selection.solution, inspector.mode, inspector.kernel.schedule.mode) == (own, None, 0)
    assert inspector.diff()
    inspector.set_mode(3)
    selection.select({"DepthU": 64, "StreamK": 1})
    inspector.set_mode(None)
    assert selection.candidate == {"DepthU": 64, "StreamK": 1}


def test_the_diff_is_searched_and_folded_and_keeps_the_search(amd_lab, shown):
    inspector = amd_lab.assembly
    inspector.set_mode(3)
    amd_lab.selection.pin()
    inspector.set_mode(0)
    inspector.show_diff()
    inspector.search("PersistentLoopStart")
    assert inspector.diffing and inspector.marked
    assert {f"- {line}" for line in inspector.marked} <= set(inspector.diff())
    inspector.show_uses("a[7]")
    assert inspector.diffing and any("a[4:7]" in line for line in inspector.marked)
    inspector.show_fork("WorkGroupMapping")
    assert inspector.diffing and inspector.marked[0].startswith("Tile walk")
    inspector.fold("Main loop")
    assert inspector._cursor.folded
    inspector.search("s_load")
    inspector.show_diff(False)
    assert len(inspector.marked) == inspector.kernel.source.count("s_load") and 'value="s_load"' in shown(inspector)


def test_the_diff_opens_on_a_change_in_the_main_loop(inspector):
    inspector.selection.pin()
    inspector.selection.select(TILES | {"PrefetchA": 8, "WorkGroupMapping": 2, "StreamK": 4})
    inspector.show_diff()
    assert inspector._cursor.rows[inspector._cursor.at].op.startswith(("prefetch", "prfm"))


def test_everything_on_show_can_be_downloaded(amd_lab, click, shown):
    inspector = amd_lab.assembly

    def table(action):
        return pd.read_csv(io.StringIO(click(inspector, action)["download"]["text"]))

    assert click(inspector, "_download")["download"] == {"name": "gemm.s", "text": inspector.kernel.source}
    assert table("_download_mix").groupby("kind")["count"].sum().to_dict() == inspector.mix()
    assert table("_download_timeline")["stop_iterations"].tolist() == inspector.timeline()["stop"].tolist()
    inspector.trace()
    assert table("_download_timeline")["stop_us"].tolist() == pytest.approx(inspector.timeline()["stop"].tolist())
    amd_lab.selection.pin()
    inspector.set_mode(3)
    inspector.show_diff()
    old, new, *lines = click(inspector, "_download")["download"]["text"].splitlines()
    assert (old[:4], new[:4], "SK3" in old, "SK3" in new) == ("--- ", "+++ ", False, True)
    assert [line[0] for line in lines if line[0] != " "] == [line[0] for line in inspector.diff()]
    assert 'data-draws="timeline"' in shown(inspector)


def test_a_trace_shows_its_progress_lets_clicks_through_and_can_be_stopped(amd_lab, click, shown, monkeypatch):
    inspector, worker = amd_lab.assembly, amd_lab.selection.data.tasks
    under_way, clicked = threading.Event(), threading.Event()

    def pause(timing):
        if (worker.share or 0) > 0.2:
            under_way.set()
            clicked.wait(60)

    monkeypatch.setattr(worker, "pause", pause)
    click(inspector, "_trace")
    assert under_way.wait(60)
    click(inspector, "search", "s_load")
    assert inspector.marked and '<progress value="0.2' in shown(inspector)
    click(inspector, "_stop")
    clicked.set()
    worker.wait()
    assert inspector.timeline().attrs["unit"] == "iterations" and "<progress" not in shown(inspector)


def test_a_refusal_comes_back_to_the_control_that_was_clicked(click):
    inspector = AssemblyInspector(gl.Study([gl.Problem(4096, 4096, 4096, dtype="f16")], target="gfx942"))
    assert "too large for the emulator" in click(inspector, "_trace")["error"]
    assert "Pin a candidate" in click(inspector, "show_diff", True)["error"]
    assert "workers" in click(inspector, "show_item", 10**6)["error"]


def test_an_edit_from_a_file_is_read_but_not_run_until_it_is_trusted(tmp_path, click, shown):
    problem, target = gl.Problem(32, 32, 32), gl.target("cpu", threads=1)
    with gl.Study([problem], target=target, path=tmp_path / "theirs.gemmlab") as theirs:
        theirs.measure(TILES, source=target.kernel(problem, TILES).source + "// theirs\n", name="edit")
    inspector, ones = AssemblyInspector(tmp_path / "theirs.gemmlab"), np.ones((32, 32), "f4")
    inspector.selection.select("edit")
    assert inspector.kernel.source.endswith("// theirs\n") and "trust_edits()" in shown(inspector)
    assert "study.trust_edits()" in click(inspector, "_trace")["error"]
    with pytest.raises(gl.GemmlabError, match="trust_edits"):
        inspector.kernel(ones, ones)
    inspector.study.trust_edits()
    assert (inspector.kernel(ones, ones) == 32).all()
    assert click(inspector, "_trace")["error"].startswith("An edited listing has no traced build")


@pytest.mark.parametrize("size", [256, 65536])
def test_the_saved_picture_has_the_listing_even_where_there_is_no_plan(size):
    inspector = AssemblyInspector(gl.Study([gl.Problem(size, size, 64, dtype="f16")], target="gfx942"))
    inspector.selection.select({"StreamK": 0})
    inspector.search("v_mfma")
    figure = inspector._figure()
    assert "v_mfma" in figure.texts[-1].get_text() and len(figure.axes) == (size == 256)


def test_a_tables_inspector_writes_for_each_labels_own_part():
    row = {"m": 4096, "n": 4096, "k": 4096, "dtype": "f16", "solution": "s", "gflops": 1.0, "StreamK": 3}
    devices = "NVIDIA H100 PCIe, sm_90a", "NVIDIA H100 80GB HBM3, sm_90a", "MI300A, gfx942"
    inspector = AssemblyInspector(pd.DataFrame([row | {"device": device, "status": "ok"} for device in devices]))
    workers = set()
    for number in range(len(devices)):
        inspector.selection.select(problem=number)
        workers.add(inspector.kernel.schedule.workers)
    assert workers == {114, 132, 228}
