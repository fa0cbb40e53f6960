"""The local data share: its instructions, races between a workgroup's waves, and bank conflicts."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from gemmlab.targets.cdna.emulator.decoder import Action, Decode, Decoder
from gemmlab.targets.cdna.emulator.faults import Fault
from gemmlab.targets.cdna.emulator.memory import cells_of, from_cells, to_cells
from gemmlab.targets.cdna.emulator.wave import GARBAGE, LANES, Wave

LATENCY = 64
BANKS = {"gfx90a": 32, "gfx942": 32, "gfx950": 64}
READ, WRITE = 0, 1


class Lds:
    """An access is safe from another wave's once that wave has waited for it and both have passed a barrier."""

    def __init__(self, size: int, waves: int) -> None:
        self.size, self.cells = size, np.full(size // 2, GARBAGE & 0xFFFF, np.uint16)
        self.latest = np.zeros((2, waves, size // 2), np.int32)  # the number of each wave's last read and write
        self.settled = np.zeros((waves, 1), np.int32)  # how many accesses each wave had waited for at the barrier
        self.lines: list[list[int]] = [[0] for _ in range(waves)]

    def access(self, wave: Wave, addresses: np.ndarray, size: int, kind: int, line: int) -> np.ndarray:
        if addresses.size and (last := int(addresses.max()) + size) > self.size:
            raise Fault(
                "range", f"This reaches LDS byte {last - 1:,}, and .amdhsa_group_segment_fixed_size is {self.size:,}."
            )
        cells, lines = cells_of(addresses, size), self.lines[wave.index]
        number = wave.upcoming("lds")
        if len(self.lines) > 1:
            for other in (WRITE, READ)[: 1 + kind]:
                unsettled = self.latest[other].take(cells.ravel(), axis=1) > self.settled
                unsettled[wave.index] = False
                if unsettled.any():
                    raise self._race(other, cells.ravel(), unsettled)
            self.latest[kind, wave.index][cells] = number
            lines += [line] * (number + 1 - len(lines))
        return cells

    def _race(self, kind: int, cells: np.ndarray, unsettled: np.ndarray) -> Fault:
        index, at = np.argwhere(unsettled)[0]
        line = self.lines[index][self.latest[kind, index, cells[at]]]
        return Fault(
            "race",
            f"Wave {index} may still be {('reading', 'writing')[kind]} LDS byte {2 * cells[at]:,} at line {line}. "
            "Between the two it needs `s_waitcnt lgkmcnt(0)` and then `s_barrier`.",
        )


@lru_cache(maxsize=4096)
def extra_cycles(addresses: bytes, size: int, banks: int) -> int:
    """Lanes are served in order, as many to a cycle as fill the banks. A bank gives one word a cycle, to any lanes."""
    words = np.frombuffer(addresses, np.int64) // 4
    span = max(size // 4, 1)
    phases = words.reshape(-1, min(banks // span, LANES))
    wanted = (np.unique(phase[phase >= 0, None] + np.arange(span)) for phase in phases)
    return sum(int(np.bincount(words % banks).max()) - 1 for words in wanted if words.size)


def _part(d: Decoder, rows: slice, size: int, offset: int) -> Callable[[Wave, np.ndarray], None]:
    kind, high = WRITE if "write" in d.opcode else READ, d.opcode.endswith("_hi")
    line, banks = d.step.line, BANKS[d.arch]

    def run(wave: Wave, bases: np.ndarray) -> None:
        lanes, lds = slice(None) if wave.lanes is None else wave.lanes, wave.group.lds
        cells = lds.access(wave, bases[lanes] + offset, size, kind, line)
        if kind == WRITE:
            lds.cells[cells] = to_cells(wave.v[rows, lanes], size, high=high)
        else:
            wave.v[rows, lanes] = from_cells(lds.cells.take(cells))
        pattern = bases + offset % 4 if wave.lanes is None else np.where(wave.lanes, bases + offset % 4, -1)
        wave.launch.lds_accesses += 1
        if extra := extra_cycles(pattern.tobytes(), size, banks):
            wave.launch.conflicts[line] += extra
            wave.time += extra

    return run


def _access(d: Decoder) -> Action:
    size, writes, step = SIZES[d.opcode], "write" in d.opcode, d.step
    length, paired = max(size // 4, 1), "2" in d.opcode.split("_")[1]
    names = ("offset0", "offset1") if paired else ("offset",)
    scale = size * (64 if "st64" in d.opcode else 1) if paired else 1
    offsets = [scale * d.immediate(d.modifiers.get(name, 0), 0, 255 if paired else 65535, name) for name in names]
    if writes:
        address, *data = d.expect(1 + len(names), *names)
        rows = [d.rows(operand, length) for operand in data]
    else:
        to, address = d.expect(2, *names)
        first = d.rows(to, length * len(names), write=True).start
        rows = [slice(first + i * length, first + (i + 1) * length) for i in range(len(names))]
    row, step.unit = d.rows(address, 1, files="v").start, "lds"
    parts = [_part(d, part, size, offset) for part, offset in zip(rows, offsets, strict=True)]

    def run(wave: Wave) -> None:
        addresses = wave.v[row].astype(np.int64)
        for part in parts:
            part(wave, addresses)
        wave.issue("lds", step.writes, step.line, LATENCY)

    return run


SIZES = {f"ds_{verb}_b{8 * size}": size for verb in ("read", "write") for size in (4, 8, 16)}
SIZES |= {f"ds_{verb}2{st}_b{8 * size}": size for verb in ("read", "write") for st in ("", "st64") for size in (4, 8)}
SIZES |= dict.fromkeys(("ds_read_u16", "ds_write_b16", "ds_write_b16_d16_hi"), 2)
INSTRUCTIONS: dict[str, Decode] = dict.fromkeys(SIZES, _access)
