"""Measuring for an explanation: kernels are timed in turn in the target's measuring process, a slice at a time."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from gemmlab.errors import InputError, KernelError
from gemmlab.inspection.explanation.record import Record
from gemmlab.targets.base import Job
from gemmlab.targets.kernel import Kernel
from gemmlab.targets.profiler import KERNEL, Profiler
from gemmlab.targets.timing import LONG_US, Sample
from gemmlab.text import text_bar

Progress = Callable[[float, str], object]  # is told the share that is done, and what is being done
FEWEST_ROUNDS = 3  # even when the time is up, unless a launch is too long for an interruption to distort it
ENOUGH_ROUNDS = 12  # after which timing ends early, if the timings are steady
STEADY = 0.015  # the most by which the earlier and the later rounds then differ
BUILD_SECONDS = 0.3  # about, for writing, assembling and checking a few kernels


@contextmanager
def reporting(progress: Progress | bool | None) -> Iterator[Progress]:
    if callable(progress):
        yield progress
    elif progress is None or isinstance(progress, bool):
        with text_bar(progress) as redraw:
            yield redraw or (lambda done, doing: None)
    else:
        raise InputError(f"progress is True, False or a function of the share done and a text, got {progress!r}.")


class Recorder:
    """Times kernels within a budget of `seconds`. Measuring the ceilings, which happens once, is not counted."""

    def __init__(self, profiler: Profiler, report: Progress, seconds: float) -> None:
        self.profiler, self._report, self._seconds, self._done = profiler, report, seconds, 0.0
        self._tell("finding this machine's ceilings", 0)
        _ = profiler.peak_gflops
        self._began = time.perf_counter()

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._began

    @property
    def share(self) -> float:
        return min(self.elapsed / self._seconds, 1)

    def has_time_for(self, seconds: float) -> bool:
        """Whether a few more kernels can be built, and then timed for so long."""
        return self.profiler.basis == "measured" and self.elapsed + BUILD_SECONDS + seconds < self._seconds

    def profile(self, kernel: Kernel, *, until: float) -> Record:
        """Time a kernel and its variants, until that share of the time has gone."""
        if self.profiler.basis != "measured":
            return Record()
        self._tell("writing the variants", self._done)
        jobs = {KERNEL: _job(kernel)}
        for name, source in self.profiler.variants(kernel).items():
            jobs[name] = replace(jobs[KERNEL], source=source, variant=name)
        record = self._record(jobs, "timing the sections", until)
        if not record.disturbed:
            self.profiler.learn(kernel.plan, record.quiet_times())
        return record

    def in_turn(self, kernels: Sequence[Kernel], doing: str, *, until: float) -> Record:
        """Check and time kernels, which are named by their places in the sequence."""
        if self.profiler.basis != "measured":
            return Record()
        return self._record({str(index): _job(kernel) for index, kernel in enumerate(kernels)}, doing, until)

    def _record(self, jobs: Mapping[str, Job], doing: str, until: float) -> Record:
        record, first, slices = Record({name: [] for name in jobs}), self._done, 0
        while True:
            self._tell(doing, min(max(self.share, first), first + (until - first) * slices / (slices + 1)))
            began, results = self.elapsed, self.profiler.target.sample(list(jobs.values()))
            if results[0].status != "untimed":
                outcome = {"wrong": "gives a wrong result", "timeout": "hangs"}.get(results[0].status, "failed")
                raise KernelError(f"A kernel {outcome}, so it was not timed: {results[0].note}")
            for name, result in zip(jobs, results, strict=True):
                record.samples[name] += [Sample(*sample) for sample in result.readings["samples"]]
                record.traces += result.readings["traces"]
            slices += 1
            one_round = sum(own[-1].us for own in record.samples.values()) / 1e6
            next_slice = self.elapsed - began if slices > 1 else max(one_round, 0.1)
            if _enough(record, slices, late=self.elapsed + next_slice > until * self._seconds):
                self._tell(doing, until)
                return record

    def _tell(self, doing: str, done: float) -> None:
        self._done = max(self._done, done)
        self._report(self._done, doing)


def _job(kernel: Kernel) -> Job:
    planned_n = (kernel.original or kernel).problem.n if kernel.schedule.any_n else None
    return Job(kernel.problem, kernel.candidate, source=kernel.source if kernel.edited else None, planned_n=planned_n)


def _enough(record: Record, slices: int, *, late: bool) -> bool:
    if late:
        longest = max(own[0].us for own in record.samples.values())
        return record.rounds >= (1 if longest > 3 * LONG_US else 2 if longest > LONG_US else FEWEST_ROUNDS)
    if record.rounds < ENOUGH_ROUNDS or slices < 3 or record.disturbed:
        return False
    middle = record.rounds // 2
    early, later = (record.only(rounds).quiet_times() for rounds in (range(middle), range(middle, record.rounds)))
    return max(abs(early[name] - later[name]) for name in early) < STEADY * max(early.values())
