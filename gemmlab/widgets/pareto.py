"""ParetoExplorer: a front for each size, and the few kernels that serve them all."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gemmlab.analysis.figures import plot_cover, plot_pareto
from gemmlab.checks import checked_count
from gemmlab.errors import InputError, unknown
from gemmlab.formats.sheet import each
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import COST_COLUMNS, DERIVED_COLUMNS
from gemmlab.text import clipped, counted
from gemmlab.widgets.charts import SMALL, FrontChart, speed
from gemmlab.widgets.markup import (
    button,
    field,
    figure_button,
    h,
    legend,
    menu,
    note,
    page,
    slot,
    table_button,
    value_text,
)
from gemmlab.widgets.state.data import Level
from gemmlab.widgets.state.index import RANK, Regrets, cost_caption, cost_text, is_bytes
from gemmlab.widgets.state.selection import Selection
from gemmlab.widgets.tables import kernel_list, regret_legend, regret_map
from gemmlab.widgets.view import Download, LinkedView, action, pane

SCALES = ("linear", "log")
MAP_KERNELS = 200
MULTIPLE_PIXELS = 124
TIP_PARAMETERS = 30
PICTURED_SIZES = 6
_CHART = "data.version", "selection.number", "data.lines.vendors", "_axis", "scale", "_size"


class ParetoExplorer(LinkedView):
    """Of a study, a saved study's path or a results table. `vendor` and `peak` are GFLOPS, for all or by problem."""

    def __init__(self, source: Any, *, vendor: Level = None, peak: Level = None) -> None:
        self.cost: str | None = None
        self.other: str | None = None  # the label of the size that is on the x axis, in place of a cost
        self.scale: str | None = None
        self.kernels = 2
        chart = h("div.layers.fill", slot("detail", "fill"), slot("marks", "over"))
        figure = h("div.column.fill", chart, slot("key"), data_figure="front")
        left = h("div.column", slot("controls", "bar.line"), slot("multiples", "multiples"), figure)
        fronts = page("Fronts", h("div.split.fill", left, slot("card", "side.alone.card")))
        cover = h("div.cover.fill", slot("chosen", "chosen"), slot("map", "fill.regrets"))
        selection = Selection.of(source, vendor=vendor, peak=peak)
        super().__init__(selection, "Pareto fronts", fronts, page("Best kernels", slot("count", "bar"), cover))

    @action
    def set_cost(self, cost: str) -> None:
        """Draw the fronts against a numeric column, in which less is better."""
        self.data.index.cost(cost)
        self.cost, self.other = cost, None

    @action
    def set_other(self, problem: Problem | str | int) -> None:
        """Draw each size against this one."""
        self.other = self.data.index.labels[self.data.index.number(problem)]

    @action
    def set_scale(self, scale: str | None) -> None:
        """Make the cost's axis "linear" or "log". With None, it is logarithmic where the costs lie far apart."""
        if scale is not None and scale not in SCALES:
            raise InputError(unknown("scale", scale, SCALES))
        self.scale = scale

    @action
    def set_kernels(self, count: int) -> None:
        """How many kernels may be chosen to serve all sizes."""
        self.kernels = checked_count("count", count, least=1)

    def front(self) -> pd.DataFrame:
        """The selected problem's points: their rows, with `on_front`."""
        front = self.data.index.front(self.selection.number, self._axis)
        return self.data.index.scores.rows(front.entries).assign(on_front=front.on_front)

    def regrets(self) -> pd.DataFrame:
        """The regret map. `attrs["kernels"]` names the chosen ones."""
        found = self._regrets
        table = pd.DataFrame(found.regret.copy(), self.data.index.labels, found.kernels)
        table.attrs["kernels"] = found.kernels[: found.chosen]
        return table

    @property
    def _axis(self) -> str | int:
        index = self.data.index
        if self.other in index.labels:
            return index.labels.index(self.other)
        return self.cost if self.cost and (self.cost == RANK or self.cost in index.table) else index.costs[0]

    @property
    def _size(self) -> tuple[int, int]:
        return self._room("detail", 560, 320)

    @property
    def _regrets(self) -> Regrets:
        return self.data.index.regrets(self.kernels, MAP_KERNELS)

    def _winner(self, number: int) -> int | None:
        """The entry of a study's winner on one size."""
        return self.data.index.entry(number, self.data.winner(number))

    def _chart(self, number: int, size: tuple[int, int]) -> FrontChart | None:
        front = self.data.index.front(number, self._axis)
        if not len(front.x):
            return None
        log = None if self.scale is None else self.scale == "log"
        return FrontChart(front, self.data.levels(number), size, speeds=isinstance(self._axis, int), log=log)

    @action
    def _set_axis(self, axis: str | int) -> None:
        if isinstance(axis, int):
            self.set_other(axis)
        else:
            self.set_cost(axis)

    @action
    def _select_cell(self, row: int, column: int) -> None:
        self.selection.select(self._regrets.kernels[column], problem=row)

    @action
    def _describe_cell(self, row: int, column: int) -> str:
        regret = self._regrets.regret[row, column]
        verdict = "no valid timing" if np.isnan(regret) else f"{regret:.1%} slower than the fastest"
        return f"{self.data.index.labels[row]}: {verdict}\n{clipped(self._regrets.kernels[column], 200)}"

    @action
    def _download_front(self) -> Download:
        points, index = self.front(), self.data.index
        if self._axis not in points:
            name = RANK if self._axis == RANK else "other_gflops"
            points[name] = index.front(self.selection.number, self._axis).x
        return Download.of_table("front", points)

    @action
    def _download_kernels(self) -> Download:
        return Download.of_table(f"best-{self.kernels}-kernels", self._regrets.cover)

    @action
    def _download_regrets(self) -> Download:
        return Download.of_table("regrets", self.regrets().reset_index(names="problem"))

    @pane("_provenance")
    def _subtitle(self) -> Any:
        return self._provenance

    @pane(*_CHART)
    def _controls(self) -> Iterator[Any]:
        index, number, axis = self.data.index, self.selection.number, self._axis
        axes: dict[str | int, str] = {cost: str(cost) for cost in index.costs}
        if isinstance(axis, str):
            axes[axis] = axis
        if len(index.labels) > 1 and index.named:
            axes |= {other: f"speed on {label}" for other, label in enumerate(index.labels)}
        yield h("span.alone", menu("Size", dict(enumerate(index.labels)), number, "_show_problem"))
        yield menu("Against", axes, axis, "_set_axis")
        chart = self._chart(number, SMALL)
        scale = "log" if chart and chart.x.log else self.scale or "linear"
        yield h("span.group", (button(name.title(), "set_scale", name, on=name == scale) for name in SCALES))
        yield h("span.end", figure_button("front"), table_button("the front", "_download_front"))

    @pane(*_CHART)
    def _multiples(self) -> Iterator[Any]:
        index, number = self.data.index, self.selection.number
        if (count := len(index.labels)) < 2:
            return
        places = max(2, (self._size[0] - 40) // MULTIPLE_PIXELS)
        first = number // places * places
        if count > places:
            earlier = max(first - places, 0)
            yield button("←", "_show_problem", earlier, disabled=not first, kind="turn", aria_label="Earlier sizes")
        for shown in range(first, first + places):
            yield self._multiple(shown) if shown < count else h("span")
        if count > places:
            later = first + places
            yield button("→", "_show_problem", later, disabled=later >= count, kind="turn", aria_label="Later sizes")

    def _multiple(self, number: int) -> Any:
        index, chart = self.data.index, self._chart(number, SMALL)
        entry = self._winner(number)
        best = "no valid timing"
        if len(entries := index.entries(number)):
            best = speed(index.scores.speed[entries[0] if entry is None else entry], index.unit(number))
        inside = h("div", index.labels[number]), h("div.note", best), chart and chart.small()
        tip = f"{index.labels[number]}\nsize {number + 1:,} of {len(index.labels):,}"
        return button(inside, "_show_problem", number, on=number == self.selection.number, tip=tip)

    @pane(*_CHART)
    def _detail(self) -> Any:
        index, number, axis = self.data.index, self.selection.number, self._axis
        if not (chart := self._chart(number, self._size)):
            if self.data.study and not len(index.rows(number)):
                return h("p.empty", "Nothing is measured on this size yet. Step measures a generation.")
            if not len(index.entries(number)):
                return note("Nothing has a valid timing on this size.")
            lacking = f"a timing on {index.labels[axis]}" if isinstance(axis, int) else f"a value of {axis}"
            return note(f"No solution of this size has {lacking}. Choose something else to draw it against.")
        caption = f"{index.unit(axis)} on {index.labels[axis]}" if isinstance(axis, int) else cost_caption(axis)
        axes = chart.axes(caption, index.unit(number), partial(cost_text, str(axis)), in_bytes=is_bytes(str(axis)))
        winner = self._winner(number)
        places = chart.drawn(winner)
        points = zip(places.tolist(), self._points(chart, places), strict=True)
        return chart.large(axes, dict(points), winner)

    def _points(self, chart: FrontChart, places: np.ndarray) -> Iterator[dict[str, Any]]:
        """What a click on each point does, and its tip: the parameters in which the points differ."""
        index, front, axis = self.data.index, chart.front, self._axis
        unit, entries = index.unit(self.selection.number), front.entries[places]
        differing = list(index.differing(entries).items())[:TIP_PARAMETERS]
        pairs = [each(partial(_pair, name), cells) for name, cells in differing]
        for at, (place, name) in enumerate(zip(places, index.names[entries], strict=True)):
            facts = [speed(front.y[place], unit)]
            if isinstance(axis, str):
                facts.append(f"{axis} {cost_text(axis, front.x[place])}")
            if front.disturbed[place]:
                facts.append("disturbed by other programs, so it is really faster")
            values = ", ".join(texts[at] for texts in pairs)
            yield {"do": ("_select", name), "tip": f"{', '.join(facts)}\n{values or name}"}

    @pane(*_CHART, "selection.choice", "selection.baseline")
    def _marks(self) -> Any:
        chart = self._chart(self.selection.number, self._size)
        return chart and chart.marks(self.selection.entry, self.selection.baseline_entry)

    @pane(*_CHART, "selection.baseline")
    def _key(self) -> Iterator[Any]:
        s, chart = self.selection, self._chart(self.selection.number, self._size)
        if chart:
            yield legend(*self._legend(chart))
        yield note(" ".join([f"{s.label}, {self._provenance}.", *self._remarks(chart)]))

    def _legend(self, chart: FrontChart) -> Iterator[tuple[str, str]]:
        front = chart.front
        yield "dot", f"{front.on_front.sum():,} on the front"
        if dominated := (~front.on_front).sum():
            yield "dim", f"{dominated:,} dominated"
        if disturbed := front.disturbed.sum():
            yield "hollow", f"{disturbed:,} disturbed"
        yield "ring", "selected"
        if self.selection.baseline:
            yield "pinned", "baseline"

    def _remarks(self, chart: FrontChart | None) -> Iterator[str]:
        """What the chart leaves out, or might be taken to say."""
        index, number = self.data.index, self.selection.number
        winner = self._winner(number)
        if impossible := index.impossible(number):
            yield f"Left out for being above the device's peak: {counted(impossible, 'stored rate')}."
        if chart is None:
            return
        if winner is not None and index.scores.speed[winner] < chart.front.y.max():
            yield "The winner was chosen on paired timings, so other points may lie higher."
        if len(entries := index.entries(number)) == 1:
            yield "Only one solution has a timing here."
        elif self._axis == RANK:
            yield "This is a ranking. For a trade-off, draw it against a cost or another size."
        elif isinstance(self._axis, str) and np.ptp(chart.front.x) == 0:
            yield "This cost is the same for every solution here."
        elif isinstance(self._axis, str) and np.ptp(chart.front.x[chart.front.on_front]) == 0:
            yield "The fastest solution is also among the cheapest here."
        if chart.fanned:
            yield "Points of one cost are fanned out."
        if missing := len(entries) - len(chart.front.x):
            yield f"Left out for lack of a value on this axis: {counted(missing, 'solution')}."
        for caption, gflops in chart.far_levels:
            yield f"Far above the chart: {caption}, {speed(gflops)}."

    @pane("data.version", "selection.number", "selection.choice", "selection.baseline")
    def _card(self) -> Iterator[Any]:
        s, index = self.selection, self.data.index
        entry, base = s.entry, s.baseline_entry
        if entry is None:
            yield note("No valid timing on this size." if s.solution else "Not measured yet.")
        else:
            yield h("div.big", speed(index.scores.speed[entry], index.unit(s.number)))
            yield note(", ".join(self._facts(entry, base)))
        if not s.solution and not s.candidate:
            return
        yield h("p.solution", clipped(s.solution or "", 130), tip=s.solution)
        pinned = s.baseline == s.choice
        pin = button("Unpin" if pinned else "Pin as baseline", "_pin", not pinned)
        yield h("div.bar", pin, h("span.end", table_button("the parameters", "_download_parameters")))
        # A name may hold a hundred parameters, of which a sweep varies a few.
        varying = index.varying(s.number)
        values = dict(sorted(s.candidate.items(), key=lambda pair: pair[0] not in varying))
        old = s.baseline.candidate if s.baseline else s.candidate
        costs, old_costs = (self._costs(at) for at in (entry, base))
        yield h("div.scroll", h("table.pairs", h("tbody", _rows(values, old)), h("tbody", _rows(costs, old_costs))))

    def _facts(self, entry: int, base: int | None) -> Iterator[str]:
        index = self.data.index
        scores, entries = index.scores, index.entries(self.selection.number)
        if basis := index.bases[self.selection.number]:
            yield basis
        if entry == self._winner(self.selection.number):
            yield "the study's winner"
        elif len(entries) == 1:
            yield "the only one timed"
        elif entry == entries[0]:
            yield f"the fastest of {len(entries):,}"
        else:
            yield f"{scores.relative[entry]:.0%} of the fastest"
        if scores.noise[entry] > 0:
            yield f"spread {scores.noise[entry]:.1%}"
        if index.disturbed[entry]:
            yield "disturbed by other programs"
        if base is not None and base != entry:
            yield f"{scores.speed[entry] / scores.speed[base]:.2f}× the baseline"

    def _costs(self, entry: int | None) -> dict[str, str]:
        index = self.data.index
        if entry is None:
            return {}
        values = {name: index.cost(name)[entry] for name in (*COST_COLUMNS, *DERIVED_COLUMNS) if name in index.table}
        return {name: cost_text(name, value) for name, value in values.items() if np.isfinite(value)}

    @property
    def _uncovered(self) -> str | None:
        """Why no kernels can be chosen."""
        index = self.data.index
        if not len(index.scores.row):
            return "Nothing has a valid timing, so there are no kernels to choose from."
        if not index.named:
            return "The solutions have no names, so none can be followed from one size to the next."
        return None

    @pane("data.version", "kernels")
    def _count(self) -> Iterator[Any]:
        if why := self._uncovered:
            yield note(why)
            return
        found, index = self._regrets, self.data.index
        facts = found.cover.attrs
        count = field("Best k kernels", "set_kernels", type="number", min=1, value=self.kernels)
        yield h("label", "The best", count, "kernels on each device" if len(set(index.devices)) > 1 else "kernels")
        yield h("b", f"lose {facts['regret']:.1%}", " by total time" if facts["weighted"] else " on average")
        yield h("span.end", table_button("the best kernels", "_download_kernels"))
        remarks = [facts["note"]]
        if not index.has_rivals:
            remarks.append("Most sizes have only one timed solution, so this says little about how few would do.")
        if not facts["optimal"]:
            remarks.append("They are the best found, and are not proven best.")
        if found.chosen < self.kernels:
            remarks.append(f"More than {found.chosen} would add nothing.")
        if any(remarks):
            yield h("span.note.full", " ".join(remarks))

    @pane("data.version", "selection.solution", "kernels")
    def _chosen(self) -> Any:
        if self._uncovered:
            return None
        return h("ol", kernel_list(self._regrets, self.data.index.labels, self.selection.solution))

    @pane("data.version", "kernels", "_rooms")
    def _map(self) -> Any:
        index = self.data.index
        if self._uncovered:
            return None
        room = self._room("map", 560, 320)[0] - 6 * max(map(len, index.labels))
        cells = regret_map(self._regrets, index.labels, max(room // 14, self._regrets.chosen + 6))
        figure = h("div", regret_legend(" and ".join(sorted(set(index.bases)))), cells, data_figure="regrets")
        downloads = h("span.end", figure_button("regrets"), table_button("the regrets", "_download_regrets"))
        return h("div.bar", h("h4", "Each kernel's regret on each size"), downloads), h("div.scroll", figure)

    def _figure(self) -> Figure | None:
        """The page that is in sight. Of many sizes, the selected one and its neighbours."""
        index, axis = self.data.index, self._axis
        if self._in_sight("map") and not self._in_sight("detail") and not self._uncovered:
            return plot_cover(self._regrets.cover)
        first = self.selection.number // PICTURED_SIZES * PICTURED_SIZES
        numbers = list(range(len(index.problems))[first : first + PICTURED_SIZES])
        lines = {index.problems[n]: self.data.levels(n) for n in numbers if index.problems[n] and len(index.entries(n))}
        vendor: Any = {problem: levels["vendor"][1] for problem, levels in lines.items() if "vendor" in levels}
        cost: Any = axis
        if isinstance(axis, int):
            numbers, cost = [*numbers, axis], index.problems[axis]
        rows = index.table[np.isin(index.scores.row_problem, numbers)]
        if axis == RANK:
            rows, cost = rows.drop(columns=[*COST_COLUMNS, *DERIVED_COLUMNS], errors="ignore"), None
        return plot_pareto(rows, cost, panels=PICTURED_SIZES, vendor=vendor)


def _pair(name: str, value: Any) -> str:
    return f"{name}\xa0{'absent' if value is None else value_text(value)}"


def _rows(values: dict[str, Any], old: dict[str, Any]) -> Iterator[Any]:
    """A row for each value. Those that differ from the baseline's come first."""
    differing = [name for name, value in values.items() if old.get(name, value) != value]
    for name in differing:
        change = h("span.was", f"{value_text(old[name])} → "), value_text(values[name])
        yield h("tr.differs", h("td", name, tip=name), h("td", change))
    for name, value in values.items():
        if name not in differing:
            yield h("tr", h("td", name, tip=name), h("td", value_text(value)))
