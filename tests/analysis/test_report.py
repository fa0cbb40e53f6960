"""The HTML report. Drawing takes most of its time, so tests of the text alone leave the figures out."""

import html
import re
import shutil
import warnings

import pandas as pd
import pytest

import gemmlab as gl
from gemmlab import analysis
from gemmlab.analysis.html_report import comparisons, render, sections

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
HOSTILE = "</script></svg><img src=x onerror=alert(1)>\"'$\\x$ {{7*7}} 漢"
RESULTS = {64: {"a": 100, "b": 50, "c": 90}, 128: {"a": 50, "b": 200, "c": 180}, 256: {"a": 300, "b": 100, "c": 270}}


@pytest.fixture
def undrawn(monkeypatch):
    for name in [name for name in dir(sections.figures) if name.startswith("plot_")]:
        monkeypatch.setattr(sections.figures, name, lambda *arguments: None)
    monkeypatch.setattr(comparisons, "plot_compare", lambda *arguments: None)
    for module in sections, comparisons:
        monkeypatch.setattr(module, "svg_of", lambda figure: "")


@pytest.fixture
def table(table_of):
    table = table_of(RESULTS, device="NVIDIA H100 80GB HBM3")
    return table.assign(registers=table["solution"].map({"a": 64, "b": 96, "c": 32}), Tile=table["solution"] == "b")


def part(page, key):
    markup = re.search(rf'(?s)<section id="{key}".*?</section>', page)[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def test_the_answer_comes_first_and_has_the_right_numbers(table, undrawn):
    page = render(table, baseline="c", kernels=1)
    keys = ["answer", "read", "baseline", "winners", "fronts", "kernels", "parameters", "roofline"]
    assert re.findall(r'<section id="(\w+)"', page) == keys
    for sentence in (
        "The best other solution is 1.111× as fast as c, as a geometric mean.",
        "2 different solutions win the 3 problems. a wins 2 of them, the most.",
        "The highest rate is 300 GFLOPS, on 256×64×64.",
        "The best single kernel loses 10.0% of the winners' speed, on average.",
    ):
        assert sentence in part(page, "answer")
    assert "128×64×64 2 96 32 90.0% 96 b" in part(page, "fronts")
    assert "1 10.0% 10.0% yes 1 2 0.0% 0.0% yes 2, 3" in part(page, "kernels")
    assert "66,900 GFLOPS in f32 and 3,350 GB/s are data-sheet figures" in part(page, "roofline")


def test_regressions_lead_the_answer_by_time_lost(table, undrawn):
    after = table[(table["m"] != 128) | (table["solution"] != "b")].assign(
        calls=lambda rows: 1 + 999 * (rows["m"] == 128)
    )
    after.loc[after["m"] == 256, ["gflops", "us"]] *= [0.5, 2]
    page = render(after, table)
    assert part(page, "answer").startswith("2 of 3 problems regressed since the earlier run.")
    assert "The largest loss is 583 µs over 1,000 calls on 128×64×64, where the old winner is missing." in page
    assert re.search("differs in Tile True → False. b → c 256×64×64 .* same solution got slower", part(page, "changes"))
    assert "the very same timings" in part(render(table, table.copy()), "answer")


def test_measured_and_modelled_rows_are_never_in_one_mean(table, undrawn):
    model = table.assign(basis="modelled", gflops=table["gflops"] * table["registers"])
    measured, modelled = part(render(pd.concat([model, table]), baseline="c"), "answer").split("Modelled")
    assert measured.startswith("Measured The best other solution is 1.111×") and "2.544×" in modelled
    assert "differ in basis: measured against modelled" in render(table, model, ignore="basis")


def test_what_was_left_out_is_counted_and_no_folder_is_named(table_of, tmp_path, undrawn):
    table = table_of({64: {"a": [1, 2, 3], "b": [9, "wrong"], "c": "timeout"}, 128: {"a": "failed"}})
    (path := tmp_path / "run.csv").write_text(gl.formats.write_csv(table) + "torn,line\n")
    with pytest.warns(gl.formats.ReadWarning):
        page = render(path)
    for words in "2 rows repeat", "1 row with a wrong", "1 row that timed out", "1 row that passed", "run.csv, line 9":
        assert words in part(page, "read")
    assert "1 line that could not be read and 3 rows that failed" in page and str(tmp_path) not in page


def test_calls_that_weigh_nothing_are_accounted_for(table, table_of, undrawn):
    log = table_of({m: {None: {"status": "untimed", "calls": m}} for m in (64, 100)}, device=None)
    for page in render(pd.concat([table, log])), render(table, calls=log):
        assert "64 calls of 1 timed problem weigh the means. The log's other 100 calls" in part(page, "read")
        assert "64×64×64 takes 100% of the total time" in part(page, "answer")
    assert "None of the log's 100 calls" in part(render(pd.concat([table, log[1:]])), "read")


@pytest.mark.parametrize(
    ("change", "unsupported"),
    [
        (lambda table: table[:0], "winners fronts kernels parameters roofline"),
        (lambda table: table.assign(status="untimed"), "fronts kernels parameters roofline"),
        (lambda table: table[:1], "fronts kernels parameters"),
        (lambda table: table.drop(columns=["registers", "Tile"]), "fronts parameters"),
        (lambda table: table.assign(solution=None), "kernels"),
        (lambda table: table[["solution", "us"]], "fronts kernels parameters roofline"),
        (lambda table: table.assign(calls=0), ""),
    ],
)
def test_a_section_that_the_data_cannot_support_says_why_in_one_line(table, undrawn, change, unsupported):
    page = render(change(table))
    found = re.findall(r'id="(\w+)" class="unsupported">\n<h2>.*</h2>\n<p>.+\.</p>\n</section>', page)
    assert found == [*unsupported.split(), "baseline"] and not re.search(r"\b(nan|None)\b", part(page, "answer"))


def test_no_file_is_replaced_unasked_and_a_bad_argument_writes_none(table, tmp_path, undrawn):
    (path := tmp_path / "report.html").write_text("mine")
    with pytest.raises(gl.GemmlabError, match="exists already"):
        gl.report(table, path)
    for bad in {"baseline": "d"}, {"device": "abacus"}, {"cost": "price"}, {"kernels": 0}, {"before": 3}, {"title": 1}:
        with pytest.raises(gl.GemmlabError):
            gl.report(table, path, overwrite=True, **bad)
    assert path.read_text() == "mine"
    assert gl.report(table, path, overwrite=True).read_text("utf-8") == render(table)


def test_every_real_file_has_an_answer(corpus, undrawn):
    for path in (path for path in (corpus / "bench").glob("*.*") if path.suffix != ".md"):
        with warnings.catch_warnings(action="ignore", category=gl.formats.ReadWarning):
            page = render(path)
        assert re.search(r"FLOPS|a call|No row has", part(page, "answer")), path
        assert "1.000×" not in page and not re.search(r">(nan|None|&lt;NA&gt;)<", page), path


def test_the_roofline_labels_its_points_and_gives_the_source_of_its_ceilings(table):
    figure = analysis.plot_roofline(analysis.roofline(table))
    assert {"64×64×64", "128×64×64", "256×64×64"} <= {text.get_text() for text in figure.axes[0].texts}
    assert "data-sheet figures" in figure.get_supxlabel()


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
def test_in_a_browser_names_stay_text_tables_sort_and_filter_and_nothing_is_loaded(table_of, tmp_path):
    table = table_of({8 * n: {HOSTILE: 100 * n, "b": 1050} for n in range(1, 23)}, device=HOSTILE)
    table = table.assign(**{HOSTILE: table["solution"], "registers": table["solution"].str.len()})
    path = gl.report(table, tmp_path / "report.html", table.assign(gflops=2000.0), HOSTILE, title=HOSTILE)
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        page, heard = playwright.chromium.launch(executable_path=CHROMIUM, args=flags).new_page(), []
        for event in "console", "pageerror", "dialog", "request":
            page.on(event, lambda what: heard.append(getattr(what, "url", what)))
        page.goto(path.as_uri(), timeout=120_000)
        assert page.title() == HOSTILE and page.locator("img").count() == 0 and page.locator("script").count() == 1
        assert HOSTILE in " ".join(page.locator("#roofline svg text").all_text_contents())

        winners = page.locator("#winners")
        sizes = winners.locator("td.problem:visible")
        winners.get_by_role("button", name="GFLOPS").click()
        assert sizes.all_inner_texts()[:2] == ["176×64×64", "168×64×64"]
        for text, kept in ("m < 100, onerror", [96, 88]), ("gflops >= 2,100", [176, 168]), ("16x64", [16]):
            winners.get_by_role("searchbox").fill(text)
            assert sizes.all_inner_texts() == [f"{m}×64×64" for m in kept]
        winners.get_by_role("searchbox").fill("")
        page.emulate_media(media="print")
        assert sizes.count() == 20 and "the first 20 of 22 rows" in winners.inner_text()
    assert heard == [path.as_uri()]
