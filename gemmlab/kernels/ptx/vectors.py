"""PTX's arithmetic for the shared epilogue. A warp is the vector, so each of its registers is one f32 a thread."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gemmlab.kernels.epilogue import VectorOps
from gemmlab.kernels.ptx.ops import Ptx


def _operand(value: str | float) -> str:
    """A constant is written as its bits."""
    return value if isinstance(value, str) else "0f" + struct.pack(">f", value).hex().upper()


class PtxVectors(VectorOps[str]):
    def __init__(self, ops: Ptx) -> None:
        self.ops, self._in_use = ops, 0

    def _emit(self, op: str, *operands: str | float, note: str = "") -> None:
        self.ops.code(op, *map(_operand, operands), note=note)

    @contextmanager
    def temporaries(self, count: int) -> Iterator[Sequence[str]]:
        """Reusing a name orders nothing: ptxas gives each value its own register, and interleaves the elements."""
        self._in_use += count
        yield [self.ops.register(f"term{index}", "f32") for index in range(self._in_use - count, self._in_use)]
        self._in_use -= count

    def add(self, to: str, a: str, b: str | float, note: str = "") -> None:
        self._emit("add.f32", to, a, b, note=note)

    def multiply(self, to: str, a: str, b: str | float, note: str = "") -> None:
        self._emit("mul.f32", to, a, b, note=note)

    def multiply_add(self, to: str, a: str | float, b: str | float, c: str | float, note: str = "") -> None:
        self._emit("fma.rn.f32", to, a, b, c, note=note)

    def divide(self, to: str, a: str | float, b: str, note: str = "") -> None:
        """The reciprocal is within one unit in the last place, and a true division would take ten instructions."""
        self._emit("rcp.approx.ftz.f32", b, b, note=note)
        self._emit("mul.f32", to, b, a)

    def maximum(self, to: str, a: str, floor: float, note: str = "") -> None:
        self._emit("max.NaN.f32", to, a, floor, note=note)

    def absolute(self, to: str, a: str, note: str = "") -> None:
        self._emit("abs.f32", to, a, note=note)

    def exp2(self, to: str, a: str, note: str = "") -> None:
        self._emit("ex2.approx.ftz.f32", to, a, note=note)

    def select_negative(self, to: str, sign: str, if_negative: str, otherwise: str, note: str = "") -> None:
        self._emit("slct.f32.f32", to, otherwise, if_negative, sign, note=note)
