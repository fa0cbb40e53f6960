"""Alpha, beta, and the direct way to D: each thread stores its own sums, whatever D's size and strides."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from gemmlab.gemm.operands import Matrix
from gemmlab.kernels.ptx.ops import Ptx, at, braces
from gemmlab.kernels.ptx.plan import GpuPlan, Operand
from gemmlab.kernels.tile import WorkItem

ONE, ZERO = "0f3F800000", "0f00000000"


class Fragment(NamedTuple):
    """A thread's part of 16×8 sums: two neighbours in one row, and the two that are eight rows further down."""

    row: int
    column: int
    sums: Sequence[str]


class Patch(NamedTuple):
    """Fragments at constant distances from a row and a column that are known at run time."""

    row: str
    column: str
    fragments: Sequence[Fragment]
    exists: str = ""  # a predicate


class Epilogue:
    def __init__(self, ops: Ptx, plan: GpuPlan) -> None:
        self.ops, self.code, self.plan = ops, ops.code, plan
        d = Matrix.of(plan.problem, "d")
        self.type, leading = d.type_name, d.strides[2]
        self.strides = {axis: step * d.dtype.bytes for axis, step in zip(("batch", "m", "n"), d.strides, strict=True)}
        # With M on the columns, a thread's two neighbours are neighbours in memory too.
        self.pairs = plan.swap and leading % 2 == 0 and plan.problem.m % 2 == 0
        self.sectors = leading % 4 == 0 and plan.problem.m % 4 == 0

    def scale(self, item: WorkItem, patches: Sequence[Patch]) -> None:
        ops, code = self.ops, self.code
        alpha, beta = ops.parameter("alpha"), ops.parameter("beta")
        with ops.only(ops.let("scales", "setp.neu.f32", alpha, ONE, kind="pred"), "Scaled"):
            for total in (total for patch in patches for fragment in patch.fragments for total in fragment.sums):
                code("mul.f32", total, total, alpha)
        reads = ops.let("reads_c", "setp.neu.f32", beta, ZERO, kind="pred")
        with ops.only(reads, "AddedC", "with beta 0, C is never read"), code.section("Add C"):
            for address, guard, sums in self._places(item, patches):
                halves = [ops.register(name, "b16") for name in ("single", "second")]
                old = ops.register("pair") if self.pairs else halves[0]
                if guard:  # otherwise this load would have to wait for the last one into the register
                    code(f"mov.b{16 * len(sums)}", old, 0)
                code(f"ld.global.b{16 * len(sums)}", old, address, when=guard)
                if self.pairs:
                    code("mov.b32", braces(halves), old)
                for total, half in zip(sums, halves, strict=False):
                    code("fma.rn.f32", total, ops.let("c", f"cvt.f32.{self.type}", half, kind="f32"), beta, total)

    def store(self, item: WorkItem, patches: Sequence[Patch]) -> None:
        with self.code.section("Store D", forks=("SourceSwap",)):
            for patch in patches:
                runs, rest = self._runs(patch.fragments)
                if runs:
                    self._store_sectors(item, patch, runs)
                for address, guard, sums in self._places(item, [patch._replace(fragments=rest)] if rest else []):
                    self.code(f"st.global.b{16 * len(sums)}", address, self.narrow("pair", sums), when=guard)

    def _runs(self, fragments: Sequence[Fragment]) -> tuple[list[Fragment], list[Fragment]]:
        """Regroup the sums so that each four span 16 along M. Also returns the fragments that cannot be regrouped."""
        if not self.sectors:
            return [], list(fragments)
        if not self.plan.swap:
            return list(fragments), []
        runs, rest = [], []
        for _, group in groupby(fragments, lambda fragment: (fragment.row, fragment.column // 16)):
            left, *others = group
            for right in others:
                runs += [
                    Fragment(left.row + 4 * i, left.column, [*left.sums[i : i + 2], *right.sums[i : i + 2]])
                    for i in (0, 2)
                ]
            rest += [] if others else [left]
        return runs, rest

    def _store_sectors(self, item: WorkItem, patch: Patch, runs: Sequence[Fragment]) -> None:
        """Four lanes write a whole 32-byte sector: one that is written in parts costs the L2 cache a read as well."""
        ops, code, plan = self.ops, self.code, self.plan
        odd = ops.let("odd_lane", "and.b32", "%lane", 1)
        is_odd, m, n = ops.test("is_odd", odd, "!=", 0), patch.column, patch.row
        if not plan.swap:  # movmatrix exchanges the lane's place along the rows with its place along the columns
            turn = ops.let("turn", "mul.lo.s32", ops.let("turn", "and.b32", "%lane", 3), 2)
            ops.compute(turn, turn, "-", ops.let("lane_row", "shr.u32", "%lane", 2))
            m, n = ops.let("run_m", "add.s32", patch.row, turn), ops.let("run_n", "sub.s32", patch.column, turn)
        m = ops.let("run_m", "mad.lo.s32", odd, 6, m, note="odd lanes take the second eight")
        corner = self._corner(item, m, n)
        for run in runs:
            pairs = [self.narrow(name, run.sums[i : i + 2]) for name, i in (("first_pair", 0), ("second_pair", 2))]
            for pair in () if plan.swap else pairs:
                code("movmatrix.sync.aligned.m8n8.trans.b16", pair, pair)
            traded = ops.let("traded", "selp.b32", *pairs, is_odd)
            code("shfl.sync.bfly.b32", traded, traded, 1, 31, -1)
            code("selp.b32", pairs[0], traded, pairs[0], is_odd)
            code("selp.b32", pairs[1], pairs[1], traded, is_odd)
            down, across = (run.column, run.row) if plan.swap else (run.row, run.column)
            inside = self._inside("inside", plan.operand("a"), m, down, patch.exists)
            inside = self._inside("inside", plan.operand("b"), n, across, inside)
            line = ops.let("line", "add.s64", corner, across * self.strides["n"], kind="b64")
            code("st.global.v2.b32", at(line, down * self.strides["m"]), braces(pairs), when=inside)

    def _corner(self, item: WorkItem, m: str, n: str) -> str:
        terms = [(m, self.strides["m"]), (n, self.strides["n"])]
        if self.plan.problem.batch > 1:
            terms.append((item.batch, self.strides["batch"]))
        return self.ops.pointer("corner", self.ops.parameter("d"), *terms)

    def narrow(self, name: str, sums: Sequence[str]) -> str:
        """Round one or two sums to D's type."""
        if len(sums) == 2:
            return self.round_pair(self.ops.register(name), sums)
        return self.ops.let("single", f"cvt.rn.{self.type}.f32", sums[0], kind="b16")

    def round_pair(self, to: str, sums: Sequence[str]) -> str:
        self.code(f"cvt.rn.{self.type}x2.f32", to, sums[1], sums[0])
        return to

    def _places(self, item: WorkItem, patches: Sequence[Patch]) -> Iterator[tuple[str, str, Sequence[str]]]:
        """The address of each sum or pair of sums, and a predicate if it may lie past the edge of D."""
        ops, rows, columns = self.ops, self.plan.rows, self.plan.columns
        row_step, column_step, together = self.strides[rows.axis], self.strides[columns.axis], 1 + self.pairs
        for patch in patches:
            corner = self._corner(item, *((patch.column, patch.row) if self.plan.swap else (patch.row, patch.column)))
            for block, fragments in ((row, list(same)) for row, same in groupby(patch.fragments, lambda f: f.row)):
                for first, row in (0, block), (2, block + 8):
                    line = ops.let("line", "add.s64", corner, row * row_step, kind="b64")
                    row_inside = self._inside("row_inside", rows, patch.row, row, patch.exists)
                    for fragment in fragments:
                        for step in range(0, 2, together):
                            column = fragment.column + step
                            inside = self._inside("inside", columns, patch.column, column, row_inside)
                            yield at(line, column * column_step), inside, fragment.sums[first + step :][:together]

    def _inside(self, name: str, operand: Operand, index: str, offset: int, also: str) -> str:
        tiles = self.plan.schedule.tiles_m if operand.axis == "m" else self.plan.schedule.tiles_n
        if tiles * self.plan.spread(operand.axis) * operand.extent == operand.size:
            return also
        return self.ops.test(name, index, "<", operand.size - offset, also)


def locate(ops: Ptx, plan: GpuPlan, item: WorkItem) -> None:
    """Set `first_m` and `first_n`, the corner of this workgroup's tile."""
    for axis, tile, extent in ("m", item.tile_m, plan.tile_m), ("n", item.tile_n, plan.tile_n):
        first = ops.let(f"first_{axis}", "mul.lo.s32", tile, extent * plan.spread(axis))
        if plan.spread(axis) > 1:
            ops.code("mad.lo.s32", first, f"%rank_{axis}", extent, first, note="its part of the cluster's tile")
