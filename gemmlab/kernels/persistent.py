"""The one persistent loop, written against `Scalars` so that every instruction set shares it.

It opens around a tile body, turns the worker's position into a work item, and closes in one of three ways:
static (StreamK 1 to 3), dynamic (4) or hybrid (5). StreamK 0 runs one item and has no loop.
"""

from collections.abc import Callable

from gemmlab.kernels.counts import Counts
from gemmlab.kernels.fixup import FixUp
from gemmlab.kernels.scalars import Scalars, Value
from gemmlab.kernels.schedule import QUEUE_FLAG, Schedule
from gemmlab.kernels.tile import TileBody, Tracer, WorkItem


class PersistentLoop:
    """First set the variable `worker`, for StreamK 5 `dynamic`, and for any n `tiles_n`. Then call `write`."""

    def __init__(self, ops: Scalars, schedule: Schedule, body: TileBody, *, traced: bool = False) -> None:
        self.ops, self.code, self.schedule, self.body = ops, ops.code, schedule, body
        self.item = WorkItem.declare(ops)
        self.tracer = Tracer(ops, schedule, self.item, enabled=traced)
        self.counts = Counts.of(ops, schedule)
        self.fix_up = FixUp(ops, schedule, self.counts, body, self.tracer)
        self.done = self.code.new_label("KernelEnd")

    def write(self) -> None:
        self.tracer.start()
        if self.schedule.mode == 0:
            with self.code.section("Work item", "One item per workgroup, and no loop.", ("GlobalSplitU",)):
                self._decode_ticket(self.item.worker)
            self._run_item()
            return
        with self.code.section("Persistent loop", "Each worker runs one work item after another.", ("StreamK",)):
            first = self.code.new_label("PersistentLoopEntry")
            with self.code.section("Open loop", forks=("StreamKGrid", "StreamKFullTiles")):
                self.code.place(first)
                self._by_mode(self._open_static, lambda: None)
            start = self.code.label("PersistentLoopStart")
            with self.code.section("Work item"):
                self._by_mode(self._next_static, self._next_dynamic)
            self._run_item()
            with self.code.section("Close loop"):
                self.code.label("SK_CloseLoop")
                self._by_mode(lambda: self._close_static(start), lambda: self._close_dynamic(start))
                self.code.place(self.done)
                if self.schedule.forever:
                    with self.code.section("Loop forever", forks=("DebugPersistentKernelLoopForever",)):
                        self.ops.jump(first, "start over: this kernel never ends")

    def _by_mode(self, static: Callable[[], None], dynamic: Callable[[], None]) -> None:
        """Write one of the two forms, or for StreamK 5 both, behind a test of the launch argument."""
        if self.schedule.mode != 5:
            (static if self.schedule.has_static else dynamic)()
            return
        join = self.code.new_label("SK_Join")
        with self.ops.when(self.ops.variable("dynamic"), "==", 0, "SK_Dynamic", "the launch chooses the form"):
            static()
            self.ops.jump(join)
        dynamic()
        self.code.place(join)

    def _run_item(self) -> None:
        self._locate_tile()
        self.body.compute(self.item)
        self.tracer.mark("compute")
        finished = self.code.new_label("ItemDone")
        if self.schedule.may_cut and self.body.sums:
            through = "shared memory" if self.body.fix_up == "cluster" else "the workspace"
            with self.code.section("Fix-up", f"Tiles that were cut along K are summed through {through}."):
                if self.schedule.mode == 0:
                    self.fix_up.split_k(finished)
                else:
                    self._by_mode(lambda: self.fix_up.by_owner(finished), lambda: self.fix_up.by_last(finished))
        if self.body.fix_up == "last":  # otherwise each part has stored its slice
            self.body.store(self.item)
            self.tracer.mark("store")
        self.code.place(finished)

    def _locate_tile(self) -> None:
        ops, item, s = self.ops, self.item, self.schedule
        with self.code.section("Tile walk", "From the tile's number to its place in D.", ("WorkGroupMapping",)):
            rest = ops.variable("in_band")
            if s.batch > 1:
                ops.divide(item.batch, rest, item.tile, s.tiles_m * s.tiles_n, "which matrix of the batch")
            else:
                ops.move(item.batch, 0)
                ops.move(rest, item.tile)
            if s.mapping == 1:
                ops.divide(item.tile_n, item.tile_m, rest, s.tiles_m, "tiles run down M first")
                return
            width = ops.variable("band_width")
            ops.divide(item.tile_n, rest, rest, s.tiles_m * s.mapping, "which band")
            ops.compute(item.tile_n, item.tile_n, "*", s.mapping, "its first column of tiles")
            ops.compute(width, self.counts.tiles_n, "-", item.tile_n)
            ops.compute(width, width, "min", s.mapping, "the last band may be narrower")
            ops.divide(item.tile_m, rest, rest, width, "tiles run across the band first")
            ops.compute(item.tile_n, item.tile_n, "+", rest)

    # Static modes. `iteration` is the worker's place among all the iterations of all the tiles.

    def _open_static(self) -> None:
        ops, s, worker = self.ops, self.schedule, self.item.worker
        iteration, begin, end = map(ops.variable, ("iteration", "share_begin", "share_end"))
        count = "" if s.any_n else f"{s.shared_tiles} "
        self.fix_up.find_share(begin, worker, f"this worker's share of the {count}shared tiles")
        ops.compute(end, worker, "+", 1)
        self.fix_up.find_share(end, end, "it ends where the next worker's begins")
        if self.counts.first_shared_tile:
            ops.compute(iteration, worker, "*", s.iterations, "whole tiles come first")
            if s.any_n:
                with ops.when(
                    iteration, ">=", self.counts.first_shared_iteration, "SK_Opened", "unless there are none"
                ):
                    ops.move(iteration, begin)
        else:
            ops.move(iteration, begin)
            self._leave_share()
        ops.branch(self.done, iteration, ">=", self._last_iteration(), "nothing for this worker")

    def _next_static(self) -> None:
        ops, s, item = self.ops, self.schedule, self.item
        iteration, share_end = ops.variable("iteration"), ops.variable("share_end")
        ops.divide(item.tile, item.begin, iteration, s.iterations, f"a tile has {s.iterations} iterations")
        ops.move(item.end, s.iterations)
        ops.move(item.slot, -1, "no slot: the result goes to D")
        if s.may_cut_shares:
            with ops.when(iteration, "<", share_end, "SK_EndKnown"):
                ops.compute(item.end, share_end, "-", iteration)
                ops.compute(item.end, item.end, "+", item.begin)
                ops.compute(item.end, item.end, "min", s.iterations, "stop with the tile or with the share")
            with ops.when(item.begin, ">", 0, "SK_Owner", "whoever starts a tile owns it"):
                ops.move(item.slot, item.worker)

    def _close_static(self, start: str) -> None:
        ops, s, item = self.ops, self.schedule, self.item
        iteration, advanced = ops.variable("iteration"), self.code.new_label("SK_Advanced")
        first = self.counts.first_shared_tile
        if first or self._whole_tiles_follow():
            whole = ("<", first) if first else (">=", self.counts.shared_tiles)
            with ops.when(item.tile, *whole, "SK_InShare"):
                ops.compute(iteration, iteration, "+", s.grid * s.iterations, "whole tiles are a grid apart")
                if first:
                    ops.branch(advanced, iteration, "<", self.counts.first_shared_iteration)
                    ops.move(iteration, ops.variable("share_begin"), "no whole tile is left: on to the share")
                ops.jump(advanced)
        ops.compute(iteration, item.tile, "*", s.iterations)
        ops.compute(iteration, iteration, "+", item.end, "carry on where this item ended")
        self._leave_share()
        self.code.place(advanced)
        ops.branch(start, iteration, "<", self._last_iteration(), "static close: compare the iteration with its end")

    def _leave_share(self) -> None:
        """Where whole tiles follow the shared ones, go to the worker's first when its share is used up."""
        ops, s = self.ops, self.schedule
        if self._whole_tiles_follow():
            iteration = ops.variable("iteration")
            with ops.when(iteration, ">=", ops.variable("share_end"), "SK_ShareLeft"):
                note = "the share is done: on to whole tiles"
                ops.compute(iteration, self.item.worker, "+", self.counts.shared_tiles, note)
                ops.compute(iteration, iteration, "*", s.iterations)

    def _whole_tiles_follow(self) -> bool:
        s = self.schedule
        return s.mode == 2 and (s.any_n or s.shared_tiles < s.tiles)

    def _last_iteration(self) -> Value:
        return self.counts.iterations if self._whole_tiles_follow() else self.ops.variable("share_end")

    # The dynamic mode. Every worker draws until it gets a ticket past the end.

    def _next_dynamic(self) -> None:
        ticket = self.ops.variable("ticket")
        self.ops.draw_ticket(ticket, QUEUE_FLAG, self.counts.last_draw)
        self.ops.branch(self.done, ticket, ">=", self.counts.tickets, "the queue is empty")
        self._decode_ticket(ticket)

    def _close_dynamic(self, start: str) -> None:
        self.ops.barrier()
        self.ops.jump(start, "dynamic close: back for another ticket")

    def _decode_ticket(self, ticket: str) -> None:
        ops, s, item = self.ops, self.schedule, self.item
        whole, decoded = self.counts.whole_tiles, self.code.new_label("ItemKnown")
        if whole:
            ops.move(item.tile, ticket, "a whole tile")
            ops.move(item.begin, 0)
            ops.move(item.end, s.iterations)
            ops.move(item.slot, -1, "no slot: the result goes to D")
        if whole and s.may_split_tiles:
            ops.branch(decoded, ticket, "<", whole)
        if s.may_split_tiles:
            ops.compute(item.slot, ticket, "-", whole, "each part of a split tile has its own slot")
            ops.divide(item.tile, item.begin, item.slot, s.split)
            ops.compute(item.tile, item.tile, "+", whole)
            ops.compute(item.begin, item.begin, "*", s.part_length)
            ops.compute(item.end, item.begin, "+", s.part_length)
            ops.compute(item.end, item.end, "min", s.iterations)
            self.code.place(decoded)
