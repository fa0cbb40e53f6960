"""Candidates in, rows out: each measurement joins the history, and the file, as soon as it is known."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from gemmlab.errors import StudyError
from gemmlab.search.genes import plain
from gemmlab.search.space import Candidate
from gemmlab.store import Store
from gemmlab.studies.history import Row
from gemmlab.studies.limits import Limits
from gemmlab.studies.local import Local
from gemmlab.studies.setup import Setup
from gemmlab.table import STATUSES
from gemmlab.targets.base import Job, Measurement
from gemmlab.targets.cluster import Cluster

_SAVE_SECONDS = 0.1  # within one candidate, quicker measurements than this share a commit
_CONFIRM_SHARE = 0.2  # of a time limit, at most
FINALISTS = 5
CONFIRM_COST = 2  # a finalist's timing takes about this many of the search's


class Bench:
    def __init__(self, setup: Setup, site: Local | Cluster, store: Store | None) -> None:
        self.setup, self.history, self.target, self.site, self.store = setup, setup.history, setup.target, site, store
        self._seconds, self._jobs = 0.0, 0
        self._saved_at = 0.0

    @property
    def job_seconds(self) -> float:
        """What a measurement has taken on average, building included."""
        return self._seconds / max(self._jobs, 1)

    def save(self) -> None:
        if self.store:
            self.store.save(self.history)

    def out_of_time(self, limits: Limits) -> bool:
        """Whether the search must end now, to leave time for confirmation."""
        if limits.stopped or limits.seconds is None:
            return limits.stopped
        confirming = len(self.history.active) * FINALISTS * max(2 * CONFIRM_COST * self.job_seconds, 0.2)
        reserve = min(confirming, _CONFIRM_SHARE * limits.seconds) if self.target.noisy else 0.0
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
            if self.history.lacking(entry) and (begun or not limits.spent(count)):
                count += not begun
                yield self.entry(candidate)

    def measure(self, entries: Iterable[int], generation: int | None, limits: Limits, *, cut: bool = True) -> None:
        """Give each entry the rows that it lacks, until time is up. With `cut`, slow ones get a rough timing."""
        pairs = ((entry, task) for entry in entries for task in self.history.lacking(entry))
        while not self.out_of_time(limits) and (chunk := list(islice(pairs, self.site.appetite))):
            self._measure_chunk(chunk, generation, limits, cut)

    def job(self, entry: int, task: int, best_us: float | None = None) -> Job:
        _, candidate, source = self.history.entries[entry]
        assert not self.setup.withheld(entry)
        # A copy, in case the user's function edits its argument.
        return Job(self.history.tasks[task].problem, plain(candidate, "candidate"), best_us, source)

    def row(self, entry: int, task: int, generation: int | None, measurement: Measurement, heat: int = 0) -> Row:
        row = row_of(entry, task, generation, measurement, heat)
        return row._replace(impossible=row.gflops is not None and row.gflops > self.setup.ceiling(task))

    def _measure_chunk(
        self, chunk: Sequence[tuple[int, int]], generation: int | None, limits: Limits, cut: bool
    ) -> None:
        pairs, jobs, skipped = [], [], dict[int, list[Row]]()
        for entry, task in chunk:
            leader = self.history.leader(task) if cut else None
            job = self.job(entry, task, leader.rank_us if leader else None)
            if broken := self.target.rejections(job.problem, job.candidate):
                note = "; ".join(f"{rule}: {sentence}" for rule, sentence in broken.items())
                skipped.setdefault(entry, []).append(row_of(entry, task, generation, Measurement("skipped", note=note)))
            else:
                pairs.append((entry, task))
                jobs.append((self.history.tasks[task].device, job))
        # An entry's skipped rows wait for its first measurement, so one that time cuts off costs no budget.
        for entry in sorted(skipped.keys() - {entry for entry, _ in pairs}):
            self._add(skipped.pop(entry), limits)
        stream = self.site.measure(jobs, lambda: self.out_of_time(limits))
        try:
            began = time.monotonic()
            for index, measurement in stream:
                self._seconds, self._jobs = self._seconds + time.monotonic() - began, self._jobs + 1
                entry, task = pairs[index]
                self._add([*skipped.pop(entry, []), self.row(entry, task, generation, measurement)], limits)
                began = time.monotonic()
        finally:
            stream.close()

    def _add(self, rows: Sequence[Row], limits: Limits) -> None:
        self.history.rows.extend(rows)
        finished = not self.history.lacking(rows[0].entry)
        if finished or time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self.save()
            self._saved_at = time.monotonic()
        if finished and limits.watch:
            limits.watch()


def row_of(entry: int, task: int, generation: int | None, measurement: Measurement, heat: int = 0) -> Row:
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
    noise = _finite(measurement.estimate_us), _finite(measurement.stalled), bool(measurement.disturbed)
    return Row(entry, task, generation, heat, status, gflops, us, _finite(measurement.spread), costs, note, *noise)


def _finite(value: float | None) -> float | None:
    # Adding zero turns -0.0, which SQLite does not keep, into 0.0.
    return float(value) + 0.0 if value is not None and math.isfinite(value) else None
