"""The interface of a profiler: what one family of targets knows about where its kernels' time goes.

A profiler says what to time, and turns the times into losses. It has a model of those losses too, by which changes
of parameters are ranked. Apart from a device's ceilings it measures nothing, so tests can give it recorded times.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from gemmlab.gemm.problem import Problem
from gemmlab.kernels.listing import Section
from gemmlab.kernels.tile import trace_shape
from gemmlab.search.space import Candidate
from gemmlab.targets.kernel import Kernel
from gemmlab.text import counted

KERNEL, TRACED = "kernel", "traced"  # among the names of what is timed: the kernel itself, and its traced build
USEFUL, UNEXPLAINED = "arithmetic", "unexplained"  # the time that the problem needs at the peak, and what no loss took
MOST_TRACE_BYTES = 128 << 20
# Each loss, with the limit that it counts towards.
LOSSES = {
    "launch": "launch",
    "idle workers": "idle workers",
    "fix-up": "fix-up",
    "packing": "packing",
    "memory": "memory",
    "writing D": "memory",
    "epilogue": "arithmetic",
    "loads": "loads",
    "dependency chain": "dependency chain",
    "edge waste": "edge waste",
    "summing lanes": "edge waste",  # it too is vector work that yields no product
    "loop overhead": None,
    UNEXPLAINED: None,
}
# The parts of a kernel, with the losses that arise in each.
PARTS = {
    "packing": ("packing",),
    "main loop": ("memory", "loads", "dependency chain", "loop overhead"),
    "edges": ("edge waste",),
    "epilogue": ("writing D", "epilogue", "summing lanes"),
    "fix-up": ("fix-up",),
    "waiting": ("idle workers",),
    "launch": ("launch",),
}

Times = Mapping[str, float]  # microseconds by name


class Account(NamedTuple):
    """One launch's microseconds, divided in two ways. Each is an average over the processors."""

    losses: Times  # with USEFUL and UNEXPLAINED
    parts: Times
    modelled: tuple[str, ...] = ()  # the losses that a model apportioned, where the rest were measured


class Profiler(ABC):
    """For one problem on one target."""

    basis = "modelled"  # "measured" where kernels can be timed here
    shares_cores = False  # whether others can slow the device down without ever interrupting us
    peak_source: str  # as in "the data sheet"

    def __init__(self, target: Any, problem: Problem) -> None:
        self.target, self.problem = target, problem
        self._adopted: Kernel | None = None
        self._modelled: dict[object, Times] = {}

    @property
    @abstractmethod
    def peak_gflops(self) -> float: ...

    @property
    def device(self) -> str:
        return self.target.device

    @property
    def useful_us(self) -> float:
        return self.problem.flops / self.peak_gflops / 1e3

    # Measuring

    def variants(self, kernel: Kernel) -> dict[str, str]:
        """The sources to time in turn with the kernel, by name. They need not give right results."""
        return {}

    def attach_trace(self, kernel: Kernel) -> Callable[[], tuple[np.ndarray, float]]:
        """In the measuring process: give the TRACED variant a buffer. The result reads it, with its ticks a µs."""
        raise NotImplementedError

    def learn(self, plan: Any, times: Times) -> None:
        """Take note of what undisturbed times show about the device."""

    # Reasoning

    @abstractmethod
    def modelled(self, candidate: Candidate) -> Times:
        """The microseconds of each loss that a valid candidate should have, and USEFUL."""

    def model(self, candidate: Candidate) -> Times:
        """The same, worked out once."""
        key = self.plan(candidate), self.peak_gflops
        if key not in self._modelled:
            self._modelled[key] = self.modelled(candidate)
        return self._modelled[key]

    def account(self, candidate: Candidate, times: Times, trace: Times) -> Account:
        """From the times of KERNEL and the variants, if there are any, and a summary of the trace."""
        losses = dict(self.model(candidate))
        losses = balanced(losses, times.get(KERNEL, sum(losses.values())))
        return Account(losses, parts_of(losses), tuple(losses))

    @abstractmethod
    def part_of(self, plan: Any, path: tuple[Section, ...]) -> str:
        """Which of the PARTS the innermost of these sections belongs to, or "" for none."""

    def loss_of(self, plan: Any, path: tuple[Section, ...]) -> str:
        """The loss that has this section to itself, where a part's losses lie apart. Otherwise ""."""
        return ""

    def evidence(self, loss: str, candidate: Candidate) -> str:
        """A sentence on what, in the candidate and the device, brings this loss about."""
        plan = self.plan(candidate)
        s, (count, noun) = plan.schedule, plan.processors
        if loss == "idle workers":
            tiles = f"{counted(s.tiles, 'tile')} of {plan.tile[0]}×{plan.tile[1]}"
            return f"The work is {tiles}, run by {counted(s.workers, 'worker')} on {counted(count, noun)}."
        if loss == "fix-up":
            slots = counted(s.slots, "partial tile")
            return f"Tiles are cut along K, so up to {slots} of {plan.tile[0]}×{plan.tile[1]} are saved and added up."
        if loss == "edge waste":
            waste, whole = plan.edge_waste()
            return f"{waste:.0%} of {whole} falls beyond the edges: at most {1 - waste:.0%} of the peak."
        return ""

    def feature(self, loss: str, candidate: Candidate) -> str:
        """A few words on what this loss depends on, such as "24 accumulators". Advice compares two of them."""
        plan = self.plan(candidate)
        s = plan.schedule
        if loss == "idle workers":
            losses = self.model(candidate)
            return f"the processors work for {1 - losses[loss] / sum(losses.values()):.0%} of the time"
        if loss == "launch":
            return counted(s.workers, "worker")
        if loss == "fix-up":
            return "tiles that are cut along K" if s.slots else "whole tiles"
        if loss == "edge waste":
            waste, whole = plan.edge_waste()
            return f"{waste:.0%} of {whole} wasted"
        return ""

    def features(self, loss: str, candidate: Candidate) -> tuple[str, ...]:
        """That, and then what else the loss depends on, for a change that leaves the first as it is."""
        return (self.feature(loss, candidate),)

    @abstractmethod
    def remedies(self, candidate: Candidate) -> Iterator[Iterable[Candidate]]:
        """Changes worth weighing, in groups of alternatives. Some may be invalid."""

    def adopt(self, kernel: Kernel) -> None:
        """Let this kernel's candidate stand for it, though it may take n at launch and have another n's tiles."""
        self._adopted = kernel

    def plan(self, candidate: Candidate) -> Any:
        if self._adopted and candidate == self._adopted.candidate:
            return self._adopted.plan
        return self.target.judge(self.problem, candidate)[0]


def is_traceable(kernel: Kernel) -> bool:
    """Under a dynamic queue every worker needs room for all the work items, which can be far too much."""
    return 8 * math.prod(trace_shape(kernel.schedule)) <= MOST_TRACE_BYTES


def balanced(losses: Times, total_us: float) -> dict[str, float]:
    """The losses of a launch that took so long. What they leave is unexplained; if they claim more, all shrink."""
    useful = min(losses[USEFUL], total_us)
    rest = {name: max(us, 0.0) for name, us in losses.items() if name not in (USEFUL, UNEXPLAINED)}
    claimed, room = sum(rest.values()), total_us - useful
    if claimed > room:
        rest = {name: us * room / claimed for name, us in rest.items()}
    return {USEFUL: useful, **rest, UNEXPLAINED: max(room - claimed, 0.0)}


def parts_of(losses: Times) -> dict[str, float]:
    """Where nothing better is known, each part takes its own losses, and the main loop all else."""
    parts = {part: sum(losses.get(name, 0.0) for name in names) for part, names in PARTS.items()}
    parts["main loop"] += losses[USEFUL] + losses.get(UNEXPLAINED, 0.0)
    return parts


def every(values: Mapping[str, Sequence[Any]], *names: str) -> list[Candidate]:
    """Each combination of these parameters' values."""
    return [dict(zip(names, each, strict=True)) for each in product(*(values[name] for name in names))]
