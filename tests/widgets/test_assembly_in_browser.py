"""The inspector's listing, which the browser draws, and its place in the Lab at 1280×800."""

import runpy
from pathlib import Path

import pytest

expect = pytest.importorskip("playwright.sync_api").expect
JUPYTER = runpy.run_path(str(Path(__file__).with_name("jupyter.py")))
pytestmark = pytest.mark.skipif(not JUPYTER["CHROMIUM"], reason="needs Chromium on the PATH")

LAB = """
import gemmlab as gl
lab = gl.widgets.Lab(gl.Study([gl.Problem(128, 128, 256, dtype="f16")], target="gfx942"))
lab.selection.select({"StreamK": 3})
lab
"""


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    expect.set_options(timeout=30_000)
    with JUPYTER["jupyterlab"](tmp_path_factory.mktemp("assembly")) as jupyter:
        jupyter.lab = jupyter.show(*jupyter.run(LAB))
        yield jupyter
        assert jupyter.errors == []


@pytest.mark.parametrize("tab", ["Main loop", "Timeline"])
def test_the_main_loop_is_in_sight_beside_each_tab_and_nothing_scrolls(notebook, tab):
    lab = notebook.lab
    lab.get_by_role("tab", name=tab, exact=True).click()
    expect(lab.get_by_role("tabpanel", name=tab).get_by_role("button", name="as CSV")).to_be_in_viewport()
    expect(lab.locator(".listing .section", has_text="Main loop").first).to_be_in_viewport()
    for name in tab, "Assembly":
        overflow = "page => Math.max(page.scrollHeight - page.clientHeight, page.scrollWidth - page.clientWidth)"
        assert lab.get_by_role("tabpanel", name=name).evaluate(overflow) <= 1


def test_a_click_on_a_register_marks_its_ranges_and_no_neighbour(notebook):
    lab = notebook.lab
    lab.get_by_label("Search the listing").fill("a[7]")
    lab.get_by_label("Search the listing").press("Enter")
    register = lab.locator(".listing .marked .name").get_by_text("a[7]", exact=True).first
    register.click()
    expect(lab.locator(".page.code .status")).to_contain_text("Uses of a[7]")
    expect(lab.locator(".listing .row", has_text="a[6]").first).not_to_have_class("row instruction marked")
    lab.get_by_label("Previous match").click()
    expect(lab.locator(".listing .marked", has_text="a[4:7]").first).to_be_visible()


def test_the_timeline_downloads_as_a_figure(notebook):
    notebook.lab.get_by_role("tab", name="Timeline").click()
    with notebook.page.expect_download() as download:
        notebook.lab.get_by_label("Download the timeline figure").click()
    assert download.value.path().read_bytes().startswith(b"\x89PNG")


def test_an_error_in_the_editor_is_on_its_line_and_undo_takes_it_away(notebook):
    lab, keyboard = notebook.lab, notebook.page.keyboard
    lab.get_by_role("button", name="Edit", exact=True).click()
    text = lab.get_by_label("The listing's text")
    expect(text).to_be_focused()
    unedited = text.input_value()
    keyboard.type("s_mystery 1\n")
    keyboard.press("Control+Enter")
    expect(lab.locator(".editor .errors span")).to_be_in_viewport()
    line = text.input_value().split("\n").index("s_mystery 1") + 1
    expect(lab.locator(".verdict")).to_contain_text(f"Line {line}: ")
    keyboard.type("x")
    keyboard.press("Control+z")
    assert "s_mystery 1" in text.input_value().split("\n")
    lab.get_by_role("button", name="Undo").click()
    expect(text).to_have_value(unedited)
    lab.get_by_role("button", name="Close").click()
    expect(lab.locator(".listing")).to_be_visible()


def test_a_loss_marks_lines_that_have_their_share_in_the_margin(notebook):
    lab = notebook.lab
    lab.get_by_role("tab", name="Why").click()
    lab.get_by_role("button", name="Explain").click()
    lab.locator(".parts").get_by_role("button", name="launch").click()
    expect(lab.locator(".listing .section.marked .share").first).to_contain_text("%")
