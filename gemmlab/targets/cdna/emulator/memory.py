"""Memory, in cells of one byte: the caller's arrays, mapped at far-apart addresses, and a workgroup's LDS."""

from dataclasses import dataclass

import numpy as np

from gemmlab.errors import InputError
from gemmlab.targets.cdna.emulator.syntax import Fault

SPACING = 1 << 36
# Each array begins just below a multiple of 4 GiB, so that an address sum that drops its carry goes astray.
START = (1 << 32) - 256
GARBAGE = 0x7FC07FC0  # a NaN as f32, f16 and bf16, and far out of range as an offset
READ, WRITE = 0, 1
_RUNS = {size: np.arange(size) for size in (1, 2, 4, 8, 12, 16, 32, 64)}


@dataclass(eq=False)
class MappedArray:
    name: str
    address: int
    cells: np.ndarray
    writable: bool
    initialised: bool
    alignment: int  # of an access: 1 in an array of bytes, and otherwise 2


class Memory:
    def __init__(self) -> None:
        self.buffers: list[MappedArray] = []

    def add(self, name: str, array: np.ndarray, *, writable: bool = True, initialised: bool = True) -> int:
        """Map an array in place and return its address. If not `initialised`, the kernel must write before it reads."""
        if not isinstance(array, np.ndarray) or not array.flags.forc or array.dtype.hasobject:
            raise InputError(f"{name} must be a contiguous NumPy array.")
        address, cells = (len(self.buffers) + 1) * SPACING + START, array.ravel("K").view(np.uint8)
        writable = writable and array.flags.writeable
        self.buffers.append(MappedArray(name, address, cells, writable, initialised, min(array.itemsize, 2)))
        return address

    def find(self, addresses: np.ndarray, size: int) -> tuple[MappedArray, np.ndarray]:
        """The array that holds `size` bytes at each address, and a row of its cells for each."""
        low, high = int(addresses.min()), int(addresses.max()) + size
        if not 0 < low // SPACING <= len(self.buffers):
            raise Fault("range", f"Nothing is mapped at address {low % (1 << 64):#x}.")
        buffer = self.buffers[low // SPACING - 1]
        if low < buffer.address or high > buffer.address + buffer.cells.nbytes:
            byte = (low if low < buffer.address else high - 1) - buffer.address
            raise Fault("range", f"This reaches byte {byte:,} of {buffer.name}, which has {buffer.cells.nbytes:,}.")
        return buffer, cells_of(addresses - buffer.address, size, alignment=buffer.alignment)


def cells_of(offsets: np.ndarray, size: int, *, alignment: int = 4) -> np.ndarray:
    if np.bitwise_or.reduce(offsets) % min(size, alignment):
        raise Fault("range", f"An address here is not a multiple of {min(size, alignment)}.")
    return offsets[:, None] + _RUNS[size]


def to_cells(rows: np.ndarray, size: int, *, high: bool = False) -> np.ndarray:
    """From a row per register to a row of cells per lane. A `high` access begins at a register's upper half."""
    first = 2 if high else 0
    return np.ascontiguousarray(rows.T).view(np.uint8)[:, first : first + size]


def from_cells(cells: np.ndarray) -> np.ndarray:
    return cells.view(f"u{min(cells.shape[1], 4)}").T


class Lds:
    """An access is safe from another wave's once that wave has waited for it and both have passed a barrier."""

    def __init__(self, size: int, waves: int) -> None:
        self.size, self.cells = size, np.full(size // 4 + 1, GARBAGE, np.uint32).view(np.uint8)
        self.latest = np.zeros((2, waves, size), np.int32)  # the number of each wave's last read and write
        self.settled = np.zeros((waves, 1), np.int32)  # how many accesses each wave had waited for at the barrier
        self.lines: list[list[int]] = [[0] for _ in range(waves)]

    def access(self, wave: int, number: int, addresses: np.ndarray, size: int, kind: int, line: int) -> np.ndarray:
        """The cells of a wave's access. `wave` counts within the workgroup, and `number` among its accesses."""
        if addresses.size and (last := int(addresses.max()) + size) > self.size:
            raise Fault(
                "range", f"This reaches LDS byte {last - 1:,}, and .amdhsa_group_segment_fixed_size is {self.size:,}."
            )
        cells, lines = cells_of(addresses, size), self.lines[wave]
        if len(self.lines) > 1:
            for other in (WRITE, READ)[: 1 + kind]:
                unsettled = self.latest[other].take(cells.ravel(), axis=1) > self.settled
                unsettled[wave] = False
                if unsettled.any():
                    raise self._race(other, cells.ravel(), unsettled)
            self.latest[kind, wave][cells] = number
            lines += [line] * (number + 1 - len(lines))
        return cells

    def _race(self, kind: int, cells: np.ndarray, unsettled: np.ndarray) -> Fault:
        index, at = np.argwhere(unsettled)[0]
        line = self.lines[index][self.latest[kind, index, cells[at]]]
        return Fault(
            "race",
            f"Wave {index} may still be {('reading', 'writing')[kind]} LDS byte {cells[at]:,} at line {line}. "
            "Between the two it needs `s_waitcnt lgkmcnt(0)` and then `s_barrier`.",
        )
