"""What holds for the package as a whole."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# A module may import from its own layer and from those before it.
LAYERS = (
    ("aliases", "errors", "caching", "checks", "machine"),
    ("problem", "device", "workload", "table"),
    ("search", "kernels"),
    ("formats",),
    ("targets", "analysis", "samples"),
    ("library", "libraries", "export", "store", "studies", "study"),
    ("runs", "run_worker", "inspection"),
    ("widgets", "course", "commands", "cli", "__main__", "__init__"),
)
NEVER = {"search": {"problem", "kernels", "device", "workload"}, "kernels": {"search"}, "analysis": {"targets"}}
JUPYTER = {"ipywidgets", "anywidget", "IPython", "ipykernel", "jupyterlab"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    layer = {part: height for height, parts in enumerate(LAYERS) for part in parts}
    for path in (ROOT / "gemmlab").rglob("*.py"):
        part = path.relative_to(ROOT / "gemmlab").parts[0].removesuffix(".py")
        for name in imports(path):
            package, other, *_ = [*name.split("."), ""]
            assert package not in JUPYTER or part == "widgets", (path, name)
            if package == "gemmlab" and other != "__version__":
                assert layer[other] <= layer[part] and other not in NEVER.get(part, ()), (path, name)


def test_the_core_runs_without_jupyter_or_matplotlib():
    script = f"""
import sys
sys.modules.update(dict.fromkeys({[*JUPYTER, "matplotlib"]}))
import gemmlab as gl
for name in set(gl.__all__) - {{"widgets"}}:
    getattr(gl, name)
assert len(gl.tune([gl.Problem(8, 8, 8)], budget=2).pareto())
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page, tmp_path):
    text = page.read_text()
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    script = "import matplotlib; matplotlib.use('Agg')\n" + "\n".join(re.findall(r"(?s)```python\n(.*?)```", text))
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_the_page_of_parameters_is_what_the_declarations_say():
    written = subprocess.run([sys.executable, ROOT / "docs/parameters.py"], capture_output=True, text=True, check=True)
    assert written.stdout == (ROOT / "docs/parameters.md").read_text()
