"""Global memory: the caller's arrays, mapped at far-apart addresses. It is handled in cells of two bytes."""

from dataclasses import dataclass

import numpy as np

from gemmlab.errors import InputError
from gemmlab.targets.cdna.emulator.faults import Fault

SPACING = 1 << 36
# Each array begins just below a multiple of 4 GiB, so that an address sum that drops its carry goes astray.
START = (1 << 32) - 256
_RUNS = {size: np.arange(size // 2) for size in (2, 4, 8, 12, 16, 32, 64)}


@dataclass(eq=False)
class Buffer:
    name: str
    address: int
    cells: np.ndarray
    writable: bool
    initialised: bool


class Memory:
    def __init__(self) -> None:
        self.buffers: list[Buffer] = []

    def add(self, name: str, array: np.ndarray, *, writable: bool = True, initialised: bool = True) -> int:
        """Map an array in place and return its address. If not `initialised`, the kernel must write before it reads."""
        if not isinstance(array, np.ndarray) or not array.flags.forc or array.nbytes % 2 or array.dtype.hasobject:
            raise InputError(f"{name} must be a contiguous NumPy array of an even number of bytes.")
        address, cells = (len(self.buffers) + 1) * SPACING + START, array.ravel("K").view(np.uint16)
        self.buffers.append(Buffer(name, address, cells, writable and array.flags.writeable, initialised))
        return address

    def find(self, addresses: np.ndarray, size: int) -> tuple[Buffer, np.ndarray]:
        """The array that holds `size` bytes at each address, and a row of its cells for each."""
        low, high = int(addresses.min()), int(addresses.max()) + size
        if not 0 < low // SPACING <= len(self.buffers):
            raise Fault("range", f"Nothing is mapped at address {low % (1 << 64):#x}.")
        buffer = self.buffers[low // SPACING - 1]
        if low < buffer.address or high > buffer.address + buffer.cells.nbytes:
            byte = (low if low < buffer.address else high - 1) - buffer.address
            raise Fault("range", f"This reaches byte {byte:,} of {buffer.name}, which has {buffer.cells.nbytes:,}.")
        return buffer, cells_of(addresses - buffer.address, size, alignment=2)


def cells_of(offsets: np.ndarray, size: int, *, alignment: int = 4) -> np.ndarray:
    if np.bitwise_or.reduce(offsets) % min(size, alignment):
        raise Fault("range", f"An address here is not a multiple of {min(size, alignment)}.")
    return (offsets >> 1)[:, None] + _RUNS[size]


def to_cells(rows: np.ndarray, size: int, *, high: bool = False) -> np.ndarray:
    """From a row per register to a row of cells per lane."""
    cells = np.ascontiguousarray(rows.T).view(np.uint16)
    return cells if size > 2 else cells[:, int(high), None]


def from_cells(cells: np.ndarray) -> np.ndarray:
    return (cells if cells.shape[1] == 1 else cells.view(np.uint32)).T
