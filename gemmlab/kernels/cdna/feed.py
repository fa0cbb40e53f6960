"""One operand's way to the matrix instructions: global read, local write, local read."""

from collections.abc import Iterator
from math import gcd

from gemmlab.kernels.cdna.ops import LOADS, Cdna, at
from gemmlab.kernels.cdna.plan import Operand
from gemmlab.kernels.cdna.registers import Registers
from gemmlab.kernels.forks import ceil_div
from gemmlab.kernels.tile import WorkItem


class Feed:
    """The threads cover the operand's lines as a patch `across` vectors wide, which each load moves along or down."""

    def __init__(self, ops: Cdna, side: Operand, lds_base: int) -> None:
        self.ops, self.code, self.plan, self.side, name = ops, ops.code, ops.plan, side, side.name
        self.descriptor, self.left = ops.descriptors[name], ops.variable(f"size_left_{name}")
        self.across = gcd(side.length // side.width, ops.plan.threads)
        self.free, self.k = (ops.vgprs.check_out(f"GlobalRead{axis}{name}") for axis in ("Free", "K"))
        self.write_origin, self.read_origin, self.write_address, self.read_address = (
            ops.vgprs.check_out(f"Local{use}{name}") for use in ("WriteOrigin", "ReadOrigin", "WriteAddr", "ReadAddr")
        )
        self.read_forks, self.lds_forks = (f"GlobalReadVectorWidth{name}",), (f"LdsPad{name}",)
        note = f"In LDS, {name} is {side.lines} lines of {side.length} elements, {side.pitch} bytes apart."
        with self.code.section(f"Addresses of {name}", note, self.read_forks + self.lds_forks):
            self._find_places(lds_base)

    def _find_places(self, lds_base: int) -> None:
        ops, code, side = self.ops, self.code, self.side
        line, along = (self.free, self.k) if side.along_k else (self.k, self.free)
        code("v_lshrrev_b32", line, self.across.bit_length() - 1, ops.serial, note="the line that this thread loads")
        code("v_and_b32", along, self.across - 1, ops.serial)
        code("v_lshlrev_b32", along, side.width.bit_length() - 1, along, note="and its first element there")
        free_stride, k_stride = side.strides(side.pitch)
        ops.offset(self.write_origin, (self.free, free_stride), (self.k, k_stride), "where it puts that in LDS")
        ops.find_lane(ops.v[0], ops.v[1], side.name)
        group_stride = self.plan.mfma.inputs * k_stride
        ops.offset(self.read_origin, (ops.v[0], free_stride), (ops.v[1], group_stride), "where it reads its fragments")
        for origin in (self.write_origin, self.read_origin) if lds_base else ():
            code("v_add_u32", origin, lds_base, origin, note="B follows A")

    def check_out(self) -> None:
        counts = self.plan.loop_registers(self.side).items()
        self.offsets, self.staged, self.fragments, self.upper = (
            self.ops.vgprs.check_out(use + self.side.name, count) if count else Registers("v", "", 0)
            for use, count in counts
        )

    def _loads(self) -> Iterator[tuple[Registers, Registers, int, int]]:
        """Each load's offset and data, and how far it is from the thread's first along the free axis and along K."""
        side = self.side
        per_line = side.length // side.width // self.across
        for index, offset in enumerate(self.offsets):
            down, along = divmod(index, per_line)
            line, element = down * self.plan.threads // self.across, along * self.across * side.width
            data = self.staged.group(index, ceil_div(side.width * side.element, 4))
            yield (offset, data, line, element) if side.along_k else (offset, data, element, line)

    # Global reads

    def aim(self, item: WorkItem, iteration: str) -> None:
        """Point the descriptor at the tile's corner in one iteration."""
        side, tile = self.side, item.tile_m if self.side.name == "A" else item.tile_n
        free_stride, k_stride = side.strides(side.leading * side.element)
        terms = [(tile, side.extent * free_stride), (iteration, side.depth * k_stride)]
        self.ops.describe(
            self.descriptor, side.name.lower(), side.span, *terms, *self.ops.batch(item, side.name.lower())
        )

    def find_offsets(self) -> None:
        ops, side = self.ops, self.side
        free_stride, k_stride = side.strides(side.leading * side.element)
        with self.code.section(f"Global read offsets of {side.name}", forks=self.read_forks):
            ops.offset(ops.v[0], (self.free, free_stride), (self.k, k_stride))
            for offset, _, free, k in self._loads():
                self.code("v_add_u32", offset, free * free_stride + k * k_stride, ops.v[0])
                if side.size % side.extent:
                    ops.guard(offset, offset, self.free, free, self.left)

    def global_read(self) -> None:
        side, descriptor = self.side, self.descriptor
        for offset, data, _, _ in self._loads():
            self.code(LOADS[side.width * side.element], data, offset, descriptor, "0 offen", forks=self.read_forks)
        step = side.depth * side.strides(side.leading * side.element)[1]
        self.code("s_add_u32", descriptor[0], descriptor[0], step, note=f"the next iteration of {side.name}")
        self.code("s_addc_u32", descriptor[1], descriptor[1], 0)

    def guarded_read(self, k_left: str, spare: list[Registers]) -> None:
        """The same at the end of K, with zeros past it. Where a vector could straddle an edge, it is read singly."""
        ops, side = self.ops, self.side
        whole = (self.plan.problem.k if side.along_k else side.size) % side.width == 0
        halves: list[tuple[Registers, Registers]] = []
        for offset, data, free, k in self._loads():
            if whole or not side.along_k:
                ops.guard(ops.v[0], offset, self.k, k, k_left)
            if whole:
                self.code(LOADS[side.width * side.element], data, ops.v[0], self.descriptor, "0 offen")
                continue
            for index in range(side.width):
                if side.along_k:
                    ops.guard(ops.v[1], offset, self.k, k + index, k_left)
                else:
                    ops.guard(ops.v[1], ops.v[0], self.free, free + index, self.left)
                to = data[index * side.element // 4]
                if side.element == 2 and index % 2:
                    halves.append((to, to := spare[len(halves)]))
                self.code(LOADS[side.element], to, ops.v[1], self.descriptor, at("0 offen", index * side.element))
                if len(halves) == len(spare):
                    self._join(halves)
                    halves = []
        self._join(halves)

    def _join(self, halves: list[tuple[Registers, Registers]]) -> None:
        for lower, upper in halves:
            self.code("v_lshl_or_b32", lower, upper, 16, lower)

    # LDS. An access is cut into the widest pieces that the padding leaves aligned.

    def restore_addresses(self) -> None:
        """The last item may have ended on either buffer. Reads begin on the second, as every write ends in a swap."""
        self.code("v_mov_b32", self.write_address, self.write_origin)
        self.code("v_add_u32", self.read_address, (self.plan.buffers - 1) * self.plan.buffer_bytes, self.read_origin)

    def local_write(self) -> None:
        side = self.side
        (free_stride, k_stride), size = side.strides(side.pitch), side.width * side.element
        piece = gcd(size, side.pitch)
        for _, data, free, k in self._loads():
            for index in range(size // piece):
                part = at(data.group(index, ceil_div(piece, 4)), free * free_stride + k * k_stride + index * piece)
                self.code(f"ds_write_b{8 * piece}", self.write_address, part, forks=self.lds_forks)

    def fragment(self, step: int, block: int, registers: Registers | None = None) -> Registers:
        index = step % self.plan.sets * self.side.blocks + block
        return (registers or self.fragments).group(index, self.plan.fragment_registers)

    def local_read(self, step: int) -> None:
        side, shape = self.side, self.plan.mfma
        (free_stride, k_stride), size = side.strides(side.pitch), shape.inputs * side.element
        for block in range(side.blocks):
            start = block * side.waves * shape.size * free_stride + step * shape.depth * k_stride
            fragment = self.fragment(step, block)
            if self.upper.count:  # a lane's elements are on different lines
                pairs = zip(fragment, self.fragment(step, block, self.upper), strict=True)
                op, apart, parts = "ds_read_u16", k_stride, [half for pair in pairs for half in pair]
            else:
                apart = gcd(size, side.pitch)
                op, parts = f"ds_read_b{8 * apart}", [fragment.group(i, apart // 4) for i in range(size // apart)]
            for index, part in enumerate(parts):
                forks = ("PrefetchLocalRead", *self.lds_forks)
                self.code(op, part, at(self.read_address, start + index * apart), forks=forks)

    def pack(self, step: int) -> None:
        for block in range(self.side.blocks if self.upper.count else 0):
            self._join(list(zip(self.fragment(step, block), self.fragment(step, block, self.upper), strict=True)))
