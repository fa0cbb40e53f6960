"""The inspector on listings from files."""

import pandas as pd
import pytest

import gemmlab as gl
from gemmlab.gemm.table import LISTING_FILE
from gemmlab.widgets import AssemblyInspector, BenchExplorer, Lab, ParetoExplorer


@pytest.fixture
def files(tensile_assembly, tmp_path):
    (tmp_path / "whole.s").write_text(tensile_assembly(stream_k=False))
    (tmp_path / "shared.s").write_text(tensile_assembly())
    return tmp_path / "whole.s", tmp_path / "shared.s"


@pytest.mark.parametrize("given", [str, gl.read_listing])
def test_a_file_is_folded_searched_and_counted(files, given, shown, click):
    inspector = AssemblyInspector(given(files[1]))
    assert inspector._cursor.rows[inspector._cursor.at].op == "Persistent loop"
    inspector.search("MFMAindex")
    assert len(inspector.marked) == 1
    inspector.show_uses("v11")
    assert [line[:22] for line in inspector.marked] == ["v_mfma_f32_16x16x16_f1"]
    inspector.fold("Main loop")
    assert inspector._cursor.folded and inspector.mix()["multiply"] == 2 and "v_add_u32" in inspector.help("OFFSET")
    assert "4 KiB" in shown(inspector) and 'role="alert"' not in shown(inspector)
    assert click(inspector, "_download")["download"] == {"name": "shared.s", "text": files[1].read_text()}
    assert (
        "v_mfma" in inspector._figure().texts[-1].get_text() or "Persistent" in inspector._figure().texts[-1].get_text()
    )
    with pytest.raises(gl.GemmlabError, match="text alone"):
        inspector.trace()


def test_two_files_open_on_their_diff(files, click):
    inspector = AssemblyInspector(files[1], baseline=files[0])
    assert inspector.diffing and "+ s_setpc_b64 s[10:11]" in inspector.diff()
    assert not any("mfma" in line for line in inspector.diff())
    assert click(inspector, "_download")["download"]["text"].startswith("--- whole.s\n+++ shared.s\n")
    assert AssemblyInspector(files[0], baseline=files[0]).diff() == []


def test_a_kernel_is_the_same_as_its_text(tmp_path):
    kernel = gl.target("avx2").kernel(gl.Problem(96, 64, 64), {"StreamK": 3})
    (tmp_path / "gemm.S").write_text(kernel.source)
    assert AssemblyInspector(kernel.listing, baseline=tmp_path / "gemm.S").diff() == []


def test_a_folder_of_files_has_a_menu(files, click, shown):
    inspector = AssemblyInspector(files[0].parent)
    assert "whole.s" in shown(inspector) and "shared.s" in shown(inspector)
    click(inspector, "_pin", True)
    click(inspector, "_select", "whole.s")
    assert "- s_setpc_b64 s[10:11]" in inspector.diff()


def test_machine_words_say_why_there_is_nothing_to_count(tmp_path, shown):
    (tmp_path / "words.s").write_text(".text\n.globl k\nk:\n.long 0xBF810000\n")
    inspector = AssemblyInspector(tmp_path / "words.s")
    assert inspector.mix() == {} and "1 .long word." in shown(inspector)


@pytest.fixture
def run(files):
    table = pd.DataFrame({"solution": ["a", "b", "c"], "StreamK": [0, 3, 1], "gflops": [3.0, 2.0, 1.0]})
    table = table.assign(m=64, n=64, k=64, dtype="f16", device="gfx942", status="ok", basis="modelled")
    return table.assign(**{LISTING_FILE: [str(files[0]), str(files[1]), None]})


def test_a_point_of_a_run_shows_its_own_file_and_never_our_kernel(run, files, click, shown):
    explorer = BenchExplorer(run)
    assert explorer.assembly._listed.file_name == "whole.s"
    click(explorer.pareto, "_select", "b")
    assert explorer.assembly._listed.file_name == "shared.s"
    click(explorer.pareto, "_select", "c")
    assert "KeepBuildTmp" in shown(explorer.assembly)
    files[0].unlink()
    click(explorer.pareto, "_select", "a")
    assert "no such listing" in shown(explorer.assembly)
    explorer.load(run.drop(columns=LISTING_FILE))
    assert explorer.assembly is None and len(explorer.children) == 2


def test_a_replay_of_a_run_shows_its_files(run, shown):
    replay = gl.ReplayTarget(run)
    lab = Lab(gl.tune(replay.problems, target=replay, backend="exhaustive"))
    lab.selection.pin()
    lab.selection.select({"StreamK": 3})
    assert "+ s_setpc_b64 s[10:11]" in lab.assembly.diff() and 'role="alert"' not in shown(lab)
    lab.selection.select({"StreamK": 1})
    assert "KeepBuildTmp" in shown(lab.assembly)


def test_other_views_name_the_one_that_opens_a_listing(files):
    with pytest.raises(gl.GemmlabError, match=r"AssemblyInspector\(path\)"):
        ParetoExplorer(files[0])
