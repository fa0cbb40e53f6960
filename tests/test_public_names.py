"""public_names.txt lists what every later release must keep. Add a line for each new name, and never remove one."""

import inspect
from functools import reduce
from importlib.util import find_spec
from pathlib import Path

import pytest

import gemmlab as gl

PINNED = [line for line in Path(__file__).with_name("public_names.txt").read_text("utf-8").splitlines() if line]
PACKAGES = ("analysis", "formats", "samples", "search", "torch", "widgets")


def roots():
    """What a line begins with: the package, or an object of a kind that users are handed."""
    found = {"gl": gl, "problem": gl.Problem(64, 64, 64, dtype="f16"), "device": gl.Device.named("MI300X")}
    for name, architecture, dtype in ("cpu", "avx2", "f32"), ("nvidia", "sm_90a", "f16"), ("amd", "gfx942", "f16"):
        found[name] = gl.target(architecture)
        found[f"{name}_kernel"] = found[name].kernel(gl.Problem(256, 256, 256, dtype=dtype), {})
    study = gl.Study(found["problem"], target=found["amd"], space=gl.SearchSpace({"DepthU": [32]}), backend="random")
    study.step()
    workload, lab = gl.Workload("pinned", study.problems), gl.widgets.Lab(study)
    return found | {
        "study": study,
        "space": study.space,
        "census": study.space.census(),
        "generation": study.generation(),
        "proposal": study.generation().proposals[0],
        "outcome": gl.search.Outcome({}, ()),
        "context": gl.search.Context(study.space),
        "library": study.library(),
        "replay": gl.ReplayTarget(study.results),
        "workload": workload,
        "run": gl.Run(workload, found["device"]),
        "lab": lab,
    }


def spelled(name, objects):
    """A name as the file has it: with its parameters, if it is a function or a class. No property is evaluated."""
    root, *path, last = name.split(".")
    owner = reduce(getattr, path, objects[root])
    member = getattr(owner, last) if inspect.ismodule(owner) else inspect.getattr_static(owner, last)
    member = getattr(owner, last) if inspect.isfunction(member) or isinstance(member, classmethod) else member
    is_call = inspect.isfunction(member) or inspect.ismethod(member) or inspect.isclass(member)
    if not is_call or (inspect.isclass(member) and issubclass(member, Exception)):
        return name
    bare = [p.replace(default=p.empty, annotation=p.empty) for p in inspect.signature(member).parameters.values()]
    return f"{name}{inspect.Signature([p for p in bare if p.name != 'self'])}"


def test_every_pinned_name_is_there_with_its_parameters():
    objects = roots()
    latest = {line.partition("(")[0]: line for line in PINNED}
    if not find_spec("torch"):  # it is an extra
        latest = {name: line for name, line in latest.items() if not name.startswith("gl.torch.")}
    assert {name: spelled(name, objects) for name in latest} == latest


def test_a_later_line_for_a_name_only_adds_keyword_arguments():
    earlier = {}
    for line in PINNED:
        name = line.partition("(")[0]
        if name in earlier:
            start = earlier[name].removesuffix(")")
            assert line.startswith(f"{start}, " if "*" in start else f"{start}, *, "), line
        earlier[name] = line


@pytest.mark.parametrize("package", ["", *PACKAGES])
def test_every_exported_name_is_pinned(package):
    if package == "torch":
        pytest.importorskip("torch")
    module, prefix = (getattr(gl, package), f"gl.{package}.") if package else (gl, "gl.")
    assert {prefix + name for name in module.__all__} <= {line.partition("(")[0] for line in PINNED}


def test_no_other_module_exports_names():
    root = Path(gl.__file__).parent
    exporting = {
        path.relative_to(root).as_posix() for path in root.rglob("*.py") if "__all__" in path.read_text("utf-8")
    }
    assert exporting == {
        "__init__.py",
        *(f"{package}/__init__.py" for package in (*PACKAGES, "host")),
    }  # host gathers its parts
