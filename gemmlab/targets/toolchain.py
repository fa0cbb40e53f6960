"""Running an assembler and a linker. ziglang's LLVM has them for every CPU and for AMD's GPUs."""

import importlib.util
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from gemmlab.errors import KernelError, MachineError

# No fault in a program raises these. They come from a user, a batch system, or a limit on memory, time or files.
STOPPED_FROM_OUTSIDE = frozenset(
    number
    for number in signal.Signals
    if number.name in ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT", "SIGXCPU", "SIGXFSZ")
)
ROOM_BYTES = 1 << 20  # more than building a kernel takes
NOT_STARTED = 127  # the exit status where a tool's own libraries cannot be loaded
_SHORTAGE = re.compile(r"out of memory|cannot allocate memory|no space left|quota exceeded|bad_alloc", re.IGNORECASE)


@cache
def find_zig() -> str | None:
    """The binary itself: going through `python -m ziglang` would take longer than assembling."""
    spec = importlib.util.find_spec("ziglang")
    return shutil.which("zig", path=Path(spec.origin).parent) if spec and spec.origin else None


@contextmanager
def temporary_files() -> Iterator[None]:
    """Around work with temporary files, whose failure is the machine's fault."""
    try:
        yield
    except OSError as error:
        folder = tempfile.tempdir or os.environ.get("TMPDIR") or "of this system"
        raise MachineError(
            f"Cannot write in the temporary folder {folder}: {error.strerror or error}. "
            "Free some space there, or set TMPDIR to another folder."
        ) from error


@contextmanager
def temporary_folder() -> Iterator[str]:
    with temporary_files(), tempfile.TemporaryDirectory(prefix="gemmlab-") as folder:
        yield folder


def build(commands: Iterable[Sequence[str]], source_name: str, source: str, product_name: str) -> bytes:
    """Run the commands in a new folder that holds the source, and return the file that they make."""
    with temporary_folder() as folder:
        Path(folder, source_name).write_text(source, encoding="utf-8", errors="replace")
        for command in commands:
            run(command, folder)
        return Path(folder, product_name).read_bytes()


def run(
    command: Sequence[str],
    folder: str,
    *,
    refusal: str = "The listing does not assemble:",
    env: Mapping[str, str] | None = None,
) -> str:
    """Run a tool in a `temporary_folder`, and return what it prints. It tells the machine's faults from the text's."""
    tool = Path(command[0]).name
    try:
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    except OSError as error:
        raise MachineError(f"Cannot run {command[0]}: {error.strerror}.") from error
    said = (done.stderr + done.stdout).decode(errors="replace")
    if not done.returncode:
        return said
    # Tools report a full disk in many ways, or just crash. So we try a write of our own, which raises OSError.
    Path(folder, "room").write_bytes(bytes(ROOM_BYTES))
    if -done.returncode in STOPPED_FROM_OUTSIDE:
        raise MachineError(f"{tool} was killed from outside ({signal.Signals(-done.returncode).name}).")
    complaint = said.splitlines()[:6]
    if done.returncode == NOT_STARTED or (complaint and _SHORTAGE.search(complaint[0])):
        raise MachineError(f"{tool} cannot work on this machine: {' '.join(complaint[:1])}")
    raise KernelError("\n".join([refusal, *complaint]))
