"""Lesson 5, waves and Stream-K: timelines, speed against the number of tiles, and the checker of a partition."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from gemmlab.analysis.figures import canvas
from gemmlab.course.checking import Counterexample, attempt, checker
from gemmlab.course.racing import speedup
from gemmlab.inspection.timeline import FEW_LANES, PHASE_COLOURS, Span, planned, plot_lanes
from gemmlab.kernels.forks import ceil_div
from gemmlab.targets.kernel import Kernel
from gemmlab.text import counted

TILE, DEPTH = 3, 4  # of the checker's products

Piece = tuple[int, int, int]  # a tile, and its iterations from `begin` to before `end`


class Lanes(NamedTuple):
    spans: list[Span]
    units: int

    @property
    def length(self) -> float:
        return max(span.stop for span in self.spans)

    @property
    def busy(self) -> float:
        return sum(span.stop - span.start for span in self.spans if span.phase == "compute") / self.units / self.length


def plot_plans(kernels: Mapping[str, Kernel]) -> Figure:
    plans = {name: planned(kernel.schedule, kernel.plan.resident) for name, kernel in kernels.items()}
    lanes = {name: Lanes(plan.spans, plan.workers) for name, plan in plans.items()}
    note = "An iteration takes one unit of time, and a fix-up none. Numbers are tiles. Stripes mark a part of a tile."
    return _plot(lanes, "Planned", note, "worker", "iterations")


def plot_traces(traces: Mapping[str, pd.DataFrame], device: str, *, row: str = "processor") -> Figure:
    """A row for each thread or multiprocessor, whichever workers it ran. `row` says which they are."""
    seen, lanes = sorted({unit for trace in traces.values() for unit in trace["unit"]}), {}
    for name, trace in traces.items():
        columns = (trace[column] for column in ("phase", "tile", "begin", "end", "start_us", "stop_us"))
        lanes[name] = Lanes(list(map(Span, map(seen.index, trace["unit"]), *columns)), len(seen))
    return _plot(lanes, f"Measured on {device}", "Pale bars are multiplying, in a colour for each tile.", row, "µs")


def typical_trace(kernel: Kernel, *, tries: int = 5) -> pd.DataFrame:
    """A trace is a single launch, so take the one of median length."""
    return sorted((kernel.trace() for _ in range(tries)), key=lambda trace: trace["stop_us"].max())[tries // 2]


def _plot(panels: Mapping[str, Lanes], title: str, note: str, row: str, unit: str) -> Figure:
    height = sum(0.45 + min(0.22 * max(lanes.units, 2), 2.2) for lanes in panels.values())
    figure = canvas.new_figure(9, 0.9 + height, title, note)
    grid = canvas.panels(figure, len(panels), columns=1, sharex=True)
    longest = max(lanes.length for lanes in panels.values())
    for axes, (name, lanes) in zip(grid, panels.items(), strict=True):
        plot_lanes(axes, lanes.spans, lanes.units, longest)
        summary = f"{name}: {lanes.length:,.4g} {unit}, {lanes.busy:.0%} of the time spent multiplying"
        axes.set_title(canvas.plain(summary), loc="left", fontsize=9)
        axes.set_ylabel(row)
    grid[-1].set_xlabel(f"time ({unit})")
    phases = {span.phase for lanes in panels.values() for span in lanes.spans if span.stop - span.start > longest / 1e3}
    if keys := [Patch(color=colour, label=phase) for phase, colour in PHASE_COLOURS.items() if phase in phases]:
        figure.legend(handles=keys, loc="outside right center", fontsize=8, frameon=False)
    return figure


def plot_sawtooth(curves: pd.DataFrame, title: str, ylabel: str, *, note: str = "") -> Figure:
    """A curve for each column, against the number of tiles."""
    figure = canvas.new_figure(9, 3, title, note)
    (axes,) = canvas.panels(figure)
    for colour, (name, curve) in zip(canvas.COLOURS, curves.items(), strict=False):
        axes.plot(curve, "o-" if len(curve) <= FEW_LANES else "-", color=colour, label=canvas.plain(name))
    axes.locator_params("x", integer=True)
    axes.set(xlabel="tiles", ylabel=ylabel, ylim=(0, 1.08 * curves.max(axis=None)))
    canvas.legend(figure)
    return figure


def against_the_plan(whole: pd.DataFrame, shared: pd.DataFrame, cores: int) -> str:
    """What the plan expects of Stream-K and what was measured. The times have a column for each number of tiles."""
    return "\n".join(
        f"{counted(count, 'tile'):>8}: the plan expects {'a gain. ' if count % cores else 'no gain.'} "
        f"Stream-K against whole tiles: {speedup(whole[count], shared[count])}"
        for count in whole
    )


@checker
def check_partition(partition: Callable[..., Any]) -> str:
    random = np.random.default_rng(0)
    cases = [(4, 2, 2), (3, 4, 2), (3, 3, 2), (9, 8, 4), (1, 7, 3), (2, 1, 5), (5, 3, 1), (140, 64, 132)]
    cases += [(int(tiles), int(depth), int(workers)) for tiles, depth, workers in random.integers(1, 14, (60, 3))]
    for tiles, iterations, workers in cases:
        case = f"partition({tiles}, {iterations}, {workers})"
        shares = _shares(attempt(partition, tiles, iterations, workers, case=case), tiles, iterations, workers, case)
        if problem := _wrong_product(shares, tiles, iterations, random) or _unfair(shares, iterations):
            raise Counterexample(f"{case} gave {_short(shares)}.\n{problem}")
    return f"{len(cases)} partitions were even and in order, and each multiplied random ragged matrices correctly."


def _short(value: object) -> str:
    return text if len(text := repr(value)) <= 300 else f"{text[:300]}…"


def _shares(answer: Any, tiles: int, iterations: int, workers: int, case: str) -> list[list[Piece]]:
    lists = isinstance(answer, Sequence) and all(isinstance(share, Sequence) for share in answer)
    if not lists or len(answer) != workers:
        raise Counterexample(f"{case} gave {_short(answer)}. It should be {workers} lists: one for each worker.")
    for piece in (piece for share in answer for piece in share):
        whole = isinstance(piece, Sequence) and all(isinstance(number, numbers.Integral) for number in piece)
        if not (whole and len(piece) == 3 and 0 <= piece[0] < tiles and 0 <= piece[1] < piece[2] <= iterations):
            wanted = f"(tile, begin, end) in whole numbers, with 0 ≤ tile < {tiles} and 0 ≤ begin < end ≤ {iterations}"
            raise Counterexample(f"{case} has the item {_short(piece)}. An item is {wanted}.")
    return [[(int(tile), int(begin), int(end)) for tile, begin, end in share] for share in answer]


def _wrong_product(shares: list[list[Piece]], tiles: int, iterations: int, random: np.random.Generator) -> str | None:
    """Run the items on a product whose last tile and last iteration are short."""
    m, k = tiles * TILE - 1, iterations * DEPTH - 1
    a, b, d = random.uniform(1, 2, (m, k)), random.uniform(1, 2, (k, 2)), np.zeros((m, 2))
    runs = np.zeros((tiles, iterations), int)
    for tile, begin, end in (piece for share in shares for piece in share):
        rows, depth = slice(tile * TILE, (tile + 1) * TILE), slice(begin * DEPTH, end * DEPTH)
        d[rows] += a[rows, depth] @ b[depth]
        runs[tile, begin:end] += 1
    if (runs == 1).all() and np.allclose(d, a @ b):
        return None
    tile, iteration = np.argwhere(runs != 1)[0]
    effect = f"D[{tile * TILE}, 0] is {d[tile * TILE, 0]:.5g}, not {a[tile * TILE] @ b[:, 0]:.5g}"
    return f"Iteration {iteration} of tile {tile} is run {runs[tile, iteration]} times. On random matrices, {effect}."


def _unfair(shares: list[list[Piece]], iterations: int) -> str | None:
    loads = [sum(end - begin for _, begin, end in share) for share in shares]
    if max(loads) > (even := ceil_div(sum(loads), len(shares))):
        return f"Worker {loads.index(max(loads))} runs {max(loads)} iterations, but none needs more than {even}."
    items = [(worker, *piece) for worker, share in enumerate(shares) for piece in share]
    for (worker, tile, _, end), (other, after, begin, _) in pairwise(items):
        if tile * iterations + end != after * iterations + begin:
            jump = (
                f"After iteration {end - 1} of tile {tile} comes iteration {begin} of tile {after}, on worker {other}"
            )
            return f"{jump}. Give out the iterations in order, so that neighbouring workers share a tile."
        if (worker, tile) == (other, after):
            return f"Worker {worker} has two items for tile {tile}. Join them into one, since every item costs time."
    return None
