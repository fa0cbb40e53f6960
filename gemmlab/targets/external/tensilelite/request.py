"""The config of one run: a single block with exactly the candidates and sizes that are wanted."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from gemmlab.errors import UnsupportedError
from gemmlab.formats.safe_yaml import dump_yaml
from gemmlab.formats.tensile import blocks
from gemmlab.formats.tensile.config import Search
from gemmlab.formats.tensile.releases import Release
from gemmlab.formats.tensile.space import COMMON, FORK, write_space
from gemmlab.gemm.problem import Problem
from gemmlab.search.genes import Candidate, freeze
from gemmlab.search.space import SearchSpace

# Without these the log or the results would not say what became of each solution.
REQUIRED = {
    "PrintSolutionRejectionReason": True,
    "PrintLevel": 1,
    "ClientLogLevel": 3,
    "PrintWinnersOnly": False,
    "PerformanceMetric": "DeviceEfficiency",
    "CSVMergeSameProblemID": False,
    "ExitOnFails": 1,
}
# Tensile runs these, pastes them into a shell script, or writes where they point.
_ACTS_ON_THE_MACHINE = re.compile(r"(?<!Activation)Args$|(Path|Compiler|Client|Flags|Directory|File)$")
_HEADING = "# One run of a gemmlab search. Each alternative of the group is a whole candidate.\n"


def unsafe_settings(settings: Mapping[str, Any]) -> list[str]:
    """Those of a config's GlobalParameters with which it, or a study file that holds it, could run a command."""
    texts = {name: value for name, value in settings.items() if isinstance(value, str) and value}
    return [
        name
        for name, text in texts.items()
        if _ACTS_ON_THE_MACHINE.search(str(name)) or not re.fullmatch(r"[\w.+-]+", text)
    ]


class Requests:
    """A problem of the block's type is run as the block says. Any other is written from its own fields."""

    def __init__(self, search: Search | None, release: Release, settings: Mapping[str, Any]) -> None:
        self.search, self.release, self.settings = search, release, settings

    def require(self, problem: Problem) -> None:
        if not problem.flops:
            raise UnsupportedError(f"{problem} has no work to time.")
        if not self._block_of(problem) and (missing := blocks.obstacle(problem, self.release)):
            raise UnsupportedError(
                f"Cannot write {missing!r} of {problem} for {self.release.title}. "
                "Open a config that has this problem type, with gl.Study.from_config."
            )

    def kind(self, problem: Problem) -> Hashable:
        """Equal for problems that one block can hold."""
        return _type_of(problem), problem.beta, self._block_of(problem) is None

    def size(self, problem: Problem) -> tuple[int, ...]:
        """As the client prints it."""
        if self._is_batched(problem):
            return problem.m, problem.n, problem.batch, problem.k
        return problem.m, problem.n, problem.k

    def group(self, problem: Problem) -> list[Problem]:
        """A grouped GEMM's sizes are one problem to Tensile. Empty for any other."""
        search = self._block_of(problem)
        if search is None or "grouped" not in search.kind.features:
            return []
        return search.problems if problem in search.problems else [problem]

    def repeats(self, problem: Problem) -> int:
        """How often the client times one solution on one size, at most."""
        lists = [values for entry in self._arguments(problem) for values in entry.values() if isinstance(values, list)]
        passes = self._settings(problem).get("NumBenchmarks")
        return math.prod(len(values) or 1 for values in lists) * (passes if isinstance(passes, int) else 1)

    def config(self, problems: Sequence[Problem], candidates: Sequence[Candidate]) -> str:
        first = problems[0]
        search = self._block_of(first)
        kind = search.problem_type if search else blocks.problem_type(first, self.release)
        sizes = blocks.problem_sizes(self.group(first) or problems, batched=self._is_batched(first))
        block = {FORK: self._forks(candidates), "BenchmarkFinalParameters": [sizes, *self._arguments(first)]}
        return _HEADING + dump_yaml({"GlobalParameters": self._settings(first), "BenchmarkProblems": [[kind, block]]})

    def _block_of(self, problem: Problem) -> Search | None:
        if self.search is None or not self.search.kind.is_gemm:
            return None
        kind = self.search.kind
        alike = _type_of(problem) == _type_of(kind.problem([1] * len(kind.roles)))
        return self.search if alike and (problem.batch == 1 or "b" in kind.roles) else None

    def _is_batched(self, problem: Problem) -> bool:
        search = self._block_of(problem)
        return search is None or "b" in search.kind.roles

    def _arguments(self, problem: Problem) -> list[dict[str, Any]]:
        if search := self._block_of(problem):
            return [entry for entry in search.final_parameters if "ProblemSizes" not in entry]
        return blocks.epilogue_arguments(problem, self.release)

    def _settings(self, problem: Problem) -> dict[str, Any]:
        if self.search is None:
            own: dict[str, Any] = blocks.TIMING | {"DataInitTypeBeta": 0}
        else:
            unsafe = unsafe_settings(self.search.global_parameters)
            own = {name: value for name, value in self.search.global_parameters.items() if name not in unsafe}
        if problem.beta is not None:
            own["DataInitTypeBeta"] = 1 if problem.beta == 1 else 2 if problem.beta else 0  # each code is that number
        return {"KeepBuildTmp": True} | own | dict(self.settings) | REQUIRED  # otherwise the .s files are deleted

    def _forks(self, candidates: Sequence[Candidate]) -> Any:
        """What all share is a list of one value, and the rest is one group. Anything more would multiply."""
        varied = varying(candidates)
        constants = {name: [value] for name, value in candidates[0].items() if name not in varied}
        group = [{name: value for name, value in each.items() if name in varied} for each in candidates]
        space = SearchSpace(constants, groups=[group] if varied else [])
        spelling = {name: self.search.block.get(name) for name in (COMMON, FORK)} if self.search else {}
        written = write_space(spelling, space)
        sections = [written.get(name) or [] for name in (COMMON, FORK)]
        entries = [entry for each in sections for entry in (each if isinstance(each, list) else [each]) if entry]
        return [{name: values} for entry in entries for name, values in entry.items() if name != "ProblemSizes"]


def _type_of(problem: Problem) -> Hashable:
    return problem.dtype, problem.out_dtype, problem.trans, problem.epilogue


def varying(candidates: Sequence[Candidate]) -> set[str]:
    """The parameters in which the candidates differ, or that only some of them have."""
    names = {name for candidate in candidates for name in candidate}
    return {name for name in names if len({freeze(each.get(name, ...)) for each in candidates}) > 1}
