"""Split-K within a cluster: each warp sends its sums straight to the workgroup that adds them up."""

from gemmlab.kernels.ptx.hopper.consumer import Consumer
from gemmlab.kernels.ptx.hopper.plan import FRAGMENT_BYTES, HopperPlan
from gemmlab.kernels.ptx.hopper.ring import FULL, inbox_ring
from gemmlab.kernels.ptx.ops import Ptx, at, braces
from gemmlab.kernels.tile import WorkItem

SEND = "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"


def open_inbox(ops: Ptx, plan: HopperPlan) -> None:
    """The inbox's barrier completes once every byte for this workgroup has arrived."""
    ring, split = inbox_ring(ops, plan), plan.schedule.split
    ring.create(1)
    owed = ops.let("owed", "sub.s32", plan.layout.warps + split - 1, ops.let("part", "mov.u32", "%cluster_ctarank"))
    ops.compute(owed, owed, "/", split, "the warps whose sums are added up here")
    ops.compute(owed, owed, "*", (split - 1) * plan.letter_bytes)
    ops.code("mbarrier.arrive.expect_tx.shared.b64", "_", at("%shared", ring.offset + FULL), owed)


class Exchanger(Consumer):
    """Warp w of part w mod GlobalSplitU keeps its sums, and adds those of warp w of each part after it, in a circle.

    They arrive in an inbox, which takes the place of the stages. A store that signals a barrier needs no fence.
    """

    def save(self, item: WorkItem) -> None:
        ops, code, plan, split = self.ops, self.code, self.plan, self.plan.schedule.split
        with code.section("Send the sums", "As they are, in f32.", ("FixUp",)):
            letter, keeper = ops.variable("letter"), ops.variable("keeper")
            ops.divide(letter, keeper, "%warp", split)
            ops.let("inbox", "mad.lo.s32", letter, (split - 1) * plan.letter_bytes, "%shared")
            code("mad.lo.s32", "%inbox", "%lane", 16, "%inbox")
            distance = ops.let("distance", "add.s32", ops.let("part", "mov.u32", "%cluster_ctarank"), split)
            ops.compute(distance, distance, "-", keeper)
            ops.compute(distance, distance, "%", split, "how many parts after the keeper we are")
            with ops.when(distance, "!=", 0, "Kept"):
                place = ops.let("place", "sub.s32", distance, 1)
                code("mad.lo.s32", place, place, plan.letter_bytes, "%inbox")
                signal = ops.let("signal", "add.s32", "%shared", inbox_ring(ops, plan).offset + FULL)
                for address in place, signal:
                    code("mapa.shared::cluster.u32", address, address, keeper)
                for index, fragment in enumerate(self.fragments):
                    code(SEND, at(place, index * FRAGMENT_BYTES), braces(fragment.sums), at(signal))

    def reduce_slice(self, item: WorkItem, first_slot: str, part: str) -> None:
        ops, plan = self.ops, self.plan
        with ops.when("%distance", "==", 0, "Sent"):
            with self.code.section("Add the inbox", forks=("FixUp",)):
                ring = inbox_ring(ops, plan)
                ring.enter(producer=False)
                ring.wait(FULL, "have all the sums arrived?", scope=".acquire.cluster")
                for letter in range(plan.schedule.split - 1):
                    for index, fragment in enumerate(self.fragments):
                        address = at("%inbox", letter * plan.letter_bytes + index * FRAGMENT_BYTES)
                        self._accumulate(fragment, "ld.shared.v4.f32", address)
            self.store(item)
        ops.barrier()  # so that a trace, which follows warp 0, shows the end on every part
