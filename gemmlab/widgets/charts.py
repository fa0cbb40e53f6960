"""Axes and lines in SVG."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from gemmlab.analysis.figures.canvas import short_number
from gemmlab.widgets.markup import Markup, h, join


class Scale:
    """From data to pixels. A `wide` scale is logarithmic, with a place for zero: many kernels need no workspace."""

    def __init__(self, low: float, high: float, start: float, stop: float, *, wide: float = 0.0) -> None:
        self.low, self.high, self.start, self.stop, self.wide = low, max(high, low + 1e-9), start, stop, wide

    @classmethod
    def around(cls, values: np.ndarray, start: float, stop: float) -> "Scale":
        low, high, least = values.min(), values.max(), values[values > 0].min(initial=np.inf)
        if low >= 0 and high > 200 * least:
            return cls(low * 0.8, high * 1.4, start, stop, wide=least)
        margin = (high - low) * 0.04 or 1
        return cls(low - margin, high + margin, start, stop)

    def __call__(self, values: Any) -> Any:
        low, high, at = (np.arcsinh(v / self.wide) if self.wide else v for v in (self.low, self.high, values))
        return np.round(self.start + (at - low) / (high - low) * (self.stop - self.start), 1)

    def ticks(self, count: int, *, whole: bool = False) -> list[float]:
        if self.wide:
            powers = range(math.ceil(math.log10(self.wide)), math.floor(math.log10(self.high)) + 1)
            decades = [10.0**power for power in powers[:: len(powers) // count + 1]]
            return [0.0, *decades] if self.low == 0 else decades
        ticks = MaxNLocator(count, steps=[1, 2, 5, 10], integer=whole).tick_values(self.low, self.high)
        return [tick for tick in ticks if self.low <= tick <= self.high]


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
    ticks = [
        (line("axis", x(t), at, x(t), at + 4), text(x(t), at + 16, short_number(t))) for t in x.ticks(7, whole=whole)
    ]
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


def specks(xs: np.ndarray, ys: np.ndarray) -> Markup:
    """Many dots in one element."""
    kept = thinned(xs, ys, 1500)
    return h("path.specks", d="".join(f"M{x} {y}h0" for x, y in zip(xs[kept], ys[kept], strict=True)))


def thinned(xs: np.ndarray, ys: np.ndarray, most: int) -> np.ndarray:
    """Which points to draw: all of them, or the highest in each cell of a grid that leaves at most so many."""
    kept, cell = np.argsort(ys, kind="stable")[: np.isfinite(ys).sum()], 1.5
    while len(kept) > most:
        kept = kept[np.sort(np.unique(xs[kept] // cell * 4096 + ys[kept] // cell, return_index=True)[1])]
        cell *= 1.3
    return kept
