"""The still pictures that views leave in a saved notebook."""

import textwrap
from typing import TYPE_CHECKING

import pandas as pd

from gemmlab.analysis.figures import canvas
from gemmlab.inspection import genealogy
from gemmlab.inspection.selection import Selection
from gemmlab.inspection.timeline import Timeline
from gemmlab.search.space import Census
from gemmlab.text import counted
from gemmlab.widgets.lanes import COLOURS
from gemmlab.widgets.markup import value_text
from gemmlab.widgets.selected import verdict

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LINES, LETTERS = 34, 78  # of the text beside the Lab's charts


def census(counts: Census) -> "Figure":
    shares = {"valid": counts.valid} | {f"breaks {rule}": count for rule, count in counts.rejected.items()}
    figure = canvas.new_figure(7, 1.1 + 0.3 * len(shares), str(counts))
    (axes,) = canvas.panels(figure)
    colours = [canvas.BLUE] + [canvas.GREY] * len(counts.rejected)
    axes.barh(range(len(shares)), [100 * count / counts.size for count in shares.values()], color=colours)
    canvas.name_rows(axes, list(shares))
    axes.set_xlabel("% of the combinations")
    return figure


def progress(curves: pd.DataFrame, title: str) -> "Figure":
    figure = canvas.new_figure(8, 3, title)
    (axes,) = canvas.panels(figure)
    _draw_progress(axes, curves)
    canvas.legend(figure)
    return figure


def lab(selection: Selection, against: str | int, listing: str) -> "Figure":
    """The Lab as it stands: the search on the left, and the selected kernel on the right."""
    study, (words, detail) = selection.require_study(), verdict(selection)
    counts = f"{counted(study.measured, 'candidate')}, {counted(study.generations, 'generation')}"
    figure = canvas.new_figure(10, 6, f"{selection.label}: {counts}")
    figure.set_layout_engine(None)  # an engine would draw everything twice
    saved = f"saved in {study.path.name}" if study.path and study.saved else "not saved"
    figure.text(0.01, 0.915, canvas.plain(f"{selection.provenance}; {saved}", 130), fontsize=8.5, color=canvas.INK)
    place = {"left": 0.075, "right": 0.46, "top": 0.88, "bottom": 0.085, "hspace": 0.3}
    upper, lower = canvas.panels(figure, 2, 1, gridspec_kw=place)
    _draw_front(upper, selection, against)
    _draw_progress(lower, genealogy.progress(selection.sweep.rows(selection.number)))
    lower.legend(loc="lower right", fontsize=7, ncols=4, columnspacing=0.8, handletextpad=0.3, edgecolor="none")

    figure.text(0.5, 0.86, canvas.plain(f"Selected: {words}"), fontsize=11, fontweight="bold")
    values = "  ".join(f"{name}={value_text(value)}" for name, value in selection.candidate.items())
    lines = [canvas.plain(detail, LETTERS), *textwrap.wrap(canvas.plain(values), LETTERS, max_lines=7), ""]
    code = listing.expandtabs(4).splitlines()
    first = next((number for number, line in enumerate(code) if "Main loop" in line), 0)
    lines += [canvas.plain(line[:LETTERS]) for line in code[first : first + LINES - len(lines)]]
    for number, line in enumerate(lines):
        figure.text(0.5, 0.825 - number * 0.8 / LINES, line, family="monospace", fontsize=7.5)
    return figure


def _draw_progress(axes: "Axes", curves: pd.DataFrame) -> None:
    calm, disturbed = curves[~curves["disturbed"]], curves[curves["disturbed"]]
    axes.plot(calm["candidates"], calm["gflops"], ".", markersize=4, color=canvas.GREY, label="candidate")
    if len(disturbed):
        axes.plot(disturbed["candidates"], disturbed["gflops"], "o", ms=4, mfc="none", c=canvas.RED, label="disturbed")
    for name, colour, dashes in ("best", canvas.BLUE, "-"), ("median", canvas.GREEN, "--"):
        axes.step(curves["candidates"], curves[name], dashes, where="post", color=colour, label=name)
    axes.set(xlabel="candidates tried", ylim=(0, axes.get_ylim()[1] * 1.08))
    axes.locator_params(nbins=5)
    axes.locator_params(axis="x", integer=True)
    canvas.in_unit(axes.yaxis, "GFLOPS")


def _draw_front(axes: "Axes", selection: Selection, against: str | int) -> None:
    sweep = selection.sweep
    front = sweep.front(selection.number, against)
    best, own = front.on_front, front.entries == sweep.entry(selection.number, selection.solution)
    axes.plot(front.x[~best], front.y[~best], ".", markersize=5, color=canvas.GREY)
    axes.step(front.x[best], front.y[best], "o-", where="post", markersize=4, color=canvas.BLUE)
    axes.plot(front.x[own], front.y[own], "o", markersize=11, mfc="none", mew=2, color=canvas.ORANGE)
    label = f"GFLOPS on {sweep.labels[against]}" if isinstance(against, int) else against
    axes.set(xlabel=canvas.plain(label), ylim=(0, axes.get_ylim()[1] * 1.08))
    axes.locator_params(nbins=5)
    canvas.short_numbers(axes.xaxis)
    canvas.in_unit(axes.yaxis, "GFLOPS")


def timeline(shown: Timeline, caption: str) -> "Figure":
    from matplotlib.collections import PolyCollection

    figure = canvas.new_figure(8, min(1.4 + 0.3 * shown.workers, 4), "Each worker's tiles; partial ones are hatched")
    (axes,) = canvas.panels(figure)
    for partial in False, True:
        spans = [span for span in shown.spans if span.phase == "compute" and shown.is_partial(span) == partial]
        bars = [
            [(x, s.worker + y) for x, y in ((s.start, -0.4), (s.stop, -0.4), (s.stop, 0.4), (s.start, 0.4))]
            for s in spans
        ]
        colours = [COLOURS[span.tile % len(COLOURS)] for span in spans]
        axes.add_collection(
            PolyCollection(bars, facecolors=colours, edgecolors="white", linewidths=0, snap=False, hatch="//" * partial)
        )
    axes.set(xlim=(0, shown.length), ylim=(shown.workers - 0.5, -0.5), xlabel=canvas.plain(caption), ylabel="worker")
    axes.locator_params(axis="y", integer=True)
    return figure
