"""Edit and run."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gemmlab as gl
from gemmlab.inspection import edits
from gemmlab.inspection.edits import EditedText, errors_in
from gemmlab.inspection.listing import ListingIndex
from gemmlab.targets.cuda.compile import find_tool
from gemmlab.widgets import AssemblyInspector, Lab

PROBLEMS = gl.Problem(48, 20, 64), gl.Problem(16, 16, 16)


@pytest.fixture(scope="module")
def target():
    target = gl.target("cpu", threads=1)
    yield target
    target.close()


@pytest.fixture
def lab(target, monkeypatch):
    explain = edits.explain
    monkeypatch.setattr(edits, "explain", lambda *kernels, progress: explain(*kernels, progress=progress, seconds=0.1))
    return Lab(gl.Study(PROBLEMS, target=target))


def with_line(inspector, text):
    """The kernel's own text with a new first instruction, and that one's line."""
    source = inspector.kernel.listing.text()
    return source.replace("gemm:\n", f"gemm:\n    {text}\n"), source[: source.index("gemm:\n")].count("\n") + 2


def test_the_assemblers_error_is_on_its_line(lab, click):
    inspector = lab.assembly
    click(inspector, "_edit")
    source, line = with_line(inspector, "mystery")
    assert inspector.run_edit(source).startswith(f"It does not assemble. Line {line}: ")
    assert list(json.loads(inspector._editor)["errors"]) == [str(line)]


def test_a_wrong_element_and_a_crash_leave_the_study_as_it_was(lab, fma, shown):
    inspector, source = lab.assembly, lab.assembly.kernel.source
    subtracting = source.replace(fma, {"fmla": "fmls", "vfmadd": "vfnmadd"}[fma])
    assert "elements are wrong" in inspector.run_edit(subtracting)
    assert inspector.run_edit(with_line(inspector, ".long 0, 0" if fma == "fmla" else "ud2")[0]).startswith(
        "It crashed"
    )
    assert lab.study.results.empty and "not in the study" in shown(lab)
    inspector.undo_edit()
    assert inspector.kernel.source == subtracting and "elements are wrong" in shown(inspector)
    inspector.undo_edit()
    assert not inspector.kernel.edited and lab.selection.choice.source is None
    inspector.redo_edit()
    assert inspector.kernel.source == subtracting


def test_a_sound_edit_is_timed_and_kept_for_its_own_size(lab, shown):
    inspector, mix = lab.assembly, lab.assembly.mix()
    source = with_line(inspector, "nop")[0]
    assert "as fast as the unedited kernel" in inspector.run_edit(source)
    assert inspector.diff() == ["+ nop"] and inspector.mix() == mix and "Edited: 1 line" in shown(inspector)
    inspector.keep_edit()
    rows = lab.study.results.set_index("m")
    assert rows["status"].to_dict() == {48: "ok", 16: "skipped"} and lab.selection.solution.endswith("_edited1")
    assert lab.study.source(lab.selection.solution) == source and "edited, measured" in shown(lab)
    inspector.undo_edit()
    inspector.redo_edit()
    assert lab.selection.solution.endswith("_edited1")


def test_typed_text_outlives_another_selection_and_an_undo(lab, click):
    inspector, candidate = lab.assembly, lab.selection.candidate
    assert "Nothing is changed" in click(inspector, "_run_typed")["error"]
    click(inspector, "_edit")
    state = json.loads(inspector._editor)
    assert "Main loop" in "".join(state["text"].split("\n")[state["line"] - 4 : state["line"]])
    lab.selection.select(problem=1)
    click(inspector, "_typed", state["key"], "half done")
    assert inspector._editor == "null"
    lab.selection.select(candidate, problem=0)
    click(inspector, "_edit")
    click(inspector, "undo_edit")
    assert json.loads(inspector._editor)["text"] == state["text"]
    click(inspector, "redo_edit")
    assert json.loads(inspector._editor)["text"] == "half done"


def test_an_edit_from_a_file_cannot_be_run_before_it_is_trusted(target, tmp_path, click):
    with gl.Study(PROBLEMS[:1], target=target, path=tmp_path / "theirs.gemmlab") as theirs:
        theirs.measure({}, source=target.kernel(PROBLEMS[0], {}).source + "// theirs\n", name="edit")
    inspector = AssemblyInspector(tmp_path / "theirs.gemmlab")
    inspector.selection.select("edit")
    for clicked in "_edit", "_run_typed", "_explain":
        assert "trust_edits" in click(inspector, clicked)["error"]


def test_an_amd_edit_is_checked_by_the_emulator_which_names_the_line():
    inspector = AssemblyInspector(gl.Study([gl.Problem(32, 32, 64, dtype="f16")], target="gfx942"))
    source = inspector.kernel.source
    assert "Right on the emulator" in inspector.run_edit(with_line(inspector, "s_nop 0")[0])
    assert inspector.run_edit(source.replace("s_waitcnt", "// s_waitcnt")).startswith("The emulator stopped it. Line")
    ((line, message),) = inspector._shown_verdict.errors.items()
    assert "s_waitcnt" in message and source.split("\n")[line - 1].startswith("    ")


@pytest.mark.skipif(not find_tool("ptxas"), reason="needs ptxas")
def test_ptxas_names_the_line_too():
    inspector = AssemblyInspector(gl.Study([gl.Problem(128, 128, 128, dtype="f16")], target="sm_80"))
    source = inspector.kernel.source
    line = source[: source.index("    ret;")].count("\n") + 1
    assert f"Line {line}: " in inspector.run_edit(source.replace("    ret;", "    mov.u32 %nothing, 1;\n    ret;", 1))


@pytest.mark.parametrize(
    ("note", "errors"),
    [
        ("kernel.S:2:5: error: invalid operand\n  x\n  ^\nkernel.S:3:1: error: bad", {2: "invalid operand", 3: "bad"}),
        ("kernel.S: Assembler messages:\nkernel.S:3: Error: no such instruction", {3: "no such instruction"}),
        ("ptxas application ptx input, line 1; fatal   : Parsing error", {1: "Parsing error"}),
        ("ld.lld: error: undefined symbol: Lost", {3: "nothing is named Lost"}),
        ("kernel.S:99:1: error: past the end", {}),
    ],
)
def test_each_tools_way_of_naming_a_line(note, errors):
    assert errors_in(note, "nop // Lost\njmp Lost_2\njmp Lost") == errors


@pytest.mark.parametrize("name", ["avx2", "neon", "sm_90a", "gfx942"])
def test_an_edit_keeps_the_writers_sections(name):
    target, problem = gl.target(name), gl.Problem(304, 200, 520, dtype="f32" if name in ("avx2", "neon") else "f16")
    kernel = target.kernel(problem, {"StreamK": 3})
    lines, written = kernel.source.split("\n"), ListingIndex(kernel.listing)
    instructions = [n for n, line in enumerate(lines) if line.startswith("    ") and line.strip()[0].isalpha()]

    def outline(index):
        sections = sorted(index.ends)[1:]
        return [
            (index.rows[n][:3], sum(row.kind == "label" for row in index.rows[n : index.ends[n]])) for n in sections
        ]

    @settings(max_examples=3)
    @given(st.sampled_from(instructions))
    def check(at):
        source = "\n".join([*lines[: at + 1], "    nop", *lines[at + 1 :]])
        text = EditedText.of(target.kernel(problem, {"StreamK": 3}, source=source))
        assert text.changed == {at + 2} and outline(ListingIndex(text.listing)) == outline(written)

    check()
