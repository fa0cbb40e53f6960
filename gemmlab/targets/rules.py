"""A target's validity rules, in the form that a search space takes."""

from collections.abc import Sequence
from dataclasses import dataclass

from gemmlab.gemm.problem import Problem
from gemmlab.search.space import Candidate
from gemmlab.targets.base import Target


@dataclass(frozen=True)
class TargetRules:
    """A space's `rules` on a target: those that a candidate breaks, or none if it suits one of the problems."""

    target: Target
    problems: Sequence[Problem]

    def __call__(self, candidate: Candidate) -> dict[str, str]:
        broken: dict[str, str] = {}
        for problem in self.problems:
            if not (here := self.target.rejections(problem, candidate)):
                return {}
            broken = here | broken
        self.target.require_within_reach(self.problems)
        return broken
