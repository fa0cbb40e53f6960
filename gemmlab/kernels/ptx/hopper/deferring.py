"""The deferred way to D: a finished tile waits in spare registers, and is stored while the next one is multiplied."""

from collections.abc import Sequence

from gemmlab.kernels.ptx.epilogue import Epilogue, Fragment
from gemmlab.kernels.ptx.hopper.plan import HopperPlan
from gemmlab.kernels.ptx.hopper.staging import Staging
from gemmlab.kernels.ptx.ops import Ptx
from gemmlab.kernels.tile import WorkItem

WIDEST_SPACING = 8  # iterations between two boxes: all workers end their tiles at once, and a burst would delay loads


class Deferring(Staging):
    """Rounded to 16 bits, a box takes half the registers. Boxes for which there are none are stored at once.

    `next_box` is the first held box that is still to be stored.
    """

    def __init__(self, ops: Ptx, plan: HopperPlan, epilogue: Epilogue, fragments: Sequence[Fragment]) -> None:
        super().__init__(ops, plan, epilogue, fragments)
        self.boxes, held = self.boxes[: -plan.held_boxes], self.boxes[-plan.held_boxes :]
        self.held = [(box, ops.array(f"held{index}_", len(box.sums) // 2, "b32")) for index, box in enumerate(held)]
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
        with self.code.section("Hold", f"{len(self.held)} box(es) are rounded, and wait for the next main loop."):
            for box, pairs in self.held:
                for index, pair in enumerate(pairs):
                    self.epilogue.round_pair(pair, box.sums[2 * index :][:2])
            ops.move(self.next_box, 0)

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
            for index, (box, pairs) in enumerate(self.held):
                with self.ops.when(self.next_box, "<=", index, "StoredBefore"):
                    self.store_box(box, pairs, places.offsets[index])
        super().finish()

    def _store_next(self) -> None:
        places = self.plan.places_after_stages
        self.find_addresses(places)
        self.make_room(0)
        for index, (box, pairs) in enumerate(self.held):
            with self.ops.when(self.next_box, "==", index, "OtherBox"):
                self.store_box(box, pairs, places.offsets[0])
        self.ops.compute(self.next_box, self.next_box, "+", 1)
