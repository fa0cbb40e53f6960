"""The vector operations of NEON, for f32 and f64.

One register has a name for each width: s1 is the first 4 bytes of v1, d1 the first 8, and q1 all 16. There are no
masks, so a ragged vector is loaded and stored by a narrower name.
"""

from collections.abc import Sequence
from itertools import pairwise

from gemmlab.kernels.cpu.aarch64 import FIRST, SECOND, AArch64, at
from gemmlab.kernels.cpu.plan import Plan
from gemmlab.kernels.cpu.scalars import Address
from gemmlab.kernels.cpu.vectors import Operand, Operation, Run, Shuffle, Vectors, Walk

PREFIXES = {4: "s", 8: "d", 16: "q"}
PAIR_REACH = range(-1024, 1024, 16)  # the offsets and increments of ldp and stp
INCREMENTS = range(-256, 256)  # of ldr and str
LONGEST_LIST = 4  # registers in one ld1 or st1


class Neon(Vectors):
    ops: AArch64

    def __init__(self, ops: AArch64, plan: Plan) -> None:
        super().__init__(ops, plan)
        self.letter = PREFIXES[self.element]
        ops.also_saved += [(f"d{number}", f"d{number + 1}") for number in range(8, 16, 2)]

    def name(self, register: int) -> str:
        return f"v{register}.{self.lanes}{self.letter}"

    def _lane(self, register: int, lane: int) -> str:
        return f"v{register}.{self.letter}[{lane}]"

    # Memory. `way` is "ld" or "st", with which the opcodes begin.

    def _one(self, way: str, register: int, address: Address, lanes: int, note: str = "") -> None:
        base, offset, then = address
        size = lanes * self.element
        if size == 12:  # no name covers three lanes, so the last goes alone
            self._one(way, register, Address(base, offset), 2, note)
            self.code(f"{way}1", f"{{v{register}.s}}[2]", at(self.ops.pointer(Address(base, offset + 8), SECOND)))
            self.ops.compute(base, base, "+", then)
        elif then and then in INCREMENTS:
            self.code(f"{way}r", f"{PREFIXES[size]}{register}", at(base), f"#{then}", note=note)
        elif then and size == self.bytes:
            self._several(way, [register], address, note)
        else:
            self.code(f"{way}r", f"{PREFIXES[size]}{register}", self.ops.operand(address, size), note=note)
            self.ops.compute(base, base, "+", then)

    def _several(self, way: str, registers: Sequence[int], address: Address, note: str) -> None:
        """Whole vectors: as a pair, or else as a list, which can take an increment of any size from a register."""
        base, offset, then = address
        if len(registers) == 2 and then in PAIR_REACH:
            where = (at(base), f"#{then}") if then else (at(base, offset),)
            self.code(f"{way}p", *(f"q{register}" for register in registers), *where, note=note)
        else:
            names = ", ".join(map(self.name, registers))
            self.code(f"{way}1", f"{{{names}}}", at(base), self.ops.constant(then), note=note)

    def _run(self, way: str, run: Run, address: Address, note: str = "") -> None:
        whole = sum(lanes == self.lanes for _, lanes in run)
        if whole > 1 and not (address.offset in PAIR_REACH and address.offset + whole * self.bytes in PAIR_REACH):
            address = Address(self.ops.pointer(address, FIRST))
        lead = max(min(whole, 2 if address.then in PAIR_REACH else LONGEST_LIST), 1)
        starts = sorted({0, *range(lead, whole, 2), whole, len(run)})
        pieces = list(pairwise(starts))
        # The piece that moves the pointer goes last, while the others are still within reach.
        for first, end in [*pieces[1:], pieces[0]] if address.then else pieces:
            here = Address(address.base, address.offset + first * self.bytes, 0 if first else address.then)
            if end - first > 1:
                self._several(way, [register for register, _ in run[first:end]], here, note.format(first * self.lanes))
            else:
                self._one(way, run[first][0], here, run[first][1], note.format(first * self.lanes))

    def _padded(self, run: Run) -> Run:
        """In a buffer of ours, three lanes may as well be four."""
        return [(register, 4 if lanes == 3 else lanes) for register, lanes in run]

    def load(self, register: int, address: Address, lanes: int, note: str = "") -> None:
        self._one("ld", register, address, lanes, note)

    def store_over(self, address: Address, register: int, lanes: int | None = None, note: str = "") -> None:
        self._run("st", self._padded([(register, lanes or self.lanes)]), address, note)

    def load_run(self, run: Run, address: Address, note: str = "", copy: Address | None = None) -> None:
        self._run("ld", run, address, note)
        if copy:
            self._run("st", [(register, self.lanes) for register, _ in run], copy, "pack it on the way")

    def store_run(self, address: Address, run: Run, spare: int) -> None:
        self._run("st", run, address)

    def copy(self, to: Address, source: Address, elements: int) -> None:
        self._run("ld", self.run(0, elements), source)
        self._run("st", self._padded(self.run(0, elements)), to)

    def broadcast_variable(self, register: int, variable: str) -> None:
        self.broadcast_label(register, variable, "")

    def broadcast(self, register: int, address: Address, note: str = "") -> None:
        self.code("ld1r", f"{{{self.name(register)}}}", at(self.ops.pointer(address, FIRST)), note=note)

    def broadcast_label(self, register: int, label: str, note: str) -> None:
        self.code("ldr", f"{self.letter}{register}", label, note=note)
        self.code("dup", self.name(register), self._lane(register, 0))

    # Arithmetic

    def zero(self, register: int) -> None:
        self.code("movi", f"v{register}.2d", "#0")

    def operate(self, operation: Operation, to: int, a: int, b: Operand, note: str = "") -> None:
        self.code(f"f{operation}", *map(self.name, (to, a, int(b))), note=note)

    def _move(self, to: int, source: int) -> None:
        if to != source:
            self.code("mov", f"v{to}.16b", f"v{source}.16b")

    def multiply_add(self, to: int, a: int, b: int, c: Operand, spare: int, note: str = "") -> None:
        """fmla adds to its result's register, so that must not hold a factor."""
        total = spare if to in (a, b) else to
        self._move(total, int(c))
        self.code("fmla", *map(self.name, (total, a, b)), note=note)
        self._move(to, total)

    def shift_left(self, register: int, bits: int, note: str = "") -> None:
        self.code("shl", self.name(register), self.name(register), f"#{bits}", note=note)

    def select_negative(self, to: int, sign: int, if_negative: int, otherwise: int, spare: int, note: str) -> None:
        self.code("fcmlt", self.name(spare), self.name(sign), "#0.0")
        self.code("bsl", *(f"v{register}.16b" for register in (spare, if_negative, otherwise)), note=note)
        self._move(to, spare)

    def fma(self, total: int, a: int, b: int) -> None:
        self.code("fmla", self.name(total), self.name(a), self.name(b))

    def outer_product(self, sums: Sequence[range], b_registers: range, b: Walk, k: int, depth: int) -> None:
        """B is loaded a vector at a time, along whichever axis is contiguous, and each fmla picks one lane of it."""
        columns = range(len(sums))
        if not b.view.along_k:
            row = self.run(b_registers[0], len(sums))
            self.load_run(self._padded(row) if self.plan.pack_b else row, b.take(0, k), f"B[k+{k}, {{}}]")
            values = [self._lane(b_registers[column // self.lanes], column % self.lanes) for column in columns]
        else:
            together = 1 if self.plan.interleaved else self.lanes  # steps whose values are neighbours in memory
            steps = min(together, depth - k)
            for column in columns if k % together == 0 else ():
                self.load(b_registers[column], b.take(column, k, steps), steps, f"B[k+{k}, {column}], {steps} steps")
            values = [self._lane(b_registers[column], k % together) for column in columns]
        for totals, value in zip(sums, values, strict=True):
            for a, total in enumerate(totals):
                self.code("fmla", self.name(total), self.name(a), value)

    def sum_lanes(self, registers: Sequence[int], spare: int) -> None:
        """Each round adds neighbouring lanes, and so fits two registers into one."""
        for _ in self.stages():
            for index in range(0, len(registers), 2):
                a, b = registers[index], registers[min(index + 1, len(registers) - 1)]
                self.code("faddp", self.name(a), self.name(a), self.name(b))
            registers = registers[::2]

    def stages(self) -> list[tuple[Shuffle, Shuffle]]:
        return [(("zip1", grain), ("zip2", grain)) for grain in (("4s", "2d") if self.element == 4 else ("2d",))]

    def shuffle(self, shuffle: Shuffle, to: int, a: int, b: int) -> None:
        opcode, grain = shuffle[0], shuffle[-1]
        self.code(opcode, *(f"v{register}.{grain}" for register in (to, a, b)))
