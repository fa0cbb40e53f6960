"""The staged way to D: stmatrix lays boxes of 64×64 out in shared memory, and the copy engine stores them."""

from collections.abc import Sequence

from gemmlab.kernels.ptx.epilogue import Epilogue, Fragment
from gemmlab.kernels.ptx.hopper.plan import SPAN, SPAN_BYTES, SWIZZLE_BYTES, WARPGROUP, HopperPlan
from gemmlab.kernels.ptx.ops import SUMMING_BARRIER, Ptx, at, braces
from gemmlab.kernels.ptx.plan import ELEMENT
from gemmlab.kernels.tile import WorkItem

ACROSS = SPAN // 8  # fragments in a box


class Staging:
    """A box has M along its 128-byte lines, whose 16-byte chunks are swizzled: chunk XOR (line mod 8).

    One stmatrix stores two fragments as four 8×8 matrices. Lane l gives the address of line l mod 8 of matrix l div 8.
    """

    def __init__(self, ops: Ptx, plan: HopperPlan, epilogue: Epilogue) -> None:
        self.ops, self.code, self.plan, self.epilogue = ops, ops.code, plan, epilogue
        ops.test("stores", ops.let("in_group", "and.b32", "%thread", WARPGROUP - 1), "==", 0)
        ops.let("own_barrier", "add.s32", "%consumer", SUMMING_BARRIER + 1)

    def store(self, item: WorkItem, fragments: Sequence[Fragment]) -> None:
        plan, width = self.plan, self.plan.layout.width
        blocks = [fragments[first : first + width] for first in range(0, len(fragments), width)]
        boxes = [block[first : first + ACROSS] for block in blocks for first in range(0, width, ACROSS)]
        self._find_addresses()
        if plan.schedule.mode:
            self.drain(0)
            self._barrier()
        else:
            self.ops.barrier()  # the boxes take the place of the stages, which another consumer may still be reading
        for index, box in enumerate(boxes):
            with self.code.section("Store a box", f"Rows {box[0].row} on, columns {box[0].column} on."):
                if index >= plan.boxes:
                    self.drain(plan.boxes - 1)
                    self._barrier()
                offset = index % plan.boxes * plan.box_bytes
                self._lay_out(box, offset)
                self.code("fence.proxy.async.shared::cta", note="let the copy engine see it")
                self._barrier()
                self._send(item, box, offset)

    def drain(self, pending: int) -> None:
        self.code("cp.async.bulk.wait_group.read", pending, when="%stores", note="earlier boxes have been read")

    def _barrier(self) -> None:
        self.code("bar.sync", "%own_barrier", WARPGROUP)

    def _find_addresses(self) -> None:
        ops, code, plan = self.ops, self.code, self.plan
        boxes = ops.let("boxes", "mad.lo.s32", "%consumer", plan.boxes * plan.box_bytes, "%shared")
        ops.compute(boxes, boxes, "+", plan.boxes_offset)
        ops.let("box_first_row", "mad.lo.s32", "%consumer", plan.layout.group_rows, f"%first_{plan.rows.axis}")
        low = ops.let("in_matrix", "and.b32", "%lane", 7)
        down = ops.let("down", "bfe.u32", "%lane", 3, 1, note="which eight rows of the fragment")
        code("mad.lo.s32", down, ops.let("member", "and.b32", "%warp", 3), 2, down, note="and of the box")
        across = ops.let("across", "shr.u32", "%lane", 4, note="which of the two fragments")
        lines, chunk = (down, across) if plan.swap else (across, down)
        line = ops.let("box_line", "mad.lo.s32", lines, 8, low)
        if plan.swap and (rest := plan.columns.extent % SPAN):
            plain = ops.let(
                "plain_address", "mad.lo.s32", line, rest * ELEMENT, boxes, note="a narrow box has no swizzle"
            )
            code("mad.lo.s32", plain, chunk, 16, plain)
        address = ops.let("box_address", "mad.lo.s32", line, SPAN_BYTES, boxes)
        code("mad.lo.s32", address, ops.let("chunk", "xor.b32", chunk, low), 16, address)

    def _lay_out(self, box: Sequence[Fragment], offset: int) -> None:
        for first in range(0, len(box), 2):
            sums = [total for fragment in box[first : first + 2] for total in fragment.sums]
            pairs = [self.epilogue.narrow(f"matrix{i // 2}", sums[i : i + 2]) for i in range(0, len(sums), 2)]
            if not self.plan.swap:
                address = at("%box_address", offset + first * SWIZZLE_BYTES)
            elif len(box) < ACROSS:
                address = at("%plain_address", offset + first * 16)
            else:
                address = at(self.ops.let("swizzled", "xor.b32", "%box_address", first * 16), offset)
            op = f"stmatrix.sync.aligned.m8n8.x{len(pairs)}{'' if self.plan.swap else '.trans'}.shared.b16"
            self.code(op, address, braces(pairs))

    def _send(self, item: WorkItem, box: Sequence[Fragment], offset: int) -> None:
        ops, plan = self.ops, self.plan
        with ops.only("%stores", "BoxSent"):
            row = ops.let("box_row", "add.s32", "%box_first_row", box[0].row)
            column = ops.let("box_column", "add.s32", f"%first_{plan.columns.axis}", box[0].column)
            place = braces((column, row, item.batch) if plan.swap else (row, column, item.batch))
            tensor = "%map_d" if len(box) == ACROSS else "%map_d_rest"
            op = "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group"
            self.code(op, f"[{tensor}, {place}]", at("%boxes", offset), note="clipped at the edges of D")
            self.code("cp.async.bulk.commit_group")
