"""What the persistent loop asks of a tile body."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

from gemmlab.kernels.scalars import Scalars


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
