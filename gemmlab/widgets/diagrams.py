"""SVG diagrams of a kernel: its workers' timeline, and its tiles over A, B and D."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from markupsafe import Markup

from gemmlab.analysis.figures.canvas import BLUE, GREEN, ORANGE, PURPLE, SKY
from gemmlab.inspection.timeline import Span, Timeline
from gemmlab.kernels.forks import ceil_div
from gemmlab.widgets.charts import Scale, box, svg, text, x_axis
from gemmlab.widgets.markup import h, legend, note

LEFT, TOP, AXIS = 44, 4, 22  # pixels beside, above and below the lanes
THICKEST = 48.0
COLOURS = (SKY, ORANGE, GREEN, PURPLE, "#F0E442", BLUE, "#BBBBBB")  # a prime count, so that few grids repeat one
MOST_BARS = 2500
FEW_LANES = 40  # any more are too thin for a hatch, or for a colour that tells tiles apart
_HATCH = h(
    "pattern", h("rect", width=2, height=6, fill="#fff", opacity=0.65),
    id="gemmlab-hatch", width=6, height=6, patternUnits="userSpaceOnUse", patternTransform="rotate(45)",
)  # fmt: skip
_PHASES = {"save": "saves partial sums of", "wait": "waits for parts of", "add": "adds up", "store": "stores"}
_KEYS = {"whole": "whole tile", "hatch": "partial", "cut-tile": "partial"}
_KEYS |= {"wait": "wait", "save": "save", "add": "fix-up", "store": "store"}


def lanes_legend(timeline: Timeline) -> Markup:
    """Of what this timeline has."""
    kinds = {span.phase for span in timeline.spans}
    partial = "hatch" if timeline.workers <= FEW_LANES else "cut-tile"
    kinds |= {partial if timeline.is_partial(span) else "whole" for span in timeline.spans}
    return legend(*((kind, meaning) for kind, meaning in _KEYS.items() if kind in kinds))


class LaneChart:
    def __init__(self, timeline: Timeline, length: float, width: int, height: int) -> None:
        self.timeline, self.size = timeline, (width, height)
        self.x = Scale(0, max(length, timeline.length) * 1.01, LEFT, width - 10)
        self.pitch = max(height - TOP - AXIS, 1) / timeline.workers
        self.bottom = TOP + self.pitch * timeline.workers
        self.few = timeline.workers <= FEW_LANES
        self.thick = min(self.pitch * (0.8 if self.pitch > 4 else 1), THICKEST)
        self._drawn = Counter[int]()  # bars, by worker

    def draw(self) -> Markup:
        workers = Scale(0, self.timeline.workers - 1, 0, 1).ticks(max(int(self.bottom // 22), 1), whole=True)
        names = [
            text(LEFT - 5, self._top(worker) + self.thick / 2 + 4, f"{worker:.0f}", "end")
            for worker in (range(self.timeline.workers) if self.pitch >= 14 else workers)
        ]
        title = text(0, 0, "worker", transform=f"translate(9 {(TOP + self.bottom) / 2:.0f}) rotate(-90)")
        axis = x_axis(self.x, self.bottom + 2, "", whole=self.timeline.unit == "iterations")
        spans = sorted(self._merged(), key=lambda span: span.phase != "compute")
        return svg(*self.size, h("defs", _HATCH), title, names, axis, map(self._span, spans))

    def mark(self, span: Span) -> Markup:
        left, top = self.x(span.start), self._top(span.worker)
        return svg(*self.size, box("now", left, top, self.x(span.stop) - left, max(self.thick, 2)))

    def _top(self, worker: float) -> float:
        return TOP + (worker + 0.5) * self.pitch - self.thick / 2

    def _merged(self) -> Iterator[Span]:
        """Where there are too many to draw, one whole tile's bar stands for several in a row."""
        spans, held = self.timeline.spans, dict[int, tuple[Span, int]]()
        if (run := ceil_div(len(spans), MOST_BARS)) <= 1:
            yield from spans
            return
        for span in spans:
            if self.timeline.is_partial(span):
                if span.worker in held:
                    yield held.pop(span.worker)[0]
                yield span
                continue
            first, count = held.pop(span.worker, (span, 0))
            held[span.worker] = first._replace(stop=span.stop), count + 1
            if count + 1 >= run and span.phase == ("compute" if self.timeline.unit == "iterations" else "store"):
                yield held.pop(span.worker)[0]
        yield from (span for span, _ in held.values())

    def _colour(self, span: Span) -> str:
        if self.few:
            return COLOURS[span.tile % len(COLOURS)]
        self._drawn[span.worker] += 1
        return ORANGE if self.timeline.is_partial(span) else (BLUE, SKY)[self._drawn[span.worker] % 2]

    def _span(self, span: Span) -> Iterator[Markup]:
        left, right, top, thick = self.x(span.start), self.x(span.stop), self._top(span.worker), self.thick
        times = f"{span.start:,.5g} to {span.stop:,.5g} {self.timeline.unit}"
        if span.phase == "compute":
            tip = f"Worker {span.worker}: tile {span.tile}, iterations {span.begin}–{span.end - 1}\n{times}"
            kind, colour = "item" if self.pitch > 4 else "", self._colour(span)
            yield box(
                kind, left, top, right - left, thick, fill=colour, tip=tip, do=("_show_span", span.worker, span.start)
            )
            if self.few and self.timeline.is_partial(span):
                yield box("", left, top, right - left, thick, fill="url(#gemmlab-hatch)", pointer_events="none")
            if thick > 12 and right - left > 9 * len(name := str(span.tile)) + 4:
                label = f"tile {name}" if right - left > 70 else name
                yield text((left + right) / 2, top + thick / 2 + 4, label, kind="inside")
            return
        tip, middle = f"Worker {span.worker} {_PHASES[span.phase]} tile {span.tile}\n{times}", top + thick / 2
        height = max(thick / 4, min(thick, 2)) if span.phase == "wait" else thick
        yield box("wait" if span.phase == "wait" else "store", left, middle - height / 2, right - left, height, tip=tip)
        r = min(max(thick / 3, 2 if self.few else 1), 6)
        shapes = {"add": [(0, -r), (r, 0), (0, r), (-r, 0)], "save": [(-r, -r * 0.8), (r, -r * 0.8), (0, r)]}
        if span.phase in shapes:
            points = " ".join(f"{right + dx:.1f},{middle + dy:.1f}" for dx, dy in shapes[span.phase])
            yield h("polygon.mark", points=points, tip=tip, style=None if r > 3 else "stroke:none")


MOST_CUTS = 40  # along one side; more would be a grey wash


def tile_diagram(plan: Any) -> list[Markup]:
    """Sides grow with the square root of their sizes, so that a skinny matrix can still be seen."""
    p, s, (rows, columns) = plan.problem, plan.schedule, plan.tile
    roots = [max(size, 1) ** 0.5 for size in (p.m, p.n, p.k)]
    scale = min(200 / (roots[2] + roots[1]), 160 / (roots[2] + roots[0]))
    height, width, depth = (max(root * scale, 14) for root in roots)
    left = top = 14 + depth + 6
    tile_h, tile_w = min(rows / p.m, 1) * height, min(columns / p.n, 1) * width
    step = min(plan.depth / max(p.k, 1), 1) * depth

    def matrix(name: str, x: float, y: float, w: float, tall: float, across: float, down: float) -> list[Markup]:
        cuts = [f"M{x + at:.1f} {y:.1f}v{tall:.1f}" for at in _cuts(w, across)]
        cuts += [f"M{x:.1f} {y + at:.1f}h{w:.1f}" for at in _cuts(tall, down)]
        label = text(x + w / 2, y + tall / 2 + 4, name, kind="halo", font_weight=700)
        return [box("matrix", x, y, w, tall), h("path.cuts", d="".join(cuts)), label]

    lit = (
        box("lit", 14, top, depth, tile_h), box("lit.strong", 14, top, step, tile_h),
        box("lit", left, 14, tile_w, depth), box("lit.strong", left, 14, tile_w, step),
        box("lit.strong", left, top, tile_w, tile_h),
    )  # fmt: skip
    matrices = (
        matrix("A", 14, top, depth, height, step, tile_h), matrix("B", left, 14, width, depth, tile_w, step),
        matrix("D", left, top, width, height, tile_w, tile_h),
    )  # fmt: skip
    sizes = (
        text(left + width / 2, 10, f"n {p.n:,}"), text(left - 4, top - 10, f"k {p.k:,}", "end"),
        text(0, 0, f"m {p.m:,}", transform=f"translate(10 {top + height / 2:.1f}) rotate(-90)"),
    )  # fmt: skip
    caption = f"{s.tiles_m}×{s.tiles_n} tiles of {rows}×{columns}, K in {s.iterations} × {plan.depth}"
    layers = [m[:2] for m in matrices], lit, [m[2] for m in matrices], sizes
    centred = h("g", layers, transform=f"translate({max(250 - left - width - 10, 0) / 2:.0f} 0)")
    return [svg(250, top + height + 4, centred), note(caption)]


def _cuts(length: float, step: float) -> list[float]:
    count = int(length / step - 1e-9)
    return [step * (number + 1) for number in range(count)] if count <= MOST_CUTS else []
