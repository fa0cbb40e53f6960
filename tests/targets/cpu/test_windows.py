"""Kernels for Windows. They import nothing, so on x86-64 Linux too they can be put into memory and run."""

import mmap
import os
import random
import re
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

import gemmlab as gl
from gemmlab import host
from gemmlab.errors import InputError, KernelError, UnsupportedError
from gemmlab.gemm.epilogue import ACTIVATIONS, Epilogue
from gemmlab.gemm.operands import Matrix
from gemmlab.kernels.cpu import machines, variants
from gemmlab.kernels.cpu.runtime import LAUNCH_FIELDS, write_runtime
from gemmlab.targets.arrays import stored_view
from gemmlab.targets.cpu import export
from gemmlab.targets.cpu.assemble import SharedObject, assemble
from gemmlab.targets.cpu.dll import Image, LoadedDll
from gemmlab.targets.cpu.harness import CpuHarness
from gemmlab.targets.cpu.launch import Launch
from gemmlab.targets.toolchain import find_zig

KERNELS = int(os.environ.get("GEMMLAB_KERNELS", 12))
TRIPLE = "x86_64-windows-gnu"
PROBLEM, CANDIDATE = gl.Problem(99, 43, 515, trans="TN"), {"MacroTile0": 32, "DepthU": 32, "StreamK": 5, "PackB": 1}
SIZES = [1, 2, 3, 7, 16, 17, 31, 33, 64, 67, 101]
SMALL = {"MacroTile0": [0, 16, 40], "MacroTile1": [0, 8, 30], "DepthU": [1, 5, 16, 64], "StreamKGrid": [0, 2, 5]}
SCALES = [(None, None), ("row", "row"), ("tensor", "tensor"), ("row", "tensor")]
PRESERVED = ["the stack", "rbx", "rbp", "rdi", "rsi", "r12", "r13", "r14", "r15", *(f"xmm{n}" for n in range(6, 16))]

pytestmark = pytest.mark.skipif(not find_zig(), reason="needs ziglang")


def windows(name="avx2", threads=2):
    return gl.target(name, threads=threads, system="windows")


def loaded(dll):
    """What must be kept, and the address of `gemm`."""
    if sys.platform == "win32":
        return (code := LoadedDll(dll)), code["gemm"]
    image = Image(dll)
    pages = np.frombuffer(
        mmap.mmap(-1, len(image.memory), prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC), "u1"
    )
    image.move_to(pages.ctypes.data)
    pages[:] = image.memory
    return pages, pages.ctypes.data + image.exports["gemm"]


class GuardedHarness(CpuHarness):
    """Each matrix ends where an unreadable page begins."""

    def __init__(self, problem, forbid_page):
        self._forbid_page = forbid_page
        super().__init__(problem, 1)

    def _guarded(self, matrix):
        rows, _, leading = self.problem.stored(matrix)
        count = max(Matrix.of(self.problem, matrix).elements - (leading - rows), 0)
        size = (count * self.type.itemsize // mmap.PAGESIZE + 1) * mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), self.type)
        pages[:] = np.nan
        self._forbid_page(pages.ctypes.data + size)
        readable = pages[: size // self.type.itemsize]
        return readable, stored_view(pages[len(readable) - count :], self.problem, matrix)


@pytest.fixture(scope="module")
def faults(forbid_page):
    """Runs a kernel for Windows on this system's pool, and lists what it gets wrong or spoils."""
    if not windows().isa.runs_here or sys.platform == "darwin":
        pytest.skip("needs x86-64 with AVX2, on Linux or Windows")
    source = Path(__file__).with_name("checked_call.S").read_text("utf-8")
    caller = SharedObject(assemble(f"#define TRACE {8 * LAUNCH_FIELDS.index('trace')}\n{source}"))

    def run(kernel):
        _kept, address = loaded(kernel.binary)
        words, launch = np.array([address, 0], np.int64), Launch(caller, kernel.plan, ())
        launch.set(trace=words.ctypes.data, sched_yield=caller.address("spoil"))
        kernel.new_launch = lambda: launch
        harness, found = GuardedHarness(kernel.problem, forbid_page), []
        for alpha, beta in (1, 0), (-0.5, 2 if harness.takes_beta else 0):
            found.append(harness.check(kernel, alpha, beta))
            launch.set(dynamic=kernel.schedule.dynamic != (kernel.schedule.mode == 5))
        return [*filter(None, found), *(name for bit, name in enumerate(PRESERVED) if words[1] >> bit & 1)]

    return run


def draw(seed):
    """In every twelve, each StreamK mode comes once bare and once fused. Some take n at launch."""
    rng, fused, any_n = random.Random(seed), seed // 6 % 2, seed % 5 == 0
    activation = rng.choice([None, *ACTIVATIONS])
    epilogue = Epilogue(not activation or rng.random() < 0.7, activation, *rng.choice(SCALES)) if fused else Epilogue()
    m, n, k = rng.choice(SIZES) * (2 if epilogue.gated else 1), rng.choice(SIZES), rng.choice([300, *SIZES])
    batch, trans = (
        (1, rng.choice(["NN", "TN"])) if any_n else (rng.choice([1, 3]), rng.choice(["NN", "NT", "TN", "TT"]))
    )
    problem = gl.Problem(m, n, k, batch, rng.choice(["f32", "f64"]), trans, epilogue=epilogue.text)
    target = windows(rng.choice(["avx2", host.widest_isa()]), threads=rng.choice([1, 2, 3]))
    lists = {name: fork.values for name, fork in target.forks.items()} | SMALL | {"StreamK": [seed % 6]}
    kernel = target.kernel(problem, target.space([problem]).replace(lists).sample(1, seed)[0], any_n=any_n)
    return kernel.at(rng.choice(SIZES)) if any_n else kernel


@pytest.mark.parametrize("seed", range(KERNELS))
def test_a_random_kernel_is_right_and_keeps_its_callers_registers(faults, seed):
    assert faults(draw(seed)) == []


def test_the_check_notices_each_thing_that_a_kernel_spoils(faults):
    spoiling = "inc rsi\n inc r15\n vpinsrq xmm9, xmm9, rsp, 1\n inc qword ptr [rsp + 40]\n mov [rsp + 32], rsp\n ret\n"
    source = windows().kernel(PROBLEM, {}).source.replace("    ret\n", spoiling)
    assert faults(windows().kernel(PROBLEM, {}, source=source)) == ["the stack", "rsi", "r15", "xmm9"]


def test_an_edit_may_use_absolute_addresses_and_data_of_its_own(faults):
    edit = "movabs rax, offset Target\n call [rax]\n vzeroupper"
    source = windows().kernel(PROBLEM, {}).source.replace("    vzeroupper", edit)
    source += "Count: inc qword ptr [rip + Calls]\n ret\n.data\nTarget: .quad Count\n.bss\nCalls: .zero 8\n"
    assert faults(windows().kernel(PROBLEM, {}, source=source)) == []
    with pytest.raises(KernelError, match=rf"kernel\.S:{source.count(chr(10)) + 1}:\d+: error"):
        assemble(f"{source}vfmud eax\n", triple=TRIPLE)
    with pytest.raises(KernelError, match="undefined symbol: Nowhere"):
        assemble(source.replace(".quad Count", ".quad Nowhere"), triple=TRIPLE)


@pytest.mark.parametrize("name", ["avx2", "avx512"])
def test_a_listing_has_linuxs_instructions_inside_another_frame(name):
    ours, linux = (gl.target(name, threads=4, system=each).kernel(PROBLEM, CANDIDATE) for each in ("windows", "linux"))

    def body(kernel):
        lines = kernel.source.partition("// ---- Packing buffers")[2].partition("// ---- Return")[0].splitlines()
        return [re.sub(r"\[rsp.*?\]", "a variable", line).split() for line in lines]

    assert body(ours) == body(linux) and len(body(ours)) > 500
    assert [line.operands[1] for line in ours.listing.find("Arguments")[0].lines()] == ["rcx", "rdx", "r8"]
    assert "[rsp + 40]" in ours.source and "[rsp]" not in ours.source and "[rsp -" not in ours.source
    for variant in variants.write(ours.listing, ours.plan).values():
        assert all(variant.find(part)[0].items == ours.listing.find(part)[0].items for part in ("Prologue", "Return"))


def test_a_dll_exports_each_function_with_the_data_to_unwind_it():
    kernel, runtime = windows().kernel(PROBLEM, CANDIDATE), write_runtime(windows().isa)
    image, pool = Image(kernel.binary), Image(assemble(runtime.text(), triple=TRIPLE))
    assert list(image.exports) == ["gemm"] and len(pool.exports) == pool.function_table[1] == 8
    first, last, unwinding = struct.unpack_from("<3I", image.memory, image.function_table[0])
    assert first == image.exports["gemm"] and last - first <= kernel.resources["code_bytes"] < len(kernel.binary)
    assert image.memory[unwinding + 2] == 8 + 2 + 2 * 10  # slots for the pushes, the frame and the vectors
    assert ("qword ptr [rsp + 32]", "launch") in [line.operands for line in runtime.lines()]  # a fifth argument
    assert "xmm" not in runtime.text()


def test_a_large_frame_touches_each_page_in_turn():
    ops = machines.scalars(windows().isa, "large", "", LAUNCH_FIELDS)
    with ops.function("large"):
        for number in range(1100):
            ops.variable(f"variable{number}")
    prologue = [(line.op, *line.operands) for line in ops.code.lines() if line.op in ("test", "sub")]
    assert prologue == [("test", "[rsp - 4096]", "eax"), ("test", "[rsp - 8192]", "eax"), ("sub", "rsp", "8840")]


def test_a_windows_host_writes_for_itself_and_may_pin_its_threads(use_host):
    use_host("zen3", system="windows")
    gl.target("cpu", cores=[1]).require_device()
    assert (gl.target("cpu").triple, gl.target("neon").triple) == (TRIPLE, "aarch64-linux-gnu")
    assert "system" not in gl.target("cpu").recipe() | gl.target("neon").recipe()
    with pytest.raises(UnsupportedError, match="not in neon"):
        gl.target("neon", system="windows")
    use_host("graviton", system="windows")
    with pytest.raises(UnsupportedError, match="a Python for x86-64"):
        gl.target("cpu").require_device()


def test_an_export_is_a_dll_with_its_import_library_and_exports_only_its_interface(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "BLOCKS", [(8, 8, 8)])
    library = gl.Library(windows(), {gl.Problem(16, 8, 8, epilogue="gelu_erf"): {}})
    library.export(tmp_path, prefix="my", any_n=False)
    header, exported = (tmp_path / "my.h").read_text("utf-8"), Image((tmp_path / "my.dll").read_bytes()).exports
    declared = {
        line.split("(")[0].split()[-1].lstrip("*") for line in header.splitlines() if line[:4] in ("int ", "cons")
    }
    assert set(exported) == declared and len(declared) == 10
    assert b"__imp_my_sgemm_fused" in (tmp_path / "my.lib").read_bytes()
    with pytest.raises(InputError, match="hide a system header"):
        library.export(tmp_path / "other", prefix="Windows")
