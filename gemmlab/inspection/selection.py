"""What linked views share: the study or table, and the chosen problem, candidate and baseline."""

import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import pandas as pd

from gemmlab.analysis.naming import select
from gemmlab.checks import checked_rate
from gemmlab.device import Device, recognise
from gemmlab.errors import GemmlabError, InputError, UnsupportedError
from gemmlab.inspection.genealogy import Genealogy
from gemmlab.inspection.sweep import Sweep
from gemmlab.inspection.worker import Progress, Worker
from gemmlab.problem import Problem
from gemmlab.search.space import Candidate
from gemmlab.study import Study
from gemmlab.table import problem_of, records_of
from gemmlab.targets import registry
from gemmlab.targets.base import Target
from gemmlab.targets.replay import ReplayTarget
from gemmlab.targets.written import WriterTarget

POLL_SECONDS = 1.0
Level = float | Mapping[Problem | str, float] | None


class Choice(NamedTuple):
    solution: str | None  # None for a candidate that has not been measured
    candidate: Candidate
    source: str | None = None  # a user's edit of its listing


class Selection:
    """Until a candidate is chosen, it follows the winner. `version` counts the changes of the data."""

    def __init__(self, source: Any, *, vendor: Level = None, peak: Level = None) -> None:
        self.lock = threading.RLock()
        self.worker = Worker(self.refresh)
        self.earlier: list[Study] = []  # studies that were reset or given other sizes
        self.version, self.number = 0, 0
        self.baseline: Choice | None = None
        self.vendors: dict[Problem | None, tuple[str, float] | None] = {}
        self._levels, self._listeners = {"vendor": vendor, "peak": peak}, list[weakref.WeakMethod[Callable[[], None]]]()
        self.load(source)
        for name, level in self._levels.items():
            for gflops in level.values() if isinstance(level, Mapping) else [level] * (level is not None):
                checked_rate(name, gflops)
        if self.study:
            threading.Thread(target=_poll, args=(weakref.ref(self),), name="gemmlab poll", daemon=True).start()

    def load(self, source: Any) -> None:
        """Show a study, the path of a saved one, or a results table."""
        source = Study.open(source) if isinstance(source, str | os.PathLike) else source
        if not isinstance(source, Study | pd.DataFrame):
            raise InputError(f"Expected a study, its path or a results table, got {type(source).__name__}.")
        with self.lock:
            label = self.label if self.version else None
            sweep = Sweep(source.results, source.problems) if isinstance(source, Study) else Sweep(source)
            if not sweep.problems:
                raise InputError("The table has no rows to show.")
            self.study = source if isinstance(source, Study) else None
            self.genealogy = self.study and Genealogy(self.study)
            self.number = sweep.labels.index(label) if label in sweep.labels else 0
            self._chosen: Choice | None = None
            if self.study:
                self.study.follow(self._between)
            self._adopt(sweep, self.study and self.study.revision)
        self._tell()

    def refresh(self) -> None:
        """Catch up with the study, and redraw."""
        with self.lock:
            if self.study:
                self.study.refresh()
                if (revision := self.study.revision) != self._revision:
                    self._adopt(Sweep(self.study.results, self.study.problems), revision)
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

    def restart(self, problems: list[Problem] | None = None) -> None:
        """Carry on with a new study that is set up alike. The old one and its file are kept."""
        old = self.require_study()
        if self.worker.doing or old.running:
            raise InputError("The study is running. Stop it first.")
        new = old.restarted(problems=problems)
        self.earlier.append(old)
        self.worker.error = None
        self.load(new)

    def work(self, doing: str, job: Callable[[], object], progress: Progress | None = None) -> None:
        self.worker.start(doing, job, timing=self._timing, progress=progress)

    def time_vendor(self) -> None:
        """Time the vendor's library on each problem that has a winner and no such timing yet."""
        study = self.require_study()
        if len(study.about["devices"]) > 1 or self._levels["vendor"] is not None:
            return
        winners = study.winners()
        if untimed := [problem for problem in winners if problem not in self.vendors]:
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
    def provenance(self) -> str:
        """Such as "measured on gfx942"."""
        basis, device = self._origin(self.number)
        return f"{basis or 'read from a table'}{f' on {device}' * bool(device)}"

    @property
    def target(self) -> Target | None:
        """None for a table, and for a saved study of the user's own function."""
        with suppress(GemmlabError):
            return self.study.target if self.study else None
        return None

    def writer(self) -> WriterTarget:
        """The study's own target, or for recorded scores the writer that their device's label names."""
        writer = self.target if isinstance(self.target, WriterTarget) else _writer(self._origin(self.number)[1])
        if not (
            writer and self.problem and self.choice.candidate and self.choice.candidate.keys() <= writer.forks.keys()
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
                "This needs a study. To search a table: gl.Study(problems, target=gl.ReplayTarget(table))."
            )
        return self.study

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
        self.sweep, self._revision, self.version = sweep, revision, self.version + 1
        if self.genealogy:
            self.genealogy.update()
        if self._chosen and self._chosen.solution is None:
            self._chosen = self._choice(self._chosen.candidate)
        self.choice = self._chosen or self._leader()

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
            winners = self.study.winners(device=self._origin(self.number)[1]) if self.study else {}
            return self._choice(winners.get(self.problem) or self.sweep.names[entries[0]])  # type: ignore[arg-type]
        if not self.study:
            return Choice(None, {})
        space, target = self.study.space, self.target
        starts = target.starts(self.problem) if target and self.problem else []
        return Choice(None, ([start for start in starts if start in space] or space.sample(1))[0])

    def _tell(self) -> None:
        for listener in self._listeners:
            if method := listener():
                method()


def _poll(reference: "weakref.ref[Selection]") -> None:
    """Notice what other cells and other processes do to the study, for as long as anything shows it."""
    while selection := reference():
        study = selection.study
        if study and not study.running and not selection.worker.doing:
            with suppress(GemmlabError):  # a file that is unreadable now leaves the last good view in place
                if study.refresh() or study.revision != selection._revision:
                    selection.refresh()
        del selection, study
        time.sleep(POLL_SECONDS)


def _means(wanted: Problem | str, problem: Problem) -> bool:
    with suppress(InputError):
        return wanted == problem or bool(select(pd.DataFrame([problem.to_dict()]), wanted)[0])
    return False


_recognise = lru_cache(maxsize=64)(recognise)


@lru_cache(maxsize=16)
def _writer(device: str) -> WriterTarget | None:
    threads = re.search(r", (\d+) threads?$", device)
    for name in device.split(", "):
        with suppress(GemmlabError):
            target = registry.target(name, **({"threads": int(threads[1])} if threads else {}))
            return target if isinstance(target, WriterTarget) else None
    return None
