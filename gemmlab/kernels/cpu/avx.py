"""The vector operations of AVX2 and AVX-512, for f32 and f64."""

from collections.abc import Sequence

from gemmlab.kernels.cpu.plan import Plan
from gemmlab.kernels.cpu.scalars import Address
from gemmlab.kernels.cpu.vectors import Operand, Operation, Run, Shuffle, Vectors, Walk
from gemmlab.kernels.cpu.x86 import X86, at

PREFIXES = {16: "xmm", 32: "ymm", 64: "zmm"}


def _at(address: Address) -> str:
    return at(address.base, address.offset)


class Avx(Vectors):
    def __init__(self, ops: X86, plan: Plan) -> None:
        super().__init__(ops, plan)
        ops.uses_vectors = True
        self.has_masks = self.bytes == 64
        self.packed, self.scalar = ("ps", "ss") if self.element == 4 else ("pd", "sd")
        self._mask_table = ""

    def name(self, register: int, lanes: int | None = None) -> str:
        """The register, or the narrowest part of it that holds `lanes`."""
        return f"{PREFIXES[self._width(lanes)]}{register}"

    def _width(self, lanes: int | None) -> int:
        return self.bytes if lanes is None else min(width for width in PREFIXES if width >= lanes * self.element)

    def is_ragged(self, lanes: int) -> bool:
        return self._width(lanes) != lanes * self.element

    # Memory. A ragged vector goes through a mask.

    def set_mask(self, lanes: int) -> None:
        if self.has_masks and self.is_ragged(lanes):
            self.code("mov", "eax", f"0b{'1' * lanes}")
            self.code("kmovw", "k1", "eax", note=f"only {lanes} of the lanes exist")

    def _fetch_mask(self, register: int, lanes: int) -> str:
        """AVX2 has no mask registers: a window onto a table of ones and zeros serves."""
        self._mask_table = self._mask_table or self.code.new_label("LaneMasks")
        mask = self.name(register, lanes)
        self.code("vmovups", mask, at(f"rip + {self._mask_table}", self.bytes - lanes * self.element))
        return mask

    def load(self, register: int, address: Address, lanes: int, note: str = "") -> None:
        to, source = self.name(register, lanes), _at(address)
        if not self.is_ragged(lanes):
            self.code(f"vmovu{self.packed}", to, source, note=note)
        elif self.has_masks:
            self.code(f"vmovu{self.packed}", f"{to}{{k1}}{{z}}", source, note=note)
        else:
            self.code(f"vmaskmov{self.packed}", to, self._fetch_mask(register, lanes), source, note=note)

    def _store(self, address: Address, register: int, lanes: int, spare: int) -> None:
        to, source = _at(address), self.name(register, lanes)
        if not self.is_ragged(lanes):
            self.store_over(address, register, lanes)
        elif self.has_masks:
            self.code(f"vmovu{self.packed}", f"{to}{{k1}}", source)
        else:
            self.code(f"vmaskmov{self.packed}", to, self._fetch_mask(spare, lanes), source)

    def store_over(self, address: Address, register: int, lanes: int | None = None, note: str = "") -> None:
        self.code(f"vmovu{self.packed}", _at(address), self.name(register, lanes), note=note)

    def _nth(self, address: Address, index: int) -> Address:
        return Address(address.base, address.offset + index * self.bytes)

    def load_run(self, run: Run, address: Address, note: str = "", copy: Address | None = None) -> None:
        for index, (register, lanes) in enumerate(run):
            self.load(register, self._nth(address, index), lanes, note.format(index * self.lanes))
            if copy:
                self.store_over(self._nth(copy, index), register, note="pack it on the way")

    def store_run(self, address: Address, run: Run, spare: int) -> None:
        for index, (register, lanes) in enumerate(run):
            self._store(self._nth(address, index), register, lanes, spare)

    def copy(self, to: Address, source: Address, elements: int) -> None:
        for index, lanes in self.run(0, elements):
            self.load(0, self._nth(source, index), lanes)
            self.store_over(self._nth(to, index), 0, lanes)

    def _broadcast(self, register: int, address: str, note: str = "") -> None:
        self.code(f"vbroadcast{self.scalar}", self.name(register), f"{self._word} {address}", note=note)

    def broadcast_variable(self, register: int, variable: str) -> None:
        self._broadcast(register, self.code.registers[variable].removeprefix("qword ptr "))

    def broadcast(self, register: int, address: Address, note: str = "") -> None:
        self._broadcast(register, _at(address), note)

    def broadcast_label(self, register: int, label: str, note: str) -> None:
        self._broadcast(register, at(f"rip + {label}"), note)

    def constant_operand(self, value: float) -> str | None:
        """AVX2's registers are too few to hold an activation's constants, and a load of its own would fill the core."""
        return None if self.has_masks else at(f"rip + {self._label(value, self.lanes)}")

    def _operands(self, *operands: Operand) -> list[str]:
        return [each if isinstance(each, str) else self.name(each) for each in operands]

    @property
    def _word(self) -> str:
        return "dword ptr" if self.element == 4 else "qword ptr"

    def finish(self) -> None:
        self.code("vzeroupper", note="the caller may use SSE, which dirty upper halves would slow")

    def constants(self) -> None:
        super().constants()
        if self._mask_table:
            with self.code.section("Constants"):
                self.code.directive(".p2align 6")
                self.code.place(self._mask_table)
                self.code.directive(f".fill {self.bytes}, 1, 0xff")
                self.code.directive(f".fill {self.bytes}, 1, 0")

    # Arithmetic

    def zero(self, register: int) -> None:
        name = f"xmm{register}"  # writing the low part clears the rest
        self.code("vpxord" if register >= 16 else "vpxor", name, name, name)

    def operate(self, operation: Operation, to: int, a: int, b: Operand, note: str = "") -> None:
        self.code(f"v{operation}{self.packed}", *self._operands(to, a, b), note=note)

    def multiply_add(self, to: int, a: int, b: int, c: Operand, spare: int, note: str = "") -> None:
        """The result replaces an operand, and the opcode's digits say which."""
        if to not in (a, b, c):
            self.code(f"vmova{self.packed}", *self._operands(to, c))
        order, operands = ("213", (b if to == a else a, c)) if to in (a, b) else ("231", (a, b))
        self.code(f"vfmadd{order}{self.packed}", *self._operands(to, *operands), note=note)

    def shift_left(self, register: int, bits: int, note: str = "") -> None:
        self.code(
            "vpslld" if self.element == 4 else "vpsllq", self.name(register), self.name(register), bits, note=note
        )

    def select_negative(self, to: int, sign: int, if_negative: int, otherwise: int, spare: int, note: str) -> None:
        choices = self.name(otherwise), self.name(if_negative)
        if self.has_masks:
            self.code("vpmovd2m" if self.element == 4 else "vpmovq2m", "k2", self.name(sign), note="the sign bits")
            self.code(f"vblendm{self.packed}", f"{self.name(to)}{{k2}}", *choices, note=note)
        else:
            self.code(f"vblendv{self.packed}", self.name(to), *choices, self.name(sign), note=note)

    def fma(self, total: int, a: int, b: int) -> None:
        self.code(f"vfmadd231{self.packed}", self.name(total), self.name(a), self.name(b))

    def fma_load(self, total: int, a: int, address: Address, lanes: int, spare: int) -> None:
        """A whole vector is multiplied straight from memory."""
        if lanes == self.lanes:
            self.code(f"vfmadd231{self.packed}", self.name(total), self.name(a), _at(address))
        else:
            super().fma_load(total, a, address, lanes, spare)

    def outer_product(self, sums: Sequence[range], b_registers: range, b: Walk, k: int, depth: int) -> None:
        """Each value of B is broadcast. AVX-512 can do that on its way in from memory, which suits a single use."""
        for column, totals in enumerate(sums):
            address, note = _at(b.take(column, k)), f"B[k+{k}, {column}]"
            if len(totals) == 1 and self.has_masks:
                operand = f"{self._word} {address}{{1to{self.lanes}}}"
                self.code(f"vfmadd231{self.packed}", self.name(totals[0]), self.name(0), operand, note=note)
                continue
            self._broadcast(register := b_registers[column % len(b_registers)], address, note)
            for a, total in enumerate(totals):
                self.fma(total, a, register)

    # Butterflies

    def stages(self) -> list[tuple[Shuffle, Shuffle]]:
        floats: list[tuple[Shuffle, Shuffle]] = [(("vunpcklps",), ("vunpckhps",))] if self.element == 4 else []
        doubles = [(("vunpcklpd",), ("vunpckhpd",))]
        if self.bytes == 32:
            return [*floats, *doubles, (("vperm2f128", "0x20"), ("vperm2f128", "0x31"))]
        return [*floats, *doubles, *[(("vshuff32x4", "0x88"), ("vshuff32x4", "0xdd"))] * 2]

    def shuffle(self, shuffle: Shuffle, to: int, a: int, b: int) -> None:
        self.code(shuffle[0], self.name(to), self.name(a), self.name(b), *shuffle[1:])

    def sum_lanes(self, registers: Sequence[int], spare: int) -> None:
        """A transpose that adds as it goes."""
        for low, high in self.stages():
            for index in range(0, len(registers), 2):
                a, b = registers[index], registers[min(index + 1, len(registers) - 1)]
                self.shuffle(low, spare, a, b)
                self.shuffle(high, a, a, b)
                self.code(f"vadd{self.packed}", self.name(a), self.name(a), self.name(spare))
            registers = registers[::2]
