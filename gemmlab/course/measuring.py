"""Lesson 2, measuring: pictures of timings, and the checkers of a fair comparison and of the roof."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from gemmlab.analysis.figures import canvas
from gemmlab.course.checking import Counterexample, attempt, checker

CALLS = 400  # that a comparison may make
TOLERANCE = 0.05


def plot_timings(us: np.ndarray) -> Figure:
    """The timings in order, and how they are distributed."""
    top = max(min(np.quantile(us, 0.98), 2 * np.median(us)), 1.05 * np.median(us), 1.01 * us.mean())
    note = (
        f"Triangles mark times that are above the top of the axis: up to {us.max():,.0f} µs." if us.max() > top else ""
    )
    figure = canvas.new_figure(9, 3.2, f"One kernel, timed {len(us):,} times", note)
    series, spread = canvas.panels(figure, 2, sharey=True, width_ratios=(4, 1))
    calls, slow = np.arange(len(us)), us > top
    series.plot(calls[~slow], us[~slow], ".", markersize=2.5, color=canvas.BLUE)
    series.plot(calls[slow], np.full(slow.sum(), top), "^", markersize=3, color=canvas.GREY)
    series.set(xlabel="call", ylabel="µs")
    spread.hist(us[~slow], 40, orientation="horizontal", color=canvas.BLUE)
    spread.set_xlabel("calls")
    marks = {"mean": (us.mean(), canvas.RED), "median": (np.median(us), canvas.INK), "best": (us.min(), canvas.GREEN)}
    for name, (value, colour) in marks.items():
        for axes in series, spread:
            axes.axhline(value, color=colour, linewidth=1, label=f"{name}, {value:,.1f} µs")
    canvas.legend(figure)
    return figure


def plot_best_of(us: np.ndarray) -> Figure:
    """What the best and the median of n timings report, from many draws among the real ones."""
    random, counts = np.random.default_rng(0), [n for n in (1, 3, 10, 30, 100, 300, 1000) if n <= len(us)]
    note = "We drew n of the timings at random, 400 times. A point is the median result, and a band the middle half."
    figure = canvas.new_figure(9, 3.2, "The best and the median of n timings", note)
    (axes,) = canvas.panels(figure)
    for name, summary, colour in ("best of n", np.min, canvas.GREEN), ("median of n", np.median, canvas.INK):
        reports = [summary(random.choice(us, (400, n)), axis=1) for n in counts]
        low, middle, high = 100 * (np.median(us) / np.quantile(reports, [0.75, 0.5, 0.25], axis=1) - 1)
        axes.plot(counts, middle, "o-", color=colour, label=name)
        axes.fill_between(counts, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set(xscale="log", xlabel="timings taken, n", ylabel="% above the typical speed")
    axes.set_xticks(counts, [f"{n:,}" for n in counts])
    canvas.legend(figure)
    return figure


def plot_false_gains(ratios: Mapping[str, np.ndarray]) -> Figure:
    """A row of speed-ups for each method, where the truth is 1."""
    figure = canvas.new_figure(9, 2.2, "A kernel against itself", "Each point is one whole comparison.")
    (axes,) = canvas.panels(figure)
    for row, values in enumerate(ratios.values()):
        heights = row + np.linspace(-0.2, 0.2, len(values))
        axes.plot(100 * (values - 1), heights, "o", markersize=5, alpha=0.6, color=canvas.COLOURS[row])
    axes.axvline(0, color=canvas.INK, linewidth=1)
    axes.set_xlabel("reported gain (%), where the true gain is 0")
    canvas.name_rows(axes, list(ratios))
    return figure


class Machine(NamedTuple):
    """A made-up machine with one kind of noise. `factor` takes all calls so far, this kernel's, and if it is new."""

    noise: str
    advice: str
    factor: Callable[[np.random.Generator, int, int, bool], float]


MACHINES = (
    Machine(
        "each kernel's first call is hundreds of times slower",
        "Leave out the first calls, or use a summary that ignores them.",
        lambda random, calls, own, new: (900 if new else 200) if own == 0 else 1,
    ),
    Machine(
        "one call in ten is interrupted for a long time",
        "Use a summary that a few huge values do not change.",
        lambda random, calls, own, new: random.uniform(5, 50) if random.random() < 0.1 else 1,
    ),
    Machine(
        "every call is a little slower than the one before, as the CPU heats up",
        "Alternate between the two kernels, so that this affects both equally.",
        lambda random, calls, own, new: 1.01**calls,
    ),
    Machine(
        "the new kernel's times vary more than the old one's, both up and down",
        "Use the median, not the shortest time, and take enough timings.",
        lambda random, calls, own, new: math.exp(random.normal(0, 0.08)) if new else 1,
    ),
)


def _timers(machine: Machine, truth: float, random: np.random.Generator) -> list[Callable[[], float]]:
    counts = [0, 0]

    def timer(new: bool) -> float:
        if sum(counts) >= CALLS:
            raise RuntimeError(f"the {CALLS} calls are used up")
        factor = machine.factor(random, sum(counts), counts[new], new) * random.uniform(0.99, 1.01)
        counts[new] += 1
        return 100 / (truth if new else 1) * factor

    return [lambda: timer(False), lambda: timer(True)]


@checker
def check_speedup(speedup: Callable[..., Any]) -> str:
    random = np.random.default_rng(2)
    for machine in MACHINES:
        for truth in 1.25, 1.0, 0.8:
            case = f"a simulated machine where {machine.noise}"
            found = _number(attempt(speedup, *_timers(machine, truth, random), case=case), case)
            if not abs(found / truth - 1) <= TOLERANCE:
                upside_down = abs(found * truth - 1) <= TOLERANCE
                advice = "The speed-up is the old time divided by the new time." if upside_down else machine.advice
                raise Counterexample(f"On {case}, the true speed-up is {truth:.2f}, and you gave {found:.2f}. {advice}")
    return f"Within {TOLERANCE:.0%} on simulated machines with slow first calls, interruptions, drift and noise."


@checker
def check_roof(roof: Callable[..., Any]) -> str:
    random, cases = np.random.default_rng(0), [[1001, 999, 1003, 4, 100, 10], [1001, 1, 999, 4, 100, 10]]
    for _ in range(60):
        sizes = [*2 ** random.uniform(0, 12, 3), random.choice([2, 4, 8]), *random.integers((50, 5), (500, 50))]
        cases.append(list(map(int, sizes)))
    for m, n, k, size, peak, bandwidth in cases:
        case = f"roof({m}, {n}, {k}, {size}, {peak}, {bandwidth})"
        found = _number(attempt(roof, m, n, k, size, peak, bandwidth, case=case), case)
        flops, moved = 2 * m * n * k, size * (m * k + k * n + m * n)
        if not math.isclose(found, expected := min(peak, bandwidth * flops / moved), rel_tol=1e-6):
            facts = f"That product has {flops:,} FLOPs, and moves at least {moved:,} bytes."
            raise Counterexample(f"{case} should be {expected:.6g}, and you gave {found:.6g}. {facts}")
    return f"Right for {len(cases)} products, some limited by memory and some by arithmetic."


def _number(value: Any, case: str) -> float:
    if not isinstance(value, numbers.Real):
        raise Counterexample(f"For {case}, you gave a {type(value).__name__}. Return one number.")
    return float(value)
