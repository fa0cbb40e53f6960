"""Figures that say why: which parameters matter, and which limit of the device a problem meets."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gemmlab.analysis.figures import canvas
from gemmlab.analysis.figures.canvas import plain
from gemmlab.analysis.scores import PLACE, codes, floats, shown

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_importance(importance: pd.DataFrame) -> Figure:
    """Draw what `importance` gives: the variation that each parameter explains, and the cost of fixing it."""
    canvas.require(importance, "importance", "gl.analysis.importance")
    title, note = "Which parameters matter", importance.attrs.get("note", "")
    if importance.empty:
        return canvas.empty_figure(title, note)
    distinct = importance[~importance["same_as"].isin(importance["parameter"])]
    top, twins = distinct.head(canvas.NAMED_ROWS), importance["same_as"].value_counts()
    if len(top) < len(distinct):
        note = f"Showing the first {len(top)} of {len(distinct)}. {note}"
    names = [f"{name} (with {twins[name]} more)" if name in twins else name for name in top["parameter"]]
    basis = importance.attrs.get("basis")
    figure = canvas.new_figure(9, max(2.2, 1.3 + 0.26 * len(top)), f"{title} ({basis})" if basis else title, note)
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
    ends = [roofline["intensity"].min() / 2, roofline["intensity"].max() * 2, ridges.min() / 2, ridges.max() * 2]
    for number, part in roofline.groupby(codes(roofline, telling)):
        colour, marker = canvas.style(number)
        first = part.iloc[0]
        words = [shown(first[name]) for name in telling if name != "compute_units" and not pd.isna(first[name])]
        label = plain(" " + (" ".join(words) or "winner"), 48)
        axes.plot(part["intensity"], part["gflops"], marker, markersize=4, alpha=0.7, color=colour, label=label)
        peak, bandwidth = first["peak_gflops"], first["bandwidth_gbs"]
        if np.isfinite(peak + bandwidth):
            x = np.array([np.nanmin(ends), peak / bandwidth, np.nanmax(ends)])
            axes.plot(x, np.minimum(x * bandwidth, peak), color=colour, linewidth=1.2)
    axes.set(xscale="log", yscale="log", xlabel="arithmetic intensity (FLOPs a byte)", ylabel="GFLOPS")
    canvas.log_ticks(axes.xaxis)
    canvas.log_ticks(axes.yaxis)
    canvas.legend(figure)
    return figure
