"""The harness, which checks and times kernels in a measuring process, and the statistics of its samples.

A measurement's `us` is always one of its samples, as the clock gave it. Noise decides which samples count, whether
more are taken, and `estimate_us`, by which a search ranks.
"""

import math
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.problem import Problem
from gemmlab.targets.base import Measurement

Timer = Callable[[], float]  # runs a batch of launches, and returns the microseconds that one took
LONG_US = 50_000  # a hiccup of the machine cannot distort a launch this long by much
INTERRUPTED = 0.05  # a sample is interrupted if its threads were off their cores for more than this share of it
UNSTEADY = 0.25  # a timing with a larger spread is disturbed, whatever the cause
CLEAN_SAMPLES = 3  # a timing with fewer uninterrupted samples is disturbed
ATTEMPTS = 3  # at a disturbed timing
RETRY_PATIENCE = 8  # times its usual length, after which it is not tried again
MOST_DRIFT = 2.0  # a clock or a neighbour changes a core's speed by no more than this factor


class Sample(NamedTuple):
    """One batch of launches."""

    us: float  # a launch, by the clock
    stalled: float = 0.0  # the share of that time for which other programs had the cores

    @property
    def clean(self) -> bool:
        return self.stalled <= INTERRUPTED

    @property
    def running_us(self) -> float:
        """About what the clock would have given without the interruption."""
        return self.us if self.clean else self.us * (1 - self.stalled)


class Reference(NamedTuple):
    """A kernel whose time is known. How long it takes now shows how far the device's speed has drifted."""

    timer: Timer
    known_us: float


class Pace(NamedTuple):
    """A kernel is timed for this long, within these counts of batches."""

    seconds: float
    fewest: int
    most: int


class Harness(ABC):
    """One problem's random operands on one device, and the means to check and time kernels on them."""

    clearly_slower = 1.15  # times the best so far
    costly_us = math.inf  # a candidate whose launch takes this long is timed further only while it leads
    search: Pace
    final: Pace
    nbytes: int
    stalled = 0.0  # of the latest batch, as in `Sample`. Timers that can tell set it.
    checked: Sample | None = None  # the launch of the latest check, if it was so long that it needed no warm-up

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @property
    def takes_beta(self) -> bool:
        """Whether this problem's kernels can add C."""
        return not Epilogue.of(self.problem).gated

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
        """Wait until the last kernel has stopped disturbing the device."""

    def time(
        self, timer: Timer, best_us: float | None, reference: Reference | None = None, first: Sample | None = None
    ) -> Measurement:
        """Time one candidate, in turn with the reference kernel. It is cut short once even its best is clearly slow.

        `first` is a sample that has just been taken.
        """
        samples, references = list[Sample](), list[Sample]()

        def drift() -> float:
            return drift_of(samples, references, reference.known_us) if reference else 1.0

        def is_slow() -> bool:
            fastest = min(sample.running_us for sample in samples)
            margin = 1.0 if fastest > self.costly_us else self.clearly_slower
            judged = len(samples) > 1 or fastest > LONG_US
            return judged and fastest / _bounded(drift()) > margin * (best_us or math.inf)

        def attempt() -> None:
            began, count = time.perf_counter(), 0
            while not _enough(self.search, count, time.perf_counter() - began) and not (count and is_slow()):
                samples.append(first if first and not samples else self._sample(timer))
                if reference:
                    references.append(self._sample(reference.timer))
                count += 1

        _until_undisturbed(attempt, lambda: [samples], self.search.seconds)
        return with_drift(self.summary(samples), drift())

    def interleave(self, timers: Sequence[Timer], *, settle: bool = False) -> list[list[Sample]]:
        """Samples of each, taken in turn so that drift hits all alike. Each round starts with a different one."""
        samples: list[list[Sample]] = [[] for _ in timers]

        def attempt() -> None:
            began, rounds = time.perf_counter(), 0
            while not _enough(self.final, rounds, (time.perf_counter() - began) / len(timers)):
                for turn in range(rounds, rounds + len(timers)):
                    if settle:
                        self.settle()
                    samples[turn % len(timers)].append(self._sample(timers[turn % len(timers)]))
                rounds += 1

        def counted() -> list[list[Sample]]:
            rounds = steady_rounds(samples) if len(timers) > 2 else None
            return samples if rounds is None else [[own[index] for index in rounds] for own in samples]

        _until_undisturbed(attempt, counted, self.final.seconds * len(timers))
        return samples

    def summary(self, samples: Sequence[Sample], rounds: Sequence[int] | None = None) -> Measurement:
        """The median of the samples that count, with their interquartile range over it as the spread.

        With `rounds`, the median is taken over those rounds alone.
        """
        chosen = samples if rounds is None else [samples[index] for index in rounds]
        counted = _quietest(chosen)
        us = statistics.median_low(sample.us for sample in counted)
        stalled = sum(sample.us * sample.stalled for sample in samples) / sum(sample.us for sample in samples)
        return Measurement(
            "ok",
            self.problem.flops / us / 1e3,
            us,
            _spread(samples),
            estimate_us=statistics.median_low(sample.running_us for sample in counted),
            stalled=stalled,
            disturbed=_is_disturbed(chosen),
        )

    def _sample(self, timer: Timer) -> Sample:
        us = timer()
        return Sample(us, self.stalled)


def drift_of(samples: Sequence[Sample], references: Sequence[Sample], known_us: float) -> float:
    """How many times as long as usual the samples took, judged by the reference kernel's sample that follows each.

    The speed can change within a timing, so neighbours are compared. An interrupted pair says nothing.
    """
    pairs = [(own.us, other.us) for own, other in zip(samples, references, strict=True) if own.clean and other.clean]
    if not pairs:
        return 1.0
    usual_us = known_us * statistics.median_low(own / other for own, other in pairs)
    return statistics.median_low(own for own, _ in pairs) / usual_us


def with_drift(result: Measurement, drift: float) -> Measurement:
    """Only the estimate is corrected, and within bounds, so that errors cannot multiply from reference to reference."""
    drift = _bounded(drift)
    return replace(result, estimate_us=result.estimate_us / drift) if result.estimate_us else result


def steady_rounds(samples: Sequence[Sequence[Sample]]) -> list[int] | None:
    """The half of the interleaved rounds in which the device's speed varied least, or None where all are needed.

    A shared core switches between a fast and a slow state. Over all the rounds, one finalist's median may fall in
    the first and its rival's in the second. These rounds are from one state.
    """
    levels = [statistics.median(sample.running_us for sample in turns) for turns in zip(*samples, strict=True)]
    order, half = sorted(range(len(levels)), key=levels.__getitem__), len(levels) // 2
    first = min(range(len(order) - half), key=lambda start: levels[order[start + half]] / levels[order[start]])
    rounds = order[first : first + half + 1]
    enough = all(sum(times[index].clean for index in rounds) >= CLEAN_SAMPLES for times in samples)
    return rounds if enough else None


def _bounded(drift: float) -> float:
    return min(max(drift, 1 / MOST_DRIFT), MOST_DRIFT)


def _until_undisturbed(attempt: Callable[[], None], counted: Callable[[], list[list[Sample]]], seconds: float) -> None:
    """`attempt` takes more samples, usually in `seconds`, and `counted` gives those of each kernel that count."""
    began = time.perf_counter()
    for _ in range(ATTEMPTS):
        attempt()
        if not any(map(_is_disturbed, counted())) or time.perf_counter() - began > RETRY_PATIENCE * seconds:
            return


def _quietest(samples: Sequence[Sample]) -> list[Sample]:
    """The uninterrupted samples, made up to a few with the least interrupted."""
    count = max(sum(sample.clean for sample in samples), CLEAN_SAMPLES)
    return sorted(samples, key=lambda sample: sample.stalled)[:count]


def _is_disturbed(samples: Sequence[Sample]) -> bool:
    return not all(sample.clean for sample in _quietest(samples)) or (_spread(samples) or 0.0) > UNSTEADY


def _spread(samples: Sequence[Sample]) -> float | None:
    times = [sample.us for sample in _quietest(samples)]
    if len(times) < 2:
        return None
    low, _, high = statistics.quantiles(times, n=4, method="inclusive")
    return (high - low) / statistics.median_low(times)


def _enough(pace: Pace, count: int, seconds: float) -> bool:
    """A slow kernel may stop short of `fewest` once it has had many times its share."""
    patience = 1 if count >= pace.fewest else 16
    return count >= pace.most or (count >= max(pace.fewest // 2, 2) and seconds >= patience * pace.seconds)
