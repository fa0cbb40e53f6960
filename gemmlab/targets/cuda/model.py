"""A cost model for ranking NVIDIA candidates before any is measured. Its figures are modelled, and rough.

A kernel takes as long as its busiest multiprocessor or the memory, whichever is slower, plus what cannot overlap.
The sm_90a constants are fitted to timings on Hopper. Those of sm_80 are an A100's nominal rates, uncalibrated.
"""

import math
from typing import NamedTuple

from gemmlab.gemm.operands import matrices
from gemmlab.kernels.forks import ceil_div
from gemmlab.kernels.ptx.hopper.plan import HopperPlan
from gemmlab.kernels.ptx.plan import GpuPlan, Operand, whole_clusters


class Rates(NamedTuple):
    """Per microsecond. All but the last are one multiprocessor's."""

    flops: float  # on 16-bit inputs
    shared_bytes: float  # read by the matrix instructions
    operand_bytes: float  # fetched through the L2 cache
    slot_bytes: float  # of partial sums, which no other multiprocessor is fetching at the same time
    memory_bytes: float


RATES = {"sm_90a": Rates(7.1e6, 180e3, 170e3, 46e3, 2.9e6), "sm_80": Rates(2.6e6, 170e3, 80e3, 30e3, 1.7e6)}
LAUNCH_US = 2.7
OVERLAP_US = 1.1  # of that, hidden by a dependent launch
LATENCY_US = 0.7  # a trip to memory: a ring that holds less than this stalls
STAGE_US = 0.14  # a consumer waits for a stage, multiplies it and releases it, however small it is
HANDSHAKE_US = 2.0
TRAFFIC_SHARE = 0.09  # moving data costs power, and so clock, even while it is hidden behind arithmetic
DRIFT = 1.1  # Stream-K workers at different places along K no longer find each other's operands in the L2 cache
REREADING = 0.28  # of an operand's bytes, for each doubling of the workers that fetch it; twice that where they drift
OVERHANG_US = 1.35e-3  # for 128 bytes of a row past an operand's edge: the copy engine is slower to fill than to fetch
FP8_FETCHING = 1.5  # small tiles lose more in fp8 than their bytes explain
PROMOTION = 1.05  # adding fp8's runs costs power
RUN_LATENCY_US = 0.1  # from the end of a run's arithmetic until its consumer has promoted it and begun another
HIDDEN_ACTIVATION = 0.7  # of each tile's but the last, behind the other consumers' arithmetic
TRANSCENDENTALS_PER_US = 26e3  # exponentials and reciprocals, of one multiprocessor
TRANSCENDENTALS = {"gelu": 2, "gelu_erf": 2.5, "silu": 2, "swiglu": 1}  # for each sum; gelu_erf's polynomial counts too
SOFTNESS = 3  # limits that are close add up a little: they are combined by this norm, not by their maximum


def gflops(plan: GpuPlan) -> float:
    return plan.problem.flops / sum(terms(plan).values()) / 1e3


def terms(plan: GpuPlan) -> dict[str, float]:
    """The parts of a launch, in microseconds."""
    rates, hopper = RATES[plan.gpu.arch], plan if isinstance(plan, HopperPlan) else None
    iterations, items, parts = busiest(plan)
    memory = _traffic(plan) / rates.memory_bytes
    slot = plan.slot_bytes / rates.slot_bytes
    store = slot * (0.4 if hopper and hopper.staged else 0.6) / plan.halves(plan.operand("a"))
    activation = plan.tile_m * plan.tile_n * TRANSCENDENTALS.get(plan.epilogue.activation or "", 0)
    exposed = (items - 1) * (1 - (hopper.held_boxes / hopper.tile_boxes if hopper else 0))
    activating = activation / TRANSCENDENTALS_PER_US * (1 + exposed * (1 - HIDDEN_ACTIVATION if hopper else 1))
    storers = 1 if plan.fix_up == "last" else parts
    slots_moved = {"last": parts + (plan.schedule.mode in (0, 4)), "shared": 2, "cluster": 1}[plan.fix_up]
    refills = (items - 1) * LAUNCH_US / plan.occupancy / 2
    fix_up = HANDSHAKE_US / (2 if plan.fix_up == "cluster" else 1) + slots_moved * slot
    return {
        "main loop": _slowest(iterations * _iteration_us(plan), memory),
        "store": store * (1 + exposed) / storers,
        "activation": activating / storers,
        "refills": refills if not hopper or plan.schedule.mode == 0 else 0.0,
        "fix-up": fix_up if parts > 1 else 0.0,
        "launch": LAUNCH_US - OVERLAP_US if hopper and hopper.dependent else LAUNCH_US,
    }


def busiest(plan: GpuPlan) -> tuple[float, int, int]:
    """The iterations and items of the busiest processor, and the most parts that a tile is cut into."""
    s, units = plan.schedule, plan.gpu.multiprocessors
    if isinstance(plan, HopperPlan):
        units = whole_clusters(plan.gpu, plan.cluster) * plan.cluster // plan.ranks
    if s.mode == 0 or s.dynamic:
        units = min(units, s.workers)
        items, whole = ceil_div(s.tickets, units), (s.tiles - s.split_tiles) // units
        last = s.part_length if s.split_tiles else s.iterations
        return whole * s.iterations + (items - whole) * last, items, s.split if s.split_tiles else 1
    share, whole = s.share_length[0] + bool(s.share_length[1]), ceil_div(s.tiles - s.shared_tiles, s.grid)
    parts = 1 + ceil_div(s.iterations - 1, share) if s.shares_cut_tiles else 1
    iterations = whole * s.iterations + share * (DRIFT if s.shares_cut_tiles else 1)
    return ceil_div(s.grid, units) * iterations, ceil_div(s.tiles, min(units, s.grid)), parts


def iteration(plan: GpuPlan) -> dict[str, float]:
    """What one iteration would take if each of these were all, in microseconds."""
    layout, rows, columns, rates = plan.layout, plan.rows, plan.columns, RATES[plan.gpu.arch]
    if isinstance(plan, HopperPlan):
        read = rows.extent // 64 * (64 + columns.extent)  # each wgmma reads its rows and all the columns
        fetched = sum(operand.extent / plan.sharers(operand) ** 0.5 for operand in (rows, columns))
    else:
        read, fetched = layout.warps * (16 * layout.blocks + 8 * layout.width), rows.extent + columns.extent
    idle_quarters = max(1, 4 / layout.warps / plan.occupancy)
    arithmetic = rows.extent * columns.extent * plan.depth * plan.element("a") / rates.flops * idle_quarters
    reading = plan.depth * plan.element("a") * read / rates.shared_bytes
    fetching = plan.depth * plan.element("a") * fetched / rates.operand_bytes
    if plan.element("a") == 1:
        fetching *= FP8_FETCHING
    if isinstance(plan, HopperPlan):
        fetching += OVERHANG_US * plan.slabs * (_overhang(plan, rows) + _overhang(plan, columns))
    stalling = LATENCY_US / (plan.stages - 1) / plan.occupancy
    stage = STAGE_US if isinstance(plan, HopperPlan) else 0.0
    return {"arithmetic": arithmetic, "reading": reading, "fetching": fetching, "stalling": stalling, "stage": stage}


def _traffic(plan: GpuPlan) -> float:
    """Bytes. The L2 cache does not make an operand's further readers free, so a cluster should share the larger one."""
    s = plan.schedule
    rereading = REREADING * (1 + s.shares_cut_tiles) if isinstance(plan, HopperPlan) else 0
    return sum(
        math.prod(matrix.shape) * matrix.dtype.bytes * (1 + rereading * math.log2(readers))
        for matrix, readers in zip(matrices(plan.problem), (s.tiles_n, s.tiles_m, 1), strict=True)
    )


def _overhang(plan: HopperPlan, operand: Operand) -> float:
    """The rows past the operand's edge that the unluckiest workgroup copies, as a mean over its tiles."""
    tiles = plan.schedule.tiles_m if operand.axis == "m" else plan.schedule.tiles_n
    rows = tiles * plan.spread(operand.axis) * operand.extent - operand.size
    if not rows or not operand.along_k or plan.clips(operand):
        return 0
    return min(rows, operand.extent / plan.sharers(operand)) / min(tiles, busiest(plan)[1])


def _iteration_us(plan: GpuPlan) -> float:
    arithmetic, reading, fetching, stalling, stage = iteration(plan).values()
    if isinstance(plan, HopperPlan) and plan.runs:
        waits = plan.slabs * plan.layout.blocks if plan.runs == 1 else 1
        alone = (arithmetic / plan.consumers + waits * RUN_LATENCY_US) / plan.occupancy
        arithmetic = max(PROMOTION * arithmetic, alone)
    return _slowest(max(arithmetic, reading), fetching, stalling, stage) + TRAFFIC_SHARE * fetching


def _slowest(*times: float) -> float:
    return sum(time**SOFTNESS for time in times) ** (1 / SOFTNESS)
