"""A program that launches from a released launch.json finds every key, and the same arguments, in today's."""

import json
from pathlib import Path

import pytest

import gemmlab as gl
from gemmlab.targets.cuda import kernel as cuda_kernel

FOLDER = Path(__file__).with_name("712ef6d")
HOPPER = {"MacroTile0": 64, "MacroTile1": 160, "SourceSwap": 0, "Consumers": 1, "DepthU": 128, "ClusterM": 2}
HOPPER |= {"DependentLaunch": 2, "EarlyPrefetch": 2, "StreamK": 3}


def leaves(tree, path=()):
    if not isinstance(tree, dict | list):
        return {path: tree}
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {found: leaf for key, branch in branches for found, leaf in leaves(branch, (*path, key)).items()}


@pytest.mark.parametrize("vendor", ["amd", "nvidia"])
def test_every_released_key_is_still_written(vendor, monkeypatch):
    monkeypatch.setattr(cuda_kernel, "compile_ptx", lambda *arguments: None)
    released = json.loads((FOLDER / f"{vendor}-launch.json").read_text("utf-8"))
    options = {"multiprocessors": 132, "shared_bytes": 227 << 10} if vendor == "nvidia" else {}
    target = gl.target(released["arch"], **options)
    candidate = HOPPER if vendor == "nvidia" else target.candidate(released["solution"])
    kernel = target.kernel(gl.Problem(**released["problem"]), candidate)
    old, new = leaves(released), leaves(json.loads(kernel.files()["launch.json"]))
    assert old.keys() <= new.keys()
    free = "meaning", "cubin", "cubin_arch"  # prose, and what depends on an installed compiler
    assert {
        path: (value, new[path]) for path, value in old.items() if new[path] != value and path[-1] not in free
    } == {}
