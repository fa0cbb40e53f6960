"""This machine, as Linux or macOS describes it: its CPU, caches, memory, and the cores that we may use."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

# The extensions that each instruction set's kernels need, the widest first.
NEEDS = {
    "avx512": frozenset({"avx2", "fma", "avx512f", "avx512vl"}),
    "avx2": frozenset({"avx2", "fma"}),
    "neon": frozenset({"neon"}),
}

_ROOT = Path("/")
_FALLBACK_CACHES = {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}
_MEMORY_LIMITS = ("sys/fs/cgroup/memory.max", "sys/fs/cgroup/memory/memory.limit_in_bytes")
# Linux names no Arm core; it gives the implementer and part numbers.
_ARM_CORES = {"0xd08": "Cortex-A72", "0xd0b": "Cortex-A76", "0xd0c": "Neoverse-N1", "0xd40": "Neoverse-V1"}
_ARM_CORES |= {"0xd49": "Neoverse-N2", "0xd4f": "Neoverse-V2"}


def permitted_cores() -> int:
    """How many threads can run at once: the affinity mask, less whatever a container's CPU quota withholds."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A fraction rounds down: a thread that the quota cannot feed is throttled in the middle of a timing.
    return max(1, int(min([cores, *_quotas()])))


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


@cache
def cpu_name() -> str:
    info = _cpuinfo()
    arm = _ARM_CORES.get(info.get("cpu part", "")) if info.get("cpu implementer") == "0x41" else None
    name = info.get("model name") or (arm and f"Arm {arm}") or _sysctl().get("machdep.cpu.brand_string")
    return " ".join((name or platform.processor() or platform.machine() or "unknown CPU").split())


def is_aarch64() -> bool:
    return platform.machine().lower() in ("aarch64", "arm64")


@cache
def cpu_features() -> frozenset[str]:
    """The instruction-set extensions that this process can run, in lower case and in Linux's x86 spelling, or neon."""
    # Only the process's own architecture counts. Under an emulator the system may describe the machine beneath,
    # and 32-bit Arm has a NEON of another assembly language.
    if is_aarch64():
        return NEEDS["neon"]
    mac = _sysctl()
    lists = [_cpuinfo().get("flags"), mac.get("machdep.cpu.features"), mac.get("machdep.cpu.leaf7_features")]
    flags = set(" ".join(filter(None, lists)).lower().split())
    switched_on = (key for key, value in mac.items() if key.startswith("hw.optional.") and value == "1")
    flags |= {key.split(".")[-1].lower().removesuffix("_0") for key in switched_on}  # such as avx2_0
    return frozenset(flags - NEEDS["neon"])


def widest_isa() -> str | None:
    """The best instruction set that this machine runs, of those that have a writer."""
    return next((isa for isa, features in NEEDS.items() if features <= cpu_features()), None)


def memory_bytes() -> int:
    """The machine's memory, or the container's limit if that is less."""
    limits = [int(text) for text in map(_read, _MEMORY_LIMITS) if text.isdigit()]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def cache_bytes() -> dict[int, int]:
    """The size of one data cache at levels 1, 2 and 3. A machine with no third level repeats its second."""
    found: dict[int, int] = {}
    for folder in (_ROOT / "sys/devices/system/cpu/cpu0/cache").glob("index*"):
        size, tier = re.fullmatch(r"(\d+)([KM]?)", _read(folder / "size")), _read(folder / "level")
        if size and tier.isdigit() and _read(folder / "type") != "Instruction":
            found[int(tier)] = int(size[1]) << {"": 0, "K": 10, "M": 20}[size[2]]
    for level, key in {1: "l1dcachesize", 2: "l2cachesize", 3: "l3cachesize"}.items():
        # On Apple silicon the plain keys describe the efficiency cores.
        if (text := _sysctl().get(f"hw.perflevel0.{key}") or _sysctl().get(f"hw.{key}", "")).isdigit():
            found[level] = int(text)
    found = {level: size for level, size in found.items() if size}
    return _FALLBACK_CACHES | ({3: found[2]} if 2 in found else {}) | found


def _read(path: str | Path) -> str:
    try:
        return (_ROOT / path).read_text(errors="replace").strip()
    except OSError:
        return ""


def _cpuinfo() -> dict[str, str]:
    return {key.lower(): value for key, value in _pairs(_read("proc/cpuinfo").split("\n\n")[0]).items()}


@cache
def _sysctl() -> dict[str, str]:
    if sys.platform != "darwin":
        return {}
    try:
        done = subprocess.run(["/usr/sbin/sysctl", "hw", "machdep.cpu"], capture_output=True, text=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return {}
    return _pairs(done.stdout)


def _pairs(text: str) -> dict[str, str]:
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in text.splitlines())}
