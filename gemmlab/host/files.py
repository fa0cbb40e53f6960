"""Locking and replacing files. Windows lets no file be replaced or deleted while a program has it open."""

import errno
import os
import shutil
import struct
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

HAS_DESCRIPTOR_LOCKS = sys.platform == "linux"
_PAUSES = (0.01, 0.05, 0.2, 0.5)  # seconds, for a virus scanner or a reader to let go of a file


def lock_file(descriptor: int) -> None:
    """Lock a file for this process, until it closes a descriptor of that file.

    Like `set_byte_lock`, it raises BlockingIOError or PermissionError if another process holds the lock.
    """
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def set_byte_lock(descriptor: int, offset: int, *, locked: bool) -> None:
    """With HAS_DESCRIPTOR_LOCKS. The lock belongs to the descriptor, so the process's other locks leave it alone."""
    assert sys.platform == "linux"
    import fcntl

    kind = fcntl.F_WRLCK if locked else fcntl.F_UNLCK
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, offset, 1, 0))  # struct flock


def close_and_remove(descriptor: int, path: Path) -> None:
    """Give up a file that `lock_file` has locked. It is never removed once another process has locked it."""
    if sys.platform == "win32":
        import msvcrt

        with suppress(OSError):  # Windows may take a while to lift a lock whose file was only closed
            msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
        os.close(descriptor)
        with suppress(OSError):
            path.unlink()
    else:
        with suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                path.unlink()
        os.close(descriptor)


def replace_file(draft: Path, path: Path) -> None:
    """Move `draft` to `path`. A private file stays private, and a program keeps the library that it has loaded."""
    if sys.platform != "win32":
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
        return
    for pause in _PAUSES:
        with suppress(PermissionError):
            if path.suffix == ".dll" and path.exists():
                _replace_dll(draft, path)
            else:
                draft.replace(path)
            return
        time.sleep(pause)
    raise PermissionError(errno.EACCES, f"{path.name} is open in another program, or is read-only", str(path))


def _replace_dll(draft: Path, path: Path) -> None:
    """A loaded DLL can be renamed. It then stays beside the new one, until a later call finds it unused."""
    old = path.rename(path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.old"))
    try:
        draft.replace(path)
    except OSError:
        old.rename(path)
        raise
    for old in path.parent.glob(f"{path.name}.{'[0-9a-f]' * 8}.old"):
        with suppress(OSError):
            old.unlink()


def is_private(folder: Path) -> bool:
    """Whether it is this user's, and nobody else may write in it. On Windows that holds within the user's profile."""
    if sys.platform == "win32":
        return folder.resolve().is_relative_to(os.path.realpath(os.path.expanduser("~")))
    found = folder.stat()
    return found.st_uid == os.geteuid() and not found.st_mode & 0o022
