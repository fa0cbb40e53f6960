"""A library's data: each problem's winner, where and how fast it ran, and how its rivals did there."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gemmlab.caching import cached_property
from gemmlab.errors import GemmlabError, InputError
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import OPTIONAL_PROBLEM_COLUMNS, PROBLEM_COLUMNS
from gemmlab.search.genes import Candidate, key
from gemmlab.targets.base import Target

if TYPE_CHECKING:
    import pandas as pd

Key = Hashable  # equal for candidates that are equal once their defaults are filled in


class LibraryWarning(UserWarning):
    """A library is right, but its speeds may not hold."""


@dataclass(frozen=True)
class Edit:
    """A user's own listing. It is code, so one from a file is carried along but withheld unless it is trusted."""

    source: str
    made_from: str | None = None  # the digest of the generated listing, which fixes the launch that the edit expects
    withheld: bool = False


@dataclass(frozen=True)
class LibraryEntry:
    """One tuned problem. All its times are from one device and on one basis, so they can be compared."""

    winner: Candidate
    device: str | None = None
    basis: str | None = None
    gflops: float | None = None
    us: float | None = None
    times: Mapping[Key, float] = field(default_factory=dict)  # µs of generated kernels, the winner's among them
    calls: float | None = None
    edit: Edit | None = None

    @property
    def origin(self) -> tuple[str | None, str | None]:
        return self.device, self.basis

    def gflops_at(self, us: float | None) -> float | None:
        return None if us is None or self.us is None or self.gflops is None else self.gflops * (self.us / us)


@dataclass(frozen=True)
class LibraryData:
    """All that a library's file holds. It is never changed in place."""

    entries: Mapping[Problem, LibraryEntry]
    defaults: Mapping[str, Any]  # of the fork parameters
    recipe: Mapping[str, Any] | None = None  # of the target that they were tuned on
    spec: Mapping[str, Any] | None = None  # of its device
    rivals: Mapping[Key, Candidate] = field(default_factory=dict)  # every candidate that has a time
    faults: frozenset[tuple[Problem, Key]] = frozenset()  # where one was wrong, crashed or hung

    def key(self, candidate: Candidate) -> Key:
        return key({**self.defaults, **candidate})

    def winners(self) -> dict[Key, Candidate]:
        return {self.key(entry.winner): entry.winner for entry in self.entries.values()}

    def candidates(self) -> dict[Key, Candidate]:
        """The winners, then their rivals."""
        winners = self.winners()
        return winners | {each: rival for each, rival in self.rivals.items() if each not in winners}

    def us(self, entry: LibraryEntry) -> float | None:
        """The time of the kernel that is in use: a withheld edit's own time says nothing about it."""
        return entry.times.get(self.key(entry.winner)) if entry.edit and entry.edit.withheld else entry.us

    def suits(self, target: Target, problem: Problem, candidate: Candidate) -> bool:
        return self.objection(target, problem, candidate) is None

    def objection(self, target: Target, problem: Problem, candidate: Candidate) -> str | None:
        """Why a candidate may not be used. One from another instruction set may name parameters that this lacks."""
        if self.failed(problem, candidate):
            return "it failed there"
        try:
            return next(iter(target.rejections(problem, candidate).values()), None)
        except GemmlabError as error:
            if isinstance(error, InputError) and defaults_of(target) == self.defaults:
                raise  # a misspelt parameter must not pass for a candidate that is merely not valid here
            return str(error).partition(". ")[0].rstrip(".")

    def failed(self, problem: Problem, candidate: Candidate) -> bool:
        return bool(self.faults) and (layout(problem), self.key(candidate)) in self._faulty_kernels

    @cached_property
    def _faulty_kernels(self) -> set[tuple[Hashable, Key]]:
        return {(layout(problem), each) for problem, each in self.faults}

    def elsewhere(self, target: Target) -> list[str]:
        """The devices other than the target's on which winners were found."""
        devices = dict.fromkeys(entry.device for entry in self.entries.values() if entry.device)
        return [device for device in devices if device != target.device]


def layout(problem: Problem) -> Hashable:
    """Equal for problems that one kernel serves: a log spells out beta and the strides, and a product does not."""
    return problem.batch, problem.dtype, problem.trans, *map(problem.stored, "abd"), Epilogue.of(problem)


def defaults_of(target: Target) -> Mapping[str, Any]:
    """Only a kernel writer fills in the parameters that a candidate leaves out."""
    return (target.parameters() or {}) if target.writes_kernels else {}


def name_of(target: Target, candidate: Candidate) -> str:
    try:
        return target.solution(candidate)
    except GemmlabError:
        return Target.solution(target, candidate)


def frame(rows: Mapping[Problem, Mapping[str, Any]], columns: Mapping[str, Any]) -> "pd.DataFrame":
    """Each problem's fields, as in the results table, and then its row. `columns` gives the types of the first few."""
    import pandas as pd

    table = pd.DataFrame([problem.to_dict() | dict(row) for problem, row in rows.items()])
    optional = [name for name in OPTIONAL_PROBLEM_COLUMNS if name in table]
    order = dict.fromkeys([*PROBLEM_COLUMNS, *optional, *columns, *table])
    types = {name: "Int64" for name in optional if name.startswith("ld")} | {n: t for n, t in columns.items() if t}
    return table.reindex(columns=list(order)).astype(types)
