"""The ring of stages, and the producer: one thread that runs ahead through the work items and keeps it full."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gemmlab.kernels.ptx.epilogue import locate
from gemmlab.kernels.ptx.hopper.plan import MAX_STAGES, SPAN_BYTES, HopperPlan
from gemmlab.kernels.ptx.ops import Ptx, at, braces
from gemmlab.kernels.ptx.plan import Operand
from gemmlab.kernels.scalars import Value
from gemmlab.kernels.tile import TileBody, WorkItem

FULL, EMPTY = 0, 8  # offsets within a buffer's pair of barriers


class Ring:
    """Buffers in shared memory, with a full and an empty mbarrier for each.

    Each role has its own place in the ring. A barrier's phase flips whenever it completes, so once a lap.
    """

    def __init__(self, ops: Ptx, name: str, offset: int, size: int) -> None:
        self.ops, self.code, self.name, self.offset, self.size = ops, ops.code, name, offset, size
        self.index, self.phase = ops.variable(name), ops.variable(f"{name}_phase")

    def create(self, readers: int) -> None:
        for index in range(self.size):
            for barrier, count, note in (FULL, 1, "full: the producer"), (EMPTY, readers, "empty: each reading warp"):
                address = at("%shared", self.offset + 16 * index + barrier)
                self.code("mbarrier.init.shared.b64", address, count, note=note if index == 0 else "")

    def enter(self, *, producer: bool) -> None:
        self.ops.move(self.index, 0)
        note = "a new barrier counts as past phase 1: all are empty" if producer else ""
        self.ops.move(self.phase, int(producer), note)

    def wait(self, barrier: int, note: str, scope: str = "") -> str:
        """Returns the address of the current buffer's barriers."""
        pair = self.ops.let(f"{self.name}_barriers", "mad.lo.s32", self.index, 16, "%shared")
        self.ops.compute(pair, pair, "+", self.offset)
        again = self.code.label("WaitEmpty" if barrier == EMPTY else "WaitFull")
        op = f"mbarrier.try_wait.parity{scope}.shared.b64"
        self.code(
            "bra", again, when="!" + self.ops.let("ready", op, at(pair, barrier), self.phase, kind="pred", note=note)
        )
        return pair

    def advance(self) -> None:
        self.ops.compute(self.index, self.index, "+", 1)
        lapped = self.ops.test("lapped", self.index, "==", self.size)
        self.code("mov.b32", self.index, 0, when=lapped)
        self.code("xor.b32", self.phase, self.phase, 1, when=lapped)


def stage_ring(ops: Ptx, plan: HopperPlan) -> Ring:
    return Ring(ops, "stage", plan.barriers_offset, plan.stages)


def ticket_ring(ops: Ptx, plan: HopperPlan) -> Ring:
    """One word, through which the producer tells the consumers what it drew from the queue."""
    return Ring(ops, "letter", plan.barriers_offset + 16 * MAX_STAGES, 1)


def inbox_ring(ops: Ptx, plan: HopperPlan) -> Ring:
    """It guards the sums that a cluster's other parts send. Split-K has no tickets, so it takes their barriers."""
    return Ring(ops, "post", plan.barriers_offset + 16 * MAX_STAGES, 1)


COPY = "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"


class Box(NamedTuple):
    """One copy of an iteration."""

    offset: int  # in its operand's part of a stage
    source: str  # the tensor map, with coordinates
    inside: str  # the predicate that some of its rows exist, where loads are clipped


class ProducerOps(Ptx):
    """It is alone, so it is its own leader and waits at no barrier."""

    plan: HopperPlan

    @contextmanager
    def leader(self) -> Iterator[None]:
        yield

    def barrier(self) -> None:
        pass

    def draw_ticket(self, ticket: str, queue: int, last: Value) -> None:
        ring = ticket_ring(self, self.plan)
        barriers = ring.wait(EMPTY, "have the consumers read the last ticket?")
        self.tally(ticket, queue, "draw a ticket")
        self.clear_if_last(ticket, queue, last)
        self.code("st.shared.b32", self.mailbox(1), ticket)
        self.code("mbarrier.arrive.shared.b64", "_", at(barriers, FULL))
        ring.advance()


class Producer(TileBody):
    sums = False

    def __init__(self, ops: ProducerOps, plan: HopperPlan) -> None:
        self.ops, self.code, self.plan, self.ring = ops, ops.code, plan, stage_ring(ops, plan)
        self.ring.enter(producer=True)
        if plan.schedule.mode >= 4:
            ticket_ring(ops, plan).enter(producer=True)
        if plan.non_temporal:
            ops.let("read_once", "createpolicy.fractional.L2::evict_first.b64", kind="b64")
        if plan.cluster_m > 1:
            ops.let(
                "sharers_b", "shl.b32", 0b11, ops.let("column_rank", "and.b32", "%rank", 2), note="ranks that want B"
            )
            ops.let("mask_b", "cvt.u16.u32", "%sharers_b", kind="b16")
        if plan.cluster_n > 1:
            first = "%rank_m" if plan.cluster_m > 1 else 0
            ops.let("sharers_a", "shl.b32", 1 | 1 << plan.cluster_m, first, note="ranks that want A")
            ops.let("mask_a", "cvt.u16.u32", "%sharers_a", kind="b16")
        if plan.early_prefetch:
            ops.move(ops.variable("waited"), 0)
        else:
            self._wait_for_previous_kernel()

    def _wait_for_previous_kernel(self) -> None:
        if self.plan.dependent:
            self.code("griddepcontrol.wait", note="its results may be our operands", forks=("DependentLaunch",))

    def compute(self, item: WorkItem) -> None:
        ops, plan = self.ops, self.plan
        if not plan.problem.k:
            return
        locate(ops, plan, item)
        expected = self._clip()
        if plan.early_prefetch:
            self._prefetch_early(item)
        note = "The copy engine fills each stage, with zeros past any edge."
        with (
            self.code.section("Load loop", note, ("DepthU", "Stages")),
            self._along_k("LoadLoop", item.begin, item.end),
        ):
            full = at(self.ring.wait(EMPTY, "have all its readers released this stage?"), FULL)
            self.code("mbarrier.arrive.expect_tx.shared.b64", "_", full, expected, note="full at this size")
            stage = ops.let("stage_address", "mad.lo.s32", self.ring.index, plan.stage_bytes, "%shared")
            for operand, start in (plan.rows, 0), (plan.columns, plan.slab_bytes(plan.rows)):
                for box in self._boxes(operand, item):
                    self._copy(operand, box, stage, start, full)
            self.ring.advance()

    def finish(self) -> None:
        if self.plan.dependent == 2:
            self.code("griddepcontrol.launch_dependents", forks=("DependentLaunch",))
        if self.plan.ranks > 1:
            with self.code.section("Drain", "Peers signal our barriers, so we stay until every stage is released."):
                left = self.ops.let("stages_left", "mov.b32", self.plan.stages)
                again = self.code.label("DrainLoop")
                self.ring.wait(EMPTY, "")
                self.ring.advance()
                self.ops.compute(left, left, "-", 1)
                self.ops.branch(again, left, ">", 0)

    def _clip(self) -> Value:
        """Choose each box's tensor map for this tile, and return the bytes that will fill a stage."""
        ops, plan = self.ops, self.plan
        clipped = [operand for operand in (plan.rows, plan.columns) if plan.clips(operand)]
        expected: Value = plan.stage_bytes - plan.slabs * sum(map(plan.slab_bytes, clipped))
        if not clipped:
            return expected
        note = (
            "A box that crosses the edge is copied through a map with fewer rows, and one beyond it is not copied.\n"
            "The rest of the stage keeps what it held. That reaches only sums which are never stored."
        )
        with self.code.section("Edges", note, ("EdgeLoads",)):
            for operand in clipped:
                size = ops.parameter("n") if plan.varies(operand) else operand.size
                left = ops.let(
                    "rows_left", "sub.s32", size, f"%first_{operand.axis}", note=f"in {operand.name.upper()}"
                )
                rows = ops.let("rows_copied", "min.s32.relu", left, operand.extent)
                expected = ops.let("stage_bytes", "mad.lo.s32", rows, plan.slabs * SPAN_BYTES, expected)
                self._choose_maps(operand, left)
        return expected

    def _choose_maps(self, operand: Operand, left: str) -> None:
        ops, plan, name = self.ops, self.plan, operand.name
        part, rows = self._own_part(operand)
        if plan.sharers(operand) > 1:
            self.code("mad.lo.s32", left, part, -rows, left, note="from our part of a box")
        for box in range(0, operand.extent, plan.box_extent(operand)):
            ops.test(f"inside_{name}{box}", left, ">", box)
            if f"map_{name}_edge" in plan.maps:
                whole = ops.test("whole_box", left, ">=", box + rows)
                ops.let(f"map_{name}{box}", "selp.b64", f"%map_{name}", f"%map_{name}_edge", whole, kind="b64")

    @contextmanager
    def _along_k(self, name: str, begin: str, end: str, step: Value = 1) -> Iterator[None]:
        ops, depth = self.ops, self.plan.depth
        k, stop = ops.let("k", "mul.lo.s32", begin, depth), ops.let("k_end", "mul.lo.s32", end, depth)
        again = self.code.label(name)
        yield
        if isinstance(step, int):
            ops.compute(k, k, "+", step * depth)
        else:
            self.code("mad.lo.s32", k, step, depth, k)
        ops.branch(again, k, "<", stop)

    def _prefetch(self, operand: Operand, item: WorkItem) -> None:
        once = operand.name in self.plan.non_temporal
        hint, policy = (".L2::cache_hint", ["%read_once"]) if once else ("", [])
        op = f"cp.async.bulk.prefetch.tensor.3d.L2.global{hint}"
        for box in self._boxes(operand, item):
            self.code(op, box.source, *policy, note=operand.name.upper(), when=box.inside)

    def _prefetch_early(self, item: WorkItem) -> None:
        ops, s = self.ops, self.plan.schedule
        note = (
            "The tiles that read the same part of an operand take its iterations in turn, so each is asked for once.\n"
            "The L2 cache is coherent, so this is safe even while the previous kernel writes the operands."
        )
        with self.code.section("Early prefetch", note, ("EarlyPrefetch",)), ops.when("%waited", "==", 0, "Waited"):
            end = ops.let("prefetch_end", "add.s32", item.begin, self.plan.early_prefetch)
            ops.compute(end, end, "min", item.end)
            tiles_n: Value = "%tiles_n" if s.any_n else s.tiles_n
            for name, turn, readers in ("a", item.tile_n, tiles_n), ("b", item.tile_m, s.tiles_m):
                begin = ops.let("prefetch_begin", "add.s32", item.begin, turn)
                with ops.when(begin, "<", end, "Prefetched"), self._along_k("PrefetchLoop", begin, end, readers):
                    self._prefetch(self.plan.operand(name), item)
            self._wait_for_previous_kernel()
            ops.move("%waited", 1)

    def _boxes(self, operand: Operand, item: WorkItem) -> Iterator[Box]:
        ops, plan, name, first = self.ops, self.plan, operand.name, f"%first_{operand.axis}"
        for slab in range(plan.slabs):
            for box in range(0, operand.extent, plan.box_extent(operand)):
                k = ops.let("box_k", "add.s32", "%k", slab * plan.slab_depth) if slab else "%k"
                free = ops.let("box_free", "add.s32", first, plan.source_of(operand, box)) if box else first
                inner, outer = (k, free) if operand.along_k else (free, k)
                if plan.sharers(operand) > 1:
                    outer = ops.let("box_row", "mad.lo.s32", *self._own_part(operand), outer, note="our part of it")
                offset = slab * plan.stage_bytes // plan.slabs + box * SPAN_BYTES
                tensor = f"%map_{name}{box}" if f"map_{name}_edge" in plan.maps else f"%map_{name}"
                inside = f"%inside_{name}{box}" if plan.clips(operand) else ""
                yield Box(offset, f"[{tensor}, {braces((inner, outer, item.batch))}]", inside)

    def _own_part(self, operand: Operand) -> tuple[str, int]:
        """This workgroup's place among those that share the operand, and the rows of a box that each fetches."""
        return "%rank_n" if operand.axis == "m" else "%rank_m", self.plan.maps[f"map_{operand.name}"].box[1]

    def _copy(self, operand: Operand, box: Box, stage: str, start: int, full: str) -> None:
        op, extras, forks = COPY, list[str](), list[str]()
        if self.plan.sharers(operand) > 1:
            part, rows = self._own_part(operand)
            stage = self.ops.let("part_address", "mad.lo.s32", part, rows * SPAN_BYTES, stage)
            op += ".multicast::cluster"
            extras.append(f"%mask_{operand.name}")
            forks.append("ClusterN" if operand.axis == "m" else "ClusterM")
        if operand.name in self.plan.non_temporal:
            op += ".L2::cache_hint"
            extras.append("%read_once")
            forks.append(f"NonTemporal{operand.name.upper()}")
        operands = at(stage, start + box.offset), box.source, full, *extras
        self.code(op, *operands, note=operand.name.upper(), forks=tuple(forks), when=box.inside)
