"""The staged way to D: stmatrix lays boxes of 64×64 out in shared memory, and the copy engine stores them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gemmlab.kernels.ptx.epilogue import Fragment, Halves, TileEpilogue, sums_of
from gemmlab.kernels.ptx.hopper.plan import SPAN, SPAN_BYTES, SWIZZLE_BYTES, WARPGROUP, HopperPlan, Places
from gemmlab.kernels.ptx.ops import SUMMING_BARRIER, Ptx, at, braces
from gemmlab.kernels.tile import WorkItem

ACROSS = SPAN // 8  # fragments in a box


class Box(NamedTuple):
    row: int
    column: int
    sums: Sequence[str]
    ups: Sequence[str] = ()  # with swiglu, what each sum's gate multiplies

    @property
    def whole(self) -> bool:
        return len(self.sums) == 4 * ACROSS


def _boxes(fragments: Sequence[Fragment], width: int) -> list[Box]:
    blocks = [fragments[first : first + width] for first in range(0, len(fragments), width)]
    groups = [block[first : first + ACROSS] for block in blocks for first in range(0, width, ACROSS)]
    return [Box(group[0].row, group[0].column, sums_of(group)) for group in groups]


class Staging:
    """A box has M along its 128-byte lines, whose 16-byte chunks are swizzled: chunk XOR (line mod 8).

    One stmatrix stores two fragments as four 8×8 matrices. Lane l gives the address of line l mod 8 of matrix l div 8.
    """

    def __init__(self, ops: Ptx, plan: HopperPlan, epilogue: TileEpilogue, halves: Halves) -> None:
        self.ops, self.code, self.plan, self.epilogue = ops, ops.code, plan, epilogue
        self.boxes = _boxes(halves[0], plan.results.width)
        if plan.epilogue.gated:
            ups = _boxes(halves[1], plan.results.width)
            self.boxes = [box._replace(ups=up.sums) for box, up in zip(self.boxes, ups, strict=True)]
        ops.test("stores", ops.let("in_group", "and.b32", "%thread", WARPGROUP - 1), "==", 0)
        ops.let("own_barrier", "add.s32", "%consumer", SUMMING_BARRIER + 1)

    def store(self, item: WorkItem) -> None:
        plan = self.plan
        self.ops.let("box_first_row", "mad.lo.s32", "%consumer", plan.results.group_rows, f"%first_{plan.rows.axis}")
        self.ops.let("box_first_column", "mov.b32", f"%first_{plan.columns.axis}")
        self.ops.let("box_batch", "mov.b32", item.batch)
        if not self.boxes:
            return
        places = plan.places_after_stages if plan.schedule.mode else plan.places_in_stages
        count = len(places.offsets)
        self.find_addresses(places)
        if plan.schedule.mode:
            self.make_room(0)
        else:
            self.barrier()  # another warp may still be reading its rows of the stages
        for index, box in enumerate(self.boxes):
            results = self.activated(box.sums, box.ups)
            if index >= count:
                self.make_room(count - 1)
            self.store_box(box, self._rounded(results), places.offsets[index % count])

    def between_iterations(self, current: str, item: WorkItem) -> None:
        """The main loop calls this while the wgmmas of iteration `current` run."""

    def finish(self) -> None:
        self._drain(0)

    def make_room(self, pending: int) -> None:
        self._drain(pending)
        self.barrier()

    def store_box(self, box: Box, pairs: Iterable[str], offset: int) -> None:
        with self.code.section("Store a box", f"Rows {box.row} on, columns {box.column} on."):
            self._lay_out(box, iter(pairs), offset)
            self.code("fence.proxy.async.shared::cta", note="let the copy engine see it")
            self.barrier()
            self._send(box, offset)

    def find_addresses(self, places: Places) -> None:
        """This lane's address in a box, less the place's offset."""
        ops, code, plan = self.ops, self.code, self.plan
        boxes = ops.let("boxes", "mad.lo.s32", "%consumer", places.stride, "%shared")
        low = ops.let("in_matrix", "and.b32", "%lane", 7)
        down = ops.let("down", "bfe.u32", "%lane", 3, 1, note="which eight rows of the fragment")
        code("mad.lo.s32", down, ops.let("member", "and.b32", "%warp", 3), 2, down, note="and of the box")
        across = ops.let("across", "shr.u32", "%lane", 4, note="which of the two fragments")
        lines, chunk = (down, across) if plan.swap else (across, down)
        line = ops.let("box_line", "mad.lo.s32", lines, 8, low)
        if plan.swap and (rest := plan.half(plan.columns).extent % SPAN):
            plain = ops.let(
                "plain_address",
                "mad.lo.s32",
                line,
                rest * self.plan.element("d"),
                boxes,
                note="a narrow box has no swizzle",
            )
            code("mad.lo.s32", plain, chunk, 16, plain)
        address = ops.let("box_address", "mad.lo.s32", line, SPAN_BYTES, boxes)
        code("mad.lo.s32", address, ops.let("chunk", "xor.b32", chunk, low), 16, address)

    def _drain(self, pending: int) -> None:
        self.code("cp.async.bulk.wait_group.read", pending, when="%stores", note="earlier boxes have been read")

    def barrier(self) -> None:
        self.code("bar.sync", "%own_barrier", WARPGROUP)

    def activated(self, sums: Sequence[str], ups: Sequence[str] = ()) -> Sequence[str]:
        """On a copy. ptxas takes the sums to be needed by the next tile, and would spill to keep their new values."""
        if not self.plan.epilogue.activation:
            return sums
        results = self.ops.array("result", 4 * ACROSS, "f32")[: len(sums)]
        self.copy(results, sums)
        self.epilogue.activate(results, ups)
        return results

    def copy(self, registers: Sequence[str], sums: Sequence[str]) -> None:
        for register, total in zip(registers, sums, strict=True):
            self.code("mov.f32", register, total)

    def _rounded(self, results: Sequence[str]) -> Iterator[str]:
        """Each pair is rounded only as stmatrix asks for it, so four registers serve."""
        for index in range(len(results) // 2):
            yield self.epilogue.narrow(f"matrix{index % 4}", results[2 * index :][:2])

    def _lay_out(self, box: Box, pairs: Iterator[str], offset: int) -> None:
        fragments = len(box.sums) // 4
        for first in range(0, fragments, 2):
            matrices = [next(pairs) for _ in range(2 * min(fragments - first, 2))]
            if not self.plan.swap:
                address = at("%box_address", offset + first * SWIZZLE_BYTES)
            elif not box.whole:
                address = at("%plain_address", offset + first * 16)
            else:
                address = at(self.ops.let("swizzled", "xor.b32", "%box_address", first * 16), offset)
            op = f"stmatrix.sync.aligned.m8n8.x{len(matrices)}{'' if self.plan.swap else '.trans'}.shared.b16"
            self.code(op, address, braces(matrices))

    def _send(self, box: Box, offset: int) -> None:
        ops, plan = self.ops, self.plan
        with ops.only("%stores", "BoxSent"):
            row = ops.let("box_row", "add.s32", "%box_first_row", box.row)
            column = ops.let("box_column", "add.s32", "%box_first_column", box.column)
            place = braces((column, row, "%box_batch") if plan.swap else (row, column, "%box_batch"))
            tensor = "%map_d" if box.whole else "%map_d_rest"
            op = "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group"
            self.code(op, f"[{tensor}, {place}]", at("%boxes", offset), note="clipped at the edges of D")
            self.code("cp.async.bulk.commit_group")


WIDEST_SPACING = 8  # iterations between two boxes: all workers end their tiles at once, and a burst would delay loads


class DeferredStaging(Staging):
    """The deferred epilogue: a finished tile waits in spare registers, and is stored during the next main loop.

    Rounded to 16 bits, a box takes half the registers. One that waits for its activation too is held in f32. Boxes for
    which there are no registers are stored at once.

    `next_box` is the first held box that is still to be stored.
    """

    def __init__(self, ops: Ptx, plan: HopperPlan, epilogue: TileEpilogue, halves: Halves) -> None:
        super().__init__(ops, plan, epilogue, halves)
        self.boxes, held = self.boxes[: -plan.held_boxes], self.boxes[-plan.held_boxes :]
        kind, together = ("f32", 1) if plan.defers_activation else ("b32", 2)
        self.held = [(box, ops.array(f"held{i}_", len(box.sums) // together, kind)) for i, box in enumerate(held)]
        self.next_box = ops.let("next_box", "mov.b32", len(held), note="none is held yet")
        for name in "box_first_row", "box_first_column", "box_batch":
            ops.variable(name)

    def store(self, item: WorkItem) -> None:
        ops = self.ops
        with self.code.section("Catch up", "A short item may have left some of the previous tile's boxes."):
            again = self.code.label("CatchUpLoop")
            with ops.when(self.next_box, "<", len(self.held), "CaughtUp"):
                self._store_next()
                ops.jump(again)
        super().store(item)
        state = "stay in f32" if self.plan.defers_activation else "are rounded"
        with self.code.section("Hold", f"{len(self.held)} box(es) {state}, and wait for the next main loop."):
            for box, registers in self.held:
                self._hold(box, registers)
            ops.move(self.next_box, 0)

    def _hold(self, box: Box, registers: Sequence[str]) -> None:
        if self.plan.defers_activation:
            self.copy(registers, box.sums)
            return
        results = self.activated(box.sums, box.ups)
        for index, pair in enumerate(registers):
            self.epilogue.round_pair(pair, results[2 * index :][:2])

    def _store_held(self, box: Box, registers: Sequence[str], offset: int) -> None:
        pairs = self._rounded(self.activated(registers)) if self.plan.defers_activation else registers
        self.store_box(box, pairs, offset)

    def between_iterations(self, current: str, item: WorkItem) -> None:
        ops = self.ops
        spacing = min(max(self.plan.schedule.iterations // len(self.held), 1), WIDEST_SPACING)
        with self.code.section(
            "Deferred store", f"A box of the previous tile every {spacing} iteration(s).", ("Epilogue",)
        ):
            due = ops.let("due", "mad.lo.s32", self.next_box, spacing, item.begin)
            holds = ops.test("holds", self.next_box, "<", len(self.held))
            with ops.only(ops.test("is_due", current, "==", due, holds), "NoneDue"):
                self._store_next()

    def finish(self) -> None:
        with self.code.section("Last tile", "The stages are finished with, so every box has a place.", ("Epilogue",)):
            places = self.plan.places_in_stages
            self.barrier()  # another warp may still be reading its rows of them
            self.find_addresses(places)
            for index, (box, registers) in enumerate(self.held):
                with self.ops.when(self.next_box, "<=", index, "StoredBefore"):
                    self._store_held(box, registers, places.offsets[index])
        super().finish()

    def _store_next(self) -> None:
        places = self.plan.places_after_stages
        self.find_addresses(places)
        self.make_room(0)
        for index, (box, registers) in enumerate(self.held):
            with self.ops.when(self.next_box, "==", index, "OtherBox"):
                self._store_held(box, registers, places.offsets[0])
        self.ops.compute(self.next_box, self.next_box, "+", 1)
