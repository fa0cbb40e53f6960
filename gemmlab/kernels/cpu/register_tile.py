"""The register tile: a few rows and columns of D, summed over one iteration's K without leaving the registers."""

from collections.abc import Sequence
from dataclasses import dataclass

from gemmlab.kernels.cpu.plan import LINE, Plan, Strides
from gemmlab.kernels.cpu.scalars import Address
from gemmlab.kernels.cpu.vectors import Run, Vectors, Walk
from gemmlab.kernels.forks import ceil_div

ONE = {4: 0x3F800000, 8: 0x3FF0000000000000}  # 1.0 as f32 and as f64
STEPS_PER_COLUMN = 32  # along K, between two columns' prefetches: a few hundred cycles, or one trip to memory


@dataclass
class RegisterTile:
    """It starts at the registers `a_tile`, `b_tile` and `d_tile`, and runs for the variable `depth`."""

    vectors: Vectors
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
        # Registers: a column of A, then B's (two in turn, if there is room), then the accumulators column by column.
        height = len(self.first_rows)
        room = plan.isa.registers - height * self.columns
        self.b_registers = range(height, min(height + max(plan.b_registers, 2), room))
        first = self.b_registers.stop
        self.sums = [range(first + j * height, first + (j + 1) * height) for j in range(self.columns)]
        self.a_k, self.b_k = self.ops.register("a_k"), self.ops.register("b_k")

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
            left = ops.register("k_left")
            ops.move(self.a_k, "a_tile")
            ops.move(self.b_k, "b_tile")
            if self.packs_a:
                ops.move(ops.register("copy_k"), "a_copy")
            if plan.prefetch_next_a:
                ops.move(ops.register("ahead_k"), "ahead_tile")
            ops.move(left, "depth")
            if not plan.dot:
                v.set_mask(self.rows % plan.lanes or plan.lanes)
            with ops.hot_loop():
                done = self._trips_with_prefetch(min(spread, ceil_div(STEPS_PER_COLUMN, plan.unroll))) if spread else 0
                ops.strips("MainLoop", left, {depth - done for depth in self.depths}, trip, self._trip)
            with self.code.section("Epilogue", "D = scale·sums + keep·D."):
                update(v, self._finished_columns())

    def _trip(self, depth: int) -> None:
        ops, plan = self.ops, self.plan
        whole, steps = depth == plan.unroll * self.step, range(0, depth, self.step)
        a, b = Walk(ops, self.a_k, self.a), Walk(ops, self.b_k, self.b)
        ahead = Walk(ops, "ahead_k", plan.a) if plan.prefetch_next_a else None
        copy = Walk(ops, "copy_k", plan.packed_a) if self.packs_a else None
        prefetches = self._prefetches(a, b, ahead, depth) if whole else {}
        with self.code.section("Main loop" if whole else "Tail of K", forks=("Unroll",)):
            for index, k in enumerate(steps):
                (self._dot_step if plan.dot else self._outer_step)(a, b, copy, k, depth)
                for fork, walk, offset in prefetches.get(index, ()):
                    ops.prefetch(walk.at(offset), "later" if "Next" in fork else "soon", (fork,))
            for walk in filter(None, (a, b, ahead, copy) if whole else ()):
                walk.finish(depth)

    def _outer_step(self, a: Walk, b: Walk, copy: Walk | None, k: int, depth: int) -> None:
        """Load a column of A, then multiply it by each value in a row of B."""
        v = self.vectors
        # Panels have room for whole vectors, so only A in place is ragged along M.
        column = v.run(0, self.rows if self.a_in_place else len(self.first_rows) * v.lanes)
        v.load_run(column, a.take(0, k), f"A[{{}}, k+{k}]", copy.take(0, k) if copy else None)
        v.outer_product(self.sums, self.b_registers, b, k, depth)

    def _dot_step(self, a: Walk, b: Walk, copy: Walk | None, k: int, depth: int) -> None:
        """Load a vector along K from each row of A, then multiply them by one from each column of B."""
        v, lanes = self.vectors, min(self.step, depth - k)
        v.set_mask(lanes)
        for row in self.first_rows:
            v.load(row, a.take(row, k, self.step), lanes, f"A[{row}, k+{k}]")
            if copy:
                v.store_over(copy.take(row, k, self.step), row, note="pack it on the way")
        for column, sums in enumerate(self.sums):
            register = self.b_registers[column % len(self.b_registers)]
            v.load(register, b.take(column, k, self.step), lanes, f"B[k+{k}, {column}]")
            for row, total in enumerate(sums):
                v.fma(total, row, register)

    def _prefetches(self, a: Walk, b: Walk, ahead: Walk | None, depth: int) -> dict[int, list[tuple[str, Walk, int]]]:
        """The lines that this trip reads, moved on along K or to a later register tile, by the step that asks."""
        plan, a_lines, b_lines = self.plan, _lines(a.view, self.rows, depth), _lines(b.view, self.columns, depth)
        streams = (
            ("PrefetchA", a, a_lines, plan.prefetch_a * self.step * a.view.k),
            ("PrefetchB", b, b_lines, plan.prefetch_b * self.step * b.view.k),
            ("PrefetchNextB", b, b_lines, plan.prefetch_next_b * b.view.panel),
        )
        # These are only hints, so one that is out of reach is left out.
        hints = [(fork, walk, line, on) for fork, walk, lines, on in streams for line in lines if 0 < on < 2**31 - line]
        hints += [("PrefetchNextA", ahead, line, 0) for line in self._next_block(depth)] if ahead else []
        by_step: dict[int, list[tuple[str, Walk, int]]] = {}
        for index, (fork, walk, line, on) in enumerate(hints):
            # They take turns, unless the pointer moves at each step: then keeping pace with it makes offsets repeat.
            keeps_pace = self.ops.post_indexes and walk is not ahead and not walk.view.along_k
            step = line // walk.view.k if keeps_pace else index % plan.unroll
            by_step.setdefault(step, []).append((fork, walk, line + on))
        return by_step

    def _next_block(self, depth: int) -> list[int]:
        plan, part = self.plan, self.plan.prefetch_parts[1]
        return _lines(plan.a, min(part, self.rows), depth) if plan.a.along_k else _lines(plan.a, self.rows, part)

    def _prefetch_d(self) -> None:
        with self.code.section("Prefetch D", "It arrives while the main loop runs.", ("PrefetchC",)):
            self.ops.move(self.ops.cursor, "d_tile")
            for _ in range(self.columns):
                self._prefetch_column()

    def _trips_with_prefetch(self, trips: int) -> int:
        """Begin along K, prefetching a column of D after every few trips. Returns how much of K that covers."""
        ops, trip = self.ops, self.plan.unroll * self.step
        with self.code.section("Prefetch D", "All at once, its misses would hold up the loads of A.", ("PrefetchC",)):
            ops.move(ops.cursor, "d_tile")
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
        ops, size = self.ops, self.rows * self.plan.element
        for offset in (*range(0, size - 1, LINE), size - 1):  # unaligned, it ends in one more line
            ops.prefetch(Address(ops.cursor, offset), "to write")
        ops.compute(ops.cursor, ops.cursor, "+", "d_stride")

    def _finished_columns(self) -> list[Run]:
        v = self.vectors
        if not self.plan.dot:
            return [v.run(column[0], self.rows) for column in self.sums]
        rows = range(0, self.rows, v.lanes)
        for column in self.sums:
            for row in rows:
                v.sum_lanes(column[row : row + v.lanes], spare=0)
        return [[(column[row], min(v.lanes, self.rows - row)) for row in rows] for column in self.sums]


def update(v: Vectors, columns: Sequence[Run]) -> None:
    """D = scale·sums + keep·D at `d_tile`, with registers 0 and 1 as spares. If `keep` is 0, D is not read."""
    ops, cursor = v.ops, v.ops.cursor
    v.set_mask(columns[0][-1][1])
    with ops.when("scale", "!=", ONE[v.element], "Scaled"):
        v.broadcast_variable(0, "scale")
        for column in columns:
            for register, _ in column:
                v.operate("mul", register, register, 0)
    with ops.when("keep", "!=", 0, "Overwrite"):
        v.broadcast_variable(0, "keep")
        ops.move(cursor, "d_tile")
        for column in columns:
            for row, (register, lanes) in enumerate(column):
                v.fma_load(register, 0, Address(cursor, row * v.bytes), lanes, spare=1)
            ops.compute(cursor, cursor, "+", "d_stride")
    ops.move(cursor, "d_tile")
    for column in columns:
        v.store_run(Address(cursor), column, spare=1)
        ops.compute(cursor, cursor, "+", "d_stride")


def _lines(view: Strides, width: int, depth: int) -> list[int]:
    """An offset in each cache line of a `width`×`depth` patch."""
    offsets = sorted(free * view.free + k * view.k for free in range(width) for k in range(depth))
    lines = offsets[:1]
    for offset in offsets:
        if offset >= lines[-1] + LINE:
            lines.append(offset)
    return lines
