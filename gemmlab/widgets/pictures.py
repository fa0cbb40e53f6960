"""The still pictures that views leave in a saved notebook."""

from typing import TYPE_CHECKING

import pandas as pd

from gemmlab.analysis.figures import canvas
from gemmlab.inspection.timeline import Timeline
from gemmlab.search.space import Census
from gemmlab.widgets.lanes import COLOURS

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
    axes.scatter(curves["candidates"], curves["gflops"], s=8, color=canvas.GREY, label="candidate")
    for name, colour, dashes in ("best", canvas.BLUE, "-"), ("median", canvas.GREEN, "--"):
        axes.step(curves["candidates"], curves[name], dashes, where="post", color=colour, label=name)
    axes.set(xlabel="candidates tried", ylim=(0, axes.get_ylim()[1] * 1.08))
    axes.locator_params(axis="x", integer=True)
    canvas.in_unit(axes.yaxis, "GFLOPS")
    canvas.legend(figure)
    return figure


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
