"""The fix-up: summing a tile that several workers computed parts of. Parts are always added in a fixed order."""

from gemmlab.kernels.counts import Counts
from gemmlab.kernels.scalars import Scalars
from gemmlab.kernels.schedule import Schedule
from gemmlab.kernels.tile import TileBody, Tracer


class FixUp:
    """Each kind falls through where this worker must store the tile, and jumps to `finished` where it must not."""

    def __init__(self, ops: Scalars, schedule: Schedule, counts: Counts, body: TileBody, tracer: Tracer) -> None:
        self.ops, self.code, self.schedule, self.counts = ops, ops.code, schedule, counts
        self.body, self.item, self.tracer = body, tracer.item, tracer

    def find_share(self, to: str, worker: str, note: str = "") -> None:
        """`Schedule.share_begin`, in assembly."""
        ops, s, counts = self.ops, self.schedule, self.counts
        length, longer = counts.share_length, counts.longer_shares
        if longer:
            ops.compute(ops.variable("longer"), worker, "min", longer, f"the first {longer} shares have one more")
        ops.compute(to, worker, "*", length, note)
        ops.compute(to, to, "+", ops.variable("longer") if longer else 0)
        if s.mode == 1:
            ops.compute(to, to, "min", counts.iterations)
        ops.compute(to, to, "+", counts.first_shared_iteration)

    def by_owner(self, finished: str) -> None:
        """Static modes: contributors raise a flag, and the tile's owner waits for each in turn.

        A worker waits only for higher-numbered ones. The CPU's dispatcher starts those first, so no grid can deadlock
        there. A GPU promises no order, so its rules keep the whole grid resident.
        """
        ops, s, item = self.ops, self.schedule, self.item
        if not s.may_cut_shares:
            return
        peer, flag, covered, tile_end = map(ops.variable, ("peer", "flag", "covered", "tile_end"))
        with ops.when(item.slot, ">=", 0, "SK_Collect"):
            self._save()
            ops.compute(flag, item.worker, "+", 1)
            with ops.leader():
                ops.release(flag, 1, "tell the owner that the slot is full")
            ops.jump(finished)
        ops.move(peer, item.worker)
        with ops.when(item.end, "<", s.iterations, "SK_TileComplete", "an owner that ran it all needs nobody"):
            ops.compute(tile_end, item.tile, "+", 1)
            ops.compute(tile_end, tile_end, "*", s.iterations)
            next_peer = self.code.label("SK_NextPeer")
            ops.compute(peer, peer, "+", 1)
            ops.compute(flag, peer, "+", 1)
            with ops.leader():
                ops.spin(flag, 1, "has this peer filled its slot?")
                ops.clear(flag, "clear it for the next launch")
            ops.barrier()
            self.tracer.mark("wait")
            self.body.add(item, peer)
            self.tracer.mark("add")
            self.find_share(covered, flag, "where the peer's share ends")
            ops.branch(next_peer, covered, "<", tile_end)

    def split_k(self, finished: str) -> None:
        {"last": self.by_last, "shared": self._by_all, "cluster": self._in_cluster}[self.body.fix_up](finished)

    def by_last(self, finished: str) -> None:
        """Every part saves its sums and counts itself in. The last to arrive adds them up, so nobody waits."""
        ops, s, item = self.ops, self.schedule, self.item
        if not s.may_split_tiles:
            return
        arrived, flag, peer, last_slot = map(ops.variable, ("arrived", "flag", "peer", "last_slot"))
        with ops.when(item.slot, ">=", 0, "SK_WholeTile"):
            self._save()
            self._find_parts(flag, peer)
            with ops.leader():
                ops.count(arrived, flag, s.split - 1, "count this part in")
            ops.broadcast(arrived)
            ops.branch(finished, arrived, "<", s.split - 1, "a later part will add them up")
            self.body.restart(item)
            ops.compute(last_slot, peer, "+", s.split - 1)
            next_part = self.code.label("SK_NextPart")
            self.body.add(item, peer)
            ops.compute(peer, peer, "+", 1)
            ops.branch(next_part, peer, "<=", last_slot)
            self.tracer.mark("add")

    def _by_all(self, finished: str) -> None:
        """Every part saves its sums, waits for the rest, and then sums a slice. They must all be resident at once."""
        ops, s, item = self.ops, self.schedule, self.item
        arrived, flag, first, part = map(ops.variable, ("arrived", "flag", "first_slot", "part"))
        self._save()
        self._find_parts(flag, first)
        with ops.leader():
            ops.fetch_add(arrived, flag, 1, "count this part in")
            ops.spin(flag, s.split, "have all the parts arrived?")
        ops.barrier()
        self.tracer.mark("wait")
        with ops.leader():
            ops.tally(arrived, flag, "count this part out; the answer arrives while we sum")
        ops.compute(part, item.slot, "-", first)
        self.body.reduce_slice(item, first, part)
        with ops.leader():
            ops.clear_if_last(arrived, flag, 2 * s.split - 1)
        self.tracer.mark("add")

    def _in_cluster(self, finished: str) -> None:
        """The same among the workgroups of a cluster, which write to each other's shared memory and need no flags."""
        ops, part = self.ops, self.ops.variable("part")
        ops.cluster_barrier("the sums will take the place of every part's operands")
        self.tracer.mark("wait")
        self.body.save(self.item)
        self.tracer.mark("save")
        ops.compute(part, self.item.slot, "%", self.schedule.split)
        self.body.reduce_slice(self.item, self.item.slot, part)
        self.tracer.mark("add")

    def _save(self) -> None:
        self.body.save(self.item)
        self.ops.barrier()
        self.tracer.mark("save")

    def _find_parts(self, counter: str, first_slot: str) -> None:
        self.ops.compute(counter, self.item.slot, "/", self.schedule.split, "which split tile")
        self.ops.compute(first_slot, counter, "*", self.schedule.split)
        self.ops.compute(counter, counter, "+", 1, "its counter follows the queue's")
