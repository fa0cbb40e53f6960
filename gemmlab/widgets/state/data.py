"""The data that linked views show: a study or a results table, kept up to date, and its reference lines."""

import copy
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
from gemmlab.errors import FormatError, GemmlabError, InputError, StudyError
from gemmlab.formats.assembly.listing import is_listing
from gemmlab.formats.bench import read_bench
from gemmlab.gemm.ceilings import Ceilings, cached_ceilings
from gemmlab.gemm.device import recognise
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import OPTIONAL_PROBLEM_COLUMNS, PROBLEM_COLUMNS, problem_of, records_of
from gemmlab.study import Study
from gemmlab.study.storage import NotAStudyError
from gemmlab.targets.base import Target
from gemmlab.widgets.state.index import ResultIndex
from gemmlab.widgets.state.lineage import Lineage
from gemmlab.widgets.state.tasks import Listeners, Progress, TaskRunner

POLL_SECONDS = 1.0
Level = float | Mapping[Problem | str, float] | None  # GFLOPS, for all problems or by problem
Levels = dict[str, tuple[str, float]]  # the caption and GFLOPS of "vendor" and "peak"
_sources: "list[weakref.ref[DataSource]]" = []
_recognise = lru_cache(maxsize=64)(recognise)


class ReferenceLines:
    """The vendor library's speed and the peak on each problem. What the user gave outranks what is timed or known."""

    def __init__(self, vendor: Level = None, peak: Level = None) -> None:
        self.vendors: dict[Problem | None, tuple[str, float] | None] = {}  # the fastest that was timed
        self._ceilings: dict[tuple[str, str], Ceilings | None] = {}  # by device and type
        self._given = {name: level for name, level in {"vendor": vendor, "peak": peak}.items() if level is not None}
        for name, level in self._given.items():
            for gflops in level.values() if isinstance(level, Mapping) else [level]:
                checked_rate(name, gflops)

    def of(self, problem: Problem | None, device: str, first_choice: float | None) -> Levels:
        found: Levels = {}
        if timed := self.vendors.get(problem):
            found["vendor"] = timed
        elif first_choice:
            found["vendor"] = "library's first choice", first_choice
        if problem and (known := _recognise(device)) and (peak := known.peak(problem.dtype)):
            found["peak"] = "data-sheet peak", peak
        elif problem and (
            measured := cached_ceilings(device, problem.dtype) or self._ceilings.get((device, problem.dtype))
        ):
            found["peak"] = "measured peak", measured.peak_gflops
        for name, level in self._given.items():
            if (gflops := _rate_for(problem, level)) is not None:
                found[name] = "vendor library" if name == "vendor" else name, float(gflops)
        return found

    def measure_peak(self, study: Study, tasks: TaskRunner) -> None:
        """Find the ceilings of each of the study's types, where its target can measure them."""
        for key in {(study.target.device, problem.dtype) for problem in study.winners()} - self._ceilings.keys():
            if "peak" not in self._given and not tasks.stopping.is_set():
                tasks.turn_to("measuring the peak")
                self._ceilings[key] = study.target.ceilings(key[1])

    def time_vendor(self, study: Study, tasks: TaskRunner) -> None:
        """Time the vendor's library on each problem that has a winner and no such timing yet."""
        if len(study.about["devices"]) > 1 or "vendor" in self._given or tasks.stopping.is_set():
            return
        winners = study.winners()
        if untimed := [problem for problem in winners if problem not in self.vendors]:
            tasks.turn_to("timing the vendor's library")
            timed = dict[Problem | None, tuple[str, float] | None]()
            for row in records_of(study.versus_vendor(problems=untimed, stop=tasks.stopping)):
                problem = problem_of(row)
                fastest = timed.setdefault(problem, None)
                if row["solution"] != winners[problem] and row.get("gflops", 0) > (fastest[1] if fastest else 0):
                    timed[problem] = row["solution"], row["gflops"]
            self.vendors = self.vendors | timed


def _rate_for(problem: Problem | None, level: Level) -> float | None:
    if not isinstance(level, Mapping):
        return level
    for wanted, gflops in level.items():
        with suppress(InputError):
            if problem and (wanted == problem or select(pd.DataFrame([problem.to_dict()]), wanted)[0]):
                return gflops
    return None


class StudyStatus(NamedTuple):
    """What can change about a study while its measurements stay as they are."""

    path: Path | None = None
    saved: bool = False
    running: bool = False
    stopped: str | None = None
    withheld: tuple[str, ...] = ()

    @classmethod
    def of(cls, study: Study) -> "StudyStatus":
        return cls(study.path, study.saved, study.running, study.stopped, tuple(study.withheld))


class DataSource:
    """A study or a table, with its index and the tasks that run on it. Problems are known by their number in the index.

    `version` counts the changes of the data, and `loads` its replacements. The listeners are called under `lock`.
    """

    def __init__(self, source: Any, lines: ReferenceLines, lock: Any = None) -> None:
        self.lines, self.lock, self.listeners = lines, lock or threading.RLock(), Listeners()
        self.version = self.loads = 0
        self.study: Study | None = None
        self.earlier: list[Study] = []
        self.load(source)
        _sources.append(weakref.ref(self))
        if self.study:
            threading.Thread(target=_poll, args=(weakref.ref(self),), name="gemmlab poll", daemon=True).start()

    @no_collection()
    def load(self, source: Any) -> None:
        """Show a study, a results table, or the path of either."""
        source = study_or_table(source) if isinstance(source, str | os.PathLike) else source
        if not isinstance(source, Study | pd.DataFrame):
            raise InputError(f"Expected a study, its path or a results table, got {type(source).__name__}.")
        study = source if isinstance(source, Study) else None
        with self.lock:
            revision = study and study.revision
            index = _index_of(source) if isinstance(source, Study) else ResultIndex(source)
            if not index.problems:
                raise InputError("The table has no rows to show.")
            self.tasks = _tasks_of(study) if study else TaskRunner()
            self.tasks.listeners.add(self.refresh)
            self.study, self.lineage = study, study and Lineage(study)
            self.status = StudyStatus.of(study) if study else StudyStatus()
            self.lines.vendors = {}
            self.loads += 1
            if study:
                study.follow(self._between)
            self._adopt(index, revision)
            self.listeners.call()

    @no_collection()
    def refresh(self) -> None:
        """Catch up with the study, and redraw."""
        with self.lock:
            if self.study:
                with suppress(GemmlabError):  # a file that is unreadable now leaves the last good view in place
                    self.study.refresh()
                self.status = StudyStatus.of(self.study)
                if (revision := self.study.revision) != self._revision:
                    self._adopt(_index_of(self.study), revision)
            self.listeners.call()

    def restart(self, problems: list[Problem] | None = None) -> None:
        """Begin the search afresh, or go on with other problems. Every measurement and the file are kept."""
        study = self.require_study()
        if self.tasks.doing:
            raise InputError("The study is running. Stop it first.")
        self.tasks.error = None
        try:
            if problems is None:
                study.reset()
                # Reset is documented to change `lab.study`. The copy is a second handle on the same study.
                self.earlier.append(study)
                self.study = copy.copy(study)
            else:
                study.problems = problems
        finally:  # a change that could not be written is made all the same
            self.refresh()

    def start(self, doing: str, task: Callable[[], object], progress: Progress | None = None) -> None:
        """Run a task that measures on the study's target, in the background."""
        self.tasks.start(doing, task, timing=self._timing, progress=progress)

    def require_study(self) -> Study:
        if self.study is None:
            raise InputError(
                "This view needs a study, and that is a table of results. gl.widgets.BenchExplorer(table) explores "
                "it, and gl.Study(problems, target=gl.ReplayTarget(table)) makes a study that searches it."
            )
        return self.study

    @property
    def target(self) -> Target | None:
        """None for a table, and for a saved study of the user's own function."""
        with suppress(GemmlabError):
            return self.study.target if self.study else None
        return None

    @property
    def can_measure(self) -> bool:
        """False for a table, and for a config that was opened with no target."""
        return self.study is not None and (self.target is None or self.target.measures)

    @property
    def quiet(self) -> bool:
        """Whether nothing is being timed for this study, here or in another thread."""
        return not (self.tasks.timing or (self.study and self.study.running and self._timing))

    def winner(self, number: int) -> str | None:
        """The study's own choice on a problem. None for a table."""
        if number not in self._winners:
            winners = self.study.winners(device=self.device(number)) if self.study else {}
            self._winners[number] = winners.get(self.index.problems[number])  # type: ignore[arg-type]
        return self._winners[number]

    def device(self, number: int) -> str:
        devices = self.index.devices
        return devices[number] if number < len(devices) else self.require_study().about["devices"][0]

    def provenance(self, number: int) -> str:
        """Such as "measured on gfx942"."""
        bases, device = self.index.bases, self.device(number)
        basis = (bases[number] if number < len(bases) else self.require_study().about["basis"]) or "read from a table"
        return f"{basis} on {device}" if device else basis

    def levels(self, number: int) -> Levels:
        """A problem's reference lines, where they are known."""
        return self.lines.of(self.index.problems[number], self.device(number), self.index.first_choice(number))

    @property
    def _timing(self) -> bool:
        return bool(self.target and self.target.noisy)

    def _between(self) -> None:
        self.tasks.pause(timing=self._timing)

    def _adopt(self, index: ResultIndex, revision: object) -> None:
        self.index, self._revision, self.version = index, revision, self.version + 1
        self._winners: dict[int, str | None] = {}
        if self.lineage:
            self.lineage.update()


def _tasks_of(study: Study) -> TaskRunner:
    """All that show one study, or one file, share a runner. A cell that is run again can then stop the earlier run."""
    _sources[:] = [reference for reference in _sources if reference()]
    for other in filter(None, (reference() for reference in _sources)):
        if study in (other.study, *other.earlier) or (study.path and other.study and other.study.path == study.path):
            return other.tasks
    return TaskRunner()


def _index_of(study: Study) -> ResultIndex:
    """Of the present problems. The rows of one that was removed stay in the study."""
    table, problems = study.results, study.problems
    columns = [name for name in (*PROBLEM_COLUMNS, *OPTIONAL_PROBLEM_COLUMNS) if name in table]
    kinds = table.groupby(columns, dropna=False, sort=False)
    present = np.array([problem_of(record) in problems for record in records_of(kinds.head(1)[columns])], bool)
    expected: list[Problem | None] = [*problems] or [None]  # a config's block may have no sizes
    return ResultIndex(table if present.all() else table[present[kinds.ngroup()]].reset_index(drop=True), expected)


def _poll(reference: "weakref.ref[DataSource]") -> None:
    """Notice what other cells and other processes do to the study, for as long as anything shows it."""
    while data := reference():
        study = data.study
        if study and not study.running and not data.tasks.doing:
            with suppress(GemmlabError):
                if study.refresh() or (study.revision, StudyStatus.of(study)) != (data._revision, data.status):
                    data.refresh()
        del data, study
        time.sleep(POLL_SECONDS)


def study_or_table(path: str | os.PathLike[str], target: Target | None = None) -> Study | pd.DataFrame:
    """A file of any other kind is refused with the call that opens it."""
    if is_listing(path) and os.path.isfile(path):
        raise InputError(
            f"{path} is a listing, which gl.widgets.AssemblyInspector(path) opens. "
            "study.measure(candidate, source=text) adds your edit of a kernel's listing to a study."
        )
    try:
        return Study.open(path, target)
    except NotAStudyError:
        pass
    except StudyError:
        if not os.path.isdir(path):
            raise
    try:
        return read_bench(path)
    except FormatError as error:
        if "gl." in str(error) or Path(path).suffix.lower() not in (".yaml", ".yml"):
            raise
        raise FormatError(
            f"{path} holds neither a study nor results. gl.read_config opens a Tensile config, gl.read_workload a "
            "workload, and a list of fork parameters can be pasted into the editor of a study's Lab."
        ) from None
