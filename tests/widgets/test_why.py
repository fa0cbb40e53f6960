"""The Why view, on a modelled target so that no clock has a say."""

import html
import json
import re
import threading
from dataclasses import replace

import pytest

import gemmlab as gl
from gemmlab.widgets import AssemblyInspector, Lab, why

SLOW = {"DepthU": 16, "PrefetchGlobalRead": 0}


@pytest.fixture
def lab():
    study = gl.Study([gl.Problem(2048, 2048, 2048, dtype="f16")], target="gfx942")
    study.measure(SLOW)
    return Lab(study)


def test_a_loss_marks_its_lines_and_the_margin_has_the_shares(lab, shown):
    inspector = lab.assembly
    assert "Explain finds" in shown(inspector) and json.loads(inspector._marks)["shares"] == []
    found = inspector.explain()
    assert found.headline in shown(inspector) and "modelled" in found.headline
    loss = next(loss for loss in found.losses if loss.places)
    inspector.show_loss(loss.name)
    assert inspector.marked[0].startswith(loss.places[0].name)
    margin = {inspector._cursor.rows[row].op: share for row, share, *_ in json.loads(inspector._marks)["shares"]}
    assert margin["Main loop"] == pytest.approx(found.sections.set_index("section")["share"]["main loop"])
    lab.selection.vary("DepthU", 32)
    assert found.headline not in shown(inspector) and json.loads(inspector._marks)["shares"] == []
    lab.selection.select(SLOW)
    assert found.headline in shown(inspector)


def test_advice_is_measured_added_to_the_front_and_explained(lab, click, shown):
    inspector, before = lab.assembly, lab.selection.solution
    advice = inspector.explain().advice[0]
    click(inspector, "_take_advice", 0)
    lab.stepper.wait()
    assert lab.selection.candidate == SLOW | advice and lab.selection.solution in set(lab.pareto.front()["solution"])
    assert "the one before" in shown(inspector) and inspector._answer.kernel.source == inspector.kernel.source
    click(inspector, "_go_back")
    assert lab.selection.solution == before and "the one before" not in shown(inspector)


def test_a_step_from_the_baseline_shows_its_own_diff(lab, click, shown):
    inspector = lab.assembly
    assert "Pin a candidate" in click(inspector, "_set_against", True)["error"]
    lab.selection.pin()
    lab.selection.select({"DepthU": 32, "PrefetchGlobalRead": 1})
    change, whole = inspector.explain(baseline=True), inspector.diff()
    assert "This kernel is" in shown(inspector) and len(change.path) == 2
    click(inspector, "_show_step", 0)
    step = inspector.diff()
    assert (
        inspector.diffing and step != whole and {line.replace(" ", "", 1) for line in step} >= set(change.path[0].lines)
    )
    assert click(inspector, "_download_why")["download"]["text"].startswith("parameter,speedup")
    lab.selection.unpin()
    assert not inspector.diffing and not inspector.against_baseline


def test_it_shows_its_progress_and_can_be_stopped(lab, click, shown, monkeypatch):
    under_way, clicked = threading.Event(), threading.Event()

    def slowly(kernel, seconds, progress):
        progress(0.25, "timing")
        lab.assembly._redraw()
        under_way.set()
        clicked.wait(60)
        progress(0.5, "timing")
        raise AssertionError("It went on.")

    monkeypatch.setattr(why, "explain", slowly)
    click(lab.assembly, "_explain")
    assert under_way.wait(60) and '<progress value="0.25"' in shown(lab.assembly)
    click(lab.assembly, "_stop")
    clicked.set()
    lab.stepper.wait()
    assert "<progress" not in shown(lab) and "Explain finds" in shown(lab)


def test_an_unsure_explanation_names_no_limit(lab, shown, monkeypatch):
    monkeypatch.setattr(why, "explain", lambda kernel, **_: replace(gl.explain(kernel), unsure="It is busy."))
    found = lab.assembly.explain()
    assert "It is busy." in shown(lab) and "Limited by" not in shown(lab) and 'class="limit"' not in shown(lab)
    assert found.evidence not in shown(lab)


def test_the_lab_names_a_fused_fp8_problem_and_explains_its_epilogue(shown):
    problem = gl.Problem(1024, 256, 512, dtype="f8_fnuz", trans="TN", epilogue="bias+swiglu+scale_ab")
    lab = Lab(gl.Study([problem], target="gfx942"))
    assert ">f8_fnuz bias+swiglu+scale_ab<" in shown(lab)
    lab.assembly.explain()
    lab.assembly.show_loss("epilogue")
    assert any("v_exp" in line for line in lab.assembly.marked)


def test_scores_that_are_not_of_kernels_say_so(study, shown):
    inspector = AssemblyInspector(study)
    assert "no kernel to show" in inspector._pane_why and 'role="alert"' not in shown(inspector)


def test_an_unsure_answer_offers_to_measure_longer(lab, click, shown, monkeypatch):
    def unsure(kernel, seconds, progress):
        return replace(gl.explain(kernel), unsure="The machine is busy.", seconds=seconds)

    monkeypatch.setattr(why, "explain", unsure)
    assert lab.assembly.explain(seconds=1).seconds == 1
    button = re.search(r'data-do="([^"]*)"[^>]*>Longer<', shown(lab.assembly))
    click(lab.assembly, *json.loads(html.unescape(button[1])))
    lab.stepper.wait()
    assert lab.assembly._answer.seconds == why.LONGER_SECONDS


def test_advice_can_be_followed_for_a_device_that_is_not_here(shown):
    absent = "avx2" if gl.target("cpu").name == "neon" else "neon"
    inspector = AssemblyInspector(gl.Study([gl.Problem(96, 96, 96)], target=gl.target(absent, threads=1)))
    inspector.selection.select({"ThreadTile0": 1, "ThreadTile1": 1})
    slow = inspector.explain()
    inspector.take_advice(0)
    assert inspector._answer.gflops > slow.gflops and not inspector.study.measured
    assert "cannot measure it here" in shown(inspector) and ">Back<" in shown(inspector)


def test_advice_can_lead_out_of_a_recording(lab, shown):
    replay = gl.ReplayTarget(lab.study.results)
    inspector = AssemblyInspector(gl.Study(replay.problems, target=replay))
    changes = inspector.explain().advice[0]
    inspector.take_advice(0)
    assert inspector.selection.candidate == SLOW | changes and "cannot measure it here" in shown(inspector)
