"""A target with a kernel writer. Its space, its refusals and its solution names come from the writer's declarations."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from gemmlab.errors import GemmlabError, InputError, MachineError, UnsupportedError
from gemmlab.gemm.dtypes import FP8, FP8_RESULT, input_types, is_fp8
from gemmlab.gemm.epilogue import ACTIVATIONS, Epilogue
from gemmlab.gemm.operands import Matrix
from gemmlab.gemm.problem import Problem
from gemmlab.host import permitted_cores
from gemmlab.kernels.forks import Rule, complete
from gemmlab.search.space import Candidate, SearchSpace
from gemmlab.targets import registry
from gemmlab.targets.base import Job, Measurement, Target
from gemmlab.targets.export import Export, ExportedKernel, kernel_folders
from gemmlab.targets.kernel import Kernel
from gemmlab.targets.rules import TargetRules

MAX_SIZE = 2**31 - 1


class CodegenTarget(Target):
    writes_kernels = True
    rules: Sequence[Rule[Any]]
    dtypes: tuple[str, ...]
    takes_any_n = False  # whether it can write kernels that take n at launch
    packs = False  # whether its kernels can read an A that was packed ahead of time
    largest_iteration = math.inf  # no valid candidate has more multiply-adds in one iteration of one tile

    def __init__(self) -> None:
        self._judged = lru_cache(maxsize=1 << 14)(self._judge)
        self._oversize = lru_cache(maxsize=1 << 10)(self._find_oversize)
        self._for_any_n = lru_cache(maxsize=1 << 8)(self._write_for_any_n)

    @abstractmethod
    def plan(self, problem: Problem, values: Mapping[str, Any]) -> Hashable:
        """All that follows from a value for every fork parameter. Equal plans give the same kernel and launch."""

    @abstractmethod
    def new_kernel(self, problem: Problem, values: Candidate, plan: Any, source: str | None) -> Kernel: ...

    def values(self, problems: Sequence[Problem]) -> Mapping[str, Sequence[Any]]:
        """The lists of the default space that depend on the problems or on the device."""
        return {}

    @property
    def default_dtype(self) -> str:
        return self.dtypes[0]

    def parameters(self) -> dict[str, Any]:
        return {name: fork.default for name, fork in self.forks.items()}

    def space(self, problems: Sequence[Problem]) -> SearchSpace:
        problems = [problems] if isinstance(problems, Problem) else list(problems)
        if not problems:
            raise InputError("A space is made for some problems: pass a list of at least one gl.Problem.")
        for problem in problems:
            self.require_writable(problem)
        self.require_within_reach(problems)
        rules = TargetRules(self, problems)
        lists = {name: fork.values for name, fork in self.forks.items()} | dict(self.values(problems))
        return SearchSpace(lists, rules=rules, meanings={name: fork.meaning for name, fork in self.forks.items()})

    def require(self, problem: Problem) -> None:
        self.require_writable(problem)

    def require_writable(self, problem: Problem) -> None:
        if not isinstance(problem, Problem):
            raise InputError(f"Expected a gl.Problem, got {problem!r}.")
        refusal = f"Target {self.name!r} cannot solve {problem}"
        if objection := self._type_objection(problem) or self._epilogue_objection(problem):
            raise UnsupportedError(f"{refusal}: {objection}.")
        if 0 in (problem.m, problem.n, problem.batch):
            raise UnsupportedError(f"{refusal}: the result is empty.")
        if max(problem.m, problem.n, problem.k, problem.batch) > MAX_SIZE:
            raise UnsupportedError(f"{refusal}: the size is too large, as each is limited to {MAX_SIZE:,}.")
        for matrix in "abd":
            rows, _, leading = problem.stored(matrix)
            if leading < rows:
                raise InputError(f"{refusal}: {matrix.upper()} has {rows} rows in memory, but ld{matrix} is {leading}.")

    def _type_objection(self, problem: Problem) -> str | None:
        fp8 = is_fp8(problem.dtype)
        needed = input_types(problem.dtype) if fp8 else (problem.dtype,)
        if missing := [name for name in needed if name not in self.dtypes]:
            *most, last = map(_spelled, self.dtypes)
            objection = f"it multiplies {', '.join(most)} and {last}, not {_spelled(missing[0])}"
            if fp8 and any(name in FP8 for name in self.dtypes):
                objection += ". The same bits mean half as much in the fnuz types, so convert the arrays"
            return objection
        if fp8 and problem.result_type != FP8_RESULT:
            return f"its results for fp8 are {FP8_RESULT}, not {problem.out_dtype}"
        if not fp8 and problem.result_type != problem.dtype:
            return f"its results have the inputs' type, not {problem.out_dtype}"
        return None

    def _epilogue_objection(self, problem: Problem) -> str | None:
        epilogue = Epilogue.of(problem)
        if epilogue.others:
            return (
                f"it has no epilogue {'+'.join(epilogue.others)!r}. "
                f"It has a bias, scales, and one activation out of {', '.join(ACTIVATIONS)}"
            )
        if epilogue.packed_a and not (self.packs and problem.batch == 1):
            return "only a CPU packs A ahead of time, and only for one product"
        if epilogue.gated and problem.m % 2:
            return "swiglu pairs the first half of the rows with the second, and m is odd"
        if epilogue.gated and problem.beta:
            return "with swiglu the result has half as many rows as the product, so beta must be 0"
        if epilogue.fast_accumulation and not is_fp8(problem.dtype):
            return "fast accumulation is a mode of fp8"
        return None

    def require_within_reach(self, problems: Sequence[Problem]) -> None:
        if problems and all(map(self._oversize, problems)):
            raise UnsupportedError(f"Target {self.name!r} cannot solve {problems[0]}: {self._oversize(problems[0])}")

    def least_reach(self, problem: Problem) -> str | None:
        """If even the tile that reaches least far across the strides cannot address them, the rule's arithmetic."""
        return None

    def _find_oversize(self, problem: Problem) -> str | None:
        if problem.flops // 2 > MAX_SIZE * self.largest_iteration:
            return f"the size is too large, as even the largest tile would take over {MAX_SIZE:,} iterations."
        if arithmetic := self.least_reach(problem):
            strides = {f"ld{matrix}": problem.stored(matrix)[2] for matrix in "abd"}
            name = max(strides, key=strides.__getitem__)
            size = strides[name] * Matrix.of(problem, name[-1]).dtype.bytes
            return (
                f"its stride {name} of {size:,} bytes is too large. Even the "
                f"smallest tile {arithmetic}. Copy the matrix into a compact array, or cut the problem into parts."
            )
        return None

    def _judge(self, problem: Problem, values: tuple[Any, ...]) -> tuple[Any, dict[str, str]]:
        self.require_writable(problem)
        plan = self.plan(problem, dict(zip(self.forks, values, strict=True)))
        return plan, self.broken_rules(plan)

    def judge(self, problem: Problem, candidate: Candidate) -> tuple[Any, dict[str, str]]:
        values = complete(self.forks, candidate)
        if objections := {name: said for name, fork in self.forks.items() if (said := fork.objection(values[name]))}:
            return None, objections
        return self._judged(problem, tuple(values.values()))

    def rejections(self, problem: Problem, candidate: Candidate) -> dict[str, str]:
        return dict(self.judge(problem, candidate)[1])

    def identity(self, problem: Problem, candidate: Candidate) -> Hashable:
        return self.judge(problem, candidate)[0]

    def distinct(self, problem: Problem, candidates: Iterable[Candidate]) -> list[Candidate]:
        """The valid ones, completed with defaults, less those that repeat an earlier one's kernel."""
        found: dict[Hashable, Candidate] = {}
        for candidate in candidates:
            plan, broken = self.judge(problem, candidate)
            if not broken:
                found.setdefault(plan, complete(self.forks, candidate))
        return list(found.values())

    def solution(self, candidate: Candidate) -> str:
        """In Tensile's manner: abbreviations and values. Parameters at their defaults or idle are left out."""
        values = complete(self.forks, candidate)
        named = [f"{fork.abbreviation}{values[name]}" for name, fork in self.forks.items() if fork.shapes(values)]
        return "_".join([self.name, *named])

    def kernel(
        self, problem: Problem, candidate: Candidate, *, source: str | None = None, any_n: bool = False
    ) -> Kernel:
        """The kernel for a candidate, whose missing parameters take their defaults. `source` replaces its listing.

        With `any_n` it has the tiles that suit this problem, and takes n at launch: `kernel.at(n)` serves another.
        """
        plan = self.valid_plan(problem, candidate)
        if any_n and not self.serves_any_n(problem):
            raise UnsupportedError(
                f"Target {self.name!r} cannot take n at launch for {problem}. That needs a CPU or an NVIDIA target, "
                "no batch, and B stored N."
            )
        kernel = self.new_kernel(
            problem, complete(self.forks, candidate), plan.at(problem.n) if any_n else plan, source
        )
        kernel.target = self
        return kernel

    def serves_any_n(self, problem: Problem) -> bool:
        return self.takes_any_n and problem.batch == 1 and problem.trans[1] == "N"

    def broken_rules(self, plan: Any) -> dict[str, str]:
        return {rule.name: sentence for rule in self.rules if (sentence := rule.check(plan))}

    def predicted_us(self, plan: Any, candidate: Candidate) -> float:
        """The time of a launch by the family's model. It is rough, and serves to choose among kernels."""
        return max(plan.problem.flops, 1) / (self.estimate(plan.problem, candidate) or 1) / 1e3

    def valid_plan(self, problem: Problem, candidate: Candidate) -> Any:
        self.require_writable(problem)
        plan, broken = self.judge(problem, candidate)
        if broken:
            reasons = {rule.name: f" {rule.reason}" for rule in self.rules}
            lines = [f"  {name}: {sentence}.{reasons.get(name, '')}" for name, sentence in broken.items()]
            raise InputError("\n".join([f"This candidate is not valid for {problem}:", *lines]))
        return plan

    def build(self, jobs: Sequence[Job]) -> list[Measurement]:
        def build(job: Job) -> Measurement:
            try:
                return Measurement("untimed", costs=self.built(job).resources)
            except MachineError:
                raise
            except GemmlabError as error:
                return Measurement("failed", note=str(error))

        with ThreadPoolExecutor(permitted_cores()) as assemblers:
            return list(assemblers.map(build, jobs))

    def built(self, job: Job) -> Kernel:
        """A job's kernel, assembled. Assemblers are other processes, so threads can call this side by side."""
        if job.planned_n:
            planned = replace(job.problem, n=job.planned_n)
            kernel = self._for_any_n(planned, tuple(job.candidate.items()), job.source).at(job.problem.n)
        else:
            kernel = self.kernel(job.problem, job.candidate, source=job.source)
        _ = kernel.binary
        return kernel

    def _write_for_any_n(self, problem: Problem, values: tuple[tuple[str, Any], ...], source: str | None) -> Kernel:
        """A library will want the same kernel, so it goes through the cache on disk."""
        kernel = self.kernel(problem, dict(values), source=source, any_n=True)
        kernel.cached = source is None
        return kernel

    def export(self, exported: Sequence[ExportedKernel], prefix: str | None) -> Export:
        return kernel_folders(exported, prefix)

    def __reduce__(self) -> Any:
        """A copy is made from the target spec, so it shares no caches, locks or measuring process."""
        if recipe := self.recipe():
            return partial(registry.target, **recipe), ()
        return super().__reduce__()

    def __repr__(self) -> str:
        return f"<Target {self.device}>"


def _spelled(dtype: str) -> str:
    return f"{dtype} ({FP8[dtype]})" if dtype in FP8 else dtype
