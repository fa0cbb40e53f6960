"""From an export's C and assembly to a shared library, with ziglang for any platform or else the system's `cc`."""

import os
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from gemmlab.errors import MachineError
from gemmlab.host import permitted_cores
from gemmlab.library.export_cpu import name_flag, shared_name
from gemmlab.targets.cpu import platform
from gemmlab.targets.cpu.assemble import OLDEST_MACOS
from gemmlab.targets.toolchain import find_zig, run, temporary_folder

OLDEST_GLIBC = "2.17"  # the first for 64-bit Arm


def shared_library(files: Mapping[str, str], prefix: str, triple: str) -> bytes:
    product, units = shared_name(prefix, triple), [name for name in files if name.endswith((".c", ".S"))]
    with temporary_folder() as folder, ThreadPoolExecutor(permitted_cores()) as tools:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8", errors="replace")
        if zig := find_zig():
            list(tools.map(partial(_run, folder), (_compile(zig, unit, triple) for unit in units)))
            _run(folder, _link(zig, units, product, triple))
        elif triple == platform.baseline().triple and (cc := shutil.which("cc")):
            _run(folder, [cc, "-O3", "-shared", "-fPIC", "-pthread", name_flag(prefix, triple), *units, "-o", product])
        else:
            raise MachineError(f"No compiler for {triple} was found. Install one with `pip install ziglang`.")
        return Path(folder, product).read_bytes()


def _platform(triple: str) -> list[str]:
    """The oldest system that the library should load on. Left unsaid, it would be a recent one."""
    return ["-target", f"{triple}.{OLDEST_MACOS if 'macos' in triple else OLDEST_GLIBC}"]


def _compile(zig: str, unit: str, triple: str) -> list[str]:
    """Only `zig cc` knows where the platform's headers are. Naming the triple keeps the C to its oldest CPUs."""
    if unit.endswith(".c"):
        return [zig, "cc", *_platform(triple), "-O3", "-g0", "-fPIC", "-c", unit, "-o", f"{unit}.o"]
    return [zig, "clang", f"--target={triple}", "-c", unit, "-o", f"{unit}.o"]


def _link(zig: str, units: Sequence[str], product: str, triple: str) -> list[str]:
    """`zig cc` would first spend many seconds on runtime libraries of its own, which nothing here calls."""
    name = ["-install_name", f"@rpath/{product}"] if "macos" in triple else [f"-fsoname={product}"]
    bare = ["-fno-compiler-rt", "-fno-ubsan-rt", "-OReleaseFast", "-fno-strip"]
    objects = [f"{unit}.o" for unit in units]
    return [zig, "build-lib", "-dynamic", "-lc", *_platform(triple), *bare, *name, *objects, f"-femit-bin={product}"]


def _run(folder: str, command: Sequence[str]) -> None:
    """Zig's caches go with the folder, so that an export needs no home directory and leaves nothing in it."""
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), os.path.join(folder, "cache"))
    run(command, folder, refusal="The library does not build:", env=os.environ | caches)
