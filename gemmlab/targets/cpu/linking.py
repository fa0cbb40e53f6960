"""Building an export's sources into a shared library, or into a DLL and its import library."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from gemmlab.errors import MachineError
from gemmlab.host import permitted_cores
from gemmlab.targets.cpu.assemble import OLDEST_MACOS, system_compiler
from gemmlab.targets.toolchain import find_zig, run, temporary_folder

OLDEST_GLIBC = "2.17"  # the first for 64-bit Arm
# What a DLL may call. Both libraries are part of Windows 10.
IMPORTS = {
    "kernel32": "CloseHandle CreateSemaphoreW CreateThread FlsAlloc FlsGetValue FlsSetValue GetActiveProcessorCount "
    "GetCurrentProcess GetModuleHandleExW GetProcessAffinityMask InitOnceExecuteOnce ReleaseSemaphore SwitchToThread "
    "VirtualAlloc VirtualFree WaitForSingleObject",
    "ucrtbase": "erfc exp free malloc memchr memcmp memcpy memmove memset sqrt strchr",
}


def shared_name(prefix: str, triple: str) -> str:
    return f"{prefix}.dll" if "windows" in triple else f"lib{prefix}.{'dylib' if 'macos' in triple else 'so'}"


def name_flag(prefix: str, triple: str) -> str:
    """For a Unix linker: the name by which programs will look the library up."""
    name = shared_name(prefix, triple)
    return f"-Wl,-install_name,@rpath/{name}" if "macos" in triple else f"-Wl,-soname,{name}"


def built_library(files: Mapping[str, str], prefix: str, triple: str) -> dict[str, bytes]:
    """Its files by name. They are built with ziglang for any platform, or else with the system's `cc` for its own."""
    products, units = [shared_name(prefix, triple)], [name for name in files if name.endswith((".c", ".S"))]
    with temporary_folder() as folder, ThreadPoolExecutor(permitted_cores()) as tools:
        for name, text in files.items():
            Path(folder, name).write_bytes(text.encode(errors="replace"))
        if zig := find_zig():
            list(tools.map(partial(_run, folder), (_compile(zig, unit, triple) for unit in units)))
            if "windows" in triple:
                _link_dll(zig, units, prefix, folder)
                products.append(f"{prefix}.lib")
            else:
                _run(folder, _link(zig, units, products[0], triple))
        elif cc := system_compiler(triple):
            options = "-O3", "-shared", "-fPIC", "-pthread", name_flag(prefix, triple)
            _run(folder, [cc, *options, *units, "-lm", "-o", products[0]])
        else:
            raise MachineError(f"No compiler for {triple} was found. Install one with `pip install ziglang`.")
        return {name: Path(folder, name).read_bytes() for name in products}


def _platform(triple: str) -> list[str]:
    """The oldest system that the library should load on. Left unsaid, it would be a recent one."""
    return ["-target", f"{triple}.{OLDEST_MACOS if 'macos' in triple else OLDEST_GLIBC}"]


def _compile(zig: str, unit: str, triple: str) -> list[str]:
    """`zig cc` knows where a Unix platform's headers are. Naming the triple keeps the C to its oldest CPUs."""
    if unit.endswith(".c") and "windows" in triple:  # its headers are all in one folder
        headers = (f"-isystem{Path(zig).parent / 'lib' / part}" for part in ("include", "libc/include/any-windows-any"))
        return [
            zig,
            "clang",
            f"--target={triple}",
            "-nostdinc",
            *headers,
            "-D_UCRT",
            "-O3",
            "-c",
            unit,
            "-o",
            f"{unit}.o",
        ]
    if unit.endswith(".c"):
        return [zig, "cc", *_platform(triple), "-O3", "-g0", "-fPIC", "-c", unit, "-o", f"{unit}.o"]
    return [zig, "clang", f"--target={triple}", "-c", unit, "-o", f"{unit}.o"]


def _link(zig: str, units: Sequence[str], product: str, triple: str) -> list[str]:
    """`zig cc` would first spend many seconds on runtime libraries of its own, which nothing here calls."""
    name = ["-install_name", f"@rpath/{product}"] if "macos" in triple else [f"-fsoname={product}"]
    bare = ["-fno-compiler-rt", "-fno-ubsan-rt", "-OReleaseFast", "-fno-strip"]
    objects = [f"{unit}.o" for unit in units]
    return [zig, "build-lib", "-dynamic", "-lc", *_platform(triple), *bare, *name, *objects, f"-femit-bin={product}"]


def _link_dll(zig: str, units: Sequence[str], prefix: str, folder: str) -> None:
    """Zig's own import libraries come only with a long build of MinGW's, so we make small ones."""
    imports = []
    for name, functions in IMPORTS.items():
        Path(folder, f"{name}.def").write_bytes(
            "\n".join([f"LIBRARY {name}.dll", "EXPORTS", *functions.split()]).encode()
        )
        _run(folder, [zig, "dlltool", "-m", "i386:x86-64", "-d", f"{name}.def", "-l", f"{name}.lib"])
        imports.append(f"{name}.lib")
    options = ["-dll", "-noentry", "-nodefaultlib", "-timestamp:0", f"-def:{prefix}.def", f"-implib:{prefix}.lib"]
    _run(folder, [zig, "lld-link", *options, *(f"{unit}.o" for unit in units), *imports, f"-out:{prefix}.dll"])


def _run(folder: str, command: Sequence[str]) -> None:
    """Zig's caches go with the folder, so that an export needs no home directory and leaves nothing in it."""
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), os.path.join(folder, "cache"))
    run(command, folder, refusal="The library does not build:", env=os.environ | caches)
