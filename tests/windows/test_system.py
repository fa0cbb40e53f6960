"""Files, cores and other programs."""

import ctypes
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import gemmlab as gl
from gemmlab import host
from gemmlab.errors import FormatError, UnsupportedError
from gemmlab.files import write_text
from gemmlab.host import win32
from gemmlab.targets.cpu.harness import CpuHarness
from gemmlab.targets.external.hipblaslt import BenchWarning, run_bench
from gemmlab.targets.external.shell import split_words

# It prints a made-up result for the size that a YAML list includes, and then leaves a child behind and stalls.
BENCH = """
import os, subprocess, sys, time
listed = sys.argv[sys.argv.index("--yaml") + 1]
included = os.path.join(os.path.dirname(listed), open(listed).readline().split()[1])
child = subprocess.Popen([sys.executable, "-Sc", "import time; time.sleep(300)"])
print("[0]:transA,transB,batch_count,m,n,k,a_type,hipblaslt-Gflops,us")
print(f"    N,T,1,{open(included).read().split()[-1]},100,{child.pid},f16_r,100,20", flush=True)
time.sleep(300)
"""


def has_ended(pid):
    handle = win32.attempt("OpenProcess", 0x100000, False, pid)  # SYNCHRONIZE
    return not handle or win32.attempt("WaitForSingleObject", handle, 60_000) == 0


def test_the_machine_is_described_and_a_thread_can_be_pinned():
    machine, seen = host.host(), []
    assert (machine.system, machine.architecture, machine.core_count) == ("windows", "x86_64", os.cpu_count())
    assert machine.caches[1] < machine.caches[2] < machine.memory_bytes < 1 << 50

    def pinned():
        host.pin_thread(max(machine.cores))
        seen.extend([machine.affinity(), host.cores_of([threading.current_thread()])])

    (thread := threading.Thread(target=pinned)).start()
    thread.join()
    assert seen == [{max(machine.cores)}] * 2 and machine.affinity() == machine.cores


def test_an_event_is_set_through_its_c_function():
    event = host.Event()
    assert not event.take()
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(event.setter)(event.handle)
    assert [event.take(), event.take()] == [True, False]


def test_a_file_that_another_program_has_open_is_named_and_kept(folder):
    write_text("a.csv", "old")
    with open("a.csv", "rb"), pytest.raises(FormatError, match=r"a\.csv is open in another program"):
        write_text("a.csv", "new", overwrite=True)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"a.csv": b"old"}


def test_a_backslash_in_a_command_belongs_to_a_path():
    words = [r"C:\Tensile\run.exe", r"D:\my files\a", r"\\server\b c", "--x"]
    assert split_words(f"""{words[0]} "{words[1]}" '{words[2]}' --x""") == words


def test_a_stalled_benchmark_keeps_its_rows_and_is_ended_with_its_children(folder):
    Path("bench.py").write_text(BENCH, "utf-8")
    Path("hipblaslt-bench.cmd").write_text('@"%PYTHON%" -S bench.py %*\n', "utf-8")
    Path("list.yaml").write_text("include: sizes.yaml\n", "utf-8")
    Path("sizes.yaml").write_text("m: 123\n", "utf-8")
    options = {"program": folder / "hipblaslt-bench.cmd", "env": {"PYTHON": sys.executable}}

    def interrupt(table):
        raise KeyboardInterrupt

    with pytest.warns(BenchWarning, match="was interrupted"):
        table = run_bench(yaml="list.yaml", watch=interrupt, **options)
    assert table["m"].tolist() == [123] and has_ended(int(table["k"].item()))
    with pytest.raises(UnsupportedError, match="batch file"):
        run_bench(["--name", "a&b"], **options)


def test_a_group_ends_when_the_process_that_started_it_is_killed():
    sleep = "import time; time.sleep(300)"
    script = f"import sys; from gemmlab import host; c = host.start_group([sys.executable, '-Sc', {sleep!r}])"
    with subprocess.Popen(
        [sys.executable, "-uc", f"{script}; print(c.pid); {sleep}"], stdout=subprocess.PIPE
    ) as parent:
        pid = int(parent.stdout.readline())
        parent.kill()
    assert has_ended(pid)


def test_kernels_for_gpus_can_be_read():
    problem = gl.Problem(256, 256, 256, dtype="bf16", trans="TN")
    assert "wgmma" in gl.target("sm_90a").kernel(problem, {}).source
    assert "v_mfma" in gl.target("gfx942").kernel(problem, {}).source


def test_numpy_can_be_held_to_as_many_threads_as_a_kernel_has():
    blas = CpuHarness(gl.Problem(8, 8, 8), 1)._blas
    with blas.limit(limits=1):
        assert {pool["num_threads"] for pool in blas.select(user_api="blas").info()} == {1}
