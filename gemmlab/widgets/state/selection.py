"""The selection that linked views share: the chosen problem, candidate and baseline."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gemmlab.errors import InputError, unknown
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import LISTING_FILE
from gemmlab.search.space import Candidate
from gemmlab.study import Study
from gemmlab.widgets.state.data import DataSource, Level, ReferenceLines
from gemmlab.widgets.state.tasks import Listeners


class Choice(NamedTuple):
    solution: str | None  # None for a candidate that has not been measured
    candidate: Candidate
    source: str | None = None  # a user's edit of its listing


class Selection:
    """A problem, a candidate and a baseline from `data`. Until a candidate is chosen, it follows the winner."""

    def __init__(self, data: DataSource) -> None:
        self.data, self.listeners = data, Listeners()
        self.number = 0  # the problem's
        self.baseline: Choice | None = None
        self.out_of_sight = set[str]()  # the panes that a view which is made now need not draw at first
        self._chosen: Choice | None = None
        with data.lock:
            self._index, self._loads = data.index, data.loads
            self.choice = self._leader()
            data.listeners.add(self._follow_data)

    @classmethod
    def of(cls, source: Any, *, vendor: Level = None, peak: Level = None) -> "Selection":
        """Another view's selection as it is, or a new one of a study, a results table or the path of either."""
        return source if isinstance(source, cls) else cls(DataSource(source, ReferenceLines(vendor, peak)))

    def select(self, solution: str | Candidate | None = None, *, problem: Problem | str | int | None = None) -> None:
        """Choose a solution by name or any candidate, a problem, or both. A problem alone brings its winner."""
        with self.data.lock:
            number = self.number if problem is None else self._index.number(problem)
            self._chosen = None if solution is None else self._choice(solution)
            self.number = number
            self.choice = self._chosen or self._leader()
        self.listeners.call()

    def select_edit(self, candidate: Candidate, source: str | None) -> None:
        """Choose a user's edit of a candidate's listing, which the study may or may not have."""
        with self.data.lock:
            self.choice = self._chosen = self._choice(candidate) if source is None else self._edit(candidate, source)
        self.listeners.call()

    def hold(self) -> None:
        """Stay on the present choice, also if another comes to win."""
        self._chosen = self.choice
        self.listeners.call()

    def vary(self, name: str, value: Any) -> None:
        """Select the candidate that differs from the selected one in this value."""
        known = {**self.data.require_study().space.genes.values, **self.candidate}
        if name not in known:
            raise InputError(unknown("parameter", name, known))
        self.select(self.candidate | {name: value})

    def pin(self, solution: str | Candidate | None = None) -> None:
        """Make a solution the baseline: by default, the selected one."""
        self.baseline = self.choice if solution is None else self._choice(solution)
        self.listeners.call()

    def unpin(self) -> None:
        self.baseline = None
        self.listeners.call()

    @property
    def problem(self) -> Problem | None:
        return self._index.problems[self.number]

    @property
    def label(self) -> str:
        return self._index.labels[self.number]

    @property
    def solution(self) -> str | None:
        return self.choice.solution

    @property
    def candidate(self) -> Candidate:
        return dict(self.choice.candidate)

    @property
    def following(self) -> bool:
        """Whether no candidate was chosen, so that the selection is whichever wins."""
        return self._chosen is None

    @property
    def entry(self) -> int | None:
        """The solution's entry in the index, if it has a valid timing on the problem."""
        return self._index.entry(self.number, self.solution)

    @property
    def baseline_entry(self) -> int | None:
        return self._index.entry(self.number, self.baseline.solution) if self.baseline else None

    @property
    def earlier(self) -> list[Study]:
        """The `lab.study` from before each Reset."""
        return self.data.earlier

    def _follow_data(self) -> None:
        """Stay on the problem, which in newer data may have moved or have another label."""
        index = self.data.index
        if index is not self._index:
            places = [n for n, problem in enumerate(index.problems) if problem == self.problem]
            labelled = [n for n in places if index.labels[n] == self.label]
            self._index, self.number = index, (labelled or places or [0])[0]
            if self._loads != self.data.loads:
                self._chosen, self._loads = None, self.data.loads
            elif self._chosen and self._chosen.solution is None and self._chosen.source is None:
                self._chosen = self._choice(self._chosen.candidate)
            self.choice = self._chosen or self._leader()
        self.listeners.call()

    def _choice(self, solution: str | Candidate) -> Choice:
        study = self.data.study
        if isinstance(solution, Mapping):
            return Choice(study.solution(solution) if study else None, dict(solution))
        if study:
            return Choice(solution, study.candidate(solution), study.source(solution))
        if len(entries := (self._index.names == solution).nonzero()[0]):
            return Choice(solution, self._index.candidate(entries[0]))
        table = self._index.table
        if LISTING_FILE not in table or not (table["solution"] == solution).any():
            raise InputError(f"The table has no valid timing of a solution {solution!r}.")
        return Choice(solution, {})  # its assembly can still be read

    def _edit(self, candidate: Candidate, source: str) -> Choice:
        study, rows = self.data.study, self._index.rows(self.number)
        measured = rows.loc[rows["status"] != "skipped", "solution"].unique() if study else ()
        kept = (name for name in measured if study and study.source(name) == source and name not in study.withheld)
        return Choice(next(kept, None), candidate, source)

    def _leader(self) -> Choice:
        if len(entries := self._index.entries(self.number)):
            return self._choice(self.data.winner(self.number) or self._index.names[entries[0]])
        if not self.data.study:
            return Choice(None, {})
        space, target = self.data.study.space, self.data.target
        starts = target.starts(self.problem) if target and self.problem else []
        return Choice(None, ([start for start in starts if start in space] or space.sample(1))[0])
