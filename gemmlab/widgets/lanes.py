"""A timeline in SVG: a lane for each worker."""

from collections.abc import Iterator

from gemmlab.analysis.figures.canvas import BLUE, GREEN, ORANGE, PURPLE, SKY
from gemmlab.inspection.timeline import Span, Timeline
from gemmlab.widgets import charts
from gemmlab.widgets.charts import Scale, box, text
from gemmlab.widgets.markup import Markup, h

WIDTH, LEFT, TOP = 820, 70, 4
COLOURS = (SKY, ORANGE, GREEN, PURPLE, "#F0E442", BLUE, "#BBBBBB")  # a prime count, so that few grids repeat one
MOST_BARS = 2500
_HATCH = h(
    "pattern", h("rect", width=2, height=6, fill="#fff", opacity=0.65),
    id="gemmlab-hatch", width=6, height=6, patternUnits="userSpaceOnUse", patternTransform="rotate(45)",
)  # fmt: skip
_PHASES = {"save": "saves partial sums of", "wait": "waits for parts of", "add": "adds up", "store": "stores"}


class LaneChart:
    def __init__(self, timeline: Timeline, length: float) -> None:
        self.timeline, self.x = timeline, Scale(0, max(length, timeline.length) * 1.01, LEFT, WIDTH - 8)
        self.pitch = min(28.0, max(200 / timeline.workers, min(1.5, 300 / timeline.workers)))
        self.bottom = TOP + self.pitch * timeline.workers
        self.thick = self.pitch * (0.8 if self.pitch > 4 else 1)

    def draw(self, caption: str) -> Markup:
        every = int(-(-18 // self.pitch))
        names = [
            text(LEFT - 6, TOP + worker * self.pitch + self.thick / 2 + 4, f"worker {worker}", "end")
            for worker in range(0, self.timeline.workers, every)
        ]
        axis = charts.x_axis(self.x, self.bottom + 2, caption, whole=self.timeline.unit == "iterations")
        spans = sorted(self._merged(), key=lambda span: span.phase != "compute")
        return charts.svg(WIDTH, self.bottom + 38, h("defs", _HATCH), names, axis, map(self._span, spans))

    def mark(self, span: Span) -> Markup:
        left, top = self.x(span.start), TOP + span.worker * self.pitch
        return charts.svg(WIDTH, self.bottom + 38, box("now", left, top, self.x(span.stop) - left, self.thick))

    def _merged(self) -> Iterator[Span]:
        """Where there are too many to draw, one whole tile's bar stands for several in a row."""
        spans, held = self.timeline.spans, dict[int, tuple[Span, int]]()
        if (run := -(-len(spans) // MOST_BARS)) <= 1:
            yield from spans
            return
        for span in spans:
            if self.timeline.is_partial(span):
                yield from [held.pop(span.worker)[0]] if span.worker in held else []
                yield span
                continue
            first, count = held.pop(span.worker, (span, 0))
            held[span.worker] = first._replace(stop=span.stop), count + 1
            if count + 1 >= run and span.phase == ("compute" if self.timeline.unit == "iterations" else "store"):
                yield held.pop(span.worker)[0]
        yield from (span for span, _ in held.values())

    def _span(self, span: Span) -> Iterator[Markup]:
        left, right, top, thick = self.x(span.start), self.x(span.stop), TOP + span.worker * self.pitch, self.thick
        times = f"{span.start:,.5g} to {span.stop:,.5g} {self.timeline.unit}"
        if span.phase == "compute":
            tip = f"Worker {span.worker}: tile {span.tile}, iterations {span.begin}–{span.end - 1}\n{times}"
            kind, colour = "item" * (self.pitch > 4), COLOURS[span.tile % len(COLOURS)]
            yield box(
                kind, left, top, right - left, thick, fill=colour, tip=tip, do=("_show_span", span.worker, span.start)
            )
            if self.timeline.is_partial(span):
                yield box("", left, top, right - left, thick, fill="url(#gemmlab-hatch)", pointer_events="none")
            if thick > 12 and right - left > 9 * len(name := str(span.tile)) + 4:
                yield text(
                    (left + right) / 2,
                    top + thick / 2 + 4,
                    f"tile {name}" if right - left > 70 else name,
                    kind="inside",
                )
            return
        tip, middle = f"Worker {span.worker} {_PHASES[span.phase]} tile {span.tile}\n{times}", top + thick / 2
        height = max(thick / 4, min(thick, 2)) if span.phase == "wait" else thick
        yield box("wait" if span.phase == "wait" else "store", left, middle - height / 2, right - left, height, tip=tip)
        r = min(max(thick / 3, 2), 6)
        shapes = {"add": [(0, -r), (r, 0), (0, r), (-r, 0)], "save": [(-r, -r * 0.8), (r, -r * 0.8), (0, r)]}
        if span.phase in shapes:
            points = " ".join(f"{right + dx:.1f},{middle + dy:.1f}" for dx, dy in shapes[span.phase])
            yield h("polygon.mark", points=points, tip=tip, style=None if r > 3 else "stroke:none")
