"""A study: one search, with its history."""

import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from gemmlab.analysis.pareto import pareto
from gemmlab.errors import GemmlabError, InputError, StudyError, UnsupportedError, unknown
from gemmlab.problem import Problem
from gemmlab.search.backend import Backend, Proposal
from gemmlab.search.genes import plain
from gemmlab.search.space import Candidate, SearchSpace
from gemmlab.studies import building, notices, progress, ranking, running, versus
from gemmlab.studies.arguments import as_problems
from gemmlab.studies.history import History, Row
from gemmlab.studies.limits import DEFAULT_SECONDS, Limits
from gemmlab.studies.session import Session
from gemmlab.studies.tables import in_proposal_order, results_table
from gemmlab.targets.base import Job, Target
from gemmlab.targets.timing import MOST_DRIFT

if TYPE_CHECKING:
    from gemmlab.library import Library

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Generation:
    """One generation's candidates, each with its ancestry."""

    number: int
    proposals: list[Proposal]
    solutions: list[str | None]  # each proposal's name in the results; None until it is measured
    finished: bool


class Study:
    """A search for the fastest candidate on each problem.

    The defaults are the CPU, the target's own space, the `guided` backend and seed 0. `settings` go to the
    backend. With `path`, every measurement is saved as it is made, and an existing study there is resumed.
    With a Dask `client`, its workers measure. Any thread may read a study while one thread steps it.
    """

    def __init__(
        self,
        problems: Problem | Iterable[Problem],
        *,
        target: Target | str = "cpu",
        space: SearchSpace | None = None,
        backend: str | type[Backend] | None = None,
        seed: int | None = None,
        path: PathLike | None = None,
        settings: Mapping[str, Any] | None = None,
        client: Any = None,
        trust_edits: bool = False,
    ) -> None:
        self._session = Session.start(problems, target, space, backend, seed, path, settings, client)
        self._opened(trust_edits)

    @classmethod
    def open(
        cls,
        path: PathLike,
        target: Target | str | None = None,
        space: SearchSpace | None = None,
        *,
        backend: type[Backend] | None = None,
        settings: Mapping[str, Any] | None = None,
        client: Any = None,
        trust_edits: bool = False,
    ) -> Self:
        """Read a saved study, even during a run. To step it, pass again whatever held your own functions.

        Edited listings in the file are code, and are not run unless you pass `trust_edits=True`.
        """
        study = cls._of(Session.open(path, target, space, backend, settings, client))
        study._opened(trust_edits)
        return study

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the whole study to a file, and go on writing there. A file that it had before is left as it is."""
        self._session.save_as(path, overwrite=overwrite)

    def reset(self) -> None:
        """Start the search afresh. Every measurement is kept, and a candidate that comes up again keeps its score."""
        self._session.reset()

    def trust_edits(self) -> None:
        """Agree to run the edited listings that the study has now, wherever they came from."""
        self._session.setup.trust_edits()

    def restarted(self, *, problems: Iterable[Problem] | None = None) -> Self:
        """A new study, with no file and nothing measured, set up as this one is now, or for other problems."""
        return self._of(self._session.restarted(problems))

    def follow(self, method: Callable[[], object]) -> None:
        """Call a method as `watch` is called, in every step and run, for as long as its object lives."""
        self._session.followers.append(weakref.WeakMethod(method))

    def step(self, *, stop: threading.Event | None = None, watch: Callable[[], object] | None = None) -> pd.DataFrame:
        """Measure one generation, or the rest of an unfinished one, and return its rows. Empty once the search is over.

        Setting `stop` ends it after the measurement in flight. `watch()` is called after each candidate.
        """
        first = len(self._history.rows)
        number = running.step(self._session, self._session.followed(Limits(stop=stop, watch=watch)))
        self._warn("busy", notices.busy(self._history.rows[first:]))
        return self._table([] if number is None else [row for row in self._rows() if row.generation == number])

    def run(
        self,
        budget: int | None = None,
        seconds: float | None = None,
        *,
        progress: bool | None = None,
        stop: threading.Event | None = None,
        watch: Callable[[], object] | None = None,
    ) -> Self:
        """Search until the whole study has `budget` candidates or this call has taken `seconds`, then confirm.

        With neither, it ends within 10 s a problem. By default the progress bar shows in terminals and notebooks.
        """
        return self._run(Limits(budget, seconds, stop, watch), progress)

    def confirm(self, *, stop: threading.Event | None = None) -> pd.DataFrame:
        """Time the finalists again, as `run` does at its end, and return `best()`.

        A winner that is confirmed already stays, unless its timing was disturbed or a doubtful row seems faster.
        """
        self._warn("edits", notices.edits(self.withheld))
        first = len(self._history.rows)
        running.conclude(self._session, self._session.followed(Limits(stop=stop)))
        self._warn("busy", notices.busy(self._history.rows[first:]))
        return self.best()

    def measure(self, candidate: Candidate, *, source: str | None = None, name: str | None = None) -> pd.DataFrame:
        """Measure one candidate now, even outside the space, and return its rows. None is measured twice.

        With `source`, your edit of that candidate's listing is checked and timed in its place, under `name`.
        """
        entry = running.measure_one(self._session, candidate, source, name)
        return self._table([row for row in self._rows() if row.entry == entry])

    def build(self, budget: int | None = None) -> pd.DataFrame:
        """Write and assemble the space's first `budget` kernels, or the pool's, and run none. Nothing is recorded."""
        built = building.build(self._session, Limits(budget).budget)
        return results_table(built, in_proposal_order(built.rows))

    def inject(self, candidate: Candidate) -> None:
        """Add a candidate of the space to the generation that is measured next."""
        running.inject(self._session, candidate)

    def configure(self, **settings: Any) -> None:
        """Change the backend's settings, from its next proposal on."""
        self._session.configure(settings)

    @property
    def space(self) -> SearchSpace:
        """Set it to narrow or widen the search. What was measured is kept."""
        return self._session.setup.space

    @space.setter
    def space(self, space: SearchSpace) -> None:
        self._session.edit_space(space)

    @property
    def settings(self) -> dict[str, Any]:
        """The backend's settings now in force, defaults included. `configure` changes them."""
        return self._session.search().backend.settings()

    @property
    def problems(self) -> list[Problem]:
        """Set it to add or remove problems. Every row is kept, and those of a removed problem stay in `results`."""
        return self._history.problems

    @problems.setter
    def problems(self, problems: Problem | Iterable[Problem]) -> None:
        self._session.edit_problems(as_problems(problems))

    @property
    def target(self) -> Target:
        return self._session.setup.target

    @property
    def path(self) -> Path | None:
        return self._session.store.path if self._session.store else None

    @property
    def saved(self) -> bool:
        """Whether the study has a file, and that holds all that was measured."""
        store = self._session.store
        return store is not None and not store.behind and store.path.exists()

    @property
    def withheld(self) -> list[str]:
        """The solutions whose edited listings came from a file, and are not run until `trust_edits()`."""
        setup, entries = self._session.setup, self._history.entries[:]
        return [entry.solution for index, entry in enumerate(entries) if entry.source and setup.withheld(index)]

    @property
    def notices(self) -> dict[str, str]:
        """What to know before trusting the figures, by kind: "busy", "implausible" and "edits"."""
        rows = self._history.active_rows()
        found = {
            "busy": notices.busy(rows),
            "implausible": notices.implausible(rows),
            "edits": notices.edits(self.withheld),
        }
        return {kind: text for kind, text in found.items() if text}

    @property
    def about(self) -> dict[str, Any]:
        """The devices and their description, the basis, the backend, its seed and each change of its settings."""
        names = ("devices", "description", "basis", "backend", "seed", "settings")
        return plain({name: self._history.facts[name] for name in names}, "about")

    @property
    def measured(self) -> int:
        """Distinct candidates so far: what a budget counts."""
        return self._history.measured

    @property
    def stopped(self) -> str | None:
        """Why the search last ended: "budget", "finished", "seconds" or "stop". None after an ordinary step."""
        return self._history.facts["stopped"]

    @property
    def running(self) -> bool:
        """Whether a thread of this process is changing the study now."""
        return self._session.busy

    @property
    def revision(self) -> tuple[int, ...]:
        """A value that changes whenever the results, the generations, the problems, the space or the settings do."""
        history, facts = self._history, self._history.facts
        lists: tuple[Sized, ...] = (
            history.rows,
            history.generations,
            facts["spaces"],
            facts["settings"],
            facts["injected"],
            facts["searched"],
        )
        return (*map(len, lists), facts["told"], facts["first"], hash(tuple(history.generations[-1:])))

    @property
    def pace(self) -> float | None:
        """The seconds that a candidate has taken in this process, on average. None before the first."""
        return self._session.pace

    @property
    def partial(self) -> bool:
        """Whether a time limit or a stop cut the search short."""
        return self.stopped in ("seconds", "stop")

    @property
    def generations(self) -> int:
        """How many have been proposed. The last may be unfinished."""
        return len(self._history.generations)

    @property
    def first_generation(self) -> int:
        """The generation with which the present search began: 0, or a later one after a reset or new problems."""
        return int(self._history.facts["first"])

    def generation(self, number: int = -1) -> Generation:
        """A generation's proposals. They are numbered from 0, and -1 is the latest."""
        history = self._history
        numbers = range(len(history.generations))
        if number not in range(-len(numbers), len(numbers)):
            raise InputError(f"There is no generation {number!r}: the study has {len(numbers)}, numbered from 0.")
        number = numbers[int(number)]
        proposals = history.proposals(number)
        entries = [history.find(proposal.candidate) for proposal in proposals]
        names = [history.entries[e].solution if e is not None and history.scored(e) else None for e in entries]
        return Generation(number, proposals, names, finished=number < history.facts["told"])

    def log(self) -> list[str]:
        """The lines that the backend has logged."""
        return list(self._history.facts["log"])

    def statistics(self) -> pd.DataFrame:
        """The backend's own figures, one row for each finished generation. Empty if it keeps none."""
        return pd.DataFrame(self._history.facts["statistics"])

    @property
    def results(self) -> pd.DataFrame:
        """Every measurement. The table is a copy, which is yours to edit."""
        return self._table(self._rows())

    def best(self) -> pd.DataFrame:
        """The winner on each problem and device. One on which nothing ran correctly has no row."""
        return self._table(ranking.winners(self._history.active_rows()))

    def champions(self) -> pd.DataFrame:
        """The rows of the backend's own choice at the last confirmation, less any that failed one."""
        rows = self._history.rows[:]
        chosen = set(self._history.facts["champions"]) - {row.entry for row in rows if row.heat and row.status != "ok"}
        return self._table([row for row in self._standings() if row.entry in chosen])

    def pareto(self, cost: str | Problem | None = None, *, dominated: bool = False) -> pd.DataFrame:
        """On each problem and device, the candidates that no other beats in both GFLOPS and `cost`."""
        rows = [row for row in self._standings() if not row.impossible]
        return pareto(self._table(rows), cost, dominated=dominated)

    def candidate(self, solution: str) -> Candidate:
        """The exact candidate behind a name in the `solution` column."""
        return plain(self._history.entries[self._entry(solution)].candidate, "candidate")

    def solution(self, candidate: Candidate) -> str | None:
        """A candidate's name in the `solution` column, or None if it has not been measured."""
        entry = self._history.find(dict(candidate))
        return self._history.entries[entry].solution if entry is not None and self._history.scored(entry) else None

    def source(self, solution: str) -> str | None:
        """A custom kernel's listing, or None for a generated kernel."""
        return self._history.entries[self._entry(solution)].source

    def winners(self, *, device: str | None = None) -> dict[Problem, str]:
        """The winning solution's name on each problem that has one. A study of several devices needs `device`."""
        history = self._history
        devices = history.facts["devices"]
        if device is None and len(devices) > 1:
            raise InputError(f"This study has a winner for each device. Pass device=, one of: {', '.join(devices)}.")
        if device is not None and device not in devices:
            raise InputError(unknown("device", device, devices))
        won = {history.tasks[row.task]: history.entries[row.entry] for row in ranking.winners(history.active_rows())}
        return {task.problem: entry.solution for task, entry in won.items() if device in (None, task.device)}

    def versus_vendor(
        self, *, problems: Iterable[Problem] | None = None, stop: threading.Event | None = None
    ) -> pd.DataFrame:
        """Check each winner again and time it in turn with the vendor's library, on this machine. Nothing is recorded.

        In the results table, each winner's row is followed by the vendor's. Scores that are not timed give no rows.
        """
        target, several = self.target, len(self._history.facts["devices"]) > 1
        winners = self.winners(device=target.device if several else None)
        wanted = self.problems if problems is None else as_problems(problems)
        if strangers := [problem for problem in wanted if problem not in self._history.problems]:
            raise InputError(f"This study has no problem {strangers[0]}. Take them from study.problems.")
        withheld = self.withheld
        self._warn("edits", notices.edits([winner for winner in winners.values() if winner in withheld]))
        jobs = (
            (winner, Job(problem, self.candidate(winner), source=self.source(winner)))
            for problem in wanted
            if (winner := winners.get(problem)) and winner not in withheld and not (stop and stop.is_set())
        )
        try:
            return versus.versus_vendor(target, jobs)
        finally:
            if self.stopped not in (None, "stop"):  # in the middle of a search, the target is kept ready
                target.close()

    def library(self, *, device: str | None = None, calls: Any = None) -> "Library":
        """The winners, ready to multiply, save or export. A study of several devices needs `device`.

        `calls` says how often each problem is called, for a later `cut`: a workload, a table or a dict by problem.
        """
        from gemmlab.libraries.contents import defaults_of
        from gemmlab.libraries.cutting import with_calls
        from gemmlab.libraries.gathering import gather
        from gemmlab.libraries.placing import recorded_target, sealed
        from gemmlab.library import Library

        if not self.winners(device=device):
            task = next(task for task in self._history.active if device in (None, self._history.tasks[task].device))
            raise StudyError(f"There is no winner to make a library of. {progress.why_no_winner(self._history, task)}")
        facts = self._history.facts
        device = device or facts["devices"][0]
        try:
            target = self.target
        except UnsupportedError:  # the GPU is not in this machine, but its kernels can still be written
            target = recorded_target(facts["target"], facts["description"], device)
        contents = gather(self._history, device, defaults_of(target))
        withheld = self.withheld
        untrusted = {p: contents.entries[p] for p, winner in self.winners(device=device).items() if winner in withheld}
        untrusted = dict(sealed(replace(contents, entries=untrusted), target).entries)
        contents = replace(contents, entries={**contents.entries, **untrusted})
        contents = contents if calls is None else with_calls(contents, calls)
        # On a cluster, only a worker can name the device of the user's own target.
        return (Library._placed if target.recipe() else Library._of)(contents, target)

    def refresh(self) -> bool:
        """Read whatever another run has added to the file. Returns whether there was anything."""
        return self._session.refresh()

    def close(self) -> None:
        """Release the target's processes and buffers, as `run` does. The study can still be read and stepped."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __str__(self) -> str:
        return progress.summary(self._history)

    def __repr__(self) -> str:
        return f"<Study: {self}>"

    @classmethod
    def _of(cls, session: Session) -> Self:
        study = cls.__new__(cls)
        study._session = session
        return study

    @property
    def _history(self) -> History:
        return self._session.setup.history

    def _run(self, limits: Limits, show: bool | None) -> Self:
        asked = limits.seconds
        if limits.budget is None and asked is None:
            limits = replace(limits, seconds=DEFAULT_SECONDS * len(self._history.problems))
        self._warn("edits", notices.edits(self.withheld), depth=4)
        first = len(self._history.rows)
        running.run(self._session, self._session.followed(limits), show)
        new = self._history.rows[first:]
        self._warn("busy", notices.busy(new), depth=4)
        if any(row.impossible for row in new):
            self._warn("implausible", notices.implausible(self._history.active_rows()), depth=4)
        if asked is not None and self.stopped == "seconds":
            count = progress.counted(self.measured, "candidate")
            warnings.warn(
                f"The search is partial: it reached its time limit of {asked:g} s with {count}.", stacklevel=3
            )
        history, rows = self._history, self._history.active_rows()
        lost = {row.task for row in rows} - {row.task for row in ranking.winners(rows)}
        if lost:
            others = f" ({progress.counted(len(lost) - 1, 'other problem')} too)" if len(lost) > 1 else ""
            warnings.warn(progress.why_no_winner(history, min(lost)) + others, stacklevel=3)
        return self

    def _opened(self, trust_edits: bool) -> None:
        if trust_edits is True:
            self.trust_edits()
        if any(row.impossible or row.scaling > MOST_DRIFT for row in self._history.rows):
            self._warn("implausible", notices.implausible(self._history.active_rows()), depth=4)

    def _warn(self, kind: str, text: str | None, depth: int = 3) -> None:
        """Once for each kind. A view that follows the study shows its `notices` instead."""
        session = self._session
        if text and kind not in session.warned and not any(follower() for follower in session.followers):
            session.warned.add(kind)
            warnings.warn(text, notices.StudyWarning, stacklevel=depth)

    def _rows(self) -> list[Row]:
        return in_proposal_order(self._history.rows[:])

    def _standings(self) -> list[Row]:
        return [
            row for rows in ranking.by_task(self._history.active_rows()).values() for row in ranking.standings(rows)
        ]

    def _table(self, rows: list[Row]) -> pd.DataFrame:
        return results_table(self._history, rows)

    def _entry(self, solution: str) -> int:
        entry = self._history.named(solution) if isinstance(solution, str) else None
        if entry is None:
            raise InputError(f"This study has no solution {solution!r}. Take a name from study.results['solution'].")
        return entry


def tune(
    problems: Problem | Iterable[Problem],
    *,
    target: Target | str = "cpu",
    space: SearchSpace | None = None,
    backend: str | type[Backend] | None = None,
    seed: int | None = None,
    path: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    client: Any = None,
    budget: int | None = None,
    seconds: float | None = None,
    progress: bool | None = None,
    trust_edits: bool = False,
) -> Study:
    """Build a `Study` and run it. Setting up counts towards `seconds`."""
    limits = Limits(budget, seconds)
    study = Study(
        problems,
        target=target,
        space=space,
        backend=backend,
        seed=seed,
        path=path,
        settings=settings,
        client=client,
        trust_edits=trust_edits,
    )
    try:
        return study._run(limits, progress)
    except (KeyboardInterrupt, GemmlabError) as error:  # the caller has no other hold on what was measured
        if study.measured:
            error.study = study  # type: ignore[union-attr]
            error.add_note("What was measured is in this exception's `study`. In a notebook: sys.last_value.study")
        raise
