"""Drawing one problem's Pareto front."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gemmlab.inspection.sweep import Front
from gemmlab.widgets import charts
from gemmlab.widgets.charts import Scale, box, line, svg, text
from gemmlab.widgets.markup import Markup, h

SMALL = 100, 30  # pixels of a small multiple
MOST_POINTS = 1500
HIGHEST_LINE = 3  # times the fastest point; a line above that would flatten the points
CROWD = 8  # points of one cost, beyond which they hide each other
FAN_PIXELS = 32
Levels = Mapping[str, tuple[str, float]]


class FrontChart:
    """`speeds` says that x is the speed on another size, so that more is better. `log` may be left to the data."""

    def __init__(self, front: Front, levels: Levels, size: tuple[int, int], *, speeds: bool, log: bool | None) -> None:
        self.front, self.speeds, self.size = front, speeds, size
        self.levels = {name: level for name, level in levels.items() if level[1] <= HIGHEST_LINE * front.y.max()}
        self.far_levels = [level for name, level in levels.items() if name not in self.levels]
        width, height = size
        left, right, bottom, top = (2, width - 2, height - 1, 2) if size == SMALL else (46, width - 8, height - 38, 8)
        self.x = Scale.around(front.x, left, right, log=log)
        self.y = Scale(0, 1.1 * max([front.y.max(), *(value for _, value in self.levels.values())]), bottom, top)
        self.xs, self.ys = self.x(front.x), self.y(front.y)
        self.fanned = size != SMALL and not speeds and self._fan_out()

    def small(self) -> Markup:
        floor = line("grid", self.x.start, self.y.start, self.x.stop, self.y.start)
        lines = charts.levels(self.x, self.y, self.levels, named=False)
        return svg(*SMALL, floor, charts.specks(self.xs, self.ys, 150), self._stairs(), lines)

    def drawn(self, always: int | None) -> np.ndarray:
        """The places in the front of the points that get a mark. Those that others would cover get none."""
        places = [np.flatnonzero(self.front.entries == always)]
        for kind in (np.flatnonzero(~self.front.on_front), np.flatnonzero(self.front.on_front)):
            places.append(kind[charts.thinned(self.xs[kind], self.ys[kind], MOST_POINTS)])
        places_drawn = np.unique(np.concatenate(places))
        return places_drawn[np.lexsort((self.front.y[places_drawn], self.front.on_front[places_drawn]))]

    def large(self, axes: Any, points: Mapping[int, dict[str, Any]], winner: int | None) -> Markup:
        """`points` has the attributes of each mark, by its place in the front."""
        front, y = self.front, self.y
        low, high = (y(np.clip(front.y * (1 + half * front.spread), 0, y.high)) for half in (-0.5, 0.5))
        spread = [at for at in points if front.on_front[at] and front.spread[at] > 0]
        bars = [line("spread", self.xs[at], low[at], self.xs[at], high[at]) for at in spread]
        dots = [self._dot(at, attributes, few=len(points) < 300) for at, attributes in points.items()]
        crown = [self._winner(int(at)) for at in np.flatnonzero(front.entries == winner)]
        return svg(*self.size, axes, self._stairs(), bars, charts.levels(self.x, y, self.levels), dots, crown)

    def axes(self, caption: str, unit: str, spell: Callable[[float], str], *, in_bytes: bool) -> tuple[Markup, Markup]:
        """A cost that has only a few values gets its ticks at those."""
        values, room = np.unique(self.front.x), int(self.x.stop - self.x.start)
        count = max(2, room // 60)
        if len(values) <= room // 45 and not self.speeds:
            ticks = values.tolist()
        elif in_bytes and values[0] >= 0:
            ticks = self.x.binary_ticks(count)
        else:
            ticks = self.x.ticks(count, whole=not (values % 1).any())
        x_axis = charts.labelled_axis(self.x, self.y.start, caption, {tick: spell(tick) for tick in ticks})
        return charts.speed_axis(self.x, self.y, unit), x_axis

    def marks(self, selected: int | None, pinned: int | None) -> Markup:
        """A layer to lay over the large chart, so that a click redraws no points."""
        at = [np.flatnonzero(self.front.entries == entry) for entry in (selected, pinned)]
        ring = [h("circle.ring", cx=self.xs[i], cy=self.ys[i], r=9) for i in at[0]]
        return svg(*self.size, [box("pinned", self.xs[i] - 7, self.ys[i] - 7, 14, 14) for i in at[1]], ring)

    def _dot(self, at: int, attributes: dict[str, Any], *, few: bool) -> Markup:
        kind, radius = ("front", 5.0) if self.front.on_front[at] else ("dominated", 3.5 if few else 2.5)
        if self.front.disturbed[at]:
            kind += ".disturbed"
        return h(f"circle.{kind}", cx=self.xs[at], cy=self.ys[at], r=radius, **attributes)

    def _winner(self, at: int) -> tuple[Markup, Markup]:
        x, y = self.xs[at], self.ys[at]
        label_x = min(max(x, self.x.start + 20), self.x.stop - 16)
        return h("path.winner", d=f"M{x} {y:.1f}m0 -9l-5 -8h10z"), text(label_x, y - 20, "winner", kind="halo.winner")

    def _fan_out(self) -> bool:
        """Move dominated points of one cost a little to the right, where they are still under the staircase."""
        columns, counts = np.unique(self.xs, return_counts=True)
        if counts.max() <= CROWD:
            return False
        gaps = np.diff(columns, append=self.x.stop + 8)
        column = np.searchsorted(columns, self.xs)
        room = np.where(counts > 2, np.minimum(0.4 * gaps, FAN_PIXELS), 0)[column]
        share = np.arange(len(column)) * 0.618 % 1  # the golden ratio keeps neighbours apart
        self.xs = np.where(self.front.on_front, self.xs, np.round(self.xs + room * share, 1))
        return bool(room.max() > 1)

    def _stairs(self) -> list[Markup]:
        best, end = self.front.on_front, self.x.start if self.speeds else self.x.stop
        path = charts.steps([*self.xs[best], end], [*self.ys[best], self.ys[best][-1]])
        return [h("path.under", d=f"{path}V{self.y.start}H{self.xs[best][0]}Z"), h("path.stairs", d=path)]
