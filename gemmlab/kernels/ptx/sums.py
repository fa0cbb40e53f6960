"""The tile body of the warps that hold the sums: their fix-up and their way to D. wgmma and mma.sync share it."""

from contextlib import nullcontext
from itertools import product

from gemmlab.kernels.forks import ceil_div
from gemmlab.kernels.ptx.epilogue import Fragment, Patch, TileEpilogue
from gemmlab.kernels.ptx.ops import Ptx, at, braces
from gemmlab.kernels.ptx.plan import WARP, GpuPlan
from gemmlab.kernels.tile import TileBody, WorkItem

LOADS_IN_FLIGHT = 32  # of 16 bytes, for each thread that sums a slice


class Sums(TileBody):
    """A slot keeps the sums as the registers do, by fragment and then by thread, so that every access coalesces."""

    def __init__(self, ops: Ptx, plan: GpuPlan) -> None:
        self.ops, self.code, self.plan, self.fix_up = ops, ops.code, plan, plan.fix_up
        self.epilogue = TileEpilogue(ops, plan)
        self.registers = ops.array("sum", 4 * plan.layout.fragments, "f32")
        self.halves = [self._half(half) for half in range(plan.halves(plan.operand("a")))]
        self.fragments = [fragment for half in self.halves for fragment in half]

    def _half(self, half: int) -> list[Fragment]:
        """Fragments at their places in D. With swiglu, the gate's are the first half along M, and the up's the rest."""
        layout, results = self.plan.layout, self.plan.results
        first = half * (results.width if self.plan.swap else results.fragments)
        return [
            Fragment(block * layout.block_rows, 8 * i, self.registers[4 * (first + block * layout.width + i) :][:4])
            for block in range(results.blocks)
            for i in range(results.width)
        ]

    def restart(self, item: WorkItem) -> None:
        with self.code.section("Clear the sums"):
            for register in self.registers:
                self.code("mov.f32", register, "0f00000000")

    def _slot(self, slot: str, offset: tuple[str, int]) -> str:
        ops, plan = self.ops, self.plan
        own = [("%rank", plan.slot_bytes)] if plan.ranks > 1 else []
        return ops.pointer(
            "slot_address", ops.parameter("workspace"), (slot, plan.ranks * plan.slot_bytes), *own, offset
        )

    def save(self, item: WorkItem) -> None:
        with self.code.section("Save the sums", "As they are, in f32."):
            base = self._slot(item.slot, ("%thread", 16))
            for index, fragment in enumerate(self.fragments):
                self.code("st.global.cg.v4.f32", at(base, index * 16 * self.plan.layout.threads), braces(fragment.sums))

    def add(self, item: WorkItem, slot: str) -> None:
        with self.code.section("Add a slot", "Loads bypass the L1 cache, which other multiprocessors cannot update."):
            base = self._slot(slot, ("%thread", 16))
            for index, fragment in enumerate(self.fragments):
                self._accumulate(fragment, "ld.global.cg.v4.f32", at(base, index * 16 * self.plan.layout.threads))

    def _accumulate(self, fragment: Fragment, load: str, address: str) -> None:
        partial = self.ops.array("partial", 4, "f32")
        self.code(load, braces(partial), address)
        for total, term in zip(fragment.sums, partial, strict=True):
            self.code("add.f32", total, total, term)

    def store(self, item: WorkItem) -> None:
        with self.code.section("Epilogue", self.epilogue.formula):
            patches = [self._own_patch()]
            self.epilogue.scale(item, patches)
            self.epilogue.store(item, patches)

    def _own_patch(self) -> Patch:
        return Patch(*self._origin("%warp", ""), self.halves)

    def _origin(self, warp: str, suffix: str) -> tuple[str, str]:
        """The row and column of D at which this lane of a warp has its first result."""
        ops, plan, layout = self.ops, self.plan, self.plan.results
        group, member = ops.variable("group"), ops.variable("member")
        ops.divide(group, member, warp, layout.group)
        row = ops.let(f"row{suffix}", "shr.u32", "%lane", 2, note="four lanes share a row")
        self.code("add.s32", row, row, f"%first_{plan.rows.axis}")
        column = ops.let(f"column{suffix}", "and.b32", "%lane", 3, note="and each has two columns of it")
        self.code("mad.lo.s32", column, column, 2, f"%first_{plan.columns.axis}")
        steps = (row, member, layout.warp_rows), (row, group, layout.group_rows), (column, group, layout.group_columns)
        for total, index, step in steps:
            if step:
                self.code("mad.lo.s32", total, index, step, total)
        return row, column

    def reduce_slice(self, item: WorkItem, first_slot: str, part: str) -> None:
        """The tile is cut into pieces, which are dealt to the parts in turn, and within a part to its warps."""
        ops, layout, split = self.ops, self.plan.results, self.plan.schedule.split
        size = 2 if self.plan.swap and layout.width % 2 == 0 else 1  # fragments that make whole sectors of D
        count, stride = layout.fragments // size * layout.warps, split * layout.warps
        in_flight = min(LOADS_IN_FLIGHT // len(self.halves), layout.fragments)
        together = min(ceil_div(count, stride), max(in_flight // size // split, 1))
        with self.code.section("Sum a slice", f"Each warp sums {together * size} fragment(s) at a time.", ("FixUp",)):
            piece, done = ops.let("piece", "mad.lo.s32", "%warp", split, part), self.code.new_label("SliceDone")
            ops.branch(done, piece, ">=", count)
            again = self.code.label("SliceLoop")
            patches = [self._sum_piece(first_slot, index, size, count - 1, index * stride) for index in range(together)]
            with self.code.section("Epilogue", self.epilogue.formula) if self.plan.epilogue else nullcontext():
                self.epilogue.scale(item, patches)
                self.epilogue.store(item, patches)
            if together * stride < count:
                ops.compute(piece, piece, "+", together * stride)
                ops.branch(again, piece, "<", count)
            self.code.place(done)

    def _sum_piece(self, first_slot: str, index: int, size: int, last: int, ahead: int) -> Patch:
        ops, layout = self.ops, self.plan.results
        piece = ops.let("this_piece", "add.s32", "%piece", ahead)
        exists = ops.test(f"exists{index}", piece, "<=", last)
        ops.compute(piece, piece, "min", last)
        number, warp, block = map(ops.variable, ("fragment", "from_warp", "block"))
        ops.divide(number, warp, piece, layout.warps, "whose sums were these?")
        ops.compute(number, number, "*", size)
        vector = ops.let("vector", "mad.lo.s32", warp, WARP, "%lane")
        self.code("mad.lo.s32", vector, number, layout.threads, vector)
        halves = [[Fragment(0, 8 * i, half[index * size + i].sums) for i in range(size)] for half in self.halves]
        first, load = self._slot(first_slot, (vector, 16)), "ld.global.cg.v4.f32"
        for part in range(self.plan.schedule.split):
            for half, i in product(range(len(halves)), range(size)):
                fragment, place = halves[half][i], half * layout.fragments + i
                address = at(first, part * self.plan.ranks * self.plan.slot_bytes + place * 16 * layout.threads)
                self._accumulate(fragment, load, address) if part else self.code(load, braces(fragment.sums), address)
        ops.divide(block, number, number, layout.width)
        row, column = self._origin(warp, str(index))
        self.code("mad.lo.s32", row, block, layout.block_rows, row)
        self.code("mad.lo.s32", column, number, 8, column)
        return Patch(row, column, halves, exists)
