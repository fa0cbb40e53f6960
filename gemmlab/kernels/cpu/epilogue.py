"""The CPU's part of the fused epilogue: a pass over finished sums, and the arithmetic that no CPU has an opcode for.

A register tile leaves no registers for an activation's constants. So its sums are stored first, and the pass follows
each column of register tiles while that is still in the L1 cache.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from gemmlab.gemm.dtypes import DTYPES
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.kernels.cpu.plan import Plan
from gemmlab.kernels.cpu.scalars import Address
from gemmlab.kernels.cpu.vectors import Operand, Operation, Run, Vectors
from gemmlab.kernels.epilogue import EpilogueWriter, VectorOps, chebyshev_fit, polynomial
from gemmlab.kernels.listing import Section
from gemmlab.kernels.scalars import Value
from gemmlab.kernels.tile import WorkItem

Group = Sequence[int]  # vector registers that go through the same steps side by side
SPARE, BORROWED = 0, (1, 2)  # registers for one instruction's own use, and for its constants
GROUPS = 5  # in use at once: the sums, and four for gelu_erf's steps or for up and silu's
WIDEST = 4  # vectors in a group
# By the bytes of an element: the bits of its fraction, the bias of its exponent, and the degree that 2^r needs.
FORMATS = {4: (23, 127, 5), 8: (52, 1023, 11)}


class Arithmetic(VectorOps[Group]):
    """An activation is one long chain of dependent steps, so each step is written for a group of vectors.

    The first constants get registers of their own, which `preamble` fills. Later ones come from memory at each use.
    """

    def __init__(self, vectors: Vectors, preamble: Section) -> None:
        self.v, self._preamble = vectors, preamble
        registers = range(BORROWED[-1] + 1, vectors.plan.isa.registers)
        self.widest = self.width = min(len(registers) // GROUPS, WIDEST)  # the foot of a column has a narrower group
        self._free, self._unused = list(registers[: GROUPS * self.widest]), list(registers[GROUPS * self.widest :])
        self._held: dict[float, int] = {}

    def reserve(self) -> int:
        """A register for the whole pass."""
        return self._unused.pop(0)

    @contextmanager
    def temporaries(self, count: int) -> Iterator[Sequence[Group]]:
        taken, self._free = self._free[: count * self.width], self._free[count * self.width :]
        yield [taken[first : first + self.width] for first in range(0, len(taken), self.width)]
        self._free = taken + self._free

    def _each(self, note: str, *operands: Group | float) -> Iterator[tuple[str, tuple[Any, ...]]]:
        """The note and the operands of each vector's instruction. They share a constant."""
        borrowed, groups = iter(BORROWED), list[Sequence[Operand]]()
        for place, operand in enumerate(operands, 1):
            if isinstance(operand, Sequence):
                groups.append(operand)
            elif place == len(operands) and (in_memory := self.v.constant_operand(operand)):
                groups.append([in_memory] * self.width)
                note = note or f"{operand:.9g}"
            else:
                groups.append([self._constant(operand, borrowed)] * self.width)
        return zip([note, *[""] * (self.width - 1)], zip(*groups, strict=True), strict=True)

    def _constant(self, value: float, borrowed: Iterator[int]) -> int:
        if value not in self._held and self._unused:
            self._held[value] = self.reserve()
            with self.v.code.reopen(self._preamble):
                self.v.load_constant(self._held[value], value)
        if value in self._held:
            return self._held[value]
        self.v.load_constant(register := next(borrowed), value)
        return register

    def _operate(self, operation: Operation, to: Group, a: Group | float, b: Group | float, note: str = "") -> None:
        for said, (result, first, second) in self._each(note, to, a, b):
            self.v.operate(operation, result, first, second, said)

    def add(self, to: Group, a: Group, b: Group | float, note: str = "") -> None:
        self._operate("add", to, a, b, note)

    def multiply(self, to: Group, a: Group, b: Group | float, note: str = "") -> None:
        self._operate("mul", to, a, b, note)

    def multiply_add(self, to: Group, a: Group | float, b: Group | float, c: Group | float, note: str = "") -> None:
        for said, (total, first, second, addend) in self._each(note, to, a, b, c):
            self.v.multiply_add(total, first, second, addend, SPARE, said)

    def divide(self, to: Group, a: Group | float, b: Group, note: str = "") -> None:
        self._operate("div", to, a, b, note)

    def maximum(self, to: Group, a: Group, floor: float, note: str = "") -> None:
        self._operate("max", to, floor, a, note)

    def absolute(self, to: Group, a: Group, note: str = "") -> None:
        with self.temporaries(1) as (negated,):
            self.multiply(negated, a, -1.0, note)
            self._operate("max", to, negated, a)

    def select_negative(self, to: Group, sign: Group, if_negative: Group, otherwise: Group, note: str = "") -> None:
        for said, (chosen, of, first, second) in self._each(note, to, sign, if_negative, otherwise):
            self.v.select_negative(chosen, of, first, second, SPARE, said)

    def exp2(self, to: Group, a: Group, note: str = "") -> None:
        """With a = n + r for a whole n, 2^n is a matter of bits, and 2^r is a short polynomial."""
        fraction_bits, bias, degree = FORMATS[self.v.element]
        rounder = 2.0**fraction_bits + bias  # a sum this large has no bits left for a fraction
        with self.temporaries(2) as (whole, power):
            self.maximum(to, a, float(-bias), note)
            self._operate("min", to, bias + 1.0, to, "at these limits 2^n is 0 or infinity")
            self.add(whole, to, rounder, "its low bits are now n, plus the exponent's bias")
            self.add(power, whole, -rounder, "n")
            self._operate("sub", to, to, power, "r, between −1/2 and 1/2")
            polynomial(self, power, to, _exp2_coefficients(degree))
            for said, (register,) in self._each("2^n", whole):
                self.v.shift_left(register, fraction_bits, said)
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
            self.scales = [self.arithmetic.reserve() for _ in "ab"] if self.epilogue.scale_a else []
            starts, step = self._locate(row, column), self.arithmetic.widest * plan.lanes
            ops.move(left := ops.variable("epilogue_columns"), columns)
            again = self.code.label("EpilogueColumnLoop")
            for pointer, (start, stride) in starts.items():
                ops.move(pointer, start)
                ops.compute(start, start, "+", stride)
            if self.epilogue.scale_b == "row":
                self._broadcast(self.scales[1], "next_scale_b", "this column's scale")
                ops.compute("next_scale_b", "next_scale_b", "+", plan.element)
            ops.move("rows_left", rows)
            ops.strips("EpilogueRowLoop", "rows_left", extents, step, lambda count: self._group(count, starts))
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
            self._broadcast(self.scales[0], ops.field("scale_a"), "A's scale")
        if epilogue.scale_b == "row":
            across = (self.item.tile_n, plan.tile_n * plan.element), (column, plan.element)
            ops.offset("next_scale_b", ops.field("scale_b"), *across)
        elif epilogue.scale_b:
            self._broadcast(self.scales[1], ops.field("scale_b"), "B's scale")
        return starts

    def _broadcast(self, register: int, pointer: str, note: str) -> None:
        self.ops.move(self.ops.cursor, pointer)
        self.v.broadcast(register, Address(self.ops.cursor), note)

    def _group(self, rows: int, pointers: dict[str, tuple[str, int]]) -> None:
        v, plan, arithmetic, gated = self.v, self.plan, self.arithmetic, self.epilogue.gated
        self.lanes = [lanes for _, lanes in v.run(0, rows)]
        arithmetic.width = len(self.lanes)
        v.set_mask(self.lanes[-1])
        with arithmetic.temporaries(2 if gated else 1) as (sums, *up):
            self._load(sums, self.d, 0, "the gate's sums" if gated else "the sums")
            if gated:
                self._load(up[0], self.up, plan.problem.result_rows * plan.element, "up's sums")
            with self.code.section("Activation"):
                self.writer.activate(sums, *up)
            v.store_run(Address(self.d), self._run(sums), SPARE)
        for pointer in pointers if rows == arithmetic.widest * plan.lanes else ():
            self.ops.compute(pointer, pointer, "+", rows * plan.element)

    def _run(self, group: Group) -> Run:
        return list(zip(group, self.lanes, strict=True))

    def _load(self, sums: Group, pointer: str, half: int, note: str) -> None:
        """Sums, with their scales and bias applied. Those lie `half` bytes further on for up."""
        v, epilogue = self.v, self.epilogue
        v.load_run(self._run(sums), Address(pointer), note)
        scales: list[Group] = [[register] * len(sums) for register in self.scales]
        with self.arithmetic.temporaries(2) as (of_rows, bias):
            if epilogue.scale_a == "row":
                v.load_run(self._run(of_rows), Address(self.scale_a, half), "their rows' scales")
                scales[0] = of_rows
            if epilogue.bias:
                v.load_run(self._run(bias), Address(self.bias, half), "their rows' bias")
            self.writer.scale_and_shift(sums, scales, bias if epilogue.bias else None)
