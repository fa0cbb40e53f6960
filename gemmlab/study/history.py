"""The record of a study: its candidates, measurements and generations, and the state of its search."""

import json
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gemmlab.errors import InputError
from gemmlab.gemm.table import scaling_of
from gemmlab.search.backend import Outcome, Proposal
from gemmlab.search.genes import Candidate, as_json, key, load_json, plain
from gemmlab.study.spec import StudySpec


class Entry(NamedTuple):
    """A named candidate. With `source` it is a custom kernel: the user's edit of that candidate's listing."""

    solution: str
    candidate: Candidate
    source: str | None = None


class Row(NamedTuple):
    """One measurement. `entry` is a position in the history's entries, and `task` in the spec's tasks."""

    entry: int
    task: int
    generation: int | None
    round: int  # 0 in the search, then 1, 2, … for each round of confirmation on the task
    status: str
    gflops: float | None
    us: float | None
    spread: float | None
    costs: Mapping[str, float]
    note: str
    estimate_us: float | None = None  # this and the next two are as in `Measurement`
    stalled: float | None = None
    disturbed: bool = False
    impossible: bool = False  # faster than the device can be. It is judged on reading, and not stored.

    @property
    def rank_us(self) -> float:
        """The time by which rows are ranked."""
        return math.inf if self.impossible or self.us is None else self.estimate_us or self.us

    @property
    def score(self) -> float | None:
        """What a backend is told: the rate that follows from `rank_us`, NaN for a failure, or None for no verdict."""
        if self.status == "skipped" or self.impossible:
            return None
        if self.status != "ok":
            return math.nan
        if not self.us:
            return self.gflops
        # A problem with K = 0 has no arithmetic, and is ranked by time alone.
        return self.gflops * (self.us / self.rank_us) if self.gflops else 1 / self.rank_us

    @property
    def scaling(self) -> float:
        return scaling_of(self.note)

    @property
    def doubtful(self) -> bool:
        """Whether `us` is impossible, or is not what the clock gave."""
        return self.impossible or self.scaling != 1


@dataclass
class History:
    """It only grows, so another thread may read it during a run. A generation is its proposals, as JSON text."""

    entries: list[Entry] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    generations: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._by_key: dict[Hashable, int] = {}
        self._by_name: dict[str, int] = {}
        self._first: dict[int, dict[int, Row]] = {}
        self._leaders: dict[int, Row] = {}
        self._entries_indexed = self._rows_indexed = 0

    def mark_impossible(self, ceilings: Sequence[float]) -> None:
        """Mark the rows that are faster than their task's ceiling, in GFLOPS. It is for a history just read."""
        for index, row in enumerate(self.rows):
            if row.gflops is not None and row.gflops > ceilings[row.task]:
                self.rows[index] = row._replace(impossible=True)

    @property
    def measured(self) -> int:
        """Distinct candidates so far: what a budget counts."""
        self._index_rows()
        return len(self._first)

    def find(self, candidate: Candidate) -> int | None:
        self._index_entries()
        return self._by_key.get(key(candidate))

    def named(self, solution: str) -> int | None:
        self._index_entries()
        return self._by_name.get(solution)

    def enter(self, candidate: Candidate, name: str, source: str | None = None) -> int:
        """Add an entry. Where a target gives two candidates one name, the later gets a number."""
        unique, repeat = name, 1
        while self.named(unique) is not None:
            repeat += 1
            unique = f"{name}#{repeat}"
        self.entries.append(Entry(unique, plain(candidate, "candidate"), source))
        return len(self.entries) - 1

    def scored(self, entry: int | None) -> Mapping[int, Row]:
        """An entry's rows from the search, by task."""
        self._index_rows()
        return {} if entry is None else self._first.get(entry, {})

    def lacking(self, entry: int | None, tasks: Sequence[int]) -> list[int]:
        """Those of the tasks on which an entry has no row yet."""
        scored = self.scored(entry)
        return [task for task in tasks if task not in scored]

    def leader(self, task: int) -> Row | None:
        """The search's best row so far."""
        self._index_rows()
        return self._leaders.get(task)

    def propose(self, proposals: Iterable[Proposal]) -> None:
        self.generations.append(_generation_text(proposals))

    def amend(self, proposals: Iterable[Proposal]) -> None:
        """Replace the last generation, which is unfinished."""
        self.generations[-1] = _generation_text(proposals)

    def proposals(self, generation: int) -> list[Proposal]:
        return [
            Proposal(**fields | {name: tuple(fields[name]) for name in ("parents", "mutated") if name in fields})
            for fields in load_json(self.generations[generation])
        ]

    def outcomes(self, generation: int, tasks: Sequence[int]) -> list[Outcome]:
        """What a backend is told about the candidates of a generation that have a row on each task."""
        outcomes = []
        for proposal in self.proposals(generation):
            scored = self.scored(self.find(proposal.candidate))
            if all(task in scored for task in tasks):
                rows = [scored[task] for task in tasks]
                scores = tuple(row.score for row in rows)
                outcomes.append(Outcome(proposal.candidate, scores, tuple(row.costs for row in rows)))
        return outcomes

    # The indexes catch up on demand, so opening a file builds none, and Ctrl-C cannot leave one behind its list.
    def _index_entries(self) -> None:
        for index in range(self._entries_indexed, len(self.entries)):
            entry = self.entries[index]
            self._by_name[entry.solution] = index
            if entry.source is None:
                self._by_key[key(entry.candidate)] = index
            self._entries_indexed = index + 1

    def _index_rows(self) -> None:
        for index in range(self._rows_indexed, len(self.rows)):
            row = self.rows[index]
            if not row.round:
                self._first.setdefault(row.entry, {})[row.task] = row
                leader = self._leaders.get(row.task)
                if not row.doubtful and row.rank_us < (leader.rank_us if leader else math.inf):
                    self._leaders[row.task] = row
            self._rows_indexed = index + 1


@dataclass(frozen=True)
class SearchState:
    """How far the present search has come."""

    first: int = 0  # the generation with which it began
    told: int = 0  # the backend has heard the scores of the generations before this one
    injected: Sequence[Candidate] = ()  # by the user, for the next generation
    carried: Sequence[Candidate] = ()  # the leaders on earlier problems, likewise
    backend: Mapping[str, Any] | None = field(default_factory=dict)  # its own state; None if it takes over another's
    log: Sequence[str] = ()
    statistics: Sequence[Mapping[str, float]] = ()
    champions: Sequence[int] = ()  # the entries that the backend wanted confirmed
    stopped: str | None = None  # why the last run ended


class Record(NamedTuple):
    """All that a study's file holds."""

    spec: StudySpec
    state: SearchState
    history: History

    @property
    def pending(self) -> bool:
        """Whether the last generation still waits for some of its scores."""
        return self.state.told < len(self.history.generations)

    def active_rows(self) -> list[Row]:
        """Those of the problems that are searched now."""
        active = set(self.spec.active)
        return [row for row in self.history.rows[:] if row.task in active]


def _generation_text(proposals: Iterable[Proposal]) -> str:
    """Of two proposals of one candidate the first is kept. A proposal's empty fields are left out."""
    distinct: dict[Hashable, dict[str, Any]] = {}
    for proposal in proposals:
        fields = {name: value for name, value in vars(proposal).items() if value or name == "candidate"}
        distinct.setdefault(key(proposal.candidate), fields)
    try:
        listed = as_json(list(distinct.values()))
        return json.dumps(listed, separators=(",", ":"), allow_nan=False, default=lambda v: plain(v, "proposal"))
    except (TypeError, ValueError) as error:
        raise InputError(f"The backend's proposals cannot be stored: {error}") from error
