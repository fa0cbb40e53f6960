"""The widgets in a real JupyterLab. One notebook serves all the tests."""

import re
import runpy
from pathlib import Path

import pytest

expect = pytest.importorskip("playwright.sync_api").expect
JUPYTER = runpy.run_path(str(Path(__file__).with_name("jupyter.py")))
pytestmark = pytest.mark.skipif(not JUPYTER["CHROMIUM"], reason="needs Chromium on the PATH")

HOSTILE = "<img src=x onerror=console.error(1)>$x$"
LAB = """
import gemmlab as gl
lists = {"ThreadTile0": [1, 2, 3], "ThreadTile1": [1, 2, 3, 4], "Unroll": [1, 2, 4, 8], "DepthU": [8, 16, 32, 64]}
space = gl.SearchSpace(lists | {"MacroTile0": [16, 32, 48], "StreamK": [3], "StreamKGrid": [2]})
problems = [gl.Problem(96, 24, 64), gl.Problem(48, 48, 128)]
study = gl.Study(problems, target=gl.target("cpu", threads=1), space=space, backend="random", settings={"batch": 3})
study.step()
gl.widgets.Lab(study)
"""


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    expect.set_options(timeout=20_000)
    with JUPYTER["jupyterlab"](tmp_path_factory.mktemp("lab"), height=3600) as jupyter:
        jupyter.lab, jupyter.bench = jupyter.run(LAB, "gl.widgets.BenchExplorer()")
        jupyter.bench.get_by_label("Upload a file").wait_for()
        yield jupyter


@pytest.fixture
def lab(notebook):
    yield notebook.lab
    assert notebook.errors == []
    assert [url for url in notebook.requests if not url.startswith((notebook.base, "blob:", "data:"))] == []


def button(view, name):
    return view.get_by_role("button", name=name, exact=True)


def test_an_edit_changes_the_count(lab):
    expect(lab.locator(".count")).to_contain_text("576 combinations")
    button(lab, "Unroll 8").click()
    expect(lab.locator(".count")).to_contain_text("432 combinations")
    lab.get_by_label("Add to Unroll").fill("3, 5")
    lab.get_by_label("Add to Unroll").press("Enter")
    expect(lab.locator(".count")).to_contain_text("720 combinations")
    lab.get_by_text("YAML", exact=True).click()
    expect(lab.get_by_label("YAML")).to_have_value(re.compile(r"Unroll: \[1, 2, 3, 4, 5\]"))
    lab.get_by_label("YAML").fill("- DepthU: [8]\n- Unrol: [1]")
    lab.get_by_label("YAML").press("Shift+Enter")
    expect(lab.get_by_role("alert")).to_contain_text("line 2")


def test_step_twice_then_stop_a_run(lab):
    status = lab.get_by_role("status")
    for generations in 2, 3:
        button(lab, "Step").click()
        expect(status).to_contain_text(f"{generations} generations; ready")
    lab.get_by_label("Candidates to run").fill("500")
    button(lab, "Run").click()
    expect(status).to_contain_text(re.compile(r"\d\d candidates.*running"))
    button(lab, "Stop").click()
    expect(status).to_contain_text("stopped")
    expect(button(lab, "Step")).to_be_enabled()


def test_a_point_brings_its_assembly_and_two_kernels_differ(lab, notebook):
    def saved():
        with notebook.page.expect_download() as download:
            button(lab, "Download").click()
        return Path(download.value.path()).read_text()

    expect(lab.locator(".listing")).to_contain_text("Persistent loop")
    button(lab, "Pin as baseline").click()
    expect(button(lab, "Diff")).to_be_enabled()
    before = saved()
    lab.get_by_label("Against").select_option(label="rank")
    expect(lab.locator("[data-pane=detail]")).to_contain_text("rank")
    slowest = lab.locator("circle.dominated").first
    slowest.hover()
    expect(notebook.page.locator(".gemmlab-tip:visible")).to_contain_text("ThreadTile0")
    slowest.click()
    expect(button(lab, "Pin")).to_have_attribute("aria-pressed", "false")
    assert "Main loop" in before != saved()
    button(lab, "Diff").click()
    expect(lab.locator(".listing :is(.added, .removed)").first).to_be_visible()
    button(lab, "Diff").click()
    button(lab, "Next item").click()
    expect(lab.locator(".listing .current")).to_contain_text("static close")
    lab.locator(".listing .current .name").click()
    expect(lab).to_contain_text("uses of PersistentLoopStart: 2 lines")


def test_upload_a_csv(lab, notebook):
    rows = "".join(f"{m},64,64,{name},{gflops}\n" for m in (64, 128) for name, gflops in ((HOSTILE, 20), ("plain", 10)))
    file = {"name": "sweep.csv", "mimeType": "text/csv", "buffer": f"m,n,k,solution,gflops\n{rows}".encode()}
    notebook.bench.get_by_label("Upload a file").set_input_files(file)
    expect(notebook.bench).to_contain_text("4 rows, 2 problems, 2 solutions")
    expect(notebook.bench.locator(".solution")).to_have_text(HOSTILE)
    notebook.bench.locator("[data-grid]").hover(position={"x": 5, "y": 5})
    expect(notebook.page.locator(".gemmlab-tip:visible")).to_contain_text(HOSTILE)
    expect(notebook.bench.locator("img, mjx-container")).to_have_count(0)


def test_it_fits_the_page_and_follows_the_theme(lab, notebook):
    views = lab.locator(".gemmlab")
    assert views.evaluate_all("all => all.map(view => view.scrollWidth <= view.clientWidth)") == [True] * 5
    light = views.first.evaluate("view => getComputedStyle(view).backgroundColor")
    notebook.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(views.first).not_to_have_css("background-color", light)
