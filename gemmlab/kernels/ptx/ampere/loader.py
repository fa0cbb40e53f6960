"""Copying one operand's part of a stage with cp.async, 16 bytes to a thread, with zeros past any edge."""

from gemmlab.kernels.ptx.ampere.plan import AmperePlan
from gemmlab.kernels.ptx.ops import Ptx, at
from gemmlab.kernels.ptx.plan import CHUNK, ELEMENT, Operand
from gemmlab.kernels.tile import WorkItem


class Loader:
    """Neighbouring threads take neighbouring chunks of a line, and all of them together a band of lines."""

    def __init__(self, ops: Ptx, plan: AmperePlan, operand: Operand, offset: int) -> None:
        self.ops, self.code, self.plan, self.operand, name = ops, ops.code, plan, operand, operand.name
        self.lines, length = plan.lines(operand)
        self.band, self.partial = divmod(plan.threads, length // CHUNK)
        self.line, self.start = ops.variable(f"{name}_line"), ops.variable(f"{name}_start")
        ops.divide(self.line, self.start, "%thread", length // CHUNK, f"this thread's chunk of {name.upper()}")
        ops.compute(self.start, self.start, "*", CHUNK)
        self.to = ops.let(f"{name}_to", "mad.lo.s32", self.line, plan.pitch(operand), "%shared")
        self.code("mad.lo.s32", self.to, self.start, ELEMENT, self.to)
        ops.compute(self.to, self.to, "+", offset)

    def aim(self, item: WorkItem) -> None:
        """Point at the item's first iteration, and count what is left of the matrix from there."""
        ops, operand, name = self.ops, self.operand, self.operand.name
        free, k = (f"%first_{operand.axis}", operand.size), ("%k", "%k_end")
        (first_line, last_line), (first, last) = (free, k) if operand.along_k else (k, free)
        line, start = (
            ops.let("line_index", "add.s32", first_line, self.line),
            ops.let("start", "add.s32", first, self.start),
        )
        terms = [(line, operand.leading * ELEMENT), (start, ELEMENT), (item.batch, operand.batch_stride * ELEMENT)]
        self.source = ops.pointer(f"{name}_from", ops.parameter(name), *terms[: 2 + (self.plan.problem.batch > 1)])
        self.lines_left = ops.let(f"{name}_lines_left", "sub.s32", last_line, line)
        self.left = ops.let(f"{name}_left", "sub.s32", last, start)

    def copy(self, stage: str) -> None:
        ops, code, plan, operand = self.ops, self.code, self.plan, self.operand
        size = ops.let("size", "min.s32", self.left, CHUNK)
        code("max.s32", size, size, 0)
        ops.compute(size, size, "*", ELEMENT, "the bytes of the chunk that exist")
        to, source = ops.let("to", "add.s32", self.to, stage), ops.let("from", "mov.b64", self.source, kind="b64")
        for first in range(0, self.lines, self.band):
            count = min(self.band, self.lines - first)
            busy = ops.test("busy", self.line, "<", count) if self.partial or count < self.band else ""
            exists = ops.let("bytes", "selp.b32", size, 0, ops.test("inside", self.lines_left, ">", first))
            code(
                "cp.async.cg.shared.global.L2::128B",
                at(to, first * plan.pitch(operand)),
                at(source),
                16,
                exists,
                when=busy,
            )
            code("add.s64", source, source, self.band * operand.leading * ELEMENT)
        code("add.s64", self.source, self.source, plan.depth * ELEMENT * (1 if operand.along_k else operand.leading))
        along_k = self.left if operand.along_k else self.lines_left
        ops.compute(along_k, along_k, "-", plan.depth)
