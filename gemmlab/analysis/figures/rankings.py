"""Figures with a mark for each problem: winners, covers and comparisons. Few problems get names; many, a curve."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gemmlab.analysis.compare import VERDICTS
from gemmlab.analysis.figures import canvas
from gemmlab.analysis.figures.canvas import plain
from gemmlab.analysis.naming import distinctive, labels
from gemmlab.analysis.scores import Floats, floats
from gemmlab.text import counted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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
    rows = _Rows(winners, canvas.titled("Winners", winners), note, "")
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
    weighted = " by total time" * cover.attrs.get("weighted", False)
    note = f"Mean regret {mean:.1f}%{weighted}, worst {regret.max(initial=0):.1f}%. {cover.attrs.get('note', '')}"
    title = canvas.titled(f"{counted(len(served), 'kernel')} for {counted(len(cover), 'problem')}", cover)
    rows = _Rows(cover, title, note, "regret: % of the best speed that is lost", width=10)
    rows.span(np.zeros(len(regret)), regret)
    named = served.index[:_NAMED_KERNELS]
    for number, (kernel, name) in enumerate(zip(named, distinctive([str(kernel) for kernel in named]), strict=True)):
        label = f" {plain(name, 44)}\n {counted(served[kernel], 'problem')}"
        rows.mark(regret, cover["solution"].isin([kernel]), label, *canvas.style(number))
    rows.mark(regret, ~cover["solution"].isin(named) & (regret < 100), "other kernels", canvas.GREY, "o")
    rows.mark(regret, regret == 100, "not served", canvas.INK, "x")
    rows.scale(logarithmic=False)
    return rows.finish()


def plot_compare(comparison: pd.DataFrame) -> Figure:
    """Draw what `gl.compare` gives: each speedup, worst first, with its noise."""
    canvas.require(comparison, "verdict", "gl.compare")
    tally = comparison["verdict"].value_counts()
    note = ", ".join(f"{tally[verdict]:,} {verdict}" for verdict in VERDICTS if verdict in tally)
    note = f"{note}. {comparison.attrs.get('note', '')}"
    timed = comparison.dropna(subset="speedup").sort_values("speedup")
    if timed.empty:
        return canvas.empty_figure("After against before", note)
    speedup, noise = floats(timed, "speedup"), 1 + floats(timed, "noise")
    overall = f": {total:.3f}× overall" if (total := comparison.attrs.get("speedup")) else ""
    rows = _Rows(timed, canvas.titled(f"After against before{overall}", timed), note, "speedup")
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


class _Rows:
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
