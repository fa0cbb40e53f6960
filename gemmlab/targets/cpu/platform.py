"""This machine, as the CPU writer names it."""

from gemmlab import host
from gemmlab.kernels.cpu.plan import AVX2, AVX512, LINUX, MACOS, NEON, Isa, System

ISAS = {isa.name: isa for isa in (AVX512, AVX2, NEON)}


def system() -> System | None:
    """None where no kernel runs."""
    return {"linux": LINUX, "darwin": MACOS}.get(host.host().system)


def baseline() -> Isa:
    """An instruction set of this machine's family, for code that uses no vectors."""
    isa = NEON if host.is_aarch64() else AVX2
    return isa._replace(system=system() or LINUX)
