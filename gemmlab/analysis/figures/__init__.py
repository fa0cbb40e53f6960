"""A matplotlib figure for each analysis. These functions only draw, and import matplotlib when they do."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gemmlab.analysis.compare import VERDICTS
from gemmlab.analysis.figures import canvas
from gemmlab.analysis.figures.canvas import plain
from gemmlab.analysis.pareto import OTHER, fronts_of
from gemmlab.analysis.problems import distinctive, labels, select
from gemmlab.analysis.scores import PLACE, Floats, codes, first_of, floats, score
from gemmlab.checks import checked_count, checked_rate
from gemmlab.gemm.ceilings import cached_ceilings, is_bare_host
from gemmlab.gemm.device import Device
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import disturbed_rows
from gemmlab.text import clipped, counted, listed, shown

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


# Winners, covers and comparisons have a mark for each problem. Few problems get names; many, a curve.

_VERDICT_STYLES = {"slower": (canvas.RED, "v"), "same": (canvas.GREY, "o"), "faster": (canvas.BLUE, "^")}
_NAMED_KERNELS = len(canvas.COLOURS)


def plot_winners(winners: pd.DataFrame) -> Figure:
    """Draw what `winners` gives: each problem's best rate and, where it is known, the first choice's."""
    canvas.require(winners, "solutions", "gl.analysis.winners")
    note = winners.attrs.get("note", "")
    if winners.empty:
        return canvas.empty_figure("Winners", note)
    rated = bool((floats(winners, "gflops") > 0).any())
    winners = winners.sort_values("gflops" if rated else "us", ascending=not rated)
    best, gain = floats(winners, "gflops" if rated else "us"), floats(winners, "gain")
    first = best / gain if rated else best * gain
    if total := winners.attrs.get("gain"):
        mean = "by total time" if winners.attrs.get("weighted") else "as a geometric mean"
        note = f"The winners are {total:.3f}× as fast as the first choices, {mean}. {note}"
    rows = _ProblemPanel(winners, canvas.titled("Winners", winners), note, "")
    rows.span(first, best)
    rows.mark(first, np.isfinite(first), "first choice", canvas.ORANGE, "s")
    rows.mark(best, np.isfinite(best), "winner", canvas.BLUE, "o")
    rows.scale(logarithmic=bool(np.nanmax(best) > 100 * np.nanmin(best)))
    canvas.in_unit(rows.values, "GFLOPS" if rated else "µs")
    rows.annotate(np.fmax(best, first), [f"{ratio:.2f}×" if ratio > 1 else "" for ratio in gain])
    return rows.finish()


def plot_cover(cover: pd.DataFrame) -> Figure:
    """Draw what `gl.cover` gives: each problem's regret, worst first, marked by the kernel that serves it."""
    canvas.require(cover, "regret", "gl.cover")
    cover = cover.sort_values("regret", ascending=False, kind="stable")
    regret, served = 100 * floats(cover, "regret"), cover["solution"].value_counts()
    mean = 100 * cover.attrs.get("regret", regret.mean() / 100)
    weighted = " by total time" if cover.attrs.get("weighted") else ""
    note = f"Mean regret {mean:.1f}%{weighted}, worst {regret.max(initial=0):.1f}%. {cover.attrs.get('note', '')}"
    title = canvas.titled(f"{counted(len(served), 'kernel')} for {counted(len(cover), 'problem')}", cover)
    rows = _ProblemPanel(cover, title, note, "regret: % of the best speed that is lost", width=10)
    rows.span(np.zeros(len(regret)), regret)
    named = served.index[:_NAMED_KERNELS]
    for number, (kernel, name) in enumerate(zip(named, distinctive([str(kernel) for kernel in named]), strict=True)):
        label = f" {plain(name, 44)}\n {counted(served[kernel], 'problem')}"
        rows.mark(regret, cover["solution"].isin([kernel]), label, *canvas.style(number))
    rows.mark(regret, ~cover["solution"].isin(named) & (regret < 100), "other kernels", canvas.GREY, "o")
    rows.mark(regret, regret == 100, "not served", canvas.INK, "x")
    rows.scale(logarithmic=False)
    return rows.finish()


def plot_regret_curve(curve: pd.DataFrame) -> Figure:
    """Draw what `regret_curve` gives: the mean and the worst regret against the number of kernels."""
    basis = curve.attrs["basis"]
    figure = canvas.new_figure(9, 3, "Regret against the number of kernels" + (f" ({basis})" if basis else ""))
    mean = "mean, weighted by total time" if curve.attrs["weighted"] else "mean"
    series = (("regret", mean, canvas.BLUE), ("worst", "worst problem", canvas.ORANGE))
    for axes, (column, title, colour) in zip(canvas.panels(figure, 2), series, strict=True):
        axes.plot(curve["kernels"], 100 * curve[column], "o-", color=colour, markersize=5, clip_on=False)
        for count, regret in zip(curve["kernels"], curve[column], strict=True):
            axes.annotate(f"{regret:.1%}", (count, 100 * regret), (3, 5), textcoords="offset points", size=7)
        axes.set_title(title, fontsize=9, loc="left")
        axes.set(xticks=curve["kernels"], xlabel="kernels", ylabel="% of the best speed lost")
        axes.set_ylim(0, max(1, 112 * curve[column].max()))
    return figure


def plot_compare(comparison: pd.DataFrame) -> Figure:
    """Draw what `gl.compare` gives: each speedup, worst first, with its noise."""
    canvas.require(comparison, "verdict", "gl.compare")
    tally = comparison["verdict"].value_counts()
    note = ", ".join(f"{tally[verdict]:,} {verdict}" for verdict in VERDICTS if verdict in tally)
    note = f"{note}. {comparison.attrs.get('note', '')}"
    timed = comparison.dropna(subset="speedup").sort_values("speedup")
    baseline = comparison.attrs.get("baseline")
    title = f"Against {clipped(baseline, 32)}" if baseline else "After against before"
    if timed.empty:
        return canvas.empty_figure(title, note)
    speedup, noise = floats(timed, "speedup"), 1 + floats(timed, "noise")
    overall = f": {total:.3f}× overall" if (total := comparison.attrs.get("speedup")) else ""
    rows = _ProblemPanel(timed, canvas.titled(f"{title}{overall}", timed), note, "speedup")
    margin = 1 + comparison.attrs.get("threshold", 0)
    (rows.axes.axvspan if rows.named else rows.axes.axhspan)(
        1 / margin, margin, color="#E4E4E4", zorder=0, label="threshold"
    )
    (rows.axes.axvline if rows.named else rows.axes.axhline)(1, color=canvas.INK, linewidth=0.8)
    rows.span(np.ones(len(speedup)), speedup)
    rows.span(speedup / noise, speedup * noise, "noise")
    for verdict, style in _VERDICT_STYLES.items():
        rows.mark(speedup, timed["verdict"] == verdict, verdict, *style)
    if speedup[-1] > 4 * speedup[0]:
        rows.scale(logarithmic=True)
    rows.values.set_major_formatter("{x:.4g}×")
    return rows.finish()


class _ProblemPanel:
    """A panel with a place for each problem: labelled rows if they are few, else ranks along the bottom."""

    def __init__(self, result: pd.DataFrame, title: str, note: str, quantity: str, width: float = 9) -> None:
        self.named, self._places = len(result) <= canvas.NAMED_ROWS, np.arange(len(result))
        self.figure = canvas.new_figure(width, max(2.4, 1.3 + 0.24 * len(result)) if self.named else 4.2, title, note)
        (self.axes,) = canvas.panels(self.figure)
        self.values = self.axes.xaxis if self.named else self.axes.yaxis
        self.values.set_label_text(quantity)
        if self.named:
            canvas.name_rows(self.axes, labels(result))
        else:
            self.axes.set_xlabel(f"{counted(len(result), 'problem')}, sorted")

    def mark(self, values: Floats, which: pd.Series | np.ndarray, label: str, colour: str, marker: str) -> None:
        if (which := np.asarray(which, dtype=bool)).any():
            x, y = (values[which], self._places[which])[:: 1 if self.named else -1]
            size = 6 if self.named else 3.5
            self.axes.plot(x, y, linestyle="", marker=marker, markersize=size, color=colour, label=label, zorder=3)

    def span(self, low: Floats, high: Floats, label: str | None = None) -> None:
        """A faint stem for each problem or, with a label, a bar that means something."""
        if (known := np.isfinite(low + high)).any():
            lines = self.axes.hlines if self.named else self.axes.vlines
            colour, width = (canvas.ORANGE, 3) if label else ("#C4C4C4", 1.2)
            width = width if self.named else width / 3
            lines(self._places[known], low[known], high[known], color=colour, linewidth=width, label=label or "")

    def annotate(self, values: Floats, texts: Sequence[str]) -> None:
        for value, place, text in zip(values, self._places, texts, strict=True) if self.named else ():
            self.axes.annotate(text, (value, place), (7, 0), textcoords="offset points", va="center", size=7)

    def scale(self, *, logarithmic: bool) -> None:
        if logarithmic:
            (self.axes.set_xscale if self.named else self.axes.set_yscale)("log")
            canvas.log_ticks(self.values)
        else:
            top = 1.08 * self.values.get_data_interval()[1] or 1
            (self.axes.set_xlim if self.named else self.axes.set_ylim)(-0.02 * top, top)
            canvas.short_numbers(self.values)

    def finish(self) -> Figure:
        canvas.legend(self.figure)
        return self.figure


# Pareto fronts are small multiples, with one problem to a panel.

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
    points = fronts_of(scores, cost, dominated=True)
    name, notes = points.attrs["cost"], [points.attrs["note"]]
    title = "Pareto fronts" if name else "Solutions by rank"
    if points.empty:
        return canvas.empty_figure(title, notes[0])

    problem = codes(points, scores.key)
    keys = points[scores.key].iloc[first_of(problem)]
    chosen = _chosen(keys, problems)
    if name == OTHER and len(chosen) > 1 and cost is not None:
        chosen = chosen[~select(keys, cost)[chosen]]
    if len(chosen) > checked_count("panels", panels, least=1):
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
        _draw_front(axes, points[problem == number], name)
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
    if isinstance(level, Device) and is_bare_host(level):
        places = keys.reindex(columns=["device", "dtype"]).astype(str).to_numpy()
        measured = (cached_ceilings(str(device), dtype, level.cores) for device, dtype in places)
        levels[:] = [each.peak_gflops if each else np.nan for each in measured]
    elif isinstance(level, Device):
        levels[:] = [level.peak(str(dtype)) or np.nan for dtype in keys.get("dtype", [None] * len(keys))]
    elif isinstance(level, Mapping):
        for problem, gflops in level.items():
            levels[select(keys, problem)] = checked_rate("A line's GFLOPS", gflops)
    elif level is not None:
        levels[:] = checked_rate("A line's GFLOPS", level)
    return levels


def _draw_front(axes: Axes, points: pd.DataFrame, cost: str | None) -> None:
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
        ticks = [10.0**power for power in range(low, high + 1, stride)]
        axes.set_xticks([0, *ticks] if x.min() == 0 else ticks)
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


# Which parameters matter, and which limit of the device a problem meets


def plot_importance(importance: pd.DataFrame) -> Figure:
    """Draw what `importance` gives: the variation that each parameter explains, and the cost of fixing it."""
    canvas.require(importance, "importance", "gl.analysis.importance")
    title, note = "Which parameters matter", importance.attrs.get("note", "")
    if importance.empty:
        return canvas.empty_figure(title, note)
    distinct = importance[~importance["same_as"].isin(importance["parameter"])]
    top, twins = distinct.head(canvas.NAMED_ROWS), importance.groupby("same_as")["parameter"].agg(list)
    if len(top) < len(distinct):
        note = f"Showing the first {len(top)} of {len(distinct)}. {note}"
    names = [f"{name} *" if name in twins else name for name in top["parameter"]]
    alike = [f"{name} with {listed(twins[name])}" for name in top["parameter"] if name in twins]
    if alike:
        note += f" * Always changes together with others: {'; '.join(alike)}."
    if basis := importance.attrs.get("basis"):
        title += f" ({basis})"
    figure = canvas.new_figure(9, max(2.2, 1.3 + 0.26 * len(top)), title, note.strip())
    explained, fixed = canvas.panels(figure, 2, sharey=True)
    explained.barh(range(len(top)), 100 * np.nan_to_num(floats(top, "importance")), color=canvas.BLUE)
    explained.set_xlabel("% of the variation in speed that it explains")
    bars = fixed.barh(range(len(top)), 100 * floats(top, "regret"), color=canvas.ORANGE)
    values = ["absent" if value is None or value is pd.NA or value != value else value for value in top["best_value"]]
    fixed.bar_label(bars, [plain(f"at {shown(value)}", 24) for value in values], fontsize=8, padding=3)
    fixed.set_xlim(0, max(1, 135 * top["regret"].max()))
    fixed.set_xlabel("% of speed lost by fixing it at its best value")
    for axes in (explained, fixed):
        canvas.name_rows(axes, names)
    return figure


def plot_roofline(roofline: pd.DataFrame) -> Figure:
    """Draw what `roofline` gives: a point for each problem, under a roof for each device and type.

    As many points have labels as there is room for, the extremes first.
    """
    canvas.require(roofline, "intensity", "gl.analysis.roofline")
    note = " ".join([*roofline.attrs.get("ceilings", ())[:3], roofline.attrs.get("note", "")]).strip()
    if roofline.empty:
        return canvas.empty_figure("Roofline", note)
    figure = canvas.new_figure(9, 4.6, canvas.titled("Roofline", roofline), note)
    (axes,) = canvas.panels(figure)
    telling = [name for name in (*PLACE, "dtype") if name in roofline and roofline[name].nunique(dropna=False) > 1]
    ridges = roofline["peak_gflops"] / roofline["bandwidth_gbs"]
    left = np.fmin(roofline["intensity"].min() / 2, ridges.min() / 4)
    right = 2 * np.fmax(roofline["intensity"].max(), ridges.max())
    roofs: dict[tuple[float, float], list[str]] = {}
    for number, part in roofline.groupby(codes(roofline, telling)):
        colour, marker = canvas.style(number)
        first = part.iloc[0]
        words = [shown(first[name]) for name in telling if name != "compute_units" and not pd.isna(first[name])]
        label = plain(" " + (" ".join(words) or "winner"), 48)
        axes.plot(part["intensity"], part["gflops"], marker, markersize=5, alpha=0.7, color=colour, label=label)
        for peak, bandwidth in part[["peak_gflops", "bandwidth_gbs"]].dropna().drop_duplicates().to_numpy():
            roofs.setdefault((peak, bandwidth), []).append(colour)
    axes.set(xscale="log", yscale="log", xlim=(left, right), xlabel="arithmetic intensity (FLOPs per byte)")
    _draw_roofs(axes, roofs, left, right)
    canvas.log_ticks(axes.xaxis)
    canvas.log_ticks(axes.yaxis)
    canvas.in_unit(axes.yaxis, "GFLOPS")
    if telling:
        canvas.legend(figure)
    names = labels(roofline.drop(columns=[name for name in telling if name != "dtype"]))  # the legend has those
    canvas.label_points(figure, axes, roofline[["intensity", "gflops"]].to_numpy(float), names)
    return figure


def _draw_roofs(axes: Axes, roofs: dict[tuple[float, float], list[str]], left: float, right: float) -> None:
    """A slope for each bandwidth, and a level for each peak, in its series' colour if only one has it."""
    for bandwidth in {bandwidth for _, bandwidth in roofs}:
        x = np.array([left, max(peak for peak, own in roofs if own == bandwidth) / bandwidth])
        axes.plot(x, x * bandwidth, color=canvas.INK, linewidth=1.2)
        middle = np.sqrt(x.prod())
        spot, text = (middle, middle * bandwidth), f"{bandwidth:,.4g} GB/s"
        axes.annotate(text, spot, (-4, 4), textcoords="offset points", ha="right", size=8)
    for (peak, bandwidth), colours in roofs.items():
        colour = colours[0] if len(colours) == 1 else canvas.INK
        axes.plot([peak / bandwidth, right], [peak, peak], color=colour, linewidth=1.2)
        spot, edge = (1, peak), axes.get_yaxis_transform()
        axes.annotate(canvas.rate(peak), spot, (4, 0), edge, "offset points", va="center", size=8, color=colour)
