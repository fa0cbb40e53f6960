"""This machine, as the CPU writer names it."""

import platform
import sys

from gemmlab.kernels.cpu.plan import AVX2, AVX512, NEON, Isa
from gemmlab.kernels.cpu.system import LINUX, MACOS

ISAS = {isa.name: isa for isa in (AVX512, AVX2, NEON)}  # the widest first
SYSTEM = {"linux": LINUX, "darwin": MACOS}.get(sys.platform)  # None where no kernel runs


def baseline() -> Isa:
    """An instruction set of this machine's family, for code that uses no vectors."""
    isa = NEON if platform.machine().lower() in ("aarch64", "arm64") else AVX2
    return isa._replace(system=SYSTEM or LINUX)
