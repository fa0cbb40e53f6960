"""The emulator on clang's output, whose waits and wait states nobody here chose."""

import re
import struct
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from gemmlab.targets.cdna.emulator import Fault, Memory, run


@pytest.fixture(scope="module", params=["gfx90a", "gfx942", "gfx950"])
def arch(request):
    return request.param


@cache
def compiled(name, arch):
    pytest.importorskip("ziglang")
    command = [sys.executable, "-m", "ziglang", "clang", "-target", "amdgcn-amd-amdhsa", f"-mcpu={arch}"]
    command += ["-nogpulib", "-O2", "-S", str(Path(__file__).with_name(name)), "-o", "-"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def multiply(source, arch):
    chance, memory = np.random.default_rng(0), Memory()
    a, b = (chance.integers(-5, 6, shape).astype(np.float16) for shape in ((128, 48), (48, 16)))
    d = np.full((128, 16), np.nan, np.float32)
    arguments = struct.pack("<QQQi", memory.add("a", a), memory.add("b", b), memory.add("d", d), 48)
    run(source, arch, workgroups=2, workgroup_size=256, arguments=arguments, memory=memory)
    return d, a.astype(float) @ b.astype(float)


def test_it_computes_the_product(arch):
    np.testing.assert_array_equal(*multiply(compiled("product.c", arch), arch))


@pytest.mark.parametrize(
    ("opcode", "kinds"), [("s_barrier", {"race"}), ("s_waitcnt", {"waitcnt", "race"}), ("s_nop", {"wait states"})]
)
def test_what_clang_put_in_is_needed(arch, opcode, kinds):
    lines = compiled("product.c", arch).splitlines()
    places = [number for number, line in enumerate(lines) if line.split()[:1] == [opcode]]
    assert places
    for place in places:
        with pytest.raises(Fault) as caught:
            multiply("\n".join(lines[:place] + lines[place + 1 :]), arch)
        assert caught.value.kind in kinds


def relay(source, arch):
    memory, rows = Memory(), np.zeros((4, 64), np.uint32)
    rows[3] = np.random.default_rng(0).integers(0, 2**32, 64)
    arguments = struct.pack("<QQI", memory.add("rows", rows), memory.add("flags", np.zeros(4, np.uint32)), 12345)
    run(source, arch, workgroups=3, workgroup_size=64, arguments=arguments, memory=memory)
    return rows


def test_clang_s_release_and_acquire_are_accepted(arch):
    rows = relay(compiled("relay.c", arch), arch)
    np.testing.assert_array_equal(rows[:3], rows[1:] // 12345 + rows[1:] * np.uint32(2654435761))


def test_and_its_fences_are_needed(arch):
    fences = (
        {"buffer_wbinvl1_vol": "acquire"}
        if arch == "gfx90a"
        else {"buffer_wbl2 sc1": "release", "buffer_inv sc1": "acquire"}
    )
    for fence, kind in fences.items():
        with pytest.raises(Fault) as caught:
            relay(compiled("relay.c", arch).replace(fence, ""), arch)
        assert caught.value.kind == kind


@pytest.mark.parametrize(("arch", "flavour"), [("gfx942", ("e4m3fnuz", "e5m2fnuz")), ("gfx950", ("e4m3fn", "e5m2"))])
def test_fp8_and_the_exponential_need_exactly_clang_s_wait_states(arch, flavour):
    chance, memory, d = np.random.default_rng(0), Memory(), np.zeros((4, 16), np.float32)
    a, b = (chance.integers(-1, 2, (16, 128)).astype(getattr(ml_dtypes, f"float8_{name}")) for name in flavour)
    arguments = struct.pack("<QQQ", memory.add("a", a), memory.add("b", b), memory.add("d", d))
    launch = partial(run, arch=arch, workgroups=1, workgroup_size=64, arguments=arguments, memory=memory)
    launch(source := compiled("narrow.c", arch))
    np.testing.assert_allclose(d, np.exp2(a[::4].astype(float) @ b.T.astype(float)) + 1, rtol=1e-6)
    pauses = list(re.finditer(r"s_nop (\d+)", source))
    assert len(pauses) >= 2
    for pause in pauses:
        shorter = f"s_nop {int(pause[1]) - 1}" if pause[1] != "0" else ""
        with pytest.raises(Fault, match="wait states"):
            launch(source[: pause.start()] + shorter + source[pause.end() :])
