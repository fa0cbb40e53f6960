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
    assert inspector.diff() and all(line.startswith("+ prefetch") for line in inspector.diff())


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
        study.measure(TILES, source=source.replace("    vzeroupper", "    nop\n    vzeroupper"), name="mine")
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
