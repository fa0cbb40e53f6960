"""From a candidate to a plan for sm_90a: its fork parameters, what follows from them, and their rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from gemmlab.caching import cached_property
from gemmlab.gemm.dtypes import is_fp8
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.operands import Matrix
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.forks import Fork, Rule, at_most, ceil_div, declare, round_up
from gemmlab.kernels.ptx.ops import MAILBOX_BYTES
from gemmlab.kernels.ptx.plan import (
    CHUNK,
    GPU_RULES,
    SOURCE_SWAP,
    WARP,
    Gpu,
    GpuPlan,
    Layout,
    Operand,
    TensorMap,
    padded,
    register_limit,
    whole_clusters,
)
from gemmlab.kernels.schedule import SCHEDULE_FORKS, Schedule

WARPGROUP = 4 * WARP
SPAN_BYTES = 128  # what the swizzle permutes
SPAN = 64  # 16-bit elements in those bytes, and rows in a wgmma
BLOCK_BYTES = SPAN * SPAN_BYTES
SWIZZLE_BYTES = 8 * SPAN_BYTES  # the pattern repeats every eight rows, so boxes begin at multiples of this
FRAGMENT_BYTES = 16 * WARP
MAX_STAGES = 24
BARRIER_BYTES = 16 * (MAX_STAGES + 1)  # a full and an empty one for each stage, and for the tickets or the inbox
OTHER_REGISTERS = 32  # what a consumer needs besides its sums
REGISTER_SPLITS = {1: (255, 0), 2: (232, 40), 3: (160, 32), 4: (112, 32)}  # a consumer's and the producer's
TILES = (8, 16, 32, 64, 96, 128, 192, 256)

FORKS = declare(
    Fork("MacroTile0", "MTM", 128, TILES, "A workgroup's tile along M.", range(8, 513, 8)),
    Fork("MacroTile1", "MTN", 128, TILES, "A workgroup's tile along N.", range(8, 513, 8)),
    SOURCE_SWAP,
    Fork("Consumers", "C", 2, (1, 2, 3, 4), "Warpgroups that multiply. They divide the tile's rows among them."),
    Fork(
        "ConsumerLead", "CL", 0, (0, 1, 2, 3, 4, 6),
        "The consumers take turns over a tile's last iterations, this many each, so that one stores its rows while "
        "the next still multiplies. It is at most one less than the stages.",
        range(MAX_STAGES), needs="Consumers",
    ),
    Fork("DepthU", "DU", 64, (64, 128, 256), "K in one stage. With fp8 it is at least 128."),
    Fork(
        "Stages", "S", 0, (2, 3, 4, 5, 6, 8, 12, 0),
        "Buffers in shared memory, each for one iteration of A and B, which are used in rotation. 0 is as many as "
        "fit; with fewer, two workgroups may share a multiprocessor.",
        range(MAX_STAGES + 1),
    ),
    Fork("ClusterM", "CM", 1, (1, 2), "Workgroups along M that each fetch a part of their common B, for all of them."),
    Fork("ClusterN", "CN", 1, (1, 2), "Likewise along N, for A."),
    Fork(
        "FixUp", "FU", "last", ("last", "shared", "cluster"),
        "Who sums the parts of GlobalSplitU. last: the last to arrive. shared: each sums a slice, through the "
        "workspace. cluster: each sums some warps' rows, which the others send to its shared memory.",
        modes=(0,), needs="GlobalSplitU",
    ),
    Fork(
        "Epilogue", "E", "staged", ("staged", "direct", "deferred"),
        "staged: through shared memory and tensor stores. direct: from registers. deferred: staged, but in a "
        "persistent loop the rounded tile waits in spare registers, and is stored during the next main loop. "
        "It is direct anyway where D's columns are not whole multiples of 16 bytes.",
    ),
    Fork("NonTemporalA", "NTA", 0, (0, 1), "The L2 cache evicts A first. It suits an A that is not read again later."),
    Fork("NonTemporalB", "NTB", 0, (0, 1), "Likewise B."),
    Fork(
        "DependentLaunch", "PDL", 0, (0, 1, 2),
        "Programmatic dependent launch: the kernel sets itself up while the one before it in the stream finishes. It "
        "lets the next kernel begin its set-up from its own start (1), or after its last load (2).",
    ),
    Fork(
        "EarlyPrefetch", "EP", 0, (0, 1, 2, 4, 8, 16),
        "Begin by prefetching this many iterations into the L2 cache, before any wait for the previous kernel.",
        range(257),
    ),
    Fork(
        "L2Promotion", "LP", 128, (128, 256),
        "Bytes that a miss brings into the L2 cache. More can help with data that is read once, but is slower if rows "
        "are not aligned to that size.",
    ),
    Fork(
        "EdgeLoads", "EL", "fill", ("fill", "clip"),
        "What is copied where a tile overhangs M or N. fill: whole boxes, with zeros past the edge, which the copy "
        "engine is slow to write. clip: only the rows that exist, through a second tensor map. It applies to an "
        "operand whose K is contiguous. A kernel that takes n at launch always clips B.",
    ),
    SCHEDULE_FORKS,
)  # fmt: skip


class Places(NamedTuple):
    """Where in shared memory a consumer may lay out boxes of D."""

    offsets: Sequence[int]  # the first consumer's
    stride: int  # from one consumer to the next


def promotes(problem: Problem) -> bool:
    """Whether wgmma sums only short runs along K, which are then added up in f32."""
    return is_fp8(problem.dtype) and not Epilogue.of(problem).fast_accumulation


def _layout(rows: int, columns: int, consumers: int) -> Layout:
    blocks = ceil_div(rows, SPAN * consumers)
    return Layout(4 * consumers, 4, 16, SPAN * blocks, 0, blocks, SPAN, ceil_div(columns, 8))


@dataclass(frozen=True)
class HopperPlan(GpuPlan):
    consumers: int
    lead: int
    cluster_m: int
    cluster_n: int
    staged: bool
    runs: int  # sets of registers for fp8's short runs along K, or 0 where wgmma sums all of K
    held_boxes: int  # of each consumer's part of a tile, for the deferred epilogue
    non_temporal: str  # the names of those operands
    dependent: int
    early_prefetch: int
    promotion: int
    clipped: str  # the names of the operands that `EdgeLoads` clips

    @classmethod
    def of(cls, gpu: Gpu, problem: Problem, values: Mapping[str, Any]) -> Self:
        tile_m, tile_n, swap = values["MacroTile0"], values["MacroTile1"], bool(values["SourceSwap"])
        consumers, slab_depth = values["Consumers"], SPAN_BYTES // Matrix.of(problem, "a").dtype.bytes
        depth = round_up(min(values["DepthU"], max(problem.k, 1)), slab_depth)
        results_m = tile_m // 2 if Epilogue.of(problem).gated else tile_m
        layouts = [_layout(*((tile_n, m) if swap else (m, tile_n)), consumers) for m in (tile_m, results_m)]
        cluster_m = min(values["ClusterM"], ceil_div(problem.m, tile_m))
        cluster_n = min(values["ClusterN"], ceil_div(problem.n, tile_n))
        tiles = ceil_div(problem.m, tile_m * cluster_m), ceil_div(problem.n, tile_n * cluster_n), problem.batch
        schedule = Schedule.of(tiles, ceil_div(problem.k, depth), values, whole_clusters(gpu, cluster_m * cluster_n))
        fix_up = values["FixUp"] if schedule.mode == 0 and schedule.split > 1 else "last"
        d_rows, _, ldd = problem.stored("d")
        whole_chunks = d_rows % CHUNK == 0 and ldd % CHUNK == 0
        staged = values["Epilogue"] != "direct" and whole_chunks and fix_up == "last"
        plan = cls(
            gpu, padded(problem), swap, tile_m, tile_n, depth, values["Stages"], layouts[0], layouts[1],
            fix_up, schedule, consumers, lead=0, cluster_m=cluster_m, cluster_n=cluster_n,
            staged=staged, runs=0, held_boxes=0,
            non_temporal="".join(name for name in "ab" if values[f"NonTemporal{name.upper()}"]),
            dependent=values["DependentLaunch"],
            early_prefetch=min(values["EarlyPrefetch"], schedule.part_length) if schedule.mode < 4 and problem.k else 0,
            promotion=values["L2Promotion"], clipped="",
        )  # fmt: skip
        clipped = plan._clippable() if values["EdgeLoads"] == "clip" else ""
        plan = replace(plan, runs=plan._room_for_runs(), clipped=clipped)
        fit = plan._room_for_stages() // plan.stage_bytes
        useful = MAX_STAGES if schedule.mode else min(schedule.part_length, MAX_STAGES)
        # A stage is released one iteration late, so with a single one the producer would wait for ever.
        plan = replace(plan, stages=max(min(plan.stages or fit, useful), 2))
        if values["Epilogue"] == "deferred" and staged and schedule.mode:
            plan = replace(plan, held_boxes=plan._room_for_held_boxes())
        if consumers > 1 and schedule.iterations > plan.stages:
            # Likewise, with a longer lead the first consumer would wait for a stage that the others still hold.
            plan = replace(plan, lead=min(values["ConsumerLead"], plan.stages - 1))
        return plan

    def at(self, n: int) -> Self:
        """B is then clipped whatever `EdgeLoads` says."""
        return replace(super().at(n), clipped=self.clipped.replace("b", ""))

    def spread(self, axis: str) -> int:
        return self.cluster_m if axis == "m" else self.cluster_n

    @property
    def cluster(self) -> int:
        return self.schedule.split if self.fix_up == "cluster" else self.ranks

    def sharers(self, operand: Operand) -> int:
        """The workgroups that want the same tile of this operand."""
        return self.cluster_n if operand.axis == "m" else self.cluster_m

    def _clippable(self) -> str:
        """Past the edge of swiglu's gate lie the rows of its other half, so there is nothing to clip."""
        ragged = (each for each in (self.rows, self.columns) if each.size % (each.extent * self.spread(each.axis)))
        return "".join(each.name for each in ragged if each.along_k and self.halves(each) == 1)

    def clips(self, operand: Operand) -> bool:
        return bool(self.problem.k) and (operand.name in self.clipped or self.varies(operand))

    # Registers

    @property
    def registers(self) -> int:
        sums = 4 * (self.layout.blocks + self.runs) * self.layout.width
        return sums + self.held_boxes * self._box_registers + OTHER_REGISTERS

    def _room_for_runs(self) -> int:
        """With two, one run of a stage is promoted while the next is multiplied."""
        if not promotes(self.problem):
            return 0
        spare = REGISTER_SPLITS[self.consumers][0] - self.registers
        return 2 if self.slabs * self.layout.blocks > 1 and spare >= 2 * 4 * self.layout.width else 1

    @property
    def defers_activation(self) -> bool:
        """Whether held boxes are still to be activated. That hides the exponentials, for twice the registers."""
        return self.epilogue.activation not in (None, "relu", "swiglu")

    @property
    def _box_registers(self) -> int:
        rounded = self.box_bytes // (4 * WARPGROUP)
        return 2 * rounded if self.defers_activation else rounded

    def _room_for_held_boxes(self) -> int:
        """In the registers, and after the last tile in the stages."""
        spare = max(REGISTER_SPLITS[self.consumers][0] - self.registers, 0) // self._box_registers
        return min(self.tile_boxes, spare, len(self.places_in_stages.offsets))

    @property
    def moves_registers(self) -> bool:
        """Whether the producer must give up registers. That takes a whole warpgroup, where one warp would do."""
        return self.consumers > 1 and self.registers + 16 > register_limit(self.layout.threads + WARP)

    @property
    def threads(self) -> int:
        return self.layout.threads + (WARPGROUP if self.moves_registers else WARP)

    # Shared memory: the stages, the epilogue's boxes, the barriers and the mailbox. A stage is slabs along K.

    @property
    def slab_depth(self) -> int:
        return SPAN_BYTES // self.element("a")

    @property
    def slabs(self) -> int:
        return self.depth // self.slab_depth

    def slab_bytes(self, operand: Operand) -> int:
        return (operand.extent if operand.along_k else round_up(operand.extent, SPAN)) * SPAN_BYTES

    def box_extent(self, operand: Operand) -> int:
        """Along M or N, in one copy. A box is 128 bytes along the contiguous axis and at most 256 along the other."""
        run = self.run_extent(operand)
        return run // ceil_div(run, 256) if operand.along_k else SPAN

    def run_extent(self, operand: Operand) -> int:
        """How much of the tile is consecutive in memory. With swiglu, a consumer has a run from each half of A."""
        if self.halves(operand) == 1:
            return operand.extent
        return operand.extent // 2 if self.swap else ceil_div(operand.extent, 2 * self.consumers)

    def source_of(self, operand: Operand, place: int) -> int:
        """How far from the tile's first row of the operand this place in a stage is filled from.

        With swiglu the runs alternate between the halves of A. Where the gate's last tile overhangs, it reads rows of
        the other half, whose results are never stored.
        """
        length = self.run_extent(operand)
        run, within = divmod(place, length)
        pair, half = divmod(run, 2)
        return half * self.half(operand).size + pair * length + within

    @cached_property
    def stage_bytes(self) -> int:
        return (self.slab_bytes(self.rows) + self.slab_bytes(self.columns)) * self.slabs

    @property
    def box_bytes(self) -> int:
        return min(8 * self.results.width, SPAN) * SPAN_BYTES

    @property
    def tile_boxes(self) -> int:
        return self.results.blocks * ceil_div(8 * self.results.width, SPAN)

    def _room_for_stages(self) -> int:
        epilogue = self.consumers * self.box_bytes if self.staged and self.schedule.mode else 0
        return self.gpu.shared_bytes - BARRIER_BYTES - MAILBOX_BYTES - epilogue

    @property
    def ring_bytes(self) -> int:
        return self.stages * self.stage_bytes

    @property
    def places_in_stages(self) -> Places:
        """After its last tile a consumer may overwrite its own rows of each slab, as no other consumer reads them."""
        own = self.layout.blocks * BLOCK_BYTES
        slabs = range(0, self.ring_bytes, self.stage_bytes // self.slabs)
        return Places([slab + block for slab in slabs for block in range(0, own, BLOCK_BYTES)], own)

    @property
    def places_after_stages(self) -> Places:
        """In a persistent loop the stages are filling for the next tile, so the boxes need room of their own."""
        wanted = max(self.tile_boxes - self.held_boxes, 1)
        spare = max(self._room_for_stages() - self.ring_bytes, 0) // (self.consumers * self.box_bytes)
        own = min(wanted, 1 + spare) * self.box_bytes if self.staged and self.schedule.mode else 0
        return Places(range(self.ring_bytes, self.ring_bytes + own, self.box_bytes), own)

    @property
    def letter_bytes(self) -> int:
        """One warp's sums."""
        return self.layout.fragments * FRAGMENT_BYTES

    @property
    def inbox_bytes(self) -> int:
        """The most sums that other parts of a tile send to one."""
        split = self.schedule.split if self.fix_up == "cluster" else 1
        return ceil_div(self.layout.warps, split) * (split - 1) * self.letter_bytes

    @cached_property
    def barriers_offset(self) -> int:
        return max(self.ring_bytes + self.consumers * self.places_after_stages.stride, self.inbox_bytes)

    @property
    def shared_bytes(self) -> int:
        return self.barriers_offset + BARRIER_BYTES + MAILBOX_BYTES

    @property
    def maps(self) -> dict[str, TensorMap]:
        maps = {}
        for operand in (self.operand("a"), self.operand("b")) if self.problem.k else ():
            rows = (self.box_extent(operand) if operand.along_k else SPAN) // self.sharers(operand)
            maps[f"map_{operand.name}"] = TensorMap(operand.name, (self.slab_depth, rows))
            if self.clips(operand) and (operand.size % rows or self.varies(operand)):
                maps[f"map_{operand.name}_edge"] = TensorMap(
                    operand.name, (self.slab_depth, operand.size % rows or rows)
                )
        columns = 8 * self.results.width
        if self.staged and columns >= SPAN:
            maps["map_d"] = TensorMap("d", (SPAN, SPAN))
        if self.staged and (rest := columns % SPAN):
            maps["map_d_rest"] = TensorMap("d", (rest, SPAN), False) if self.swap else TensorMap("d", (SPAN, rest))
        return maps

    @property
    def arguments(self) -> tuple[str, ...]:
        """A and B are reached through their tensor maps alone."""
        return tuple(name for name in super().arguments if name not in ("a", "b"))


def _rows(plan: HopperPlan) -> str | None:
    rows = plan.rows.extent
    return f"{rows} rows are not a multiple of 64 × {plan.consumers}" if rows % (SPAN * plan.consumers) else None


def _multicast(plan: HopperPlan) -> str | None:
    columns = plan.columns
    if columns.along_k and plan.run_extent(columns) % (8 * plan.sharers(columns)):
        return f"{plan.run_extent(columns)} columns are not a multiple of 8 × {plan.sharers(columns)}"
    return None


def _gate_boxes(plan: HopperPlan) -> str | None:
    a = plan.operand("a")
    if plan.epilogue.gated and not a.along_k and plan.run_extent(a) % SPAN:
        return f"half the tile is {plan.run_extent(a)}, which is not a multiple of 64"
    return None


def _cluster(plan: HopperPlan) -> str | None:
    if plan.ranks > 1 and (plan.fix_up == "cluster" or plan.schedule.mode >= 4):
        return f"it shares operands, and also has {'FixUp cluster' if plan.schedule.mode == 0 else 'a queue'}"
    return at_most(plan.cluster, 8, "workgroups in a cluster")


RULES: tuple[Rule[Any], ...] = (
    Rule("rows", "Each consumer takes whole blocks of 64 rows, on the side that SourceSwap names.", _rows),
    Rule(
        "columns",
        "A wgmma has at most 256 columns, and ptxas wants its sums to fit in the registers that a thread starts with.",
        lambda plan: at_most(plan.columns.extent, min(256, 2 * (register_limit(plan.threads) - 26)), "columns"),
    ),
    Rule(
        "registers",
        "A consumer keeps its part of the tile in registers, and 64 more rows to sum fp8 precisely. The workgroup has "
        "65,536 registers in all.",
        lambda plan: at_most(plan.registers, REGISTER_SPLITS[plan.consumers][0], "registers a thread"),
    ),
    Rule("multicast", "Each workgroup's part of a shared operand is whole 8-row swizzle patterns.", _multicast),
    Rule("gate boxes", "With swiglu, where M is contiguous in A, the halves are copied in boxes of 64.", _gate_boxes),
    Rule(
        "cluster",
        "A cluster has up to 8 workgroups. Workgroups that share operands cannot also use FixUp cluster or the "
        "dynamic queue.",
        _cluster,
    ),
    *GPU_RULES,
)
