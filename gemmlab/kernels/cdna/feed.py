"""One operand's way to the matrix instructions: global read, local write, local read."""

from collections.abc import Iterator
from math import gcd

from gemmlab.kernels.cdna.ops import LOADS, Cdna, at
from gemmlab.kernels.cdna.plan import Operand
from gemmlab.kernels.cdna.registers import Registers
from gemmlab.kernels.forks import ceil_div
from gemmlab.kernels.tile import WorkItem

Join = tuple[Registers, Registers, int]  # a register, an element that was loaded into another, and its first bit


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
        group_stride = self.plan.mfma.run * k_stride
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
        terms = [(tile, side.covered * free_stride), (iteration, side.depth * k_stride)]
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
                if side.halves == 2:
                    self._skip_to_up(offset, free, free_stride)
                if side.ragged:
                    self._guard_edge(offset, offset, free)

    def _skip_to_up(self, offset: Registers, free: int, stride: int) -> None:
        """The tile's second half is not next in memory: it is the same rows of up, half of the matrix further on."""
        side, moved = self.side, self.ops.v[1]
        self.code("v_cmp_le_i32", "vcc", side.covered - free, self.free, note="does this lane load a row of up?")
        self.code("v_add_u32", moved, (side.size - side.covered) * stride, offset)
        self.code("v_cndmask_b32", offset, offset, moved, "vcc")

    def _guard_edge(self, to: Registers, offset: Registers, free: int) -> None:
        """Mask the lanes whose element, `free` past their first, is beyond the edge of M or N."""
        ops, row = self.ops, self.ops.v[2]
        if self.side.halves == 1:
            ops.guard(to, offset, self.free, free, self.left)
            return
        self.code("v_add_u32", row, free, self.free)
        self.code("v_subrev_u32", ops.v[3], self.side.covered, row)
        self.code("v_min_u32", row, row, ops.v[3], note="the row within its half")
        ops.guard(to, offset, row, 0, self.left)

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
        joins: list[Join] = []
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
                    self._guard_edge(ops.v[1], ops.v[0], free + index)
                register, bit = divmod(8 * index * side.element, 32)
                to = spare[len(joins)] if bit else data[register]
                if bit:
                    joins.append((data[register], to, bit))
                self.code(LOADS[side.element], to, ops.v[1], self.descriptor, at("0 offen", index * side.element))
                if len(joins) == len(spare):
                    self._join(joins)
                    joins = []
        self._join(joins)

    def _join(self, joins: list[Join]) -> None:
        for register, element, bit in joins:
            self.code("v_lshl_or_b32", register, element, bit, register)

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

    def fragment(self, step: int, block: int) -> Registers:
        index = step % self.plan.sets * self.side.blocks + block
        return self.fragments.group(index, self.plan.fragment_registers)

    def _elements(self, fragment: Registers) -> Iterator[Join]:
        """Where a lane's elements are on different lines, each is read singly, and all but the lowest are joined."""
        bits = range(0, 32, 8 * self.side.element)
        for register in fragment:
            holders = register, *self.upper.group(register.first, len(bits) - 1)
            yield from ((register, holder, bit) for holder, bit in zip(holders, bits, strict=True))

    def local_read(self, step: int) -> None:
        side, shape = self.side, self.plan.mfma
        (free_stride, k_stride), size = side.strides(side.pitch), shape.run * side.element
        for block in range(side.blocks):
            start = block * side.waves * shape.size * free_stride + step * shape.depth * k_stride
            fragment = self.fragment(step, block)
            if self.upper.count:
                op, parts = f"ds_read_u{8 * side.element}", [holder for _, holder, _ in self._elements(fragment)]
            else:
                piece = gcd(size, side.pitch)
                op, parts = (
                    f"ds_read_b{8 * piece}",
                    [fragment.group(i, piece // 4) for i in range(4 * fragment.count // piece)],
                )
            for index, part in enumerate(parts):
                k, forks = shape.k_of(index * shape.inputs // len(parts)), ("PrefetchLocalRead", *self.lds_forks)
                self.code(op, part, at(self.read_address, start + k * k_stride), forks=forks)

    def pack(self, step: int) -> None:
        for block in range(self.side.blocks if self.upper.count else 0):
            self._join([join for join in self._elements(self.fragment(step, block)) if join[2]])
