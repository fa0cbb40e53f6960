"""Drawing tables with a row and a bar for each size: the winners, and a comparison."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.analysis.compare import REGRESSIONS, VERDICTS
from gemmlab.analysis.problems import basis_of, call_counts, distinctive, labels
from gemmlab.analysis.scores import floats
from gemmlab.inspection.sweep import Sweep
from gemmlab.widgets.markup import Markup, clipped, h, meter, note

MOST_ROWS = 300
_WORDS = ("winner", "verdict")  # the columns that hold no numbers


def winners_table(sweep: Sweep) -> Iterator[Markup]:
    """Every size in the file's order, with its fastest solution if it has one. A click shows the size's front."""
    scores = sweep.scores
    best = scores.winner[:MOST_ROWS]
    rates, times = (np.append(scores.values(name), np.nan)[best] for name in ("gflops", "us"))
    firsts = np.array([sweep.first_choice(number) for number in range(len(best))], float)
    timed = np.array([len(sweep.entries(number)) for number in range(len(best))], float)
    calls = call_counts(scores)
    names = [str(name) for name in sweep.names[best[best >= 0]]] if sweep.named else []
    short = dict(zip(names, distinctive(names), strict=True))
    columns: dict[str, list[Any]] = {
        "GFLOPS": _texts(rates, "{:,.1f}"),
        "": [_bar(0, rate / np.nanmax(rates)) if rate > 0 else None for rate in rates],
        "µs": _texts(times, "{:,.2f}"),
        "over first choice": _texts(np.where(timed > 1, rates / firsts, np.nan), "{:.3f}×"),
        "calls": _texts(calls[:MOST_ROWS], "{:,.0f}") if calls is not None else [],
        "solutions": _texts(timed, "{:,.0f}") if timed.max() > 1 else [],
        "winner": [_name(sweep.names[entry], short) if entry >= 0 and names else None for entry in best],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    rows = [
        h(
            "tr",
            h("td", label),
            _cells("td", {name: cells[number] for name, cells in columns.items()}),
            do=("_show_size", number),
        )
        for number, label in enumerate(sweep.labels[:MOST_ROWS])
    ]
    yield _table("winners", ["size", *columns], rows)
    yield from _rest(len(sweep.labels))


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
    yield _table("comparison", ["size", f"{unit} before", "after", "speedup", "", "verdict"], rows)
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


def _table(name: str, headings: list[str], rows: list[Markup]) -> Markup:
    head = h("thead", h("tr", _cells("th", {heading: heading for heading in headings})))
    return h("div", h(f"table.sizes.{name}", head, h("tbody", rows)), data_figure=name)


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
