"""What the system says of this machine: its processor, caches, cores and memory."""

import ctypes
import math
import os
import platform
import re
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gemmlab.host import win32

# The extensions that each instruction set's kernels need, the widest first.
NEEDS = {
    "avx512": frozenset({"avx2", "fma", "avx512f", "avx512vl"}),
    "avx2": frozenset({"avx2", "fma"}),
    "neon": frozenset({"neon"}),
}

_ROOT = Path("/")
AARCH64 = ("aarch64", "arm64")
_FALLBACK_CACHES = {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}
_MEMORY_LIMITS = ("sys/fs/cgroup/memory.max", "sys/fs/cgroup/memory/memory.limit_in_bytes")
# Linux names no Arm core; it gives the implementer and part numbers.
_ARM_CORES = {"0xd08": "Cortex-A72", "0xd0b": "Cortex-A76", "0xd0c": "Neoverse-N1", "0xd40": "Neoverse-V1"}
_ARM_CORES |= {"0xd49": "Neoverse-N2", "0xd4f": "Neoverse-V2"}


@dataclass(frozen=True)
class Host:
    name: str
    architecture: str  # as `uname -m` has it, such as x86_64, aarch64 or arm64
    system: str  # linux, darwin or windows
    features: frozenset[str]  # extensions that this process can run, in Linux's x86 spelling, or neon
    caches: Mapping[int, int]  # the bytes in one data cache at levels 1, 2 and 3
    memory_bytes: int  # the machine's, or the container's limit if that is less
    core_count: int
    cores: frozenset[int]  # those that this process had before it pinned itself
    affinity: Callable[[], frozenset[int]]  # those that the calling thread has now
    quota: float = math.inf  # a container's share of the CPU, in cores
    top_gigahertz: float | None = None


def detect() -> Host:
    return _detect_windows() if sys.platform == "win32" else _detect_unix()


def _detect_unix() -> Host:
    cpuinfo, sysctl, architecture = _cpuinfo(), _sysctl(), platform.machine().lower() or "unknown"
    return Host(
        name=_name(cpuinfo, sysctl),
        architecture=architecture,
        system=platform.system().lower(),
        features=_features(architecture, cpuinfo, sysctl),
        caches=_caches(sysctl),
        memory_bytes=_memory_bytes(),
        core_count=os.cpu_count() or 1,
        cores=_affinity(),
        affinity=_affinity,
        quota=min(_quotas(), default=math.inf),
        top_gigahertz=_top_gigahertz(),
    )


def _affinity() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def _quotas() -> Iterator[float]:
    """The quota, in cores, of this process's control group and of each one above it."""
    for line in _read("proc/self/cgroup").splitlines():
        if not (entry := re.fullmatch(r"\d+:((?:.*,)?cpu(?:,.*?)?)?:/(.*)", line)):
            continue
        controllers, group = entry[1], Path(entry[2])
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for mount in {controllers, "cpu"} if controllers else {""}:
            for folder in (group, *group.parents):
                text = " ".join(_read(Path("sys/fs/cgroup", mount, folder, name)) for name in files)
                if quota := re.fullmatch(r"(\d+) ([1-9]\d*)", text):
                    yield int(quota[1]) / int(quota[2])


def _name(cpuinfo: Mapping[str, str], sysctl: Mapping[str, str]) -> str:
    arm = _ARM_CORES.get(cpuinfo.get("cpu part", "")) if cpuinfo.get("cpu implementer") == "0x41" else None
    name = cpuinfo.get("model name") or (arm and f"Arm {arm}") or sysctl.get("machdep.cpu.brand_string")
    return " ".join((name or platform.processor() or platform.machine() or "unknown CPU").split())


def _features(architecture: str, cpuinfo: Mapping[str, str], sysctl: Mapping[str, str]) -> frozenset[str]:
    # Only the process's own architecture counts. Under an emulator the system may describe the machine beneath,
    # and 32-bit Arm has a NEON of another assembly language.
    if architecture in AARCH64:
        return NEEDS["neon"]
    lists = [cpuinfo.get("flags"), sysctl.get("machdep.cpu.features"), sysctl.get("machdep.cpu.leaf7_features")]
    flags = set(" ".join(filter(None, lists)).lower().split())
    switched_on = (key for key, value in sysctl.items() if key.startswith("hw.optional.") and value == "1")
    flags |= {key.split(".")[-1].lower().removesuffix("_0") for key in switched_on}  # such as avx2_0
    return frozenset(flags - NEEDS["neon"])


def _memory_bytes() -> int:
    limits = [int(text) for text in map(_read, _MEMORY_LIMITS) if text.isdigit()]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(limits, default=sys.maxsize)


def _caches(sysctl: Mapping[str, str]) -> dict[int, int]:
    found: dict[int, int] = {}
    for folder in (_ROOT / "sys/devices/system/cpu/cpu0/cache").glob("index*"):
        size, tier = re.fullmatch(r"(\d+)([KM]?)", _read(folder / "size")), _read(folder / "level")
        if size and tier.isdigit() and _read(folder / "type") != "Instruction":
            found[int(tier)] = int(size[1]) << {"": 0, "K": 10, "M": 20}[size[2]]
    for level, key in {1: "l1dcachesize", 2: "l2cachesize", 3: "l3cachesize"}.items():
        # On Apple silicon the plain keys describe the efficiency cores.
        if (text := sysctl.get(f"hw.perflevel0.{key}") or sysctl.get(f"hw.{key}", "")).isdigit():
            found[level] = int(text)
    return _all_levels(found)


def _all_levels(found: Mapping[int, int]) -> dict[int, int]:
    """A machine with no third level repeats its second."""
    found = {level: size for level, size in found.items() if size}
    return _FALLBACK_CACHES | ({3: found[2]} if 2 in found else {}) | found


def _top_gigahertz() -> float | None:
    """The fastest core's boost clock. The ACPI driver may list only the base clock, so it is not believed."""
    policies = list((_ROOT / "sys/devices/system/cpu/cpufreq").glob("policy*"))
    clocks = [_read(policy / "cpuinfo_max_freq") for policy in policies]
    if not clocks or not all(map(str.isdigit, clocks)) or _read(policies[0] / "scaling_driver") == "acpi-cpufreq":
        return None
    return max(map(int, clocks)) / 1e6


def _read(path: str | Path) -> str:
    try:
        return (_ROOT / path).read_text("utf-8", "replace").strip()
    except OSError:
        return ""


def _cpuinfo() -> dict[str, str]:
    return {key.lower(): value for key, value in _pairs(_read("proc/cpuinfo").split("\n\n")[0]).items()}


def _sysctl() -> dict[str, str]:
    if sys.platform != "darwin":
        return {}
    try:
        done = subprocess.run(["/usr/sbin/sysctl", "hw", "machdep.cpu"], capture_output=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return {}
    return _pairs(done.stdout.decode(errors="replace"))


def _pairs(text: str) -> dict[str, str]:
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in text.splitlines())}


# Windows


def _detect_windows() -> Host:
    # This process's architecture, which is not the machine's where Windows on Arm emulates x86-64.
    architecture = {"win-amd64": "x86_64", "win-arm64": "arm64"}.get(sysconfig.get_platform(), "x86")
    memory = win32.MemoryStatus(ctypes.sizeof(win32.MemoryStatus))
    win32.call("GlobalMemoryStatusEx", ctypes.byref(memory))
    return Host(
        name=" ".join(win32.processor_name().split()) or "unknown CPU",
        architecture=architecture,
        system="windows",
        features=NEEDS["neon"] if architecture in AARCH64 else _cpuid_features(),
        caches=_windows_caches(),
        memory_bytes=memory.physical,
        core_count=os.cpu_count() or 1,
        cores=_windows_affinity(),
        affinity=_windows_affinity,
    )


def _cpuid_features() -> frozenset[str]:
    """Windows has no call that tells of FMA, which some virtual machines hide. NumPy has asked the processor."""
    from numpy._core._multiarray_umath import __cpu_features__

    return frozenset(name.lower().replace("fma3", "fma") for name, present in __cpu_features__.items() if present)


def _windows_affinity() -> frozenset[int]:
    return win32.thread_cores(win32.call("GetCurrentThread"))


def _windows_caches() -> dict[int, int]:
    """Those of the first core."""
    size = ctypes.c_uint32()
    win32.attempt("GetLogicalProcessorInformation", None, ctypes.byref(size))
    parts = (win32.ProcessorPart * (size.value // ctypes.sizeof(win32.ProcessorPart)))()
    win32.attempt("GetLogicalProcessorInformation", parts, ctypes.byref(size))
    caches = [part for part in parts if part.relation == win32.RELATION_CACHE and part.cores & 1]
    return _all_levels({cache.level: cache.size for cache in caches if cache.kind in win32.DATA_CACHES})
