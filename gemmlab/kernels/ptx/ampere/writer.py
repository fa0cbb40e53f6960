"""The sm_80 kernel: two pipelines, one from memory through the stages, and one from the stages through registers."""

from gemmlab.kernels.listing import Listing
from gemmlab.kernels.persistent import PersistentLoop
from gemmlab.kernels.ptx.ampere.loader import Loader
from gemmlab.kernels.ptx.ampere.plan import AmperePlan
from gemmlab.kernels.ptx.epilogue import locate
from gemmlab.kernels.ptx.ops import Ptx, at, braces
from gemmlab.kernels.ptx.plan import ELEMENT, Operand
from gemmlab.kernels.ptx.sums import Sums
from gemmlab.kernels.tile import WorkItem

STEP = 16  # K in one mma.sync


def write(plan: AmperePlan, *, traced: bool = False) -> Listing:
    note = (
        f"D = alpha·op(A)·op(B) + beta·D for {plan.problem}, column-major.\n"
        f"A tile is {plan.rows.extent} rows (along {plan.rows.axis.upper()}) by {plan.columns.extent} columns, "
        f"shared by {plan.layout.warps} warp(s). There are {plan.stages} stages of {plan.stage_bytes} bytes."
    )
    ops = Ptx(Listing("gemm", note, terminator=";"), plan)
    with ops.entry({"a": "u64", "b": "u64"}):
        PersistentLoop(ops, plan.schedule, WarpTiles(ops, plan), traced=traced).write()
    return ops.code


class WarpTiles(Sums):
    plan: AmperePlan

    def __init__(self, ops: Ptx, plan: AmperePlan) -> None:
        super().__init__(ops, plan)
        layout, second = plan.layout, plan.part_bytes(plan.rows)
        self.left = [ops.array(f"rows_{turn}", 4 * layout.blocks, "b32") for turn in ("even", "odd")]
        self.right = [ops.array(f"columns_{turn}", 2 * layout.width, "b32") for turn in ("even", "odd")]
        with self.code.section(
            "Addresses", "Where each thread writes to a stage, and reads from it.", ("Warps0", "Warps1")
        ):
            self.loaders = [Loader(ops, plan, plan.rows, 0), Loader(ops, plan, plan.columns, second)]
            group, member = ops.variable("group"), ops.variable("member")
            ops.divide(group, member, "%warp", layout.group)
            # An ldmatrix reads four 8×8 matrices, and lane l gives the address of a line of matrix l div 8.
            odd, late = ops.let("odd", "and.b32", "%lane", 8), ops.let("late", "bfe.u32", "%lane", 4, 1)
            ops.compute(late, late, "*", 8)
            row = ops.let("read_row", "mad.lo.s32", member, layout.warp_rows, odd)
            column = ops.let("read_column", "mad.lo.s32", group, layout.group_columns, late)
            self._find_reads("rows", plan.rows, row, late, 0)
            self._find_reads("columns", plan.columns, column, odd, second)

    def _find_reads(self, side: str, operand: Operand, free: str, k: str, offset: int) -> None:
        ops, (line, start) = self.ops, (free, k) if operand.along_k else (k, free)
        line = ops.let("line_index", "add.s32", line, ops.let("in_matrix", "and.b32", "%lane", 7))
        address = ops.let(f"{side}_base", "mad.lo.s32", line, self.plan.pitch(operand), "%shared")
        self.code("mad.lo.s32", address, start, ELEMENT, address)
        ops.compute(address, address, "+", offset)

    def compute(self, item: WorkItem) -> None:
        ops, code, plan = self.ops, self.code, self.plan
        locate(ops, plan, item)
        self.restart(item)
        with code.section("Fill the stages", "All but one are on their way before the first is read.", ("Stages",)):
            k, end = (
                ops.let("k", "mul.lo.s32", item.begin, plan.depth),
                ops.let("k_end", "mul.lo.s32", item.end, plan.depth),
            )
            ops.compute(end, end, "min", plan.problem.k)
            for loader in self.loaders:
                loader.aim(item)
            ops.move(ops.variable("write_stage"), 0)
            ops.move(ops.variable("read_stage"), 0)
            for _ in range(plan.stages - 1):
                self._copy()
            self._await_stage()
            self._read(0)
        note = "Each step reads the next step's fragments before it multiplies its own."
        with code.section("Main loop", note, ("MacroTile0", "MacroTile1", "DepthU")):
            again, steps = code.label("MainLoop"), plan.depth // STEP
            for step in range(steps):
                if step == steps - 1:
                    self._advance("%read_stage")
                    self._await_stage()
                self._read((step + 1) % steps)
                if step == 0:
                    self._copy()
                self._multiply(step % 2)
            ops.compute(k, k, "+", plan.depth)
            ops.branch(again, k, "<", end)
        code("cp.async.wait_group", 0, note="the zeros past the end must land before the stages are used again")
        ops.barrier()

    def _copy(self) -> None:
        for loader in self.loaders:
            loader.copy("%write_stage")
        self.code("cp.async.commit_group")
        self._advance("%write_stage")

    def _advance(self, stage: str) -> None:
        self.ops.compute(stage, stage, "+", self.plan.stage_bytes)
        self.code(
            "mov.b32", stage, 0, when=self.ops.test("lapped", stage, "==", self.plan.stages * self.plan.stage_bytes)
        )

    def _await_stage(self) -> None:
        self.code("cp.async.wait_group", self.plan.stages - 2, note="our part of the oldest stage has landed")
        self.ops.barrier()

    def _read(self, step: int) -> None:
        plan = self.plan
        for side, operand, registers in ("rows", plan.rows, self.left), ("columns", plan.columns, self.right):
            base = self.ops.let("read_address", "add.s32", f"%{side}_base", "%read_stage")
            free_step, k_step = (plan.pitch(operand), ELEMENT) if operand.along_k else (ELEMENT, plan.pitch(operand))
            for first in range(0, len(registers[0]), 4):
                matrices = registers[step % 2][first : first + 4]
                op = f"ldmatrix.sync.aligned.m8n8.x{len(matrices)}{'' if operand.along_k else '.trans'}.shared.b16"
                self.code(op, braces(matrices), at(base, 4 * first * free_step + step * STEP * k_step))

    def _multiply(self, turn: int) -> None:
        kind = self.plan.problem.dtype
        for index, fragment in enumerate(self.fragments):
            block, column = divmod(index, self.plan.layout.width)
            left, right, sums = (
                self.left[turn][4 * block :][:4],
                self.right[turn][2 * column :][:2],
                braces(fragment.sums),
            )
            self.code(
                f"mma.sync.aligned.m16n8k16.row.col.f32.{kind}.{kind}.f32", sums, braces(left), braces(right), sums
            )
