"""What holds for every notebook as it is committed. nbval runs them."""

import re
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
    assert "widgets" not in notebook.metadata and "widget-view" not in path.read_text()
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", "\n".join(cell.source for cell in notebook.cells)):
        # `gemmlab lab` serves a copy of this folder alone.
        assert path.parent / link in NOTEBOOKS, link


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
    assert check(lambda x: None).outcome == "not attempted"
    assert "For 3, your function raised ZeroDivisionError" in check(lambda x: x / 0).message
    wrong = check(lambda x: "<b>")
    assert not wrong and "it gave &lt;b&gt;" in wrong._repr_html_()
