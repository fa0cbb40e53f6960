"""From a candidate to a plan for sm_80: its fork parameters, what follows from them, and their rules."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from gemmlab.gemm.problem import Problem
from gemmlab.kernels.forks import Fork, Rule, at_most, ceil_div, declare
from gemmlab.kernels.ptx.ops import MAILBOX_BYTES
from gemmlab.kernels.ptx.plan import (
    CHUNK,
    ELEMENT,
    GPU_RULES,
    SOURCE_SWAP,
    Gpu,
    GpuPlan,
    Layout,
    Operand,
    padded,
    register_limit,
)
from gemmlab.kernels.schedule import SCHEDULE_FORKS, Schedule

OTHER_REGISTERS = 56  # what a thread needs besides its sums and its fragments of the operands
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


@dataclass(frozen=True)
class AmperePlan(GpuPlan):
    @classmethod
    def of(cls, gpu: Gpu, problem: Problem, values: Mapping[str, Any]) -> Self:
        tile_m, tile_n, swap, depth = values["MacroTile0"], values["MacroTile1"], values["SourceSwap"], values["DepthU"]
        sides = [(tile_m, values["Warps0"]), (tile_n, values["Warps1"])]
        (rows, down), (columns, across) = reversed(sides) if swap else sides
        blocks, width = ceil_div(rows, 16 * down), ceil_div(columns, 8 * across)
        layout = Layout(down * across, down, 16 * blocks, 0, 8 * width, blocks, 16, width)
        tiles, iterations = (
            (ceil_div(problem.m, tile_m), ceil_div(problem.n, tile_n), problem.batch),
            ceil_div(problem.k, depth),
        )
        schedule = Schedule.of(tiles, iterations, values, 1)
        fix_up = values["FixUp"] if schedule.mode == 0 and schedule.split > 1 else "last"
        plan = cls(gpu, padded(problem), bool(swap), tile_m, tile_n, depth, values["Stages"], layout, fix_up, schedule)
        return replace(plan, schedule=Schedule.of(tiles, iterations, values, plan.resident))

    @property
    def registers(self) -> int:
        """The sums, and two steps' fragments: one is multiplied while the next is read."""
        return 4 * self.layout.fragments + 2 * (4 * self.layout.blocks + 2 * self.layout.width) + OTHER_REGISTERS

    def lines(self, operand: Operand) -> tuple[int, int]:
        """An operand's part of a stage lies as it does in memory: this many lines of this many elements."""
        return (operand.extent, self.depth) if operand.along_k else (self.depth, operand.extent)

    def pitch(self, operand: Operand) -> int:
        """An odd number of 16-byte chunks, so that the eight lines of an ldmatrix fall in different banks."""
        return (self.lines(operand)[1] // CHUNK | 1) * CHUNK * ELEMENT

    def part_bytes(self, operand: Operand) -> int:
        return self.lines(operand)[0] * self.pitch(operand)

    @property
    def stage_bytes(self) -> int:
        return self.part_bytes(self.rows) + self.part_bytes(self.columns)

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
