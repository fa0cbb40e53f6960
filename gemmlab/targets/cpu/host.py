"""This machine, as the CPU writer names it."""

import sys

from gemmlab.kernels.cpu.plan import AVX2, AVX512, NEON, Isa
from gemmlab.kernels.cpu.system import LINUX, MACOS
from gemmlab.machine import is_aarch64

ISAS = {isa.name: isa for isa in (AVX512, AVX2, NEON)}
SYSTEM = {"linux": LINUX, "darwin": MACOS}.get(sys.platform)  # None where no kernel runs


def baseline() -> Isa:
    """An instruction set of this machine's family, for code that uses no vectors."""
    isa = NEON if is_aarch64() else AVX2
    return isa._replace(system=SYSTEM or LINUX)
