"""Timing kernels and their variants in turn, in the measuring process. The samples go back as they are."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gemmlab.kernels.tile import FIELDS, PHASES
from gemmlab.targets.base import Job, Measurement, Target
from gemmlab.targets.kernel import Kernel
from gemmlab.targets.profiler import TRACED
from gemmlab.targets.timing import LONG_US, Harness, Timer

SLICE_SECONDS = 0.1  # one request's, so that the caller can show progress, and stop


class _Timed(NamedTuple):
    timer: Timer
    read_trace: Callable[[], tuple[np.ndarray, float]] | None = None


class Sampler:
    """It keeps the timers of the latest request, as the next is usually the same."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._harness: Harness | None = None
        self._timed: dict[Kernel, _Timed] = {}

    def sample(self, harness: Harness, jobs: Sequence[Job], kernels: Sequence[Kernel]) -> list[Measurement]:
        """At least one round. Stops at the first kernel that is wrong, and then returns only that one."""
        if harness is not self._harness or list(self._timed) != list(dict.fromkeys(kernels)):
            self._harness, self._timed = harness, {}
            for job, kernel in zip(jobs, kernels, strict=True):
                if not job.variant and (fault := harness.check(kernel, 1.0, harness.problem.beta or 0.0)):
                    return [Measurement("wrong", note=fault)]
                read = self.target.profiler(job.problem).attach_trace(kernel) if job.variant == TRACED else None
                self._timed[kernel] = _Timed(harness.timer(kernel), read)
        readings: list[dict[str, list[Any]]] = [{"samples": [], "traces": []} for _ in jobs]
        began, slow_to_read = time.perf_counter(), False  # a large trace is read once, and stands for every round
        while not readings[0]["samples"] or time.perf_counter() - began < SLICE_SECONDS:
            for index, kernel in enumerate(kernels):
                timer, read = self._timed[kernel]
                us = timer()
                # Each finds the caches as the one before left them, and the first follows a variant that read little.
                if index == 0 and us < LONG_US:
                    us = timer()
                readings[index]["samples"].append((us, harness.stalled))
                if read:
                    traces, reading = readings[index]["traces"], time.perf_counter()
                    traces.append(traces[-1] if traces and slow_to_read else summarise(*read()))
                    slow_to_read = slow_to_read or time.perf_counter() - reading > SLICE_SECONDS / 10
        return [Measurement("untimed", readings=each) for each in readings]


def summarise(rows: np.ndarray, ticks_per_us: float) -> dict[str, float]:
    """A trace's `span`, and the time that its processors spent in each phase, or `between` workers, in all.

    The `tail` is how long fix-ups went on after the last worker had finished multiplying.
    Workers that share a processor share its time. Rows that an earlier launch left are older than a worker's first.
    """
    rows = rows[:, : np.count_nonzero(rows[:, :, 0].any(axis=0))]
    phase, unit, stamp = (rows[:, :, FIELDS.index(name)] for name in ("phase", "unit", "time"))
    current = (phase > 0) & (stamp >= stamp[:, :1])
    stamp = np.where(current, stamp - stamp[:, 0].min(), 0) / ticks_per_us
    lengths = np.where(current[:, 1:], np.diff(stamp, axis=1), 0)
    order = np.lexsort((stamp[:, 0], unit[:, 0]))
    units, starts, stops = unit[order, 0], stamp[order, 0], stamp.max(axis=1)[order]
    busy = present = 0.0
    for own in np.split(np.arange(len(units)), np.flatnonzero(np.diff(units)) + 1):
        reached = np.maximum.accumulate(stops[own])
        present += reached[-1] - starts[own][0]
        busy += reached[-1] - starts[own][0] - np.maximum(starts[own][1:] - reached[:-1], 0).sum()
    scale = busy / (lengths.sum() or 1)
    phases = {name: scale * lengths[phase[:, 1:] == PHASES.index(name)].sum() for name in PHASES[2:]}
    last = {name: stamp[phase == PHASES.index(name)].max(initial=0) for name in ("compute", "add")}
    whole = {"between": present - busy, "span": stops.max(), "tail": max(last["add"] - last["compute"], 0)}
    return {name: float(us) for name, us in (phases | whole).items()}
