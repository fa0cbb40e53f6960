"""BenchExplorer in a real JupyterLab at 1280×800. One notebook serves all the tests."""

import runpy
import time
from pathlib import Path

import nbformat
import pandas as pd
import pytest

from gemmlab import samples

expect = pytest.importorskip("playwright.sync_api").expect
JUPYTER = runpy.run_path(str(Path(__file__).with_name("jupyter.py")))
tab, download = JUPYTER["open_tab"], JUPYTER["downloaded"]
pytestmark = pytest.mark.skipif(not JUPYTER["CHROMIUM"], reason="needs Chromium on the PATH")

SAMPLES = Path(samples.__file__).parent / "h100"
# Chooses each cost and each scale as a user would, and returns the faults that it saw.
DRAW_EVERY_COST = """async (root) => {
    const answered = async () => {
        do await new Promise((done) => setTimeout(done, 5));
        while (root.querySelector("[aria-busy]"));
    };
    const menu = () => root.querySelector("select[aria-label=Against]");
    const faults = [];
    for (const cost of [...menu().options].map(({ value }) => value).filter((value) => value.startsWith('"'))) {
        menu().value = cost;
        menu().dispatchEvent(new Event("change", { bubbles: true }));
        for (const scale of ["Log", "Linear"]) {
            await answered();
            [...root.querySelectorAll("button")].find((button) => button.textContent === scale).click();
            await answered();
            for (const alert of root.querySelectorAll("[role=alert]")) faults.push([cost, scale, alert.textContent]);
            if (!root.querySelector("[data-pane=detail] :is(circle, .note)")) faults.push([cost, scale, "no chart"]);
        }
    }
    return faults;
}"""


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    expect.set_options(timeout=30_000)
    with JUPYTER["jupyterlab"](tmp_path_factory.mktemp("bench")) as jupyter:
        (output,) = jupyter.run("import gemmlab as gl\ngl.widgets.BenchExplorer()")
        jupyter.root = jupyter.show(output)
        yield jupyter


@pytest.fixture
def root(notebook):
    yield notebook.root
    assert notebook.errors == []


def open_file(root, path):
    root.get_by_label("Path of a file").fill(str(path))
    root.get_by_label("Path of a file").press("Enter")
    expect(root.locator("[data-pane=report] b")).to_have_text(path.name)
    expect(root.locator("progress, [aria-busy]")).to_have_count(0)


def draws_every_cost(root, paths):
    for path in paths:
        open_file(root, path)
        tab(root, "Fronts")
        assert root.evaluate(DRAW_EVERY_COST) == [], path


def test_the_samples_draw_each_cost_on_both_scales(root):
    draws_every_cost(root, [SAMPLES / "cublas.csv", SAMPLES / "sweep.csv"])


def test_every_real_file_does_so_too(root, corpus):
    draws_every_cost(root, [path for path in sorted((corpus / "bench").glob("*.*")) if path.suffix != ".md"])


def test_from_a_sweep_to_its_best_four_kernels_on_one_screen(root):
    open_file(root, SAMPLES / "sweep.csv")
    tab(root, "Fronts")
    name = root.locator(".card .solution").inner_text()
    root.locator("circle.dominated").last.dispatch_event("click")
    expect(root.locator(".card .solution")).not_to_have_text(name)
    for part in ("[data-pane=key]", ".card table"):
        expect(root.locator(part)).to_be_in_viewport(ratio=1)
    assert download(root, "Download the front figure as PNG").read_bytes().startswith(b"\x89PNG")

    tab(root, "Best kernels")
    root.get_by_label("Best k kernels").fill("4")
    root.get_by_label("Best k kernels").press("Enter")
    expect(root.locator(".chosen code")).to_have_count(4)
    cover = pd.read_csv(download(root, "Download the best kernels as CSV"))
    assert set(cover["solution"]) == set(root.locator(".chosen code").all_inner_texts())
    assert download(root, "Download the regrets figure as PNG").read_bytes().startswith(b"\x89PNG")


def test_a_baseline_is_chosen_from_a_menu_and_the_report_is_downloaded(root):
    open_file(root, SAMPLES / "cublas.csv")
    tab(root, "Baseline")
    root.get_by_label("or a solution").select_option(label="cuBLAS")
    expect(root.locator("[data-pane=versus] tbody tr")).to_have_count(5)
    assert "× as fast as cuBLAS" in download(root, "Download the report").read_text("utf-8")


def test_the_saved_notebook_has_a_picture_of_a_file_that_was_opened_later(root, notebook):
    open_file(root, SAMPLES / "cublas.csv")
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        notebook.command("docmanager:save")
        outputs = nbformat.read(notebook.folder / "test.ipynb", 4).cells[0].outputs
        if any("image/png" in output.get("data", ()) for output in outputs):
            return
        notebook.page.wait_for_timeout(500)
    pytest.fail("The notebook has no picture.")
