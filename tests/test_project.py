"""What holds for the package as a whole."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "gemmlab"
# What each package may import, besides the modules at the top and `gemm`. It names only packages above it.
IMPORTS = {
    "gemm": (),
    "search": (),
    "kernels": (),
    "formats": ("search", "kernels"),
    "samples": ("formats",),
    "analysis": ("search", "formats"),
    "targets": ("search", "kernels", "formats"),
    "library": ("search", "kernels", "formats", "analysis", "targets"),
    "study": ("search", "formats", "analysis", "targets", "library"),
    "inspection": ("search", "kernels", "formats", "analysis", "targets", "study"),
    "torch": ("targets", "library"),
    "widgets": ("search", "kernels", "formats", "samples", "analysis", "targets", "study", "inspection"),
    "cli": ("search", "kernels", "formats", "samples", "analysis", "targets", "library", "study", "inspection"),
    "course": ("search", "kernels", "formats", "samples", "analysis", "targets", "library", "study", "inspection"),
}
FAMILIES = re.compile(r"gemmlab\.(kernels|targets)\.(cpu|ptx|cuda|cdna)\b")
JUPYTER = {"ipywidgets", "anywidget", "IPython", "ipykernel", "jupyterlab"}


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


@pytest.fixture(scope="module")
def imports():
    """The modules that each module imports, also inside functions and for annotations only."""
    paths, found = {module_of(path): path for path in PACKAGE.rglob("*.py")}, {}
    for module, path in paths.items():
        found[module] = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                found[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                named = (f"{node.module}.{alias.name}" for alias in node.names)
                found[module] |= {name if name in paths else node.module for name in named}
    return found


def crossings(imports):
    """Each import of one of our modules, as the two names and their top-level parts."""
    for module, names in imports.items():
        for name in names:
            if name.split(".")[0] == "gemmlab" and module not in ("gemmlab", "gemmlab.__main__"):
                yield module, name, module.split(".")[1], [*name.split("."), "__init__"][1]


def test_imports_point_one_way(imports):
    assert {"host", *IMPORTS} == {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    top = {"host", *(path.stem for path in PACKAGE.glob("*.py"))} - {"__init__", "__main__"}
    upward = [
        (module, name)
        for module, name, part, other in crossings(imports)
        if other not in (*top, part) and (part in top or other not in ("gemm", *IMPORTS[part]))
    ]
    assert upward == []


def test_no_imports_form_a_circle(imports):
    assert len(list(TopologicalSorter(imports).static_order())) >= len(imports)


def test_a_family_of_targets_is_known_only_behind_the_targets_interface(imports):
    inside = ("kernels", "targets", "course")
    assert [(m, name) for m, name, part, _ in crossings(imports) if FAMILIES.match(name) and part not in inside] == []


def test_only_the_widgets_import_jupyter(imports):
    users = {module.split(".")[1] for module, names in imports.items() if {n.split(".")[0] for n in names} & JUPYTER}
    assert users == {"widgets"}


def test_only_its_own_package_imports_pytorch(imports):
    users = {module for module, names in imports.items() if "torch" in {n.split(".")[0] for n in names}}
    others = {module for module in users if not module.startswith("gemmlab.torch.")}
    assert others == {"gemmlab.targets.cuda.harness"}  # to time cuBLAS, where PyTorch happens to be installed


def test_the_core_runs_without_loading_jupyter_matplotlib_or_ml_dtypes():
    script = f"""
import sys
sys.modules.update(dict.fromkeys({[*JUPYTER, "matplotlib", "ml_dtypes", "torch"]}))
import gemmlab as gl
for name in set(gl.__all__) - {{"widgets"}}:
    getattr(gl, name)
assert len(gl.tune([gl.Problem(8, 8, 8)], budget=2).pareto())
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    if "\nimport torch" in text:
        pytest.importorskip("torch")
    script = "import matplotlib; matplotlib.use('Agg')\n" + "\n".join(re.findall(r"(?s)```python\n(.*?)```", text))
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8")  # as in a terminal or a notebook
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")


def test_the_page_of_parameters_is_what_the_declarations_say():
    written = subprocess.run([sys.executable, ROOT / "docs/parameters.py"], capture_output=True, check=True)
    assert written.stdout == (ROOT / "docs/parameters.md").read_bytes()
