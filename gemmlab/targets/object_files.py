"""The little that targets need to know of object files: ELF, and on macOS Mach-O."""

import struct
from collections.abc import Iterator

EXECUTABLE = 0x4
MACH_O, SEGMENT, PURE_INSTRUCTIONS = b"\xcf\xfa\xed\xfe", 0x19, 0x80000000


def code_bytes(binary: bytes) -> int:
    """The size of the executable sections of a 64-bit file."""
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
