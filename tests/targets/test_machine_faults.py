"""A fault of the machine stops a run, and is never held against a candidate."""

import errno
import os
import sys

import psutil
import pytest

import gemmlab as gl
from gemmlab.errors import KernelError, MachineError, UnsupportedError
from gemmlab.targets import isolated, toolchain

PROBLEM = gl.Problem(48, 20, 64)


@pytest.fixture
def study():
    try:
        (target := gl.target("cpu", threads=1)).require_device()
    except UnsupportedError as error:
        pytest.skip(str(error))
    with gl.Study(PROBLEM, target=target) as study:
        yield study


def assert_resumes(study):
    assert set(study.results["status"]) <= {"ok"}
    assert study.run(budget=4).measured == 4 and set(study.results["status"]) == {"ok"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process")
def test_a_full_temporary_folder_is_named(study, monkeypatch):
    start = isolated.MeasuringProcess.__init__

    def with_little_room(process, spec):
        start(process, spec)
        psutil.Process(process._child.pid).rlimit(psutil.RLIMIT_FSIZE, (1024, 1024))

    words = r"temporary folder .*File too large.*TMPDIR.*blamed no candidate"
    with monkeypatch.context() as patch, pytest.raises(MachineError, match=words):
        patch.setattr(isolated.MeasuringProcess, "__init__", with_little_room)
        patch.setenv("PYTHONDONTWRITEBYTECODE", "1")
        study.run(budget=4)
    assert study.measured == 0
    assert_resumes(study)


def test_a_killed_worker_is_not_the_candidates_crash(study, monkeypatch):
    exchange = isolated.MeasuringProcess._exchange

    def killing(process, line, seconds):
        if study.measured == 1 and '"do": "measure"' in line:
            os.kill(process._child.pid, 9)
        return exchange(process, line, seconds)

    cause = "status 9" if sys.platform == "win32" else "SIGKILL"
    with monkeypatch.context() as patch, pytest.raises(MachineError, match=rf"killed from outside \({cause}\)"):
        patch.setattr(isolated.MeasuringProcess, "_exchange", killing)
        study.run(budget=4)
    assert study.measured == 1
    assert_resumes(study)


def python(script):
    return [sys.executable, "-c", script]


@pytest.mark.parametrize(
    ("command", "kind", "words"),
    [
        (["no-such-assembler"], MachineError, "Cannot run no-such-assembler"),
        (python("import os; os.kill(os.getpid(), 9)"), MachineError, "killed from outside"),
        (python("raise SystemExit('LLVM ERROR: out of memory')"), MachineError, "out of memory"),
        (python("raise SystemExit('kernel.S:3: invalid mnemonic')"), KernelError, "does not assemble"),
    ],
)
def test_an_assemblers_failure_is_the_machines_or_the_listings(command, kind, words):
    with pytest.raises(KernelError, match=words) as caught:
        toolchain.build([command], "kernel.S", "", "kernel.o")
    assert type(caught.value) is kind


def test_a_users_benchmark_that_fills_the_disk_stops_the_run():
    full = [True]

    def score(problem, candidate):
        if candidate["Tile"] == 2 and full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return 1.0

    space = gl.SearchSpace({"Tile": [1, 2, 3, 4]})
    study = gl.Study(PROBLEM, target=gl.CustomTarget(score), space=space, backend="exhaustive")
    with pytest.raises(MachineError, match="No space left"):
        study.run(budget=4)
    full.clear()
    assert_resumes(study)
