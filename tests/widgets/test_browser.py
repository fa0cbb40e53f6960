"""The Lab in a real JupyterLab, at 1280×800 with the file browser open. One notebook serves all the tests."""

import ast
import re
import runpy
import time
from pathlib import Path

import nbformat
import numpy as np
import pytest
from matplotlib.image import imread
from nbconvert import HTMLExporter

expect = pytest.importorskip("playwright.sync_api").expect
JUPYTER = runpy.run_path(str(Path(__file__).with_name("jupyter.py")))
open_tab, downloaded = JUPYTER["open_tab"], JUPYTER["downloaded"]
pytestmark = pytest.mark.skipif(not JUPYTER["CHROMIUM"], reason="needs Chromium on the PATH")

HOSTILE = "<img src=x onerror=console.error(1)>$x$"
LAB = """
import gemmlab as gl
lists = {"ThreadTile0": [1, 2, 3], "ThreadTile1": [1, 2, 3, 4], "Unroll": [1, 2, 4, 8], "DepthU": [8, 16, 32, 64]}
space = gl.SearchSpace(lists | {"MacroTile0": [16, 32, 48], "StreamK": [3], "StreamKGrid": [2]})
problems = [gl.Problem(96, 24, 64), gl.Problem(48, 48, 128)]
study = gl.Study(problems, target=gl.target("cpu", threads=1), space=space, backend="random", settings={"batch": 3})
study.step();
"""
OUTSIDE_THE_NOTEBOOK = """(root) => {
    const own = root.getBoundingClientRect(), room = root.closest(".jp-WindowedPanel-outer").getBoundingClientRect();
    return [room.top - own.top, own.bottom - room.bottom, own.right - room.right];
}"""
OVERFLOWING = """(root) => [root, ...root.querySelectorAll(".top, .page, .tabs")]
    .filter((part) => part.scrollWidth > part.clientWidth + 1).map((part) => part.dataset.page ?? part.className)"""


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    expect.set_options(timeout=40_000)
    with JUPYTER["jupyterlab"](tmp_path_factory.mktemp("lab")) as jupyter:
        cells = LAB, "lab = gl.widgets.Lab(study)\nlab", "bench = gl.widgets.BenchExplorer()\nbench"
        _, jupyter.lab, jupyter.bench = jupyter.run(*cells)
        jupyter.show(jupyter.bench)
        yield jupyter


@pytest.fixture
def lab(notebook):
    yield notebook.show(notebook.lab)
    assert notebook.errors == []
    assert [url for url in notebook.requests if not url.startswith((notebook.base, "blob:", "data:"))] == []


def button(view, name):
    return view.get_by_role("button", name=name, exact=True)


def distance(first, second):
    """The pixels between two elements."""
    a, b = first.bounding_box(), second.bounding_box()
    return max(max(a[at] - b[at] - b[size], b[at] - a[at] - a[size]) for at, size in (("x", "width"), ("y", "height")))


def test_a_point_brings_its_parameters_and_assembly_with_no_scrolling(lab, notebook):
    button(lab, "Step").click()
    expect(lab.get_by_role("status")).to_contain_text("2 generations; ready")
    expect(lab.locator(".listing")).to_contain_text("Main loop")
    name = lab.locator(".parameters .solution").inner_text()
    before = downloaded(lab, "Download the listing").read_text()
    button(lab, "Pin as baseline").click()
    lab.get_by_label("Against").select_option(label="rank")
    expect(lab.locator("[data-pane=detail]")).to_contain_text("rank")
    place, point = notebook.show(notebook.lab).bounding_box(), lab.locator("circle.dominated").first.bounding_box()
    centre = point["x"] + point["width"] / 2, point["y"] + point["height"] / 2
    notebook.page.mouse.move(*centre)  # a locator would scroll if it had to
    expect(lab.locator(".gemmlab-tip:visible")).to_contain_text("FLOPS")
    notebook.page.mouse.click(*centre)
    expect(lab.locator(".parameters .solution")).not_to_have_text(name)
    for part in ".values .was", ".listing .row >> nth=12", "[data-pane=marks] .ring":
        expect(lab.locator(part).first).to_be_in_viewport()
    assert max(lab.evaluate(OUTSIDE_THE_NOTEBOOK)) < 1 and lab.bounding_box() == place
    assert "Main loop" in before != downloaded(lab, "Download the listing").read_text()


def test_an_edit_changes_the_count_and_a_refusal_is_beside_its_box(lab):
    open_tab(lab, "Fork parameters")
    expect(lab.locator(".count")).to_contain_text("576 combinations")
    button(lab, "Unroll 8").click()
    expect(lab.locator(".count")).to_contain_text("432 combinations")
    box = lab.get_by_label("Add to Unroll")
    box.fill("3, five")
    box.press("Enter")
    expect(lab.get_by_role("alert")).to_contain_text("'five'")
    assert distance(box, lab.get_by_role("alert")) < 10
    expect(box).to_have_value("3, five")
    box.fill("3, 5")
    box.press("Enter")
    expect(lab.locator(".count")).to_contain_text("720 combinations")
    expect(box).to_have_value("")
    lab.locator("summary", has_text="YAML").click()
    text = lab.get_by_label("YAML", exact=True)
    expect(text).to_have_value(re.compile(r"Unroll: \[1, 2, 3, 4, 5\]"))
    text.fill("- DepthU: [8]\n- Unrol: [1]")
    text.press("Shift+Enter")
    expect(lab.get_by_role("alert")).to_contain_text("line 2")
    button(lab, "Unroll 5").click()
    expect(lab.locator(".count")).to_contain_text("576 combinations")
    expect(text).to_have_value("- DepthU: [8]\n- Unrol: [1]")
    button(lab, "Revert").click()
    expect(text).to_have_value(re.compile(r"Unroll: \[1, 2, 3, 4\]"))
    lab.locator("summary", has_text="YAML").click()


def test_typing_outlasts_a_redraw_that_moves_its_box(lab, notebook):
    open_tab(lab, "Fork parameters")
    box = lab.get_by_label("Add a size")
    box.press_sequentially("64x6")
    notebook.python("lab.forks.set_problems(study.problems + ['16x16x16'])")
    expect(lab.get_by_label("Remove 16×16×16")).to_be_visible()
    notebook.page.keyboard.type("4x8")
    expect(box).to_have_value("64x64x8")
    box.press("Escape")
    lab.get_by_label("Remove 16×16×16").click()
    expect(lab.get_by_role("log")).to_contain_text("Its measurements are kept")
    assert notebook.python("len(study.problems)") == "2"


def test_a_run_shows_its_progress_draws_no_hidden_page_and_stops(lab, notebook):
    open_tab(lab, "Fork parameters")
    status, hidden = lab.get_by_role("status"), notebook.python("hash(lab.stepper._pane_progress)")
    lab.get_by_label("Candidates to run").fill("500")
    button(lab, "Run").click()
    expect(status).to_contain_text(re.compile(r"\d\d candidates.*running"))
    expect(lab.get_by_label("Progress", exact=True)).to_have_attribute("value", re.compile(r"0\.\d+"))
    expect(button(lab, "Run")).to_be_focused()
    button(lab, "Stop").click()
    expect(status).to_contain_text("stopped")
    expect(button(lab, "Step")).to_be_enabled()
    assert notebook.python("hash(lab.stepper._pane_progress)") == hidden
    open_tab(lab, "Generations")
    assert notebook.python("hash(lab.stepper._pane_progress)") != hidden


def test_saving_asks_before_it_overwrites(lab, notebook):
    (notebook.folder / "study.gemmlab").write_text("mine")
    expect(lab.locator(".file")).to_have_text("Not saved")
    button(lab, "Save").click()
    button(lab.get_by_role("alertdialog"), "Cancel").click()
    assert (notebook.folder / "study.gemmlab").read_text() == "mine"
    button(lab, "Save").click()
    button(lab.get_by_role("alertdialog"), "Overwrite").click()
    expect(lab.locator(".file")).to_have_text("Saved in study.gemmlab")
    expect(lab.get_by_label("Path to save in")).to_have_value("")


def test_the_manual_opens_at_a_tabs_heading_and_its_links_work(lab):
    open_tab(lab, "Fronts")
    lab.get_by_label("Manual: Fronts").click()
    dialog = lab.locator("dialog[open]")
    expect(dialog.get_by_role("heading", name="ParetoExplorer")).to_be_in_viewport()
    dialog.locator('[data-manual^="analysis.md"]').first.click()
    expect(dialog.locator("h1")).to_have_text("Analysing results")
    dialog.get_by_label("Page").select_option(label="Fork parameters and rules")
    expect(dialog.locator("h1")).to_have_text("Fork parameters and rules")
    dialog.page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)


def test_names_in_a_file_stay_text(lab, notebook):
    rows = "".join(f"{m},64,64,{name},{gflops}\n" for m in (64, 128) for name, gflops in ((HOSTILE, 20), ("plain", 10)))
    file = {"name": "sweep.csv", "mimeType": "text/csv", "buffer": f"m,n,k,solution,gflops\n{rows}".encode()}
    bench = notebook.show(notebook.bench)
    bench.get_by_label("Upload a file").set_input_files(file)
    expect(bench.locator("[data-pane=card] .solution")).to_have_text(HOSTILE)
    open_tab(bench, "Best kernels")
    bench.locator("[data-grid]").hover(position={"x": 5, "y": 5})
    expect(bench.locator(".gemmlab-tip:visible")).to_contain_text(HOSTILE)
    expect(bench.locator("img[src=x], mjx-container")).to_have_count(0)


def test_every_page_fits_and_a_figure_leaves_the_dark_theme_on_white(lab, notebook):
    light = lab.evaluate("view => getComputedStyle(view).backgroundColor")
    notebook.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(lab).not_to_have_css("background-color", light)
    for name in lab.get_by_role("tab").all_inner_texts():
        open_tab(lab, name)
        assert lab.evaluate(OVERFLOWING) == [], name
    open_tab(lab, "Generations")
    with downloaded(lab, "Download the progress figure").open("rb") as file:
        picture = imread(file, "png")
    assert picture.shape[1] > 1000 and np.median(picture) == 1 and picture[..., :3].min() < 0.3
    assert downloaded(lab, "Download the generation as CSV").read_text().startswith("solution,origin,gflops")


def test_the_screen_has_three_columns_when_large_and_one_when_narrow(lab, notebook):
    for width, height, size, strips in (1920, 1080, "large", 4), (900, 800, "narrow", 2), (1280, 800, "normal", 2):
        notebook.page.set_viewport_size({"width": width, "height": height})
        expect(lab).to_have_attribute("data-size", size)
        expect(lab.get_by_role("tablist")).to_have_count(strips)
        expect(lab.locator(".listing")).to_be_visible()
        assert lab.evaluate(OVERFLOWING) == [], size


def test_a_saved_notebook_shows_each_widgets_last_state(lab, notebook):
    """It ends the kernel, so it comes last."""
    page, path = notebook.page, notebook.folder / "test.ipynb"
    before = notebook.lab.locator(".jp-RenderedImage img").get_attribute("src")
    notebook.python("study.step()")  # which ends the generation that was stopped
    generations = int(notebook.python("study.generations"))
    expect(lab.get_by_role("status")).to_contain_text(f" {generations} generations; ready")
    button(lab, "Step").click()
    expect(lab.get_by_role("status")).to_contain_text(f" {generations + 1} generations; ready")
    expect(page.locator(".jp-RenderedImage img:visible")).to_have_count(0)
    last = [ast.literal_eval(notebook.python(f"{name}._picture()['image/png']")) for name in ("lab", "bench")]
    assert last[0] not in before
    for output, picture in zip((notebook.lab, notebook.bench), last, strict=True):
        expect(output.locator(".jp-RenderedImage img")).to_have_attribute("src", f"data:image/png;base64,{picture}")
    button(lab, "Step").press("Control+s")
    deadline = time.monotonic() + 40
    while last[0] not in path.read_text() and time.monotonic() < deadline:
        page.wait_for_timeout(200)
    saved = nbformat.read(path, 4)

    html = HTMLExporter().from_notebook_node(saved)[0]
    assert all(picture in html for picture in last) and "model not found" not in html

    saved.cells[0].source += "# Another's edit, after which the notebook is not trusted."
    nbformat.write(saved, notebook.folder / "untrusted.ipynb")
    notebook.command("notebook:shutdown-kernel")
    notebook.command("application:close-all")
    for name, kernel in ("test.ipynb", False), ("test.ipynb", True), ("untrusted.ipynb", True):
        notebook.command("docmanager:open", path=name, kernelPreference={"shouldStart": kernel, "canStart": kernel})
        if kernel:
            page.wait_for_function(JUPYTER["IDLE"])
        pictures = page.locator(".jp-RenderedImage img:visible")
        expect(pictures).to_have_count(2)
        assert [image.get_attribute("src").split(",")[1].strip() for image in pictures.all()] == last
        if kernel and name == "test.ipynb":  # JupyterLab has given up on the widgets, out of sight
            expect(page.get_by_text("model not found")).to_have_count(2)
        assert not re.search("model not found|Loading widget", page.locator(".jp-Notebook").inner_text())
        notebook.command("application:close-all")
    notebook.errors.clear()  # JupyterLab logs that it has no such model


CONFIG = """
from pathlib import Path
import gemmlab as gl
from gemmlab.course import tensilelite
Path("tuning.yaml").write_text(tensilelite.CONFIG)
tensilelite.made_up_run(Path("tuning.yaml"), Path("output"))
gl.widgets.Lab("tuning.yaml")
"""
TOO_SLOW_ONCE = """{
    const timeout = AbortSignal.timeout;
    AbortSignal.timeout = (milliseconds) => {
        if (milliseconds !== 2000 || window.timedOut) return timeout.call(AbortSignal, milliseconds);
        const late = new AbortController();
        queueMicrotask(() => late.abort());
        window.timedOut = true;
        return late.signal;
    };
}"""


def test_a_config_is_edited_narrowed_and_written_with_the_mouse(notebook):
    """It leaves the shared notebook, so it comes last. The browser is too slow for anywidget as the bar loads."""
    notebook.page.add_init_script(TOO_SLOW_ONCE)
    lab = notebook.show(*notebook.run(CONFIG, name="config.ipynb"))
    button(lab, "GlobalSplitU 8").click()
    expect(lab.locator(".changes .added")).to_contain_text("GlobalSplitU: [1, 2, 4]")
    expect(lab.get_by_label("Block", exact=True)).to_contain_text("162 combinations")
    button(lab, "Narrow").click()
    lab.get_by_label("Path of the results").fill("output")
    button(lab, "Open").click()
    lab.get_by_label("Try DepthU 128").click()
    expect(lab.get_by_label("Try DepthU 128")).to_have_attribute("aria-pressed", "true")
    button(lab, "Write the next config").click()
    expect(lab).to_contain_text("Wrote tuning-next.yaml")
    assert "DepthU: [64, 128]  # deeper" in (notebook.folder / "tuning-next.yaml").read_text()
    assert lab.evaluate(OVERFLOWING) == []
