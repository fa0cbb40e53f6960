"""Who does what, and when: planned from a schedule, or read from a trace. Also a worker's way through the listing."""

import heapq
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from gemmlab.errors import UnsupportedError
from gemmlab.inspection.reading import Reading
from gemmlab.kernels.forks import ceil_div
from gemmlab.kernels.schedule import Item, Schedule

if TYPE_CHECKING:
    import pandas as pd

MAX_ITEMS = 100_000


class Span(NamedTuple):
    worker: int
    phase: str  # compute, save, wait, add or store
    tile: int
    begin: int  # iterations of the tile
    end: int
    start: float
    stop: float


@dataclass(frozen=True)
class Timeline:
    schedule: Schedule
    spans: list[Span]
    workers: int
    unit: str  # "iterations" if planned, "µs" if traced

    @property
    def length(self) -> float:
        return max((span.stop for span in self.spans), default=0.0)

    @property
    def busy(self) -> float:
        """The share of all the workers' time that goes into multiplying."""
        computing = sum(span.stop - span.start for span in self.spans if span.phase == "compute")
        return computing / (self.workers * self.length) if self.length else 0.0

    def items(self, worker: int) -> list[Span]:
        return [span for span in self.spans if span.worker == worker and span.phase == "compute"]

    def is_partial(self, span: Span) -> bool:
        return span.end - span.begin < self.schedule.iterations


def planned(schedule: Schedule, units: int) -> Timeline:
    """Every iteration takes one unit of time, and nothing else takes any. StreamK 0 is dealt to `units` processors."""
    if schedule.tickets > MAX_ITEMS:
        raise UnsupportedError(f"A timeline holds {MAX_ITEMS:,} work items, and this has {schedule.tickets:,}.")
    workers = schedule.grid if schedule.mode else units
    deal = _queued if schedule.mode == 0 or schedule.dynamic else _static
    return Timeline(schedule, deal(schedule.items(), workers), workers, "iterations")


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
            spans += [_span(worker, "wait", item, now, ready)] * (ready > now)
            spans.append(_span(worker, "add", item, ready, ready))
            now = ready
        clocks[worker] = now
    return spans


def traced(schedule: Schedule, trace: "pd.DataFrame") -> Timeline:
    """StreamK 0 has a worker for each item, so its rows are the processors that ran them."""
    lanes = trace["worker"] if schedule.mode else trace["unit"].rank(method="dense").astype(int) - 1
    columns = (trace[name].tolist() for name in ("phase", "tile", "begin", "end", "start_us", "stop_us"))
    spans = list(map(Span, lanes.tolist(), *columns))
    return Timeline(schedule, spans, schedule.grid if schedule.mode else int(lanes.max()) + 1, "µs")


class Visit(NamedTuple):
    """One work item's way through the listing."""

    item: Span
    sections: list[int]  # the rows of the sections that it runs
    branches: list[int]  # the rows of its closing branch: one for each role, such as producer and consumer
    story: str


def visit(reading: Reading, timeline: Timeline, worker: int, number: int) -> Visit:
    items, s = timeline.items(worker), timeline.schedule
    item = items[number]
    own = {span.phase for span in timeline.spans if span[:1] + span[2:5] == item[:1] + item[2:5]}
    stores = not timeline.is_partial(item) or "add" in own
    skipped = {"Open loop": number > 0, "Fix-up": not timeline.is_partial(item), "Epilogue": not stores}
    skipped["Global write"] = not stores
    loops = reading.sections("Persistent loop")
    if not loops:  # whatever stands beside the work item is run
        loops = [
            max(row for row in reading.ends if row < at < reading.ends[row]) for at in reading.sections("Work item")
        ]
    sections = [row for loop in loops for row in reading.children(loop) if not skipped.get(reading.rows[row].op)]
    branches = reading.search("dynamic close:" if s.dynamic else "static close:")

    what = f"iterations {item.begin}–{item.end - 1} of {s.iterations}" if timeline.is_partial(item) else "all of it"
    if not timeline.is_partial(item):
        ending = "stores it"
    else:
        ending = "waits, " * ("wait" in own) + "adds the other parts and stores" if stores else "saves its partial sums"
    last = number == len(items) - 1
    if not s.mode:
        close = "There is no loop: the workgroup ends."
    elif s.dynamic:
        close = "The dynamic close jumps back" + (", and the queue is empty." if last else " for another ticket.")
    else:
        close = "The static close " + ("falls through: it is done." if last else "branches back.")
    return Visit(item, sections, branches, f"Worker {worker} runs tile {item.tile}, {what}, and {ending}. {close}")
