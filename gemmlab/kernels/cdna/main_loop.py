"""The summation: a pipelined loop over the iterations that load whole vectors, and a tail loop over the rest.

prefetch -> LoopBeginL (multiply one iteration, and hand the next over to LDS) -> NoLoadLoop (only multiply)
TailLoopBeginL loads with guards, and then borrows NoLoadLoop to multiply.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from gemmlab.kernels.cdna.feed import Feed
from gemmlab.kernels.cdna.ops import Cdna
from gemmlab.kernels.cdna.passes import SETTLE
from gemmlab.kernels.cdna.registers import Registers
from gemmlab.kernels.forks import ceil_div
from gemmlab.kernels.listing import Section
from gemmlab.kernels.tile import WorkItem


class MainLoop:
    def __init__(self, ops: Cdna, sums: Registers) -> None:
        self.ops, self.code, self.plan, self.sums = ops, ops.code, ops.plan, sums
        self.feeds = Feed(ops, ops.plan.a, 0), Feed(ops, ops.plan.b, ops.plan.a.lds_bytes)
        self.counter = ops.variable("loop_counter")  # wide iterations that are not multiplied yet

    def write(self, item: WorkItem) -> None:
        ops, code, plan = self.ops, self.code, self.plan
        has_tail = plan.wide_iterations < plan.schedule.iterations
        no_load, tail, end = map(code.new_label, ("NoLoadLoop", "TailLoopBeginL", "Summation_End"))
        code("s_and_b32", ops.s[0], ops.variable("alpha"), "0x7fffffff")
        ops.branch(end, str(ops.s[0]), "==", 0, "alpha is 0: as in BLAS, A and B are not read")
        with ops.vgprs.scope():
            self._enter()
            ops.compute(self.counter, item.end, "min", plan.wide_iterations)
            ops.compute(self.counter, self.counter, "-", item.begin)
            if has_tail:
                code("s_max_i32", ops.variable("tail_iteration"), item.begin, plan.wide_iterations)
                ops.branch(tail, self.counter, "<=", 0, "this item is all tail")
            if plan.wide_iterations:
                self._prefetch(item)
                ops.branch(no_load, self.counter, "==", 1)
                self._unrolled_loop()
            with code.section("No-load loop", "The last iteration has nothing to hand over.", ("DepthU",)):
                code.place(no_load)
                for step in range(plan.steps):
                    with self._step(step):
                        if step + plan.local_prefetch < plan.steps:
                            self._local_read(step + plan.local_prefetch)
                if plan.global_prefetch == 2:  # the loads that were turned off still write zeros
                    code(SETTLE, *(feed.staged for feed in self.feeds))
            if has_tail:
                self._tail_loop(item, tail, no_load, end)
        code.place(end)

    def _enter(self) -> None:
        for feed in self.feeds:
            feed.check_out()
            feed.find_offsets()
        with self.code.section("Restore local addresses", "Every item starts from the same buffer.", ("1LDSBuffer",)):
            for feed in self.feeds:
                feed.restore_addresses()
            if self.plan.buffers == 2:
                self.ops.move(self.ops.variable("lds_swap"), self.plan.buffer_bytes)
            if self.plan.schedule.mode:
                self.ops.barrier("no wave is still reading LDS for the last item")

    def _prefetch(self, item: WorkItem) -> None:
        with self.code.section("Prefetch", "Fill the pipeline.", ("PrefetchGlobalRead", "PrefetchLocalRead")):
            for feed in self.feeds:
                feed.aim(item, item.begin)
            self._global_read()
            self._local_write(in_use=False)
            if self.plan.global_prefetch == 2:
                self._global_read(ahead=1)
            self._swap()
            self._read_ahead()

    def _unrolled_loop(self) -> None:
        plan, ahead = self.plan, self.plan.local_prefetch
        note = f"{plan.steps} steps of K. Each reads from LDS {ahead} ahead, between its matrix instructions."
        with self.code.section("Main loop", note, ("MatrixInstruction", "DepthU", "PrefetchGlobalRead")):
            again = self.code.label("LoopBeginL")
            for step in range(plan.steps):
                with self._step(step):
                    if step == 0 and plan.global_prefetch == 1:
                        self._global_read()
                    if step + ahead == plan.steps:
                        self._hand_over()
                    self._local_read((step + ahead) % plan.steps)
            if not ahead:
                self._hand_over()
            self.ops.compute(self.counter, self.counter, "-", 1)
            self.ops.branch(again, self.counter, ">", 1)

    def _tail_loop(self, item: WorkItem, tail: str, no_load: str, end: str) -> None:
        ops, iteration, k_left = self.ops, self.ops.variable("tail_iteration"), self.ops.variable("size_left_k")
        with self.code.section("Tail loop", "Nothing past the end of K or of a matrix is read.", ("DepthU",)):
            self.code.place(tail)
            ops.branch(end, iteration, ">=", item.end)
            ops.compute(k_left, iteration, "*", self.plan.depth)
            ops.compute(k_left, self.plan.problem.k, "-", k_left)
            idle = [register for feed in self.feeds for register in (*feed.fragments, *feed.upper)]
            for feed in self.feeds:
                feed.aim(item, iteration)
                feed.guarded_read(k_left, idle)
            self._local_write()
            self._swap()
            self._read_ahead()
            ops.compute(iteration, iteration, "+", 1)
            ops.jump(no_load)

    def _hand_over(self) -> None:
        """Once every read of this iteration is issued, the next takes its place."""
        if self.plan.global_prefetch == 0:
            self._global_read()
        self._local_write()
        if self.plan.global_prefetch == 2:
            self._global_read(ahead=2)
        self._swap()

    def _global_read(self, ahead: int = 0) -> None:
        if ahead:
            self.ops.compare(self.counter, ">", ahead)
            for size in (feed.descriptor[2] for feed in self.feeds):
                note = "past the item's end, an empty buffer turns the loads off"
                self.code("s_cselect_b32", size, size, 0, note=note, forks=("PrefetchGlobalRead",))
        for feed in self.feeds:
            feed.global_read()

    def _local_write(self, *, in_use: bool = True) -> None:
        if in_use and self.plan.buffers == 1:
            self.code("s_barrier", note="every wave has read the one buffer", forks=("1LDSBuffer",))
        for feed in self.feeds:
            feed.local_write()

    def _swap(self) -> None:
        if self.plan.buffers == 2:
            step, forks = self.ops.variable("lds_swap"), ("1LDSBuffer",)
            for feed in self.feeds:
                self.code("v_add_u32", feed.write_address, step, feed.write_address, forks=forks)
            self.code("s_sub_i32", step, 0, step, note="writes and reads swap buffers", forks=forks)
            for feed in self.feeds:
                self.code("v_add_u32", feed.read_address, step, feed.read_address, forks=forks)
        self.ops.barrier("every wave has written its part")

    def _read_ahead(self) -> None:
        for step in range(self.plan.local_prefetch):
            self._local_read(step)

    def _local_read(self, step: int) -> None:
        for feed in self.feeds:
            feed.local_read(step)

    @contextmanager
    def _step(self, step: int) -> Iterator[None]:
        """One step's matrix instructions. What is written inside goes between them, if they do not depend on it."""
        (a, b), shape, between = self.feeds, self.plan.mfma, Section("")
        with self.code.section(f"Step {step}") as section:
            with self.code.reopen(between if self.plan.local_prefetch else section):
                yield
            a.pack(step)
            b.pack(step)
            others, count = list(between.lines()), a.side.blocks * b.side.blocks
            share = ceil_div(len(others), count)
            for index in range(count):
                section.items += others[index * share : (index + 1) * share]
                column, row = divmod(index, a.side.blocks)
                sums, operands = self.sums.group(index, shape.sums), (a.fragment(step, row), b.fragment(step, column))
                self.code(
                    shape.opcode, sums, *operands, " ".join([str(sums), *shape.modifiers]), forks=("MatrixInstruction",)
                )
