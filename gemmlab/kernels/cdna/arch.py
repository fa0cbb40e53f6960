"""What differs between the three architectures."""

from typing import NamedTuple

from gemmlab.gemm.dtypes import input_types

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
# The same bits, and the same opcodes, mean one flavour of fp8 on gfx942 and the other on gfx950.
_FNUZ = {"gfx942": {(16, 32): 16, (32, 16): 32}}
_OCP = {"gfx950": {(16, 32): 16, (32, 16): 32, (16, 128): 32, (32, 64): 64}}
MFMA_SHAPES = {"bf16": _HALF, "f16": _HALF, "f32": dict.fromkeys(ARCHS, _SINGLE)}  # by input type
MFMA_SHAPES |= {"f8_fnuz": _FNUZ, "bf8_fnuz": _FNUZ, "f8": _OCP, "bf8": _OCP}
_EIGHT_BITS = {"f8_fnuz": "fp8", "bf8_fnuz": "bf8", "f8": "fp8", "bf8": "bf8"}  # as opcodes spell them
LONGEST_RUN = 16  # adjacent elements along K in one lane


class Mfma(NamedTuple):
    """One wave multiplies `size`×`depth` by `depth`×`size`."""

    opcode: str
    size: int
    depth: int
    cycles: int
    modifiers: tuple[str, ...] = ()

    @property
    def inputs(self) -> int:
        """Elements of an operand in each lane."""
        return self.size * self.depth // WAVE

    @property
    def run(self) -> int:
        """Lane l has this many of row l mod size, from K = (l div size)·run on. A second run lies half of K further."""
        return min(self.inputs, LONGEST_RUN)

    def k_of(self, element: int) -> int:
        """How far along K one of a lane's elements is from its first."""
        return element // self.run * self.depth // 2 + element % self.run

    @property
    def sums(self) -> int:
        """Registers of results. Lane l has column l mod size, and each four registers are four adjacent rows."""
        return self.size * self.size // WAVE


def types(arch: str) -> tuple[str, ...]:
    return tuple(dtype for dtype, archs in MFMA_SHAPES.items() if arch in archs)


def shapes(arch: str, dtype: str) -> dict[tuple[int, int], int]:
    """A mixed pair of fp8 types has those of either."""
    return MFMA_SHAPES[input_types(dtype)[0]].get(arch, {})


def shallowest(arch: str, dtype: str) -> int:
    """The least K of a 16×16 instruction."""
    return min(depth for size, depth in shapes(arch, dtype) if size == 16)


def deepest(arch: str, dtype: str) -> dict[int, int]:
    """The K of the best instruction of each size."""
    return dict(sorted(shapes(arch, dtype)))


def mfma(arch: str, dtype: str, size: int, depth: int) -> Mfma | None:
    if (cycles := shapes(arch, dtype).get((size, depth))) is None:
        return None
    name, (a, b) = f"v_mfma_f32_{size}x{size}x{depth}", input_types(dtype)
    if a not in _EIGHT_BITS:
        inputs = f"_{dtype}" if arch != "gfx90a" else "bf16_1k" if dtype == "bf16" else dtype
        return Mfma(name + inputs, size, depth, cycles)
    if size * depth // WAVE <= LONGEST_RUN:
        return Mfma(f"{name}_{_EIGHT_BITS[a]}_{_EIGHT_BITS[b]}", size, depth, cycles)
    # One opcode serves every narrow type. A modifier for each operand names its own, and the default is e4m3.
    modifiers = tuple(modifier for modifier, each in (("cbsz:1", a), ("blgp:1", b)) if each == "bf8")
    return Mfma(f"{name}_f8f6f4", size, depth, cycles, modifiers)
