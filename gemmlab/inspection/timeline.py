"""Timelines of a kernel's workers, planned or traced; a work item's way through the listing; and their figure."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from gemmlab.analysis.figures import canvas
from gemmlab.caching import cached_property
from gemmlab.errors import UnsupportedError
from gemmlab.inspection.listing import ListingIndex, enclosing
from gemmlab.kernels.forks import ceil_div
from gemmlab.kernels.listing import PERSISTENT_LOOP
from gemmlab.kernels.schedule import Item, Schedule

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_ITEMS = 100_000
FEW_LANES = 16  # more cannot each be labelled
PHASE_COLOURS = {"save": canvas.BLUE, "wait": canvas.RED, "add": "#000000", "store": "#777777"}
_TILE_COLOURS = ("#9ECAE1", "#FDD49E", "#A1D99B", "#D4B9DA", "#F5EE9E", "#80CDC1", "#D9D9D9")


class Span(NamedTuple):
    worker: int
    phase: str  # compute, save, wait, add or store
    tile: int
    begin: int  # iterations of the tile
    end: int
    start: float
    stop: float

    @property
    def work(self) -> tuple[int, int, int, int]:
        """The same for all the phases of one work item."""
        return self.worker, self.tile, self.begin, self.end


@dataclass(frozen=True, eq=False)
class Timeline:
    """A lane for each worker. For StreamK 0 a lane is a place on a processor, which runs workgroups in turn."""

    schedule: Schedule
    spans: list[Span]
    workers: int
    unit: str  # "iterations" if planned, "µs" if traced
    processors: int  # threads, compute units or multiprocessors, each of which may hold several workers at once
    homes: Sequence[int]  # each lane's processor

    @cached_property
    def length(self) -> float:
        return max((span.stop for span in self.spans), default=0.0)

    @cached_property
    def busy(self) -> float:
        """The share of all the processors' time in which a worker multiplies on them. Idle processors count."""
        total, counted_to = 0.0, defaultdict[int, float](float)
        for span in sorted((span for span in self.spans if span.phase == "compute"), key=lambda span: span.start):
            home = self.homes[span.worker]
            total += max(span.stop - max(span.start, counted_to[home]), 0)
            counted_to[home] = max(counted_to[home], span.stop)
        return total / (self.processors * self.length) if self.length else 0.0

    def items(self, worker: int) -> list[Span]:
        return [span for span in self.spans if span.worker == worker and span.phase == "compute"]

    def is_partial(self, span: Span) -> bool:
        return span.end - span.begin < self.schedule.iterations


def planned(schedule: Schedule, units: int, processors: int | None = None) -> Timeline:
    """Every iteration takes one unit of time, and nothing else takes any.

    StreamK 0 is dealt to `units` places, which are spread over the `processors`. By default each has one.
    """
    if schedule.tickets > MAX_ITEMS:
        raise UnsupportedError(f"A timeline holds {MAX_ITEMS:,} work items, and this has {schedule.tickets:,}.")
    processors = processors or units
    workers = schedule.grid if schedule.mode else max(min(units, schedule.tickets), processors)
    deal = _queued if schedule.mode == 0 or schedule.dynamic else _static
    homes = [worker % processors for worker in range(workers)]
    return Timeline(schedule, deal(schedule.items(), workers), workers, "iterations", processors, homes)


def whole_tile_length(schedule: Schedule, units: int) -> int:
    """How long whole tiles would take: the axis on which StreamK modes are compared."""
    return ceil_div(schedule.tiles, min(units, schedule.grid) if schedule.mode else units) * schedule.iterations


def _span(worker: int, phase: str, item: Item, start: float, stop: float) -> Span:
    return Span(worker, phase, item.tile, item.begin, item.end, start, stop)


def _queued(items: list[Item], workers: int) -> list[Span]:
    """The first worker to be free takes the next item, and a tile's last part to finish adds them all."""
    free, spans, last = [(0, worker) for worker in range(workers)], [], dict[int, Span]()
    for item in items:
        start, worker = free[0]
        stop = start + item.end - item.begin
        heapq.heapreplace(free, (stop, worker))
        spans.append(_span(worker, "compute", item, start, stop))
        if item.slot is not None:
            spans.append(_span(worker, "save", item, stop, stop))
            if item.tile not in last or stop >= last[item.tile].stop:
                last[item.tile] = _span(worker, "add", item, stop, stop)
    return spans + list(last.values())


def _static(items: list[Item], workers: int) -> list[Span]:
    """An owner waits only for higher-numbered workers, so those are planned first."""
    clocks, saved, spans = [0] * workers, dict[int, int](), []
    for item in sorted(items, key=lambda item: -(item.worker or 0)):
        worker = item.worker or 0
        now = clocks[worker] + item.end - item.begin
        spans.append(_span(worker, "compute", item, clocks[worker], now))
        if item.slot is not None:
            saved[item.slot] = now
            spans.append(_span(worker, "save", item, now, now))
        if item.adds:
            ready = max(now, *(saved[slot] for slot in item.adds))
            if ready > now:
                spans.append(_span(worker, "wait", item, now, ready))
            spans.append(_span(worker, "add", item, ready, ready))
            now = ready
        clocks[worker] = now
    return spans


def traced(schedule: Schedule, trace: pd.DataFrame, processors: int) -> Timeline:
    """The lanes mean what they do in the plan, so that the two can be compared."""
    trace = trace.assign(unit=trace["unit"].rank(method="dense").astype(int) - 1)
    processors = max(processors, trace["unit"].nunique())
    runs = trace.groupby("worker").agg(unit=("unit", "first"), start=("start_us", "min"), stop=("stop_us", "max"))
    if schedule.mode:
        lanes, homes = trace["worker"], runs["unit"].reindex(range(schedule.grid), fill_value=0).tolist()
    else:
        lanes = trace["worker"].map(_places(runs, processors))
        homes = [lane % processors for lane in range(max(lanes.max() + 1, processors))]
    columns = (trace[name].tolist() for name in ("phase", "tile", "begin", "end", "start_us", "stop_us"))
    return Timeline(schedule, list(map(Span, lanes.tolist(), *columns)), len(homes), "µs", processors, homes)


def _places(runs: pd.DataFrame, processors: int) -> dict[int, int]:
    """Each workgroup's lane: the first place on its processor that was free when it began."""
    lanes, free_at = {}, defaultdict[int, float](float)
    for workgroup, lane, start, stop in runs.sort_values(["start", "stop"]).itertuples():
        while free_at[lane] > max(start, 0):
            lane += processors
        lanes[workgroup], free_at[lane] = lane, stop
    return lanes


class Visit(NamedTuple):
    """One work item's way through the listing."""

    item: Span
    sections: list[int]  # the rows of the sections that it runs
    branches: list[int]  # the rows of its closing branch: one for each role, such as producer and consumer
    story: str


def visit(listing: ListingIndex, timeline: Timeline, worker: int, number: int) -> Visit:
    items, s = timeline.items(worker), timeline.schedule
    item = items[number]
    phases = {span.phase for span in timeline.spans if span.work == item.work}
    partial = timeline.is_partial(item)
    stores = not partial or "add" in phases
    runs = {"Open loop": number == 0, "Fix-up": partial, "Epilogue": stores, "Global write": stores}
    # With no persistent loop, it runs the sections beside the work item.
    loops = listing.sections(PERSISTENT_LOOP) or [enclosing(listing.ends, at) for at in listing.sections("Work item")]
    sections = [row for loop in loops for row in listing.children(loop) if runs.get(listing.rows[row].op, True)]
    branches = listing.search("dynamic close:" if s.dynamic else "static close:")

    what = f"iterations {item.begin}–{item.end - 1} of {s.iterations}" if partial else "all of it"
    if not partial:
        ending = "stores it"
    elif not stores:
        ending = "saves its partial sums"
    else:
        ending = "waits, adds the other parts and stores" if "wait" in phases else "adds the other parts and stores"
    last = number == len(items) - 1
    if not s.mode:
        close = "There is no loop: the workgroup ends."
    elif s.dynamic:
        close = "The dynamic close jumps back" + (", and the queue is empty." if last else " for another ticket.")
    else:
        close = "The static close " + ("falls through: it is done." if last else "branches back.")
    return Visit(item, sections, branches, f"Worker {worker} runs tile {item.tile}, {what}, and {ending}. {close}")


def plot_lanes(axes: "Axes", spans: Sequence[Span], lanes: int, length: float) -> None:
    """A bar for each span, in its tile's or its phase's colour. In a few lanes, partial tiles are hatched."""
    from matplotlib.collections import PolyCollection

    few, iterations = lanes <= FEW_LANES, max((span.end for span in spans), default=0)
    half = 0.42 if few else 0.5
    groups = defaultdict[tuple[bool, bool], list[Span]](list)
    for span in spans:
        computes = span.phase == "compute"
        groups[not computes, few and computes and span.end - span.begin < iterations].append(span)
        if few and computes and span.stop - span.start > length / 60:
            axes.text((span.start + span.stop) / 2, span.worker, str(span.tile), ha="center", va="center", size=8)
    for (overhead, partial), group in sorted(groups.items()):
        sides = [(span.start, span.stop, span.worker - half, span.worker + half) for span in group]
        boxes = [[(left, top), (right, top), (right, bottom), (left, bottom)] for left, right, top, bottom in sides]
        colours = [PHASE_COLOURS.get(span.phase, _TILE_COLOURS[span.tile % len(_TILE_COLOURS)]) for span in group]
        edge, hatch = 1.0 if few and not overhead else 0.0, "///" if partial else ""
        axes.add_collection(PolyCollection(boxes, facecolors=colours, edgecolors="white", linewidths=edge, hatch=hatch))
    if few:
        axes.set_yticks(range(lanes))
    axes.set(xlim=(0, 1.01 * length), ylim=(lanes - 0.4, -0.6 - lanes // 50))
    axes.grid(False, axis="y")
