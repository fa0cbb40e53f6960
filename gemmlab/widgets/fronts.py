"""Drawing one problem's Pareto front, and the regret map."""

import base64
import io
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.image import imsave

from gemmlab.inspection.sweep import Front, Regrets
from gemmlab.widgets import charts
from gemmlab.widgets.charts import Scale, box, line, svg, text
from gemmlab.widgets.markup import Markup, clipped, h, legend

WIDTH, HEIGHT = 560, 320
MOST_POINTS = 1500
WORST_REGRET = 0.5  # where the map's colours end
Levels = Mapping[str, tuple[str, float]]


class FrontChart:
    """`speeds` says that x is the speed on another size, so that more is better."""

    def __init__(self, front: Front, levels: Levels, speeds: bool, *, small: bool = False) -> None:
        self.front, self.levels, self.speeds = front, levels, speeds
        left, right, bottom, top = (3, 147, 52, 3) if small else (46, WIDTH - 8, HEIGHT - 38, 8)
        self.x = Scale.around(front.x, left, right)
        self.y = Scale(0, 1.08 * max([front.y.max(), *(value for _, value in levels.values())]), bottom, top)
        self.xs, self.ys = self.x(front.x), self.y(front.y)

    def small(self) -> Markup:
        floor = line("grid", self.x.start, self.y.start, self.x.stop, self.y.start)
        lines = charts.levels(self.x, self.y, self.levels, named=False)
        return svg(150, 54, floor, charts.specks(self.xs, self.ys), self._stairs(), lines)

    def large(self, caption: str, unit: str, spread: np.ndarray, point: Callable[[int], dict[str, Any]]) -> Markup:
        """`point` gives the attributes of an entry's mark."""
        front, x, y = self.front, self.x, self.y
        best, others = np.flatnonzero(front.on_front), np.flatnonzero(~front.on_front)
        others = others[charts.thinned(self.xs[others], self.ys[others], MOST_POINTS)]
        best = best[charts.thinned(self.xs[best], self.ys[best], MOST_POINTS)]
        low, high = (y(np.clip(front.y * (1 + half * spread), 0, y.high)) for half in (-0.5, 0.5))
        bars = [line("spread", self.xs[i], low[i], self.xs[i], high[i]) for i in best[spread[best] > 0]]
        dots = [
            h(f"circle.{kind}", cx=self.xs[i], cy=self.ys[i], r=radius, **point(front.entries[i]))
            for kind, radius, places in (("dominated", 3.5 if len(others) < 300 else 2.5, others), ("front", 5, best))
            for i in places[::-1]
        ]
        axes = charts.speed_axis(x, y, unit), charts.x_axis(x, y.start, caption, whole=not (front.x % 1).any())
        return svg(WIDTH, HEIGHT, axes, self._stairs(), bars, charts.levels(x, y, self.levels), dots)

    def marks(self, selected: int | None, pinned: int | None) -> Markup:
        """A layer to lay over the large chart, so that a click redraws no points."""
        at = [np.flatnonzero(self.front.entries == entry) for entry in (selected, pinned)]
        ring = [h("circle.ring", cx=self.xs[i], cy=self.ys[i], r=9) for i in at[0]]
        return svg(WIDTH, HEIGHT, [box("pinned", self.xs[i] - 7, self.ys[i] - 7, 14, 14) for i in at[1]], ring)

    def _stairs(self) -> list[Markup]:
        best, end = self.front.on_front, self.x.start if self.speeds else self.x.stop
        path = charts.steps([*self.xs[best], end], [*self.ys[best], self.ys[best][-1]])
        return [h("path.under", d=f"{path}V{self.y.start}H{self.xs[best][0]}Z"), h("path.stairs", d=path)]


def regret_map(regrets: Regrets, labels: list[str], basis: str) -> list[Markup]:
    """One pixel of a picture for each size and kernel, so that it stays light at any count."""
    rows, columns = regrets.regret.shape
    colours = colormaps["viridis_r"](np.ma.masked_invalid(regrets.regret / WORST_REGRET))
    imsave(picture := io.BytesIO(), colours, format="png")
    left, top, height = 170, 18, min(18 * rows, max(rows, 300))
    width = min(40 * columns, 650)
    cell, step = width / columns, -(-14 * rows // height)
    image = h(
        "image", x=left, y=top, width=width, height=height, preserveAspectRatio="none", do=("_select_cell",),
        href="data:image/png;base64," + base64.b64encode(picture.getvalue()).decode(), data_grid=f"[{rows},{columns}]",
    )  # fmt: skip
    names = [
        text(left - 6, top + (r + 0.5) * height / rows + 4, clipped(labels[r], 27), "end") for r in range(0, rows, step)
    ]
    served = np.nan_to_num(regrets.regret[:, : regrets.chosen], nan=2.0)
    radius = min(3.0, cell / 2.5, max(height / rows / 2.5, 0.6))
    dots = [
        h(
            "circle",
            cx=left + (column + 0.5) * cell,
            cy=top + (r + 0.5) * height / rows,
            r=radius,
            pointer_events="none",
        )
        for r, column in enumerate(served.argmin(axis=1))
        if served[r, column] < 2
    ]
    frame = box("ring", left, top - 1, regrets.chosen * cell, height + 2, pointer_events="none")
    captions = (
        text(left, 11, f"best {regrets.chosen}", "start"),
        text(left + max(width, 260), 11, "other kernels, best first", "end"),
    )
    key = legend(
        ("ramp", f"{basis} regret, 0 to {WORST_REGRET:.0%} or more"), ("blank", "no valid timing"),
        ("dot.black", "the chosen kernel that serves the size"),
    )  # fmt: skip
    return [svg(left + 660, top + height + 4, image, names, dots, frame, captions), key]
