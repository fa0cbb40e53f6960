"""The global write: D = alpha·sums + beta·C, in Tensile's four forms: with or without beta, at an edge or not.

After an epilogue the accumulators hold the finished results, so two forms are left, which only round and store.
"""

from contextlib import AbstractContextManager
from math import gcd

from gemmlab.kernels.cdna.ops import LOADS, STORES, Cdna, at
from gemmlab.kernels.cdna.plan import RUN
from gemmlab.kernels.cdna.registers import Registers
from gemmlab.kernels.forks import ceil_div
from gemmlab.kernels.tile import WorkItem

BATCH = 8  # loads of C in flight
HALVES = {"f16": "0x05040100", "bf16": "0x07060302"}  # v_perm_b32 selectors: two lower halves, or two upper ones
Piece = tuple[int, Registers]  # what one store takes: how far below the lane's first row it is, and its values


class GlobalWrite:
    """It checks its registers out when it is made."""

    def __init__(self, ops: Cdna, sums: Registers) -> None:
        self.ops, self.code, self.plan, self.sums = ops, ops.code, ops.plan, sums
        self.dtype, self.element, self.descriptor = ops.plan.result.name, ops.plan.result.bytes, ops.descriptors["D"]
        self.column_bytes = ops.plan.problem.stored("d")[2] * self.element
        self.values = ops.vgprs.check_out("ValuC", RUN)
        if not ops.plan.epilogue:
            self.old = ops.vgprs.check_out("OldC", BATCH * RUN)
        self.offsets = ops.vgprs.check_out("OffsetD", BATCH)
        self.row, self.column, self.corner, self.nan = map(ops.vgprs.check_out, ("Row", "Column", "CornerD", "NaN"))

    def write(self) -> None:
        done = self.code.new_label("GW_End")
        if self.plan.epilogue:
            self._by_edge(done, beta=False)
        else:
            with self._when_beta("==", "GW_Beta"):
                self._by_edge(done, beta=False)
                self.ops.jump(done)
            self._by_edge(done, beta=True)
        self.code.place(done)

    def _when_beta(self, comparison: str, otherwise: str) -> AbstractContextManager[None]:
        ops = self.ops
        self.code("s_and_b32", ops.s[0], ops.variable("beta"), "0x7fffffff")
        return ops.when(str(ops.s[0]), comparison, 0, otherwise, "if beta is 0, C is not read")

    def add_c(self, block: int, first: int, values: Registers) -> None:
        """For an epilogue: add beta·C to the values of a column's accumulators, from `first` on."""
        width, ops = gcd(RUN, self.plan.a.size), self.ops
        pieces = [(self.row_of(first + i * width), values.group(i, width)) for i in range(values.count // width)]
        with self.code.section("Add C"), self._when_beta("!=", "GW_NoC"), ops.vgprs.scope():
            self.old = ops.vgprs.check_out("OldC", RUN * RUN)
            self._find_column(block, edge=True)
            for start in range(0, len(pieces), RUN):
                batch = pieces[start : start + RUN]
                self._find_places(batch, beta=True, guarded=self.plan.a.ragged)
                for index, (_, piece) in enumerate(batch):
                    for position, value in enumerate(piece):
                        self._add_old(value, index, position)

    def locate(self, item: WorkItem) -> None:
        ops, a, b = self.ops, self.plan.a, self.plan.b
        terms = [(item.tile_m, a.covered * self.element), (item.tile_n, b.extent * self.column_bytes)]
        span = b.extent * self.column_bytes + a.covered * self.element
        ops.describe(self.descriptor, "d", span, *terms, *ops.batch(item, "d"))
        ops.find_lane(self.row, ops.v[0], "A")  # a result's lanes run along N, so only the wave's part is kept
        self.code("v_and_b32", self.row, -self.plan.mfma.size, self.row)
        self.code("v_lshl_add_u32", self.row, ops.v[0], 2, self.row, note="this lane's first row in the tile")
        ops.find_lane(self.column, ops.v[0], "B")
        ops.offset(self.corner, (self.row, self.element), (self.column, self.column_bytes))
        if self.dtype in HALVES:
            ops.move(ops.variable("halves"), HALVES[self.dtype])
        if self.dtype == "bf16":
            ops.move(ops.variable("round_bias"), "0x7fff")
            self.code("v_mov_b32", self.nan, "0x7fff0000")

    def _by_edge(self, done: str, *, beta: bool) -> None:
        sides, edge = (self.plan.a, self.plan.b), self.code.new_label(f"GW_B{beta:d}_E1")
        ragged = [side for side in sides if side.ragged]
        if all(side.size >= side.covered for side in sides):
            for side in ragged:
                self.ops.branch(edge, self.ops.variable(f"size_left_{side.name}"), "<", side.covered)
            self._store_tile(self.code.new_label(f"GW_B{beta:d}_E0"), beta=beta, edge=False)
            if ragged:
                self.ops.jump(done)
        if ragged:
            self._store_tile(edge, beta=beta, edge=True)

    def _store_tile(self, label: str, *, beta: bool, edge: bool) -> None:
        plan = self.plan
        width = gcd(RUN, plan.a.size) if edge else RUN  # so that no store straddles the last row
        name = f"Store {'an edge' if edge else 'a whole'} tile{', adding C' if beta else ''}"
        with self.code.section(name, forks=("MatrixInstruction",)):
            self.code.place(label)
            for block in range(plan.b.blocks):
                self._find_column(block, edge=edge)
                sums = self.sums.group(block * plan.a.halves, plan.lane_rows // plan.a.halves)
                pieces = [(self.row_of(i * width), sums.group(i, width)) for i in range(sums.count // width)]
                for first in range(0, len(pieces), BATCH):
                    self._store_batch(pieces[first : first + BATCH], beta=beta, guarded=edge and plan.a.ragged)

    def _find_column(self, block: int, *, edge: bool) -> None:
        ops, column = self.ops, block * self.plan.b.waves * self.plan.mfma.size
        self.code("v_add_u32", ops.v[2], column * self.column_bytes, self.corner, note=f"column {column}")
        if edge and self.plan.b.ragged:
            ops.guard(ops.v[2], ops.v[2], self.column, column, ops.variable("size_left_B"))

    def row_of(self, accumulator: int) -> int:
        """How far below the lane's first row an accumulator of its column lies."""
        shape = self.plan.mfma
        block, within = divmod(accumulator, shape.sums)
        run, row = divmod(within, RUN)
        return block * self.plan.a.waves * shape.size + run * 256 // shape.size + row

    def _find_places(self, pieces: list[Piece], *, beta: bool, guarded: bool) -> list[tuple[Registers, Registers, str]]:
        """The address of each piece, as an instruction's operands. With beta, C is loaded from there."""
        ops, size = self.ops, pieces[0][1].count * self.element
        offsets = [self.offsets[index] if guarded else ops.v[2] for index in range(len(pieces))]
        places = [
            (offset, self.descriptor, at("0 offen", row * self.element))
            for offset, (row, _) in zip(offsets, pieces, strict=True)
        ]
        for index, (row, _) in enumerate(pieces):
            if guarded:
                ops.guard(offsets[index], ops.v[2], self.row, row, ops.variable("size_left_A"))
            if beta:
                self.code(LOADS[size], self.old.group(index, RUN).group(0, ceil_div(size, 4)), *places[index])
        return places

    def _store_batch(self, pieces: list[Piece], *, beta: bool, guarded: bool) -> None:
        places, size = self._find_places(pieces, beta=beta, guarded=guarded), pieces[0][1].count * self.element
        for index, (_, sums) in enumerate(pieces):
            values = self.values.group(0, sums.count)
            for position, value in enumerate(values):
                self.code("v_accvgpr_read_b32", value, sums[position])
                if not self.plan.epilogue:
                    self.code("v_mul_f32", value, self.ops.variable("alpha"), value)
                if beta:
                    self._add_old(value, index, position)
            self.code(STORES[size], self._narrow(values), *places[index])

    def _add_old(self, value: Registers, piece: int, position: int) -> None:
        old = self.widen(self.ops.v[0], self.old.group(piece, RUN), position)
        self.code("v_fma_f32", value, self.ops.variable("beta"), old, value)

    def widen(self, wide: Registers, loaded: Registers, position: int) -> Registers:
        """One element of C or of the bias as f32: in `wide`, unless it is f32 where it lies."""
        if self.dtype == "f32":
            return loaded[position]
        pair, upper = loaded[position // 2], position % 2
        if self.dtype == "bf16":
            self.code(*(("v_and_b32", wide, "0xffff0000") if upper else ("v_lshlrev_b32", wide, 16)), pair)
            return wide
        if upper:
            self.code("v_lshrrev_b32", wide, 16, pair)
        self.code("v_cvt_f32_f16", wide, wide if upper else pair)
        return wide

    def _narrow(self, values: Registers) -> Registers:
        """Round to the result's type, to nearest even, and pack in place."""
        if self.dtype == "f32":
            return values
        for value in values:
            if self.dtype == "f16":
                self.code("v_cvt_f16_f32", value, value)
            else:
                self._round_to_bf16(value)
        if values.count == 1 and self.dtype == "bf16":
            self.code("v_lshrrev_b32", values, 16, values)
        for pair in range(values.count // 2):
            self.code("v_perm_b32", values[pair], values[2 * pair + 1], values[2 * pair], self.ops.variable("halves"))
        return values.group(0, ceil_div(values.count, 2))

    def _round_to_bf16(self, value: Registers) -> None:
        """Into the upper half: add just under a half, and one more if that half is odd. A NaN could carry out."""
        rounded = self.ops.v[0]
        self.code("v_cmp_u_f32", "vcc", value, value)
        self.code("v_bfe_u32", rounded, value, 16, 1)
        self.code("v_add3_u32", rounded, value, rounded, self.ops.variable("round_bias"))
        self.code("v_cndmask_b32", value, rounded, self.nan, "vcc")
