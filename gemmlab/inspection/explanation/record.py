"""A record of samples that were taken in turn, and what can be said from it despite the noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

from gemmlab.targets.timing import CLEAN_SAMPLES, Sample

QUIET = 0.12  # the quantile of a kernel's samples that stands for its time when nothing disturbs it
LEAST_NOISE = 0.01  # where a kernel's code and buffers happen to lie moves its time by about this much
UNKNOWN_NOISE = 0.2  # is assumed of a single round
CROWDED = 0.25  # with this share of the time taken by others, a lone clean sample may have found the caches cold
MEDIAN_ERROR = 1.253 / 1.349  # a median's standard error, over the interquartile range divided by √n


class Ratio(NamedTuple):
    speedup: float
    uncertainty: float  # relative, at 95% confidence

    @property
    def verdict(self) -> str:
        if abs(math.log(self.speedup)) <= math.log1p(self.uncertainty):
            return "within the noise"
        return "faster" if self.speedup > 1 else "slower"


@dataclass
class Record:
    """Every name has a sample from each round. It is empty where nothing can be timed."""

    samples: dict[str, list[Sample]] = field(default_factory=dict)
    traces: list[Mapping[str, float]] = field(default_factory=list)  # one a round, if a traced build took part

    @property
    def rounds(self) -> int:
        return min(map(len, self.samples.values()), default=0)

    def only(self, rounds: Sequence[int]) -> Self:
        samples = {name: [own[index] for index in rounds] for name, own in self.samples.items()}
        return type(self)(samples, [self.traces[index] for index in rounds] if self.traces else [])

    @property
    def disturbed(self) -> bool:
        """Whether other programs interrupted nearly every sample of something."""
        fewest = min((len(self._clean(name)) for name in self.samples), default=CLEAN_SAMPLES)
        return not fewest or (fewest < CLEAN_SAMPLES and self.stalled > CROWDED)

    @property
    def disturbance(self) -> str:
        return f"The machine is busy: other programs had the cores for {self.stalled:.0%} of the time."

    def _clean(self, name: str) -> list[float]:
        """The times of the samples that nothing interrupted, if there are enough of them."""
        times = [sample.us for sample in self.samples[name] if sample.clean]
        return times if len(times) >= min(CLEAN_SAMPLES, math.ceil(self.rounds / 3)) else []

    @property
    def stalled(self) -> float:
        """The share of the time for which other programs had the cores."""
        samples = [sample for own in self.samples.values() for sample in own]
        return sum(sample.us * sample.stalled for sample in samples) / sum(sample.us for sample in samples)

    def quiet_times(self) -> dict[str, float]:
        """One of each name's quickest samples. A neighbour on the core only ever adds time, and not evenly.

        Where nearly all were interrupted, only the time for which they had the cores counts.
        """
        return {
            name: _quiet(self._clean(name) or [sample.running_us for sample in own])
            for name, own in self.samples.items()
        }

    def clock_time(self, name: str) -> float:
        """The same, but with any time that other programs took."""
        return _quiet(self._clean(name) or [sample.us for sample in self.samples[name]])

    def quiet_trace(self) -> dict[str, float]:
        """The median of each figure, over the half of the traces that took least."""
        quickest = sorted(self.traces, key=lambda trace: trace["span"])[: (len(self.traces) + 1) // 2]
        return {name: float(np.median([trace[name] for trace in quickest])) for name in (quickest or [{}])[0]}

    def ratios(self, pairs: Sequence[tuple[str, str]]) -> list[Ratio]:
        """How many times as fast the second of each pair is. Ratios along a chain multiply to that of its ends.

        Each round's common slowdown is taken out first, so a drifting clock cancels.
        """
        logs = np.log([[sample.running_us for sample in own] for own in self.samples.values()])
        levels = np.median(logs - np.median(logs, axis=1, keepdims=True), axis=0)
        rows = dict(zip(self.samples, logs - levels, strict=True))
        ratios = []
        for first, second in pairs:
            gain = float(np.median(rows[first]) - np.median(rows[second]))
            ratios.append(Ratio(math.exp(gain), _uncertainty(rows[first] - rows[second])))
        return ratios


def _quiet(times: Sequence[float]) -> float:
    return sorted(times)[int(QUIET * len(times))]


def _uncertainty(differences: np.ndarray) -> float:
    count = len(differences)
    if count < 2:
        return UNKNOWN_NOISE
    # With few samples the quartiles lie too close together, so they are taken further out.
    low, high = np.quantile(differences, (0.25, 0.75), method="weibull")
    return math.hypot(math.expm1(stdtrit(count - 1, 0.975) * MEDIAN_ERROR * (high - low) / count**0.5), LEAST_NOISE)
