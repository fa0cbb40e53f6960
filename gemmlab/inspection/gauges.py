"""How full a candidate makes the machine. All of it is arithmetic on the plan, and none of it is measured."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gemmlab.gemm.table import COST_COLUMNS
from gemmlab.kernels.cdna.plan import CdnaPlan
from gemmlab.kernels.cpu.plan import Plan as CpuPlan
from gemmlab.kernels.forks import round_up
from gemmlab.kernels.ptx.plan import GpuPlan, register_limit, whole_clusters
from gemmlab.targets.cdna import kernel as cdna_kernel
from gemmlab.targets.cpu import kernel as cpu_kernel
from gemmlab.targets.cpu import platform


class Gauge(NamedTuple):
    name: str
    share: float  # above 1 where it does not fit
    text: str


def units(plan: Any) -> int:
    """Workers that run at the same time."""
    if isinstance(plan, CdnaPlan):
        return plan.units * max(plan.occupancy, 1)
    return int(plan.threads if isinstance(plan, CpuPlan) else plan.resident)


def processors(plan: Any) -> tuple[int, str]:
    """How many there are for the workers to run on, and what they are called."""
    if isinstance(plan, CpuPlan):
        return plan.threads, "thread"
    if isinstance(plan, CdnaPlan):
        return plan.units, "compute unit"
    return whole_clusters(plan.gpu, plan.ranks), "multiprocessor" if plan.ranks == 1 else "cluster"


def tile(plan: Any) -> tuple[int, int]:
    """Rows and columns of D in one of the schedule's tiles. A cluster's workgroups share one."""
    if isinstance(plan, GpuPlan):
        return plan.tile_m * plan.spread("m"), plan.tile_n * plan.spread("n")
    return (plan.a.extent, plan.b.extent) if isinstance(plan, CdnaPlan) else (plan.tile_m, plan.tile_n)


def gauges(plan: Any) -> list[Gauge]:
    return [*(_cpu(plan) if isinstance(plan, CpuPlan) else _gpu(plan)), _last_wave(plan)]


def resources(plan: Any, built: Mapping[str, Any]) -> dict[str, str]:
    """The costs in a row of results, or else those that the plan knows without assembling."""
    if isinstance(plan, GpuPlan):
        planned = {name: getattr(plan, name) for name in ("registers", "shared_bytes", "workspace_bytes")}
    else:
        planned = cpu_kernel.costs(plan) if isinstance(plan, CpuPlan) else cdna_kernel.costs(plan)
    return cost_texts({name: built.get(name, planned.get(name)) for name in COST_COLUMNS})


def cost_texts(record: Mapping[str, Any]) -> dict[str, str]:
    known = {name: record[name] for name in COST_COLUMNS if record.get(name) is not None}
    return {name.removesuffix("_bytes"): size(n) if "bytes" in name else f"{n:g}" for name, n in known.items()}


def size(count: float) -> str:
    scale, unit = next((step for step in ((1 << 20, "MiB"), (1 << 10, "KiB")) if count >= step[0]), (1, "B"))
    return f"{count / scale:,.4g} {unit}" if count / scale >= 100 else f"{count / scale:.3g} {unit}"


def _bytes(name: str, used: int, available: int) -> Gauge:
    return Gauge(name, used / available, f"{size(used)} of {size(available)}")


def _registers(name: str, used: int, available: int) -> Gauge:
    return Gauge(name, used / available, f"{used} of {available}")


def _cpu(plan: CpuPlan) -> Iterator[Gauge]:
    yield _registers("Vector registers", plan.registers, plan.isa.registers)
    caches, whose = platform.caches(plan.isa), "host's" if platform.has(plan.isa) else "a typical"
    for level, what, width in (1, "B panel", plan.nr), (2, "A block", plan.block_m):
        yield _bytes(f"{what}, {whose} L{level}", width * plan.depth * plan.element, caches[level])
    # Edge tiles are cut to size, so only the last vector's idle lanes are wasted.
    length = plan.problem.k if plan.dot else plan.problem.m
    waste = 1 - length / round_up(length, plan.lanes) if length else 0.0
    yield Gauge("Edge waste", waste, f"{waste:.1%} of the lanes")


def _gpu(plan: GpuPlan | CdnaPlan) -> Iterator[Gauge]:
    if isinstance(plan, GpuPlan):
        yield _registers("Registers a thread", plan.registers, register_limit(plan.threads, plan.occupancy))
        yield _bytes("Shared memory", plan.shared_bytes, plan.gpu.shared_bytes)
    else:
        yield _registers("VGPRs", plan.vgprs, 256)
        yield _registers("AGPRs", plan.agprs, 256)
        yield _bytes("LDS", plan.lds_bytes, plan.arch.lds_bytes)
    (rows, columns), s = tile(plan), plan.schedule
    waste = 1 - plan.problem.m * plan.problem.n / (s.tiles_m * rows * s.tiles_n * columns)
    yield Gauge("Edge waste", waste, f"{waste:.1%} of the tiles' area")


def _last_wave(plan: Any) -> Gauge:
    s = plan.schedule
    workers = s.grid if s.mode else units(plan)
    if s.mode and not s.dynamic:  # the last wave's iterations are dealt out, in place of its tiles
        length, longer = s.share_length
        dealt = s.shared_tiles * s.iterations
        share = dealt / (workers * (length + bool(longer))) if dealt else 1.0
        return Gauge("Last-wave use", share, f"{share:.0%}, shared along K")
    used = (s.tickets - 1) % workers + 1
    return Gauge("Last-wave use", used / workers, f"{used} of {workers} workers")
