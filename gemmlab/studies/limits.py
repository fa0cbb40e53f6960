"""When a run must stop."""

import math
import numbers
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from gemmlab.checks import checked_count
from gemmlab.errors import InputError

DEFAULT_SECONDS = 8.5  # for each problem; with imports and start-up, a default run ends within 10


@dataclass
class Limits:
    budget: int | None = None
    seconds: float | None = None
    stop: threading.Event | None = None
    watch: Callable[[], object] | None = None  # called after each candidate, while nothing is being timed here
    started: float = field(default_factory=lambda: time.monotonic())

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
