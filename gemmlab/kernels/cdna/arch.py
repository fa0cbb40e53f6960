"""What differs between the three architectures."""

from typing import NamedTuple

WAVE = 64


class Arch(NamedTuple):
    name: str
    lds_bytes: int  # of a compute unit, and the most that a workgroup may have
    lds_unit: int  # LDS is allocated in multiples of this
    banks: int  # of four bytes
    coherent: str  # the modifier with which a load or store passes the caches that other workgroups do not see
    returning: str  # the modifier with which an atomic returns the old value
    write_back: tuple[str, ...]  # the release fence: chiplets have an L2 each, where gfx90a has only one
    invalidate: tuple[str, ...]  # the acquire fence


ARCHS = {
    "gfx90a": Arch("gfx90a", 64 << 10, 512, 32, "glc", "glc", (), ("buffer_wbinvl1_vol",)),
    "gfx942": Arch("gfx942", 64 << 10, 512, 32, "sc1", "sc0", ("buffer_wbl2", "sc1"), ("buffer_inv", "sc1")),
    "gfx950": Arch("gfx950", 160 << 10, 1280, 64, "sc1", "sc0", ("buffer_wbl2", "sc1"), ("buffer_inv", "sc1")),
}

# The size and K of each matrix instruction, and its cycles.
_SINGLE = {(16, 4): 32, (32, 2): 64}
_HALF = {
    "gfx90a": {(16, 16): 32, (32, 8): 64},
    "gfx942": {(16, 16): 16, (32, 8): 32},
    "gfx950": {(16, 16): 16, (32, 8): 32, (16, 32): 16, (32, 16): 32},
}
MFMA_SHAPES = {"bf16": _HALF, "f16": _HALF, "f32": dict.fromkeys(ARCHS, _SINGLE)}  # by input type


class Mfma(NamedTuple):
    """One wave multiplies `size`×`depth` by `depth`×`size`."""

    opcode: str
    size: int
    depth: int
    cycles: int

    @property
    def inputs(self) -> int:
        """Elements of an operand in each lane. Lane l has row l mod size, from K = (l div size)·inputs on."""
        return self.size * self.depth // WAVE

    @property
    def sums(self) -> int:
        """Registers of results. Lane l has column l mod size, and each four registers are four adjacent rows."""
        return self.size * self.size // WAVE


def shapes(arch: str, dtype: str) -> dict[tuple[int, int], int]:
    return MFMA_SHAPES[dtype][arch]


def deepest(arch: str, dtype: str) -> dict[int, int]:
    """The K of the best instruction of each size."""
    return dict(sorted(shapes(arch, dtype)))


def mfma(arch: str, dtype: str, size: int, depth: int) -> Mfma | None:
    if (cycles := shapes(arch, dtype).get((size, depth))) is None:
        return None
    inputs = f"_{dtype}" if arch != "gfx90a" else "bf16_1k" if dtype == "bf16" else dtype
    return Mfma(f"v_mfma_f32_{size}x{size}x{depth}{inputs}", size, depth, cycles)
