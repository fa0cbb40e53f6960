"""Packing: copying a block of an operand into panels that a register tile reads from front to back."""

from dataclasses import dataclass

from gemmlab.kernels.cpu.plan import LINE, Strides
from gemmlab.kernels.cpu.scalars import Address
from gemmlab.kernels.cpu.vectors import Vectors

COPY_DEPTH = 4  # a plain copy reads this many columns side by side
COPY_AHEAD = 8  # and prefetches this many on, since a block's columns end before the hardware sees a stream in them
PREFETCH_BYTES = 256


@dataclass
class Packer:
    vectors: Vectors
    source: Strides
    panels: Strides
    width: int  # rows of A, or columns of B, in a panel
    extents: set[int]  # how many of them a block can have
    depths: set[int]

    def __post_init__(self) -> None:
        self.ops = self.vectors.ops
        self.read, self.write = self.ops.register("pack_from"), self.ops.register("pack_to")

    def pack(self, origin: str, buffer: str, extent: str, depth: str) -> None:
        """Two loops cut the block into patches. The inner one follows the source's contiguous axis."""
        ops, source, panels = self.ops, self.source, self.panels
        step = self.vectors.lanes if source.along_k or panels.along_k else COPY_DEPTH
        across = _Axis("PackPanels", extent, self.extents, self.width, source.panel, panels.panel)
        along = _Axis("PackDepth", depth, self.depths, step, step * source.k, step * panels.k)
        outer, inner = (across, along) if source.along_k else (along, across)
        read, write = ops.register("strip_from"), ops.register("strip_to")
        outer_left, inner_left = ops.register("strips_left"), ops.register("patches_left")

        def strip(outer_size: int) -> None:
            def patch(inner_size: int) -> None:
                self._patch(*((outer_size, inner_size) if source.along_k else (inner_size, outer_size)))
                ops.compute(self.read, self.read, "+", inner.read_step)
                ops.compute(self.write, self.write, "+", inner.write_step)

            ops.move(self.read, read)
            ops.move(self.write, write)
            ops.move(inner_left, inner.extent)
            ops.strips(inner.name, inner_left, inner.extents, inner.step, patch)
            ops.compute(read, read, "+", outer.read_step)
            ops.compute(write, write, "+", outer.write_step)

        ops.move(read, origin)
        ops.move(write, buffer)
        ops.move(outer_left, outer.extent)
        with ops.hot_loop():
            ops.strips(outer.name, outer_left, outer.extents, outer.step, strip)

    def _patch(self, width: int, depth: int) -> None:
        """Move `width`×`depth` elements, a square of vectors at a time."""
        v, transposes = self.vectors, self.source.along_k != self.panels.along_k
        squares = [(first, min(v.lanes, width - first)) for first in range(0, width, v.lanes)]
        # Where stores run over, they must go in address order, so that each overwrites the last one's excess.
        if not transposes and not self.source.along_k:
            v.set_mask(squares[-1][1])
            for k in range(depth):
                v.copy(Address(self.write, k * self.panels.k), Address(self.read, k * self.source.k), width)
                for line in range(0, width * v.element, LINE):
                    if (ahead := line + (k + COPY_AHEAD) * self.source.k) < 2**31:  # a hint out of reach is left out
                        self.ops.prefetch(Address(self.read, ahead))
            return
        for first, count in squares:
            reads, lanes = _vectors(self.source, first, count, depth)
            v.set_mask(lanes)
            for register, offset in enumerate(reads):
                v.load(register, Address(self.read, offset), lanes)
                if lanes * v.element * 2 >= LINE:
                    self.ops.prefetch(Address(self.read, offset + PREFETCH_BYTES))
            rows = list(range(v.lanes))
            if transposes:
                for register in rows[len(reads) :]:
                    v.zero(register)
                rows = v.transpose()
            for register, offset in zip(rows, _vectors(self.panels, first, count, depth)[0], strict=False):
                if self.panels.along_k or self.width % v.lanes == 0:
                    v.store_over(Address(self.write, offset), register)
                else:  # the excess would land on what an earlier square stored
                    v.store_run(Address(self.write, offset), [(register, count)], spare=2 * v.lanes)


@dataclass
class _Axis:
    name: str
    extent: str
    extents: set[int]
    step: int
    read_step: int
    write_step: int


def _vectors(view: Strides, first: int, count: int, depth: int) -> tuple[list[int], int]:
    """The offset of each vector of a `count`×`depth` square, and how many lanes each has."""
    if view.along_k:
        return [(first + index) * view.free for index in range(count)], depth
    return [first * view.free + k * view.k for k in range(depth)], count
