"""Run notebooks and store their outputs, in a form that reads well with no kernel: `make notebooks`.

Name the notebooks to refresh, or none for all. Run it on a quiet machine, since readers will see its timings.
"""

import base64
import io
import re
import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

LIVE_WIDGET = "application/vnd.jupyter.widget-view+json"
PREDICT, EXPLAIN = "**Predict.**", "<details><summary><b>Explain</b>"
COVER = "Predict first. Then run the cell, or open this output, which was stored on another computer."


def refresh(path: Path) -> None:
    notebook, began = nbformat.read(path, 4), time.perf_counter()
    folder = {"metadata": {"path": path.parent}}
    NotebookClient(notebook, record_timing=False, store_widget_state=False, resources=folder).execute()
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            for output in cell.outputs:
                if "text" in output:
                    output.text = without_bars(output.text)
            cell.outputs = [output for output in cell.outputs if lasts(output)]
            for output in cell.outputs:
                if output.get("name") == "stderr":  # a warning begins with the path of a temporary file
                    output.text = re.sub(r"(?m)^\S+\.py:\d+: ", "", output.text)
                data = output.get("data", {})
                data.pop(LIVE_WIDGET, None)
                if "image/png" in data:
                    data["image/png"] = smaller(data["image/png"])
    fold(notebook)
    nbformat.write(notebook, path)
    print(f"{path.name}: {time.perf_counter() - began:.0f} s, {path.stat().st_size / 1000:.0f} KB")
    if re.search("machine (is|was) busy", str([cell.get("outputs") for cell in notebook.cells])):
        print("  Its outputs say that the machine was busy. Refresh it again when it is quiet.")


def fold(notebook: nbformat.NotebookNode) -> None:
    """Collapse the outputs between each prediction and its explanation. Jupyter opens one when its cell is run.

    A collapsed output still shows its first line, so that line is one that gives nothing away.
    """
    cover, predicting = nbformat.v4.new_output("display_data", {"text/plain": COVER}), False
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            predicting = PREDICT in cell.source or (predicting and not cell.source.startswith(EXPLAIN))
            continue
        cell.metadata = {"tags": cell.metadata.tags} if "tags" in cell.metadata else {}
        cell.outputs = [output for output in cell.outputs if output != cover]
        if predicting and cell.outputs:
            cell.metadata.update(collapsed=True, jupyter={"outputs_hidden": True})
            cell.outputs.insert(0, cover)


def smaller(png: str) -> str:
    """With a palette of 256 colours, a figure takes a third of the room."""
    picture, saved = Image.open(io.BytesIO(base64.b64decode(png))), io.BytesIO()
    picture.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(saved, "png", optimize=True)
    return base64.b64encode(saved.getvalue()).decode()


def without_bars(text: str) -> str:
    """A progress bar is written over, and what is printed next may be in the same output."""
    return re.sub(r"(?m)^.*\r(?!\n)(.*\Z)?", "", text)


def lasts(output: nbformat.NotebookNode) -> bool:
    """A widget means nothing afterwards, unless it leaves a picture as ours do."""
    data = output.get("data", {})
    return output.get("text") != "" and (LIVE_WIDGET not in data or "image/png" in data)


if __name__ == "__main__":
    for notebook_path in map(Path, sys.argv[1:] or sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))):
        refresh(notebook_path)
