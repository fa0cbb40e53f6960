"""The CPU toolchain: this machine's platform, and assembling and loading with ziglang's LLVM or else `cc`."""

import _ctypes
import ctypes
import shutil
import tempfile
import weakref
from typing import Any

from gemmlab import host
from gemmlab.errors import KernelError, MachineError
from gemmlab.kernels.cpu.plan import AVX2, AVX512, LINUX, MACOS, NEON, WINDOWS, Isa, System
from gemmlab.targets.cpu.dll import LoadedDll
from gemmlab.targets.toolchain import PE, build, find_zig, temporary_files

ISAS = {isa.name: isa for isa in (AVX512, AVX2, NEON)}
SOURCE, OBJECT, SHARED = "kernel.S", "kernel.o", "kernel.so"
OLDEST_MACOS = "11.0"  # the first for Apple silicon


def host_system() -> System | None:
    """None where no kernel runs."""
    windows = WINDOWS if host.host().architecture == "x86_64" else None
    return {"linux": LINUX, "darwin": MACOS, "windows": windows}.get(host.host().system)


def default_system(isa: Isa) -> System:
    """This machine's, if the instruction set has a writer for it."""
    system = host_system() or LINUX
    return LINUX if system == WINDOWS and isa.machine != "x86_64" else system


def baseline() -> Isa:
    """An instruction set of this machine's family, for code that uses no vectors."""
    isa = NEON if host.is_aarch64() else AVX2
    return isa._replace(system=default_system(isa))


def system_compiler(triple: str) -> str | None:
    """What serves where ziglang is missing. Windows has none of its own."""
    return shutil.which("cc") if triple == baseline().triple and host_system() != WINDOWS else None


def _commands(triple: str) -> list[list[str]]:
    macos = triple.endswith("-macos")
    if zig := find_zig():
        clang = [zig, "clang", f"--target={triple}"]
        if triple.endswith(WINDOWS.triple):
            # A process is slow to start there, and clang starts two more if it must both preprocess and assemble.
            steps = [[*clang, "-E", SOURCE, "-o", "plain.s"], [*clang, "-c", "plain.s", "-o", OBJECT]]
            # As MinGW's linker does, this one exports every global symbol.
            link = ["lld-link", "-lldmingw", "-dll", "-noentry", "-noimplib", "-timestamp:0", OBJECT, f"-out:{SHARED}"]
            return [*steps, [zig, *link]]
        if not macos:
            link = ["ld.lld", "-shared", "--no-undefined", OBJECT, "-o", SHARED]
        else:
            # macOS loads only what names libSystem (-lc), and on Arm only what is signed, which this linker does.
            link = ["build-lib", "-dynamic", "-target", f"{triple}.{OLDEST_MACOS}", "-lc", "-fno-compiler-rt"]
            link += ["-fno-ubsan-rt", "--cache-dir", ".", "--global-cache-dir", ".", OBJECT, f"-femit-bin={SHARED}"]
        return [[*clang, "-c", SOURCE, "-o", OBJECT], [zig, *link]]
    if cc := system_compiler(triple):
        return [[cc, "-shared", *([] if macos else ["-nostdlib"]), SOURCE, "-o", SHARED]]
    raise MachineError(f"No assembler for {triple} was found. Install one with `pip install ziglang`.")


def assemble(source: str, *, triple: str | None = None, cached: bool = False) -> bytes:
    """An ELF shared object, a Mach-O dylib or a DLL. It is for this machine unless `triple` names another."""
    return build(_commands(triple or baseline().triple), SOURCE, source, SHARED, cached=cached)


class SharedObject:
    """It is unloaded with its last reference, as a long study loads many thousands."""

    def __init__(self, binary: bytes) -> None:
        self._library = _load_dll(binary) if binary.startswith(PE) else self._open(binary)

    def _open(self, binary: bytes) -> ctypes.CDLL:
        with temporary_files(), tempfile.NamedTemporaryFile(prefix="gemmlab-", suffix=".so") as file:
            file.write(binary)
            file.flush()
            try:
                library = ctypes.CDLL(file.name)
            except OSError as error:
                if "symbol" in str(error).lower():  # an edited listing names one that nothing defines
                    raise KernelError(f"Cannot load the kernel: {error}.") from None
                hint = "If that folder is mounted noexec, set TMPDIR to another."
                raise MachineError(f"Cannot load the kernel: {error}. {hint}") from None
        weakref.finalize(self, _ctypes.dlclose, library._handle).atexit = False
        return library

    def address(self, name: str) -> int:
        try:
            return address_of(self._library[name])
        except (AttributeError, KeyError):
            raise KernelError(f"The listing has no global function named {name!r}.") from None


def _load_dll(binary: bytes) -> LoadedDll:
    try:
        return LoadedDll(binary)
    except OSError as error:
        raise MachineError(f"Cannot load the kernel, as Windows gives it no memory to run in: {error}.") from None


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
