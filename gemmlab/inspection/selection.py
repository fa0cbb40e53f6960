"""What linked views share: the study or table, and the chosen problem, candidate and baseline."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gemmlab.analysis.problems import select
from gemmlab.caching import no_collection
from gemmlab.checks import checked_rate
from gemmlab.errors import GemmlabError, InputError, UnsupportedError, unknown
from gemmlab.gemm.device import Device, recognise
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import OPTIONAL_PROBLEM_COLUMNS, PROBLEM_COLUMNS, problem_of, records_of
from gemmlab.inspection import editing
from gemmlab.inspection.genealogy import Genealogy
from gemmlab.inspection.opening import opened
from gemmlab.inspection.sweep import Sweep
from gemmlab.inspection.worker import Progress, Worker
from gemmlab.kernels.forks import Fork
from gemmlab.search.space import Candidate
from gemmlab.study import Study
from gemmlab.targets import registry
from gemmlab.targets.base import Target
from gemmlab.targets.codegen import CodegenTarget
from gemmlab.targets.external.replay import ReplayTarget

POLL_SECONDS = 1.0
Level = float | Mapping[Problem | str, float] | None
_selections: "list[weakref.ref[Selection]]" = []


class Choice(NamedTuple):
    solution: str | None  # None for a candidate that has not been measured
    candidate: Candidate
    source: str | None = None  # a user's edit of its listing


class Standing(NamedTuple):
    """What can change about a study while its measurements stay as they are."""

    path: Path | None = None
    saved: bool = False
    running: bool = False
    stopped: str | None = None
    withheld: tuple[str, ...] = ()

    @classmethod
    def of(cls, study: Study) -> "Standing":
        return cls(study.path, study.saved, study.running, study.stopped, tuple(study.withheld))


class Selection:
    """Until a candidate is chosen, it follows the winner. `version` counts the changes of the data."""

    def __init__(self, source: Any, *, vendor: Level = None, peak: Level = None) -> None:
        self.lock = threading.RLock()
        self.earlier: list[Study] = []  # studies that `load` has replaced
        self.version, self.number = 0, 0
        self.study: Study | None = None
        self.baseline: Choice | None = None
        self.vendors: dict[Problem | None, tuple[str, float] | None] = {}
        self._levels, self._listeners = {"vendor": vendor, "peak": peak}, list[weakref.WeakMethod[Callable[[], None]]]()
        for name, level in self._levels.items():
            for gflops in level.values() if isinstance(level, Mapping) else [] if level is None else [level]:
                checked_rate(name, gflops)
        self.load(source)
        _selections.append(weakref.ref(self))
        if self.study:
            threading.Thread(target=_poll, args=(weakref.ref(self),), name="gemmlab poll", daemon=True).start()

    @no_collection()
    def load(self, source: Any, *, keep_baseline: bool = False) -> None:
        """Show a study, a results table, or the path of either. The baseline may be kept for a part of one table."""
        source = opened(source) if isinstance(source, str | os.PathLike) else source
        if not isinstance(source, Study | pd.DataFrame):
            raise InputError(f"Expected a study, its path or a results table, got {type(source).__name__}.")
        study = source if isinstance(source, Study) else None
        with self.lock:
            revision = study and study.revision
            sweep = _sweep_of(source) if isinstance(source, Study) else Sweep(source)
            if not sweep.problems:
                raise InputError("The table has no rows to show.")
            if self.study and self.study is not study:
                self.earlier.append(self.study)
            self.worker = _worker_for(study)
            self.worker.listen(self.refresh)
            self.study, self.genealogy = study, study and Genealogy(study)
            self.standing = Standing.of(study) if study else Standing()
            self.vendors = {}
            self._chosen: Choice | None = None
            if not keep_baseline:
                self.baseline = None
            if study:
                study.follow(self._between)
            self._adopt(sweep, revision)
        self._tell()

    @no_collection()
    def refresh(self) -> None:
        """Catch up with the study, and redraw."""
        with self.lock:
            if self.study:
                with suppress(GemmlabError):  # a file that is unreadable now leaves the last good view in place
                    self.study.refresh()
                self.standing = Standing.of(self.study)
                if (revision := self.study.revision) != self._revision:
                    self._adopt(_sweep_of(self.study), revision)
        self._tell()

    def select(self, solution: str | Candidate | None = None, *, problem: Problem | str | int | None = None) -> None:
        """Choose a solution by name or any candidate, a problem, or both. A problem alone brings its winner."""
        with self.lock:
            number = self.number if problem is None else self.sweep.number(problem)
            self._chosen = None if solution is None else self._choice(solution)
            self.number = number
            self.choice = self._chosen or self._leader()
        self._tell()

    def pin(self, solution: str | Candidate | None = None) -> None:
        """Make a solution the baseline: by default, the selected one."""
        self.baseline = self.choice if solution is None else self._choice(solution)
        self._tell()

    def unpin(self) -> None:
        self.baseline = None
        self._tell()

    def vary(self, name: str, value: Any) -> None:
        """Select the candidate that differs from the selected one in this value."""
        known = {**self.require_study().space.genes.values, **self.candidate}
        if name not in known:
            raise InputError(unknown("parameter", name, known))
        self.select(self.candidate | {name: value})

    def restart(self, problems: list[Problem] | None = None) -> None:
        """Begin the search afresh, or go on with other problems. Every measurement and the file are kept."""
        study = self.require_study()
        if self.worker.doing:
            raise InputError("The study is running. Stop it first.")
        self.worker.error = None
        try:
            if problems is None:
                study.reset()
            else:
                study.problems = problems
        finally:  # a change that could not be written is made all the same
            self.refresh()

    def inject(self) -> Candidate:
        """Queue the selected candidate, or the nearest to it that the space's parameters allow, and return that."""
        study = self.require_study()
        candidate = editing.fitted(self.candidate, study.space)
        study.inject(candidate)
        self.select(candidate)
        self.refresh()
        return candidate

    def measure(self) -> None:
        """Measure the selected candidate in the background."""
        study, candidate = self.require_study(), self.candidate
        self.select(candidate)
        self.work("measuring", lambda: study.measure(candidate))

    def work(self, doing: str, job: Callable[[], object], progress: Progress | None = None) -> None:
        self.worker.start(doing, job, timing=self._timing, progress=progress)

    def time_vendor(self) -> None:
        """Time the vendor's library on each problem that has a winner and no such timing yet."""
        study = self.require_study()
        if len(study.about["devices"]) > 1 or self._levels["vendor"] is not None or self.worker.stopping.is_set():
            return
        winners = study.winners()
        if untimed := [problem for problem in winners if problem not in self.vendors]:
            self.worker.turn_to("timing the vendor's library")
            timed = dict[Problem | None, tuple[str, float] | None]()
            for row in records_of(study.versus_vendor(problems=untimed, stop=self.worker.stopping)):
                problem = problem_of(row)
                fastest = timed.setdefault(problem, None)
                if row["solution"] != winners[problem] and row.get("gflops", 0) > (fastest[1] if fastest else 0):
                    timed[problem] = row["solution"], row["gflops"]
            self.vendors = self.vendors | timed

    def listen(self, method: Callable[[], None]) -> None:
        self._listeners.append(weakref.WeakMethod(method))

    @property
    def problem(self) -> Problem | None:
        return self.sweep.problems[self.number]

    @property
    def label(self) -> str:
        return self.sweep.labels[self.number]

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

    def winner(self, number: int) -> str | None:
        """The study's own choice on a problem. None for a table."""
        if number not in self._winners:
            winners = self.study.winners(device=self._origin(number)[1]) if self.study else {}
            self._winners[number] = winners.get(self.sweep.problems[number])  # type: ignore[arg-type]
        return self._winners[number]

    def meaning(self, name: str) -> str | None:
        """Of a parameter. A replayed or hand-made space has no meanings of its own, but the writer does."""
        fork = self.forks.get(name)
        return self.require_study().space.meanings.get(name) or (fork.meaning if fork else None)

    @property
    def forks(self) -> Mapping[str, Fork]:
        """The writer's declarations of its parameters. Empty for other scores."""
        with suppress(UnsupportedError):
            return self.writer().forks
        return {}

    def outcome(self) -> dict[str, Any]:
        """The selected solution's row on the selected problem: its failure if it had one. Empty if it has no row."""
        table = self.sweep.table
        if not self.solution or "solution" not in table:
            return {}
        own = np.flatnonzero(self.sweep.scores.row_problem == self.number)
        rows = table.iloc[own[(table["solution"].iloc[own] == self.solution).to_numpy(bool)]]
        records = records_of(rows)
        return next((row for row in records if row.get("status", "ok") != "ok"), records[-1] if records else {})

    @property
    def provenance(self) -> str:
        """Such as "measured on gfx942"."""
        basis, device = self._origin(self.number)
        basis = basis or "read from a table"
        return f"{basis} on {device}" if device else basis

    @property
    def target(self) -> Target | None:
        """None for a table, and for a saved study of the user's own function."""
        with suppress(GemmlabError):
            return self.study.target if self.study else None
        return None

    def writer(self) -> CodegenTarget:
        """The study's own target, or for recorded scores the writer that their device's label names."""
        writer = self.target if isinstance(self.target, CodegenTarget) else _writer(self._origin(self.number)[1])
        candidate = self.choice.candidate
        described = candidate or self.study  # an empty candidate is all defaults, but a table's row may just not say
        if not (
            isinstance(writer, CodegenTarget) and self.problem and described and candidate.keys() <= writer.forks.keys()
        ):
            raise UnsupportedError("These scores are not of kernels that gemmlab wrote, so there is no kernel to show.")
        return writer

    def judged(self) -> tuple[Any, dict[str, str]]:
        """The selected candidate's plan on the selected problem, and the rules that it breaks there."""
        plan, broken = self.writer().judge(self.problem, self.choice.candidate)  # type: ignore[arg-type]
        if plan is None:
            raise InputError(". ".join(broken.values()))
        return plan, broken

    def recorded(self) -> list[float]:
        """On a replay, every score that a search could find on the selected problem, with 0 for a failure."""
        return self.target.scores(self.problem) if isinstance(self.target, ReplayTarget) and self.problem else []

    def levels(self, number: int) -> dict[str, tuple[str, float]]:
        """The "vendor" and "peak" lines of a problem, where they are known, each with its caption and GFLOPS."""
        problem, found = self.sweep.problems[number], dict[str, Any]()
        if first := self.sweep.first_choice(number):
            found["vendor"] = "library's first choice", first
        found["vendor"] = self.vendors.get(problem) or found.get("vendor")
        device: Device | None = _recognise(self._origin(number)[1])
        if problem and device and (peak := device.peak(problem.dtype)):
            found["peak"] = "data-sheet peak", peak
        for name, level in self._levels.items():
            if isinstance(level, Mapping):
                level = next((rate for wanted, rate in level.items() if problem and _means(wanted, problem)), None)
            if level is not None:
                found[name] = "vendor library" if name == "vendor" else name, float(level)
        return {name: line for name, line in found.items() if line}

    def require_study(self) -> Study:
        if self.study is None:
            raise InputError(
                "This view needs a study, and that is a table of results. gl.widgets.BenchExplorer(table) explores "
                "it, and gl.Study(problems, target=gl.ReplayTarget(table)) makes a study that searches it."
            )
        return self.study

    @property
    def quiet(self) -> bool:
        """Whether nothing is being timed for this study, here or in another thread."""
        return not (self.worker.timing or (self.study and self.study.running and self._timing))

    @property
    def _timing(self) -> bool:
        return bool(self.target and self.target.noisy)

    def _origin(self, number: int) -> tuple[str, str]:
        if number < len(self.sweep.devices):
            return self.sweep.bases[number], self.sweep.devices[number]
        about = self.require_study().about
        return about["basis"], about["devices"][0]

    def _between(self) -> None:
        self.worker.pause(timing=self._timing)

    def _adopt(self, sweep: Sweep, revision: object) -> None:
        self.number = self._place_in(sweep) if self.version else 0
        self.sweep, self._revision, self.version = sweep, revision, self.version + 1
        self._winners: dict[int, str | None] = {}
        if self.genealogy:
            self.genealogy.update()
        if self._chosen and self._chosen.solution is None:
            self._chosen = self._choice(self._chosen.candidate)
        self.choice = self._chosen or self._leader()

    def _place_in(self, sweep: Sweep) -> int:
        """The selected problem's number in a newer sweep, in which it may have moved or have another label."""
        places = [n for n, problem in enumerate(sweep.problems) if problem == self.problem]
        labelled = [n for n in places if sweep.labels[n] == self.label]
        return (labelled or places or [0])[0]

    def _choice(self, solution: str | Candidate) -> Choice:
        if isinstance(solution, Mapping):
            return Choice(self.study.solution(solution) if self.study else None, dict(solution))
        if self.study:
            return Choice(solution, self.study.candidate(solution), self.study.source(solution))
        if not len(entries := (self.sweep.names == solution).nonzero()[0]):
            raise InputError(f"The table has no valid timing of a solution {solution!r}.")
        return Choice(solution, self.sweep.candidate(entries[0]))

    def _leader(self) -> Choice:
        if len(entries := self.sweep.entries(self.number)):
            return self._choice(self.winner(self.number) or self.sweep.names[entries[0]])
        if not self.study:
            return Choice(None, {})
        space, target = self.study.space, self.target
        starts = target.starts(self.problem) if target and self.problem else []
        return Choice(None, ([start for start in starts if start in space] or space.sample(1))[0])

    @no_collection()
    def _tell(self) -> None:
        for listener in self._listeners:
            if method := listener():
                method()


def _worker_for(study: Study | None) -> Worker:
    """All that show one study, or one file, share a worker. A cell that is run again can then stop the earlier run."""
    _selections[:] = [reference for reference in _selections if reference()]
    for other in (reference() for reference in _selections):
        if (
            study
            and other
            and other.study
            and (other.study is study or (study.path and other.study.path == study.path))
        ):
            return other.worker
    return Worker()


def _sweep_of(study: Study) -> Sweep:
    """Of the present problems. The rows of one that was removed stay in the study."""
    table, problems = study.results, study.problems
    columns = [name for name in (*PROBLEM_COLUMNS, *OPTIONAL_PROBLEM_COLUMNS) if name in table]
    kinds = table.groupby(columns, dropna=False, sort=False)
    present = np.array([problem_of(record) in problems for record in records_of(kinds.head(1)[columns])], bool)
    return Sweep(table if present.all() else table[present[kinds.ngroup()]].reset_index(drop=True), problems)


def _poll(reference: "weakref.ref[Selection]") -> None:
    """Notice what other cells and other processes do to the study, for as long as anything shows it."""
    while selection := reference():
        study = selection.study
        if study and not study.running and not selection.worker.doing:
            with suppress(GemmlabError):
                if study.refresh() or (study.revision, Standing.of(study)) != (selection._revision, selection.standing):
                    selection.refresh()
        del selection, study
        time.sleep(POLL_SECONDS)


def _means(wanted: Problem | str, problem: Problem) -> bool:
    with suppress(InputError):
        return wanted == problem or bool(select(pd.DataFrame([problem.to_dict()]), wanted)[0])
    return False


_recognise = lru_cache(maxsize=64)(recognise)
_writer = lru_cache(maxsize=16)(registry.target_of)
