"""HTML tables of results by size: the winners, a comparison, the best few kernels and their regrets."""

import base64
import io
import math
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib import colormaps
from matplotlib.image import imsave

from gemmlab.analysis.compare import REGRESSIONS, VERDICTS
from gemmlab.analysis.problems import basis_of, call_counts, distinctive, labels
from gemmlab.analysis.scores import floats
from gemmlab.kernels.forks import ceil_div
from gemmlab.text import clipped, counted
from gemmlab.widgets.markup import button, h, legend, meter, note
from gemmlab.widgets.state.index import Regrets, ResultIndex

MOST_ROWS = 300
_WORDS = ("winner", "verdict")  # the columns that hold no numbers


def winners_table(index: ResultIndex) -> Iterator[Markup]:
    """Every size in the file's order, with its fastest solution if it has one. A click shows the size's front."""
    scores = index.scores
    best = scores.winner[:MOST_ROWS]
    rates, times = (np.append(scores.values(name), np.nan)[best] for name in ("gflops", "us"))
    firsts = np.array([index.first_choice(number) for number in range(len(best))], float)
    timed = np.array([len(index.entries(number)) for number in range(len(best))], float)
    calls = call_counts(scores)
    names = [str(name) for name in index.names[best[best >= 0]]] if index.named else []
    short = dict(zip(names, distinctive(names), strict=True))
    columns: dict[str, list[Any]] = {
        "GFLOPS": _texts(rates, "{:,.1f}"),
        "": [_bar(0, rate / np.nanmax(rates)) if rate > 0 else None for rate in rates],
        "µs": _texts(times, "{:,.2f}"),
        "over first choice": _texts(np.where(timed > 1, rates / firsts, np.nan), "{:.3f}×"),
        "calls": _texts(calls[:MOST_ROWS], "{:,.0f}") if calls is not None else [],
        "solutions": _texts(timed, "{:,.0f}") if timed.max() > 1 else [],
        "winner": [_name(index.names[entry], short) if entry >= 0 and names else None for entry in best],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    rows = [
        h(
            "tr",
            h("td", label),
            _cells("td", {name: cells[number] for name, cells in columns.items()}),
            do=("_show_size", number),
        )
        for number, label in enumerate(index.labels[:MOST_ROWS])
    ]
    yield _table("winners", ["size", *columns], rows)
    yield from _rest(len(index.labels))


def comparison_table(found: pd.DataFrame) -> Iterator[Markup]:
    """The worst change first. A bar runs from 1× to the speedup, on a logarithmic scale."""
    top = found.assign(place=found["verdict"].map(VERDICTS.index)).sort_values(["place", "speedup"]).head(MOST_ROWS)
    unit, name = ("GFLOPS", "gflops") if found["gflops_before"].notna().any() else ("µs", "us")
    before, after = (_texts(floats(top, f"{name}_{side}"), "{:,.1f}") for side in ("before", "after"))
    speedups = floats(top, "speedup")
    reach = 2 * max(np.abs(np.log(speedups[speedups > 0])).max(initial=0), 0.1)
    rows = []
    for at, (label, verdict) in enumerate(zip(labels(top, found), top["verdict"], strict=True)):
        bar = _bar(0.5, 0.5 + math.log(speedups[at]) / reach, verdict) if speedups[at] > 0 else None
        cells = label, before[at], after[at], _texts(speedups[at : at + 1], "{:.3f}×"), bar
        last = h("td.words.failed" if verdict in REGRESSIONS else "td.words", verdict)
        rows.append(h("tr", (h("td", cell) for cell in cells), last))
    figure = "baseline" if "baseline" in found.attrs else "comparison"
    first, second = ("of baseline", "of best other") if figure == "baseline" else ("before", "after")
    yield _table("comparison", ["size", f"{unit} {first}", second, "speedup", "", "verdict"], rows, figure)
    yield from _rest(len(found))


def comparison_summary(found: pd.DataFrame) -> Iterator[Markup]:
    if overall := found.attrs["speedup"]:
        mean = "by total time" if found.attrs["weighted"] else "geometric mean"
        yield h("div.big", f"{overall:.3f}×")
        yield note(", ".join(filter(None, [mean, basis_of(found)])))
    counts = found["verdict"].value_counts()
    for verdict in VERDICTS:
        if verdict in counts:
            yield meter(verdict, counts[verdict] / len(found), f"{counts[verdict]:,}", verdict.replace(" ", "-"))
    yield note(found.attrs["note"])


def _table(name: str, headings: list[str], rows: list[Markup], figure: str = "") -> Markup:
    head = h("thead", h("tr", _cells("th", {heading: heading for heading in headings})))
    return h("div", h(f"table.sizes.{name}", head, h("tbody", rows)), data_figure=figure or name)


def _cells(tag: str, by_heading: dict[str, Any]) -> list[Markup]:
    return [h(f"{tag}.words" if heading in _WORDS else tag, cell) for heading, cell in by_heading.items()]


def _rest(count: int) -> Iterator[Markup]:
    if count > MOST_ROWS:
        yield note(f"These are {MOST_ROWS} of {count:,} sizes. Filter them, or download all as CSV.")


def _texts(values: np.ndarray, form: str) -> list[str]:
    """A value that the form would round to zero keeps two digits."""
    return ["" if np.isnan(value) else f"{value:.2g}" if 0 < value < 0.1 else form.format(value) for value in values]


def _name(name: str, short: dict[str, str]) -> Any:
    return h("code", clipped(short[name], 200), tip=clipped(name, 700))


def _bar(start: float, end: float, kind: str = "") -> Markup:
    style = f"margin-left:{min(start, end):.1%};width:{abs(end - start):.1%}"
    return h("span.track", h(f"i.{kind}", style=style))


WORST_REGRET = 0.25  # where the map's colours end
ROW_PIXELS = 16
LONG_NAME = 200  # a longer one loses most of what it shares with the others
MOST_LABELS = 400
MOST_SIZES = 100  # that are named under one kernel


def kernel_list(regrets: Regrets, labels: Sequence[str], selected: str | None) -> Iterator[Markup]:
    """Each chosen kernel by name, with the sizes that it serves and what it loses on each, the worst first."""
    names = regrets.kernels[: regrets.chosen]
    for column, (name, shown) in enumerate(zip(names, contrasted(names), strict=True)):
        sizes = np.flatnonzero(regrets.serving == column)
        sizes = sizes[np.argsort(-regrets.regret[sizes, column], kind="stable")]
        losses = regrets.regret[sizes, column]
        worst = f"loses at most {losses.max():.1%}" if losses.max() > 0 else "the fastest on each"
        chips = [
            button((labels[size], _loss(loss)), "_select_cell", int(size), column, kind="chip")
            for size, loss in zip(sizes[:MOST_SIZES], losses, strict=False)
        ]
        if len(sizes) > MOST_SIZES:
            chips.append(h("span.note", f"and {len(sizes) - MOST_SIZES:,} more in the CSV"))
        yield h(
            "li",
            h("div", h("b.number", column + 1), h("b", counted(len(sizes), "size")), h("span.note", f", {worst}")),
            h("code", shown, do=("_select_cell", int(sizes[0]), column), tip=name),
            h("div.sizes", chips),
            aria_current=name == selected and "true",
        )


def _loss(regret: float) -> Markup | None:
    return h("span.note", f" −{regret:.1%}") if regret >= 0.0005 else None


def contrasted(names: Sequence[str]) -> list[list[str]]:
    """Names in which the words that tell them apart stand out. A word keeps its numbers, as in WG32_8_1."""
    words = [re.split(r"( |_(?!\d+(?:_| |$)))", name) for name in names]
    shared = set.intersection(*map(set, words)) | {"_", " "}
    shown: list[list[str]] = []
    for name, own in zip(names, words, strict=True):
        shown.append([])
        for is_shared, run in groupby(own, shared.__contains__):
            text = "".join(run)
            if not is_shared:
                shown[-1].append(h("b", text))
            else:
                shown[-1].append(clipped(text, 24) if len(name) > LONG_NAME and len(names) > 1 else text)
    return shown


def regret_map(regrets: Regrets, labels: Sequence[str], columns: int) -> Markup:
    """One pixel of a picture for each size and kernel, so that it stays light at any count."""
    regret = regrets.regret[:, : max(columns, regrets.chosen)]
    rows, columns = regret.shape
    imsave(picture := io.BytesIO(), colormaps["viridis_r"](np.ma.masked_invalid(regret / WORST_REGRET)), format="png")
    image = h(
        "image", width=columns, height=rows, preserveAspectRatio="none", do=("_select_cell",),
        href="data:image/png;base64," + base64.b64encode(picture.getvalue()).decode(), data_grid=f"[{rows},{columns}]",
    )  # fmt: skip
    step = ceil_div(rows, MOST_LABELS)
    dots = "".join(f"M{column + 0.5} {row + 0.5}h0.01" for row, column in enumerate(regrets.serving) if column >= 0)
    cells = h(
        "svg", image, h("path.serving", d=dots), h("path.divide", d=f"M{regrets.chosen} 0V{rows}"),
        viewBox=f"0 0 {columns} {rows}", preserveAspectRatio="none", style=f"height:{ROW_PIXELS * rows / step:.0f}px",
    )  # fmt: skip
    heads = [h("b", number + 1) for number in range(regrets.chosen)]
    if (others := columns - regrets.chosen) > 5:
        heads.append(h("span.note", "others, best first", style=f"grid-column:span {others}"))
    return h(
        "div.map",
        h("span"),
        h("div.heads", heads, style=f"grid-template-columns:repeat({columns},1fr)"),
        h("div.labels", (h("div", label) for label in labels[::step])),
        cells,
        style=f"--columns:{columns}",
    )


def regret_legend(basis: str) -> Markup:
    ramp = f"{basis} loss of speed, 0 to {WORST_REGRET:.0%} or more".strip()
    return legend(("ramp", ramp), ("blank", "no valid timing"), ("dot.black", "serves the size"))
