"""AMD GPUs by architecture. Scores come from the model, and a study's finalists are proved on the emulator."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from gemmlab.errors import GemmlabError, InputError, MachineError, unknown
from gemmlab.formats.tensile.names import fork_parameters
from gemmlab.formats.tensile.releases import EITHER, release_named
from gemmlab.gemm.device import recognise
from gemmlab.gemm.dtypes import is_fp8
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.cdna.arch import shallowest, types
from gemmlab.kernels.cdna.plan import FORKS, RULES, WIDEST, CdnaPlan
from gemmlab.kernels.forks import complete
from gemmlab.search.space import Candidate
from gemmlab.targets.base import Job, Measurement
from gemmlab.targets.cdna import harness, heuristics, model, names
from gemmlab.targets.cdna.export import with_tensile_config
from gemmlab.targets.cdna.kernel import CdnaKernel
from gemmlab.targets.cdna.model import PARTS, Part
from gemmlab.targets.cdna.profiler import CdnaProfiler
from gemmlab.targets.codegen import CodegenTarget
from gemmlab.targets.export import Export, ExportedKernel

STARTS = 24
STARTS_PER_TILE = 2


def create(name: str, *, part: str | None = None, ordinal: int = 0, timeout: float | None = None) -> "CdnaTarget":
    if ordinal or timeout is not None:
        raise InputError(f"Target {name!r} is modelled, so it takes no ordinal= or timeout=. Use 'hip' for a GPU.")
    own = {known: each for known, each in PARTS.items() if each.arch == name and known != name}
    if part is not None and (not isinstance(part, str) or part.upper() not in own):
        raise InputError(unknown(f"{name} part", part, own))
    return CdnaTarget(PARTS[name] if part is None else own[part.upper()])


def options_for(name: str, device: str, threads: int | None) -> dict[str, Any]:
    part = recognise(device)
    return {"part": part.name if part and part.architecture == name else None}


class CdnaTarget(CodegenTarget):
    basis = "modelled"
    noisy = True  # the model is not, but a finalist may yet fail on the emulator
    forks, rules = FORKS, RULES
    _release = EITHER  # of the TensileLite that an export's config is for

    def __init__(self, part: Part) -> None:
        super().__init__()
        self.name, self.part, self.dtypes = part.arch, part, types(part.arch)
        # Registers hold a tile of at most 2¹⁷ sums, or 362², and LDS must hold two operands of 2 bytes or of 1.
        self.largest_iteration = 363 * part.lds_bytes / (2 if any(map(is_fp8, self.dtypes)) else 4)
        self._ranked, self._fault = lru_cache(256)(self._rank), lru_cache(1024)(self._emulate)

    @property
    def device(self) -> str:
        return f"{self.part.name}, {self.name}"

    def recipe(self) -> dict[str, Any]:
        return {"name": self.name, "part": self.part.name}

    def describe(self) -> dict[str, Any]:
        return self.part.device.to_dict()

    def plan(self, problem: Problem, values: Mapping[str, Any]) -> CdnaPlan:
        return CdnaPlan.of(self.name, self.part.units, problem, values)

    def parameters(self) -> dict[str, Any]:
        return _with_lists(super().parameters())

    def judge(self, problem: Problem, candidate: Candidate) -> tuple[Any, dict[str, str]]:
        return super().judge(problem, _with_tuples(candidate))

    def new_kernel(self, problem: Problem, values: Candidate, plan: CdnaPlan, source: str | None) -> CdnaKernel:
        return CdnaKernel(problem, _with_tuples(values), plan, source)

    def solution(self, candidate: Candidate) -> str:
        values = complete(self.forks, _with_tuples(candidate))
        malformed = self.forks["MatrixInstruction"].objection(values["MatrixInstruction"])
        return super().solution(values) if malformed else names.encode(values)

    def least_reach(self, problem: Problem) -> str | None:
        depth, blocks = shallowest(self.name, problem.dtype), 2 if Epilogue.of(problem).gated else 1
        smallest = {"MatrixInstruction": [16, 16, depth, 1, 1, blocks, 1, 1, 1], "DepthU": depth}
        return self.rejections(problem, smallest).get("span")

    def candidate(self, solution: str) -> Candidate:
        """The candidate behind a solution's name."""
        return _with_lists(names.decode(solution, self.name))

    def export(self, exported: Sequence[ExportedKernel], prefix: str | None) -> Export:
        return with_tensile_config(exported, prefix, self.name, self._release)

    def for_tensile(self, release: str) -> "CdnaTarget":
        target = CdnaTarget(self.part)
        target._release = release_named(release)
        return target

    # Scores

    def estimate(self, problem: Problem, candidate: Candidate | str) -> float:
        """Modelled GFLOPS of a candidate, a solution's name, or a decoded name with its MacroTile0 and MacroTile1."""
        return problem.flops / self.terms(problem, candidate)["total_us"] / 1e3

    def terms(self, problem: Problem, candidate: Candidate | str) -> dict[str, float]:
        """What the estimate is made of."""
        values = _with_tuples(self._named(candidate) if isinstance(candidate, str) else candidate)
        if "MacroTile0" in values or "MacroTile1" in values:  # no kernel of ours: only the model has a say
            if isinstance(shape := values.get("MatrixInstruction"), tuple):
                values["MatrixInstruction"] = names.with_depth(shape, self.name, problem.dtype)
            return model.terms(self.part, problem, values)
        kernel = self.kernel(problem, values)
        return model.terms(
            self.part, problem, _resolved(kernel.plan, kernel.candidate), occupancy=kernel.plan.occupancy
        )

    def profiler(self, problem: Problem) -> CdnaProfiler:
        return CdnaProfiler(self, problem, self)

    def _named(self, solution: str) -> Candidate:
        """The whole candidate if the name is one of ours, and otherwise what it says."""
        if not (values := fork_parameters(solution)):
            raise InputError(f"{solution!r} is not a solution's name, such as Cijk_MT128x128x32_MI16x16x16x1.")
        with suppress(InputError):
            if solution.endswith(self.solution(ours := self.candidate(solution)).removeprefix("Cijk")):
                return ours
        return values

    def measure(self, jobs: Sequence[Job]) -> Iterator[Measurement]:
        for job in jobs:
            try:
                yield self._score(job) if job.source is None else self._check_edit(job)
            except MachineError:
                raise
            except GemmlabError as error:
                yield Measurement("failed", note=str(error))

    def _score(self, job: Job) -> Measurement:
        plan = self.valid_plan(job.problem, job.candidate)
        if plan.schedule.forever:
            return Measurement("untimed", costs=plan.costs, note="It loops forever.")
        us = self.terms(job.problem, job.candidate)["total_us"]
        return Measurement("ok", job.problem.flops / us / 1e3, us, costs=plan.costs)

    def _check_edit(self, job: Job) -> Measurement:
        """The model knows parameters and not text, so an edited listing gets a verdict and no score."""
        kernel: Any = self.built(job)
        kernel.require_runnable()
        if fault := harness.fault(kernel, alpha=1.5, beta=-0.5):
            return Measurement("wrong", note=fault)
        return Measurement(
            "untimed", costs=kernel.resources, note="Right on the emulator. The model cannot score an edit."
        )

    def confirm(self, jobs: Sequence[Job]) -> list[Measurement]:
        """The same scores, for those that assemble and match float64 on the emulator at a reduced size."""
        results = list(self.measure(jobs))
        for index, (job, result) in enumerate(zip(jobs, results, strict=True)):
            if result.status == "ok":
                kernel = self.kernel(job.problem, job.candidate)
                small, values = harness.reduced(kernel.plan, kernel.candidate)
                results[index] = self._fault(small, tuple(values.items())) or replace(
                    result, note=f"Emulated at {small}."
                )
        return results

    def _emulate(self, problem: Problem, values: tuple[tuple[str, Any], ...]) -> Measurement | None:
        try:
            kernel: Any = self.built(Job(problem, dict(values)))
        except MachineError:
            raise
        except GemmlabError as error:
            return Measurement("failed", note=str(error))
        fault = harness.fault(kernel, alpha=1.5, beta=-0.5)
        return Measurement("wrong", note=f"Emulated at {problem}: {fault}") if fault else None

    # The default space

    def values(self, problems: Sequence[Problem]) -> dict[str, list[Any]]:
        numbers = dict.fromkeys(each for problem in problems for each in heuristics.instructions(self.name, problem))
        lists: dict[str, list[Any]] = {"MatrixInstruction": list(numbers)}
        if any(is_fp8(problem.dtype) for problem in problems):  # the same bytes hold twice as many elements
            further = {"DepthU": 256, "GlobalReadVectorWidthA": WIDEST, "GlobalReadVectorWidthB": WIDEST}
            lists |= {name: [*self.forks[name].values, value] for name, value in further.items()}
        return lists

    def starts(self, problem: Problem) -> list[Candidate]:
        return [_with_lists(start) for start in self._ranked(problem)]

    def _rank(self, problem: Problem) -> list[Candidate]:
        """The model's favourites, with only a few for any one tile. A tile that leaves no room for padding pays."""
        self.require_writable(problem)
        suggested = heuristics.suggest(self.name, self.part.units, problem)
        valid = [start for start in suggested if not self.rejections(problem, start)]
        seen, ranked = Counter[Any](), list[Candidate]()
        for start in sorted(valid, key=lambda start: self.terms(problem, start)["total_us"]):
            tile = start["MatrixInstruction"]
            if len(ranked) < STARTS and seen[tile] < STARTS_PER_TILE:
                seen[tile] += 1
                ranked.append(start)
        return self.distinct(problem, ranked)


def _with_lists(candidate: Candidate) -> Candidate:
    """As spaces and files have them."""
    return {name: list(value) if isinstance(value, tuple) else value for name, value in candidate.items()}


def _with_tuples(candidate: Candidate) -> Candidate:
    """As plans and caches need them."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in candidate.items()}


def _resolved(plan: CdnaPlan, values: Candidate) -> Candidate:
    """The values that the writer used, with nothing left automatic."""
    a, b = plan.a, plan.b
    return values | {
        "MatrixInstruction": plan.matrix_instruction,
        "PrefetchLocalRead": plan.local_prefetch,
        "1LDSBuffer": int(plan.buffers == 1),
        **{f"GlobalReadVectorWidth{side.name}": side.width for side in (a, b)},
        **{f"LdsPad{side.name}": side.pad for side in (a, b)},
    }
