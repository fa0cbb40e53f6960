"""Assembled kernels on disk, so that a library's next process does not assemble them again."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from gemmlab import host
from gemmlab.files import cache_folder, replace_files

MOST_BYTES = 256 << 20
DIGEST_BYTES = 32


def tool_identity(path: str) -> str:
    """It changes when the tool is replaced, and takes no run of it."""
    with suppress(OSError):
        found = os.stat(path)
        return f"{os.path.realpath(path)} {found.st_size} {found.st_mtime_ns}"
    return path


def cached(shaped_by: Iterable[str], build: Callable[[], bytes]) -> bytes:
    """What `build` returns, from the cache if that has it whole. A cache that cannot be used is simply not."""
    key, folder = hashlib.sha256("\0".join(shaped_by).encode(errors="replace")), _folder()
    if folder is None:
        return build()

    def checksum(content: bytes) -> bytes:
        """It covers the key too, so a file under another's name is as good as damaged."""
        return hashlib.sha256(key.digest() + content).digest()

    path = folder / key.hexdigest()
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:DIGEST_BYTES] == checksum(content := stored[DIGEST_BYTES:]):
            os.utime(path)  # it was used just now, so it is dropped last
            return content
    content = build()
    with suppress(OSError):
        replace_files({path: checksum(content) + content})
        _trim(folder)
    return content


def _folder() -> Path | None:
    """Kernels are code, so nobody else may be able to write there."""
    with suppress(OSError, ImportError):  # a GPU's machine may have only what launching needs
        folder = cache_folder() / "kernels"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if host.is_private(folder):
            return folder
    return None


def _trim(folder: Path) -> None:
    """Keep the most recently used files that fit."""
    files = sorted(((entry.stat(), entry.path) for entry in os.scandir(folder)), key=lambda file: -file[0].st_mtime)
    total = 0
    for found, path in files:
        total += found.st_size
        if total > MOST_BYTES:
            Path(path).unlink(missing_ok=True)
