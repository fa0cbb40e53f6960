"""From the installed command to a loaded DLL."""

import ctypes
import os
import signal
import subprocess
import sysconfig
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import gemmlab as gl
from gemmlab.errors import StudyError
from gemmlab.targets.base import Job
from gemmlab.targets.cpu import export

GEMMLAB = Path(sysconfig.get_path("scripts"), "gemmlab.exe")
PROBLEM, HALVES = gl.Problem(96, 80, 64), {"MacroTile0": 48}
# The calling thread waits, so that the pool's thread takes the other worker.
CRASH_IN_THE_POOL = "cmp thread, 0\nWait: je Wait\n mov rax, qword ptr [0]"


def eventually(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def ending_with(target, text):
    return target.kernel(PROBLEM, HALVES).source.replace("    vzeroupper", f"{text}\n    vzeroupper")


def test_a_study_has_one_writer_and_is_resumed_after_a_kill(folder):
    path = folder / "étude.gemmlab"
    command = [GEMMLAB, "tune", "96x80x64", "--threads", "2", "--study", path, "--no-vendor", "--budget"]

    def begun():
        assert first.poll() is None
        with suppress(StudyError):
            return gl.Study.open(path).measured >= 2

    with subprocess.Popen([*command, "1000"]) as first:
        try:
            eventually(begun)
            with pytest.raises(StudyError, match="in use"):
                gl.Study.open(path).run(budget=1000)
        finally:
            first.kill()

    def unlocked():
        with suppress(PermissionError):
            return not path.with_name(f"{path.name}-lock").unlink()

    eventually(unlocked)  # the command is a launcher, and its Python ends a moment after it
    before = gl.Study.open(path)
    environment = os.environ | {"PYTHONIOENCODING": "cp437"}
    done = subprocess.run([*command, str(before.measured + 1)], capture_output=True, env=environment, check=True)
    assert "96×80×64" in done.stdout.decode() and f"Resuming {path}" in done.stderr.decode()
    study = gl.Study.open(path)
    assert study.results["us"][: len(before.results)].tolist() == before.results["us"].tolist()
    assert study.measured == before.measured + 1 and set(study.results["status"]) == {"ok"}
    assert study.target.threads == 2 and os.listdir(folder) == [path.name]

    library, (x, w) = study.library(), (np.random.default_rng(0).random(s, "f4") for s in ((80, 64), (64, 96)))
    for rows in 80, 80, 80, 7:  # a repeated call takes a shortcut, and the last a kernel for any n
        np.testing.assert_allclose(library.matmul(x[:rows], w), x[:rows] @ w, rtol=1e-5)


def test_a_crash_and_a_hang_each_cost_one_row_and_ctrl_c_ends_a_wait():
    target = gl.target("cpu", threads=2, timeout=2)
    edits = {
        "ud2": ("failed", "crashed: illegal instruction"),
        CRASH_IN_THE_POOL: ("failed", "crashed: access violation"),
        "Again: jmp Again": ("timeout", "no result within 2 s"),
    }
    jobs = [Job(PROBLEM, HALVES, source=ending_with(target, text)) for text in edits]
    assert [(result.status, result.note) for job in jobs for result in target.measure([job])] == list(edits.values())

    target.timeout = 300
    results = target.measure([Job(PROBLEM, HALVES), jobs[-1]])
    assert next(results).status == "ok"
    threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        next(results)
    assert time.monotonic() - began < target.timeout and not target._process.alive


def test_an_exported_dll_multiplies_and_can_be_replaced_while_it_is_loaded(folder, monkeypatch):
    monkeypatch.setattr(export, "BLOCKS", [(32, 32, 32)])
    winner = HALVES | {"DepthU": 16, "StreamK": 3, "StreamKGrid": 3}
    gl.Library(gl.target("cpu", threads=2), {PROBLEM: winner}).export(folder, any_n=False)
    sgemm, size, factor = ctypes.CDLL(str(folder / "gemmlab.dll")).gemmlab_sgemm, ctypes.c_int64, ctypes.c_float
    matrix = ctypes.c_void_p, size
    sgemm.argtypes = [ctypes.c_char, ctypes.c_char, size, size, size, factor, *matrix, *matrix, factor, *matrix]

    def check(m, n, k):
        x, w = (np.random.default_rng(0).random(shape, "f4") for shape in ((n, k), (k, m)))
        y = np.full((n, m), np.nan, "f4")
        assert sgemm(b"N", b"N", m, n, k, 2, w.ctypes.data, m, x.ctypes.data, k, 0, y.ctypes.data, m) == 0
        np.testing.assert_allclose(y, 2 * x @ w, rtol=1e-5)

    check(96, 80, 64)
    gl.files.replace_files({folder / "gemmlab.dll": b"another"})
    check(150, 131, 77)
    assert (folder / "gemmlab.dll").read_bytes() == b"another"
