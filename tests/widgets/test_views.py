import base64
import io
import threading
import time

import numpy as np
import pandas as pd
import pytest

import gemmlab as gl
from gemmlab.widgets import AssemblyInspector, BenchExplorer, ForkEditor, GenerationStepper, Lab, ParetoExplorer

ALERT = 'role="alert"'
HOSTILE = ["<img src=x onerror=alert(1)>", "$x$", '"><script>']


def sweep(names=("a", "b", "c")):
    speeds = {64: [30, 20, 10], 128: [10, 20, 30]}
    rows = [
        {"m": m, "n": 64, "k": 64, "solution": name, "gflops": gflops, "registers": 8 * (i + 1), "Tile": name}
        for m, row in speeds.items()
        for i, (name, gflops) in enumerate(zip(names, row, strict=True))
    ]
    return pd.DataFrame(rows).assign(status="ok", basis="modelled")


def test_one_selection_joins_the_views(study, shown):
    lab = Lab(study)
    assert ALERT not in shown(lab)
    lab.stepper.run(24)
    assert lab.selection.solution == study.winners()[study.problems[0]]
    child = next(p for n in range(study.generations) for p in study.generation(n).proposals if p.parents)
    lab.selection.select(study.solution(child.candidate), problem="96x32x32")
    assert (lab.selection.candidate, lab.selection.problem) == (child.candidate, study.problems[1])
    assert "Parent A" in shown(lab.stepper) and lab.selection.solution in shown(lab.pareto)
    assert "modelled on made up" in shown(lab.pareto) and "no kernel to show" in shown(lab.assembly)
    assert ALERT not in shown(lab)


def test_edits_reach_the_study(study, shown):
    editor = ForkEditor(study)
    assert "128 combinations, 96 valid" in shown(editor)
    assert "needs " in shown(editor) and editor.census.unused == {"Unroll": [32]} and "chip never" in shown(editor)
    editor.toggle("Unroll", 2)
    editor.add("Unroll", 3)
    assert study.space.parameters["Unroll"] == [1, 3, 4, 32]
    editor.toggle("Unroll", 2)
    assert study.space.parameters["Unroll"] == [1, 2, 3, 4, 32]
    editor.set_yaml(editor.yaml.replace("[mn, nm]", "[nm]") + "- Groups: [[{Pad: 0}, {Pad: 1}, {Pad: 2}]]\n")
    editor.toggle("group_0", {"Pad": 1})
    assert study.space.groups == [[{"Pad": 0}, {"Pad": 2}]] and "160 combinations, 128 valid" in shown(editor)


def test_a_refused_edit_is_shown_and_changes_nothing(study, shown, click):
    editor = ForkEditor(study)
    editor.toggle("Order", "mn")
    before = study.space.to_dict()
    click(editor, "toggle", "Order", "nm")
    assert "needs at least one value" in editor.error and editor.error in shown(editor)
    click(editor, "_typed", "ForkParameters:\n- Tile: [4]\n- Unroll: 1: 2\n")
    assert "line 3" in shown(editor) and "Unroll: 1: 2" in shown(editor)
    with pytest.raises(gl.GemmlabError, match="registers rejected 1"):
        editor.set_yaml("- Tile: [4]\n- Unroll: [32]")
    click(editor, "close")  # not an action
    assert study.space.to_dict() == before and editor.comm


def test_yaml_is_checked_against_the_target_by_line():
    editor = ForkEditor(gl.Study([gl.Problem(64, 64, 64)], target="avx2"))
    with pytest.raises(gl.GemmlabError, match=r"line 2.*Did you mean 'DepthU'"):
        editor.set_yaml("- Unroll: [1]\n- DepthV: [8]")
    with pytest.raises(gl.GemmlabError, match=r"line 1.*StreamK is 9"):
        editor.set_yaml("- StreamK: [9]")


def test_measure_and_inject_a_candidate_of_ones_own(study, shown):
    lab = Lab(study)
    lab.selection.select({"Tile": 16, "Unroll": 1, "Order": "mn"})
    lab.forks.measure()
    assert lab.selection.solution and "101.0 GFLOPS" in shown(lab.forks) and "all would take" in shown(lab.forks)
    lab.forks.set_value("Tile", 56)
    lab.stepper.inject()
    lab.stepper.step()
    last = lab.stepper.population().iloc[-1]
    assert (last["Tile"], last["status"]) == (56, "failed") and "tile 56 is broken" in shown(lab.stepper)


def test_scrubbing_and_operators(study, click):
    stepper = GenerationStepper(study)
    stepper.step()
    click(stepper, "_set", ["crossover", "name"], "spx")
    click(stepper, "_set", ["mutation", "prob"], 7)
    assert "prob" in stepper.error and study.settings["crossover"]["name"] == "spx"
    stepper.step()
    stepper.show_generation(0)
    assert set(stepper.population()["solution"]) == set(study.generation(0).solutions)
    assert stepper.population()["gflops"].dropna().is_monotonic_decreasing
    assert stepper.progress()["best"].iloc[-1] == study.best()["gflops"][0]


def test_clicks_wait_for_a_timing_and_stop_does_not(click):
    entered, release = threading.Semaphore(0), threading.Event()

    def timed(problem, candidate):
        entered.release()
        assert release.wait(30)
        return 1.0

    space = gl.SearchSpace({"Tile": range(100)})
    study = gl.Study([gl.Problem(8, 8, 8)], target=gl.CustomTarget(timed, noisy=True), space=space)
    stepper = GenerationStepper(study)
    stepper.run(50, wait=False)
    assert entered.acquire(timeout=30)
    click(stepper, "_set_more", 7)
    click(stepper, "stop")
    assert stepper.more == 50 and "stopping" in stepper._pane_status
    release.set()
    stepper.wait()
    assert (stepper.more, study.measured, study.stopped) == (7, 1, "stop")


def test_an_error_in_the_background_is_shown_and_raised(study, shown, tmp_path):
    gl.tune(study.problems, target=study.target, space=study.space, budget=8, path=tmp_path / "saved")
    lab = Lab(tmp_path / "saved")
    assert ALERT not in shown(lab) and len(lab.pareto.front())
    with pytest.raises(gl.GemmlabError, match="a file cannot hold"):
        lab.stepper.step()
    assert "a file cannot hold" in shown(lab.stepper)


@pytest.mark.parametrize("score", [lambda problem, candidate: 1 / 0, lambda problem, candidate: 5])
def test_failures_and_ties_throughout(study, shown, score):
    lab = Lab(gl.Study(study.problems, target=gl.CustomTarget(score), space=study.space, backend="exhaustive"))
    lab.stepper.step()
    lab.stepper.step()
    lab._repr_mimebundle_()
    assert ALERT not in shown(lab) and lab.study.measured == 64


def test_a_problem_without_arithmetic(shown):
    with gl.Study([gl.Problem(8, 8, 0)], target=gl.target("cpu", threads=1)) as empty:
        lab = Lab(empty)
        lab.forks.measure()
    assert ALERT not in shown(lab) and "calls/s" in shown(lab.pareto)


def test_it_follows_runs_here_and_in_a_file(study, tmp_path):
    writer = gl.Study(study.problems, target=study.target, space=study.space, path=tmp_path / "saved")
    here, there, seen = ParetoExplorer(writer), ParetoExplorer(tmp_path / "saved"), []
    writer.run(12, watch=lambda: seen.append(len(here.selection.data.index.table)))
    assert 0 < seen[1] < 24
    deadline = time.monotonic() + 30
    while {len(view.selection.data.index.table) for view in (here, there)} != {24} and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(here.front()) == len(there.front()) > 0


def test_a_replay_shows_random_search_and_the_optimum(study, shown):
    replay = gl.ReplayTarget(study.run(96).results)
    stepper = GenerationStepper(gl.Study(replay.problems, target=replay))
    stepper.step()
    assert "true optimum, 104.0 GFLOPS" in shown(stepper) and "random search" in shown(stepper)


def test_fronts_and_regrets_agree_with_the_analyses(study):
    explorer = ParetoExplorer(study.run(40), vendor={"32x32x32": 90}, peak=150)
    front, expected = explorer.front(), study.pareto("registers").query("m == 32")
    assert list(front[front["on_front"]]["solution"]) == list(expected["solution"])
    assert explorer.selection.data.levels(0) == {"vendor": ("vendor library", 90), "peak": ("peak", 150)}
    assert list(explorer.selection.data.levels(1)) == ["peak"]
    explorer.set_other("96x32x32")
    front, expected = explorer.front(), study.pareto("96x32x32").query("m == 32")
    assert set(front[front["on_front"]]["solution"]) == set(expected["solution"])
    explorer.set_kernels(1)
    assert explorer.regrets().attrs["kernels"] == gl.cover(study.results, 1).attrs["kernels"]


def test_a_cell_of_the_regret_map_selects(click):
    explorer = ParetoExplorer(sweep())
    assert explorer.regrets()["b"].tolist() == pytest.approx([1 / 3, 1 / 3])
    click(explorer, "_select_cell", 1, 2)
    assert (explorer.selection.solution, explorer.selection.problem.m) == ("b", 128)


def test_names_stay_text(shown):
    explorer = BenchExplorer(sweep(HOSTILE).assign(device=HOSTILE[0]), before=sweep(HOSTILE).assign(device=HOSTILE[0]))
    assert "&lt;img" in shown(explorer) and "<img" not in shown(explorer) and "<script" not in shown(explorer)
    assert ALERT not in shown(explorer)


@pytest.mark.parametrize("dropped", [["solution"], ["registers", "Tile"], ["m", "n", "k"], ["status", "basis"]])
def test_sparse_tables(dropped, shown):
    assert ALERT not in shown(BenchExplorer(sweep().drop(columns=dropped)))


def test_upload_filter_and_compare(shown, click, tmp_path):
    explorer = BenchExplorer()
    data = gl.formats.write_csv(sweep()).encode() + b"not,a,row\n"
    for at in range(0, len(data), 100):
        click(explorer._files, "_receive", "load", "new.csv", at, len(data), buffers=[memoryview(data[at : at + 100])])
    assert len(explorer.table) == 6 and "Could not use 1 line" in shown(explorer)
    gl.formats.write_csv(sweep().assign(gflops=15.0), tmp_path / "old.csv")
    explorer.compare_with(tmp_path / "old.csv")
    explorer.filter("m > 100, solution != c")
    assert explorer.comparison["speedup"].tolist() == pytest.approx([20 / 15])
    click(explorer._files, "load", str(tmp_path / "missing.csv"))
    assert "missing.csv" in explorer._files.error and len(explorer.table) == 2


def test_real_files_open(corpus, shown):
    opened = 0
    for path in sorted(path for path in corpus.rglob("*") if path.is_file() and path.stat().st_size < 60_000)[::6]:
        try:
            explorer = BenchExplorer(path)
        except gl.GemmlabError:
            continue
        opened += 1
        assert ALERT not in shown(explorer), path
    assert opened


@pytest.mark.parametrize("view", [ForkEditor, GenerationStepper, ParetoExplorer, Lab])
def test_a_saved_notebook_keeps_a_picture(view, study):
    from matplotlib.image import imread

    bundle = view(study.run(12))._repr_mimebundle_()
    data = bundle[0] if isinstance(bundle, tuple) else bundle
    assert np.std(imread(io.BytesIO(base64.b64decode(data["image/png"])))) > 0
    assert data["text/plain"] == f"<{view.__name__}: run this cell to use it>"


@pytest.mark.parametrize("view", [ForkEditor, GenerationStepper, AssemblyInspector, ParetoExplorer, Lab])
def test_anything_else_is_refused(view):
    with pytest.raises(gl.GemmlabError, match="Expected a study"):
        view([1, 2])
