"""File locks that allow one writer for each study file.

The system lifts them when a process dies, so they never go stale.
"""

import os
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gemmlab import host
from gemmlab.errors import StudyError

_BYTE = 1 << 31  # one that SQLite never locks: its own lie at 1 GiB

_writers: dict[Hashable, int] = {}  # the thread of this process that writes each file, by path and by inode
# Closing any descriptor of a file lifts all of SQLite's locks on it in this process, so reading holds this too.
guard = threading.RLock()
host.at_fork(before=guard.acquire, after_in_parent=guard.release, after_in_child=guard.release)


def written_by_another_thread(path: Path) -> bool:
    return _writers.get(path, threading.get_ident()) != threading.get_ident()


@contextmanager
def name_locked(path: Path) -> Iterator[None]:
    """Lock a file beside the study's. It works on every system, and before the study's file exists."""
    lock = path.with_name(path.name + "-lock")
    with _registered(path, path):
        descriptor = _acquire(lock, path)
        try:
            yield
        finally:
            host.close_and_remove(descriptor, lock)


@contextmanager
def file_locked(path: Path) -> Iterator[None]:
    """Lock the study's file itself, under any of its names. Only Linux has a lock that can stand beside SQLite's."""
    found = path.stat()
    with _registered((found.st_dev, found.st_ino), path):
        if not host.HAS_DESCRIPTOR_LOCKS:
            yield
            return
        descriptor = os.open(path, os.O_RDWR)
        try:
            try:
                host.set_byte_lock(descriptor, _BYTE, locked=True)
            except (BlockingIOError, PermissionError):
                raise _in_use(path) from None
            except OSError:  # this disk has no such locks, and the lock on the name must do
                pass
            yield
        finally:
            with guard:
                with suppress(OSError):  # a forked child shares the lock, and would keep it after the close
                    host.set_byte_lock(descriptor, _BYTE, locked=False)
                os.close(descriptor)


@contextmanager
def _registered(key: Hashable, path: Path) -> Iterator[None]:
    """The system's locks keep other processes out, but not this one's other threads."""
    with guard:
        if key in _writers:
            raise _in_use(path)
        _writers[key] = threading.get_ident()
    try:
        yield
    finally:
        del _writers[key]


def _acquire(lock: Path, path: Path) -> int:
    while True:
        try:
            descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise StudyError(f"Cannot write {path}: {error.strerror}. Choose a folder that you can write.") from error
        try:
            host.lock_file(descriptor)
        except OSError as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError | PermissionError):
                raise _in_use(path) from None
            raise StudyError(f"Cannot lock {path}: {error.strerror}. Choose a disk that has file locks.") from error
        with suppress(FileNotFoundError):  # the last holder may have removed the file that we opened
            if os.path.samestat(os.fstat(descriptor), lock.stat()):
                return descriptor
        os.close(descriptor)


def _in_use(path: Path) -> StudyError:
    return StudyError(
        f"{path} is in use: another run is writing to it. "
        "Wait for that run, read it with Study.open, or choose another path."
    )
