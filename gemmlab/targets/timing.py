"""Checking and timing, as a measuring process does them on any device."""

import math
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gemmlab.problem import Problem
from gemmlab.targets.base import Measurement

Timer = Callable[[], float]  # runs a batch of launches, and returns the microseconds that one took
LONG_US = 50_000  # a hiccup of the machine cannot distort a launch this long by much


class Pace(NamedTuple):
    """A contestant is timed for this long, within these counts of batches."""

    seconds: float
    fewest: int
    most: int


class Rig(ABC):
    """One problem's random operands on one device, and the means to check and time kernels on them."""

    clearly_slower = 1.15  # times the best so far
    search: Pace
    final: Pace
    nbytes: int

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @abstractmethod
    def check(self, kernel: Any, alpha: float, beta: float) -> str | None:
        """Run once on a poisoned output between guard zones. Returns what was wrong, if anything."""

    @abstractmethod
    def timer(self, kernel: Any) -> Timer:
        """For a kernel that has just passed `check`, which was its warm-up."""

    def vendors(self) -> dict[str, Timer]:
        """The libraries that a user would otherwise call."""
        return {}

    def settle(self) -> None:
        """Wait until the last contestant has stopped disturbing the device."""

    def time(self, timer: Timer, best_us: float | None) -> list[float]:
        """One candidate's samples. It is cut short once even its best is clearly slow."""
        samples, began = [timer()], time.perf_counter()
        while not _enough(self.search, len(samples), time.perf_counter() - began):
            margin = self.clearly_slower if len(samples) > 1 or samples[0] > LONG_US else math.inf
            if best_us and min(samples) > margin * best_us:
                break
            samples.append(timer())
        return samples

    def race(self, timers: Sequence[Timer], *, settle: bool = False) -> list[list[float]]:
        """Samples of each, taken in turn so that drift hits all alike. Each round starts with a different one."""
        samples: list[list[float]] = [[] for _ in timers]
        began, rounds = time.perf_counter(), 0
        while not _enough(self.final, rounds, (time.perf_counter() - began) / len(timers)):
            for turn in range(rounds, rounds + len(timers)):
                if settle:
                    self.settle()
                samples[turn % len(timers)].append(timers[turn % len(timers)]())
            rounds += 1
        return samples

    def summary(self, samples: Sequence[float], costs: dict[str, int] | None = None) -> Measurement:
        """The median, with the interquartile range over it as the spread."""
        us, spread = statistics.median_low(samples), None
        if len(samples) > 1:
            low, _, high = statistics.quantiles(samples, n=4, method="inclusive")
            spread = (high - low) / us
        return Measurement("ok", self.problem.flops / us / 1e3, us, spread, costs or {})


class Paced:
    """A timer that follows each sample with one of a kernel whose time is known, and scales it by that one's drift.

    On a shared machine, speed moves by half from one second to the next, which would bury a search's differences.
    """

    def __init__(self, timer: Timer, pacer: Timer, known_us: float) -> None:
        self._timer, self._pacer, self._known_us, self.drifts = timer, pacer, known_us, list[float]()

    def __call__(self) -> float:
        us = self._timer()
        self.drifts.append(self._pacer() / self._known_us)
        return us / self.drifts[-1]

    @property
    def note(self) -> str:
        return _drift_note(statistics.median(self.drifts))


def without_drift(result: Measurement, drift: float) -> Measurement:
    if result.us is None or result.gflops is None:
        return result
    return replace(result, us=result.us / drift, gflops=result.gflops * drift, note=_drift_note(drift))


def _drift_note(drift: float) -> str:
    return f"scaled for drift: the machine took {drift:.2f} times as long as at first" if abs(drift - 1) > 0.03 else ""


def levelled(samples: Sequence[Sequence[float]]) -> list[list[float]]:
    """The samples of a race between near equals, less the drift that hit whole rounds."""
    rounds = [statistics.median(times) for times in zip(*samples, strict=True)]
    usual = statistics.median(rounds)
    return [[us * usual / level for us, level in zip(times, rounds, strict=True)] for times in samples]


def _enough(pace: Pace, count: int, seconds: float) -> bool:
    """A slow kernel may stop short of `fewest` once it has had many times its share."""
    patience = 1 if count >= pace.fewest else 16
    return count >= pace.most or (count >= max(pace.fewest // 2, 2) and seconds >= patience * pace.seconds)
