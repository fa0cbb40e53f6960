"""Work items: what the persistent loop asks of a tile body, and the trace of each item's phases."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from gemmlab.kernels.forks import ceil_div
from gemmlab.kernels.scalars import Scalars
from gemmlab.kernels.schedule import Schedule

if TYPE_CHECKING:
    import pandas as pd


class WorkItem(NamedTuple):
    """The variables that hold the current work item."""

    worker: str
    tile: str
    begin: str  # first iteration, counted within the tile
    end: str
    slot: str  # the workspace slot for its partial sums, or -1
    tile_m: str
    tile_n: str
    batch: str

    @classmethod
    def declare(cls, ops: Scalars) -> Self:
        return cls(*map(ops.variable, cls._fields))


class TileBody(ABC):
    """Each method writes one step. Only `compute` is needed by a role that just loads, such as a producer."""

    sums = True  # whether this role holds sums, and so takes part in fix-ups
    fix_up = "last"  # who sums a split-K tile: the last part, or all of them ("shared", "cluster") by `reduce_slice`

    @abstractmethod
    def compute(self, item: WorkItem) -> None:
        """Multiply iterations `begin` to `end` of the tile."""

    def save(self, item: WorkItem) -> None:
        """Put the partial sums in the item's slot."""

    def restart(self, item: WorkItem) -> None:
        """Forget this worker's own sums: every part is about to be added from its slot."""

    def add(self, item: WorkItem, slot: str) -> None:
        """Add a slot to the tile's sums."""

    def store(self, item: WorkItem) -> None:
        """Apply alpha and beta, and write the tile to D."""

    def reduce_slice(self, item: WorkItem, first_slot: str, part: str) -> None:
        """Sum this part's slice of every slot of the tile, and write it to D."""


PHASES = ("unused", "start", "compute", "save", "wait", "add", "store")
FIELDS = ("phase", "tile", "begin", "end", "unit", "time")  # 64 bits each; `unit` is the thread or multiprocessor
ROW_BYTES = 8 * len(FIELDS)


def trace_shape(schedule: Schedule) -> tuple[int, int, int]:
    """Workers, rows and fields of the zeroed buffer that a traced launch needs."""
    if schedule.mode == 0:
        items = 1
    else:
        items = schedule.tickets if schedule.mode >= 4 else ceil_div(schedule.tiles, schedule.grid) + 2
    peers = min(schedule.grid, schedule.iterations) if schedule.shares_cut_tiles else 0
    return schedule.workers, 1 + 4 * items + 2 * peers, len(FIELDS)


class Tracer:
    """In a traced build, each worker writes a row whenever it finishes a phase of a work item."""

    def __init__(self, ops: Scalars, schedule: Schedule, item: WorkItem, *, enabled: bool) -> None:
        self.ops, self.schedule, self.item, self.enabled = ops, schedule, item, enabled

    def start(self) -> None:
        if self.enabled:
            self.ops.compute(self.ops.variable("trace_row"), self.item.worker, "*", trace_shape(self.schedule)[1])
            self._record("start", 0, 0, 0)

    def mark(self, phase: str) -> None:
        if self.enabled:
            self._record(phase, self.item.tile, self.item.begin, self.item.end)

    def _record(self, phase: str, *item: str | int) -> None:
        row = self.ops.variable("trace_row")
        with self.ops.code.section("Trace", f"The time at which '{phase}' ended."):
            with self.ops.leader():
                self.ops.record(row, (PHASES.index(phase), *item))
            self.ops.compute(row, row, "+", 1)


def read_trace(buffer: np.ndarray, ticks_per_us: float) -> "pd.DataFrame":
    """A row per phase of each work item, with times in µs from the first worker's start."""
    import pandas as pd

    worker, row = np.nonzero(buffer[:, :, 0])
    table = pd.DataFrame(buffer[worker, row], columns=list(FIELDS))
    table.insert(0, "worker", worker)
    time = table.pop("time")
    table["stop_us"] = (time - time.min()) / ticks_per_us
    table.insert(len(table.columns) - 1, "start_us", table["stop_us"].shift())
    table["phase"] = np.array(PHASES)[table["phase"]]
    return table[table["phase"] != "start"].reset_index(drop=True)
