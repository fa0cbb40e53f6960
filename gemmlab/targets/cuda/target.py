"""NVIDIA GPUs: the one in this machine, or an architecture by name."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from gemmlab.checks import checked_counts
from gemmlab.errors import UnsupportedError
from gemmlab.gemm.device import Device, gpu_ceiling, recognise
from gemmlab.gemm.dtypes import is_fp8
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.forks import Fork, Rule, ceil_div, round_up
from gemmlab.kernels.listing import Listing
from gemmlab.kernels.ptx import ampere
from gemmlab.kernels.ptx.hopper import plan as hopper
from gemmlab.kernels.ptx.hopper import writer as hopper_writer
from gemmlab.kernels.ptx.plan import MMA_TYPES, WGMMA_TYPES, Gpu, GpuPlan
from gemmlab.search.space import Candidate
from gemmlab.targets.cuda import driver, heuristics, model
from gemmlab.targets.cuda.harness import CudaHarness, bytes_needed
from gemmlab.targets.cuda.kernel import CudaKernel
from gemmlab.targets.cuda.profiler import CudaProfiler
from gemmlab.targets.isolated import IsolatedTarget, require_memory

STARTS = 48
STARTS_PER_TILE = 6
MIRRORS = 2  # the model can hardly tell a candidate from its mirror images


class Family(NamedTuple):
    nominal: Gpu  # what kernels are written for where there is no GPU to ask
    runs_on: Callable[[tuple[int, int]], bool]  # by compute capability
    dtypes: tuple[str, ...]
    forks: Mapping[str, Fork]
    rules: Sequence[Rule[Any]]
    plan: Callable[[Gpu, Problem, Mapping[str, Any]], GpuPlan]
    write: Callable[..., Listing]
    suggest: Callable[[Gpu, Problem], Iterator[Candidate]]


FAMILIES = {
    "sm_90a": Family(
        Gpu("sm_90a", 132, 227 << 10), lambda capability: capability == (9, 0), tuple(WGMMA_TYPES),
        hopper.FORKS, hopper.RULES, hopper.HopperPlan.of, hopper_writer.write, heuristics.hopper,
    ),
    "sm_80": Family(
        Gpu("sm_80", 108, 163 << 10), lambda capability: capability >= (8, 0), tuple(MMA_TYPES),
        ampere.FORKS, ampere.RULES, ampere.AmperePlan.of, ampere.write, heuristics.ampere,
    ),
}  # fmt: skip
# NVIDIA's GPUs by a pattern in their names: multiprocessors, and KiB of shared memory for one workgroup.
# The first that matches decides.
KNOWN_GPUS = {
    r"H[12]00.* 1g\.": (16, 227),
    r"H[12]00.* 2g\.": (32, 227),
    r"H[12]00.* 3g\.": (60, 227),
    r"H[12]00.* 4g\.": (64, 227),
    r"H[18]00 PCIe": (114, 227),
    r"G?H[128]00": (132, 227),
    r"H20\b": (78, 227),
    r"G?B200": (148, 227),
    r"A(100|30).* 1g\.": (14, 163),
    r"A(100|30).* 2g\.": (28, 163),
    r"A100.* 3g\.": (42, 163),
    r"A(100|30).* 4g\.": (56, 163),
    r"A100.* 7g\.": (98, 163),
    r"A[18]00\b": (108, 163),
    r"A30\b": (56, 163),
    r"A10\b": (72, 99),
    r"A10G": (80, 99),
    r"(A40|RTX A6000|RTX 3090 Ti)\b": (84, 99),
    r"L4\b": (58, 99),
    r"(L40S?|RTX 6000 Ada)\b": (142, 99),
    r"RTX 3090$": (82, 99),
    r"RTX (4080|4090 Laptop GPU)$": (76, 99),
    r"RTX 4090 D$": (114, 99),
    r"RTX 4090$": (128, 99),
    r"RTX 5090$": (170, 99),
}


def create(
    name: str,
    *,
    ordinal: int = 0,
    multiprocessors: int | None = None,
    shared_bytes: int | None = None,
    timeout: float | None = None,
) -> "CudaTarget":
    (ordinal,) = checked_counts("ordinal", [ordinal], least=0)
    card = driver.card(ordinal) if name == "cuda" else driver.find_card(ordinal)
    if card and name == "cuda":
        name = next((arch for arch, family in FAMILIES.items() if family.runs_on(card.capability)), "")
        if not name:
            raise UnsupportedError(f"{_named(card)} is too old: the kernels need 8.0 (Ampere) or later.")
    family = FAMILIES[name]
    card = card if card and family.runs_on(card.capability) else None
    given = {"multiprocessors": multiprocessors, "shared_bytes": shared_bytes}
    sizes = [
        getattr(card or family.nominal, field) if value is None else checked_counts(field, [value])[0]
        for field, value in given.items()
    ]
    return CudaTarget(Gpu(name, *sizes), ordinal, card, timeout)


def options_for(name: str, device: str, threads: int | None) -> dict[str, Any]:
    """The named GPU's sizes, or else those that kernels are written for where there is no GPU to ask."""
    if (card := driver.find_card(0)) and card.name == device:
        return {}
    for pattern, (multiprocessors, kib) in KNOWN_GPUS.items():
        if re.search(rf"\b{pattern}", device):
            return {"multiprocessors": multiprocessors, "shared_bytes": kib << 10}
    nominal = FAMILIES[name].nominal
    return {"multiprocessors": nominal.multiprocessors, "shared_bytes": nominal.shared_bytes}


def _named(card: driver.Card) -> str:
    return f"This GPU ({card.name}, compute capability {card.capability[0]}.{card.capability[1]})"


class CudaTarget(IsolatedTarget):
    takes_any_n = autotunes = True
    batch = 12  # compiling takes longer than measuring, and is done side by side
    builds_disturb = False
    tensor_device = "cuda"
    slowest_gflops = 1000.0
    largest_iteration = 4 * 256 * 256 * 256  # a cluster's tiles, each of all the registers, at the greatest DepthU

    def __init__(self, gpu: Gpu, ordinal: int, card: driver.Card | None, timeout: float | None) -> None:
        super().__init__(timeout)
        self.name, self.gpu, self.ordinal, self.card, self.family = gpu.arch, gpu, ordinal, card, FAMILIES[gpu.arch]
        self.forks, self.rules, self._ranked = self.family.forks, self.family.rules, lru_cache(256)(self._rank)
        self.dtypes = self.family.dtypes

    @property
    def device(self) -> str:
        return f"{self.card.name if self.card else 'no GPU'}, {self.name}"

    def recipe(self) -> dict[str, Any]:
        options = {"ordinal": self.ordinal, **self.gpu._asdict(), "timeout": self.timeout}
        return {"name": options.pop("arch")} | {name: value for name, value in options.items() if value}

    def describe(self) -> dict[str, Any] | None:
        if not self.card:
            return None
        known = part.to_dict() if (part := recognise(self.card.name)) else {}
        own = Device(self.card.name, self.name, vendor="nvidia", compute_units=self.card.multiprocessors)
        return known | own.to_dict()

    def plan(self, problem: Problem, values: Mapping[str, Any]) -> GpuPlan:
        return self.family.plan(self.gpu, problem, values)

    def new_kernel(self, problem: Problem, values: Candidate, plan: GpuPlan, source: str | None) -> CudaKernel:
        return CudaKernel(self, self.family.write, problem, values, plan, source)

    def compile_for(self) -> tuple[str, int | None]:
        """The architecture of the machine code, and the GPU whose driver can compile it."""
        if self.card and self.name == "sm_80":
            return "sm_{}{}".format(*self.card.capability), self.ordinal
        return self.name, self.ordinal if self.card else None

    def estimate(self, problem: Problem, candidate: Candidate) -> float:
        """Modelled GFLOPS: good enough to rank candidates, and no substitute for measuring them."""
        return model.gflops(self.valid_plan(problem, candidate))

    def predicted_us(self, plan: GpuPlan, candidate: Candidate) -> float:
        return sum(model.terms(plan).values())

    def refitted(self, plan: GpuPlan, candidate: Candidate, n: int) -> Candidate:
        """The candidate with as many tiles along N as the plan has, just wide enough for this n. It may be invalid."""
        step = plan.tile_n if plan.swap else 8  # only the matrix instruction's columns come in eights
        return candidate | {"MacroTile1": round_up(ceil_div(n, plan.schedule.tiles_n * plan.spread("n")), step)}

    def ceiling_gflops(self, problem: Problem, *, device: str | None = None) -> float | None:
        # The fastest that run them are the H100 SXM and, for sm_80, Blackwell. `multiprocessors` sets no limit, as a
        # grid of tiles spreads over the whole GPU.
        peak = {"sm_90a": 989.4e3, "sm_80": 2500e3}[self.name]
        return gpu_ceiling(device, problem.dtype, 2 * peak if is_fp8(problem.dtype) else peak)

    def profiler(self, problem: Problem) -> CudaProfiler:
        return CudaProfiler(self, problem)

    def starts(self, problem: Problem) -> list[Candidate]:
        return [dict(start) for start in self._ranked(problem)]

    def _rank(self, problem: Problem) -> list[Candidate]:
        """The model's favourites, with only a few of any one tile or schedule, in case it is wrong about that."""
        suggested = self.distinct(problem, self.family.suggest(self.gpu, problem))
        seen, ranked = Counter[Any](), []
        for start in sorted(suggested, key=lambda start: sum(model.terms(self.judge(problem, start)[0]).values())):
            plan = self.judge(problem, start)[0]
            tile = plan.tile_m, plan.tile_n
            kind = tile, plan.ranks, plan.depth, plan.stages, plan.fix_up, plan.schedule.mode, plan.schedule.slots
            if seen[tile] < STARTS_PER_TILE and seen[kind] < MIRRORS:
                seen.update((tile, kind))
                ranked.append(start)
        return ranked[:STARTS]

    def values(self, problems: Sequence[Problem]) -> dict[str, list[Any]]:
        """The usual values, and those of the starts: the tiles and splits that fit these problems."""
        ranked = [start for problem in problems for start in self._ranked(problem)]
        return {
            name: sorted({*self.forks[name].values, *(start[name] for start in ranked)}, key=lambda size: size or 1e9)
            for name in ("MacroTile0", "MacroTile1", "GlobalSplitU", "Stages", "StreamKGrid")
        }

    def require(self, problem: Problem) -> None:
        self.require_writable(problem)
        if self.card:
            require_memory(problem, bytes_needed(problem), self.card.memory_bytes, "the GPU")

    def require_device(self) -> None:
        self.require_card(self.ordinal)

    def require_card(self, ordinal: int) -> None:
        card = driver.card(ordinal)
        if not self.family.runs_on(card.capability):
            raise UnsupportedError(f"{_named(card)} cannot run {self.name} kernels. gl.target('cuda') picks for it.")
        if self.gpu.multiprocessors > card.multiprocessors or self.gpu.shared_bytes > card.shared_bytes:
            raise UnsupportedError(
                f"These kernels are for {self.gpu.multiprocessors} multiprocessors with {self.gpu.shared_bytes:,} "
                f"bytes of shared memory, and {card.name} has {card.multiprocessors} with {card.shared_bytes:,}."
            )

    def export_advice(self, paths: Sequence[Path]) -> str | None:
        if any(path.suffix == ".cubin" for path in paths):
            return None
        return "There is no ptxas or GPU here, so the kernels are PTX only, which the driver compiles as it loads them."

    def fallbacks(self, spec: Mapping[str, Any], *, tuned_here: bool) -> list[dict[str, Any]]:
        return [*super().fallbacks(spec, tuned_here=tuned_here), {"name": "cuda"}]

    def enter_worker(self) -> None:
        driver.call("cuCtxSetCurrent", driver.context(self.ordinal))

    def harness(self, problem: Problem) -> CudaHarness:
        return CudaHarness(problem, driver.card(self.ordinal))
