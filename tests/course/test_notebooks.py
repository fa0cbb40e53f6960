"""What holds for every notebook as it is committed. nbval runs them."""

import re
import runpy
from pathlib import Path

import nbformat
import pytest

from gemmlab.course.checking import Counterexample, attempt, checker

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
every_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def tagged(cell, tag):
    return tag in cell.metadata.get("tags", ())


@every_notebook
def test_it_reads_well_with_no_kernel(path):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    outputs = [output for cell in code for output in cell.outputs]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1)), "run `make notebooks`"
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any(output.output_type == "error" for output in outputs)
    assert path.stat().st_size < 500_000
    assert "widgets" not in notebook.metadata and "widget-view" not in path.read_text("utf-8")


def test_text_that_follows_a_progress_bar_is_stored():
    refresh = runpy.run_path(str(NOTEBOOKS[0].parents[1] / "docs" / "refresh_notebooks.py"))
    bar = "\r  0% | |\r 50% |#|\r       \r"
    assert refresh["without_bars"](f"before\n{bar}after\n") == "before\nafter\n"
    assert not any(refresh["without_bars"](bar[:end]) for end in range(len(bar) + 1))  # it arrives in pieces


def prose(path):
    if path.suffix == ".md":
        return path.read_text("utf-8")
    return "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")


@every_notebook
def test_its_links_lead_to_a_lesson_or_to_the_manual(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", prose(path)):
        # `gemmlab lab` serves these two folders alone.
        assert re.fullmatch(r"|[\w-]+\.ipynb|\.\./docs/[\w-]+\.md", file), file
        headings = re.findall(r"(?m)^#+ (.*)", prose(path.parent / file if file else path))
        anchors = [heading.replace("`", "").replace(" ", "-") for heading in headings]  # as JupyterLab forms them
        assert not anchor or anchor in anchors, f"{file}#{anchor}"


@every_notebook
def test_no_answer_is_in_sight_before_its_prediction(path):
    cells = nbformat.read(path, 4).cells
    asked = [index for index, cell in enumerate(cells) if "**Predict.**" in cell.source]
    explained = [index for index, cell in enumerate(cells) if re.search(r"\*\*Explain\.|<b>Explain", cell.source)]
    assert asked and len(asked) == len(explained)
    for first, last, following in zip(asked, explained, [*asked[1:], len(cells)], strict=True):
        assert first < last < following
        assert re.fullmatch(r"(?s)<details><summary><b>Explain</b></summary>\n\n.*\n\n</details>", cells[last].source)
        answers = [cell for cell in cells[first:last] if cell.get("outputs")]
        assert answers, cells[first].source
        for cell in answers:
            assert cell.metadata.get("collapsed") and cell.metadata.jupyter.outputs_hidden, "run `make notebooks`"
            # JupyterLab shows the first line of a collapsed output.
            assert cell.outputs[0].data["text/plain"].startswith("Predict first.")


@every_notebook
def test_each_exercise_is_left_open_and_has_a_folded_hint_and_solution(path):
    cells = nbformat.read(path, 4).cells
    exercises = [index for index, cell in enumerate(cells) if tagged(cell, "exercise")]
    assert exercises
    for index in exercises:
        assert "Not attempted" in str(cells[index].outputs)
        assert tagged(cells[index + 1], "solution")
        assert re.search(r"(?s)<summary>Hint</summary>.*<summary>Solution</summary>", cells[index + 1].source)


def test_a_verdict_tells_an_error_from_a_wrong_answer_and_shows_both_as_text():
    @checker
    def check(double):
        if (got := attempt(double, 3, case="3")) != 6:
            raise Counterexample(f"For 3, it gave {got}.")
        return "It doubles."

    assert check(lambda x: 2 * x)
    assert "For 3, your function raised ZeroDivisionError" in check(lambda x: x / 0).message
    wrong = check(lambda x: "<b>")
    assert not wrong and "it gave &lt;b&gt;" in wrong._repr_html_()


@pytest.mark.parametrize("body", ["...", "\n    ...", "pass", '\n    """Twice x."""', "return ..."])
def test_an_untouched_function_is_not_attempted(body):
    assert verdict_on(body).outcome == "not attempted"


@pytest.mark.parametrize("body", ["2 * x", "y = 2 * x", "\n    if x > 5:\n        return 2 * x"])
def test_a_missing_return_is_named_with_the_input(body):
    assert repr(verdict_on(body)) == "Failed. For x = 3, your function returned None. Is a `return` missing?"


def verdict_on(body):
    exec(f"def double(x): {body}", names := {})
    return checker(attempt)(names["double"], 3, case="x = 3")
