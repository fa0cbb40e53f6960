"""Each machine's scalar and vector operations. A new instruction set adds one of each, and a row here."""

from collections.abc import Callable, Sequence
from typing import Any

from gemmlab.kernels.cpu.aarch64 import AArch64
from gemmlab.kernels.cpu.avx import Avx
from gemmlab.kernels.cpu.neon import Neon
from gemmlab.kernels.cpu.plan import Isa, Plan
from gemmlab.kernels.cpu.scalars import CpuListing, CpuScalars
from gemmlab.kernels.cpu.vectors import Vectors
from gemmlab.kernels.cpu.x86 import X86

MACHINES: dict[str, tuple[type[CpuScalars], Callable[[Any, Plan], Vectors]]] = {
    "x86_64": (X86, Avx),
    "aarch64": (AArch64, Neon),
}


def scalars(isa: Isa, name: str, note: str, fields: Sequence[str]) -> CpuScalars:
    """They write to a new listing, their `code`."""
    return MACHINES[isa.machine][0](CpuListing(name, note, isa.system), fields, isa.system)


def vectors(ops: CpuScalars, plan: Plan) -> Vectors:
    return MACHINES[plan.isa.machine][1](ops, plan)
