"""Measuring this CPU's ceilings with the probes, and typical ones for an instruction set that it cannot run."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any

import numpy as np

from gemmlab import host
from gemmlab.errors import MachineError
from gemmlab.gemm.ceilings import MEMORY, Ceilings, cache_ceilings, cached_ceilings
from gemmlab.gemm.dtypes import DTYPES
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.cpu import probes
from gemmlab.kernels.cpu.plan import FORKS, TYPICAL_CACHES, Isa, Plan
from gemmlab.kernels.forks import complete
from gemmlab.targets.cpu.assemble import SharedObject, assemble
from gemmlab.targets.cpu.harness import cpu_time_is_fine, stalled_share
from gemmlab.targets.cpu.launch import HUGE_PAGE, Launch
from gemmlab.targets.timing import CLEAN_SAMPLES, UNSTEADY, Sample

TRIPS = 2500  # of an arithmetic probe: from a tenth of a millisecond to one, which seldom meets an interruption
READ_BYTES = 16 << 20  # at least, by each thread in one launch
MOST_BYTES = 512 << 20  # for reading from memory, unless the threads' own caches hold a good part of that
PROVISIONAL_SECONDS = 60
ROUNDS, MEMORY_ROUNDS = 40, 4
# Sapphire Rapids, Zen 3 and Neoverse V1, roughly: GHz, FMA ports, and a core's bytes a cycle from L1, L2 and L3.
TYPICAL = {"avx512": (2.8, 2, (128, 44, 9)), "avx2": (3.2, 2, (64, 31, 20)), "neon": (2.6, 4, (48, 32, 14))}
TYPICAL_MEMORY_GBS = 14, 200  # for one core, and for all


class HostCeilings:
    """A target's, by type. Those from a busy machine may be too low, so they serve for a while and are never cached."""

    def __init__(self, target: Any) -> None:
        self._target = target
        self._known: dict[str, tuple[Ceilings, float]] = {}  # each with the time until which it serves

    def get(self, dtype: str, *, again: bool) -> Ceilings:
        known, until = self._known.get(dtype, (None, 0.0))
        if until < time.monotonic():
            known = cached_ceilings(self._target.device, dtype, self._target.cores)
        if known and not again:
            return known
        result = self._target.run_probes(dtype)
        if result.status != "ok":
            raise MachineError(f"Could not measure this machine's ceilings: {result.note}")
        measured = Ceilings(**result.readings)
        self._known[dtype] = measured, time.monotonic() + PROVISIONAL_SECONDS if result.disturbed else math.inf
        self.correct(dtype, measured)
        return measured

    def correct(self, dtype: str, ceilings: Ceilings) -> None:
        until = self._known[dtype][1] if dtype in self._known else math.inf
        self._known[dtype] = ceilings, until
        if until == math.inf:
            cache_ceilings(ceilings, self._target.device, dtype, self._target.cores)


def typical(isa: Isa, dtype: str, threads: int) -> Ceilings:
    gigahertz, ports, widths = TYPICAL[isa.name]
    bandwidth = {f"L{level}": width * gigahertz * threads for level, width in enumerate(widths, 1)}
    bandwidth[MEMORY] = min(TYPICAL_MEMORY_GBS[0] * threads, TYPICAL_MEMORY_GBS[1])
    caches = {f"L{level}": size * threads for level, size in TYPICAL_CACHES[isa.name].items()}
    caches["L3"] = caches["L2"] + (32 << 20)
    peak = 2 * isa.vector_bytes // DTYPES[dtype].bytes * ports * gigahertz * threads
    return Ceilings(peak, 4, ports, bandwidth, caches)


def _read_sizes(threads: int) -> dict[str, int]:
    """What each thread reads to time a level: well within it, even if two threads share a core, and beyond the last."""
    machine = host.host()
    first, second, third = (machine.caches[level] for level in (1, 2, 3))
    sizes = {"L1": first // 3, "L2": max(second // 4, 2 * first), "L3": min(third // 2 // threads, 8 * second)}
    if sizes["L3"] < 2 * second:
        del sizes["L3"]
    total = max(min(8 * third, MOST_BYTES), 8 * second * threads)
    sizes[MEMORY] = min(total, machine.memory_bytes // 8) // threads
    unit = probes.STREAMS * probes.STRIDE
    return {level: (size // unit | 1) * unit for level, size in sizes.items()}  # odd, so streams use different sets


def measure_ceilings(isa: Isa, dtype: str, threads: int, cores: Sequence[int]) -> tuple[Ceilings, bool]:
    """In the measuring process. Also returns whether other programs kept a probe from ever running undisturbed."""
    one_each = complete(FORKS, {"ThreadTile1": 1, "MacroTile1": 1})
    plan, sizes = Plan.of(isa, Problem(1, threads, 1, dtype=dtype), one_each, threads), _read_sizes(threads)
    passes = {level: math.ceil(READ_BYTES / size) for level, size in sizes.items()}
    listings = {
        "peak": probes.multiply_adds(plan, 12 if isa.registers < 32 else 30, TRIPS),
        "latency": probes.multiply_adds(plan, 1, TRIPS),
        "clock": probes.additions(plan, TRIPS),
        **{level: probes.reads(plan, size, passes[level]) for level, size in sizes.items()},
    }
    with ThreadPoolExecutor(host.permitted_cores()) as assemblers:
        binaries = assemblers.map(assemble, [listing.text() for listing in listings.values()])
    launches = {
        name: Launch(SharedObject(binary), plan, cores) for name, binary in zip(listings, binaries, strict=True)
    }
    # Zen's L1 cache predicts the way from a hash of the address, and pages on both sides of a huge page's edge can
    # collide in it, which halves the rate. So the reads begin at such an edge.
    memory = np.frombuffer(host.huge_pages(threads * max(sizes.values()) + HUGE_PAGE), np.uint8)
    memory = memory[-memory.ctypes.data % HUGE_PAGE :]
    memory[::4096] = 1  # pages that were never written are all one page
    samples: dict[str, list[Sample]] = {name: [] for name in launches}
    for turn in range(ROUNDS):
        for name, launch in launches.items():
            if name != MEMORY or turn < MEMORY_ROUNDS:
                launch.set(a=memory.ctypes.data)
                samples[name].append(_sample(launch, warm=name != MEMORY))
        time.sleep(0.005)  # a neighbour on the same core comes and goes, so the rounds are spread out
    us = {name: _best(own) for name, own in samples.items()}
    ports = max(round(us["clock"] / us["peak"]), 1)
    caches = {level: host.host().caches[int(level[1])] * threads for level in sizes if level != MEMORY}
    if "L3" in caches:
        caches["L3"] = caches["L2"] + host.host().caches[3]
    ceilings = Ceilings(
        peak_gflops=threads * TRIPS * probes.PER_TRIP * 2 * plan.lanes / us["peak"] / 1e3,
        fma_latency=max(round(us["latency"] / us["clock"]), 1),
        fma_ports=ports,
        bandwidth_gbs={level: threads * size * passes[level] / us[level] / 1e3 for level, size in sizes.items()},
        cache_bytes=caches,
    )
    clean = {name: sum(sample.clean for sample in own) for name, own in samples.items()}
    # Reading all that memory takes so long that a short interruption is usual, and does little harm.
    del clean[MEMORY]
    stalled = min(sample.stalled for sample in samples[MEMORY])
    return ceilings, min(clean.values()) < CLEAN_SAMPLES or stalled > UNSTEADY


def _best(samples: Sequence[Sample]) -> float:
    """If every one was interrupted, only the time for which they had the cores counts."""
    if any(sample.clean for sample in samples):
        return min(sample.us for sample in samples)
    return median(sample.running_us for sample in samples)


def _sample(launch: Launch, *, warm: bool) -> Sample:
    """Unlike a kernel's, it is spoiled by any thread that slept, as another then ran two workers in turn."""
    if warm:
        launch.run()
    before, began = host.cpu_seconds(launch.pool_clocks), time.perf_counter()
    launch.run()
    seconds = time.perf_counter() - began
    used = [now - start for now, start in zip(host.cpu_seconds(launch.pool_clocks), before, strict=True)]
    return Sample(1e6 * seconds, stalled_share(seconds, used, launch.threads, slept=False) if cpu_time_is_fine() else 0)
