"""From finished sums to results: alpha, the scales, the bias, beta and the activation, and the direct way to D."""

from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

from gemmlab.gemm.operands import Matrix, Vector, vectors
from gemmlab.kernels.epilogue import EpilogueWriter
from gemmlab.kernels.forks import ceil_div
from gemmlab.kernels.ptx.ops import Ptx, at, braces
from gemmlab.kernels.ptx.plan import GpuPlan, Operand
from gemmlab.kernels.ptx.vectors import PtxVectors
from gemmlab.kernels.tile import WorkItem

ONE, ZERO = "0f3F800000", "0f00000000"


class Fragment(NamedTuple):
    """A thread's part of 16×8 sums: two neighbours in one row, and the two that are eight rows further down."""

    row: int
    column: int
    sums: Sequence[str]


Halves = Sequence[Sequence[Fragment]]  # those that become D's, and with swiglu their partners in the up projection


def sums_of(fragments: Sequence[Fragment]) -> list[str]:
    return [total for fragment in fragments for total in fragment.sums]


class Patch(NamedTuple):
    """Fragments at constant distances from a row and a column of D that are known at run time."""

    row: str
    column: str
    halves: Halves
    exists: str = ""  # a predicate

    @property
    def fragments(self) -> Sequence[Fragment]:
        return self.halves[0]


def _inside(ops: Ptx, name: str, operand: Operand, index: str, offset: int, also: str = "") -> str:
    """A predicate, unless the tiles fit exactly: `offset` past `index` is within D, along this operand's axis."""
    plan, half = ops.plan, ops.plan.half(operand)
    if plan.varies(operand):
        return ops.test(name, ops.let("columns_left", "sub.s32", "%n", index), ">", offset, also)
    tiles = plan.schedule.tiles_m if operand.axis == "m" else plan.schedule.tiles_n
    if tiles * plan.spread(operand.axis) * half.extent == half.size:
        return also
    return ops.test(name, index, "<", half.size - offset, also)


class Factors:
    """The bias and the scales. Each thread loads those of its own rows and columns, through the L1 cache."""

    def __init__(self, ops: Ptx, plan: GpuPlan, arithmetic: EpilogueWriter[str]) -> None:
        self.ops, self.code, self.plan, self.arithmetic = ops, ops.code, plan, arithmetic
        self.vectors = vectors(plan.problem)
        kinds = {"scale_a": plan.epilogue.scale_a, "scale_b": plan.epilogue.scale_b}
        self.for_all = [vector for vector in self.vectors if kinds.get(vector.name) == "tensor"]

    def _along(self, operand: Operand) -> list[Vector]:
        """Those with an element for each row of op(A), or for each column of op(B)."""
        names = ("scale_a", "bias") if operand.axis == "m" else ("scale_b",)
        return [vector for vector in self.vectors if vector.name in names and vector not in self.for_all]

    def prefetch(self) -> None:
        """It must come after any wait for the previous kernel, which often computes the scales."""
        ops, plan = self.ops, self.plan
        with self.code.section("Prefetch the factors", "They arrive while the main loop runs."):
            for vector in self.for_all:
                self.code("prefetch.global.L1", at(ops.parameter(vector.name)))
            for operand in filter(self._along, (plan.rows, plan.columns)):
                tile = plan.half(operand)
                index = ops.let("index", "mul.lo.s32", "%thread", ceil_div(tile.extent, plan.layout.threads))
                ops.compute(index, index, "min", tile.extent - 1)
                ops.compute(index, index, "+", f"%first_{operand.axis}")
                last = ops.let("last_column", "sub.s32", "%n", 1) if plan.varies(operand) else tile.size - 1
                ops.compute(index, index, "min", last)
                for vector in self._along(operand):
                    for half in range(plan.halves(operand)):
                        self.code("prefetch.global.L1", at(self._address(vector, operand, index, half)))

    def apply(self, patches: Sequence[Patch], alpha: str) -> None:
        """A thread has few rows and many columns, so all that is the same along a row becomes one factor."""
        with self.code.section("Scales and bias"):
            for vector in self.for_all:
                scale = self.ops.let("scale", "ld.global.f32", at(self.ops.parameter(vector.name)), kind="f32")
                self.code("mul.f32", alpha, alpha, scale, note="one scale for the whole tensor")
            for patch in patches:
                for half in range(len(patch.halves)):
                    self._apply(patch, half, alpha)

    def _apply(self, patch: Patch, half: int, alpha: str) -> None:
        plan, fragments = self.plan, patch.halves[half]
        for operand, index in (plan.rows, patch.row), (plan.columns, patch.column):
            for vector in self._along(operand):
                self._address(vector, operand, index, half)
        rows = {}
        for row in sorted({fragment.row + down for fragment in fragments for down in (0, 8)}):
            scale, bias = self._load(plan.rows, patch.row, row, f"row{row}")
            if scale:
                self.code("mul.f32", scale, scale, alpha)
            rows[row] = scale or alpha, bias
        for column in sorted({fragment.column for fragment in fragments}):
            for step in 0, 1:
                scale, column_bias = self._load(plan.columns, patch.column, column + step, "column")
                for fragment in (fragment for fragment in fragments if fragment.column == column):
                    for total, row in zip(fragment.sums[step::2], (fragment.row, fragment.row + 8), strict=True):
                        factor, row_bias = rows[row]
                        scales = [scale, factor] if scale else [factor]
                        self.arithmetic.scale_and_shift(total, scales, row_bias or column_bias)

    def _address(self, vector: Vector, operand: Operand, index: str, half: int) -> str:
        ops, element = self.ops, vector.dtype.bytes
        address = ops.pointer(f"{vector.name}_address", ops.parameter(vector.name), (index, element))
        if half and operand.axis == "m":
            self.code("add.s64", address, address, self.plan.half(operand).size * element, note="the second half")
        return address

    def _load(self, operand: Operand, index: str, offset: int, name: str) -> tuple[str | None, str | None]:
        """The scale and the bias of one row or column in f32, where it has them."""
        ops, loaded, wanted = self.ops, dict[str, str](), self._along(operand)
        inside = _inside(ops, "inside", operand, index, offset) if wanted else ""
        for vector in wanted:
            bits, value = vector.dtype.bits, ops.register(f"{name}_{vector.name}", "f32")
            raw = value if bits == 32 else ops.register("single", "b16")
            if inside:  # otherwise this load would have to wait for the last one into the register
                self.code(f"mov.b{bits}", raw, 0)
            self.code(f"ld.global.b{bits}", raw, at(f"%{vector.name}_address", offset * bits // 8), when=inside)
            if raw != value:
                self.code(f"cvt.f32.{vector.type_name}", value, raw)
            loaded[vector.name] = value
        return loaded.get(f"scale_{operand.name}"), loaded.get("bias")


class TileEpilogue:
    """`scale` does all that is linear. Then `store` does the rest, or else a writer that stages D calls `activate`."""

    def __init__(self, ops: Ptx, plan: GpuPlan) -> None:
        self.ops, self.code, self.plan = ops, ops.code, plan
        d = Matrix.of(plan.problem, "d")
        self.type, rows, leading = d.type_name, d.shape[1], d.strides[2]
        self.strides = {axis: step * d.dtype.bytes for axis, step in zip(("batch", "m", "n"), d.strides, strict=True)}
        # With M on the columns, a thread's two neighbours are neighbours in memory too.
        self.pairs = plan.swap and leading % 2 == 0 and rows % 2 == 0
        self.sectors = leading % 4 == 0 and rows % 4 == 0
        self.arithmetic = EpilogueWriter(PtxVectors(ops), plan.epilogue.activation, d.dtype)
        self.factors = Factors(ops, plan, self.arithmetic)

    @property
    def formula(self) -> str:
        features = self.plan.epilogue
        terms = ["alpha·sums·scales" if features.scale_a else "alpha·sums"]
        if not features.gated:
            terms.append("beta·D")
        if features.bias:
            terms.append("bias")
        total = " + ".join(terms)
        return f"D = {features.activation}({total})." if features.activation else f"D = {total}."

    def prefetch(self) -> None:
        if self.factors.vectors:
            self.factors.prefetch()

    def scale(self, item: WorkItem, patches: Sequence[Patch]) -> None:
        ops = self.ops
        alpha, beta = ops.parameter("alpha"), ops.parameter("beta")
        if self.factors.vectors:
            self.factors.apply(patches, alpha)
        else:
            with ops.only(ops.let("scales", "setp.neu.f32", alpha, ONE, kind="pred"), "Scaled"):
                for total in (total for patch in patches for half in patch.halves for total in sums_of(half)):
                    self.code("mul.f32", total, total, alpha)
        if not self.plan.epilogue.gated:
            self._add_c(item, patches, beta)

    def _add_c(self, item: WorkItem, patches: Sequence[Patch], beta: str) -> None:
        ops, code = self.ops, self.code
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

    def activate(self, sums: Sequence[str], ups: Sequence[str]) -> None:
        if activation := self.plan.epilogue.activation:
            with self.code.section("Activation", f"{activation}, on {len(sums)} results a thread."):
                for total, up in zip_longest(sums, ups):
                    self.arithmetic.activate(total, up)

    def store(self, item: WorkItem, patches: Sequence[Patch]) -> None:
        """The direct way to D: each thread stores its own results, whatever D's size and strides."""
        for patch in patches:
            self.activate(sums_of(patch.fragments), sums_of(patch.halves[1]) if self.plan.epilogue.gated else ())
        with self.code.section("Store D", forks=("SourceSwap",)):
            for patch in patches:
                runs, rest = self._runs(patch.fragments)
                if runs:
                    self._store_sectors(item, patch, runs)
                for address, guard, sums in self._places(item, [patch._replace(halves=[rest])] if rest else []):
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
            inside = _inside(ops, "inside", plan.operand("a"), m, down, patch.exists)
            inside = _inside(ops, "inside", plan.operand("b"), n, across, inside)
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
                    row_inside = _inside(ops, "row_inside", rows, patch.row, row, patch.exists)
                    for fragment in fragments:
                        for step in range(0, 2, together):
                            column = fragment.column + step
                            inside = _inside(ops, "inside", columns, patch.column, column, row_inside)
                            yield at(line, column * column_step), inside, fragment.sums[first + step :][:together]


def locate(ops: Ptx, plan: GpuPlan, item: WorkItem) -> None:
    """Set `first_m` and `first_n`, the corner of this workgroup's tile in D."""
    rows = plan.half(plan.operand("a")).extent
    for axis, tile, extent in ("m", item.tile_m, rows), ("n", item.tile_n, plan.tile_n):
        first = ops.let(f"first_{axis}", "mul.lo.s32", tile, extent * plan.spread(axis))
        if plan.spread(axis) > 1:
            ops.code("mad.lo.s32", first, f"%rank_{axis}", extent, first, note="its part of the cluster's tile")
