"""The Lab's editing, its account of a search, its notices and the files that it is given."""

import io
from dataclasses import replace

import pandas as pd
import pytest

import gemmlab as gl
from gemmlab.formats.safe_yaml import load_yaml
from gemmlab.widgets import AssemblyInspector, ForkEditor, GenerationStepper, Lab, ParetoExplorer
from gemmlab.widgets.state.lineage import Birth

SIZE = gl.Problem(1024, 1024, 1024, dtype="f16")


@pytest.fixture
def amd():
    return Lab(gl.Study([SIZE], target="gfx942", backend="random", settings={"batch": 8}))


def test_a_story_gives_the_value_that_a_mutation_replaced(study, shown):
    stepper = GenerationStepper(
        gl.Study(study.problems, target=study.target, space=study.space, backend="ductile", settings={"pop_size": 12})
    )
    stepper.configure(mutation={"prob": 0.5})
    stepper.run(60)
    proposals = [p for n in range(stepper.study.generations) for p in stepper.study.generation(n).proposals]
    mutations = [(p, gene) for p in proposals for gene in p.mutated]
    assert all(p.replaced[gene] != p.candidate[gene] for p, gene in mutations)
    child, gene = next((p, gene) for p, gene in mutations if p.replaced[gene] != p.parents[0][gene])
    assert child.replaced[gene] == child.parents[1][gene]
    stepper.selection.select(child.candidate)
    assert f"{gene} {child.parents[1][gene]} → {child.candidate[gene]}" in shown(stepper)


def test_an_older_study_gives_the_values_that_a_mutation_may_have_replaced():
    def before(child, *parents):
        proposal = gl.search.Proposal({"U": child}, "child", tuple({"U": u} for u in parents), mutated=("U",))
        return Birth(1, proposal, None).before_mutation("U")

    assert (before(16, 16, 32), before(16, 32, 32), before(16, 8, 32)) == ([32], [32], [8, 32])


def test_a_leading_zero_is_not_octal(amd, click):
    click(amd.forks, "_add_text", "DepthU", "064, 096")
    assert amd.study.space.parameters["DepthU"] == [8, 16, 32, 64, 96, 128]
    amd.forks.set_yaml("- DepthU: [064]")
    assert amd.study.space.parameters == {"DepthU": [64]}
    assert load_yaml("[010, -010, 0x10, 0, 16:32, '064']") == [10, -10, 16, 0, "16:32", "064"]


def test_a_list_is_typed_as_its_chip_spells_it(amd, click, shown):
    assert "Added" in click(amd.forks, "_add_text", "MatrixInstruction", "16,16,16,1,1,3,2,2,2")["text"]
    assert [16, 16, 16, 1, 1, 3, 2, 2, 2] in amd.study.space.parameters["MatrixInstruction"]
    chips = shown(amd.forks).split('aria-label="MatrixInstruction ')[1:]
    assert chips[0].startswith("16,16,16,1,1,3,2,2,2")
    assert len(chips) == len(amd.study.space.parameters["MatrixInstruction"])


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("# DepthU: deeper is better\n- StreamK: [0]\n- DepthU: [63]", 3),
        ("- DepthU:\n  - 64\n  - 63\n  - 32", 3),
        ("- DepthU: [64]\n- Groups:\n  - - {DepthU: 32}\n    - {DepthU: 63}", 4),
        ("- Groups:\n  - - {DepthU: 32}\n    - 64", 3),
        ("- Groups:\n  - - {DepthU: 32}\n  - {DepthU: 64}", 3),
        ("- Groups:\n  - - DepthU: 32\n      DepthV: 32", 3),
    ],
)
def test_a_yaml_error_names_its_own_line(text, line):
    with pytest.raises(gl.GemmlabError, match=f"line {line}:"):
        ForkEditor(gl.Study([gl.Problem(64, 64, 64, dtype="f16")], target="gfx942", backend="random")).set_yaml(text)


def test_refused_yaml_stays_until_it_is_mended_or_given_up(study, click, shown):
    editor = ForkEditor(study)
    click(editor, "_typed", "- Tile: [4, 8")
    editor.toggle("Unroll", 2)
    assert "- Tile: [4, 8</textarea>" in shown(editor) and "not valid YAML" in shown(editor)
    click(editor, "_revert")
    assert editor.yaml in shown(editor) and "not valid YAML" not in shown(editor)


def test_inject_after_a_paste_of_other_parameters(amd, click, shown):
    amd.stepper.step()
    amd.forks.set_yaml("- DepthU: [32, 64]\n- PrefetchGlobalRead: [1, 2]")
    amd.forks.set_value("DepthU", 32)
    assert "Queued as DepthU 32" in click(amd.stepper, "_inject")["text"]
    assert "queued" in shown(amd._selected) and "is queued" in shown(amd.stepper)
    queued = amd.selection.candidate
    amd.stepper.step()
    assert amd.study.generation().proposals[0].candidate == queued and "queued" not in shown(amd)


def test_narrowing_the_space_leaves_past_generations_as_they_were(study):
    lab = Lab(study)
    lab.stepper.step()
    before = lab.stepper._pane_grid
    lab.forks.set_yaml("- Tile: [16]\n- Unroll: [1, 2]\n- Order: [mn]")
    assert lab.stepper._pane_grid == before and "differ in Tile" in before


def test_a_measured_candidate_that_fails_says_why(study, shown):
    lab = Lab(study)
    lab.selection.select({"Tile": 56, "Unroll": 1, "Order": "mn"})
    lab.forks.measure()
    for view in lab._selected, lab.forks, lab.stepper:
        assert "failed" in shown(view) and "tile 56 is broken" in shown(view)
    assert "You measured" in shown(lab.stepper)


def test_a_refusal_and_a_download_go_to_the_control_that_was_clicked(study, click):
    lab = Lab(study.run(12))
    assert "at least 1" in click(lab.stepper, "_set_more", 0)["error"]
    saved = click(lab.stepper, "_download_results")["download"]
    assert saved["name"] == "results.csv" and len(gl.read_bench(io.StringIO(saved["text"]))) == len(study.results)
    for view, action, column in (
        (lab.stepper, "_download_population", "origin"),
        (lab.stepper, "_download_progress", "best"),
        (lab.forks, "_download_rules", "example"),
        (lab._selected, "_download_parameters", "Tile"),
    ):
        assert pd.read_csv(io.StringIO(click(view, action)["download"]["text"]))[column].notna().all()


def test_a_pane_out_of_sight_is_drawn_only_when_it_returns(study, click):
    stepper = GenerationStepper(study)
    click(stepper, "_seen", ["grid"], {"progress": [333, 222]}, False)
    stepper.step()
    assert stepper._pane_grid == "" and len(stepper.population()) > 0
    assert 'viewBox="0 0 333 222"' in stepper._pane_progress
    click(stepper, "_seen", [], {}, False)
    assert "GFLOPS" in stepper._pane_grid


def test_a_busy_machine_is_noticed_once_and_its_timings_are_marked(study, click, shown):
    class Busy(gl.CustomTarget):
        busy = True

        def measure(self, jobs):
            return (replace(each, stalled=0.5 * self.busy, disturbed=self.busy) for each in super().measure(jobs))

    target = Busy(lambda problem, candidate: candidate["Tile"], noisy=True)
    lab = Lab(gl.Study(study.problems[0], target=target, space=study.space))
    lab.stepper.step()
    assert shown(lab).count("The machine was busy") == 1
    assert lab.stepper._pane_progress.count('class="tried disturbed"') == lab.study.measured
    target.busy = False
    click(lab.stepper, "_confirm")
    lab.stepper.wait()
    assert not lab.study.best()["disturbed"].item()
    click(lab.stepper, "_dismiss", "busy")
    lab.stepper.step()
    assert "The machine was busy" not in shown(lab)


def test_a_file_runs_nothing_and_its_edits_wait_for_consent(tmp_path, click, shown, monkeypatch):
    problem, path = gl.Problem(64, 64, 64, dtype="f16"), tmp_path / "theirs.gemmlab"
    theirs = gl.Study([problem], target="gfx942", backend="random", path=path)
    candidate = theirs.space.sample(1)[0]
    theirs.measure(candidate, source=theirs.target.kernel(problem, candidate).source + "\n// mine", name="edit")
    with monkeypatch.context() as patch:
        for name in "measure", "versus_vendor":
            patch.setattr(type(theirs.target), name, lambda *arguments: pytest.fail("Opening ran something."))
        lab = Lab(path)
        lab.selection.select("edit")
        lab._repr_mimebundle_()
    assert "Trust the edits" in shown(lab) and "edited, not trusted" in shown(lab)
    with pytest.raises(gl.GemmlabError, match="trust"):
        lab.assembly.trace()
    question = click(lab.stepper, "_trust")["question"]
    assert "edit" in question["text"] and lab.study.withheld == ["edit"]
    click(lab.stepper, *question["do"])
    assert not lab.study.withheld and "Trust the edits" not in shown(lab)


def test_a_tables_kernel_is_written_for_the_part_that_it_names():
    study = gl.Study([SIZE], target=gl.target("gfx942", part="MI300A"), backend="random").run(2)
    own, from_table = AssemblyInspector(study), AssemblyInspector(study.results)
    for inspector in own, from_table:
        inspector.set_mode(3)
    assert from_table.kernel.source == own.kernel.source and from_table.kernel.plan.units == 228


def test_a_file_of_results_opens_or_names_the_view_for_it(study, tmp_path):
    gl.formats.write_csv(study.run(8).results, path := tmp_path / "results.csv")
    assert len(ParetoExplorer(path).front()) == len(ParetoExplorer(study).front())
    assert AssemblyInspector(tmp_path).selection.solution == study.winners()[study.problems[0]]
    assert len(Lab(path).pareto.front()) == len(ParetoExplorer(study).front())
    with pytest.raises(gl.GemmlabError, match="BenchExplorer"):
        gl.widgets.ForkEditor(path)


@pytest.mark.parametrize("view", [Lab, ParetoExplorer, AssemblyInspector])
@pytest.mark.parametrize(
    ("name", "text", "advice"),
    [
        (
            "tuning.yaml",
            "GlobalParameters: {}\nBenchmarkProblems: []\n",
            "Tensile tuning config.*gl.read_config|BenchmarkProblems must",
        ),
        ("forks.yaml", "- DepthU: [32]\n", "pasted into the editor"),
        ("notes.txt", "Nothing yet.\n", "no results in a format"),
    ],
)
def test_another_kind_of_file_is_not_called_damaged(view, name, text, advice, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(gl.GemmlabError, match=advice) as refusal:
        view(tmp_path / name)
    assert "is damaged" not in str(refusal.value)
