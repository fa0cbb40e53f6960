"""Only the package `host` knows what differs between operating systems."""

import ast
import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gemmlab import host

PACKAGE = Path(host.__file__).parents[1]
UNIX_MODULES = {"fcntl", "resource", "tty", "termios", "pwd", "mmap", "signal", "selectors", "msvcrt", "winreg"}
SYSTEM_NAMES = {"sys.platform", "os.name", "platform.system", "os.geteuid", "os.killpg", "os.openpty"}
SYSTEM_NAMES |= {"os.sched_getaffinity", "os.sched_setaffinity", "time.clock_gettime", "time.pthread_getcpuclockid"}
SYSTEM_NAMES |= {"os.register_at_fork", "os.execve", "os.fork", "ctypes.WinDLL", "ctypes.windll", "expanduser"}


def system_names(path):
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            names.add(f"{node.value.id}.{node.attr}")
        if isinstance(node, ast.Attribute) and node.attr == "expanduser":
            names.add(node.attr)
    return names & (UNIX_MODULES | SYSTEM_NAMES)


def test_no_other_module_depends_on_the_system():
    found = {path.relative_to(PACKAGE): names for path in PACKAGE.rglob("*.py") if (names := system_names(path))}
    assert set().union(*found.values()) >= {"fcntl", "resource", "tty", "msvcrt", "sys.platform"}
    assert {path: names for path, names in found.items() if path.parts[0] != "host"} == {}


ENDINGS = {-9: "SIGKILL", -11: None, 9: None, 0: None}  # signal 11 is a crash
if sys.platform == "win32":
    ENDINGS = {0xC000013A: "Ctrl-C", 0xC0000005: None, 9: None, 0: None}


@pytest.mark.parametrize(("status", "name"), ENDINGS.items())
def test_a_kill_from_outside_is_told_from_a_crash_and_from_an_exit(status, name):
    assert host.killed_from_outside(status) == name


def test_only_a_home_that_is_there_is_expanded(tmp_path, monkeypatch):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("USERNAME", tmp_path.name)
    assert Path(host.expand_home(Path("~/a.csv"))) == tmp_path / "a.csv"
    names = ["~draft.yaml", "~$a.csv", "~nobody here/a", "./~", "a/~", ""]
    assert list(map(host.expand_home, names)) == names


def test_a_locked_file_refuses_another_process(tmp_path):
    script = "import os, sys; from gemmlab import host; host.lock_file(os.open(sys.argv[1], os.O_RDWR))"
    command = [sys.executable, "-c", script, tmp_path / "lock"]
    with open(tmp_path / "lock", "wb") as file:
        host.lock_file(file.fileno())
        refusal = b"PermissionError" if sys.platform == "win32" else b"BlockingIOError"
        assert refusal in subprocess.run(command, capture_output=True, check=False).stderr
    subprocess.run(command, check=True)


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no unnamed semaphores")
def test_an_event_is_set_through_its_c_function():
    event = host.Event()
    assert not event.take()
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(event.setter)(event.handle)
    assert [event.take(), event.take()] == [True, False]


def test_output_is_utf_8_whatever_the_code_page():
    command = [sys.executable, "-m", "gemmlab", "学→é"]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp437"}, capture_output=True, check=False)
    assert "No such command '学→é'" in done.stderr.decode()
