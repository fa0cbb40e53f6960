"""Candidates in, rows out: each measurement joins the history, and the file, as soon as it is known."""

import math
import numbers
import statistics
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from gemmlab.checks import checked_count
from gemmlab.errors import InputError, StudyError
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import LISTING_FILE, STATUSES
from gemmlab.search.genes import plain
from gemmlab.search.space import Candidate
from gemmlab.study import ranking
from gemmlab.study.history import History, Row
from gemmlab.study.spec import StudySpec
from gemmlab.targets.base import Job, Measurement, Target
from gemmlab.targets.executors import Executor

SAVE_SECONDS = 0.1  # within one candidate, quicker measurements than this share a commit
CONFIRM_SHARE = 0.2  # of a time limit, at most
CONFIRM_COST = 2  # a finalist's timing takes about this many of the search's
BUILT_AT_ONCE = 64  # candidates


@dataclass
class Limits:
    """When a run must stop."""

    budget: int | None = None
    seconds: float | None = None
    stop: threading.Event | None = None
    watch: Callable[[], object] | None = None  # called after each candidate, while nothing is being timed here
    started: float = field(default_factory=lambda: time.monotonic())
    redraw: Callable[[], object] | None = None  # called after each measurement, as a candidate may have many

    def __post_init__(self) -> None:
        if self.budget is not None:
            self.budget = checked_count("budget", self.budget)
        if self.seconds is not None:
            if isinstance(self.seconds, bool) or not isinstance(self.seconds, numbers.Real) or not self.seconds >= 0:
                raise InputError(f"seconds must be a number that is not negative, got {self.seconds!r}.")
            self.seconds = float(self.seconds)
        if self.stop is not None and not hasattr(self.stop, "is_set"):
            raise InputError(f"stop must be a threading.Event, got {self.stop!r}.")
        if self.watch is not None and not callable(self.watch):
            raise InputError(f"watch must be a function that takes no arguments, got {self.watch!r}.")

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def left(self) -> float:
        return math.inf if self.seconds is None else self.seconds - self.elapsed

    @property
    def stopped(self) -> bool:
        return self.stop is not None and self.stop.is_set()

    def spent(self, measured: int) -> bool:
        return self.budget is not None and measured >= self.budget


@dataclass
class Evaluator:
    """It adds to the history, and then calls `save`. Of the edited listings, it runs only the `trusted` ones."""

    spec: StudySpec
    history: History
    target: Target
    executor: Executor
    trusted: Collection[str]
    save: Callable[[], None]
    _seconds: float = 0.0
    _jobs: int = 0
    _saved_at: float = 0.0
    _task_seconds: dict[int, list[float]] = field(default_factory=dict)  # that each measurement took

    @property
    def job_seconds(self) -> float:
        """What a measurement has taken on average, building included."""
        return self._seconds / max(self._jobs, 1)

    def out_of_time(self, limits: Limits) -> bool:
        """Whether the search must end now, to leave time for confirmation."""
        if limits.stopped or limits.seconds is None:
            return limits.stopped
        confirming = len(self.spec.active) * ranking.FINALISTS * max(2 * CONFIRM_COST * self.job_seconds, 0.2)
        reserve = min(confirming, CONFIRM_SHARE * limits.seconds) if self.target.noisy else 0.0
        return limits.left <= reserve

    def entry(self, candidate: Candidate) -> int:
        found = self.history.find(candidate)
        return self.history.enter(candidate, self.target.solution(candidate)) if found is None else found

    def within_budget(self, candidates: Iterable[Candidate], limits: Limits) -> Iterator[int]:
        """The entries still to measure. One that is begun has been paid for, and is always finished."""
        count = self.history.measured
        for candidate in candidates:
            entry = self.history.find(candidate)
            begun = self.history.scored(entry)
            if self.history.lacking(entry, self.spec.active) and (begun or not limits.spent(count)):
                count += not begun
                yield self.entry(candidate)

    def measure(self, entries: Iterable[int], generation: int | None, limits: Limits, *, cut: bool = True) -> None:
        """Give each entry the rows that it lacks, until time is up. With `cut`, slow ones get a rough timing."""
        pairs = ((entry, task) for entry in entries for task in self.history.lacking(entry, self.spec.active))
        while not self.out_of_time(limits) and (batch := list(islice(pairs, self.executor.batch_size))):
            self._measure_batch(batch, generation, limits, cut)

    def skip_others(self, entry: int, problem: Problem) -> None:
        """Keep an edited listing from the problems that it was not written for."""
        skipped = Measurement("skipped", note=f"The listing was edited for {problem}.")
        others = (
            task for task in self.history.lacking(entry, self.spec.active) if self.spec.tasks[task].problem != problem
        )
        self.history.rows.extend([row_of(entry, task, None, skipped) for task in others])

    def confirm(self, champions: Sequence[int], limits: Limits) -> None:
        """On each task, time finalists in turn until the winner has met every rival that seems faster.

        The fastest of many noisy timings is partly luck.
        """
        edits = {index: each.source for index, each in enumerate(self.history.entries) if each.source is not None}
        withheld = {entry for entry, source in edits.items() if source not in self.trusted}
        tasks = [(task, rows) for task, rows in ranking.by_task(self.history.rows).items() if task in self.spec.active]
        for done, (task, rows) in enumerate(tasks):
            timed: set[int] = set()
            while not limits.stopped and limits.left > 0:
                finalists = ranking.finalists(rows, champions, timed, edits.keys() - withheld)
                finalists = [entry for entry in finalists if entry not in withheld]
                # One size may take far longer than the average.
                seconds = max(self.job_seconds, statistics.median(self._task_seconds.get(task, [0])), 1e-9)
                affordable = limits.left / (len(tasks) - done) / (CONFIRM_COST * seconds)
                # A challenger can only be judged beside the winner, which takes time for two.
                if timed.issuperset(finalists) or (timed.intersection(finalists) and affordable < 2):
                    break
                finalists = finalists[: int(max(1, min(affordable, len(finalists))))]
                jobs, number = [self._job(entry, task) for entry in finalists], ranking.latest_round(rows) + 1
                results = zip(finalists, self.executor.confirm(self.spec.tasks[task].device, jobs), strict=True)
                new = [self._row(entry, task, None, result, number) for entry, result in results]
                self._add(new, limits)
                rows += new
                timed.update(finalists)

    def _measure_batch(
        self, batch: Sequence[tuple[int, int]], generation: int | None, limits: Limits, cut: bool
    ) -> None:
        pairs, jobs, skipped = [], [], dict[int, list[Row]]()
        for entry, task in batch:
            leader = self.history.leader(task) if cut else None
            job = self._job(entry, task, leader.rank_us if leader else None)
            if broken := self.target.rejections(job.problem, job.candidate):
                note = "; ".join(f"{rule}: {sentence}" for rule, sentence in broken.items())
                skipped.setdefault(entry, []).append(row_of(entry, task, generation, Measurement("skipped", note=note)))
            else:
                pairs.append((entry, task))
                jobs.append((self.spec.tasks[task].device, job))
        # An entry's skipped rows wait for its first measurement, so one that time cuts off costs no budget.
        for entry in sorted(skipped.keys() - {entry for entry, _ in pairs}):
            self._add(skipped.pop(entry), limits)
        stream = self.executor.measure(jobs, lambda: self.out_of_time(limits))
        try:
            began = time.perf_counter()
            for index, measurement in stream:
                (entry, task), seconds = pairs[index], time.perf_counter() - began
                self._seconds, self._jobs = self._seconds + seconds, self._jobs + 1
                self._task_seconds.setdefault(task, []).append(seconds)
                self._add([*skipped.pop(entry, []), self._row(entry, task, generation, measurement)], limits)
                began = time.perf_counter()
        finally:
            stream.close()

    def _job(self, entry: int, task: int, best_us: float | None = None) -> Job:
        _, candidate, source = self.history.entries[entry]
        assert source is None or source in self.trusted
        # A copy, in case the user's function edits its argument.
        return Job(self.spec.tasks[task].problem, plain(candidate, "candidate"), best_us, source)

    def _row(self, entry: int, task: int, generation: int | None, measurement: Measurement, round: int = 0) -> Row:
        row, (problem, device) = row_of(entry, task, generation, measurement, round), self.spec.tasks[task]
        ceiling = self.target.ceiling_gflops(problem, device=device) or math.inf
        return row._replace(impossible=True) if (row.gflops or 0) > ceiling else row

    def _add(self, rows: Sequence[Row], limits: Limits) -> None:
        self.history.rows.extend(rows)
        finished = rows[0].round or not self.history.lacking(rows[0].entry, self.spec.active)
        if finished or time.monotonic() - self._saved_at > SAVE_SECONDS:
            self.save()
            self._saved_at = time.monotonic()
        if limits.redraw:
            limits.redraw()
        if finished and limits.watch:
            limits.watch()


def build(spec: StudySpec, target: Target, candidates: Iterator[Candidate]) -> tuple[StudySpec, History]:
    """Write and assemble kernels, and run none. Gives a history of its own, with an untimed or failed row for each."""
    spec, built = replace(spec, devices=spec.devices[:1]), History()
    while batch := list(islice(candidates, BUILT_AT_ONCE)):
        entries = [built.enter(candidate, target.solution(candidate)) for candidate in batch]
        jobs = {
            (entry, task): Job(problem, candidate)
            for entry, candidate in zip(entries, batch, strict=True)
            for task, problem in zip(spec.active, spec.problems, strict=True)
            if not target.rejections(problem, candidate)
        }
        results = zip(jobs, target.build(list(jobs.values())), strict=True)
        built.rows += [row_of(entry, task, None, result) for (entry, task), result in results]
    return spec, built


def row_of(entry: int, task: int, generation: int | None, measurement: Measurement, round: int = 0) -> Row:
    """The row for a measurement, with only plain numbers and text that a file can hold."""
    status, note = measurement.status, measurement.note.encode(errors="replace").decode()
    if status not in STATUSES:
        raise StudyError(f"The target gave the status {status!r}. A status is one of: {', '.join(STATUSES)}.")
    gflops, us = _finite(measurement.gflops), _finite(measurement.us)
    if status == "ok" and (gflops is None or us is None):
        status, note = "failed", f"the target gave {measurement.gflops} GFLOPS in {measurement.us} µs"
    if status != "ok":
        gflops = us = None
    costs = {name: plain(cost, name) for name, cost in measurement.costs.items() if _finite(cost) is not None}
    if measurement.listing_file:  # it is kept among the costs, each of which becomes a column
        costs[LISTING_FILE] = measurement.listing_file
    noise = _finite(measurement.estimate_us), _finite(measurement.stalled), bool(measurement.disturbed)
    return Row(entry, task, generation, round, status, gflops, us, _finite(measurement.spread), costs, note, *noise)


def _finite(value: float | None) -> float | None:
    # Adding zero turns -0.0, which SQLite does not keep, into 0.0.
    return float(value) + 0.0 if value is not None and math.isfinite(value) else None
