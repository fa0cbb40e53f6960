"""The operating system: what Linux or macOS says of this machine, and every call that differs between systems.

All that gemmlab knows of the machine comes through `host()`, so a test that sets `_host` replaces it everywhere.
Modules that only Unix has are imported where they are used, so that files can be read on any system.
"""

import ctypes
import math
import mmap
import os
import platform
import re
import secrets
import signal
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gemmlab.errors import UnsupportedError

# The extensions that each instruction set's kernels need, the widest first.
NEEDS = {
    "avx512": frozenset({"avx2", "fma", "avx512f", "avx512vl"}),
    "avx2": frozenset({"avx2", "fma"}),
    "neon": frozenset({"neon"}),
}

# No fault in a program raises these. They come from a user, a batch system, or a limit on memory, time or files.
_SIGNALS_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT", "SIGXCPU", "SIGXFSZ")
_ROOT = Path("/")
_AARCH64 = ("aarch64", "arm64")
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


_host: Host | None = None


def host() -> Host:
    global _host
    if _host is None:
        _host = detect()
    return _host


def cpu_name() -> str:
    return host().name


def is_aarch64() -> bool:
    return host().architecture in _AARCH64


def widest_isa() -> str | None:
    """The best instruction set that this machine runs, of those that have a writer."""
    return next((isa for isa, features in NEEDS.items() if features <= host().features), None)


def permitted_cores() -> int:
    """How many threads can run at once: the affinity mask, less whatever a container's CPU quota withholds."""
    # A fraction rounds down: a thread that the quota cannot feed is throttled in the middle of a timing.
    return max(1, int(min(len(host().affinity()), host().quota)))


def detect() -> Host:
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
    if architecture in _AARCH64:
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
    """A machine with no third level repeats its second."""
    found: dict[int, int] = {}
    for folder in (_ROOT / "sys/devices/system/cpu/cpu0/cache").glob("index*"):
        size, tier = re.fullmatch(r"(\d+)([KM]?)", _read(folder / "size")), _read(folder / "level")
        if size and tier.isdigit() and _read(folder / "type") != "Instruction":
            found[int(tier)] = int(size[1]) << {"": 0, "K": 10, "M": 20}[size[2]]
    for level, key in {1: "l1dcachesize", 2: "l2cachesize", 3: "l3cachesize"}.items():
        # On Apple silicon the plain keys describe the efficiency cores.
        if (text := sysctl.get(f"hw.perflevel0.{key}") or sysctl.get(f"hw.{key}", "")).isdigit():
            found[level] = int(text)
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
        return (_ROOT / path).read_text(errors="replace").strip()
    except OSError:
        return ""


def _cpuinfo() -> dict[str, str]:
    return {key.lower(): value for key, value in _pairs(_read("proc/cpuinfo").split("\n\n")[0]).items()}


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


# The user's session


def is_root() -> bool:
    return os.geteuid() == 0


def has_display() -> bool:
    """Without one, Python would open a text browser over whatever the terminal shows."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


# Threads and their clocks

CAN_PIN = hasattr(os, "sched_setaffinity")


def pin_thread(core: int) -> None:
    """The calling thread, and those that it starts from now on."""
    os.sched_setaffinity(0, {core})


def cores_of(threads: Iterable[threading.Thread]) -> set[int]:
    """The cores on which these threads may run. Empty on a system that cannot pin them."""
    cores: set[int] = set()
    for thread in threads if CAN_PIN else ():
        with suppress(ProcessLookupError):
            cores |= os.sched_getaffinity(thread.native_id or 0)
    return cores


def cpu_clocks(threads: Iterable[threading.Thread]) -> list[int]:
    """Each running thread's CPU-time clock. macOS has no such clock for another thread."""
    if not hasattr(time, "pthread_getcpuclockid"):
        return []
    return [time.pthread_getcpuclockid(thread.ident) for thread in threads if thread.ident]


def cpu_seconds(clocks: Iterable[int]) -> list[float]:
    """The calling thread's CPU time, and then that on each of these `cpu_clocks`."""
    return list(map(time.clock_gettime, (time.CLOCK_THREAD_CPUTIME_ID, *clocks)))


def sleeps() -> int:
    """How often this process's threads have given up their cores of their own accord."""
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw


def new_semaphore() -> int:
    """The address of a POSIX semaphore at zero, which is never freed."""
    if sys.platform == "darwin":
        return _named_semaphore()
    libc, memory = ctypes.CDLL(None), ctypes.create_string_buffer(128)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))
    address = ctypes.addressof(memory) + -ctypes.addressof(memory) % 64  # a cache line of its own
    libc.sem_init(ctypes.c_void_p(address), 0, 0)
    return address


def _named_semaphore() -> int:
    """macOS has no other kind. The name, of at most 31 letters there, is removed at once."""
    libc, name = ctypes.CDLL(None, use_errno=True), f"/gemmlab-{secrets.token_hex(8)}".encode()
    # Apple silicon passes variadic arguments on the stack, so ctypes must be told of the fixed ones alone.
    libc.sem_open.argtypes, libc.sem_open.restype = (ctypes.c_char_p, ctypes.c_int), ctypes.c_ssize_t
    semaphore = libc.sem_open(name, os.O_CREAT | os.O_EXCL, ctypes.c_uint(0o600), ctypes.c_uint(0))
    if semaphore in (0, -1):
        raise UnsupportedError(f"No semaphore for the threads: {os.strerror(ctypes.get_errno())}. Use threads=1.")
    libc.sem_unlink(name)
    return semaphore


def huge_pages(size: int) -> mmap.mmap:
    """Private memory, in huge pages where the system grants them."""
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


# Child processes


def start_group(command: list[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Start a program in a process group of its own, so that Ctrl-C is for the caller to handle."""
    return subprocess.Popen(command, start_new_session=True, **options)


def terminate_group(child: "subprocess.Popen[bytes]") -> None:
    """Ask the program and its children to end."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGTERM)


def kill_group(child: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)


def killed_from_outside(status: int) -> str | None:
    """The name of the signal behind a child's exit status, unless the program may have brought it on itself."""
    return next((each.name for each in signal.Signals if each == -status and each.name in _SIGNALS_FROM_OUTSIDE), None)


def signal_meaning(status: int) -> str | None:
    """For the negative exit status of a child that a signal ended."""
    return signal.strsignal(-status)


def seconds_queued(pid: int) -> float:
    """How long a process has waited for a core, in all. Only Linux says."""
    fields = _read(f"proc/{pid}/schedstat").split()
    return int(fields[1]) / 1e9 if len(fields) > 1 else 0.0


def forbid_core_dumps() -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def raw_terminal() -> tuple[int, int]:
    """The descriptors of a pseudo-terminal that changes no byte: the end to read, and the end for a child to write."""
    import tty

    ours, theirs = os.openpty()
    tty.setraw(theirs)
    return ours, theirs


# File locks. Both kinds raise BlockingIOError or PermissionError if another process holds the lock.

HAS_DESCRIPTOR_LOCKS = sys.platform == "linux"


def lock_file(descriptor: int) -> None:
    """Lock a whole file for this process, until it closes any descriptor of that file."""
    import fcntl

    fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def set_byte_lock(descriptor: int, offset: int, *, locked: bool) -> None:
    """With HAS_DESCRIPTOR_LOCKS. The lock belongs to the descriptor, so the process's other locks leave it alone."""
    import fcntl

    kind = fcntl.F_WRLCK if locked else fcntl.F_UNLCK
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, offset, 1, 0))  # struct flock


def is_private(folder: Path) -> bool:
    """Whether it is this user's, and nobody else may write in it."""
    found = folder.stat()
    return found.st_uid == os.geteuid() and not found.st_mode & 0o022
