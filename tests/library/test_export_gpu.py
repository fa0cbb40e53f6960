import ctypes
import json
import re
import struct
from types import SimpleNamespace

import numpy as np
import pytest

import gemmlab as gl
from gemmlab.errors import FormatError, InputError
from gemmlab.targets.cdna import emulator
from gemmlab.targets.cuda import compile as compiler

FORMATS = {"pointer": "<Q", "f32": "<f", "u32": "<I"}
SMALL_TILE = {"MatrixInstruction": [16, 16, 16, 1, 1, 1, 1, 2, 1], "DepthU": 16}
AMD = {
    gl.Problem(50, 30, 70, dtype="f16", trans="TN", lda=72): SMALL_TILE | {"StreamK": 3, "StreamKGrid": 6},
    gl.Problem(20, 20, 40, batch=2, dtype="f16"): SMALL_TILE | {"StreamK": 3, "StreamKGrid": 6},
    gl.Problem(40, 20, 33, trans="NT"): {"DepthU": 8, "StreamK": 5, "StreamKHybridMode": 1, "StreamKGrid": 2},
    gl.Problem(30, 10, 64, dtype="f16", trans="TT", ldd=31): SMALL_TILE | {"GlobalSplitU": 2},
}
NVIDIA = {
    "sm_90a": {
        gl.Problem(1001, 520, 777, dtype="bf16"): {"StreamK": 3, "ClusterM": 2, "DependentLaunch": 1},
        gl.Problem(512, 256, 640, 2, "f16", "TN"): {"MacroTile0": 96, "StreamK": 4, "L2Promotion": 256},
        gl.Problem(256, 256, 4096, dtype="f16"): {"GlobalSplitU": 4, "FixUp": "cluster"},
    },
    "sm_80": {gl.Problem(300, 200, 1000, dtype="f16", trans="NT"): {"StreamK": 5, "StreamKHybridMode": 1}},
}


def launches(folder):
    listed = json.loads((folder / "export.json").read_text())["kernels"]
    return [((folder / each["launch"]).parent, json.loads((folder / each["launch"]).read_text())) for each in listed]


@pytest.fixture(scope="module")
def amd(tmp_path_factory):
    gl.Library(gl.target("gfx942"), AMD).export(folder := tmp_path_factory.mktemp("amd"), release="2026")
    return folder


@pytest.mark.parametrize("index", range(len(AMD)))
def test_an_amd_kernel_launches_from_the_files_alone(amd, index):
    folder, launch = launches(amd)[index]
    kind, random = np.dtype(launch["problem"]["dtype"].replace("f", "float")), np.random.default_rng(index)
    memory, block, views = emulator.Memory(), bytearray(launch["kernarg_bytes"]), {}
    for argument in launch["arguments"]:
        name = argument["name"]
        value = {"alpha": 1.5}.get(name, argument.get("value", 0))
        if argument.get("bytes"):
            buffer = np.full(argument["bytes"], 0 if argument["zeroed"] else 0xFF, np.uint8)
            if "shape" in argument:
                strides = [stride * kind.itemsize for stride in argument["strides"]]
                views[name] = np.ndarray(argument["shape"], kind, buffer, strides=strides)
            if name in ("a", "b"):
                views[name][...] = random.uniform(-1, 1, argument["shape"])
            value = memory.add(name, buffer, writable=name not in ("a", "b"))
        struct.pack_into(FORMATS[argument["type"]], block, argument["offset"], value)
    geometry = {"workgroups": launch["grid"][0], "workgroup_size": launch["workgroup_size"][0]}
    for _ in range(2):  # the flags are zeroed only once
        views["d"][...] = np.nan
        source = (folder / launch["source"]).read_text()
        emulator.run(source, launch["arch"], **geometry, arguments=bytes(block), memory=memory)
        expected = 1.5 * views["a"].astype(float) @ views["b"].astype(float)
        np.testing.assert_allclose(views["d"], expected, atol=0.02)
    code = (folder / launch["code_object"]).read_bytes()
    assert code.startswith(b"\x7fELF") and f"{launch['kernel']}.kd".encode() in code


def test_the_tensile_config_reads_back_as_the_winners(amd):
    target, found = gl.target("gfx942"), {}
    for search in gl.read_config(amd / "tensile.yaml").searches:
        assert search.space.size == 1
        found |= dict.fromkeys(search.problems, search.space.sample(1, seed=0)[0])
    assert found.keys() == AMD.keys()
    at_launch = ("StreamKGrid", "StreamKHybridMode")
    for problem, winner in AMD.items():
        assert len(found[problem]["MatrixInstruction"]) == 9 and not found[problem].keys() & set(at_launch)
        settings = {name: winner[name] for name in at_launch if name in winner}
        assert target.identity(problem, found[problem] | settings) == target.identity(problem, winner)
    assert "TENSILE_STREAMK_FIXED_GRID=2  TENSILE_STREAMK5_FORCE_MODE=1" in (amd / "tensile.yaml").read_text()


def test_refusals(amd):
    library = gl.Library(gl.target("gfx942"), AMD)
    with pytest.raises(InputError, match="CPU library"):
        library.export(amd / "new", prefix="mine")
    with pytest.raises(FormatError, match="exists already"):
        library.export(amd)


@pytest.fixture(scope="module", params=NVIDIA)
def nvidia(request, tmp_path_factory):
    library = gl.Library(gl.target(request.param), NVIDIA[request.param])
    library.export(folder := tmp_path_factory.mktemp("nvidia"))
    return list(zip(map(library.kernel, library.winners), launches(folder), strict=True))


def test_an_nvidia_description_fits_its_ptx(nvidia):
    for kernel, (folder, launch) in nvidia:
        ptx = (folder / launch["source"]).read_text()
        declared = re.findall(r"\.param (?:\.align (\d+) )?\.(\w+) arg_(\w+)(?:\[(\d+)\])?", ptx)
        assert declared == [
            (str(each["alignment"]), "b8", each["name"], str(each["size"]))
            if each["type"] == "tensor_map"
            else ("", each["type"].replace("pointer", "u64"), each["name"], "")
            for each in launch["arguments"]
        ]
        assert f".entry {launch['kernel']}(" in ptx and f".maxntid {launch['block'][0]}\n" in ptx
        assert (re.findall(r"\.reqnctapercluster (\d+)", ptx) or ["1"]) == [str(launch["cluster"][0])]
        assert launch["problem"]["lda"] % 8 == 0 and launch["problem"]["m"] == kernel.problem.m
        if compiler.find_tool("ptxas"):
            assert (folder / launch["cubin"]).read_bytes().startswith(b"\x7fELF")


def test_an_nvidia_description_is_what_the_launcher_tells_the_driver(nvidia, monkeypatch):
    cu = pytest.importorskip("cuda.bindings.driver")
    from gemmlab.targets.cuda import launch as launching

    addresses = {name: number << 32 for number, name in enumerate(("a", "b", "d", "workspace", "flags"), 1)}
    told, reserved, encoded = {}, {}, ctypes.create_string_buffer(128)

    def call(name, *arguments):
        told.setdefault(name, []).append(arguments)
        if name == "cuOccupancyMaxActiveClusters":
            return 66
        if name == "cuOccupancyMaxActiveBlocksPerMultiprocessor":
            return 2
        return SimpleNamespace(getPtr=lambda: ctypes.addressof(encoded))

    def reserve(name, size):
        reserved[name] = size
        return addresses[name]

    monkeypatch.setattr(launching, "api", lambda: cu)
    monkeypatch.setattr(launching, "call", call)
    monkeypatch.setattr(launching, "card", lambda ordinal: SimpleNamespace(multiprocessors=132))
    monkeypatch.setattr(launching, "scratch_for", lambda *where: SimpleNamespace(reserve=reserve))
    for kernel, (_, launch) in nvidia:
        told.clear()
        reserved.update(workspace=0, flags=0)
        launcher = launching.Launcher(None, kernel.plan, 0)
        launcher.launch(addresses["a"], addresses["b"], addresses["d"], 0, 1.0, 0.0, kernel.schedule.dynamic)
        ((config, _, table, _),) = told["cuLaunchKernelEx"]
        assert [config.gridDimX, config.blockDimX] == [launch["grid"][0], launch["block"][0]]
        assert config.sharedMemBytes == launch["shared_bytes"] == told["cuFuncSetAttribute"][0][2]
        assert config.numAttrs == launch["programmatic_stream_serialization"]
        assert reserved == {name: launch["buffers"][name]["bytes"] for name in reserved}
        maps = iter(told.get("cuTensorMapEncodeTiled", []))
        for place, each in zip((ctypes.c_void_p * 99).from_address(table), launch["arguments"], strict=False):
            if each["type"] == "tensor_map":
                given = [list(map(int, v)) if isinstance(v, list) else getattr(v, "name", v) for v in next(maps)]
                fields = each["encode"] | {"globalAddress": addresses[each["encode"]["globalAddress"]]}
                assert given == list(fields.values())
            elif each["type"] != "pointer" or launch["buffers"][each["buffer"]]["bytes"]:
                value = addresses[each["buffer"]] if each["type"] == "pointer" else each["value"]
                assert ctypes.string_at(place, each["size"]) == struct.pack(FORMATS[each["type"]], value)
        assert next(maps, None) is None


def test_a_second_export_names_what_the_first_left_and_follows_the_problems_beta(tmp_path):
    first, second = (gl.Problem(m, 32, 32, dtype="f16", beta=beta) for m, beta in ((32, 0), (64, 1)))
    gl.Library(gl.target("gfx90a"), {first: SMALL_TILE}).export(tmp_path)
    assert "DataInitTypeBeta: 0" in (tmp_path / "tensile.yaml").read_text()
    with pytest.warns(UserWarning, match=r"no part of this one: f16_NN_32x32x32/launch\.json\.$"):
        gl.Library(gl.target("gfx942"), {second: SMALL_TILE}).export(tmp_path, overwrite=True)
    assert "DataInitTypeBeta: 1" in (tmp_path / "tensile.yaml").read_text()
