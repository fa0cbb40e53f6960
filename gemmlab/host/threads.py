"""Threads: their cores, their clocks, and what they sleep on."""

import ctypes
import os
import secrets
import sys
import threading
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from gemmlab.errors import UnsupportedError
from gemmlab.host import win32

CAN_PIN = sys.platform == "win32" or hasattr(os, "sched_setaffinity")
# Longer than a tick of the scheduler, which is when other threads' time is counted.
TICK_SECONDS = 0.02 if sys.platform == "win32" else 0.01
_IN_KERNEL32 = {"sched_yield": "SwitchToThread", "sem_wait": "WaitForSingleObject", "sem_post": "ReleaseSemaphore"}


def pin_thread(core: int) -> None:
    """The calling thread. On Linux, so are those that it starts from now on."""
    if sys.platform == "win32":
        win32.call("SetThreadAffinityMask", win32.call("GetCurrentThread"), 1 << core)
    else:
        os.sched_setaffinity(0, {core})


def cores_of(threads: Iterable[threading.Thread]) -> set[int]:
    """The cores on which these threads may run. Empty on a system that cannot pin them."""
    cores: set[int] = set()
    for thread in threads if CAN_PIN else ():
        if sys.platform != "win32":
            with suppress(ProcessLookupError):
                cores |= os.sched_getaffinity(thread.native_id or 0)
        elif handle := win32.attempt("OpenThread", win32.THREAD_QUERY_INFORMATION, False, thread.native_id):
            cores |= win32.thread_cores(handle)
            win32.call("CloseHandle", handle)
    return cores


def cpu_clocks(threads: Iterable[threading.Thread]) -> list[int]:
    """Each running thread's CPU-time clock. macOS and Windows have no fine clock for another thread."""
    if not hasattr(time, "pthread_getcpuclockid"):
        return []
    return [time.pthread_getcpuclockid(thread.ident) for thread in threads if thread.ident]


def cpu_seconds(clocks: Iterable[int]) -> list[float]:
    """The calling thread's CPU time, and then that on each of these `cpu_clocks`."""
    if sys.platform == "win32":
        return [time.thread_time()]
    return list(map(time.clock_gettime, (time.CLOCK_THREAD_CPUTIME_ID, *clocks)))


def sleeps() -> int:
    """How often this process's threads have given up their cores of their own accord. Windows does not say."""
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw


def pool_functions() -> dict[str, int]:
    """The addresses of the functions that yield a core, wait for a semaphore and post it, by their POSIX names."""
    if sys.platform == "win32":
        return {name: _address(win32.kernel32()[theirs]) for name, theirs in _IN_KERNEL32.items()}
    return {name: _address(ctypes.CDLL(None)[name]) for name in _IN_KERNEL32}


def new_semaphore() -> int:
    """The address, or on Windows the handle, of a semaphore at zero. It is never freed."""
    if sys.platform == "win32":
        return win32.call("CreateSemaphoreW", None, 0, 2**31 - 1, None)
    if sys.platform == "darwin":
        return _named_semaphore()
    libc, memory = ctypes.CDLL(None), ctypes.create_string_buffer(128)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))
    address = ctypes.addressof(memory) + -ctypes.addressof(memory) % 64  # a cache line of its own
    libc.sem_init(ctypes.c_void_p(address), 0, 0)
    return address


def _named_semaphore() -> int:
    """macOS has no other kind. The name, of at most 31 letters there, is removed at once."""
    libc, name = ctypes.CDLL(None, use_errno=True), f"/gemmlab-{secrets.token_hex(8)}".encode()
    # Apple silicon passes variadic arguments on the stack, so ctypes must be told of the fixed ones alone.
    libc.sem_open.argtypes, libc.sem_open.restype = (ctypes.c_char_p, ctypes.c_int), ctypes.c_ssize_t
    semaphore = libc.sem_open(name, os.O_CREAT | os.O_EXCL, ctypes.c_uint(0o600), ctypes.c_uint(0))
    if semaphore in (0, -1):
        raise UnsupportedError(f"No semaphore for the threads: {os.strerror(ctypes.get_errno())}. Use threads=1.")
    libc.sem_unlink(name)
    return semaphore


class Event:
    """Foreign code sets it from any thread, and with no Python, by calling the C function `setter` on `handle`."""

    def __init__(self) -> None:
        if sys.platform == "win32":
            self.handle = win32.call("CreateEventW", None, False, False, None)
            self.setter = _address(win32.kernel32().SetEvent)
            weakref.finalize(self, win32.attempt, "CloseHandle", self.handle).atexit = False
        else:
            self._libc, self._semaphore = ctypes.CDLL(None), ctypes.create_string_buffer(64)
            self._libc.sem_init(self._semaphore, 0, 0)
            self.handle, self.setter = ctypes.addressof(self._semaphore), _address(self._libc.sem_post)

    def take(self) -> bool:
        """Whether it was set. Afterwards it is not."""
        if sys.platform == "win32":
            return win32.attempt("WaitForSingleObject", self.handle, 0) == 0
        return self._libc.sem_trywait(self._semaphore) == 0


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
