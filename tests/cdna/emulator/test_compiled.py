"""The emulator on clang's output, whose waits and wait states nobody here chose."""

import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gemmlab.targets.cdna.emulator import Fault, Memory, run


@pytest.fixture(scope="module", params=["gfx90a", "gfx942", "gfx950"])
def compiled(request):
    pytest.importorskip("ziglang")
    command = [sys.executable, "-m", "ziglang", "clang", "-target", "amdgcn-amd-amdhsa", f"-mcpu={request.param}"]
    command += ["-nogpulib", "-O2", "-S", str(Path(__file__).with_name("product.c")), "-o", "-"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout, request.param


def multiply(source, arch):
    chance, memory = np.random.default_rng(0), Memory()
    a, b = (chance.integers(-5, 6, shape).astype(np.float16) for shape in ((128, 48), (48, 16)))
    d = np.full((128, 16), np.nan, np.float32)
    arguments = struct.pack("<QQQi", memory.add("a", a), memory.add("b", b), memory.add("d", d), 48)
    run(source, arch, workgroups=2, workgroup_size=256, arguments=arguments, memory=memory)
    return d, a.astype(float) @ b.astype(float)


def test_it_computes_the_product(compiled):
    np.testing.assert_array_equal(*multiply(*compiled))


@pytest.mark.parametrize(
    ("opcode", "kinds"), [("s_barrier", {"race"}), ("s_waitcnt", {"waitcnt", "race"}), ("s_nop", {"wait states"})]
)
def test_what_clang_put_in_is_needed(compiled, opcode, kinds):
    source, arch = compiled
    lines = source.splitlines()
    places = [number for number, line in enumerate(lines) if line.split()[:1] == [opcode]]
    assert places
    for place in places:
        with pytest.raises(Fault) as caught:
            multiply("\n".join(lines[:place] + lines[place + 1 :]), arch)
        assert caught.value.kind in kinds
