"""The epilogue in CDNA: scales, bias, C and the activation, applied in place to the accumulators before the stores.

A lane holds the same rows in each of its columns. So it loads the bias and A's scales for some rows, finishes those
rows in every column, and goes on to the next.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import gcd

import numpy as np

from gemmlab.gemm.operands import Vector, vectors
from gemmlab.kernels.cdna.global_write import GlobalWrite
from gemmlab.kernels.cdna.ops import LOADS, Cdna, at
from gemmlab.kernels.cdna.plan import BUFFER_REACH, RUN
from gemmlab.kernels.cdna.registers import Registers
from gemmlab.kernels.epilogue import EpilogueWriter, VectorOps
from gemmlab.kernels.forks import ceil_div
from gemmlab.kernels.tile import WorkItem

INLINE = (0.0, 0.5, 1.0, 2.0, 4.0)  # these, and their negatives, have a place in any instruction
Source = Registers | float


class Runs(VectorOps[Registers]):
    """Each operation is on a run of four registers, one after another, so none waits for the one just before it."""

    def __init__(self, ops: Cdna) -> None:
        self.ops, self.code = ops, ops.code

    def _each(self, op: str, to: Registers, *sources: Source | str, note: str = "") -> None:
        """A source of one register, or a constant, serves the whole run."""
        for index, result in enumerate(to):
            self.code(op, result, *(_pick(source, index) for source in sources), note="" if index else note)

    @contextmanager
    def temporaries(self, count: int) -> Iterator[Sequence[Registers]]:
        with self.ops.vgprs.scope():
            yield [self.ops.vgprs.check_out("Work", RUN) for _ in range(count)]

    def add(self, to: Registers, a: Registers, b: Source, note: str = "") -> None:
        self._each("v_add_f32", to, b, a, note=note)  # only the first source may be a literal

    def multiply(self, to: Registers, a: Registers, b: Source, note: str = "") -> None:
        self._each("v_mul_f32", to, b, a, note=note)

    def multiply_add(self, to: Registers, a: Source, b: Source, c: Source, note: str = "") -> None:
        """An instruction of eight bytes has no room for a literal, and reads one SGPR at most."""
        holders, sources = iter((self.ops.s[0], self.ops.v[3])), [a, b, c]
        for index, source in enumerate(sources):
            if isinstance(source, float) and abs(source) not in INLINE:
                sources[index] = holder = next(holders)
                self.code(f"{holder.file}_mov_b32", holder, _pick(source, 0))
        self._each("v_fma_f32", to, *sources, note=note)

    def divide(self, to: Registers, a: Source, b: Registers, note: str = "") -> None:
        self._each("v_rcp_f32", b, b, note=note or "there is no division, and the reciprocal is good to 1 ulp")
        self._each("v_mul_f32", to, a, b)

    def maximum(self, to: Registers, a: Registers, floor: float, note: str = "") -> None:
        if self.ops.plan.arch.name == "gfx950":
            self._each("v_maximum3_f32", to, a, floor, floor, note=note)
            return
        for index, (result, value) in enumerate(zip(to, a, strict=True)):
            self.code("v_cmp_gt_f32", "vcc", floor, value, note="" if index else f"{note}; v_max would drop a NaN")
            self.code("v_cndmask_b32", result, value, floor, "vcc")

    def absolute(self, to: Registers, a: Registers, note: str = "") -> None:
        self._each("v_and_b32", to, "0x7fffffff", a, note=note)

    def exp2(self, to: Registers, a: Registers, note: str = "") -> None:
        self._each("v_exp_f32", to, a, note=note)

    def select_negative(
        self, to: Registers, sign: Registers, if_negative: Registers, otherwise: Registers, note: str = ""
    ) -> None:
        with self.temporaries(1) as (mask,):
            self._each("v_ashrrev_i32", mask, "31", sign, note="the sign, in every bit")
            self._each("v_bfi_b32", to, mask, if_negative, otherwise, note=note)


def _pick(source: Source | str, index: int) -> Registers | str:
    if isinstance(source, Registers):
        return source[index % source.count]
    return source if isinstance(source, str) else np.format_float_positional(np.float32(source), trim="0")


class AccumulatorEpilogue:
    """It checks its registers out when it is made. With swiglu it leaves the results where the gates were."""

    def __init__(self, ops: Cdna, tile: GlobalWrite) -> None:
        self.ops, self.code, self.plan, self.tile = ops, ops.code, ops.plan, tile
        self.epilogue, self.descriptor = ops.plan.epilogue, ops.descriptors["Vector"]
        self.vectors = {vector.name: vector for vector in vectors(ops.plan.problem)}
        self.steps = EpilogueWriter(Runs(ops), self.epilogue.activation, ops.plan.result)
        self.values, self.bias, self.row_scales, self.factors = (
            ops.vgprs.check_out(use, count) if count else Registers("v", "", 0)
            for use, count in ops.plan.epilogue_registers.items()
        )

    def write(self, item: WorkItem) -> None:
        plan, halves = self.plan, self.plan.a.halves
        rows, at_once = plan.lane_rows // halves, self.values.count // halves
        note = f"{self.epilogue.text}, in place on the accumulators. Only the worker that holds the whole sums is here."
        with self.code.section("Epilogue", note):
            self._find_factors(item)
            for first in range(0, rows, at_once):
                runs = range(first, min(first + at_once, rows), RUN)
                with self.code.section("Load the rows' bias and scales", "Past a vector's end, loads give 0."):
                    self._load_rows(item, runs)
                for block in range(plan.b.blocks):
                    self._finish(block, runs)

    def _find_factors(self, item: WorkItem) -> None:
        ops, b = self.ops, self.plan.b
        factor = ops.v[0] if self.epilogue.scale_b == "row" else self.factors
        with self.code.section("Factors", "alpha, times the scales that do not change from row to row."):
            self.code("v_mov_b32", factor, ops.variable("alpha"))
            for name, kind in ("scale_a", self.epilogue.scale_a), ("scale_b", self.epilogue.scale_b):
                if kind == "tensor":
                    self.code("s_load_dword", ops.s[0], ops.pointers[name], 0, note=f"the one {name}")
                    self.code("v_mul_f32", factor, ops.s[0], factor)
            if self.epilogue.scale_b == "row":
                self._open(self.vectors["scale_b"], item.tile_n, b.extent, self.tile.column)
                for block, to in enumerate(self.factors):
                    self._load(self.vectors["scale_b"], to, block * b.waves * self.plan.mfma.size)
                for to in self.factors:
                    self.code("v_mul_f32", to, factor, to)

    def _load_rows(self, item: WorkItem, runs: range) -> None:
        a, width = self.plan.a, gcd(RUN, self.plan.a.size)  # so that no load straddles the end
        rows = [
            half * a.size + self.tile.row_of(run + within)
            for run in runs
            for half in range(a.halves)
            for within in range(0, RUN, width)
        ]
        for name, registers in ("bias", self.bias), ("scale_a", self.row_scales):
            if registers.count:
                self._open(self.vectors[name], item.tile_m, a.covered, self.tile.row)
                for index, row in enumerate(rows):
                    self._load(self.vectors[name], registers.group(index, width), row)
        for index in range(len(rows) if self.bias.count else 0):
            loaded = self.bias.group(index, width)
            for position in reversed(range(width)):  # in place, so the last comes first
                self.tile.widen(loaded[position], loaded, position)

    def _open(self, vector: Vector, tile: str, extent: int, place: Registers) -> None:
        """Describe a vector, and find the offset of this lane's first element."""
        ops, shift = self.ops, vector.dtype.bytes.bit_length() - 1
        ops.describe(self.descriptor, vector.name, vector.nbytes)
        ops.compute(str(ops.s[0]), tile, "*", extent)
        self.code("v_add_lshl_u32", ops.v[1], ops.s[0], place, shift, note=f"this lane's place in {vector.name}")

    def _load(self, vector: Vector, to: Registers, index: int) -> None:
        """As many elements as `to` has registers, from `index` past the lane's first. Narrow ones arrive packed."""
        offset, size = self.ops.v[1], to.count * vector.dtype.bytes
        far, near = divmod(index * vector.dtype.bytes, BUFFER_REACH)
        if far:
            self.code("v_add_u32", self.ops.v[2], far * BUFFER_REACH, offset)
            offset = self.ops.v[2]
        self.code(LOADS[size], to.group(0, ceil_div(size, 4)), offset, self.descriptor, at("0 offen", near))

    def _finish(self, block: int, runs: range) -> None:
        """Some runs of one column. A run of gates and its run of ups lie side by side in the registers."""
        plan, halves = self.plan, self.plan.a.halves
        column, apart = self.tile.sums.group(block, plan.lane_rows), plan.lane_rows // halves
        sums = [column.group((run + half * apart) // RUN, RUN) for run in runs for half in range(halves)]
        values = [self.values.group(index, RUN) for index in range(len(sums))]
        with self.code.section("Scale and shift"):
            for index, (run, value) in enumerate(zip(sums, values, strict=True)):
                self._move("v_accvgpr_read_b32", value, run)
                scales = [self.factors[block % self.factors.count]]
                if self.row_scales.count:
                    scales.append(self.row_scales.group(index, RUN))
                self.steps.scale_and_shift(value, scales, self.bias.group(index, RUN) if self.bias.count else None)
        if not self.epilogue.gated:
            self.tile.add_c(block, runs.start, self.values.group(0, RUN * len(runs)))
        if self.epilogue.activation:
            with self.code.section("Activation"):
                for index in range(0, len(values), halves):
                    self.steps.activate(*values[index : index + halves])
        with self.code.section("Back to the accumulators"):
            for run, value in zip(sums[::halves], values[::halves], strict=True):
                self._move("v_accvgpr_write_b32", run, value)

    def _move(self, op: str, to: Registers, source: Registers) -> None:
        for pair in zip(to, source, strict=True):
            self.code(op, *pair)
