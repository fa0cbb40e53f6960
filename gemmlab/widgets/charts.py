"""SVG charts: scales, axes and lines, and the chart of a Pareto front."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.ticker import MaxNLocator

from gemmlab.analysis.figures.canvas import short_number
from gemmlab.widgets.markup import h, join
from gemmlab.widgets.state.data import Levels
from gemmlab.widgets.state.index import Front

WIDE = 200  # costs that lie further apart than this factor get a logarithmic axis, unless the user has chosen


class Scale:
    """From data to pixels. A logarithmic scale with a `knee` is linear below it: many kernels need no workspace."""

    def __init__(
        self, low: float, high: float, start: float, stop: float, *, log: bool = False, knee: float = 0
    ) -> None:
        self.low, self.high, self.start, self.stop = low, high if high > low else low + 1e-9, start, stop
        self.log, self.knee = log, knee

    @classmethod
    def around(cls, values: np.ndarray, start: float, stop: float, *, log: bool | None = None) -> "Scale":
        """A scale with a margin on both sides of the values."""
        low, high = float(values.min()), float(values.max())
        least = float(np.abs(values[values != 0]).min(initial=np.inf))
        if log is None:
            log = low >= 0 and high > WIDE * least
        knee = 0 if low > 0 else least if least < np.inf else 1
        scale = cls(low, high, start, stop, log=log, knee=knee)
        left, right = scale._forward(low), scale._forward(high)
        margin = 0.06 * (right - left) or max(0.5, 0.1 * abs(left))
        scale.low, scale.high = scale._backward(left - margin), scale._backward(right + margin)
        return scale

    def __call__(self, values: Any) -> Any:
        low, high, at = map(self._forward, (self.low, self.high, values))
        return np.round(self.start + (at - low) / (high - low) * (self.stop - self.start), 1)

    def ticks(self, count: int, *, whole: bool = False) -> list[float]:
        ticks = self._log_ticks(count) if self.log else []
        if len(ticks) < 3 and not (self.log and self.knee):
            ticks = list(MaxNLocator(count, steps=[1, 2, 5, 10], integer=whole).tick_values(self.low, self.high))
        return [tick for tick in ticks if self.low <= tick <= self.high]

    def binary_ticks(self, count: int) -> list[float]:
        """For bytes: powers of two, or the multiples of one."""
        if self.log:
            powers = range(math.ceil(math.log2(self.knee or self.low)), math.floor(math.log2(self.high)) + 1)
            ticks = [0.0, *(2.0**power for power in powers[:: len(powers) // (count + 1) + 1])]
        else:
            step = 2.0 ** max(math.ceil(math.log2((self.high - self.low) / count)), 0)
            ticks = [step * multiple for multiple in range(math.ceil(self.low / step), int(self.high / step) + 1)]
        inside = [tick for tick in ticks if self.low <= tick <= self.high]
        return inside if len(inside) > 1 else self.ticks(count, whole=True)

    def _log_ticks(self, count: int) -> list[float]:
        least, most = self.knee or self.low, max(self.high, -self.low)
        powers = range(math.floor(math.log10(least)), math.floor(math.log10(most)) + 1)
        steps = (1, 2, 5) if 3 * math.log10(most / least) <= count + 1 else (1,)
        ticks = [step * 10.0**power for power in powers[:: len(powers) // (count + 2) + 1] for step in steps]
        ticks = [tick for tick in ticks if least <= tick <= most]
        return [*(-tick for tick in reversed(ticks)), 0.0, *ticks] if self.knee else ticks

    def _forward(self, values: Any) -> Any:
        if not self.log:
            return values
        return np.arcsinh(values / self.knee) if self.knee else np.log(values)

    def _backward(self, place: float) -> float:
        if not self.log:
            return place
        return self.knee * math.sinh(place) if self.knee else math.exp(place)


def speed(value: float, unit: str = "GFLOPS") -> str:
    if unit == "GFLOPS" and value >= 5000:
        return f"{value / 1000:,.4g} TFLOPS"
    decimals = 0 if value >= 1000 else 1 if value >= 10 else 2
    return f"{value:,.{decimals}f} {unit}"


def svg(width: float, height: float, *children: Any, **attrs: Any) -> Markup:
    return h("svg", children, viewBox=f"0 0 {width} {height}", **attrs)


def text(x: float, y: float, content: str, anchor: str = "middle", kind: str = "", **attrs: Any) -> Markup:
    return h(f"text.{kind}", content, x=x, y=y, text_anchor=anchor, **attrs)


def line(kind: str, x1: float, y1: float, x2: float, y2: float) -> Markup:
    return h(f"line.{kind}", x1=x1, y1=y1, x2=x2, y2=y2)


def box(kind: str, x: float, y: float, width: float, height: float, **attrs: Any) -> Markup:
    return h(f"rect.{kind}", x=x, y=y, width=max(width, 0), height=max(height, 0), **attrs)


def x_axis(x: Scale, at: float, caption: str, *, whole: bool = False) -> Markup:
    return labelled_axis(x, at, caption, {tick: short_number(tick) for tick in x.ticks(7, whole=whole)})


def labelled_axis(x: Scale, at: float, caption: str, labels: Mapping[float, str]) -> Markup:
    """A label that would run into the one before it is left out."""
    ticks, taken = [], -math.inf
    for value, label in labels.items():
        place, half = x(value), 3.2 * len(label) + 2
        ticks.append(line("axis", place, at, place, at + 4))
        if place - half >= taken:
            ticks.append(text(place, at + 16, label))
            taken = place + half
    return join(line("axis", x.start, at, x.stop, at), ticks, text((x.start + x.stop) / 2, at + 32, caption))


def speed_axis(x: Scale, y: Scale, unit: str) -> Markup:
    scale, unit = (1000, "TFLOPS") if unit == "GFLOPS" and y.high >= 5000 else (1, unit)
    rules = [
        (line("grid", x.start, y(t), x.stop, y(t)), text(x.start - 6, y(t) + 4, f"{t / scale:,.6g}", "end"))
        for t in y.ticks(6)
    ]
    return join(rules, text(0, 0, unit, transform=f"translate(10 {(y.start + y.stop) / 2}) rotate(-90)"))


def level_lines(x: Scale, y: Scale, lines: Levels, *, named: bool = True, left: bool = False) -> Markup:
    """Of two lines the higher is named above it and the other below. The vendor's alone is named under our points."""
    parts, highest = [], max(lines, key=lambda kind: lines[kind][1], default=None)
    at, anchor = (x.start + 4, "start") if left else (x.stop, "end")
    for kind, (caption, value) in lines.items():
        parts.append(line(kind, x.start, y(value), x.stop, y(value)))
        if named:
            height = y(value) + (-4 if kind == highest and list(lines) != ["vendor"] else 13)
            parts.append(text(at, height, f"{caption}, {speed(value)}", anchor, f"halo.{kind}"))
    return join(parts)


def steps(xs: Iterable[float], ys: Iterable[float]) -> str:
    """A path that holds each value until the next."""
    path, last = "", None
    for x, y in zip(xs, ys, strict=True):
        if not math.isnan(y) and y != last:
            path += f"M{x} {y}" if last is None else f"H{x}V{y}"
            last = y
    return path and f"{path}H{x}"


def specks(xs: np.ndarray, ys: np.ndarray, most: int = 1500) -> Markup:
    """Many dots in one element."""
    kept = thinned(xs, ys, most)
    return h("path.specks", d="".join(f"M{x} {y}h0" for x, y in zip(xs[kept], ys[kept], strict=True)))


def thinned(xs: np.ndarray, ys: np.ndarray, most: int) -> np.ndarray:
    """Which points to draw: all of them, or the highest in each cell of a grid that leaves at most so many."""
    kept, cell = np.argsort(ys, kind="stable")[: np.isfinite(ys).sum()], 1.5
    while len(kept) > most:
        kept = kept[np.sort(np.unique(xs[kept] // cell * 4096 + ys[kept] // cell, return_index=True)[1])]
        cell *= 1.3
    return kept


SMALL = 100, 30  # pixels of a small multiple
MOST_POINTS = 1500
HIGHEST_LINE = 3  # times the fastest point; a line above that would flatten the points
CROWD = 8  # points of one cost, beyond which they hide each other
FAN_PIXELS = 32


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
        lines = level_lines(self.x, self.y, self.levels, named=False)
        return svg(*SMALL, floor, specks(self.xs, self.ys, 150), self._stairs(), lines)

    def drawn(self, always: int | None) -> np.ndarray:
        """The places in the front of the points that get a mark. Those that others would cover get none."""
        places = [np.flatnonzero(self.front.entries == always)]
        for kind in (np.flatnonzero(~self.front.on_front), np.flatnonzero(self.front.on_front)):
            places.append(kind[thinned(self.xs[kind], self.ys[kind], MOST_POINTS)])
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
        crown_is_right = (self.xs[front.entries == winner] > (self.x.start + self.x.stop) / 2).any()
        lines = level_lines(self.x, y, self.levels, left=bool(crown_is_right))
        return svg(*self.size, axes, self._stairs(), bars, lines, dots, crown)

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
        x_axis = labelled_axis(self.x, self.y.start, caption, {tick: spell(tick) for tick in ticks})
        return speed_axis(self.x, self.y, unit), x_axis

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
        path = steps([*self.xs[best], end], [*self.ys[best], self.ys[best][-1]])
        return [h("path.under", d=f"{path}V{self.y.start}H{self.xs[best][0]}Z"), h("path.stairs", d=path)]
