"""Running assemblers and linkers, and reading their object files. ziglang's LLVM serves CPUs and AMD's GPUs."""

import functools
import importlib.util
import os
import re
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from gemmlab import host
from gemmlab.errors import KernelError, MachineError
from gemmlab.targets import cache

ROOM_BYTES = 1 << 20  # more than building a kernel takes
_SHORTAGE = re.compile(
    r"out of memory|cannot allocate memory|no space left|quota exceeded|bad_alloc|not enough space", re.IGNORECASE
)
EXECUTABLE = 0x4
MACH_O, SEGMENT, PURE_INSTRUCTIONS = b"\xcf\xfa\xed\xfe", 0x19, 0x80000000
PE, PE_EXECUTE, PE_WRITE = b"MZ", 0x20000000, 0x80000000


@functools.cache
def find_zig() -> str | None:
    """The binary itself: going through `python -m ziglang` would take longer than assembling."""
    spec = importlib.util.find_spec("ziglang")
    name = f"zig{host.PROGRAM_SUFFIX}"
    return shutil.which(str(Path(spec.origin).with_name(name))) if spec and spec.origin else None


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
    with temporary_files(), tempfile.TemporaryDirectory(prefix="gemmlab-", ignore_cleanup_errors=True) as folder:
        yield folder


def build(
    commands: Sequence[Sequence[str]], source_name: str, source: str, product_name: str, *, cached: bool = False
) -> bytes:
    """Run the commands in a new folder that holds the source, and return the file that they make."""
    if cached:
        words = [word for tool, *options in commands for word in (cache.tool_identity(tool), *options)]
        return cache.cached([*words, source], functools.partial(build, commands, source_name, source, product_name))
    with temporary_folder() as folder:
        Path(folder, source_name).write_bytes(source.encode(errors="replace"))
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
    if cause := host.killed_from_outside(done.returncode, silent=not said):
        raise MachineError(f"{tool} was killed from outside ({cause}).")
    complaint = said.splitlines()[:6]
    if done.returncode in host.NOT_STARTED or (complaint and _SHORTAGE.search(complaint[0])):
        raise MachineError(f"{tool} cannot work on this machine: {' '.join(complaint[:1])}")
    raise KernelError("\n".join([refusal, *complaint]))


def code_bytes(binary: bytes) -> int:
    """The size of the executable sections of a 64-bit file."""
    if binary.startswith(PE):
        return sum(section.size for section in pe_sections(binary) if section.flags & PE_EXECUTE)
    return sum(_mach_o_code(binary)) if binary.startswith(MACH_O) else _elf_code(binary)


def _elf_code(elf: bytes) -> int:
    (table,), (stride, count) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<HH", elf, 0x3A)
    sections = (struct.unpack_from("<8xQ16xQ", elf, table + index * stride) for index in range(count))
    return sum(size for flags, size in sections if flags & EXECUTABLE)


def _mach_o_code(binary: bytes) -> Iterator[int]:
    """Load commands follow a header of 32 bytes. A segment's has 72, and then 80 for each of its sections."""
    (commands,), start = struct.unpack_from("<I", binary, 16), 32
    for _ in range(commands):
        kind, length = struct.unpack_from("<II", binary, start)
        if kind == SEGMENT:
            sections = struct.iter_unpack("<40xQ16xI12x", binary[start + 72 : start + length])
            yield from (size for size, flags in sections if flags & PURE_INSTRUCTIONS)
        start += length


class PeSection(NamedTuple):
    offset: int  # in memory
    size: int
    flags: int
    content: bytes  # the rest of it is zero


def pe_header(dll: bytes) -> int:
    return struct.unpack_from("<I", dll, 0x3C)[0]


def pe_sections(dll: bytes) -> list[PeSection]:
    """Rows of 40 bytes follow a header of 24 and its options."""
    count, options = struct.unpack_from("<6xH12xH", dll, pe_header(dll))
    table = pe_header(dll) + 24 + options
    rows = struct.iter_unpack("<8x4I12xI", dll[table : table + 40 * count])
    return [PeSection(at, size, flags, dll[start : start + min(size, kept)]) for size, at, kept, start, flags in rows]
