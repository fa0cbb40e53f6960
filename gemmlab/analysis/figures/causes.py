"""Figures that say why: which parameters matter, and which limit of the device a problem meets."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gemmlab.analysis.figures import canvas
from gemmlab.analysis.figures.canvas import plain
from gemmlab.analysis.scores import PLACE, codes, floats
from gemmlab.text import listed, shown

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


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
    note += f" * Always changes together with others: {'; '.join(alike)}." * bool(alike)
    basis = importance.attrs.get("basis")
    figure = canvas.new_figure(9, max(2.2, 1.3 + 0.26 * len(top)), title + f" ({basis})" * bool(basis), note.strip())
    explained, fixed = canvas.panels(figure, 2, sharey=True)
    explained.barh(range(len(top)), 100 * np.nan_to_num(floats(top, "importance")), color=canvas.BLUE)
    explained.set_xlabel("% of the variation in speed that it explains")
    bars = fixed.barh(range(len(top)), 100 * floats(top, "regret"), color=canvas.ORANGE)
    values = ["absent" if value is None or value is pd.NA or value != value else value for value in top["best_value"]]
    fixed.bar_label(bars, [plain(f" at {shown(value)}", 24) for value in values], fontsize=8)
    fixed.set_xlim(0, max(1, 135 * top["regret"].max()))
    fixed.set_xlabel("% of speed lost by fixing it at its best value")
    for axes in (explained, fixed):
        canvas.name_rows(axes, names)
    return figure


def plot_roofline(roofline: pd.DataFrame) -> Figure:
    """Draw what `roofline` gives: a point for each problem, under a roof for each device and type."""
    canvas.require(roofline, "intensity", "gl.analysis.roofline")
    note = roofline.attrs.get("note", "")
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
        if np.isfinite(first["peak_gflops"] + first["bandwidth_gbs"]):
            roofs.setdefault((first["peak_gflops"], first["bandwidth_gbs"]), []).append(colour)
    axes.set(xscale="log", yscale="log", xlim=(left, right), xlabel="arithmetic intensity (FLOPs per byte)")
    _draw_roofs(axes, roofs, left, right)
    canvas.log_ticks(axes.xaxis)
    canvas.log_ticks(axes.yaxis)
    canvas.in_unit(axes.yaxis, "GFLOPS")
    canvas.legend(figure)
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
