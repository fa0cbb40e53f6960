"""The CPU toolchain: this machine's platform, and assembling and loading with ziglang's LLVM or else `cc`."""

import _ctypes
import ctypes
import shutil
import tempfile
import weakref
from typing import Any

from gemmlab import host
from gemmlab.errors import KernelError, MachineError
from gemmlab.kernels.cpu.plan import AVX2, AVX512, LINUX, MACOS, NEON, Isa, System
from gemmlab.targets.toolchain import build, find_zig, temporary_files

ISAS = {isa.name: isa for isa in (AVX512, AVX2, NEON)}
SOURCE, OBJECT, SHARED = "kernel.S", "kernel.o", "kernel.so"
OLDEST_MACOS = "11.0"  # the first for Apple silicon


def host_system() -> System | None:
    """None where no kernel runs."""
    return {"linux": LINUX, "darwin": MACOS}.get(host.host().system)


def baseline() -> Isa:
    """An instruction set of this machine's family, for code that uses no vectors."""
    isa = NEON if host.is_aarch64() else AVX2
    return isa._replace(system=host_system() or LINUX)


def _commands(triple: str) -> list[list[str]]:
    macos = triple.endswith("-macos")
    if zig := find_zig():
        if not macos:
            link = ["ld.lld", "-shared", "--no-undefined", OBJECT, "-o", SHARED]
        else:
            # macOS loads only what names libSystem (-lc), and on Arm only what is signed, which this linker does.
            link = ["build-lib", "-dynamic", "-target", f"{triple}.{OLDEST_MACOS}", "-lc", "-fno-compiler-rt"]
            link += ["-fno-ubsan-rt", "--cache-dir", ".", "--global-cache-dir", ".", OBJECT, f"-femit-bin={SHARED}"]
        return [[zig, "clang", f"--target={triple}", "-c", SOURCE, "-o", OBJECT], [zig, *link]]
    if triple == baseline().triple and (cc := shutil.which("cc")):
        return [[cc, "-shared", *([] if macos else ["-nostdlib"]), SOURCE, "-o", SHARED]]
    raise MachineError(f"No assembler for {triple} was found. Install one with `pip install ziglang`.")


def assemble(source: str, *, triple: str | None = None, cached: bool = False) -> bytes:
    """An ELF shared object, or for macOS a Mach-O dylib. It is for this machine unless `triple` names another."""
    return build(_commands(triple or baseline().triple), SOURCE, source, SHARED, cached=cached)


class SharedObject:
    """It is unloaded with its last reference, as a long study loads many thousands."""

    def __init__(self, binary: bytes) -> None:
        with temporary_files(), tempfile.NamedTemporaryFile(prefix="gemmlab-", suffix=".so") as file:
            file.write(binary)
            file.flush()
            try:
                self._library = ctypes.CDLL(file.name)
            except OSError as error:
                if "symbol" in str(error).lower():  # an edited listing names one that nothing defines
                    raise KernelError(f"Cannot load the kernel: {error}.") from None
                hint = "If that folder is mounted noexec, set TMPDIR to another."
                raise MachineError(f"Cannot load the kernel: {error}. {hint}") from None
        weakref.finalize(self, _ctypes.dlclose, self._library._handle).atexit = False

    def address(self, name: str) -> int:
        try:
            return address_of(self._library[name])
        except AttributeError:
            raise KernelError(f"The listing has no global function named {name!r}.") from None


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
