"""The time of a batch of CPU launches, and how much of it other programs took."""

import resource
import time
from collections.abc import Callable, Sequence
from functools import cache

from gemmlab.targets.timing import Sample

MOST_STALLED = 0.99  # so that a time without its stall is never zero


def timed(call: Callable[[], object], calls: int, threads: int, pool_clocks: Sequence[int]) -> Sample:
    """The call keeps `threads` threads at work: this one, and some of those whose CPU-time clocks are given."""
    clocks = [time.CLOCK_THREAD_CPUTIME_ID, *pool_clocks]
    sleeps, before = _sleeps(), list(map(time.clock_gettime, clocks))
    began = time.perf_counter()
    for _ in range(calls):
        call()
    seconds = time.perf_counter() - began
    used = [time.clock_gettime(clock) - start for clock, start in zip(clocks, before, strict=True)]
    stalled = stalled_share(seconds, used, threads, slept=_sleeps() > sleeps) if _cpu_time_is_fine() else 0.0
    return Sample(seconds / calls * 1e6, stalled)


def stalled_share(seconds: float, used: Sequence[float], threads: int, *, slept: bool) -> float:
    """A thread that never slept was waiting for a core whenever it was not using CPU time.

    One that ran out of work sleeps, which is the kernel's own doing. Then only the busiest thread can be judged.
    """
    judged = sorted(used, reverse=True)[: 1 if slept else threads]
    return min(max(1 - sum(judged) / len(judged) / seconds, 0.0), MOST_STALLED)


def _sleeps() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw


@cache
def _cpu_time_is_fine() -> bool:
    """Some sandboxes count CPU time in ticks that are longer than a batch. There the spread must do."""
    return len({time.thread_time_ns() for _ in range(100)}) > 50
