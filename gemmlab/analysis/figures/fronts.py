"""Pareto fronts as small multiples, one problem to a panel."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gemmlab.analysis.figures import canvas
from gemmlab.analysis.figures.canvas import plain
from gemmlab.analysis.naming import distinctive, labels, select
from gemmlab.analysis.pareto import OTHER, fronts
from gemmlab.analysis.scores import Floats, codes, first_of, floats, score, whole
from gemmlab.checks import checked_rate
from gemmlab.gemm.device import Device
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import disturbed_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Level = float | Mapping[Problem | str, float] | Device | None


def plot_pareto(
    table: pd.DataFrame,
    cost: str | Problem | None = None,
    *,
    problems: Iterable[Problem | str] | None = None,
    vendor: Level = None,
    peak: Level = None,
    panels: int = 12,
) -> Figure:
    """Draw each problem's front as a staircase over its dimmed, dominated solutions.

    `vendor` and `peak` add a line at some GFLOPS: one number, a number for each problem, or a Device's peak.
    Of more than `panels` problems it draws an even spread; `problems` chooses them.
    """
    scores = score(table)
    points = fronts(scores, cost, dominated=True)
    name, notes = points.attrs["cost"], [points.attrs["note"]]
    title = "Pareto fronts" if name else "Solutions by rank"
    if points.empty:
        return canvas.empty_figure(title, notes[0])

    problem = codes(points, scores.key)
    keys = points[scores.key].iloc[first_of(problem)]
    chosen = _chosen(keys, problems)
    if name == OTHER and len(chosen) > 1 and cost is not None:
        chosen = chosen[~select(keys, cost)[chosen]]
    if len(chosen) > whole("panels", panels):
        notes.append(f"Showing {panels} of {len(chosen):,} problems; choose others with problems=.")
        chosen = chosen[np.linspace(0, len(chosen) - 1, panels).round().astype(int)]
    if not len(chosen):
        return canvas.empty_figure(title, "No problem was chosen.")

    columns = 2 if len(chosen) == 4 else min(len(chosen), 3)
    width, height = (
        (8, 4.2) if len(chosen) == 1 else (1.2 + 3.3 * columns, 0.8 + 2.55 * math.ceil(len(chosen) / columns))
    )
    figure = canvas.new_figure(width, height, canvas.titled(title, points), " ".join(notes).strip())
    lines = [
        ("vendor library", _levels(keys, vendor), canvas.RED, "--"),
        ("peak", _levels(keys, peak), canvas.INK, ":"),
    ]
    grid = canvas.panels(figure, len(chosen), columns)
    for axes, number, label in zip(grid, chosen, labels(keys.iloc[chosen]), strict=True):
        axes.set_title(textwrap.fill(plain(label, 88), 44), fontsize=9, loc="left", pad=14)
        for meaning, levels, colour, dashes in lines:
            if not np.isnan(levels[number]):
                axes.axhline(levels[number], color=colour, linestyle=dashes, linewidth=1.2, label=meaning)
        _draw(axes, points[problem == number], name)
        if name == OTHER:
            canvas.in_unit(axes.xaxis, "GFLOPS", plain(" on " + re.sub(r"(?<=\d)[xX](?=\d)", "×", str(cost)), 36))
        _name_fastest(axes, points[problem == number], 90 if len(chosen) == 1 else 42)
    canvas.legend(figure)
    return figure


def _chosen(keys: pd.DataFrame, problems: Iterable[Problem | str] | None) -> np.ndarray:
    if problems is None:
        return np.arange(len(keys))
    wanted = [problems] if isinstance(problems, Problem | str) else problems
    return pd.unique(np.array([number for one in wanted for number in np.flatnonzero(select(keys, one))], dtype=int))


def _levels(keys: pd.DataFrame, level: Level) -> Floats:
    levels = np.full(len(keys), np.nan)
    if isinstance(level, Device):
        levels[:] = [level.peak(str(dtype)) or np.nan for dtype in keys.get("dtype", [None] * len(keys))]
    elif isinstance(level, Mapping):
        for problem, gflops in level.items():
            levels[select(keys, problem)] = checked_rate("A line's GFLOPS", gflops)
    elif level is not None:
        levels[:] = checked_rate("A line's GFLOPS", level)
    return levels


def _draw(axes: Axes, points: pd.DataFrame, cost: str | None) -> None:
    rated = bool((floats(points, "gflops") > 0).all())
    x, y = floats(points, cost or "rank"), floats(points, "gflops" if rated else "us")
    front = points["on_front"].to_numpy()
    names = ("dominated", "front") if cost else ("others", "fastest")
    if not front.all():
        axes.scatter(x[~front], y[~front], s=16, color=canvas.GREY, alpha=0.8, linewidths=0, label=names[0])
    axes.scatter(x[front], y[front], s=28, color=canvas.BLUE, zorder=3, label=names[1])
    if (slowed := disturbed_rows(points).to_numpy()).any():
        axes.scatter(x[slowed], y[slowed], s=28, color="white", edgecolors=canvas.RED, zorder=4, label="disturbed")
    if cost:
        # A point's rate holds for every worse cost until the next point, and the last one's to the end.
        axes.plot([*x[front], x[-1]], [*y[front], y[front][-1]], drawstyle="steps-post", color=canvas.BLUE)
    if cost and x.min() >= 0 and x.max() > 200 * x[x > 0].min(initial=np.inf):
        # Many kernels need no workspace at all, and a plain logarithmic axis has no place for zero.
        low, high = (math.floor(math.log10(end)) for end in (x[x > 0].min(), x.max()))
        stride = (high - low) // 5 + 1
        axes.set_xscale("symlog", linthresh=10.0**low, linscale=stride)
        axes.set_xticks([0] * int(x.min() == 0) + [10.0**power for power in range(low, high + 1, stride)])
    elif (x == x.round()).all():
        axes.locator_params(axis="x", integer=True, nbins=6, min_n_ticks=1)
    axes.set_ylim(0, axes.get_ylim()[1] * 1.03)
    axes.set_xlabel(plain(cost or "rank", 44))
    canvas.short_numbers(axes.xaxis)
    canvas.in_unit(axes.yaxis, "GFLOPS" if rated else "µs")


def _name_fastest(axes: Axes, points: pd.DataFrame, width: int) -> None:
    gflops = floats(points, "gflops")
    fastest = int(gflops.argmax() if (gflops > 0).all() else floats(points, "us").argmin())
    if "solution" in points and pd.notna(points["solution"].iloc[fastest]):
        name = distinctive([str(name) for name in points["solution"]])[fastest]
        text = f"fastest: {plain(name, width - 9)}"
        axes.annotate(text, (0, 1), (0, 4), "axes fraction", "offset points", size=7, c=canvas.BLUE)
