"""The CPU kernel: the persistent loop around a tile body of four loops, from the outside in:

    iterations of DepthU    pack B
      blocks of BlockM      pack A, which then stays in the L2 cache
        columns of register tiles
          register tiles down the block

Sizes and strides are constants, so the hot loops test for no edge: each ragged shape has its own code. A kernel for any
n has code for every ragged width.
"""

from gemmlab.gemm.epilogue import Epilogue
from gemmlab.kernels.cpu import machines
from gemmlab.kernels.cpu.epilogue import EpiloguePass
from gemmlab.kernels.cpu.packing import Packer
from gemmlab.kernels.cpu.plan import Plan, pieces
from gemmlab.kernels.cpu.register_tile import ONE, RegisterTile, update
from gemmlab.kernels.cpu.runtime import LAUNCH_FIELDS
from gemmlab.kernels.cpu.scalars import Address, CpuScalars
from gemmlab.kernels.cpu.vectors import Vectors
from gemmlab.kernels.listing import Listing
from gemmlab.kernels.persistent import PersistentLoop
from gemmlab.kernels.scalars import Value
from gemmlab.kernels.tile import TileBody, WorkItem

HOT_REGISTERS = ("a_tile", "b_tile", "d_tile", "d_column", "d_stride", "rows_left", "columns_left", "a_copy")
NEVER = -1  # no iteration has this number


def write(plan: Plan, *, traced: bool = False) -> Listing:
    formula = "epilogue(alpha·op(A)·op(B) + beta·D)" if plan.problem.epilogue else "alpha·op(A)·op(B) + beta·D"
    problem, workers = str(plan.problem), f"{plan.schedule.workers} worker(s)"
    if plan.schedule.any_n:
        problem, workers = problem.replace(f"×{plan.problem.n}×", "×n×", 1), "each worker"
    note = f"D = {formula} for {problem}, column-major, in {plan.isa.name}.\n"
    note += f"void gemm(launch, worker, thread) is called for {workers}."
    ops = machines.scalars(plan.isa, "gemm", note, LAUNCH_FIELDS)
    vectors = machines.vectors(ops, plan)
    with ops.function("gemm", "worker", "thread"):
        if plan.schedule.mode == 5:
            ops.move(ops.variable("dynamic"), ops.field("dynamic"))
        if plan.schedule.any_n:
            ops.compute(ops.variable("tiles_n"), ops.field("n"), "+", plan.tile_n - 1)
            ops.compute("tiles_n", "tiles_n", "/", plan.tile_n)
        body = BlockedTile(vectors, plan)
        PersistentLoop(ops, plan.schedule, body, traced=traced).write()
        vectors.finish()
    vectors.constants()
    return ops.code


class Lookahead:
    """PrefetchNextA: a second walk over the blocks of A, a few ahead of the one that is multiplied.

    Packing a block waits for memory while the multipliers idle, and multiplying it leaves memory idle. So each column
    of register tiles prefetches one part of a later block, at the variable `ahead_tile`.
    Each method writes nothing where the parameter is 0.
    """

    def __init__(self, ops: CpuScalars, plan: Plan) -> None:
        self.ops, self.code, self.plan, self.distance = ops, ops.code, plan, plan.prefetch_next_a

    def start(self) -> None:
        if self.distance:
            with self.code.section("Look ahead", "Prefetching begins some blocks on.", ("PrefetchNextA",)):
                for name, value in {
                    "ahead_origin": "a_origin",
                    "ahead_block": "a_origin",
                    "ahead_rows": "rows",
                }.items():
                    self.ops.move(self.ops.variable(name), value)
            for _ in range(self.distance):
                self.next_block()

    def next_block(self) -> None:
        if not self.distance:
            return
        ops, plan = self.ops, self.plan
        with self.code.section("Look ahead", "On to the next block.", ("PrefetchNextA",)):
            ops.compute("ahead_block", "ahead_block", "+", plan.a_offset(plan.block_m))
            ops.compute("ahead_rows", "ahead_rows", "-", plan.block_m)
            with ops.when("ahead_rows", "<=", 0, "AheadKnown"):
                ops.compute("ahead_origin", "ahead_origin", "+", plan.depth * plan.a.k, "it is in the next iteration")
                ops.move("ahead_block", "ahead_origin")
                ops.move("ahead_rows", "rows")
            ops.move(ops.variable("ahead_part"), 0)

    def next_columns(self) -> None:
        if not self.distance:
            return
        ops, (parts, size), a = self.ops, self.plan.prefetch_parts, self.plan.a
        step = size * (a.free if a.along_k else a.k)
        with self.code.section("Look ahead", f"These columns prefetch one part in {parts}.", ("PrefetchNextA",)):
            ops.compute(ops.variable("ahead_tile"), "ahead_block", "+", "ahead_part")
            ops.compute("ahead_part", "ahead_part", "+", step)
            with ops.when("ahead_part", "==", parts * step, "PartKnown"):
                ops.move("ahead_part", 0)

    def next_rows(self) -> None:
        if self.distance:
            self.ops.compute("ahead_tile", "ahead_tile", "+", self.plan.a.panel)


class BlockedTile(TileBody):
    """Sums live in memory between iterations: in D, or in the item's slot. So `save` has nothing to do.

    The last iteration of an uncut tile applies the fused epilogue as it goes. For a cut tile, `store` applies it.
    """

    def __init__(self, vectors: Vectors, plan: Plan) -> None:
        self.vectors, self.ops, self.code, self.plan = vectors, vectors.ops, vectors.code, plan
        self.rows, self.columns = pieces({plan.problem.result_rows}, plan.tile_m), pieces({plan.problem.n}, plan.tile_n)
        if plan.schedule.any_n:
            self.columns = set(range(1, plan.tile_n + 1))
        self.blocks, self.depths = pieces(self.rows, plan.block_m), plan.depths
        self.lookahead = Lookahead(self.ops, plan)
        self.epilogue: EpiloguePass | None = None
        for name in HOT_REGISTERS:
            self.ops.register(name)
        for name in ("rows", "columns", "depth", "scale", "keep", "d_matrix"):
            self.ops.variable(name)
        if plan.scratch_bytes:
            with self.code.section("Packing buffers", "Each thread has its own.", ("PackA", "PackB")):
                a_panels = self.ops.offset("a_panels", self.ops.field("scratch"), ("thread", plan.scratch_bytes))
                self.ops.compute(self.ops.variable("b_panels"), a_panels, "+", plan.packed_a_bytes)
                if plan.gated:
                    self.ops.compute(self.ops.variable("up_sums"), a_panels, "+", plan.packed_bytes)

    def _batch_stride(self, matrix: str) -> int:
        _, columns, leading = self.plan.problem.stored(matrix)
        return columns * leading * self.plan.element if self.plan.problem.batch > 1 else 0

    def _clamp(self, to: str, total: Value, index: str, size: int, note: str) -> None:
        self.ops.compute(to, index, "*", size)
        self.ops.compute(to, total, "-", to)
        self.ops.compute(to, to, "min", size, note)

    def compute(self, item: WorkItem) -> None:
        self._locate(item)
        if Epilogue.of(self.plan.problem).has_work:
            self.epilogue = EpiloguePass(self.vectors, self.plan, item)
        if self.plan.gated:
            self._both_halves(item)
        else:
            self._plan_epilogue(item)
            self._iterations(item)

    def _plan_epilogue(self, item: WorkItem) -> None:
        """An item that stops short of the last iteration never reaches it, and a partial tile must not apply it."""
        if not self.epilogue:
            return
        ops, last = self.ops, self.ops.variable("epilogue_iteration")
        ops.move(last, self.plan.schedule.iterations - 1, "the epilogue follows this iteration")
        if self.plan.schedule.may_cut:
            ops.move(ops.variable("was_cut"), 0)
            with ops.when(item.slot, ">=", 0, "EpilogueKnown"):
                ops.move(last, NEVER)

    def _both_halves(self, item: WorkItem) -> None:
        """The iterations run twice. Up goes first, so that the gate's last iteration finds it complete."""
        ops, plan = self.ops, self.plan
        gate = {name: ops.variable(f"gate_{name}") for name in ("a_origin", "b_origin", "d_origin", "d_stride")}
        with self.code.section("Up", "Its rows are the second half of A, and its sums have a buffer of their own."):
            for name, kept in gate.items():
                ops.move(kept, name)
            ops.compute("a_origin", "a_origin", "+", plan.a_offset(plan.problem.result_rows))
            ops.move("d_origin", "up_sums")
            if plan.schedule.may_cut:
                with ops.when(item.slot, ">=", 0, "UpKnown"):
                    ops.compute("d_origin", gate["d_origin"], "+", plan.sums_bytes, "the second half of the slot")
            ops.move("d_stride", plan.slot_stride)
            ops.move(ops.variable("epilogue_iteration"), NEVER)
            ops.move(halves := ops.variable("halves_left"), 2)
        again = self.code.label("HalfLoop")
        self._iterations(item)
        with self.code.section("Gate", "The same again, with the first half of A."):
            for name, kept in gate.items():
                ops.move(name, kept)
            self._plan_epilogue(item)
            ops.compute(halves, halves, "-", 1)
            with ops.when(halves, ">", 0, "BothHalves"):
                ops.move("keep", 0)
                ops.jump(again)

    def _iterations(self, item: WorkItem) -> None:
        ops, plan = self.ops, self.plan
        self.lookahead.start()
        count = plan.schedule.iterations
        note = f"Each covers up to {plan.depth} of K{f', at intervals of {count}' if plan.interleaved else ''}."
        with self.code.section("Iterations", note, ("DepthU",)):
            current = ops.variable("current")
            ops.move(current, item.begin)
            again = self.code.label("IterationLoop")
            if plan.interleaved:
                ops.move("depth", min(self.depths))
                if longer := plan.problem.k % count:
                    with ops.when(current, "<", longer, "DepthKnown"):
                        ops.move("depth", max(self.depths))
            else:
                self._clamp("depth", plan.problem.k, current, plan.depth, "the last may be short")
            if plan.pack_b:
                with self.code.section("Pack B", forks=("PackB",)):
                    packer = Packer(self.vectors, plan.b, plan.packed_b, plan.nr, self.columns, self.depths)
                    packer.pack("b_origin", "b_panels", "columns", "depth")
            self._blocks()
            ops.move("keep", ONE[plan.element], "later iterations add to what this one wrote")
            ops.compute("a_origin", "a_origin", "+", plan.iteration_bytes(plan.a))
            ops.compute("b_origin", "b_origin", "+", plan.iteration_bytes(plan.b))
            ops.compute(current, current, "+", 1)
            ops.branch(again, current, "<", item.end)

    def _locate(self, item: WorkItem) -> None:
        ops, plan, problem = self.ops, self.plan, self.plan.problem
        note = f"Where this {plan.tile_m}×{plan.tile_n} tile's operands begin."
        with self.code.section("Tile addresses", note, ("MacroTile0", "MacroTile1")):
            self._clamp("rows", problem.result_rows, item.tile_m, plan.tile_m, "fewer at the edge of D")
            n = ops.field("n") if plan.schedule.any_n else problem.n
            self._clamp("columns", n, item.tile_n, plan.tile_n, "fewer at the edge of D")
            for name, view, tile, step in (
                ("a", plan.a, item.tile_m, plan.a_offset(plan.tile_m)),
                ("b", plan.b, item.tile_n, plan.tile_n * plan.b.free),
            ):
                terms = (tile, step), (item.begin, plan.iteration_bytes(view))
                self.ops.offset(f"{name}_origin", ops.field(name), *terms, (item.batch, self._batch_stride(name)))
            terms = (item.tile_m, plan.tile_m * plan.element), (item.tile_n, plan.tile_n * self.plan.d_stride)
            self.ops.offset("d_matrix", ops.field("d"), *terms, (item.batch, self._batch_stride("d")))
            self.restart(item)
            if plan.schedule.may_cut:
                with ops.when(item.slot, ">=", 0, "DestinationKnown", "a partial tile goes to its slot, unscaled"):
                    self._slot("d_origin", item.slot)
                    ops.move("d_stride", plan.slot_stride)
                    ops.move("scale", ONE[plan.element])
                    ops.move("keep", 0)

    def _slot(self, name: str, slot: str) -> str:
        return self.ops.offset(name, self.ops.field("workspace"), (slot, self.plan.slot_bytes))

    def _blocks(self) -> None:
        ops, plan = self.ops, self.plan
        a_block, d_block, rest, block = map(ops.variable, ("a_block", "d_block", "tile_rows_left", "block_rows"))
        with self.code.section("Blocks", f"Each covers up to {plan.block_m} rows.", ("BlockM",)):
            ops.move(a_block, "a_origin")
            ops.move(d_block, "d_origin")
            ops.move(rest, "rows")
            again = self.code.label("BlockLoop")
            ops.compute(block, rest, "min", plan.block_m)
            if plan.pack_a == 1:
                with self.code.section("Pack A", forks=("PackA",)):
                    packer = Packer(self.vectors, plan.a, plan.packed_a, plan.mr, self.blocks, self.depths)
                    packer.pack(a_block, "a_panels", block, "depth")
            self._sweep_columns()
            self.lookahead.next_block()
            ops.compute(a_block, a_block, "+", plan.a_offset(plan.block_m))
            ops.compute(d_block, d_block, "+", plan.block_m * plan.element)
            ops.compute(rest, rest, "-", block)
            ops.branch(again, rest, ">", 0)

    def _sweep_columns(self) -> None:
        ops, plan, columns = self.ops, self.plan, self.columns
        ops.move("b_tile", "b_panels" if plan.pack_b else "b_origin")
        ops.move("d_column", "d_block")
        ops.move("columns_left", "columns")
        if self.epilogue:
            ops.compute(ops.variable("first_row"), "rows", "-", "tile_rows_left")
            ops.move(ops.variable("first_column"), 0)
        if plan.pack_a == 2:
            with self.code.section("Pack A", "The first columns pack A as they multiply it.", ("PackA",)):
                width = ops.variable("first_columns")
                ops.compute(width, "columns", "min", plan.nr)
                ops.cases("Packed", width, {min(n, plan.nr) for n in columns}, lambda n: self._column(n, packs_a=True))
                ops.compute("columns_left", "columns_left", "-", width)
            columns = {max(n - plan.nr, 0) for n in columns}
        ops.strips("ColumnLoop", "columns_left", columns, plan.nr, self._column)

    def _column(self, columns: int, *, packs_a: bool = False) -> None:
        ops, plan = self.ops, self.plan
        in_place = packs_a or not plan.pack_a

        def register_tile(rows: int) -> None:
            RegisterTile(self.vectors, plan, rows, columns, self.depths, packs_a).write()
            ops.compute("a_tile", "a_tile", "+", (plan.a if in_place else plan.packed_a).panel, "on down the block")
            ops.compute("d_tile", "d_tile", "+", plan.mr * plan.element)
            self.lookahead.next_rows()
            if packs_a:
                ops.compute("a_copy", "a_copy", "+", plan.packed_a.panel)

        ops.move("a_tile", "a_block" if in_place else "a_panels")
        if packs_a:
            ops.move("a_copy", "a_panels")
        self.lookahead.next_columns()
        ops.move("d_tile", "d_column")
        ops.move("rows_left", "block_rows")
        ops.strips("RowLoop", "rows_left", self.blocks, plan.mr, register_tile)
        if self.epilogue:
            with ops.when("current", "==", "epilogue_iteration", "MoreToSum"):
                note = "these columns of the block are complete."
                self.epilogue.write("first_row", "first_column", "block_rows", self.blocks, columns, note)
            ops.compute("first_column", "first_column", "+", columns)
        ops.compute("b_tile", "b_tile", "+", (plan.packed_b if plan.pack_b else plan.b).panel, "the next columns")
        ops.compute(ops.temporary, "d_stride", "*", plan.nr)
        ops.compute("d_column", "d_column", "+", ops.temporary)

    def restart(self, item: WorkItem) -> None:
        ops = self.ops
        ops.move(ops.variable("d_origin"), "d_matrix")
        ops.move("d_stride", self.plan.d_stride)
        ops.move("scale", ops.field("alpha"))
        ops.move("keep", ops.field("beta"))

    def store(self, item: WorkItem) -> None:
        if self.epilogue and self.plan.schedule.may_cut:
            with self.ops.when("was_cut", "!=", 0, "AlreadyApplied"):
                self.epilogue.write(0, 0, "rows", self.rows, "columns", "every part of this tile has been added.")

    def add(self, item: WorkItem, slot: str) -> None:
        ops, plan = self.ops, self.plan
        with self.code.section("Add a slot", "D = alpha·slot + keep·D, a column at a time."):
            source = self._slot("slot_column", slot)
            self._add_columns(source, "d_matrix", plan.d_stride)
            if plan.gated:
                ops.compute(source, self._slot(source, slot), "+", plan.sums_bytes, "up's half of the slot")
                self._add_columns(source, "up_sums", plan.slot_stride)
            ops.move("keep", ONE[plan.element])
            if self.epilogue:
                ops.move("was_cut", 1)

    def _add_columns(self, source: str, to: str, stride: int) -> None:
        ops, v, plan = self.ops, self.vectors, self.plan

        def strip(rows: int) -> None:
            column = v.run(2, rows)
            v.set_mask(column[-1][1])
            v.load_run(column, Address("a_tile"))
            update(v, [column])
            ops.compute("a_tile", "a_tile", "+", rows * plan.element)
            ops.compute("d_tile", "d_tile", "+", rows * plan.element)

        ops.move("d_column", to)
        ops.move("columns_left", "columns")
        again = self.code.label("SlotColumnLoop")
        ops.move("a_tile", source)
        ops.move("d_tile", "d_column")
        ops.move("rows_left", "rows")
        ops.strips("SlotRowLoop", "rows_left", self.rows, 4 * plan.lanes, strip)
        ops.compute(source, source, "+", plan.slot_stride)
        ops.compute("d_column", "d_column", "+", stride)
        ops.compute("columns_left", "columns_left", "-", 1)
        ops.branch(again, "columns_left", ">", 0)
