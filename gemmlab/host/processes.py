"""Processes: starting and ending them with all that they start, reading their output, and telling how they ended."""

import ctypes
import errno
import os
import queue
import re
import selectors
import shutil
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from gemmlab.host import win32

Child = subprocess.Popen[bytes]

# The exit statuses of a program whose own libraries cannot be loaded.
NOT_STARTED = (0xC0000135, 0xC0000139, 0xC0000142) if sys.platform == "win32" else (127,)
# No fault in a program raises these. They come from a user, a batch system, or a limit on memory, time or files.
_SIGNALS_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT", "SIGXCPU", "SIGXFSZ")
_STATUSES_FROM_OUTSIDE = {0xC000013A: "Ctrl-C", 0xC0000017: "no memory", 0xC000012D: "the paging file is full"}
# A Windows process that crashes has the exception's code as its exit status. These are ctypes' words for them.
_EXCEPTIONS = {
    0x80000003: "breakpoint",
    0xC0000005: "access violation",
    0xC000001D: "illegal instruction",
    0xC0000094: "integer divide by zero",
    0xC0000095: "integer overflow",
    0xC0000096: "privileged instruction",
    0xC00000FD: "stack overflow",
}
_UNHANDLED_EXCEPTION = 0xC0000144
_CHUNK_BYTES = 1 << 16
_CTRL_C_SECONDS = 0.1  # Windows does not interrupt a wait for a lock, so no wait is longer than this
_jobs: "weakref.WeakKeyDictionary[Child, int]" = weakref.WeakKeyDictionary()  # each group's job object, on Windows


# This process


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, on a system that forks."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


def become(command: list[str], environment: Mapping[str, str]) -> NoReturn:
    """Run a program in this process's place. Windows cannot, so there this process waits and passes the status on."""
    if sys.platform != "win32":
        os.execve(command[0], command, environment)
    else:
        signal.signal(signal.SIGINT, lambda *_: None)  # the program gets Ctrl-C too, and decides
        # The program ends with this process. What it starts, such as a browser, does not.
        sys.exit(_start_in_job(command, win32.JOB_SILENT_BREAKAWAY_OK, 0, env=environment).wait())


def forbid_core_dumps() -> None:
    """A crash leaves no file, and opens no dialog that waits for the user."""
    if sys.platform == "win32":
        win32.attempt("SetErrorMode", win32.SEM_FAILCRITICALERRORS | win32.SEM_NOGPFAULTERRORBOX)
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def keep_full_speed() -> None:
    """Windows may give a process that has no window a lower clock and the efficiency cores, unless it declines."""
    if sys.platform == "win32":
        state = (win32.DWORD * 3)(1, 1, 0)  # version 1: throttling of the execution speed is set, to off
        process = win32.call("GetCurrentProcess")
        win32.attempt("SetProcessInformation", process, win32.PROCESS_POWER_THROTTLING, state, ctypes.sizeof(state))


def fatal_if_crashing(function: Callable[..., Any]) -> Callable[..., Any]:
    """A ctypes function whose crash ends the process, as it does on Unix.

    On Windows ctypes would raise OSError and go on, with flags left set and other threads waiting for this one.
    """
    if sys.platform != "win32":
        return function

    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except OSError as error:
            named = (status for status, words in _EXCEPTIONS.items() if words in str(error))
            status = next(named, (error.winerror or _UNHANDLED_EXCEPTION) & 0xFFFFFFFF)
            with suppress(OSError):
                os.write(2, f"A kernel crashed: {crash_of(status)}.\n".encode())
            win32.call("TerminateProcess", win32.call("GetCurrentProcess"), status)

    return call


# Groups of processes


def start_group(command: list[str], **options: Any) -> Child:
    """Start a program in a process group of its own, so that Ctrl-C is for the caller to handle."""
    if sys.platform != "win32":
        return subprocess.Popen(command, start_new_session=True, **options)
    program = shutil.which(command[0]) or command[0]  # by itself, Windows adds no suffix but .exe
    if Path(program).suffix.lower() in (".bat", ".cmd") and re.search(r'["%&<>^|\r\n]', "".join(command[1:])):
        raise OSError(errno.EINVAL, 'cmd.exe runs a batch file, and would act on "%&<>^| in its arguments')
    return _start_in_job([program, *command[1:]], 0, win32.CREATE_NEW_PROCESS_GROUP, **options)


def terminate_group(child: Child) -> None:
    """Ask the program and its children to end."""
    if sys.platform == "win32":
        win32.attempt("GenerateConsoleCtrlEvent", win32.CTRL_BREAK_EVENT, child.pid)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGTERM)


def kill_group(child: Child) -> None:
    if sys.platform == "win32":
        win32.attempt("TerminateJobObject", _jobs[child], 1)
        with suppress(PermissionError):  # it is ending already
            child.kill()
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)


def _start_in_job(command: list[str], limits: int, flags: int, **options: Any) -> Child:
    """A job object holds a process and its descendants, and kills them when we close it or die."""
    job = win32.call("CreateJobObjectW", None, None)
    try:
        settings = win32.JobLimits(flags=win32.JOB_KILL_ON_CLOSE | limits)
        size = ctypes.sizeof(settings)
        win32.call("SetInformationJobObject", job, win32.JOB_EXTENDED_LIMITS, ctypes.byref(settings), size)
        # It starts suspended, so that it can have no child before it is in the job.
        child = subprocess.Popen(command, creationflags=flags | win32.CREATE_SUSPENDED, **options)
    except BaseException:
        win32.call("CloseHandle", job)
        raise
    _jobs[child] = job
    weakref.finalize(child, win32.attempt, "CloseHandle", job).atexit = False
    try:
        process = win32.call("OpenProcess", win32.PROCESS_SET_QUOTA | win32.PROCESS_TERMINATE, False, child.pid)
        win32.attempt("AssignProcessToJobObject", job, process)  # a sandbox's own job may forbid it
        win32.call("CloseHandle", process)
        _resume(child.pid)
    except BaseException:
        child.kill()
        raise
    return child


def _resume(pid: int) -> None:
    """`subprocess` keeps no handle of a child's thread, so it is looked up among the system's."""
    snapshot = win32.call("CreateToolhelp32Snapshot", win32.SNAPSHOT_THREADS, 0)
    entry = win32.ThreadEntry(ctypes.sizeof(win32.ThreadEntry))
    more = win32.call("Thread32First", snapshot, ctypes.byref(entry))
    while more:
        if entry.process == pid:
            thread = win32.call("OpenThread", win32.THREAD_SUSPEND_RESUME, False, entry.thread)
            win32.attempt("ResumeThread", thread)
            win32.call("CloseHandle", thread)
        more = win32.attempt("Thread32Next", snapshot, ctypes.byref(entry))
    win32.call("CloseHandle", snapshot)


def seconds_queued(child: Child) -> float:
    """A clock that runs while a child waits for a core. macOS has none.

    Windows tells only how long a group has run. The rest of the time counts, since a kernel that hangs spins.
    """
    if sys.platform == "win32":
        times = (ctypes.c_int64 * 6)()  # they begin with the user's and the system's, in units of 100 ns
        win32.call("QueryInformationJobObject", _jobs[child], win32.JOB_ACCOUNTING, times, ctypes.sizeof(times), None)
        ran = (times[0] + times[1]) / 1e7
        return time.monotonic() - ran if ran else 0.0
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{child.pid}/schedstat").read_bytes().split()[1]) / 1e9
    return 0.0


# How a child ended


def killed_from_outside(status: int, *, silent: bool = False) -> str | None:
    """What ended a child, unless it may have brought that on itself.

    On Windows a killer chooses the status, so a failure counts too if the child was `silent` about its cause.
    """
    if sys.platform != "win32":
        return next((s.name for s in signal.Signals if s == -status and s.name in _SIGNALS_FROM_OUTSIDE), None)
    unexplained = status and silent and status not in NOT_STARTED and not crash_of(status)
    return _STATUSES_FROM_OUTSIDE.get(status, f"status {status}" if unexplained else None)


def crash_of(status: int) -> str | None:
    """In the system's words, the signal or the exception that ended a child. None if it exited."""
    if sys.platform == "win32":
        return _EXCEPTIONS.get(status, f"exception {status:#x}" if status >> 28 in (0x8, 0xC) else None)
    words = signal.strsignal(-status) if status < 0 else None
    return words and words.removesuffix(f": {-status}")  # macOS adds the number


def ending_of(status: int) -> str:
    """As in "exited with status 2"."""
    if not (crash := crash_of(status)):
        return f"exited with status {status}"
    return f"crashed ({crash})" if sys.platform == "win32" else f"died of signal {-status} ({crash})"


# A child's output


def raw_terminal() -> tuple[int, int]:
    """The descriptors of a pseudo-terminal that changes no byte: the end to read, and the end for a child to write.

    Windows' pseudo-console redraws what it is given, so there it is a pipe.
    """
    if sys.platform == "win32":
        return os.pipe()
    import tty

    ours, theirs = os.openpty()
    tty.setraw(theirs)
    return ours, theirs


class Pipes:
    """Reads several pipes as their bytes arrive. Windows cannot wait for a pipe, so there each has a thread."""

    def __init__(self, descriptors: Iterable[int]) -> None:
        self._open = set(descriptors)
        if sys.platform == "win32":
            self._arrived: queue.Queue[tuple[int, bytes]] = queue.Queue(16)
            for descriptor in self._open:
                # It reads a copy, since closing a descriptor waits for any read of it.
                arguments = descriptor, os.dup(descriptor), self._arrived, weakref.ref(self)
                threading.Thread(target=_relay, args=arguments, name="gemmlab pipe", daemon=True).start()

    def read(self, seconds: float) -> list[tuple[int, bytes]]:
        """Descriptors and their new bytes, if any come in time. A pipe's last bytes are empty. Ctrl-C ends the wait."""
        if sys.platform == "win32":
            deadline = time.monotonic() + seconds
            while True:
                with suppress(queue.Empty):
                    return [self._arrived.get(timeout=min(max(deadline - time.monotonic(), 0), _CTRL_C_SECONDS))]
                if time.monotonic() >= deadline:
                    return []
        with selectors.DefaultSelector() as selector:
            for descriptor in self._open:
                selector.register(descriptor, selectors.EVENT_READ)
            arrived = [(key.fd, _chunk(key.fd)) for key, _ in selector.select(seconds)]
        self._open -= {descriptor for descriptor, data in arrived if not data}
        return arrived


def _chunk(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, _CHUNK_BYTES)
    except OSError:  # a terminal whose writers have gone gives an error, not an end
        return b""


def _relay(descriptor: int, copy: int, arrived: "queue.Queue[tuple[int, bytes]]", reader: Callable[[], object]) -> None:
    """Until the pipe ends, or its reader has gone."""
    data = b"begin"
    while data and reader():
        data = _chunk(copy)
        while reader():
            with suppress(queue.Full):
                arrived.put((descriptor, data), timeout=1)
                break
    os.close(copy)
