import ctypes
import json
import os
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import gemmlab as gl
from gemmlab.errors import FormatError, InputError, KernelError, UnsupportedError
from gemmlab.kernels.cpu.runtime import write_pool, write_runtime
from gemmlab.targets.cpu import export as c_files
from gemmlab.targets.toolchain import find_zig

CALLER = Path(__file__).with_name("caller.c")
OWN_KERNEL, BLOCKS, ANY_N = 1, 2, 3
TILES = {"MacroTile0": 32, "MacroTile1": 16, "DepthU": 16}
WINNERS = {
    gl.Problem(70, 50, 90): TILES | {"StreamK": 3, "StreamKGrid": 7},
    gl.Problem(70, 50, 90, trans="TN", lda=93, ldd=75): TILES | {"StreamK": 4, "StreamKSplit": 4, "StreamKGrid": 5},
    gl.Problem(33, 21, 200, dtype="f64", trans="NT"): TILES | {"GlobalSplitU": 4, "PackB": 1},
    gl.Problem(40, 17, 64, batch=3, trans="TT"): TILES | {"StreamK": 5, "StreamKHybridMode": 1, "StreamKSplit": 2},
    gl.Problem(45, 1, 30): {},
    gl.Problem(70, 50, 90, beta=1): {},
    gl.Problem(9, 9, 0): {},
}
ALSO = gl.Problem(19, 23, 29, dtype="f64")
# type, transposes, m, n, k, the padding of A, B and C, the batch, the gap between its members, and the path
CALLS = [
    ("s N N", 70, 50, 90, 0, 0, 0, 1, 0, OWN_KERNEL),
    ("s c n", 70, 50, 90, 3, 0, 5, 1, 0, OWN_KERNEL),
    ("d N T", 33, 21, 200, 0, 0, 0, 1, 0, OWN_KERNEL),
    ("s T T", 40, 17, 64, 0, 0, 0, 3, 0, OWN_KERNEL),
    ("s N N", 70, 50, 90, 0, 0, 0, 2, 5, OWN_KERNEL),  # each member of a batch
    ("s N N", 70, 50, 90, 0, 0, 0, 2, -1, OWN_KERNEL),
    ("s N N", 45, 1, 30, 0, 7, 2, 1, 0, OWN_KERNEL),  # a single column has no use for a leading dimension
    ("d N N", 19, 23, 29, 0, 0, 0, 1, 0, OWN_KERNEL),
    *(("s N N", 70, n, 90, 0, 0, 0, 1, 0, ANY_N) for n in (1, 2, 5, 13, 49, 130, 1024, 1025, 2100)),
    ("s T N", 70, 1, 90, 3, 4, 4, 1, 0, ANY_N),
    ("s T N", 70, 33, 90, 3, 0, 5, 2, 3, ANY_N),
    ("d N N", 19, 9, 29, 0, 0, 0, 1, 0, ANY_N),
    ("s N N", 45, 7, 30, 0, 0, 0, 1, 0, ANY_N),
    ("s N T", 70, 1, 90, 0, 0, 0, 1, 0, ANY_N),  # other spellings of a listed matrix times a vector
    ("s N T", 1, 70, 90, 0, 0, 0, 1, 0, ANY_N),
    ("s T T", 1, 45, 30, 2, 0, 0, 1, 0, OWN_KERNEL),
    ("s N N", 1, 70, 90, 0, 3, 0, 2, 3, ANY_N),
    ("s N T", 70, 1, 90, 0, 1, 0, 1, 0, BLOCKS),  # here the vector or the result has gaps
    ("s N T", 1, 70, 90, 1, 0, 0, 1, 0, BLOCKS),
    ("s N T", 1, 70, 90, 0, 0, 1, 1, 0, BLOCKS),
    ("s N N", 45, 7, 30, 0, 1, 0, 1, 0, BLOCKS),
    ("d N T", 33, 20, 200, 0, 1, 0, 1, 0, BLOCKS),
    ("d N N", 70, 50, 90, 0, 0, 0, 1, 0, BLOCKS),  # each of these differs from a listed call in one way
    ("s N T", 70, 50, 90, 0, 0, 0, 1, 0, BLOCKS),
    ("s N N", 70, 50, 90, 1, 0, 0, 1, 0, BLOCKS),
    ("s N N", 70, 50, 90, 0, 1, 0, 1, 0, BLOCKS),
    ("s N N", 70, 50, 90, 0, 0, 1, 1, 0, BLOCKS),
    ("s T T", 40, 17, 64, 0, 0, 0, 3, 1, BLOCKS),
    ("s T T", 40, 17, 64, 0, 0, 0, 2, 0, BLOCKS),
    ("s N N", 9, 9, 0, 0, 0, 0, 1, 0, BLOCKS),
    ("s N N", 0, 9, 9, 0, 0, 0, 1, 0, BLOCKS),
    ("s N N", 1, 1, 1, 0, 0, 0, 1, 0, BLOCKS),
]
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def drawn_calls():
    """Random ones, and for each block kernel one that it nearly fills, with a second step along K."""
    draw = random.Random(0)
    sizes = [[draw.choice([1, 2, 5, 17, 33, 97, 130]) for _ in "mnk"] for _ in range(24)]
    calls = [
        (kind, m - 1, n, 2 * k - 1, 1, 2, 3, 1, 0) for m, n, k in c_files.BLOCKS[1:] for kind in ("s N N", "d T T")
    ]
    for size in sizes:
        kind = " ".join(map(draw.choice, ("sd", "NT", "NT")))
        calls.append((kind, *size, *draw.choices([0, 3], k=3), draw.choice([1, 1, 3]), draw.choice([-1, 0, 4])))
    return [(*call, BLOCKS) for call in [*calls, ("s T N", 511, 255, 257, 1, 0, 1, 1, 0)]]


def run(program, calls):
    lines = "".join(" ".join(map(str, call)) + "\n" for call in calls)
    return subprocess.run(program, input=lines, capture_output=True, text=True, timeout=120, env={})


def compiled(folder, *more):
    program = folder / "caller"
    subprocess.run(["cc", "-O2", "-pthread", "-I.", CALLER, *more, "-o", program], cwd=folder, check=True)
    return [program]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    try:
        (target := gl.target("cpu", threads=3)).require_device()
    except UnsupportedError as error:
        pytest.skip(str(error))
    folder = tmp_path_factory.mktemp("export") / "a folder"
    gl.Library(target, WINNERS).export(folder, prefix="my_blas", also=[ALSO])
    return folder


@pytest.fixture(scope="module")
def shared(folder):
    return folder / json.loads((folder / "export.json").read_text())["shared_library"]


@pytest.fixture
def few_blocks(monkeypatch):
    monkeypatch.setattr(c_files, "BLOCKS", [(32, 32, 32)])


def sgemm(path, prefix="my_blas"):
    function, size, factor = ctypes.CDLL(str(path))[f"{prefix}_sgemm"], ctypes.c_int64, ctypes.c_float
    matrix = ctypes.c_void_p, size
    function.argtypes = [ctypes.c_char, ctypes.c_char, size, size, size, factor, *matrix, *matrix, factor, *matrix]
    return function


@pytest.mark.posix("mmap or pthreads, which caller.c uses")
@needs_cc
def test_a_c_program_gets_right_answers_on_several_threads(folder):
    calls = CALLS + drawn_calls()
    done = run(compiled(folder, "-L.", "-lmy_blas", f"-Wl,-rpath,{folder}"), calls)
    assert (done.returncode, done.stdout) == (0, f"{6 * len(calls)} right\n")


@pytest.mark.posix("mmap or pthreads, which caller.c uses")
@needs_cc
@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_the_makefile_builds_it_without_a_warning_and_a_broken_kernel_is_noticed(folder, shared, tmp_path):
    copy = Path(shutil.copytree(folder, tmp_path / "copy"))
    (copy / shared.name).unlink()
    kernel = copy / "my_blas_f64_NN_19x23x29.S"
    kernel.write_text(kernel.read_text().replace("vfmadd", "vfnmadd").replace("fmla", "fmls"))
    subprocess.run(["make", "-s", "CFLAGS=-std=c11 -Wall -Wextra -Wpedantic -Werror"], cwd=copy, check=True)
    program = compiled(copy, "-L.", "-lmy_blas", f"-Wl,-rpath,{copy}")
    assert run(program, CALLS[:7] + CALLS[8:]).returncode == 0
    assert "an element" in run(program, CALLS[7:8]).stdout


def test_bad_arguments_give_their_codes_and_leave_c_alone(shared):
    a, c, multiply = np.ones(64, "f4"), np.full(64, 7, "f4"), sgemm(shared)
    good = {"transa": b"N", "transb": b"T", "m": 4, "n": 5, "k": 6, "alpha": 1, "a": a.ctypes.data, "lda": 4}
    good |= {"b": a.ctypes.data, "ldb": 5, "beta": 0, "c": c.ctypes.data, "ldc": 4}
    refusals = {
        -1: [{"transa": b"X"}, {"transb": b"\0"}],
        -2: [{"m": -1}, {"n": -1}, {"k": -1}, {"k": 2**31}],
        -3: [{"lda": 3}, {"transa": b"T"}, {"ldb": 4}, {"ldc": 3}, {"m": 0, "ldc": 0}, {"lda": 2**62}],
        -4: [{"a": None}, {"b": None}, {"c": None}],
        0: [{"m": 0, "a": None, "c": None}, {"alpha": 0, "a": None, "b": None, "beta": 1}],
    }
    for code, changes in refusals.items():
        assert [multiply(*(good | change).values()) for change in changes] == [code] * len(changes)
    assert (c == 7).all()
    assert multiply(*good.values()) == 0 and c.tolist() == [6] * 20 + [7] * 44


@on_linux
@pytest.mark.parametrize("size", [(70, 50, 90), (300, 300, 300)], ids=["own kernel", "blocks"])
def test_it_starts_its_threads_survives_a_fork_and_unloads(shared, size):
    script = f"""
import _ctypes, os, time
from ctypes import *
(m, n, k), library = map(c_int64, {size}), CDLL({str(shared)!r})
ones = (c_float * 90000)(*[1] * 90000)
def right():
    c = (c_float * 90000)()
    return library.my_blas_sgemm(78, 78, m, n, k, c_float(1), ones, m, ones, k, c_float(0), c, m) == 0 and (
        set(c[: m.value * n.value]) == {{k.value}})
def threads():
    time.sleep(0.05)
    return len(os.listdir("/proc/self/task"))
print(threads(), right(), threads(), right())
if not (child := os.fork()):
    os._exit(not right())
_ctypes.dlclose(library._handle)
print(os.waitpid(child, 0)[1], threads())
"""
    done = subprocess.run([sys.executable, "-SWignore", "-c", script], capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ["1", "True", str(min(3, len(os.sched_getaffinity(0)))), "True", "0", "1"], (
        done.stderr
    )


@on_linux
def test_it_unloads_while_its_threads_still_spin(shared):
    script = f"""
import _ctypes
from ctypes import *
(m, n, k), ones, c = map(c_int64, (70, 50, 90)), (c_float * 9000)(*[1] * 9000), (c_float * 9000)()
for turn in range(50):
    library = CDLL({str(shared)!r})
    library.my_blas_sgemm(78, 78, m, n, k, c_float(1), ones, m, ones, k, c_float(1), c, m)
    _ctypes.dlclose(library._handle)
print(set(c[:3500]), "my_blas" in open("/proc/self/maps").read())
"""
    done = subprocess.run([sys.executable, "-S", "-c", script], capture_output=True, text=True, timeout=60)
    assert done.stdout == "{4500.0} False\n", done.stderr


def test_it_ships_the_pool_that_python_runs(folder):
    isa = gl.target("cpu").isa
    pool, runtime = (write(isa).text().partition(".globl")[2] for write in (write_pool, write_runtime))
    assert "gemmlab_serve" in pool and runtime.startswith(pool.rstrip())
    assert (folder / "my_blas_pool.S").read_text().rstrip().endswith(pool.rstrip())


@on_linux
@pytest.mark.skipif(not shutil.which("nm"), reason="needs binutils")
def test_it_exports_only_its_interface(shared):
    symbols = subprocess.run(["nm", "-D", "--defined-only", shared], capture_output=True, text=True).stdout.split()[
        2::3
    ]
    names = {"message", *(name + kind for name in ("sgemm", "dgemm", "path") for kind in ("", "_batched"))}
    assert set(symbols) == {f"my_blas_{name}" for name in names}


def test_the_header_and_the_manifest_list_each_kernel_once(folder):
    header, manifest = (folder / "my_blas.h").read_text(), json.loads((folder / "export.json").read_text())
    assert header.count("sgemm NN m=70 n=50 k=90 lda=70 ldb=90 ldc=70") == 1
    assert "sgemm TN m=70 n=50 k=90 lda=93 ldb=90 ldc=75" in header and header.count("not tuned") == 1
    assert manifest["version"] == 1 and [each["tuned"] for each in manifest["kernels"]] == [True] * 5 + [False]
    for each in manifest["kernels"]:
        kernel = gl.target("cpu", threads=3).kernel(gl.Problem(**each["problem"]), each["candidate"])
        assert (folder / each["source"]).read_text().endswith(kernel.source)


def test_a_cpu_without_the_instructions_gets_a_code_and_labels_stay_text(tmp_path, few_blocks, folder, real_host):
    if gl.target("cpu").name != "avx2":
        pytest.skip("needs an x86 CPU without AVX-512")
    problem, label = gl.Problem(8, 8, 8), "x */ #error \\\n@ISA@ ??/\n"
    library = gl.Library(gl.target("avx512", threads=1), {problem: {}})
    entry = replace(library._known.entries[problem], device=label, basis="measured", gflops=1.0, us=1.0)
    library._known = replace(library._known, entries={problem: entry})
    library.export(tmp_path)
    a = np.ones(64, "f4")
    arguments = 8, 8, 8, 1, a.ctypes.data, 8, a.ctypes.data, 8, 0, a.ctypes.data, 8
    manifest = json.loads((tmp_path / "export.json").read_text())
    assert sgemm(tmp_path / manifest["shared_library"], "gemmlab")(b"N", b"N", *arguments) == -5 and (a == 1).all()
    assert manifest["kernels"][0]["device"] == label


@pytest.mark.skipif(not find_zig(), reason="needs ziglang")
@pytest.mark.parametrize(
    ("system", "name", "magic"),
    [
        ("linux", "libmy_blas.so", {0: b"\x7fELF", 18: b"\xb7\0"}),
        ("macos", "libmy_blas.dylib", {0: b"\xcf\xfa\xed\xfe\x0c"}),
    ],
)
@pytest.mark.not_under_wine("zig cannot lock its cache")
def test_it_links_for_arm(tmp_path, few_blocks, system, name, magic):
    problem = next(iter(WINNERS))
    gl.Library(gl.target("neon", threads=2, system=system), {problem: WINNERS[problem]}).export(
        tmp_path, prefix="my_blas"
    )
    binary = (tmp_path / name).read_bytes()
    assert all(binary.startswith(mark, at) for at, mark in magic.items()) and b"my_blas_sgemm" in binary


@pytest.mark.skipif(not os.environ.get("GEMMLAB_SLOW"), reason="builds a C library for Arm; set GEMMLAB_SLOW=1")
@pytest.mark.skipif(not (find_zig() and shutil.which("qemu-aarch64")), reason="needs ziglang and qemu-aarch64")
def test_the_c_program_under_qemu(tmp_path):
    paths = gl.Library(gl.target("neon", threads=3), WINNERS).export(tmp_path, prefix="my_blas", also=[ALSO])
    sources = [path for path in paths if path.suffix in (".c", ".S")]
    build = [find_zig(), "cc", "-target", "aarch64-linux-musl", "-O2", "-I.", CALLER, *sources, "-o", "caller"]
    subprocess.run(build, cwd=tmp_path, check=True)
    calls = CALLS + drawn_calls()
    done = run([shutil.which("qemu-aarch64"), tmp_path / "caller"], calls)
    assert (done.returncode, done.stdout) == (0, f"{6 * len(calls)} right\n")


def test_refusals_write_nothing(tmp_path, few_blocks):
    problem, target, out = gl.Problem(8, 8, 8), gl.target("avx2", threads=1), tmp_path / "out"
    library = gl.Library(target, {problem: {}})
    for prefix in "", "1st", "../up", "a b", "a\n", 7:
        with pytest.raises(InputError, match="prefix"):
            library.export(out, prefix=prefix)
    with pytest.raises(UnsupportedError, match="not f16"):
        library.export(out, also=[gl.Problem(8, 8, 8, dtype="f16")])
    with pytest.raises(InputError, match=r"gl\.Problem"):
        library.export(out, also=["8x8x8"])
    with pytest.raises(KernelError, match="never end"):
        gl.Library(target, {problem: {"StreamK": 3, "DebugPersistentKernelLoopForever": 1}}).export(out)
    with pytest.raises(UnsupportedError, match="no kernels"):
        gl.Library(gl.CustomTarget(lambda problem, candidate: 1), {problem: {}}).export(out)
    assert not out.exists()
    (tmp_path / "Makefile").write_text("mine")
    with pytest.raises(FormatError, match="Makefile exists already"):
        library.export(tmp_path)
    with pytest.raises(FormatError, match="is not a folder"):
        library.export(tmp_path / "Makefile", overwrite=True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("Makefile", "mine")]
