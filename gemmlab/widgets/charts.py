"""Axes and lines in SVG."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from gemmlab.analysis.figures.canvas import short_number
from gemmlab.widgets.markup import Markup, h, join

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
    tera = unit == "GFLOPS" and value >= 5000
    return (
        f"{value / 1000:,.4g} TFLOPS"
        if tera
        else f"{value:,.{0 if value >= 1000 else 1 if value >= 10 else 2}f} {unit}"
    )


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


def levels(
    x: Scale, y: Scale, lines: Mapping[str, tuple[str, float]], *, named: bool = True, vendor_right: bool = False
) -> Markup:
    """The vendor's line and the peak are named at opposite ends, so that their names never meet."""
    parts = []
    for kind, (caption, value) in lines.items():
        parts.append(line(kind, x.start, y(value), x.stop, y(value)))
        at, anchor = (x.stop, "end") if (kind == "vendor") == vendor_right else (x.start + 4, "start")
        below = kind == "vendor" and vendor_right
        parts += [
            text(at, y(value) + (13 if below else -4), f"{caption}, {speed(value)}", anchor, f"halo.{kind}")
        ] * named
    return join(parts)


def steps(xs: Iterable[float], ys: Iterable[float]) -> str:
    """A path that holds each value until the next."""
    path, last = "", None
    for x, y in zip(xs, ys, strict=True):
        if not math.isnan(y):
            path += f"M{x} {y}" if last is None else f"H{x}V{y}" * bool(y != last)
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
