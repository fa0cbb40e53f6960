"""The instructions of the local data share (LDS), and their bank conflicts."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from gemmlab.targets.cdna.emulator.decoder import Action, Decode, Decoder
from gemmlab.targets.cdna.emulator.memory import READ, WRITE, from_cells, to_cells
from gemmlab.targets.cdna.emulator.wave import LANES, Wave

LATENCY = 64
BANKS = {"gfx90a": 32, "gfx942": 32, "gfx950": 64}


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
        cells = lds.access(wave.index, wave.upcoming("lds"), bases[lanes] + offset, size, kind, line)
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
SIZES |= dict.fromkeys(("ds_read_u8", "ds_write_b8", "ds_write_b8_d16_hi"), 1)
INSTRUCTIONS: dict[str, Decode] = dict.fromkeys(SIZES, _access)
