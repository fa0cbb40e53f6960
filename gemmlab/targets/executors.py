"""Where a target's jobs run: on this machine, or on a cluster."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from gemmlab import host
from gemmlab.errors import StudyError
from gemmlab.targets.base import Job, Measurement, Target
from gemmlab.targets.cluster import Cluster, Placed, Stream

_SILENCE = 0.4  # seconds for which a target may build before it yields, so that a stop is prompt
_MOST_JOBS = 256


class Executor(Protocol):
    batch_size: int | None  # how many jobs it wants at once; None for all of a generation's

    def devices(self) -> list[str]: ...

    def require(self) -> None:
        """Raise UnsupportedError if nothing can be measured."""

    def measure(self, jobs: Sequence[Placed], halt: Callable[[], bool]) -> Stream:
        """Each job's position and measurement, as it finishes. No job begins once `halt` is true."""

    def confirm(self, device: str, jobs: Sequence[Job]) -> list[Measurement]: ...

    def close(self) -> None: ...


def executor_for(target: Target, client: Any) -> Executor:
    return LocalExecutor(target) if client is None else Cluster(target, client)


class LocalExecutor:
    """This machine. It takes as many jobs at once as the target builds in a moment."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._batched = target.whole_generations
        self.batch_size: int | None = None if self._batched else min(host.host().core_count, 16)

    def devices(self) -> list[str]:
        return [self.target.device]

    def require(self) -> None:
        self.target.require_device()

    def measure(self, jobs: Sequence[Placed], halt: Callable[[], bool]) -> Stream:
        if not jobs:
            return
        began, results = time.monotonic(), iter(self.target.measure([job for _, job in jobs]))
        try:
            for index in range(len(jobs)):
                if (measurement := next(results, None)) is None:
                    raise StudyError(f"Target {self.target.name!r} gave {index} measurements for {len(jobs)} jobs.")
                if index == 0:
                    first = time.monotonic() - began
                    began = time.monotonic()
                yield index, measurement
                if index + 1 < len(jobs) and not self._batched and halt():  # a batch's results are already paid for
                    return
            next(results, None)
        finally:
            getattr(results, "close", lambda: None)()
        self._adapt(len(jobs), building=first - (time.monotonic() - began) / max(len(jobs) - 1, 1))

    def confirm(self, device: str, jobs: Sequence[Job]) -> list[Measurement]:
        return self.target.confirm(jobs)

    def close(self) -> None:
        self.target.close()

    def _adapt(self, jobs: int, building: float) -> None:
        if self.batch_size and building > _SILENCE:
            self.batch_size = max(self.batch_size // 2, 2)
        elif self.batch_size and building < _SILENCE / 2 and 2 * jobs >= self.batch_size:
            self.batch_size = min(self.batch_size * 2, _MOST_JOBS)
