"""Kernels for macOS are built and taken apart here. None is run."""

import ctypes
import hashlib
import struct
import sys

import numpy as np
import pytest

import gemmlab as gl
from gemmlab import host
from gemmlab.errors import UnsupportedError
from gemmlab.kernels.cpu.plan import LINUX
from gemmlab.kernels.cpu.runtime import write_runtime
from gemmlab.targets.cpu.assemble import assemble, host_system
from gemmlab.targets.toolchain import find_zig

SYMBOLS, LOAD_DYLIB, SEGMENT, SIGNATURE = 0x2, 0xC, 0x19, 0x1D
CPU_TYPES = {"neon": 0x100000C, "avx2": 0x1000007, "avx512": 0x1000007}
PROBLEM, CANDIDATE = gl.Problem(99, 43, 515, trans="TN"), {"MacroTile0": 32, "DepthU": 32, "StreamK": 5, "PackB": 1}
RUNTIME = {
    f"_gemmlab_{name}" for name in ("work", "serve", "share", "run", "run_arrays", "member", "run_on_team", "clock")
}
LINKERS_OWN = {"___dso_handle", "__mh_dylib_header"}

pytestmark = pytest.mark.skipif(not find_zig(), reason="needs ziglang")


def commands(dylib):
    found, start = {}, 32
    for _ in range(struct.unpack_from("<I", dylib, 16)[0]):
        kind, length = struct.unpack_from("<II", dylib, start)
        found.setdefault(kind, dylib[start : start + length])
        start += length
    return found


def exports(dylib):
    table, count, names = struct.unpack_from("<8x3I", commands(dylib)[SYMBOLS])
    symbols = struct.iter_unpack("<IB11x", dylib[table : table + 16 * count])
    return {dylib[names + name :].split(b"\0")[0].decode() for name, kind in symbols if kind == 0xF}


def code(dylib):
    size, start = struct.unpack_from("<QI", commands(dylib)[SEGMENT], 72 + 40)
    return dylib[start : start + size]


@pytest.mark.parametrize("name", CPU_TYPES)
@pytest.mark.not_under_wine("zig cannot lock its cache")
def test_kernel_and_runtime_link_into_dylibs_with_the_code_that_linux_runs(name):
    mac, linux = (gl.target(name, threads=4, system=system) for system in ("macos", "linux"))
    assert (mac.triple, linux.triple) == (f"{mac.isa.machine}-macos", f"{mac.isa.machine}-linux-gnu")
    assert gl.target(**mac.recipe()).triple == mac.triple
    kernels = [target.kernel(PROBLEM, CANDIDATE) for target in (mac, linux)]
    runtimes = [assemble(write_runtime(target.isa).text(), triple=target.triple) for target in (mac, linux)]
    for (dylib, elf), names in ([kernel.binary for kernel in kernels], {"_gemm"}), (runtimes, RUNTIME):
        assert struct.unpack_from("<4xI4xI", dylib) == (CPU_TYPES[name], 6)  # a dylib
        assert exports(dylib) - LINKERS_OWN == names and b"/libSystem." in commands(dylib)[LOAD_DYLIB]
        assert len(code(dylib)) > 1000 and code(dylib) in elf
    assert kernels[0].resources == kernels[1].resources
    labels = {line.op for line in kernels[0].listing.lines() if line.kind == "label"}
    assert {label for label in labels if not label.startswith("L")} == {"_gemm"}


@pytest.mark.not_under_wine("zig cannot lock its cache")
def test_an_arm_dylib_has_the_ad_hoc_signature_that_apple_silicon_demands():
    dylib = gl.target("neon", system="macos").kernel(PROBLEM, CANDIDATE).binary
    (signature,) = struct.unpack_from("<8xI", commands(dylib)[SIGNATURE])
    directory = signature + struct.unpack_from(">16xI", dylib, signature)[0]
    flags, hashes, signed, page_bits = struct.unpack_from(">12xII12xI3xB", dylib, directory)
    pages = (dylib[:signed][start : start + (1 << page_bits)] for start in range(0, signed, 1 << page_bits))
    assert flags & 0x2 and signed == signature
    assert dylib[directory + hashes :].startswith(b"".join(hashlib.sha256(page).digest() for page in pages))


def test_kernels_for_another_system_are_not_run():
    kernel = gl.target("cpu", system="linux" if sys.platform == "darwin" else "macos").kernel(gl.Problem(8, 8, 8), {})
    with pytest.raises(UnsupportedError, match="can be read but not run"):
        kernel(np.ones((8, 8), "f4"), np.ones((8, 8), "f4"))


@pytest.mark.parametrize(("system", "message"), [("darwin", "cannot pin"), ("freebsd", "run on Linux, on macOS")])
def test_what_a_system_lacks_is_refused(use_host, system, message):
    use_host("zen3", system=system)
    with pytest.raises(UnsupportedError, match=message):
        gl.target("cpu", cores=[0]).require_device()


@pytest.mark.skipif(host_system() != LINUX, reason="elsewhere, every pool has a named semaphore")
def test_a_named_semaphore_counts():
    libc, semaphore = ctypes.CDLL(None), ctypes.c_void_p(host.threads._named_semaphore())
    calls = libc.sem_trywait, libc.sem_post, libc.sem_wait, libc.sem_trywait, libc.sem_close
    assert [call(semaphore) for call in calls] == [-1, 0, 0, -1, 0]
