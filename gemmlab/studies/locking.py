"""One writer for each study file."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gemmlab.errors import StudyError

_held: set[Path] = set()  # a POSIX lock keeps other processes out, but not this one's other threads
_held_guard = threading.Lock()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lock a file beside the study's. The system lifts the lock when the process dies, so it never goes stale."""
    lock = path.with_name(path.name + "-lock")
    with _held_guard:
        descriptor = None if lock in _held else _acquire(lock, path)
        if descriptor is None:
            raise StudyError(
                f"{path} is in use: another run is writing to it. "
                "Wait for that run, read it with Study.open, or choose another path."
            )
        _held.add(lock)
    try:
        yield
    finally:
        with _held_guard:
            with suppress(OSError):
                lock.unlink()
            os.close(descriptor)
            _held.discard(lock)


def _acquire(lock: Path, path: Path) -> int | None:
    while True:
        try:
            descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise StudyError(f"Cannot write {path}: {error.strerror}. Choose a folder that you can write.") from error
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError | PermissionError):
                return None
            raise StudyError(f"Cannot lock {path}: {error.strerror}. Choose a disk that has file locks.") from error
        with suppress(FileNotFoundError):  # the last holder may have removed the file that we opened
            if os.path.samestat(os.fstat(descriptor), lock.stat()):
                return descriptor
        os.close(descriptor)
