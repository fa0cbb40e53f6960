"""PrefetchNextA: a second walk over the blocks of A, a few ahead of the one that is multiplied.

Packing a block waits for memory while the multipliers idle, and multiplying it leaves memory idle. So each column of
register tiles prefetches one part of a later block, at the variable `ahead_tile`.
"""

from gemmlab.kernels.cpu.plan import Plan
from gemmlab.kernels.cpu.scalars import CpuScalars


class Lookahead:
    """Each method writes nothing where the parameter is 0."""

    def __init__(self, ops: CpuScalars, plan: Plan) -> None:
        self.ops, self.code, self.plan, self.distance = ops, ops.code, plan, plan.prefetch_next_a

    def start(self) -> None:
        if self.distance:
            with self.code.section("Look ahead", "Prefetching begins some blocks on.", ("PrefetchNextA",)):
                for name, value in {
                    "ahead_origin": "a_origin",
                    "ahead_block": "a_origin",
                    "ahead_rows": "rows",
                }.items():
                    self.ops.move(self.ops.variable(name), value)
            for _ in range(self.distance):
                self.next_block()

    def next_block(self) -> None:
        if not self.distance:
            return
        ops, plan = self.ops, self.plan
        with self.code.section("Look ahead", "On to the next block.", ("PrefetchNextA",)):
            ops.compute("ahead_block", "ahead_block", "+", plan.block_m * plan.a.free)
            ops.compute("ahead_rows", "ahead_rows", "-", plan.block_m)
            with ops.when("ahead_rows", "<=", 0, "AheadKnown"):
                ops.compute("ahead_origin", "ahead_origin", "+", plan.depth * plan.a.k, "it is in the next iteration")
                ops.move("ahead_block", "ahead_origin")
                ops.move("ahead_rows", "rows")
            ops.move(ops.variable("ahead_part"), 0)

    def next_columns(self) -> None:
        if not self.distance:
            return
        ops, (parts, size), a = self.ops, self.plan.prefetch_parts, self.plan.a
        step = size * (a.free if a.along_k else a.k)
        with self.code.section("Look ahead", f"These columns prefetch one part in {parts}.", ("PrefetchNextA",)):
            ops.compute(ops.variable("ahead_tile"), "ahead_block", "+", "ahead_part")
            ops.compute("ahead_part", "ahead_part", "+", step)
            with ops.when("ahead_part", "==", parts * step, "PartKnown"):
                ops.move("ahead_part", 0)

    def next_rows(self) -> None:
        if self.distance:
            self.ops.compute("ahead_tile", "ahead_tile", "+", self.plan.a.panel)
