"""All that a study has done. It only grows, so another thread may read it while the study runs."""

import json
import math
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gemmlab.caching import cached_property
from gemmlab.errors import InputError
from gemmlab.problem import Problem
from gemmlab.search.backend import Outcome, Proposal
from gemmlab.search.genes import Candidate, key, plain

_SCALED = re.compile(r"scaled for drift: the machine took (\d+\.\d+) times")


class Task(NamedTuple):
    """One ranking: a problem on one kind of device."""

    problem: Problem
    device: str


class Entry(NamedTuple):
    """A named candidate. With `source` it is a custom kernel: the user's edit of that candidate's listing."""

    solution: str
    candidate: Candidate
    source: str | None = None


class Row(NamedTuple):
    """One measurement. `entry` and `task` are positions in the history's lists."""

    entry: int
    task: int
    generation: int | None
    heat: int  # 0 in the search, then 1, 2, … for each time that the task's finalists were confirmed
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
        """Study format 1 divided some times by this, and said so in the note."""
        found = _SCALED.match(self.note) if self.note else None
        return float(found[1]) if found else 1.0

    @property
    def doubtful(self) -> bool:
        """Whether `us` is impossible, or is not what the clock gave."""
        return self.impossible or self.scaling != 1


@dataclass
class History:
    """`facts` holds JSON values, each replaced and never edited. A generation is its proposals, as JSON text."""

    facts: dict[str, Any]
    entries: list[Entry] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    generations: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._by_key: dict[Hashable, int] = {}
        self._by_name: dict[str, int] = {}
        self._first: dict[int, dict[int, Row]] = {}
        self._leaders: dict[int, Row] = {}
        self._entries_indexed = self._rows_indexed = 0

    @cached_property
    def all_problems(self) -> list[Problem]:
        """Every problem that the study has had, in the order in which it got them."""
        return [Problem(**fields) for fields in self.facts["problems"]]

    @property
    def problems(self) -> list[Problem]:
        """Those that are searched now."""
        return [self.all_problems[index] for index in self.facts["searched"][-1]]

    @cached_property
    def tasks(self) -> list[Task]:
        """Of all the problems, so that a row keeps its task when its problem is removed."""
        return [Task(problem, device) for problem in self.all_problems for device in self.facts["devices"]]

    @property
    def active(self) -> list[int]:
        """The tasks of the problems that are searched now."""
        devices = len(self.facts["devices"])
        return [index * devices + device for index in self.facts["searched"][-1] for device in range(devices)]

    def active_rows(self) -> list[Row]:
        active = set(self.active)
        return [row for row in self.rows[:] if row.task in active]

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

    @property
    def pending(self) -> bool:
        """Whether the last generation still waits for some of its scores."""
        return bool(self.facts["told"] < len(self.generations))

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

    def lacking(self, entry: int | None) -> list[int]:
        """The active tasks on which an entry has no row yet."""
        scored = self.scored(entry)
        return [task for task in self.active if task not in scored]

    def complete(self, candidate: Candidate) -> bool:
        return not self.lacking(self.find(candidate))

    def leader(self, task: int) -> Row | None:
        """The search's best row so far."""
        self._index_rows()
        return self._leaders.get(task)

    def proposals(self, generation: int) -> list[Proposal]:
        return [
            Proposal(**fields | {name: tuple(fields[name]) for name in ("parents", "mutated") if name in fields})
            for fields in json.loads(self.generations[generation])
        ]

    def outcomes(self, generation: int) -> list[Outcome]:
        """What a backend is told about the candidates of a generation that have all their rows."""
        outcomes, active = [], self.active
        for proposal in self.proposals(generation):
            scored = self.scored(self.find(proposal.candidate))
            if all(task in scored for task in active):
                rows = [scored[task] for task in active]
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
            if not row.heat:
                self._first.setdefault(row.entry, {})[row.task] = row
                leader = self._leaders.get(row.task)
                if not row.doubtful and row.rank_us < (leader.rank_us if leader else math.inf):
                    self._leaders[row.task] = row
            self._rows_indexed = index + 1


def generation_text(proposals: Iterable[Proposal]) -> str:
    """A generation as it is stored. A proposal's empty fields are left out."""
    stories = [{name: v for name, v in vars(proposal).items() if v or name == "candidate"} for proposal in proposals]
    try:
        return json.dumps(stories, separators=(",", ":"), allow_nan=False, default=lambda v: plain(v, "proposal"))
    except (TypeError, ValueError) as error:
        raise InputError(f"The backend's proposals cannot be stored: {error}") from error
