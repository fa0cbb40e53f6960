"""Loading a kernel's DLL from memory, as a just-in-time compiler places its code.

Windows loads a DLL only from a file, which cannot be deleted while it is loaded, and which a virus scanner reads first.
A study loads thousands, and a process that is killed would leave them behind. A kernel imports nothing, so its
sections need only be copied into place.
"""

import struct
from collections.abc import Iterator

from gemmlab import host
from gemmlab.targets.toolchain import PE_EXECUTE, PE_WRITE, pe_header, pe_sections

EXPORTS, FUNCTION_TABLE, RELOCATIONS = 0, 3, 5  # among the data directories
FUNCTION_BYTES = 12  # of a row in the function table
ABSOLUTE_ADDRESS = 10  # the only kind of relocation in 64-bit code


class Image:
    """A DLL's sections, laid out as in memory."""

    def __init__(self, dll: bytes) -> None:
        self.sections, options = pe_sections(dll), pe_header(dll) + 24
        self._base, size = struct.unpack_from("<24xQ24xI", dll, options)
        self._directories = list(struct.iter_unpack("<II", dll[options + 112 : options + 240]))
        self.memory = bytearray(size)
        for section in self.sections:
            self.memory[section.offset : section.offset + len(section.content)] = section.content

    @property
    def exports(self) -> dict[str, int]:
        """Each function's offset."""
        start, size = self._directories[EXPORTS]
        count, functions, names, ordinals = struct.unpack_from("<24x4I", self.memory, start) if size else (0, 0, 0, 0)
        found = {}
        for index in range(count):
            name, ordinal = self._number("I", names + 4 * index), self._number("H", ordinals + 2 * index)
            text = self.memory[name : self.memory.index(0, name)].decode(errors="replace")
            found[text] = self._number("I", functions + 4 * ordinal)
        return found

    @property
    def function_table(self) -> tuple[int, int]:
        """Its offset, and how many functions it describes."""
        start, size = self._directories[FUNCTION_TABLE]
        return start, size // FUNCTION_BYTES

    def move_to(self, base: int) -> None:
        """Mend the absolute addresses, which only an edited listing has."""
        for place in self._relocations():
            struct.pack_into("<Q", self.memory, place, (self._number("Q", place) + base - self._base) % 2**64)
        self._base = base

    def _relocations(self) -> Iterator[int]:
        """Each page has a block: its offset, the block's size, and 16 bits for the kind and place of each."""
        start, size = self._directories[RELOCATIONS]
        end = start + size
        while start < end:
            page, size = struct.unpack_from("<II", self.memory, start)
            entries = struct.unpack_from(f"<{size // 2 - 4}H", self.memory, start + 8)
            yield from (page + (entry & 0xFFF) for entry in entries if entry >> 12 == ABSOLUTE_ADDRESS)
            start += size

    def _number(self, kind: str, offset: int) -> int:
        return struct.unpack_from(f"<{kind}", self.memory, offset)[0]


class LoadedDll:
    """On Windows. It is unloaded with its last reference."""

    def __init__(self, dll: bytes) -> None:
        image = Image(dll)
        self._pages, self._exports = host.CodePages(len(image.memory)), image.exports
        image.move_to(self._pages.address)
        self._pages.write(0, bytes(image.memory))
        for section in image.sections:
            if section.size and not section.flags & PE_WRITE:
                self._pages.seal(section.offset, section.size, executable=bool(section.flags & PE_EXECUTE))
        if image.function_table[1]:
            self._pages.add_function_table(*image.function_table)

    def __getitem__(self, name: str) -> int:
        return self._pages.address + self._exports[name]
