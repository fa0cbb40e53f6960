"""The vector operations of AVX2 and AVX-512, for f32 and f64."""

from collections.abc import Sequence

from gemmlab.kernels.cpu.plan import Plan
from gemmlab.kernels.cpu.x86 import X86, at

PREFIXES = {16: "xmm", 32: "ymm", 64: "zmm"}
Shuffle = tuple[str, *tuple[str, ...]]  # an opcode, and its selector if it has one


class Avx:
    """Vector registers are given by number. `lanes` is how many elements of a vector exist in memory."""

    def __init__(self, ops: X86, plan: Plan) -> None:
        self.ops, self.code = ops, ops.code
        self.bytes, self.lanes, self.element = plan.isa.vector_bytes, plan.lanes, plan.element
        self.has_masks = self.bytes == 64
        self.packed, self.scalar = ("ps", "ss") if self.element == 4 else ("pd", "sd")
        self._uses_mask_table = False

    def name(self, register: int, lanes: int | None = None) -> str:
        """The register, or the narrowest part of it that holds `lanes`."""
        return f"{PREFIXES[self._width(lanes)]}{register}"

    def _width(self, lanes: int | None) -> int:
        return self.bytes if lanes is None else min(width for width in PREFIXES if width >= lanes * self.element)

    def is_ragged(self, lanes: int) -> bool:
        return self._width(lanes) != lanes * self.element

    # Memory. A ragged vector goes through a mask, so nothing past a matrix's edge is ever touched.

    def set_mask(self, lanes: int) -> None:
        """Prepare for loads and stores of this many lanes."""
        if self.has_masks and self.is_ragged(lanes):
            self.code("mov", "eax", f"0b{'1' * lanes}")
            self.code("kmovw", "k1", "eax", note=f"only {lanes} of the lanes exist")

    def _fetch_mask(self, register: int, lanes: int) -> str:
        """AVX2 has no mask registers: a window onto a table of ones and zeros serves."""
        self._uses_mask_table = True
        mask = self.name(register, lanes)
        self.code("vmovups", mask, at("rip + LaneMasks", self.bytes - lanes * self.element))
        return mask

    def load(self, register: int, address: str, lanes: int, note: str = "") -> None:
        """Lanes past `lanes` become zero."""
        to = self.name(register, lanes)
        if not self.is_ragged(lanes):
            self.code(f"vmovu{self.packed}", to, address, note=note)
        elif self.has_masks:
            self.code(f"vmovu{self.packed}", f"{to}{{k1}}{{z}}", address, note=note)
        else:
            self.code(f"vmaskmov{self.packed}", to, self._fetch_mask(register, lanes), address, note=note)

    def store(self, address: str, register: int, lanes: int, spare: int) -> None:
        if not self.is_ragged(lanes):
            self.store_over(address, register, lanes)
        elif self.has_masks:
            self.code(f"vmovu{self.packed}", f"{address}{{k1}}", self.name(register, lanes))
        else:
            self.code(f"vmaskmov{self.packed}", address, self._fetch_mask(spare, lanes), self.name(register, lanes))

    def store_over(self, address: str, register: int, lanes: int | None = None, note: str = "") -> None:
        """Store at least `lanes`, to a buffer of ours where it does no harm to run over."""
        self.code(f"vmovu{self.packed}", address, self.name(register, lanes), note=note)

    def broadcast(self, register: int, address: str, note: str = "") -> None:
        self.code(f"vbroadcast{self.scalar}", self.name(register), f"{self._word} {address}", note=note)

    @property
    def _word(self) -> str:
        return "dword ptr" if self.element == 4 else "qword ptr"

    def finish(self) -> None:
        self.code("vzeroupper", note="the caller may use SSE, which dirty upper halves would slow")

    def constants(self) -> None:
        if self._uses_mask_table:
            with self.code.section("Constants"):
                self.code.directive(".p2align 6")
                self.code.label("LaneMasks")
                self.code.directive(f".fill {self.bytes}, 1, 0xff")
                self.code.directive(f".fill {self.bytes}, 1, 0")

    # Arithmetic

    def zero(self, register: int) -> None:
        name = f"xmm{register}"  # writing the low part clears the rest
        self.code("vpxord" if register >= 16 else "vpxor", name, name, name)

    def scale(self, register: int, factor: int) -> None:
        self.code(f"vmul{self.packed}", self.name(register), self.name(register), self.name(factor))

    def fma(self, total: int, a: int, b: int) -> None:
        self.code(f"vfmadd231{self.packed}", self.name(total), self.name(a), self.name(b))

    def fma_load(self, total: int, a: int, address: str, lanes: int, spare: int) -> None:
        """A whole vector is multiplied straight from memory."""
        if lanes == self.lanes:
            self.code(f"vfmadd231{self.packed}", self.name(total), self.name(a), address)
        else:
            self.load(spare, address, lanes)
            self.fma(total, a, spare)

    def fma_broadcast(self, total: int, a: int, address: str, note: str = "") -> None:
        """AVX-512 can broadcast an operand on its way in from memory."""
        operand = f"{self._word} {address}{{1to{self.lanes}}}"
        self.code(f"vfmadd231{self.packed}", self.name(total), self.name(a), operand, note=note)

    # Butterflies. Each stage interleaves pairs of registers at twice the grain of the stage before.

    def _stages(self) -> list[tuple[Shuffle, Shuffle]]:
        floats: list[tuple[Shuffle, Shuffle]] = [(("vunpcklps",), ("vunpckhps",))] if self.element == 4 else []
        doubles = [(("vunpcklpd",), ("vunpckhpd",))]
        if self.bytes == 32:
            return [*floats, *doubles, (("vperm2f128", "0x20"), ("vperm2f128", "0x31"))]
        return [*floats, *doubles, *[(("vshuff32x4", "0x88"), ("vshuff32x4", "0xdd"))] * 2]

    def _shuffle(self, shuffle: Shuffle, to: int, a: int, b: int) -> None:
        self.code(shuffle[0], self.name(to), self.name(a), self.name(b), *shuffle[1:])

    def transpose(self) -> list[int]:
        """Transpose the square in the first `lanes` registers, using as many more. Returns its new rows."""
        rows, spare = list(range(self.lanes)), list(range(self.lanes, 2 * self.lanes))
        half = self.lanes // 2
        for low, high in self._stages():
            for pair in range(half):
                self._shuffle(low, spare[pair], rows[2 * pair], rows[2 * pair + 1])
                self._shuffle(high, spare[half + pair], rows[2 * pair], rows[2 * pair + 1])
            rows, spare = spare, rows
        # The two unpack stages of f32 leave the middle two of every four rows exchanged.
        order = (0, 2, 1, 3) if self.element == 4 else (0, 1, 2, 3)
        return [rows[row - row % 4 + order[row % 4]] for row in range(self.lanes)]

    def sum_lanes(self, registers: Sequence[int], spare: int) -> None:
        """Leave the sum of register i's lanes in lane i of the first: a transpose that adds as it goes."""
        for low, high in self._stages():
            for index in range(0, len(registers), 2):
                a, b = registers[index], registers[min(index + 1, len(registers) - 1)]
                self._shuffle(low, spare, a, b)
                self._shuffle(high, a, a, b)
                self.code(f"vadd{self.packed}", self.name(a), self.name(a), self.name(spare))
            registers = registers[::2]
