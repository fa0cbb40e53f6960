"""The AMD GPU in this machine. Its kernels are those of its architecture's target, and their scores are measured."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from gemmlab.checks import checked_counts
from gemmlab.errors import InputError, UnsupportedError, warn_caller
from gemmlab.gemm.device import gpu_ceiling, recognise
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.signature import INPUTS
from gemmlab.search.space import Candidate
from gemmlab.targets.base import Job
from gemmlab.targets.cdna import hip
from gemmlab.targets.cdna.harness import HipHarness, bytes_needed
from gemmlab.targets.cdna.kernel import CdnaKernel, assemble
from gemmlab.targets.cdna.model import PARTS, Part
from gemmlab.targets.cdna.profiler import CdnaProfiler
from gemmlab.targets.cdna.target import CdnaTarget
from gemmlab.targets.export import Export, ExportedKernel
from gemmlab.targets.isolated import IsolatedTarget, require_memory

# Allowed for each element of D, which the host checks: of a bare product, and after an epilogue.
CHECK_SECONDS, FUSED_CHECK_SECONDS = 2e-7, 8e-7


def create(name: str, *, part: str | None = None, ordinal: int = 0, timeout: float | None = None) -> "HipTarget":
    if part is not None:
        raise InputError(f"Target {name!r} is the GPU in this machine, so it takes no part=. Name an architecture.")
    (ordinal,) = checked_counts("ordinal", [ordinal], least=0)
    card = hip.card(ordinal)
    if card.arch not in PARTS:
        raise UnsupportedError(f"{card.name} is {card.arch}, and the kernels are for gfx90a, gfx942 and gfx950.")
    _warn_once()
    return HipTarget(card, ordinal, timeout)


@cache
def _warn_once() -> None:
    warn_caller(
        "Target 'hip' has been tested against a stand-in runtime only, and has not been run on hardware. "
        "Every kernel's result is checked before it is timed."
    )


def _part(card: hip.Card) -> Part:
    """The nearest known part, with as many compute units as this GPU, or this partition of one, has."""
    known = recognise(card.name)
    part = PARTS[known.name if known and known.architecture == card.arch else card.arch]
    peaks = {dtype: rate * card.units / part.units for dtype, rate in part.device.peak_gflops.items()}
    return replace(part, device=replace(part.device, name=card.name, compute_units=card.units, peak_gflops=peaks))


class HipKernel(CdnaKernel):
    """It takes arrays in the host's memory, and copies them to the GPU and back."""

    ordinal = 0

    def require_runnable(self) -> None:
        """The emulator's limit on size does not apply."""

    def execute(self, source: str, buffers: Mapping[str, np.ndarray], numbers: Mapping[str, float]) -> None:
        hip.call("hipSetDevice", self.ordinal)
        code_object = self.binary if source == self.source else assemble(source, self.plan.arch.name)
        copies = {name: hip.Buffer.holding(array) for name, array in buffers.items()}
        hip.Launcher(code_object, self.launch).run({**{name: each.address for name, each in copies.items()}, **numbers})
        for name in copies.keys() - set(INPUTS):
            copies[name].read(buffers[name])


class HipTarget(IsolatedTarget):
    name = "hip"
    forks, rules = CdnaTarget.forks, CdnaTarget.rules
    builds_disturb = False
    slowest_gflops = 20.0  # the host works out the reference product within the time that this allows

    def __init__(self, card: hip.Card, ordinal: int, timeout: float | None) -> None:
        super().__init__(timeout)
        self.card, self.ordinal, self._modelled = card, ordinal, CdnaTarget(_part(card))
        self.dtypes = self._modelled.dtypes

    @property
    def device(self) -> str:
        return f"{self.card.name}, {self.card.arch}"

    def recipe(self) -> dict[str, Any]:
        return {"name": self.name, "ordinal": self.ordinal, "timeout": self.timeout}

    def describe(self) -> dict[str, Any]:
        return self._modelled.describe()

    def plan(self, problem: Problem, values: Mapping[str, Any]) -> Any:
        return self._modelled.plan(problem, values)

    def judge(self, problem: Problem, candidate: Candidate) -> tuple[Any, dict[str, str]]:
        return self._modelled.judge(problem, candidate)

    def require_within_reach(self, problems: Sequence[Problem]) -> None:
        self._modelled.require_within_reach(problems)

    def new_kernel(self, problem: Problem, values: Candidate, plan: Any, source: str | None) -> HipKernel:
        kernel = HipKernel(problem, self._modelled.new_kernel(problem, values, plan, source).candidate, plan, source)
        kernel.ordinal = self.ordinal
        return kernel

    def solution(self, candidate: Candidate) -> str:
        return self._modelled.solution(candidate)

    def estimate(self, problem: Problem, candidate: Candidate) -> float:
        return self._modelled.estimate(problem, candidate)

    def ceiling_gflops(self, problem: Problem, *, device: str | None = None) -> float | None:
        fastest = max(part.device.peak(problem.dtype) or 0 for part in PARTS.values())
        return gpu_ceiling(device, problem.dtype, fastest) or None

    def profiler(self, problem: Problem) -> CdnaProfiler:
        return CdnaProfiler(self, problem, self._modelled)

    def values(self, problems: Sequence[Problem]) -> Mapping[str, Sequence[Any]]:
        return self._modelled.values(problems)

    def starts(self, problem: Problem) -> list[Candidate]:
        return self._modelled.starts(problem)

    def require(self, problem: Problem) -> None:
        self.require_writable(problem)
        require_memory(problem, bytes_needed(problem), self.card.memory_bytes, self.card.name)

    def export(self, exported: Sequence[ExportedKernel], prefix: str | None) -> Export:
        return self._modelled.export(exported, prefix)

    def for_tensile(self, release: str) -> CdnaTarget:
        return self._modelled.for_tensile(release)

    def enter_worker(self) -> None:
        hip.call("hipSetDevice", self.ordinal)

    def harness(self, problem: Problem) -> HipHarness:
        return HipHarness(problem)

    def _patience(self, job: Job) -> float:
        p = job.problem
        seconds = FUSED_CHECK_SECONDS if p.epilogue else CHECK_SECONDS
        return self.timeout or super()._patience(job) + seconds * p.batch * p.m * p.n
