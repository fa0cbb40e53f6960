"""The figures' shared colours, axes, escaped text and display in a notebook."""

from __future__ import annotations

import io
import math
import textwrap
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gemmlab.analysis.problems import basis_of
from gemmlab.errors import InputError, UnsupportedError
from gemmlab.text import clipped, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
GREY, INK = "#A8A8A8", "#333333"
COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, INK)
MARKERS = "os^Dv"
_THOUSAND = {"GFLOPS": "TFLOPS", "µs": "ms"}
NAMED_ROWS = 24  # more problems than this cannot each have a label
_LABEL_SIZE = 7


def new_figure(width: float, height: float, title: str, note: str = "") -> Figure:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise UnsupportedError("Figures need matplotlib. Install it with: pip install matplotlib") from None
    lines = textwrap.wrap(plain(note), int(width * 15))
    figure = Figure(figsize=(width, height + 0.15 * len(lines)), layout="constrained")
    figure.suptitle(textwrap.fill(plain(title), int(width * 11)), x=0.01, ha="left", fontsize=11, fontweight="bold")
    if lines:
        figure.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=8, color=INK)
    # Only pyplot teaches a notebook to show figures, and pyplot keeps every one of them alive.
    vars(figure)["_repr_png_"] = partial(_png, figure)
    return figure


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()


def panels(figure: Figure, count: int = 1, columns: int = 3, **layout: Any) -> list[Axes]:
    columns = min(count, columns)
    grid = list(figure.subplots(math.ceil(count / columns), columns, squeeze=False, **layout).flat)
    for spare in grid[count:]:
        spare.remove()
    for axes in grid[:count]:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        axes.grid(color="#EBEBEB", linewidth=0.7)
        axes.set_axisbelow(True)
        for axis in (axes.xaxis, axes.yaxis):
            axis.label.set_fontsize(9)
    return grid[:count]


def style(number: int) -> tuple[str, str]:
    """A series' colour and marker. Either tells neighbours apart, and together they tell 35 series apart."""
    return COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)]


def require(result: pd.DataFrame, column: str, source: str) -> None:
    if not isinstance(result, pd.DataFrame) or column not in result:
        raise InputError(f"This figure draws what {source} gives. Call that on the table first.")


def empty_figure(title: str, why: str) -> Figure:
    return new_figure(7, 0.9, title, why or "No row has a valid timing.")


def plain(text: object, limit: int | None = None) -> str:
    """Text that matplotlib draws as it stands, clipped to `limit` characters."""
    line = printable(str(text))
    return (clipped(line, limit) if limit else line).replace("$", r"\$")


def legend(figure: Figure) -> None:
    """One legend beside the panels, for everything in them that has a label."""
    pairs = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    entries = {text: handle for pair in pairs for handle, text in pair}
    if entries:
        figure.legend(entries.values(), entries, loc="outside right center", fontsize=8, frameon=False, labelspacing=1)


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """One labelled row for each name, the first on top."""
    axes.set_yticks(range(len(names)), [plain(name, 48) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(axis="y", color="#F3F3F3")
    axes.tick_params(axis="y", length=0)


def label_points(figure: Figure, axes: Axes, points: np.ndarray, names: Sequence[str]) -> None:
    """Name points where a name covers no other text and no point. Call it last, since it needs the final layout."""
    from matplotlib.transforms import Bbox

    figure.draw_without_rendering()
    spots, em = axes.transData.transform(points), _LABEL_SIZE * figure.dpi / 72
    taken, room, named = [text.get_window_extent() for text in axes.texts], axes.get_window_extent(), 0
    for number in _far_apart(spots, 10 * NAMED_ROWS):
        text = plain(names[number], 40)
        size = np.array([0.64 * len(text), 1.2]) * em
        # Try to the right of the point, to its left, below and above.
        for share, gap in (((0, 0.5), (1, 0)), ((1, 0.5), (-1, 0)), ((0, 1), (0.5, -0.6)), ((1, 0), (-0.5, 0.6))):
            box = Bbox.from_bounds(*(spots[number] + em * np.array(gap) - size * share), *size)
            inside = room.contains(*box.min) and room.contains(*box.max)
            if inside and not box.count_overlaps(taken) and not box.padded(0.4 * em).count_contains(spots):
                align = {"ha": "right" if share[0] else "left", "va": {0: "bottom", 0.5: "center", 1: "top"}[share[1]]}
                offset = (_LABEL_SIZE * gap[0], _LABEL_SIZE * gap[1])
                style: dict[str, Any] = {"textcoords": "offset points", "size": _LABEL_SIZE, "c": INK, **align}
                axes.annotate(text, tuple(points[number]), offset, in_layout=False, **style)
                taken.append(box.padded(0.3 * em))
                named += 1
                break
        if named == (NAMED_ROWS if len(spots) <= NAMED_ROWS else NAMED_ROWS // 2):
            break


def _far_apart(spots: np.ndarray, most: int) -> Iterator[int]:
    """The highest point, and then again and again the one that is farthest from all before it."""
    number, distance = int(spots[:, 1].argmax()), np.full(len(spots), np.inf)
    for _ in range(min(most, len(spots))):
        yield number
        distance = np.minimum(distance, np.hypot(*(spots - spots[number]).T))
        distance[number] = -1
        number = int(distance.argmax())


def short_numbers(axis: Axis) -> None:
    axis.set_major_formatter(lambda value, _: short_number(value))


def log_ticks(axis: Axis) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    low, high = axis.get_view_interval()
    steps = (1,) if high > 300 * low else (1, 2, 5) if high > 15 * low else (1, 1.5, 2, 3, 4, 5, 7)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_minor_formatter(NullFormatter())
    short_numbers(axis)


def in_unit(axis: Axis, unit: str, rest: str = "") -> None:
    """Label an axis whose data are in GFLOPS or µs, and turn to TFLOPS or ms where the numbers grow long."""
    scale = 1000 if axis.get_data_interval()[1] >= 5000 else 1
    axis.set_label_text((_THOUSAND[unit] if scale > 1 else unit) + rest)
    axis.set_major_formatter(lambda value, _: f"{value / scale:,.10g}")


def rate(gflops: float) -> str:
    return f"{gflops / 1000:,.4g} TFLOPS" if gflops >= 5000 else f"{gflops:,.4g} GFLOPS"


def short_number(value: float) -> str:
    scale, suffix = next((step for step in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if abs(value) >= step[0]), (1, ""))
    return f"{value / scale:.5g}{suffix}"


def titled(title: str, table: pd.DataFrame) -> str:
    """The title, with the device if there is only one, and whether the numbers were measured or modelled."""
    devices = table["device"].dropna().unique() if "device" in table else []
    facts = " ".join([basis_of(table), f"on {devices[0]}" if len(devices) == 1 else ""]).strip()
    return f"{title}, {facts}" if len(devices) == 1 else f"{title} ({facts})" if facts else title
