"""Run notebooks and store their outputs, in a form that reads well with no kernel: `make notebooks`.

With no arguments it refreshes them all. Run it on a quiet machine, since readers will see its timings.
"""

import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

LIVE_WIDGET = "application/vnd.jupyter.widget-view+json"


def refresh(path: Path) -> None:
    notebook, began = nbformat.read(path, 4), time.perf_counter()
    folder = {"metadata": {"path": path.parent}}
    NotebookClient(notebook, record_timing=False, store_widget_state=False, resources=folder).execute()
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if lasts(output)]
            for output in cell.outputs:
                output.get("data", {}).pop(LIVE_WIDGET, None)
    nbformat.write(notebook, path)
    print(f"{path.name}: {time.perf_counter() - began:.0f} s, {path.stat().st_size / 1000:.0f} KB")


def lasts(output: nbformat.NotebookNode) -> bool:
    """Progress bars mean nothing afterwards. Our own widgets leave a picture."""
    data = output.get("data", {})
    return "\r" not in output.get("text", "") and (LIVE_WIDGET not in data or "image/png" in data)


if __name__ == "__main__":
    for notebook_path in map(Path, sys.argv[1:] or sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))):
        refresh(notebook_path)
