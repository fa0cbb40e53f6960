"""The operating system: what Linux, macOS or Windows says of this machine, and every call that differs between them.

All that gemmlab knows of the machine comes through `host()`, so a test that sets `_host` replaces it everywhere.
Modules that only some systems have are imported where they are used.
"""

from gemmlab.host.files import (
    HAS_DESCRIPTOR_LOCKS,
    close_and_remove,
    is_private,
    lock_file,
    replace_file,
    set_byte_lock,
)
from gemmlab.host.machine import AARCH64, NEEDS, Host, detect
from gemmlab.host.memory import CodePages, huge_pages
from gemmlab.host.processes import (
    NOT_STARTED,
    Pipes,
    at_fork,
    become,
    crash_of,
    ending_of,
    fatal_if_crashing,
    forbid_core_dumps,
    keep_full_speed,
    kill_group,
    killed_from_outside,
    raw_terminal,
    seconds_queued,
    start_group,
    terminate_group,
)
from gemmlab.host.session import (
    BACKSLASH_ESCAPES,
    PROGRAM_SUFFIX,
    command_line,
    expand_home,
    has_display,
    is_root,
    shared_temporary_folder,
)
from gemmlab.host.threads import (
    CAN_PIN,
    TICK_SECONDS,
    Event,
    cores_of,
    cpu_clocks,
    cpu_seconds,
    new_semaphore,
    pin_thread,
    pool_functions,
    sleeps,
)

__all__ = [
    "BACKSLASH_ESCAPES", "CAN_PIN", "HAS_DESCRIPTOR_LOCKS", "NEEDS", "NOT_STARTED", "PROGRAM_SUFFIX",
    "TICK_SECONDS", "CodePages",
    "Event", "Host", "Pipes", "at_fork", "become", "close_and_remove", "command_line", "cores_of", "cpu_clocks",
    "cpu_name", "cpu_seconds", "crash_of", "detect", "ending_of", "expand_home", "fatal_if_crashing",
    "forbid_core_dumps", "has_display", "host", "huge_pages", "is_aarch64", "is_private", "is_root", "keep_full_speed",
    "kill_group", "killed_from_outside", "lock_file", "new_semaphore", "permitted_cores", "pin_thread",
    "pool_functions", "raw_terminal", "replace_file", "seconds_queued", "set_byte_lock", "shared_temporary_folder",
    "sleeps", "start_group", "terminate_group", "widest_isa",
]  # fmt: skip

_host: Host | None = None


def host() -> Host:
    global _host
    if _host is None:
        _host = detect()
    return _host


def cpu_name() -> str:
    return host().name


def is_aarch64() -> bool:
    return host().architecture in AARCH64


def widest_isa() -> str | None:
    """The best instruction set that this machine runs, of those that have a writer."""
    return next((isa for isa, features in NEEDS.items() if features <= host().features), None)


def permitted_cores() -> int:
    """How many threads can run at once: the affinity mask, less whatever a container's CPU quota withholds."""
    # A fraction rounds down: a thread that the quota cannot feed is throttled in the middle of a timing.
    return max(1, int(min(len(host().affinity()), host().quota)))
