"""The little that targets need to know of ELF files."""

import struct

EXECUTABLE = 0x4


def code_bytes(elf: bytes) -> int:
    """The size of the executable sections of a 64-bit ELF file."""
    (table,), (stride, count) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<HH", elf, 0x3A)
    sections = (struct.unpack_from("<8xQ16xQ", elf, table + index * stride) for index in range(count))
    return sum(size for flags, size in sections if flags & EXECUTABLE)
