"""ParetoExplorer: a front for each size, and the few kernels that serve them all."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gemmlab.analysis.figures.fronts import plot_pareto
from gemmlab.analysis.naming import plural
from gemmlab.analysis.scores import whole
from gemmlab.inspection.gauges import cost_texts
from gemmlab.inspection.selection import Level
from gemmlab.inspection.sweep import RANK, Regrets
from gemmlab.problem import Problem
from gemmlab.widgets.charts import speed
from gemmlab.widgets.fronts import FrontChart, regret_map
from gemmlab.widgets.markup import (
    button,
    clipped,
    field,
    figure_button,
    h,
    heading,
    legend,
    menu,
    note,
    page,
    slot,
    value_text,
)
from gemmlab.widgets.view import LinkedView, action, pane, selection_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAGE = 8  # small multiples at a time
MAP_KERNELS = 200
_CHART = "selection.version", "selection.number", "selection.vendors", "_axis"


class ParetoExplorer(LinkedView):
    """Of a study, a saved study's path or a results table. `vendor` and `peak` are GFLOPS, for all or by problem."""

    def __init__(self, source: Any, *, vendor: Level = None, peak: Level = None) -> None:
        self.cost: str | None = None
        self.other: str | None = None  # the label of the size that is on the x axis, in place of a cost
        self.kernels = 2
        chart = h("div.layers.fill", slot("detail", "fill"), slot("marks", "over"))
        figure, card = h("div.column", chart, slot("key"), data_figure="front"), h("div.side.alone", slot("card"))
        super().__init__(
            selection_of(source, vendor=vendor, peak=peak), "Pareto fronts",
            page("Fronts", slot("controls", "bar"), slot("multiples", "multiples"), h("div.split.fill", figure, card)),
            page("Best kernels", slot("map")),
        )  # fmt: skip

    @action
    def set_cost(self, cost: str) -> None:
        """Draw the fronts against a numeric column, in which less is better."""
        self.selection.sweep.cost(cost)
        self.cost, self.other = cost, None

    @action
    def set_other(self, problem: Problem | str | int) -> None:
        """Draw each size against this one."""
        self.other = self.selection.sweep.labels[self.selection.sweep.number(problem)]

    @action
    def set_kernels(self, count: int) -> None:
        """How many kernels the regret map may choose."""
        self.kernels = whole("count", count)

    def front(self) -> pd.DataFrame:
        """The selected problem's points: their rows, with `on_front`."""
        front = self.selection.sweep.front(self.selection.number, self._axis)
        return self.selection.sweep.scores.rows(front.entries).assign(on_front=front.on_front)

    def regrets(self) -> pd.DataFrame:
        """The regret map. `attrs["kernels"]` names the chosen ones."""
        found = self.selection.sweep.regrets(self.kernels, MAP_KERNELS)
        table = pd.DataFrame(found.regret, self.selection.sweep.labels, found.kernels)
        table.attrs["kernels"] = found.kernels[: found.chosen]
        return table

    @property
    def _axis(self) -> str | int:
        sweep = self.selection.sweep
        if self.other in sweep.labels:
            return sweep.labels.index(self.other)
        return self.cost if self.cost and (self.cost == RANK or self.cost in sweep.table) else sweep.costs[0]

    def _chart(self, number: int, *, small: bool = False) -> FrontChart | None:
        front, levels = self.selection.sweep.front(number, self._axis), self.selection.levels(number)
        return FrontChart(front, levels, isinstance(self._axis, int), small=small) if len(front.x) else None

    @action
    def _set_axis(self, axis: str | int) -> None:
        self.set_other(axis) if isinstance(axis, int) else self.set_cost(axis)

    @action
    def _select_cell(self, row: int, column: int) -> None:
        self.selection.select(self._regrets.kernels[column], problem=row)

    @action
    def _describe_cell(self, row: int, column: int) -> str:
        regret = self._regrets.regret[row, column]
        verdict = "no valid timing" if np.isnan(regret) else f"{regret:.1%} slower than the winner"
        return f"{self.selection.sweep.labels[row]}: {verdict}\n{clipped(self._regrets.kernels[column], 200)}"

    @pane("selection.provenance")
    def _subtitle(self) -> Any:
        return self.selection.provenance

    @pane("selection.sweep.labels", "selection.sweep.costs", "selection.number", "_axis")
    def _controls(self) -> Any:
        sweep, number = self.selection.sweep, self.selection.number
        costs = dict.fromkeys([*sweep.costs, *[self._axis] * isinstance(self._axis, str)])
        axes = {cost: str(cost) for cost in costs} | {n: f"speed on {label}" for n, label in enumerate(sweep.labels)}
        first, count = number // PAGE * PAGE, len(sweep.labels)
        pages = h(
            "span.end", h("span.note", f"sizes {first + 1}–{min(first + PAGE, count)} of {count:,} "),
            button("←", "_show_problem", first - PAGE, disabled=not first, aria_label="Earlier sizes"),
            button("→", "_show_problem", first + PAGE, disabled=first + PAGE >= count, aria_label="Later sizes"),
        )  # fmt: skip
        sizes = menu("Size", dict(enumerate(sweep.labels)), number, "_show_problem")
        return sizes, menu("Against", axes, self._axis, "_set_axis"), count > PAGE and pages, figure_button("front")

    @pane(*_CHART)
    def _multiples(self) -> Any:
        sweep, number = self.selection.sweep, self.selection.number
        for n in range(len(sweep.labels))[number // PAGE * PAGE :][: PAGE * (len(sweep.labels) > 1)]:
            chart = self._chart(n, small=True)
            best = speed(chart.front.y.max(), sweep.unit(n)) if chart else "no points"
            inside = h("div", sweep.labels[n]), h("div.note", best), chart and chart.small()
            yield button(inside, "_show_problem", n, on=n == number, tip=sweep.labels[n])

    @pane(*_CHART)
    def _detail(self) -> Any:
        sweep, number, axis = self.selection.sweep, self.selection.number, self._axis
        if not (chart := self._chart(number)):
            return note("No point yet: nothing with this cost has a valid timing on this size.")
        unit, cells = sweep.unit(number), {name: sweep.table[name].to_numpy() for name in sweep.varying[:30]}

        def point(entry: int) -> dict[str, Any]:
            row, name = sweep.scores.row[entry], sweep.names[entry]
            values = ", ".join(f"{key}\xa0{value_text(column[row])}" for key, column in cells.items())
            return {"do": ("_select", name), "tip": f"{speed(sweep.scores.speed[entry], unit)}\n{values or name}"}

        caption = f"{sweep.unit(axis)} on {sweep.labels[axis]}" if isinstance(axis, int) else f"{axis} (less is better)"
        return chart.large(caption, unit, sweep.scores.noise[chart.front.entries], point)

    @pane(*_CHART, "selection.choice", "selection.baseline")
    def _marks(self) -> Any:
        s, chart = self.selection, self._chart(self.selection.number)
        return chart and chart.marks(*(s.sweep.entry(s.number, c and c.solution) for c in (s.choice, s.baseline)))

    @pane(*_CHART)
    def _key(self) -> Any:
        front = self.selection.sweep.front(self.selection.number, self._axis)
        best, others = f"{front.on_front.sum():,} on the front, with spread", f"{(~front.on_front).sum():,} dominated"
        return len(front.x) > 0 and legend(("dot", best), ("dim", others), ("ring", "selected"), ("pinned", "baseline"))

    @pane("selection.version", "selection.number", "selection.choice", "selection.baseline")
    def _card(self) -> Any:
        s, sweep = self.selection, self.selection.sweep
        entry, base = (sweep.entry(s.number, c and c.solution) for c in (s.choice, s.baseline))
        values, old = s.candidate, s.baseline.candidate if s.baseline else s.candidate
        if entry is None:
            score: Any = note("No valid timing on this size." if s.solution else "Not measured yet.")
        else:
            rate, noise, record = sweep.scores.speed[entry], sweep.scores.noise[entry], sweep.record(entry)
            facts = [
                sweep.bases[s.number],
                f"spread {noise:.1%}" * bool(noise),
                f"{sweep.scores.relative[entry]:.0%} of the best",
            ]
            facts += [f"{rate / sweep.scores.speed[base]:.2f}× the baseline"] if base not in (None, entry) else []
            score = h("div.big", speed(rate, sweep.unit(s.number))), note(", ".join(filter(None, facts)))
            values = cost_texts(record) | values
        rows = []
        for name, value in sorted(values.items(), key=lambda pair: old.get(pair[0], pair[1]) == pair[1]):
            was = old.get(name, value) != value and h("span.was", f"{value_text(old[name])} → ")
            rows.append(h(f"tr.{'differs' * bool(was)}", h("td", name, tip=name), h("td", was, value_text(value))))
        pinned = s.baseline == s.choice
        pin = button("Unpin" if pinned else "Pin as baseline", "_pin", not pinned)
        table = h("div.scroll", h("table.pairs", rows), style="max-height:190px")
        return score, h("p.solution", clipped(s.solution or "", 100), tip=s.solution), table, h("div.bar", pin)

    @pane("selection.version", "kernels")
    def _map(self) -> Any:
        sweep = self.selection.sweep
        if len(sweep.labels) < 2 or not len(sweep.names) or not sweep.named:
            return None
        self._regrets: Regrets = sweep.regrets(self.kernels, min(MAP_KERNELS, max(40, 5 * len(sweep.labels))))
        found, most = self._regrets, max(min(len(sweep.labels), 32), self.kernels)
        slider = field("Best k kernels", "set_kernels", type="range", min=1, max=most, value=self.kernels)
        claim = f"with the best {plural(found.chosen, 'kernel')}{'' if found.optimal else ' found'}"
        title = h(
            "div.bar", heading("Regret", f"a mean loss of {found.mean:.1%} {claim}"), h("label.end", "Kernels", slider)
        )
        return title, regret_map(found, sweep.labels, " and ".join(sorted(set(sweep.bases))))

    def _figure(self) -> "Figure | None":
        s, axis = self.selection, self._axis
        lines = {
            problem: s.levels(n)
            for n, problem in enumerate(s.sweep.problems[:6])
            if problem and len(s.sweep.entries(n))
        }
        vendor: Any = {problem: levels["vendor"][1] for problem, levels in lines.items() if "vendor" in levels}
        cost = s.sweep.problems[axis] if isinstance(axis, int) else None if axis == RANK else axis
        return plot_pareto(s.sweep.table, cost, panels=6, vendor=vendor)
