"""Takes the manual's pictures of the Lab in a real JupyterLab. All that they show is measured.

python docs/screenshots.py
"""

import runpy
import tempfile
from io import BytesIO
from pathlib import Path
from typing import Any

from PIL import Image

DOCS = Path(__file__).parent
JUPYTER = runpy.run_path(str(DOCS.parent / "tests" / "widgets" / "jupyter.py"))
TRIES = 12
LAB = """
import warnings
import gemmlab as gl

warnings.simplefilter("ignore")
study = gl.Study([gl.Problem(192, 192, 192)], target=gl.target("cpu", threads=1))
slow = {"ThreadTile0": 1, "ThreadTile1": 2, "DepthU": 192, "Unroll": 1, "MacroTile1": 12}
fast = {"ThreadTile0": 2, "ThreadTile1": 6, "DepthU": 192, "Unroll": 4, "MacroTile1": 0}
for candidate in slow, fast:
    study.measure(candidate)
lab = gl.widgets.Lab(study)
lab.selection.select(slow)
lab
"""
SEARCH = """
import warnings
import gemmlab as gl

warnings.simplefilter("ignore")
problems = [gl.Problem(384, 384, 384), gl.Problem(2048, 16, 1024), gl.Problem(150, 100, 3000)]
lab = gl.widgets.Lab(gl.Study(problems, target=gl.target("cpu", threads=1), path="run.gemmlab"))
lab.stepper.run(60)
lab.pareto.set_cost("code_bytes")
lab
"""


def explain(jupyter: Any, *, baseline: bool) -> None:
    for _ in range(TRIES):
        if jupyter.python(f"lab.assembly.explain(baseline={baseline}).unsure") == "None":
            return
    raise SystemExit("The machine is too busy for an explanation to be sure.")


def save(jupyter: Any, lab: Any, name: str, *themes: str) -> None:
    """`name` has {} where the theme goes."""
    for close in lab.get_by_label("Dismiss").all():
        close.click()
    for theme in themes:
        jupyter.command("apputils:change-theme", theme=f"JupyterLab {theme.title()}")
        jupyter.page.wait_for_selector(f'body[data-jp-theme-name="JupyterLab {theme.title()}"]', state="attached")
        jupyter.page.wait_for_selector("#jupyterlab-splash", state="detached")
        jupyter.page.mouse.move(0, 0)
        jupyter.page.wait_for_timeout(1500)
        picture = Image.open(BytesIO(lab.screenshot())).convert("RGB")
        small = picture.quantize(256, Image.Quantize.FASTOCTREE)
        small.save(DOCS / "images" / f"{name.format(theme)}.png", optimize=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, JUPYTER["jupyterlab"](Path(folder), scale=1.5) as jupyter:
        jupyter.page.set_default_timeout(240_000)
        save(jupyter, jupyter.show(*jupyter.run(SEARCH, name="search.ipynb")), "lab", "light")

        lab = jupyter.show(*jupyter.run(LAB))
        JUPYTER["open_tab"](lab, "Why")
        explain(jupyter, baseline=False)
        lab.locator(".waterfall > button.limit").click()
        save(jupyter, lab, "why-{}", "light", "dark")

        jupyter.python("lab.selection.pin(), lab.selection.select(fast)")
        explain(jupyter, baseline=True)
        lab.locator(".waterfall.steps > button").first.click()
        save(jupyter, lab, "steps-{}", "dark", "light")

        lab.get_by_role("button", name="Unpin").click()
        JUPYTER["open_tab"](lab, "Fronts")
        lab.get_by_role("button", name="Edit", exact=True).click()
        text = lab.get_by_label("The listing's text")
        text.wait_for()
        head, loop, rest = text.input_value().partition("---- Main loop")
        text.fill(head + loop + rest.replace("fmadd", "fmad", 1).replace("fmla", "fma", 1))
        lab.get_by_role("button", name="Run edit").click()
        lab.locator(".verdict.bad").wait_for()
        save(jupyter, lab, "edit-{}", "light")


if __name__ == "__main__":
    main()
