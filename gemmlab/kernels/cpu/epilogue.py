"""The CPU's part of the fused epilogue: a pass over finished sums, and the arithmetic that no CPU has an opcode for.

A register tile leaves no registers for an activation's constants. So its sums are stored first, and the pass follows
each column of register tiles while that is still in the L1 cache.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from gemmlab.gemm.dtypes import DTYPES
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.kernels.cpu.plan import Plan
from gemmlab.kernels.cpu.scalars import Address
from gemmlab.kernels.cpu.vectors import Vectors
from gemmlab.kernels.epilogue import EpilogueWriter, VectorOps, chebyshev_fit, polynomial
from gemmlab.kernels.listing import Section
from gemmlab.kernels.scalars import Value
from gemmlab.kernels.tile import WorkItem

SUMS, UP, SCALE_A, SCALE_B = range(4)  # vector registers
TEMPORARIES = range(4, 11)  # and the rest hold constants
# By the bytes of an element: the bits of its fraction, the bias of its exponent, and the degree that 2^r needs.
FORMATS = {4: (23, 127, 5), 8: (52, 1023, 11)}


class Arithmetic(VectorOps[int]):
    """The first constants get registers of their own, which `preamble` fills. Later ones are loaded at each use."""

    def __init__(self, vectors: Vectors, preamble: Section) -> None:
        self.v, self._preamble, self._free = vectors, preamble, list(TEMPORARIES)
        self._held: dict[float, int] = {}

    @contextmanager
    def temporaries(self, count: int) -> Iterator[Sequence[int]]:
        taken, self._free = self._free[:count], self._free[count:]
        yield taken
        self._free = taken + self._free

    def _registers(self, *operands: int | float) -> list[int]:
        """A constant without a register of its own borrows a free one, for the next instruction only."""
        v, spares, registers = self.v, iter(self._free), []
        for operand in operands:
            if isinstance(operand, int):
                registers.append(operand)
                continue
            if operand not in self._held and TEMPORARIES.stop + len(self._held) < v.plan.isa.registers:
                self._held[operand] = TEMPORARIES.stop + len(self._held)
                with v.code.reopen(self._preamble):
                    v.load_constant(self._held[operand], operand)
            registers.append(self._held.get(operand) or next(spares))
            if operand not in self._held:
                v.load_constant(registers[-1], operand)
        return registers

    def add(self, to: int, a: int, b: int | float, note: str = "") -> None:
        self.v.operate("add", to, *self._registers(a, b), note=note)

    def multiply(self, to: int, a: int, b: int | float, note: str = "") -> None:
        self.v.operate("mul", to, *self._registers(a, b), note=note)

    def multiply_add(self, to: int, a: int | float, b: int | float, c: int | float, note: str = "") -> None:
        with self.temporaries(1) as (spare,):
            first, second, addend = self._registers(a, b, c)
            self.v.multiply_add(to, first, second, addend, spare, note)

    def divide(self, to: int, a: int | float, b: int, note: str = "") -> None:
        self.v.operate("div", to, *self._registers(a, b), note=note)

    def maximum(self, to: int, a: int, floor: float, note: str = "") -> None:
        self.v.operate("max", to, *self._registers(floor, a), note=note)

    def absolute(self, to: int, a: int, note: str = "") -> None:
        with self.temporaries(1) as (negated,):
            self.multiply(negated, a, -1.0, note)
            self.v.operate("max", to, negated, a)

    def select_negative(self, to: int, sign: int, if_negative: int, otherwise: int, note: str = "") -> None:
        self.v.select_negative(to, sign, if_negative, otherwise, self._free[0], note)

    def exp2(self, to: int, a: int, note: str = "") -> None:
        """With a = n + r for a whole n, 2^n is a matter of bits, and 2^r is a short polynomial."""
        v, (fraction_bits, bias, degree) = self.v, FORMATS[self.v.element]
        rounder = 2.0**fraction_bits + bias  # a sum this large has no bits left for a fraction
        with self.temporaries(2) as (whole, power):
            self.maximum(to, a, float(-bias), note)
            v.operate("min", to, *self._registers(bias + 1.0, to), note="at these limits 2^n is 0 or infinity")
            self.add(whole, to, rounder, "its low bits are now n, plus the exponent's bias")
            self.add(power, whole, -rounder, "n")
            v.operate("sub", to, to, power, note="r, between −1/2 and 1/2")
            polynomial(self, power, to, _exp2_coefficients(degree))
            v.shift_left(whole, fraction_bits, "2^n")
            self.multiply(to, power, whole)


@cache
def _exp2_coefficients(degree: int) -> list[float]:
    """For r between −1/2 and 1/2."""
    fit = chebyshev_fit(lambda doubled: math.exp2(doubled / 2), degree)
    return [coefficient * 2**power for power, coefficient in enumerate(fit)]


class EpiloguePass:
    """It turns a patch of the tile at `d_matrix` into results. For swiglu that is the gate; up is at `up_sums`."""

    def __init__(self, vectors: Vectors, plan: Plan, item: WorkItem) -> None:
        self.v, self.ops, self.code, self.plan, self.item = vectors, vectors.ops, vectors.code, plan, item
        self.epilogue = Epilogue.of(plan.problem)
        # The main loop's registers are free by now.
        self.d, self.up, self.bias, self.scale_a = map(self.ops.register, ("d_tile", "up_at", "bias_at", "scale_at"))

    def write(self, row: Value, column: Value, rows: str, extents: set[int], columns: Value, note: str) -> None:
        """`row` and `column` count within the tile, and `rows` is one of `extents`."""
        ops, plan = self.ops, self.plan
        with self.code.section("Epilogue", f"{plan.problem.epilogue}: {note}"):
            with self.code.section("Constants") as preamble:
                self.arithmetic = Arithmetic(self.v, preamble)
            self.writer = EpilogueWriter(self.arithmetic, self.epilogue.activation, DTYPES[plan.problem.dtype])
            starts = self._locate(row, column)
            ops.move(left := ops.variable("epilogue_columns"), columns)
            again = self.code.label("EpilogueColumnLoop")
            for pointer, (start, stride) in starts.items():
                ops.move(pointer, start)
                ops.compute(start, start, "+", stride)
            if self.epilogue.scale_b == "row":
                self._broadcast(SCALE_B, "next_scale_b", "this column's scale")
                ops.compute("next_scale_b", "next_scale_b", "+", plan.element)
            ops.move("rows_left", rows)
            ops.strips("EpilogueRowLoop", "rows_left", extents, plan.lanes, lambda lanes: self._vector(lanes, starts))
            ops.compute(left, left, "-", 1)
            ops.branch(again, left, ">", 0)

    def _locate(self, row: Value, column: Value) -> dict[str, tuple[str, int]]:
        """For each pointer that runs down a column: the variable with its start, and the step to the next column's."""
        ops, plan, epilogue = self.ops, self.plan, self.epilogue
        down = (row, plan.element)
        starts = {self.d: (ops.offset("next_d", "d_matrix", down, (column, plan.d_stride)), plan.d_stride)}
        if epilogue.gated:
            starts[self.up] = ops.offset("next_up", "up_sums", down, (column, plan.slot_stride)), plan.slot_stride
        tile_down = (self.item.tile_m, plan.tile_m * plan.element)
        if epilogue.bias:
            starts[self.bias] = ops.offset("first_bias", ops.field("bias"), tile_down, down), 0
        if epilogue.scale_a == "row":
            starts[self.scale_a] = ops.offset("first_scale_a", ops.field("scale_a"), tile_down, down), 0
        elif epilogue.scale_a:
            self._broadcast(SCALE_A, ops.field("scale_a"), "A's scale")
        if epilogue.scale_b == "row":
            across = (self.item.tile_n, plan.tile_n * plan.element), (column, plan.element)
            ops.offset("next_scale_b", ops.field("scale_b"), *across)
        elif epilogue.scale_b:
            self._broadcast(SCALE_B, ops.field("scale_b"), "B's scale")
        return starts

    def _broadcast(self, register: int, pointer: str, note: str) -> None:
        self.ops.move(self.ops.cursor, pointer)
        self.v.broadcast(register, Address(self.ops.cursor), note)

    def _vector(self, lanes: int, pointers: dict[str, tuple[str, int]]) -> None:
        v, plan, gated = self.v, self.plan, self.epilogue.gated
        v.set_mask(lanes)
        self._load(SUMS, self.d, lanes, 0, "the gate's sums" if gated else "the sums")
        if gated:
            self._load(UP, self.up, lanes, plan.problem.result_rows * plan.element, "up's sums")
        with self.code.section("Activation"):
            self.writer.activate(SUMS, UP if gated else None)
        v.store_run(Address(self.d), [(SUMS, lanes)], spare=TEMPORARIES[0])
        for pointer in pointers if lanes == plan.lanes else ():
            self.ops.compute(pointer, pointer, "+", v.bytes)

    def _load(self, register: int, pointer: str, lanes: int, half: int, note: str) -> None:
        """Sums, with their scales and bias applied. Those lie `half` bytes further on for up."""
        v, epilogue = self.v, self.epilogue
        v.load(register, Address(pointer), lanes, note)
        if epilogue.scale_a == "row":
            v.load(SCALE_A, Address(self.scale_a, half), lanes, "their rows' scales")
        with self.arithmetic.temporaries(1) as (bias,):
            if epilogue.bias:
                v.load(bias, Address(self.bias, half), lanes, "their rows' bias")
            scales = (SCALE_A, SCALE_B) if epilogue.scale_a else ()
            self.writer.scale_and_shift(register, scales, bias if epilogue.bias else None)
