"""This machine, as the CPU writer names it."""

from collections.abc import Mapping

from gemmlab import host
from gemmlab.kernels.cpu.plan import AVX2, AVX512, NEON, Isa
from gemmlab.kernels.cpu.system import LINUX, MACOS, System

ISAS = {isa.name: isa for isa in (AVX512, AVX2, NEON)}
# The data caches of Sapphire Rapids, Zen 3 and Neoverse V1, by level.
TYPICAL_CACHES = {
    "avx512": {1: 48 << 10, 2: 2 << 20},
    "avx2": {1: 32 << 10, 2: 512 << 10},
    "neon": {1: 64 << 10, 2: 1 << 20},
}


def system() -> System | None:
    """None where no kernel runs."""
    return {"linux": LINUX, "darwin": MACOS}.get(host.host().system)


def baseline() -> Isa:
    """An instruction set of this machine's family, for code that uses no vectors."""
    isa = NEON if host.is_aarch64() else AVX2
    return isa._replace(system=system() or LINUX)


def has(isa: Isa) -> bool:
    return isa.features <= host.host().features


def caches(isa: Isa) -> Mapping[int, int]:
    """The caches to write for. Kernels that this CPU cannot run are for another, so its own caches say nothing."""
    return host.host().caches if has(isa) else TYPICAL_CACHES[isa.name]
