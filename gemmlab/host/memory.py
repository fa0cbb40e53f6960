"""Memory straight from the system: for packing buffers, and on Windows for code."""

import ctypes
import mmap
import sys
import weakref
from contextlib import suppress

from gemmlab.host import win32


def huge_pages(size: int) -> mmap.mmap:
    """Private memory, in huge pages where the system grants them. Windows grants none to an ordinary user."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


class CodePages:
    """Windows' memory for generated code. It is freed with its last reference, and each method raises OSError."""

    def __init__(self, size: int) -> None:
        self.address = win32.call(
            "VirtualAlloc", None, size, win32.MEM_RESERVE | win32.MEM_COMMIT, win32.PAGE_READWRITE
        )
        self._tables: list[int] = []
        weakref.finalize(self, _free, self.address, self._tables).atexit = False

    def write(self, offset: int, content: bytes) -> None:
        ctypes.memmove(self.address + offset, content, len(content))

    def seal(self, offset: int, size: int, *, executable: bool) -> None:
        """These pages can no longer be written."""
        protection, before = win32.PAGE_EXECUTE_READ if executable else win32.PAGE_READONLY, win32.DWORD()
        win32.call("VirtualProtect", self.address + offset, size, protection, ctypes.byref(before))
        win32.call("FlushInstructionCache", win32.call("GetCurrentProcess"), self.address + offset, size)

    def add_function_table(self, offset: int, functions: int) -> None:
        """With it, an exception or a debugger can walk the stack through these functions."""
        win32.call("RtlAddFunctionTable", self.address + offset, functions, self.address)
        self._tables.append(self.address + offset)


def _free(address: int, tables: list[int]) -> None:
    for table in tables:
        win32.attempt("RtlDeleteFunctionTable", table)
    win32.attempt("VirtualFree", address, 0, win32.MEM_RELEASE)
