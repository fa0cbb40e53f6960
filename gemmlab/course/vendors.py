"""Winners beside the vendor's library, for the lessons that end in such a race."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gemmlab.analysis.figures import canvas

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OURS = "gemmlab"


def side_by_side(race: pd.DataFrame, vendor: str, column: str = "gflops") -> pd.DataFrame:
    """A row for each size, with one column of ours and one of the vendor's. What was not timed is empty."""
    sides = race.assign(size=size_names(race), side=np.where(race["solution"] == vendor, vendor, OURS))
    table = sides.pivot(index="size", columns="side", values=column)
    return table.reindex(index=sides["size"].unique(), columns=[OURS, vendor]).rename_axis(index=None, columns=None)


def size_names(table: pd.DataFrame) -> list[str]:
    return [f"{m}×{n}×{k}" for m, n, k in zip(table["m"], table["n"], table["k"], strict=True)]


def plot_race(race: pd.DataFrame, vendor: str, note: str = "") -> Figure:
    """Paired bars, with our speed over the vendor's beside each pair."""
    rates = side_by_side(race, vendor)
    if rates[vendor].isna().all():
        note += f" {vendor} was not timed."
    figure = canvas.new_figure(8.5, 1.2 + 0.45 * len(rates), canvas.titled(f"Beside {vendor}", race), note.strip())
    (axes,) = canvas.panels(figure)
    places = np.arange(len(rates))
    for side, shift, colour in ((OURS, -0.19, canvas.BLUE), (vendor, 0.19, canvas.ORANGE)):
        axes.barh(places + shift, rates[side].fillna(0), 0.36, color=colour, label=side)
    for place, (ours, theirs) in enumerate(rates.to_numpy()):
        if np.isfinite(ratio := ours / theirs):
            where = (max(ours, theirs), place)
            axes.annotate(f"{ratio:.2f}×", where, (5, 0), textcoords="offset points", va="center", size=8)
    canvas.name_rows(axes, list(rates.index))
    canvas.in_unit(axes.xaxis, "GFLOPS")
    axes.margins(x=0.1)
    canvas.legend(figure)
    return figure
