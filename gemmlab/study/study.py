"""`Study` and `tune`: the public face of a search."""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self, TypeVar

import pandas as pd

from gemmlab.analysis.pareto import pareto
from gemmlab.errors import GemmlabError, InputError, StudyError, UnsupportedError, unknown
from gemmlab.files import PathLike
from gemmlab.formats.tensile.config import Config, as_config
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.workload import Workload
from gemmlab.library import Library
from gemmlab.library.resolution import recorded_target
from gemmlab.search.backend import Backend, Proposal
from gemmlab.search.genes import plain
from gemmlab.search.space import Candidate, SearchSpace, as_candidate
from gemmlab.study import config as configs
from gemmlab.study import evaluator, messages, opening, ranking, tables
from gemmlab.study.backend import enumerated
from gemmlab.study.evaluator import Limits
from gemmlab.study.history import History, Record, Row
from gemmlab.study.loop import Runner
from gemmlab.study.objects import as_problems, as_space, as_target, backend_name
from gemmlab.study.origin import with_edits
from gemmlab.study.settings import resolve
from gemmlab.study.storage import Store
from gemmlab.study.winners import library_of
from gemmlab.targets.base import Job, Target
from gemmlab.targets.no_target import NoTarget
from gemmlab.targets.timing import MOST_DRIFT
from gemmlab.text import counted

DEFAULT_SECONDS = 8.5  # for each problem; with imports and start-up, a default run ends within 10
AnyStudy = TypeVar("AnyStudy", bound="Study")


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

    _parsed: tuple[Mapping[str, Any], Config] | None = None  # an origin, and the config in it

    def __init__(
        self,
        problems: Problem | Iterable[Problem] | Workload,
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
        given, problems = as_target(target), as_problems(problems)
        runner = opening.start(
            problems, given, space, backend=backend, seed=seed, path=path, settings=settings, client=client
        )
        self._begin(runner, trust_edits)
        if isinstance(target, str):  # nobody else holds this target, so nobody else would close it
            weakref.finalize(self, given.close)

    @classmethod
    def from_config(
        cls,
        config: Config | PathLike,
        /,
        block: int = 0,
        target: Target | str | None = None,
        *,
        backend: str | type[Backend] | None = None,
        seed: int | None = None,
        path: PathLike | None = None,
        settings: Mapping[str, Any] | None = None,
        client: Any = None,
        trust_edits: bool = False,
        epilogue: str | None = None,
    ) -> Self:
        """A study of one block of a Tensile config, counted from 0. `path` is the study's own file.

        A warning names whatever the target lacks, and that is left out. With no target the study can be edited and
        counted, and `study.config.write` saves the edits. The backend is the config's, or else `guided`.
        On our own writers, `epilogue` takes the place of the config's: "bare", or features such as "bias+gelu".
        """
        config = as_config(config)
        tuning = configs.opened(config, block, NoTarget() if target is None else as_target(target), epilogue)
        if backend is None or backend_name(backend) == config.backend:
            backend, own = configs.backend_of(config, tuning, backend)
            settings = own | dict(settings or {})
        options = {"backend": backend, "seed": seed, "path": path, "settings": settings, "client": client}
        study = study_of(cls, tuning, trust_edits=trust_edits, **options)
        if isinstance(target, str):
            weakref.finalize(study, tuning.target.close)
        return study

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
        runner = opening.reopen(path, target, space, backend=backend, settings=settings, client=client)
        return cls.__new__(cls)._begin(runner, trust_edits)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the whole study to a file, and go on writing there. A file that it had before is left as it is."""
        self._runner.save_as(Store(path), overwrite=overwrite)

    def reset(self) -> None:
        """Start the search afresh. Every measurement is kept, and a candidate that comes up again keeps its score."""
        self._runner.reset()

    def trust_edits(self) -> None:
        """Agree to run the edited listings that the study has now, wherever they came from."""
        self._runner.trusted.update(entry.source for entry in self._history.entries[:] if entry.source is not None)

    def restarted(self, *, problems: Iterable[Problem] | None = None) -> Self:
        """A new study, with no file and nothing measured, set up as this one is now, or for other problems."""
        runner = opening.restart(self._runner, None if problems is None else as_problems(problems))
        return type(self).__new__(type(self))._begin(runner, trust_edits=False)

    def follow(self, method: Callable[[], object]) -> None:
        """Call a method as `watch` is called, in every step and run, for as long as its object lives."""
        self._followers.append(weakref.WeakMethod(method))

    def step(self, *, stop: threading.Event | None = None, watch: Callable[[], object] | None = None) -> pd.DataFrame:
        """Measure one generation, or the rest of an unfinished one, and return its rows. Empty once the search is over.

        Setting `stop` ends it after the measurement in flight. `watch()` is called after each candidate.
        """
        with self._measuring(Limits(stop=stop, watch=watch)) as limits:
            number = self._runner.step(limits)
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
        self._warn("edits", messages.edits(self.withheld))
        with self._measuring(Limits(stop=stop)) as limits:
            self._runner.confirm(limits)
        return self.best()

    def measure(
        self,
        candidate: Candidate,
        *,
        source: str | None = None,
        name: str | None = None,
        problem: Problem | None = None,
    ) -> pd.DataFrame:
        """Measure one candidate now, even outside the space, and return its rows. None is measured twice.

        With `source`, your edit of that candidate's listing is checked and timed in its place, under `name`.
        A listing is written for one size, so with `problem` the edit is skipped on the others.
        """
        entry = self._runner.measure(as_candidate(candidate), source, name, problem)
        return self._table([row for row in self._rows() if row.entry == entry])

    def build(self, budget: int | None = None) -> pd.DataFrame:
        """Write and assemble the space's first `budget` kernels, or the pool's, and run none. Nothing is recorded."""
        budget = Limits(budget).budget
        with self._runner.changing():
            candidates = islice(enumerated(self._runner.backend(), budget), budget)
            spec, built = evaluator.build(self._record.spec, self.target, candidates)
        return tables.results_table(spec, built, tables.in_proposal_order(built.rows))

    def inject(self, candidate: Candidate) -> None:
        """Add a candidate of the space to the generation that is measured next."""
        self._runner.inject(as_candidate(candidate))

    @property
    def injected(self) -> list[Candidate]:
        """The candidates that wait for a generation which is still to be proposed."""
        return plain(self._record.state.injected, "candidate")

    def configure(self, **settings: Any) -> None:
        """Change the backend's settings, from its next proposal on."""
        self._runner.configure(resolve(settings, self._record.spec))

    @property
    def space(self) -> SearchSpace:
        """Set it to narrow or widen the search. What was measured is kept."""
        return self._runner.objects.space(self._record.spec)

    @space.setter
    def space(self, space: SearchSpace) -> None:
        self._runner.set_space(as_space(space))

    @property
    def config(self) -> Config | None:
        """The Tensile config that the study came from, if any, with the edits of its space and its sizes."""
        if not (origin := self._record.spec.origin):
            return None
        if self._parsed is None or self._parsed[0] is not origin:
            self._parsed = origin, Config.from_dict(origin)
        return with_edits(self._parsed[1], origin, self.space, self.problems)

    @property
    def block(self) -> int | None:
        """Which block of `config` this is."""
        origin = self._record.spec.origin
        return origin["block"] if origin else None

    @property
    def settings(self) -> dict[str, Any]:
        """The backend's settings now in force, defaults included. `configure` changes them."""
        return self._runner.backend().settings()

    @property
    def problems(self) -> list[Problem]:
        """Set it to add or remove problems. Every row is kept, and those of a removed problem stay in `results`."""
        return list(self._record.spec.problems)

    @problems.setter
    def problems(self, problems: Problem | Iterable[Problem]) -> None:
        self._runner.set_problems(as_problems(problems))

    @property
    def target(self) -> Target:
        return self._runner.target

    @property
    def path(self) -> Path | None:
        return self._runner.store.path if self._runner.store else None

    @property
    def saved(self) -> bool:
        """Whether the study has a file, and that holds all that was measured."""
        store = self._runner.store
        return store is not None and not store.behind and store.path.exists()

    @property
    def withheld(self) -> list[str]:
        """The solutions whose edited listings came from a file, and are not run until `trust_edits()`."""
        trusted, entries = self._runner.trusted, self._history.entries[:]
        return [entry.solution for entry in entries if entry.source is not None and entry.source not in trusted]

    @property
    def notices(self) -> dict[str, str]:
        """What to know before trusting the figures, by kind: "busy", "implausible" and "edits"."""
        rows = self._record.active_rows()
        found = {
            "busy": messages.busy(rows),
            "implausible": messages.implausible(rows),
            "edits": messages.edits(self.withheld),
        }
        return {kind: text for kind, text in found.items() if text}

    @property
    def about(self) -> dict[str, Any]:
        """The devices and their description, the basis, the backend, its seed and each change of its settings."""
        names = ("devices", "description", "basis", "backend", "seed", "settings")
        return plain({name: getattr(self._record.spec, name) for name in names}, "about")

    @property
    def measured(self) -> int:
        """Distinct candidates so far: what a budget counts."""
        return self._history.measured

    @property
    def stopped(self) -> str | None:
        """Why the search last ended: "budget", "finished", "seconds" or "stop". None after an ordinary step."""
        return self._record.state.stopped

    @property
    def running(self) -> bool:
        """Whether a thread of this process is changing the study now."""
        return self._runner.busy

    @property
    def revision(self) -> tuple[int, ...]:
        """A value that changes whenever the results, the generations, the problems, the space or the settings do."""
        spec, state, history = self._record
        growing: list[Sized] = [history.rows, history.generations, spec.spaces, spec.settings, spec.searched]
        return (*map(len, growing), len(state.injected), state.told, state.first, hash(tuple(history.generations[-1:])))

    @property
    def pace(self) -> float | None:
        """The seconds that a candidate has taken in this process, on average. None before the first."""
        return self._runner.job_seconds * len(self._record.spec.active) or None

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
        return self._record.state.first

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
        return Generation(number, proposals, names, finished=number < self._record.state.told)

    def log(self) -> list[str]:
        """The lines that the backend has logged."""
        return list(self._record.state.log)

    def statistics(self) -> pd.DataFrame:
        """The backend's own figures, one row for each finished generation. Empty if it keeps none."""
        return pd.DataFrame(self._record.state.statistics)

    @property
    def results(self) -> pd.DataFrame:
        """Every measurement. The table is a copy, which is yours to edit."""
        return self._table(self._rows())

    def best(self) -> pd.DataFrame:
        """The winner on each problem and device. One on which nothing ran correctly has no row."""
        return self._table(ranking.winners(self._record.active_rows()))

    def champions(self) -> pd.DataFrame:
        """The rows of the backend's own choice at the last confirmation, less any that failed one."""
        rows = self._history.rows[:]
        chosen = set(self._record.state.champions) - {row.entry for row in rows if row.round and row.status != "ok"}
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
        spec, _, history = record = self._record
        devices = spec.devices
        if device is None and len(devices) > 1:
            raise InputError(f"This study has a winner for each device. Pass device=, one of: {', '.join(devices)}.")
        if device is not None and device not in devices:
            raise InputError(unknown("device", device, devices))
        won = {spec.tasks[row.task]: history.entries[row.entry] for row in ranking.winners(record.active_rows())}
        return {task.problem: entry.solution for task, entry in won.items() if device in (None, task.device)}

    def versus_vendor(
        self, *, problems: Iterable[Problem] | None = None, stop: threading.Event | None = None
    ) -> pd.DataFrame:
        """Check each winner again and time it in turn with the vendor's library, on this machine. Nothing is recorded.

        In the results table, each winner's row is followed by the vendor's. Scores that are not timed give no rows.
        """
        target, several = self.target, len(self._record.spec.devices) > 1
        winners = self.winners(device=target.device if several else None)
        wanted = self.problems if problems is None else as_problems(problems)
        if absent := [problem for problem in wanted if problem not in self.problems]:
            raise InputError(f"This study has no problem {absent[0]}. Take them from study.problems.")
        withheld = self.withheld
        self._warn("edits", messages.edits([winner for winner in winners.values() if winner in withheld]))
        jobs = (
            (winner, Job(problem, self.candidate(winner), source=self.source(winner)))
            for problem in wanted
            if (winner := winners.get(problem)) and winner not in withheld and not (stop and stop.is_set())
        )
        try:
            return tables.versus_vendor(target, jobs)
        finally:
            if self.stopped not in (None, "stop"):  # in the middle of a search, the target is kept ready
                target.close()

    def library(self, *, device: str | None = None, calls: Any = None) -> Library:
        """The winners, ready to multiply, save or export. A study of several devices needs `device`.

        `calls` says how often each problem is called, for a later `cut`: a workload, a table or a dict by problem.
        """
        spec, winners, withheld = self._record.spec, self.winners(device=device), self.withheld
        if not winners:
            task = next(task for task in spec.active if device in (None, spec.tasks[task].device))
            raise StudyError(f"There is no winner to make a library of. {messages.why_no_winner(self._record, task)}")
        device = device or spec.devices[0]
        try:
            target = self.target
        except UnsupportedError:  # the GPU is not in this machine, but its kernels can still be written
            target = recorded_target(spec.target, spec.description, device)
        return library_of(self._record, target, device, [p for p in winners if winners[p] in withheld], calls)

    def refresh(self) -> bool:
        """Read whatever another run has added to the file. Returns whether there was anything."""
        return self._runner.refresh()

    def close(self) -> None:
        """Release the target's processes and buffers, as `run` does. The study can still be read and stepped."""
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __str__(self) -> str:
        return messages.summary(self._record)

    def __repr__(self) -> str:
        return f"<Study: {self}>"

    def _begin(self, runner: Runner, trust_edits: bool) -> Self:
        self._runner, self._followers = runner, list[weakref.WeakMethod[Callable[[], object]]]()
        self._warned: set[str] = set()
        if trust_edits is True:
            self.trust_edits()
        if any(row.impossible or row.scaling > MOST_DRIFT for row in self._history.rows):
            self._warn("implausible", messages.implausible(self._record.active_rows()))
        return self

    @property
    def _record(self) -> Record:
        return self._runner.record

    @property
    def _history(self) -> History:
        return self._record.history

    def _run(self, limits: Limits, show: bool | None) -> Self:
        asked = limits.seconds
        if limits.budget is None and asked is None and self.target.default_budget:
            limits = replace(limits, budget=self.measured + self.target.default_budget)
        elif limits.budget is None and asked is None:
            limits = replace(limits, seconds=DEFAULT_SECONDS * len(self.problems))
        self._warn("edits", messages.edits(self.withheld))
        with messages.progress_bar(lambda: self._record, limits, show) as bar, self._measuring(limits, bar) as limits:
            self._runner.run(limits)
            if asked is None and self.stopped == "seconds" and not self.measured:  # the first imports took all the time
                self._runner.run(replace(limits, budget=1, seconds=None))
        if asked is not None and self.stopped == "seconds":
            count = counted(self.measured, "candidate")
            messages.warn(f"The search is partial: it reached its time limit of {asked:g} s with {count}.")
        rows = self._record.active_rows()
        if lost := {row.task for row in rows} - {row.task for row in ranking.winners(rows)}:
            others = f" ({counted(len(lost) - 1, 'other problem')} too)" if len(lost) > 1 else ""
            messages.warn(messages.why_no_winner(self._record, min(lost)) + others)
        return self

    @contextmanager
    def _measuring(self, limits: Limits, redraw: Callable[[], None] | None = None) -> Iterator[Limits]:
        """Yields the limits, with the followers added to their `watch`. Afterwards it remarks on the new rows."""

        def watch() -> None:
            for method in (limits.watch, *(follower() for follower in self._followers)):
                if method:
                    method()

        first = len(self._history.rows)
        yield replace(limits, watch=watch, redraw=redraw)
        new = self._history.rows[first:]
        self._warn("busy", messages.busy(new))
        if any(row.impossible for row in new):
            self._warn("implausible", messages.implausible(self._record.active_rows()))

    def _warn(self, kind: str, text: str | None) -> None:
        """Once for each kind. A view that follows the study shows its `notices` instead."""
        if text and kind not in self._warned and not any(follower() for follower in self._followers):
            self._warned.add(kind)
            messages.warn(text)

    def _rows(self) -> list[Row]:
        return tables.in_proposal_order(self._history.rows[:])

    def _standings(self) -> list[Row]:
        return [row for rows in ranking.by_task(self._record.active_rows()).values() for row in ranking.standings(rows)]

    def _table(self, rows: list[Row]) -> pd.DataFrame:
        return tables.results_table(self._record.spec, self._history, rows)

    def _entry(self, solution: str) -> int:
        entry = self._history.named(solution) if isinstance(solution, str) else None
        if entry is None:
            raise InputError(f"This study has no solution {solution!r}. Take a name from study.results['solution'].")
        return entry


def study_of(kind: type[AnyStudy], block: configs.TuningBlock, *, trust_edits: bool, **options: Any) -> AnyStudy:
    """A study of the block's problems, space and target, which knows the config that they came from."""
    problems = as_problems(block.problems) if block.problems else []  # a block may have no sizes
    runner = opening.start(problems, block.target, block.space, origin=block.origin, **options)
    return kind.__new__(kind)._begin(runner, trust_edits)


def tune(
    problems: Problem | Iterable[Problem] | Workload,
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
