"""The Lab on a Tensile config and its results. Every config and timing here is made up."""

from pathlib import Path

import pytest

import gemmlab as gl
from gemmlab.course import tensilelite
from gemmlab.widgets import Lab

OTHER_BLOCKS = """\
- - {OperationType: GEMM, DataType: F8, DestDataType: H, ComputeDataType: S, Batched: True, Sparse: 1,
     UseBias: 1, Activation: True, UseScaleAlphaVec: 1}
  - ForkParameters:
    - NotYetInvented: [1, <b>]  # ours
    - AssertSizeGreaterThan: [{}, {3: 256}]
    - Groups: [[{DepthU: 32, StreamK: 0}, {DepthU: 64, StreamK: 3}]]
    BenchmarkFinalParameters:
    - ProblemSizes:
      - Exact: [128, 128, 1, 256]
- - {OperationType: GEMM, DataType: I8, DestDataType: I, ComputeDataType: I, GroupedGemm: True}
"""
TEXT = tensilelite.CONFIG + OTHER_BLOCKS


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tuning.yaml").write_text(tensilelite.CONFIG)
    tensilelite.made_up_run(Path("tuning.yaml"), Path("output"))
    Path("tuning.yaml").write_text(TEXT, newline="\n")


def test_every_block_is_edited_counted_and_saved_with_no_target(click, shown):
    lab = Lab("tuning.yaml")
    assert "Nothing is edited" in shown(lab) and "8 sizes" in shown(lab.forks)
    lab.forks.toggle("DepthU", 16)
    click(lab._bar, "show_block", 1)
    click(lab.forks, "toggle", "AssertSizeGreaterThan", {})
    click(lab.forks, "_add_sizes", "64x32x16")
    assert "4 combinations" in shown(lab.forks) and "&lt;b&gt;" in shown(lab.forks)
    for block, count in (2, "1 combination"), (0, "144 combinations"):
        lab.show_block(block)
        assert count in shown(lab.forks) and 'role="alert"' not in shown(lab)
    assert "- DepthU: [32, 64]  # deeper" in shown(lab._changes)

    question = click(lab._bar, "_write", False, '"tuning.yaml"')["question"]  # as a file manager copies a path
    assert Path("tuning.yaml").read_text() == TEXT
    click(lab._bar, *question["do"])
    expected = TEXT.replace("[16, 32, 64]", "[32, 64]").replace("{}, ", "")
    assert Path("tuning.yaml").read_text() == expected.replace("256]\n-", "256]\n      - Exact: [64, 32, 1, 16]\n-")


def test_a_mapping_is_switched_by_what_the_browser_sends(click):
    lab = Lab("tuning.yaml", block=1)
    click(lab.forks, "toggle", "AssertSizeGreaterThan", {"3": 256})
    assert lab.config.to_yaml() == TEXT.replace(", {3: 256}", "")
    click(lab.forks, "toggle", "AssertSizeGreaterThan", {"3": 256})
    assert lab.config.to_yaml() == TEXT


def test_narrow_asks_for_results_and_writes_the_next_config(click, shown):
    lab = Lab("tuning.yaml")
    assert "error" not in click(lab._bar, "_narrow") and "It needs results" in shown(lab)
    assert "nowhere" in click(lab._bar, "_open", "results", "nowhere")["error"]
    click(lab._bar, "_open", "results", '"output"')
    expected = gl.narrow("tuning.yaml", "output")
    size = expected.searches[0].space.size
    assert f"216 → {size}<" in shown(lab) and "When left out" in shown(lab) and "Try DepthU 128" in shown(lab)
    click(lab._bar, "_try", "DepthU", 128)
    assert f"216 → {2 * size}<" in shown(lab)
    click(lab._bar, "_write", True, "next.yaml")
    assert Path("next.yaml").read_text() == expected.config.to_yaml().replace("DepthU: [64]", "DepthU: [64, 128]")
    assert "below 100%" in click(lab._bar, "_narrow", 100)["error"]

    lab.forks.toggle("DepthU", 64)
    assert "The lists have changed" in shown(lab)
    assert "Press Narrow first" in click(lab._bar, "_write", True, "stale.yaml")["error"]
    assert lab.narrow().searches[0].space.parameters["DepthU"] == [32]


@pytest.mark.parametrize("path", ["output", f"output/2_BenchmarkData/{tensilelite.TYPE}_00.csv"])
def test_results_open_by_path_and_are_joined_later(path, click, shown):
    lab = Lab(path)
    assert lab.config is None and len(lab.pareto.front())
    with pytest.raises(gl.GemmlabError, match="Open it first"):
        lab.narrow()
    click(lab._bar, "_open", "config", "tuning.yaml")
    assert len(lab.selection.candidate["MatrixInstruction"]) == 9 and "216 → " in shown(lab)


def test_a_search_steps_on_the_results_and_keeps_the_edits():
    lab = Lab("tuning.yaml", results="output")
    lab.forks.toggle("GlobalSplitU", 8)
    lab.show_search()
    lab.stepper.step()
    stepped = lab.study.results.merge(gl.read_bench("output"), on=["solution", "m", "n", "k"])
    assert len(stepped) == len(lab.study.results) > 0 and (stepped["gflops_x"] == stepped["gflops_y"]).all()
    assert 8 not in set(lab.study.results["GlobalSplitU"])
    lab.show_search(False)
    assert lab.config.to_yaml() == TEXT.replace("[1, 2, 4, 8]", "[1, 2, 4]")


def test_a_block_that_the_target_refuses_can_still_be_edited(shown):
    lab = Lab("tuning.yaml", target="gfx942", block=1)
    assert "does not implement sparse GEMM" in shown(lab) and "8 combinations" in shown(lab.forks)


def test_a_target_measures_and_its_study_opens_by_path():
    target = gl.CustomTarget(lambda problem, each: each["DepthU"] + problem.m, name="made up", basis="modelled")
    lab = Lab("tuning.yaml", target=target)
    lab.forks.set_problems(lab.study.problems[:2])
    lab.stepper.run(3)
    assert len(lab.narrow().regrets) == 2
    lab.study.save("run.gemmlab")
    again = Lab("run.gemmlab")
    assert again.config.to_yaml() == lab.config.to_yaml() != TEXT
    assert again.narrow().searches[0].space.parameters == lab.narrow().searches[0].space.parameters


def test_refusals_name_their_cause(study):
    with pytest.raises(gl.GemmlabError, match="0 to 2, got 3"):
        Lab("tuning.yaml", block=3)
    with pytest.raises(gl.GemmlabError, match="goes with a Tensile config"):
        Lab(study, results="output")
    with pytest.raises(gl.GemmlabError, match="no Tensile config"):
        Lab(study).narrow()
    with pytest.raises(gl.GemmlabError, match="f16"):
        Lab("tuning.yaml").forks.set_problems(["64x64x64 f64"])


def test_another_block_opens_without_the_work_for_hidden_tabs_or_for_a_search(click, shown):
    lab = Lab("tuning.yaml", block=1, target="gfx942")
    click(lab.forks, "_seen", ["count", "chips", "rules"], {}, False)
    asked, target = set(), lab._opened.target
    target.starts = lambda problem: asked.add(problem) or []
    lab.show_block(0)
    assert asked == {lab.selection.problem} and lab.forks._counted is None
    click(lab.forks, "_seen", [], {}, False)
    assert "combinations" in shown(lab.forks)
