"""How each operating system's object format wants a listing spelled."""

from typing import NamedTuple


class System(NamedTuple):
    name: str
    triple: str  # what follows the machine in an assembler's target
    symbol_prefix: str
    label_prefix: str
    preamble: tuple[str, ...]


LINUX = System("linux", "linux-gnu", "", "", ('.section .note.GNU-stack, "", @progbits',))
# Mach-O's linker may cut code apart at any label that does not begin with L.
MACOS = System("macos", "macos", "_", "L_", ())
SYSTEMS = {system.name: system for system in (LINUX, MACOS)}
