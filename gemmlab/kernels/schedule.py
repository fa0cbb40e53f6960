"""The one schedule: which worker runs which tile and K range, and who owns each fix-up.

Work is counted in iterations of DepthU. Iteration `i` of tile `t` has the global number `t·iterations + i`.
Pictures draw this schedule, the persistent loop is written from it, and tests hold traces against it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from gemmlab.kernels.forks import Fork, Rule, at_most, ceil_div

FLAG_BYTES = 64  # a cache line each, so that one worker's spinning never slows another's flag
QUEUE_FLAG = 0

SCHEDULE_FORKS = (
    Fork(
        "WorkGroupMapping", "WGM", 1, (1, 2, 4, 8, 16),
        "Tiles are visited in bands this many wide along N, so that neighbours in time share operands in cache.",
        range(1, 1025),
    ),
    Fork(
        "StreamK", "SK", 0, (0, 1, 2, 3, 4, 5),
        "0: a workgroup per tile, with no loop. 1: all iterations are divided evenly among the workers. 2: workers "
        "share some tiles, and then run whole ones. 3: workers run whole tiles, and then share the rest. 4: workers "
        "take items from a dynamic queue. 5: both 3 and 4, chosen at launch.",
    ),
    Fork(
        "StreamKGrid", "SKG", 0, (0,),
        "Workers in the persistent loop. 0 is one per thread or multiprocessor.",
        range(4097), modes=(1, 2, 3, 4, 5),
    ),
    Fork(
        "StreamKFullTiles", "SKFT", 1, (-1, 0, 1),
        "StreamK 2 and 3 share the last partial wave of tiles, and this many full waves with it. "
        "-1 shares nothing: the loop is persistent over whole tiles.",
        range(-1, 65), modes=(2, 3, 5),
    ),
    Fork(
        "StreamKSplit", "SKS", 1, (1, 2, 4, 8),
        "The dynamic queue cuts each tile of the last partial wave into this many parts along K.",
        range(1, 1025), modes=(4, 5),
    ),
    Fork("StreamKHybridMode", "SKHM", 0, (0, 1), "StreamK 5's launch argument: 0 static, 1 dynamic.", modes=(5,)),
    Fork(
        "GlobalSplitU", "GSU", 1, (1, 2, 4, 8),
        "Split-K for StreamK 0: this many workgroups share each tile's K.",
        range(1, 1025), modes=(0,),
    ),
    Fork(
        "DebugPersistentKernelLoopForever", "DPKLF", 0, (0,),
        "The persistent loop starts over instead of ending. Such a kernel can be read, and is never launched.",
        range(2),
    ),
)  # fmt: skip


class Item(NamedTuple):
    """Iterations `begin` to `end` of one tile."""

    worker: int | None  # None: whoever draws it from the queue
    tile: int
    begin: int
    end: int
    slot: int | None = None  # where its partial sums go, if not to D
    adds: tuple[int, ...] = ()  # the slots that it waits for and adds, as the tile's owner


@dataclass(frozen=True)
class Schedule:
    tiles_m: int
    tiles_n: int
    batch: int
    iterations: int  # per tile
    mode: int = 0  # StreamK
    grid: int = 1  # workers, for modes 1 to 5
    full_tiles: int = 1
    split: int = 1
    mapping: int = 1
    dynamic: bool = False  # whether a launch uses the queue: always in mode 4, by default or not in mode 5
    forever: bool = False
    any_n: bool = False  # whether the kernel takes n at launch, and so works out whatever follows from `tiles_n`

    @classmethod
    def of(cls, tiles: tuple[int, int, int], iterations: int, values: Mapping[str, Any], units: int) -> Self:
        """A candidate's schedule on `units` processors. Parameters without effect are reset, so equal means same."""
        mode, iterations = values["StreamK"], max(iterations, 1)
        split = values["GlobalSplitU"] if mode == 0 else values["StreamKSplit"] if mode >= 4 else 1
        return cls(
            *tiles,
            iterations,
            mode,
            grid=(values["StreamKGrid"] or units) if mode else 1,
            full_tiles=values["StreamKFullTiles"] if mode in (2, 3, 5) else 1,
            split=ceil_div(iterations, ceil_div(iterations, split)),
            mapping=min(values["WorkGroupMapping"], tiles[1]) if tiles[0] > 1 else 1,
            dynamic=mode == 4 or (mode == 5 and bool(values["StreamKHybridMode"])),
            forever=bool(mode and values["DebugPersistentKernelLoopForever"]),
        )

    @property
    def tiles(self) -> int:
        return self.tiles_m * self.tiles_n * self.batch

    @property
    def workers(self) -> int:
        return self.grid if self.mode else self.tiles * self.split

    def coordinates(self, tile: int) -> tuple[int, int, int]:
        """A tile's place along M, N and the batch. N runs fastest within a band, and the last band may be narrow."""
        batch, tile = divmod(tile, self.tiles_m * self.tiles_n)
        band, tile = divmod(tile, self.tiles_m * self.mapping)
        m, n = divmod(tile, min(self.mapping, self.tiles_n - band * self.mapping))
        return m, band * self.mapping + n, batch

    # Static modes: some tiles are shared, and their iterations are dealt out in consecutive runs.

    @property
    def has_static(self) -> bool:
        return self.mode in (1, 2, 3, 5)

    @property
    def shared_tiles(self) -> int:
        if self.mode == 1:
            return self.tiles
        return min(self.tiles, max(self.full_tiles * self.grid + self.tiles % self.grid, 0))

    @property
    def first_shared_tile(self) -> int:
        return 0 if self.mode <= 2 else self.tiles - self.shared_tiles

    @property
    def share_length(self) -> tuple[int, int]:
        """Iterations in a worker's share, and how many workers run one more."""
        total = self.shared_tiles * self.iterations
        return (ceil_div(total, self.grid), 0) if self.mode == 1 else divmod(total, self.grid)

    def share_begin(self, worker: int) -> int:
        """The global iteration at which a worker's share begins, and so the previous worker's ends."""
        length, longer = self.share_length
        offset = min(worker * length + min(worker, longer), self.shared_tiles * self.iterations)
        return self.first_shared_tile * self.iterations + offset

    @property
    def shares_cut_tiles(self) -> bool:
        length, longer = self.share_length
        return self.has_static and self.iterations > 1 and (longer > 0 or length % self.iterations > 0)

    # Split-K and the queue: whole tiles first, then the rest in equal parts. A ticket numbers each.

    @property
    def split_tiles(self) -> int:
        if self.split == 1:
            return 0
        return self.tiles % self.grid if self.mode else self.tiles

    @property
    def part_length(self) -> int:
        return ceil_div(self.iterations, self.split)

    @property
    def tickets(self) -> int:
        return self.tiles + self.split_tiles * (self.split - 1)

    # What a kernel needs code for. With `any_n`, that is whatever some n could ask of it.

    @property
    def may_cut_shares(self) -> bool:
        if not self.any_n:
            return self.shares_cut_tiles
        return self.has_static and self.iterations > 1 and self.grid > 1 and self.full_tiles >= 0

    @property
    def may_split_tiles(self) -> bool:
        return self.split > 1 if self.any_n else self.split_tiles > 0

    @property
    def may_cut(self) -> bool:
        return self.may_cut_shares or self.may_split_tiles

    # What a launch must provide.

    @property
    def slots(self) -> int:
        """Tiles of workspace: one per worker for static shares, or one per part."""
        return max(self.grid * self.shares_cut_tiles, self.split_tiles * self.split)

    @property
    def flags(self) -> int:
        """The queue's counter, then a flag per worker or a counter per split tile. All are zero between launches."""
        return 1 + max(self.grid * self.shares_cut_tiles, self.split_tiles)

    def items(self) -> list[Item]:
        """Every work item. Each worker runs its own in this order, and the queue hands them out in this order."""
        if self.mode == 0 or self.dynamic:
            return [self._ticket(ticket) for ticket in range(self.tickets)]
        return [item for worker in range(self.grid) for item in self._static(worker)]

    def _ticket(self, ticket: int) -> Item:
        worker, whole = None if self.mode else ticket, self.tiles - self.split_tiles
        if ticket < whole:
            return Item(worker, ticket, 0, self.iterations)
        tile, part = divmod(ticket - whole, self.split)
        begin = part * self.part_length
        return Item(worker, whole + tile, begin, min(begin + self.part_length, self.iterations), ticket - whole)

    def _static(self, worker: int) -> list[Item]:
        first = self.shared_tiles if self.mode <= 2 else 0
        tiles = range(first + worker, first + self.tiles - self.shared_tiles, self.grid)
        whole, shared = [Item(worker, tile, 0, self.iterations) for tile in tiles], list(self._share(worker))
        return shared + whole if self.mode <= 2 else whole + shared

    def _share(self, worker: int) -> Iterator[Item]:
        at, stop = self.share_begin(worker), self.share_begin(worker + 1)
        while at < stop:
            tile, begin = divmod(at, self.iterations)
            end = min(self.iterations, begin + stop - at)
            # Whoever runs a tile's first iteration owns it, and collects from the workers after it.
            last = worker
            while begin == 0 and self.share_begin(last + 1) < (tile + 1) * self.iterations:
                last += 1
            yield Item(worker, tile, begin, end, worker if begin else None, tuple(range(worker + 1, last + 1)))
            at += end - begin


SCHEDULE_RULES: tuple[Rule[Any], ...] = (
    Rule(
        "iterations",
        "The persistent loop counts iterations in 32 bits.",
        lambda plan: at_most(
            (plan.schedule.tiles + plan.schedule.grid) * plan.schedule.iterations, 2**31 - 1, "iterations"
        ),
    ),
    Rule(
        "workspace",
        "Partial tiles live in a workspace, which is limited to 256 MiB.",
        lambda plan: at_most(plan.workspace_bytes, 256 << 20, "bytes of workspace"),
    ),
)
