"""A cost model for ranking NVIDIA candidates before any is measured. Its figures are modelled, and rough.

A kernel takes as long as its busiest multiprocessor or the memory, whichever is slower, plus what cannot overlap.
"""

from typing import NamedTuple

from gemmlab.kernels.forks import ceil_div
from gemmlab.kernels.ptx.hopper.plan import HopperPlan
from gemmlab.kernels.ptx.plan import ELEMENT, GpuPlan, whole_clusters


class Rates(NamedTuple):
    """Per microsecond. The first three are one multiprocessor's."""

    flops: float
    shared_bytes: float  # read by the matrix instructions
    l2_bytes: float
    memory_bytes: float


RATES = {"sm_90a": Rates(6.9e6, 220e3, 64e3, 3.0e6), "sm_80": Rates(2.6e6, 170e3, 36e3, 1.7e6)}
LAUNCH_US = 2.5
DEPENDENT_LAUNCH_US = 1.5
LATENCY_US = 0.8  # a trip to memory: a ring that holds less than this stalls
HANDSHAKE_US = {"last": 1.5, "shared": 2.0, "cluster": 1.5}
TRAFFIC_SHARE = 0.08  # moving data costs power, and so clock, even while it is hidden behind arithmetic
DRIFT = 1.15  # Stream-K workers at different places along K no longer find each other's operands in the L2 cache


def terms(plan: GpuPlan) -> dict[str, float]:
    """The parts of a launch, in microseconds."""
    p, s, rates = plan.problem, plan.schedule, RATES[plan.gpu.arch]
    hopper = isinstance(plan, HopperPlan)
    units = whole_clusters(plan.gpu, plan.cluster) * plan.cluster // plan.ranks if hopper else plan.gpu.multiprocessors
    step = _iteration_us(plan, rates)
    if s.mode == 0 or s.dynamic:
        items = ceil_div(s.tickets, min(units, s.workers))
        iterations = (s.tiles - s.split_tiles) // units * s.iterations
        iterations += (items - iterations // s.iterations) * (s.part_length if s.split_tiles else s.iterations)
        parts = s.split if s.split_tiles else 1
    else:
        share, crowding = s.share_length[0] + bool(s.share_length[1]), ceil_div(s.grid, units)
        iterations = crowding * (
            (s.tiles - s.shared_tiles) // s.grid * s.iterations + share * (DRIFT if s.shares_cut_tiles else 1)
        )
        items, parts = ceil_div(s.tiles, units), 1 + ceil_div(s.iterations, max(share, 1)) * s.shares_cut_tiles
    tile_us = plan.slot_bytes / rates.l2_bytes  # to move a tile of f32
    staged = isinstance(plan, HopperPlan) and plan.staged
    between = 0.4 + tile_us * (0.25 if staged else 1.0) / (parts if plan.fix_up != "last" else 1)
    transfers = {"last": 1 + parts, "shared": 2, "cluster": 0.7}[plan.fix_up]
    memory = p.batch * (p.m * p.k + p.k * p.n + p.m * p.n) * ELEMENT / rates.memory_bytes
    return {
        "main loop": max(iterations * step, memory) + 0.1 * min(iterations * step, memory),
        "epilogue": items * between + (items - 1) * LATENCY_US * (s.mode == 0) / plan.occupancy,
        "fix-up": (HANDSHAKE_US[plan.fix_up] + transfers * tile_us) * (parts > 1),
        "launch": DEPENDENT_LAUNCH_US if isinstance(plan, HopperPlan) and plan.dependent else LAUNCH_US,
    }


def _iteration_us(plan: GpuPlan, rates: Rates) -> float:
    layout, rows, columns = plan.layout, plan.rows, plan.columns
    if isinstance(plan, HopperPlan):
        read = rows.extent // 64 * (64 + columns.extent)  # each wgmma reads its rows and all the columns
        fetched = sum(operand.extent / plan.sharers(operand) ** 0.5 for operand in (rows, columns))
    else:
        read, fetched = layout.warps * (16 * layout.blocks + 8 * layout.width), rows.extent + columns.extent
    arithmetic = 2 * rows.extent * columns.extent * plan.depth / rates.flops * max(1, 4 / layout.warps / plan.occupancy)
    reading, fetching = (
        plan.depth * ELEMENT * size / rate for size, rate in ((read, rates.shared_bytes), (fetched, rates.l2_bytes))
    )
    stalling = LATENCY_US / (plan.stages - 1) / plan.occupancy
    return max(arithmetic, reading, fetching, stalling) + TRAFFIC_SHARE * (reading + fetching) / 2


def gflops(plan: GpuPlan) -> float:
    return plan.problem.flops / sum(terms(plan).values()) / 1e3
