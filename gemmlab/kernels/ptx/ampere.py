"""The sm_80 kernel's plan and writer. Every warp both copies, with cp.async, and multiplies, with mma.sync."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.forks import Fork, Rule, at_most, ceil_div, declare
from gemmlab.kernels.listing import Listing
from gemmlab.kernels.persistent import PersistentLoop
from gemmlab.kernels.ptx.epilogue import locate
from gemmlab.kernels.ptx.ops import MAILBOX_BYTES, Ptx, at, braces
from gemmlab.kernels.ptx.plan import (
    CHUNK,
    GPU_RULES,
    MMA_TYPES,
    SOURCE_SWAP,
    Gpu,
    GpuPlan,
    Layout,
    Operand,
    padded,
    register_limit,
)
from gemmlab.kernels.ptx.sums import Sums
from gemmlab.kernels.schedule import SCHEDULE_FORKS, Schedule
from gemmlab.kernels.tile import WorkItem

STEP = 16  # K in one mma.sync
OTHER_REGISTERS = 56  # what a thread needs besides its sums and its fragments of the operands
LOADER_REGISTERS = 6  # for the second half of A, with swiglu
TILES = (16, 32, 64, 96, 128, 192, 256)

FORKS = declare(
    Fork("MacroTile0", "MTM", 128, TILES, "A workgroup's tile along M.", range(8, 257, 8)),
    Fork("MacroTile1", "MTN", 128, TILES, "A workgroup's tile along N.", range(8, 257, 8)),
    SOURCE_SWAP,
    Fork("Warps0", "WM", 2, (1, 2, 4), "Warps along M.", range(1, 9)),
    Fork("Warps1", "WN", 2, (1, 2, 4), "Warps along N.", range(1, 9)),
    Fork("DepthU", "DU", 32, (32, 64, 128), "K in one stage."),
    Fork("Stages", "S", 3, (2, 3, 4, 5, 6), "In shared memory: one is multiplied while the rest fill.", range(2, 17)),
    Fork(
        "FixUp", "FU", "last", ("last", "shared"),
        "Who sums the parts of GlobalSplitU. last: the last to arrive. shared: each sums a slice.",
        modes=(0,), needs="GlobalSplitU",
    ),
    SCHEDULE_FORKS,
)  # fmt: skip


def _layout(tile_m: int, values: Mapping[str, Any]) -> Layout:
    sides = [(tile_m, values["Warps0"]), (values["MacroTile1"], values["Warps1"])]
    (rows, down), (columns, across) = reversed(sides) if values["SourceSwap"] else sides
    blocks, width = ceil_div(rows, 16 * down), ceil_div(columns, 8 * across)
    return Layout(down * across, down, 16 * blocks, 0, 8 * width, blocks, 16, width)


@dataclass(frozen=True)
class AmperePlan(GpuPlan):
    @classmethod
    def of(cls, gpu: Gpu, problem: Problem, values: Mapping[str, Any]) -> Self:
        tile_m, tile_n, swap, depth = values["MacroTile0"], values["MacroTile1"], values["SourceSwap"], values["DepthU"]
        layouts = _layout(tile_m, values), _layout(tile_m // 2 if Epilogue.of(problem).gated else tile_m, values)
        tiles, iterations = (
            (ceil_div(problem.m, tile_m), ceil_div(problem.n, tile_n), problem.batch),
            ceil_div(problem.k, depth),
        )
        schedule = Schedule.of(tiles, iterations, values, 1)
        fix_up = values["FixUp"] if schedule.mode == 0 and schedule.split > 1 else "last"
        plan = cls(
            gpu, padded(problem), bool(swap), tile_m, tile_n, depth, values["Stages"], *layouts, fix_up, schedule
        )
        return replace(plan, schedule=Schedule.of(tiles, iterations, values, plan.resident))

    @property
    def registers(self) -> int:
        """The sums, and two steps' fragments: one is multiplied while the next is read."""
        others = OTHER_REGISTERS + LOADER_REGISTERS if self.epilogue.gated else OTHER_REGISTERS
        return 4 * self.layout.fragments + 2 * (4 * self.layout.blocks + 2 * self.layout.width) + others

    def lines(self, operand: Operand) -> tuple[int, int]:
        """An operand's part of a stage lies as it does in memory: this many lines of this many elements.

        With swiglu, each half of A has such a part.
        """
        extent = self.half(operand).extent
        return (extent, self.depth) if operand.along_k else (self.depth, extent)

    def pitch(self, operand: Operand) -> int:
        """An odd number of 16-byte chunks, so that the eight lines of an ldmatrix fall in different banks."""
        return (self.lines(operand)[1] // CHUNK | 1) * CHUNK * operand.element

    def part_bytes(self, operand: Operand) -> int:
        return self.lines(operand)[0] * self.pitch(operand)

    def operand_bytes(self, operand: Operand) -> int:
        return self.halves(operand) * self.part_bytes(operand)

    @property
    def stage_bytes(self) -> int:
        return self.operand_bytes(self.rows) + self.operand_bytes(self.columns)

    @property
    def shared_bytes(self) -> int:
        return self.stages * self.stage_bytes + MAILBOX_BYTES


def _warp_tile(plan: AmperePlan) -> str | None:
    down, across = plan.layout.group, plan.layout.warps // plan.layout.group
    if plan.rows.extent % (16 * down) or plan.columns.extent % (8 * across):
        return f"{plan.rows.extent}×{plan.columns.extent} is not a multiple of {16 * down}×{8 * across}"
    return at_most(plan.layout.warps, 16, "warps")


RULES: tuple[Rule[Any], ...] = (
    Rule("warp tile", "Each of up to 16 warps takes whole fragments of 16 rows by 8 columns.", _warp_tile),
    Rule(
        "registers",
        "A warp keeps its part of the tile in registers, and the warps share 65,536 of them.",
        lambda plan: at_most(plan.registers, register_limit(plan.threads), "registers a thread"),
    ),
    *GPU_RULES,
)


class Loader:
    """Copies one operand's part of a stage with cp.async, 16 bytes to a thread, with zeros past any edge.

    Neighbouring threads take neighbouring chunks of a line, and all of them together a band of lines.
    """

    def __init__(self, ops: Ptx, plan: AmperePlan, operand: Operand, half: int, offset: int) -> None:
        self.ops, self.code, self.plan, self.operand, self.half = ops, ops.code, plan, operand, half
        self.name = name = "up" if half else operand.name
        self.lines, length = plan.lines(operand)
        self.band, self.partial = divmod(plan.threads, length // CHUNK)
        self.line, self.start = ops.variable(f"{name}_line"), ops.variable(f"{name}_start")
        ops.divide(self.line, self.start, "%thread", length // CHUNK, f"this thread's chunk of {name.upper()}")
        ops.compute(self.start, self.start, "*", CHUNK)
        self.to = ops.let(f"{name}_to", "mad.lo.s32", self.line, plan.pitch(operand), "%shared")
        self.code("mad.lo.s32", self.to, self.start, operand.element, self.to)
        ops.compute(self.to, self.to, "+", offset + half * plan.part_bytes(operand))

    def aim(self, item: WorkItem) -> None:
        """Point at the item's first iteration, and count what is left of the matrix from there."""
        ops, operand, name, size = self.ops, self.operand, self.name, self.plan.half(self.operand).size
        corner = f"%first_{operand.axis}"
        if self.half:
            corner = ops.let("first_up", "add.s32", corner, size, note="the same rows of A's second half")
        end = "%n" if self.plan.varies(operand) else (self.half + 1) * size
        free, k = (corner, end), ("%k", "%k_end")
        (first_line, last_line), (first, last) = (free, k) if operand.along_k else (k, free)
        line, start = (
            ops.let("line_index", "add.s32", first_line, self.line),
            ops.let("start", "add.s32", first, self.start),
        )
        terms = [(line, operand.leading * operand.element), (start, operand.element)]
        if self.plan.problem.batch > 1:
            terms.append((item.batch, operand.batch_stride * operand.element))
        self.source = ops.pointer(f"{name}_from", ops.parameter(operand.name), *terms)
        self.lines_left = ops.let(f"{name}_lines_left", "sub.s32", last_line, line)
        self.left = ops.let(f"{name}_left", "sub.s32", last, start)

    def copy(self, stage: str) -> None:
        ops, code, plan, operand = self.ops, self.code, self.plan, self.operand
        size = ops.let("size", "min.s32", self.left, CHUNK)
        code("max.s32", size, size, 0)
        ops.compute(size, size, "*", operand.element, "the bytes of the chunk that exist")
        to, source = ops.let("to", "add.s32", self.to, stage), ops.let("from", "mov.b64", self.source, kind="b64")
        for first in range(0, self.lines, self.band):
            count = min(self.band, self.lines - first)
            busy = ops.test("busy", self.line, "<", count) if self.partial or count < self.band else ""
            exists = ops.let("bytes", "selp.b32", size, 0, ops.test("inside", self.lines_left, ">", first))
            code(
                "cp.async.cg.shared.global.L2::128B",
                at(to, first * plan.pitch(operand)),
                at(source),
                16,
                exists,
                when=busy,
            )
            code("add.s64", source, source, self.band * operand.leading * operand.element)
        k_stride = operand.element * (1 if operand.along_k else operand.leading)
        code("add.s64", self.source, self.source, plan.depth * k_stride)
        along_k = self.left if operand.along_k else self.lines_left
        ops.compute(along_k, along_k, "-", plan.depth)


def write(plan: AmperePlan, *, traced: bool = False) -> Listing:
    note = (
        f"D = alpha·op(A)·op(B) + beta·D for {plan.title}, column-major.\n"
        f"A tile is {plan.rows.extent} rows (along {plan.rows.axis.upper()}) by {plan.columns.extent} columns, "
        f"shared by {plan.layout.warps} warp(s). There are {plan.stages} stages of {plan.stage_bytes} bytes."
    )
    ops = Ptx(Listing("gemm", note, terminator=";"), plan)
    with ops.entry():
        PersistentLoop(ops, plan.schedule, WarpTiles(ops, plan), traced=traced).write()
    return ops.code


class WarpTiles(Sums):
    """Two pipelines: one from memory through the stages, and one from the stages through registers."""

    plan: AmperePlan

    def __init__(self, ops: Ptx, plan: AmperePlan) -> None:
        super().__init__(ops, plan)
        layout, results, second = plan.layout, plan.results, plan.operand_bytes(plan.rows)
        self.left = [ops.array(f"rows_{turn}", 4 * layout.blocks, "b32") for turn in ("even", "odd")]
        self.right = [ops.array(f"columns_{turn}", 2 * layout.width, "b32") for turn in ("even", "odd")]
        with self.code.section(
            "Addresses", "Where each thread writes to a stage, and reads from it.", ("Warps0", "Warps1")
        ):
            self.loaders = [
                Loader(ops, plan, operand, half, offset)
                for operand, offset in ((plan.rows, 0), (plan.columns, second))
                for half in range(plan.halves(operand))
            ]
            group, member = ops.variable("group"), ops.variable("member")
            ops.divide(group, member, "%warp", layout.group)
            # An ldmatrix reads four 8×8 matrices, and lane l gives the address of a line of matrix l div 8.
            odd, late = ops.let("odd", "and.b32", "%lane", 8), ops.let("late", "bfe.u32", "%lane", 4, 1)
            ops.compute(late, late, "*", 8)
            row = ops.let("read_row", "mad.lo.s32", member, results.warp_rows, odd)
            column = ops.let("read_column", "mad.lo.s32", group, results.group_columns, late)
            self._find_reads("rows", plan.rows, row, late, 0)
            self._find_reads("columns", plan.columns, column, odd, second)

    def _find_reads(self, side: str, operand: Operand, free: str, k: str, offset: int) -> None:
        ops, (line, start) = self.ops, (free, k) if operand.along_k else (k, free)
        line = ops.let("line_index", "add.s32", line, ops.let("in_matrix", "and.b32", "%lane", 7))
        address = ops.let(f"{side}_base", "mad.lo.s32", line, self.plan.pitch(operand), "%shared")
        self.code("mad.lo.s32", address, start, operand.element, address)
        ops.compute(address, address, "+", offset)

    def compute(self, item: WorkItem) -> None:
        ops, code, plan = self.ops, self.code, self.plan
        locate(ops, plan, item)
        self.epilogue.prefetch()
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
            pitch = plan.pitch(operand)
            free_step, k_step = (pitch, operand.element) if operand.along_k else (operand.element, pitch)
            count = len(registers[0]) // plan.halves(operand)
            for half, first in product(range(plan.halves(operand)), range(0, count, 4)):
                matrices = registers[step % 2][half * count :][:count][first : first + 4]
                offset = half * plan.part_bytes(operand) + 4 * first * free_step + step * STEP * k_step
                op = f"ldmatrix.sync.aligned.m8n8.x{len(matrices)}{'' if operand.along_k else '.trans'}.shared.b16"
                self.code(op, braces(matrices), at(base, offset))

    def _multiply(self, turn: int) -> None:
        kind = MMA_TYPES[self.plan.problem.dtype]
        for index in range(self.plan.layout.fragments):
            block, column = divmod(index, self.plan.layout.width)
            left, right, sums = (
                self.left[turn][4 * block :][:4],
                self.right[turn][2 * column :][:2],
                braces(self.registers[4 * index :][:4]),
            )
            self.code(
                f"mma.sync.aligned.m16n8k16.row.col.f32.{kind}.{kind}.f32", sums, braces(left), braces(right), sums
            )
