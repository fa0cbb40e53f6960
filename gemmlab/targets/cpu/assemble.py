"""From assembly text to a loaded shared object, with ziglang's LLVM or else the system's `cc`."""

import _ctypes
import ctypes
import importlib.util
import shutil
import subprocess
import tempfile
import weakref
from functools import cache
from pathlib import Path
from typing import Any

from gemmlab.errors import KernelError, UnsupportedError

SOURCE, OBJECT, SHARED = "kernel.S", "kernel.o", "kernel.so"


@cache
def find_zig() -> str | None:
    """The binary itself: going through `python -m ziglang` would take longer than assembling."""
    spec = importlib.util.find_spec("ziglang")
    return shutil.which("zig", path=Path(spec.origin).parent) if spec and spec.origin else None


def _commands() -> list[list[str]]:
    if zig := find_zig():
        return [
            [zig, "clang", "--target=x86_64-linux-gnu", "-c", SOURCE, "-o", OBJECT],
            [zig, "ld.lld", "-shared", "--no-undefined", OBJECT, "-o", SHARED],
        ]
    if cc := shutil.which("cc"):
        return [[cc, "-shared", "-nostdlib", SOURCE, "-o", SHARED]]
    raise UnsupportedError("No assembler was found. Install one with `pip install ziglang`.")


def assemble(source: str) -> bytes:
    """An ELF shared object."""
    with tempfile.TemporaryDirectory(prefix="gemmlab-") as folder:
        Path(folder, SOURCE).write_text(source, encoding="utf-8", errors="replace")
        for command in _commands():
            done = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL, check=False)
            if done.returncode:
                complaint = done.stderr.decode(errors="replace").splitlines()[:6]
                raise KernelError("\n".join(["The listing does not assemble:", *complaint]))
        return Path(folder, SHARED).read_bytes()


class SharedObject:
    """It is unloaded with its last reference, as a long study loads many thousands."""

    def __init__(self, binary: bytes) -> None:
        with tempfile.NamedTemporaryFile(prefix="gemmlab-", suffix=".so") as file:
            file.write(binary)
            file.flush()
            try:
                self._library = ctypes.CDLL(file.name)
            except OSError as error:
                hint = "If that folder is mounted noexec, set TMPDIR to another."
                raise KernelError(f"Cannot load the kernel: {error}. {hint}") from None
        weakref.finalize(self, _ctypes.dlclose, self._library._handle).atexit = False

    def address(self, name: str) -> int:
        try:
            return address_of(self._library[name])
        except AttributeError:
            raise KernelError(f"The listing has no global function named {name!r}.") from None


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
