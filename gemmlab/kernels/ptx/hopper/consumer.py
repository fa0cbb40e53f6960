"""The consumers: warpgroups that multiply each stage as it fills, straight from shared memory."""

from itertools import cycle, product

from gemmlab.gemm.operands import Matrix
from gemmlab.kernels.ptx.epilogue import locate
from gemmlab.kernels.ptx.hopper.plan import (
    BLOCK_BYTES,
    FRAGMENT_BYTES,
    SPAN_BYTES,
    SWIZZLE_BYTES,
    WARPGROUP,
    HopperPlan,
)
from gemmlab.kernels.ptx.hopper.producer import EMPTY, FULL, inbox_ring, stage_ring, ticket_ring
from gemmlab.kernels.ptx.hopper.staging import DeferredStaging, Staging
from gemmlab.kernels.ptx.ops import SUMMING_BARRIER, Ptx, at, braces
from gemmlab.kernels.ptx.plan import WGMMA_TYPES, Operand
from gemmlab.kernels.ptx.sums import Sums
from gemmlab.kernels.scalars import Value
from gemmlab.kernels.tile import WorkItem

STEP_BYTES = 32  # along K in one wgmma
OVERLAPPED = "One stage's wgmmas are issued before the last stage's have finished, so the tensor cores never drain."
PROMOTED = (
    "With fp8, wgmma keeps only about 14 bits of a sum. So it sums runs of 128 along K, which are then added in f32.\n"
    "While one consumer waits and adds, the tensor cores work for another."
)
# A descriptor counts in 16 bytes. Its low word has the address and the distance between blocks of 64 along M or N;
# its high word has the distance between groups of eight rows, and the kind of swizzle.
DESCRIPTOR_LOW = BLOCK_BYTES // 16 << 16
DESCRIPTOR_HIGH = SWIZZLE_BYTES // 16 | 1 << 30


class ConsumerOps(Ptx):
    plan: HopperPlan

    def draw_ticket(self, ticket: str, queue: int, last: Value) -> None:
        ring = ticket_ring(self, self.plan)
        barriers = ring.wait(FULL, "has the producer drawn a ticket?")
        self.code("ld.shared.b32", ticket, self.mailbox(1))
        self.code("shfl.sync.idx.b32", ticket, ticket, 0, 31, -1, note="every lane has it now")
        self.code("mbarrier.arrive.shared.b64", "_", at(barriers, EMPTY), when="%signals")
        ring.advance()


class Consumer(Sums):
    plan: HopperPlan

    def __init__(self, ops: ConsumerOps, plan: HopperPlan) -> None:
        super().__init__(ops, plan)
        self.ring, self._step = stage_ring(ops, plan), STEP_BYTES // plan.element("a")
        self.ring.enter(producer=False)
        if plan.schedule.mode >= 4:
            ticket_ring(ops, plan).enter(producer=False)
        ops.let("consumer", "shr.u32", "%warp", 2)
        ops.test("signals", "%lane", "<", plan.ranks, note="lane r speaks for its warp to workgroup r of the cluster")
        with self.code.section("Descriptors", "Where this consumer's operands are in stage 0, as wgmma wants it."):
            base = ops.let("descriptor_base", "bfe.u32", "%shared", 4, 14)
            self.code("or.b32", base, base, hex(DESCRIPTOR_LOW))
            ops.let("rows_base", "mad.lo.s32", "%consumer", plan.layout.blocks * BLOCK_BYTES // 16, base)
            ops.let("columns_base", "add.s32", base, plan.slab_bytes(plan.rows) // 16)
        staging = DeferredStaging if plan.held_boxes else Staging
        self.staging = staging(ops, plan, self.epilogue, self.halves) if plan.staged else None
        if plan.dependent:
            self.code("griddepcontrol.wait", note="it may still use D or the flags", forks=("DependentLaunch",))
        if plan.dependent == 1:
            self.code("griddepcontrol.launch_dependents", forks=("DependentLaunch",))

    def compute(self, item: WorkItem) -> None:
        ops, code, plan = self.ops, self.code, self.plan
        locate(ops, plan, item)
        self.epilogue.prefetch()
        if plan.runs or not plan.problem.k:
            self.restart(item)
        if not plan.problem.k:
            return
        current = ops.let("current", "mov.b32", item.begin)
        if plan.lead:
            self._find_turn(item)
        note, iterate = (PROMOTED, self._promote_stage) if plan.runs else (OVERLAPPED, self._multiply_stage)
        with code.section("Main loop", note, ("MacroTile0", "MacroTile1", "Consumers", "DepthU")):
            again = code.label("MainLoop")
            if plan.lead:
                waits = ops.test("waits_turn", current, "==", "%turn_begin", "%follows")
                code("bar.sync", "%turn_barrier", 2 * WARPGROUP, when=waits, note="our turn?", forks=("ConsumerLead",))
            iterate(current, item)
            ops.compute(current, current, "+", 1)
            ops.branch(again, current, "<", item.end)
        if plan.lead:
            following = ops.let("next_turn_barrier", "add.s32", "%turn_barrier", 1)
            note = "our last wgmmas are queued, so it is the next consumer's turn"
            code("bar.arrive", following, 2 * WARPGROUP, when="%leads", note=note, forks=("ConsumerLead",))
        if not plan.runs:
            code("wgmma.wait_group.sync.aligned", 0)
            self._release("%previous", "%signals")

    def _find_turn(self, item: WorkItem) -> None:
        ops, plan = self.ops, self.plan
        note = (
            f"Each consumer has the tensor cores to itself for its last {plan.lead} iteration(s).\n"
            "An item that fits in the ring has no turns: a consumer could finish it before the next had begun it."
        )
        with self.code.section("Turns", note, ("ConsumerLead",)):
            takes_turns = ops.test("takes_turns", ops.let("length", "sub.s32", item.end, item.begin), ">", plan.stages)
            ops.test("follows", "%consumer", ">", 0, takes_turns)
            ops.test("leads", "%consumer", "<", plan.consumers - 1, takes_turns)
            ops.let("turn_begin", "sub.s32", item.end, plan.lead)
            ops.let("turn_barrier", "add.s32", "%consumer", SUMMING_BARRIER + plan.consumers, note="after their own")

    def _multiply_stage(self, current: str, item: WorkItem) -> None:
        ops, code, plan = self.ops, self.code, self.plan
        started = ops.test("started", current, ">", item.begin)
        barriers = self._await_stage()
        code("wgmma.fence.sync.aligned")
        for k in range(0, plan.depth, self._step):
            columns = self._descriptor("columns", self._offset(plan.columns, k))
            note = f"k+{k}" if k else "a tile's first overwrites the sums"
            for block in range(plan.layout.blocks):
                self._wgmma(self._block(block), block, k, columns, 1 if k else started, note)
        code("wgmma.commit_group.sync.aligned")
        code("wgmma.wait_group.sync.aligned", 1, note="the previous stage has been read")
        self._release(ops.variable("previous"), ops.let("releases", "and.pred", "%signals", started, kind="pred"))
        ops.move("%previous", barriers)
        self.ring.advance()
        if self.staging:
            self.staging.between_iterations(current, item)

    def _promote_stage(self, current: str, item: WorkItem) -> None:
        """A run is one slab of one block of rows. The runs take the spare sets of registers in turn."""
        plan, barriers = self.plan, self._await_stage()
        # A loop of one iteration is no loop to ptxas, which then adds every run to the same zero. Version 13.0 takes
        # two such sums for one if their runs' registers have the same names, so there each run has names of its own.
        names = plan.slabs * plan.layout.blocks if plan.schedule.part_length == 1 else plan.runs
        spares = [self.ops.array(f"run{index}_", 4 * plan.layout.width, "f32") for index in range(names)]
        runs = product(range(0, plan.depth, plan.slab_depth), range(plan.layout.blocks))
        queued = list[tuple[int, list[str]]]()
        for (first, block), spare in zip(runs, cycle(spares)):
            if len(queued) == plan.runs:
                self.code("wgmma.wait_group.sync.aligned", plan.runs - 1, note="the oldest run is complete")
                self._promote(*queued.pop(0))
            self._multiply_run(spare, block, first)
            queued.append((block, spare))
        while queued:
            self.code("wgmma.wait_group.sync.aligned", len(queued) - 1)
            if len(queued) == 1:
                self._release(barriers, "%signals")
            self._promote(*queued.pop(0))
        self.ring.advance()
        if self.staging:
            self.staging.between_iterations(current, item)

    def _multiply_run(self, run: list[str], block: int, first: int) -> None:
        self.code("wgmma.fence.sync.aligned")
        for k in range(first, first + self.plan.slab_depth, self._step):
            columns = self._descriptor("columns", self._offset(self.plan.columns, k))
            self._wgmma(run, block, k, columns, int(k > first), f"k+{k}" if k > first else f"k+{k} begins a run")
        self.code("wgmma.commit_group.sync.aligned")

    def _promote(self, block: int, run: list[str]) -> None:
        with self.code.section("Promote"):
            for total, term in zip(self._block(block), run, strict=True):
                self.code("add.f32", total, total, term)

    def _await_stage(self) -> str:
        """Returns the address of the stage's barriers."""
        barriers = self.ring.wait(FULL, "has this stage arrived?")
        for side in "rows", "columns":
            self.ops.let(f"{side}_stage", "mad.lo.s32", self.ring.index, self.plan.stage_bytes // 16, f"%{side}_base")
        return barriers

    def _block(self, block: int) -> list[str]:
        """The sums of 64 rows."""
        count = 4 * self.plan.layout.width
        return self.registers[block * count :][:count]

    def _wgmma(self, sums: list[str], block: int, k: int, columns: str, adds: Value, note: str) -> None:
        plan, sides = self.plan, (self.plan.rows, self.plan.columns)
        kinds = ".".join(WGMMA_TYPES[Matrix.of(plan.problem, side.name).type_name] for side in sides)
        op = f"wgmma.mma_async.sync.aligned.m64n{plan.columns.extent}k{self._step}.f32.{kinds}"
        rows = self._descriptor("rows", self._offset(plan.rows, k) + block * BLOCK_BYTES)
        transposed = [int(not side.along_k) for side in sides if side.element == 2]  # fp8 has no such operands
        self.code(op, braces(sums), rows, columns, adds, 1, 1, *transposed, note=note)

    def _offset(self, operand: Operand, k: int) -> int:
        slab, k = divmod(k, self.plan.slab_depth)
        k_stride = operand.element if operand.along_k else SPAN_BYTES
        return slab * self.plan.stage_bytes // self.plan.slabs + k * k_stride

    def _descriptor(self, side: str, offset: int) -> str:
        low = self.ops.let("low", "add.s32", f"%{side}_stage", offset // 16) if offset else f"%{side}_stage"
        return self.ops.let(f"{side}_descriptor", "mov.b64", braces((low, hex(DESCRIPTOR_HIGH))), kind="b64")

    def _release(self, barriers: str, guard: str) -> None:
        if self.plan.ranks == 1:
            self.code("mbarrier.arrive.shared.b64", "_", at(barriers, EMPTY), when=guard, note="release it")
            return
        remote = self.ops.let("remote", "mapa.shared::cluster.u32", barriers, "%lane", when=guard)
        note = "release it to every producer that writes to it"
        self.code("mbarrier.arrive.shared::cluster.b64", "_", at(remote, EMPTY), when=guard, note=note)

    def store(self, item: WorkItem) -> None:
        if not self.staging:
            super().store(item)
            return
        with self.code.section("Epilogue", self.epilogue.formula, ("Epilogue",)):
            self.epilogue.scale(item, [self._own_patch()])
            self.staging.store(item)

    def finish(self) -> None:
        """Shared memory must outlive the stores that read it."""
        if self.staging:
            self.staging.finish()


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
    """Split-K within a cluster: each warp sends its sums straight to the workgroup that adds them up.

    Warp w of part w mod GlobalSplitU keeps its sums, and adds those of warp w of each part after it, in a circle.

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
