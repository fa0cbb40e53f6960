"""The register tile: a few rows and columns of D, summed over one iteration's K without leaving the registers."""

from collections.abc import Sequence
from dataclasses import dataclass

from gemmlab.kernels.cpu.avx import Avx
from gemmlab.kernels.cpu.plan import LINE, Plan, View
from gemmlab.kernels.cpu.x86 import at
from gemmlab.kernels.forks import ceil_div

ONE = {4: 0x3F800000, 8: 0x3FF0000000000000}  # 1.0 as f32 and as f64
STEPS_PER_COLUMN = 32  # along K, between two columns' prefetches: a few hundred cycles, or one trip to memory
Column = Sequence[tuple[int, int]]  # down one column of D: each vector's register and lanes


@dataclass
class RegisterTile:
    """It starts at the registers `a_tile`, `b_tile` and `d_tile`, and runs for the variable `depth`."""

    vectors: Avx
    plan: Plan
    rows: int
    columns: int
    depths: set[int]
    packs_a: bool = False  # read A in place, and leave a copy at `a_copy` for the columns that follow

    def __post_init__(self) -> None:
        plan = self.plan
        self.ops, self.code = self.vectors.ops, self.vectors.code
        self.a_in_place = self.packs_a or not plan.pack_a
        self.a = plan.a if self.a_in_place else plan.packed_a
        self.b = plan.packed_b if plan.pack_b else plan.b
        self.step = plan.lanes if plan.dot else 1  # K per step
        self.first_rows = range(0, self.rows, 1 if plan.dot else plan.lanes)
        # Registers: a column of A, then one or two for B, then the accumulators column by column.
        height = len(self.first_rows)
        self.b_registers = range(height, min(height + 2, plan.isa.registers - height * self.columns))
        first = self.b_registers.stop
        self.sums = [range(first + j * height, first + (j + 1) * height) for j in range(self.columns)]
        self.a_k, self.b_k = self.ops.register("a_k", "rsi"), self.ops.register("b_k", "rdi")

    def write(self) -> None:
        ops, v, plan = self.ops, self.vectors, self.plan
        trip = plan.unroll * self.step
        names = f"{v.name(self.sums[0][0])} to {v.name(self.sums[-1][-1])}"
        note = f"{self.rows}×{self.columns} of D, summed in {names}."
        with self.code.section("Register tile", note, ("VectorAxis", "ThreadTile0", "ThreadTile1")):
            spread = min(self.depths) // (self.columns * trip) if plan.prefetch_c == 2 else 0
            if plan.prefetch_c and not spread:
                self._prefetch_d()
            for register in (register for column in self.sums for register in column):
                v.zero(register)
            left = ops.register("k_left", "rcx")
            ops.move(self.a_k, "a_tile")
            ops.move(self.b_k, "b_tile")
            if self.packs_a:
                ops.move(ops.register("copy_k", "r15"), "a_copy")
            if plan.prefetch_next_a:
                ops.move(ops.register("ahead_k", "rdx"), "ahead_tile")
            ops.move(left, "depth")
            if not plan.dot:
                v.set_mask(self.rows % plan.lanes or plan.lanes)
            done = self._trips_with_prefetch(min(spread, ceil_div(STEPS_PER_COLUMN, plan.unroll))) if spread else 0
            ops.strips("MainLoop", left, {depth - done for depth in self.depths}, trip, self._trip)
            with self.code.section("Epilogue", "D = scale·sums + keep·D."):
                update(v, self._finished_columns())

    def _trip(self, depth: int) -> None:
        whole = depth == self.plan.unroll * self.step
        steps = [(k, min(self.step, depth - k)) for k in range(0, depth, self.step)]
        prefetches = self._prefetches(depth) if whole else []
        with self.code.section("Main loop" if whole else "Tail of K", forks=("Unroll",)):
            for index, (k, lanes) in enumerate(steps):
                self._multiply(k, lanes)
                for fork, address in prefetches[index :: len(steps)]:
                    self.code("prefetcht1" if "Next" in fork else "prefetcht0", address, forks=(fork,))
            if whole:
                self.ops.compute(self.a_k, self.a_k, "+", depth * self.a.k)
                self.ops.compute(self.b_k, self.b_k, "+", depth * self.b.k)
                if self.plan.prefetch_next_a:
                    self.ops.compute("ahead_k", "ahead_k", "+", depth * self.plan.a.k)
                if self.packs_a:
                    self.ops.compute("copy_k", "copy_k", "+", depth * self.plan.packed_a.k)

    def _multiply(self, k: int, k_lanes: int) -> None:
        """One step: load a column of A, then multiply it by each value of B."""
        v, plan = self.vectors, self.plan
        if plan.dot:
            v.set_mask(k_lanes)
        for register, row in enumerate(self.first_rows):
            # Panels are padded with zeros, so only A in place needs a mask along M.
            lanes = k_lanes if plan.dot else min(plan.lanes, self.rows - row) if self.a_in_place else plan.lanes
            v.load(register, at(self.a_k, row * self.a.free + k * self.a.k), lanes, f"A[{row}, k+{k}]")
            if self.packs_a:
                copy = at("copy_k", row * plan.packed_a.free + k * plan.packed_a.k)
                v.store_over(copy, register, note="pack it on the way")
        for column, sums in enumerate(self.sums):
            address, note = at(self.b_k, column * self.b.free + k * self.b.k), f"B[k+{k}, {column}]"
            b = self.b_registers[column % len(self.b_registers)]
            if plan.dot:
                v.load(b, address, k_lanes, note)
            elif len(sums) == 1 and v.has_masks:
                v.fma_broadcast(sums[0], 0, address, note)
                continue
            else:
                v.broadcast(b, address, note)
            for a, total in enumerate(sums):
                v.fma(total, a, b)

    def _prefetches(self, depth: int) -> list[tuple[str, str]]:
        """The lines that this trip reads, moved on along K or to a later register tile."""
        plan, a, b = self.plan, self.a, self.b
        a_lines, b_lines = _lines(a, self.rows, depth), _lines(b, self.columns, depth)
        streams = (
            ("PrefetchA", self.a_k, a_lines, plan.prefetch_a * self.step * a.k),
            ("PrefetchB", self.b_k, b_lines, plan.prefetch_b * self.step * b.k),
            ("PrefetchNextB", self.b_k, b_lines, plan.prefetch_next_b * b.panel),
        )
        # These are only hints, so one that is out of reach is left out.
        near = [
            (fork, at(base, line + ahead))
            for fork, base, lines, ahead in streams
            for line in lines
            if 0 < ahead < 2**31 - line
        ]
        return near + [("PrefetchNextA", at("ahead_k", line)) for line in self._next_block(depth)]

    def _next_block(self, depth: int) -> list[int]:
        plan, part = self.plan, self.plan.prefetch_parts[1]
        if not plan.prefetch_next_a:
            return []
        return _lines(plan.a, min(part, self.rows), depth) if plan.a.along_k else _lines(plan.a, self.rows, part)

    def _prefetch_d(self) -> None:
        with self.code.section("Prefetch D", "It arrives while the main loop runs.", ("PrefetchC",)):
            self.code("mov", "rax", "d_tile")
            for _ in range(self.columns):
                self._prefetch_column()

    def _trips_with_prefetch(self, trips: int) -> int:
        """Begin along K, prefetching a column of D after every few trips. Returns how much of K that covers."""
        ops, trip = self.ops, self.plan.unroll * self.step
        with self.code.section("Prefetch D", "All at once, its misses would hold up the loads of A.", ("PrefetchC",)):
            self.code("mov", "rax", "d_tile")
            ops.move(columns := ops.variable("columns_to_prefetch"), self.columns)
            again = self.code.label("PrefetchColumnLoop")
            self._prefetch_column()
            ops.move("k_left", trips * trip)
            ops.strips("FirstTrips", "k_left", {trips * trip}, trip, self._trip)
            ops.compute(columns, columns, "-", 1)
            ops.branch(again, columns, ">", 0)
            ops.compute("k_left", "depth", "-", self.columns * trips * trip)
        return self.columns * trips * trip

    def _prefetch_column(self) -> None:
        size = self.rows * self.plan.element
        for offset in (*range(0, size - 1, LINE), size - 1):  # unaligned, it ends in one more line
            self.code("prefetchw", at("rax", offset))
        self.code("add", "rax", "d_stride")

    def _finished_columns(self) -> list[Column]:
        if not self.plan.dot:
            lanes = [min(self.plan.lanes, self.rows - row) for row in self.first_rows]
            return [list(zip(column, lanes, strict=True)) for column in self.sums]
        for column in self.sums:
            self.vectors.sum_lanes(column, spare=0)
        return [[(column[0], self.rows)] for column in self.sums]


def update(v: Avx, columns: Sequence[Column]) -> None:
    """D = scale·sums + keep·D at `d_tile`, with registers 0 and 1 as spares. If `keep` is 0, D is not read."""
    ops, code = v.ops, v.code
    v.set_mask(columns[0][-1][1])
    with ops.when("scale", "!=", ONE[v.element], "Scaled"):
        v.broadcast(0, ops.address("scale"))
        for column in columns:
            for register, _ in column:
                v.scale(register, 0)
    with ops.when("keep", "!=", 0, "Overwrite"):
        v.broadcast(0, ops.address("keep"))
        code("mov", "rax", "d_tile")
        for column in columns:
            for row, (register, lanes) in enumerate(column):
                v.fma_load(register, 0, at("rax", row * v.bytes), lanes, spare=1)
            code("add", "rax", "d_stride")
    code("mov", "rax", "d_tile")
    for column in columns:
        for row, (register, lanes) in enumerate(column):
            v.store(at("rax", row * v.bytes), register, lanes, spare=1)
        code("add", "rax", "d_stride")


def _lines(view: View, width: int, depth: int) -> list[int]:
    """An offset in each cache line of a `width`×`depth` patch."""
    offsets = sorted(free * view.free + k * view.k for free in range(width) for k in range(depth))
    lines = offsets[:1]
    for offset in offsets:
        if offset >= lines[-1] + LINE:
            lines.append(offset)
    return lines
