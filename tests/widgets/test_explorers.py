"""ParetoExplorer and BenchExplorer, without a browser. Every number is made up, but for those of real files."""

import html
import io
import re
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gemmlab as gl
from gemmlab import samples
from gemmlab.analysis.html_report.content import Section
from gemmlab.gemm.table import IMPOSSIBLE
from gemmlab.widgets import BenchExplorer, ParetoExplorer, bench
from gemmlab.widgets.charts import Scale

ALERT = 'role="alert"'
SAMPLES = Path(samples.__file__).parent


def sweep(speeds=None, **columns):
    speeds = speeds or {64: [30, 20, 10], 128: [10, 20, 30], 256: [40, 20, 10]}
    rows = [
        {"m": m, "n": 64, "k": 64, "solution": name, "gflops": gflops, "registers": 8 * (at + 1), "Tile": at}
        for m, row in speeds.items()
        for at, (name, gflops) in enumerate(zip("abc", row, strict=False))
    ]
    return pd.DataFrame(rows).assign(status="ok", basis="modelled", **columns)


def pane(view, name):
    return view.get_state()[f"_pane_{name}"]


def words(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def places(view):
    """Where each solution's point is."""
    found = re.findall(
        r'<circle cx="([^"]*)" cy="([^"]*)"[^>]*&#34;_select&#34;, &#34;(.*?)&#34;', pane(view, "detail")
    )
    return {name: (float(x), float(y)) for x, y, name in found}


def downloaded(reply):
    return pd.read_csv(io.StringIO(reply["download"]["text"]))


def draws_every_cost(path, shown):
    explorer = BenchExplorer(path)
    assert ALERT not in shown(explorer), path
    pareto = explorer.pareto
    width, height = pareto._size
    for cost in pareto.selection.data.index.costs:
        pareto.set_cost(cost)
        for scale in ("linear", "log"):
            pareto.set_scale(scale)
            assert ALERT not in shown(pareto), (path, cost, scale)
            assert not re.search(r'="[^"]*\b(nan|inf)\b[^"]*"', re.sub('data-tip="[^"]*"', "", pane(pareto, "detail")))
            points = places(pareto).values()
            assert bool(points) == (len(pareto.front()) > 0), (path, cost, scale)
            assert all(0 < x <= width and 0 < y < height for x, y in points), (path, cost, scale)
    assert "image/png" in explorer._picture(), path


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_every_real_file_opens_and_draws_each_cost_on_both_scales(corpus, shown):
    paths = [path for path in sorted((corpus / "bench").glob("*.*")) if path.suffix != ".md"]
    assert paths
    for path in paths:
        draws_every_cost(path, shown)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("path", [path for path in sorted(SAMPLES.rglob("*.csv")) if path.name != "traces.csv"])
def test_every_sample_of_results_does_so_too(path, shown):
    draws_every_cost(path, shown)


@settings(max_examples=150, derandomize=True)
@given(st.lists(st.integers(-(10**12), 10**12) | st.floats(1e-6, 1e6), min_size=1, max_size=4), st.booleans())
def test_a_scale_keeps_its_values_and_ticks_in_order_and_in_sight(values, log):
    values = np.sort(np.array(values, float))
    scale = Scale.around(values, 50, 500, log=log)
    ticks = [scale.ticks(6), scale.binary_ticks(6)] if values[0] >= 0 else [scale.ticks(6)]
    for placed in (scale(np.array(each)) for each in (values, *ticks)):
        assert (np.diff(placed) >= 0).all() and (placed >= 50).all() and (placed <= 500).all()


def test_the_axis_is_logarithmic_when_asked_or_when_costs_lie_far_apart():
    def middle(view):
        a, b, c = (places(view)[name][0] for name in "abc")
        return (b - a) / (c - a)

    explorer = ParetoExplorer(sweep().assign(registers=[1, 10, 100] * 3, code_bytes=[1, 100, 10_000] * 3))
    assert middle(explorer) == pytest.approx(9 / 99, abs=0.01)
    explorer.set_cost("code_bytes")
    assert middle(explorer) == pytest.approx(0.5, abs=0.01)
    explorer.set_scale("linear")
    assert middle(explorer) == pytest.approx(99 / 9999, abs=0.01)
    with pytest.raises(gl.GemmlabError, match="scale"):
        explorer.set_scale("square")


def test_disturbed_points_are_marked_and_an_impossible_rate_is_left_out():
    table = sweep({64: [30, 20, 45_997_805]}, disturbed=[False, True, True], note=["", "", IMPOSSIBLE])
    explorer = ParetoExplorer(table)
    assert set(places(explorer)) == {"a", "b"} and explorer.selection.solution == "a"
    assert places(explorer)["b"][1] - places(explorer)["a"][1] > 50
    assert re.findall(r'disturbed" data-do="\[&#34;_select&#34;, &#34;(\w)', pane(explorer, "detail")) == ["b"]
    assert "disturbed" in explorer._figure().axes[0].get_legend_handles_labels()[1]
    assert "1 disturbed" in words(pane(explorer, "key")) and "peak: 1 stored rate" in words(pane(explorer, "key"))


def test_a_study_s_winner_is_marked_though_another_point_lies_higher(study, monkeypatch):
    ranked = study.run(20).results.query("m == 32").sort_values("gflops", ascending=False).drop_duplicates("gflops")
    second = ranked["solution"].iloc[1]
    monkeypatch.setattr(type(study), "winners", lambda self, device=None: {study.problems[0]: second})
    explorer = ParetoExplorer(study)
    x, y = places(explorer)[second]
    assert f'd="M{x} {y}m' in pane(explorer, "detail")
    assert "paired timings" in words(pane(explorer, "key")) and "the study's winner" in words(pane(explorer, "card"))


def test_a_peak_far_above_the_points_does_not_flatten_them():
    near, far = ParetoExplorer(sweep()), ParetoExplorer(sweep(), peak=1000)
    assert places(near) == places(far) and "peak, 1,000 GFLOPS" in words(pane(far, "key"))


def test_the_best_kernels_are_listed_with_their_sizes_and_can_be_downloaded(click):
    explorer = ParetoExplorer(sweep())
    first, second = map(words, re.findall("<li.*?</li>", pane(explorer, "chosen")))
    assert first.endswith("a64×64×64256×64×64") and second.endswith("c128×64×64")
    assert downloaded(click(explorer, "_download_kernels"))[["m", "solution"]].values.tolist() == [
        [64, "a"], [128, "c"], [256, "a"],
    ]  # fmt: skip
    assert downloaded(click(explorer, "_download_regrets"))["c"].tolist() == pytest.approx([2 / 3, 0, 0.75])
    explorer.set_other("128x64x64")
    assert downloaded(click(explorer, "_download_front"))["other_gflops"].tolist() == [30, 20, 10]
    assert downloaded(click(explorer, "_download_parameters")).values.tolist() == [["a", 0]]


def test_long_names_keep_the_words_that_differ():
    filler = "_".join(f"P{at}" for at in range(80))
    explorer = ParetoExplorer(sweep().assign(solution=lambda table: f"{filler}_X" + table["solution"] + f"_{filler}"))
    first = words(re.findall("<code.*?</code>", pane(explorer, "chosen"))[0])
    assert "_Xa_" in first and len(first) < 60


def test_the_regret_map_has_whole_labels():
    devices = ["a device with a very long name indeed (256 CUs)", "another"]
    explorer = ParetoExplorer(pd.concat(sweep(device=device) for device in devices))
    assert f"256×64×64 {devices[0]}" in words(pane(explorer, "map"))


@pytest.mark.parametrize(
    ("text", "verdicts"),
    [
        ("gflops > 25", {64: "slower", 256: "faster", 512: "gone"}),
        ("gflops < 25", {64: "slower", 128: "same", 256: "faster"}),
        ("m = 128", {128: "same"}),
        ("solution = b", {64: "same", 128: "same", 256: "same"}),
        ("registers > 8, m < 200", {64: "same", 128: "same"}),
    ],
)
def test_a_filter_on_speed_chooses_sizes_and_one_on_kernels_narrows_both_files(text, verdicts):
    before = sweep({64: [90, 20], 128: [10, 20], 256: [22, 20], 512: [50]})
    explorer = BenchExplorer(sweep({64: [30, 20], 128: [10, 20], 256: [40, 20]}), before=before)
    explorer.filter(text)
    assert dict(explorer.comparison[["m", "verdict"]].values) == verdicts


def test_real_sizes_keep_their_speedups_under_a_filter(corpus):
    later, earlier = (corpus / "bench" / f"tensilelite_hhs_nn_winner_{name}.csv" for name in "ba")
    explorer = BenchExplorer(later, before=earlier)
    whole = explorer.comparison.set_index(["m", "n", "k"])["speedup"]
    for text in ("gflops > 60000", "gflops < 60000"):
        explorer.filter(text)
        kept = explorer.comparison.set_index(["m", "n", "k"])["speedup"]
        assert len(kept) == len(gl.problems_of(explorer.table)) and kept.equals(whole[kept.index])


def test_a_facet_may_have_commas_in_it(click):
    explorer = BenchExplorer(pd.concat([sweep(device="card, avx2, 1 thread"), sweep(device="card, avx2, 2 threads")]))
    click(explorer._files, "_narrow", "device", "card, avx2, 2 threads")
    explorer._files.tasks.wait()
    assert set(explorer.table["device"]) == {"card, avx2, 2 threads"}


def test_a_baseline_outlives_a_filter_but_not_its_file():
    explorer = BenchExplorer(sweep())
    explorer.pareto.selection.pin("b")
    explorer.filter("m < 200")
    assert explorer.pareto.selection.baseline.solution == "b"
    explorer.load(sweep().assign(Tile=7))
    assert explorer.pareto.selection.baseline is None


def test_the_explorer_s_tables_can_be_downloaded(click):
    text = gl.formats.write_csv(sweep()) + "not,a,row\n"
    explorer = BenchExplorer(io.StringIO(text), before=sweep({64: [15], 128: [15], 256: [40]}))
    tables = {
        name: downloaded(click(explorer._files, "_download", name))
        for name in ("rows", "winners", "comparison", "unused-lines")
    }
    assert len(tables["rows"]) == 9 and tables["winners"]["solution"].tolist() == ["a", "c", "a"]
    assert tables["comparison"]["speedup"].tolist() == [2, 2, 1] and tables["unused-lines"]["line"].tolist() == [11]


class Endless(io.RawIOBase):
    """A file that goes on for as long as it is read."""

    def __init__(self):
        self.began = threading.Event()

    def read(self, size):
        text = b"8,8,8,1\n" * 500 if self.began.is_set() else b"m,n,k,us\n"
        self.began.set()
        return text


def test_reading_shows_progress_and_stop_keeps_what_was_open(click, shown, monkeypatch):
    explorer = BenchExplorer(sweep())
    monkeypatch.setattr(bench, "PATIENCE_SECONDS", 0)
    click(explorer._files, "load", endless := Endless())
    assert endless.began.wait(30)
    assert "<progress" in shown(explorer) and "busy reading" in click(explorer._files, "filter", "m = 64")["error"]
    click(explorer._files, "_stop")
    explorer._files.tasks.wait()
    assert len(explorer.table) == 9 and "<progress" not in shown(explorer) and ALERT not in shown(explorer)


def test_an_upload_shows_progress_and_can_be_stopped(click):
    explorer, part = BenchExplorer(), [memoryview(b"m,n,k,us\n\n")]
    click(explorer._files, "_receive", "load", "big.csv", 0, 40, buffers=part)
    assert 'value="0.25"' in pane(explorer._files, "status")
    click(explorer._files, "_stop")
    assert "stopped" in click(explorer._files, "_receive", "load", "big.csv", 10, 40, buffers=part)["error"]
    assert explorer.table is None and not pane(explorer._files, "status")


def test_a_refused_file_or_filter_changes_nothing(tmp_path):
    explorer = BenchExplorer(sweep())
    explorer.filter("m > 100")
    for refused in (lambda: explorer.load(tmp_path / "absent"), lambda: explorer.filter("m > 999")):
        with pytest.raises(gl.GemmlabError):
            refused()
    assert len(explorer.table) == len(explorer.pareto.selection.data.index.table) == 6


def test_the_picture_is_of_the_page_in_sight(click):
    def title():
        return explorer._figure().get_suptitle()

    explorer = BenchExplorer()
    assert explorer._figure() is None
    explorer.load(sweep())
    assert title().startswith("Pareto fronts")
    explorer.compare_with(sweep())
    assert title().startswith("After against before")
    click(explorer._files, "_seen", ["changes", "winners"], {}, False)
    click(explorer.pareto, "_seen", ["detail"], {}, False)
    assert title().startswith("2 kernels for 3 problems")


def test_the_explorer_s_baseline_outlives_a_filter_and_is_in_its_report(click):
    explorer = BenchExplorer(sweep(), baseline="b")
    assert explorer.versus["speedup"].tolist() == [1.5, 1.5, 2] and "2.000×" in pane(explorer._files, "versus")
    explorer.filter("solution = c, m < 200")
    assert explorer.versus["speedup"].tolist() == [0.5, 1.5]
    reply = click(explorer._files, "_download_report")
    explorer._files.tasks.wait()
    page = reply["download"]["text"]
    assert "0.866× as fast as b" in page and "filtered by “solution = c, m &lt; 200”" in page
    explorer.load(sweep())
    assert explorer.versus is None
    explorer.set_baseline(sweep({64: [15]}))
    assert explorer.versus["speedup"].tolist() == [2]


def test_a_long_report_is_written_in_the_background_and_can_be_stopped(monkeypatch):
    explorer, go_on = BenchExplorer(sweep()), threading.Event()
    monkeypatch.setattr(bench, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(bench.html_report.sections, "winners", lambda results: go_on.wait(30) and Section(()))
    replies = []
    explorer._files.send = replies.append
    explorer._files._received(None, {"do": ["_download_report"], "reply": "r"}, [])
    assert not replies and "writing the report…" in pane(explorer._files, "status")
    explorer._files._stop()
    assert "stopping…" in pane(explorer._files, "status")
    go_on.set()
    explorer._files.tasks.wait()
    assert replies == [{"reply": "r"}]
