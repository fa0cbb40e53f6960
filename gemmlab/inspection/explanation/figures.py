"""Explanations as matplotlib figures. `why` is an Explanation, and `change` a Difference."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from operator import mul
from typing import TYPE_CHECKING, Any

from gemmlab.analysis.figures import canvas
from gemmlab.inspection.explanation.display import COLOURS, Bar, loss_bars, step_bars, subject

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def losses(why: Any) -> "Figure":
    bars, peak = loss_bars(why), why.peak_gflops
    note = f"{why.unsure or why.evidence} {subject(why.kernel, why)}."
    figure, axes = _rows(why.headline, note, bars, [(peak * bar.start, peak * bar.stop) for bar in bars])
    for row, bar in enumerate(bars[1:]):  # each begins where the one above ended
        axes.plot([peak * bar.stop] * 2, [row, row + 1], color=canvas.INK, linewidth=0.6, zorder=1)
    axes.set_xlim(0, 1.005 * peak)
    canvas.in_unit(axes.xaxis, "GFLOPS")
    return figure


def steps(change: Any) -> "Figure":
    if not change.path:
        return canvas.empty_figure(change.headline, "No parameter differs.")
    levels = list(accumulate((step.speedup for step in change.path), mul, initial=1.0))
    note = f"{change.unsure or change.method} {subject(change.slow, change)}."
    figure, axes = _rows(change.headline, note, step_bars(change), list(pairwise(levels)))
    for row, (step, level) in enumerate(zip(change.path, levels[1:], strict=True)):
        if step.uncertainty:
            noise = level / (1 + step.uncertainty), level * (1 + step.uncertainty)
            axes.plot(noise, [row, row], color=canvas.INK, linewidth=1, marker="|", markersize=5)
    axes.set_xscale("log")
    axes.set_xlim(min(levels) / 1.1, max(levels) * 1.1)
    canvas.log_ticks(axes.xaxis)
    axes.set_xlabel("speed ÷ the first kernel's")
    return figure


def _rows(title: str, note: str, bars: Sequence[Bar], ends: Sequence[tuple[float, float]]) -> tuple["Figure", "Axes"]:
    figure = canvas.new_figure(7.5, 1.0 + 0.3 * len(bars), title, note)
    (axes,) = canvas.panels(figure)
    for row, (bar, (start, stop)) in enumerate(zip(bars, ends, strict=True)):
        axes.barh(row, stop - start, 0.7, start, color=COLOURS[bar.kind], zorder=2)
        text = f"{bar.figure} ({bar.remark})" if bar.remark else bar.figure
        axes.annotate(text, (1, row), (6, 0), axes.get_yaxis_transform(), "offset points", va="center", size=8)
    canvas.name_rows(axes, [bar.name for bar in bars])
    return figure, axes
