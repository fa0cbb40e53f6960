"""Loads, stores, atomics and cache control on global memory."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gemmlab.targets.cdna.emulator.coherence import merge
from gemmlab.targets.cdna.emulator.decoder import Action, Decode, Decoder
from gemmlab.targets.cdna.emulator.memory import MappedArray, from_cells, to_cells
from gemmlab.targets.cdna.emulator.scalar import SMEM_CYCLES
from gemmlab.targets.cdna.emulator.syntax import Fault, Operand, Register
from gemmlab.targets.cdna.emulator.wave import LANES, WORD, Wave

LATENCY = (400, 800)  # cycles, drawn for each operation
RAW_BUFFER = 0x00020000
WIDTHS = {"dword": 4, "dwordx2": 8, "dwordx3": 12, "dwordx4": 16}
LOADS, STORES = WIDTHS | {"ubyte": 1, "ushort": 2}, WIDTHS | {"byte": 1, "short": 2, "short_d16_hi": 2}
ATOMICS: dict[str, Callable[[int, int], int]] = {
    "add": lambda old, data: old + data,
    "sub": lambda old, data: old - data,
    "swap": lambda old, data: data,
    "inc": lambda old, data: 0 if old >= data else old + 1,
}
EVERY_LANE = np.arange(LANES)
Addressing = Callable[[Wave], tuple[np.ndarray, np.ndarray]]  # the lanes that reach memory, and their addresses


def _active(wave: Wave) -> np.ndarray:
    return EVERY_LANE if wave.lanes is None else EVERY_LANE[wave.lanes]


def _global(d: Decoder, vector: Operand, base: Operand) -> Addressing:
    offset = d.immediate(d.modifiers.get("offset", 0), -4096, 4095, "offset")
    start, each = d.scalar(0 if base == "off" else base, 2), d.vector(vector, "q" if base == "off" else "u")
    d.rows(vector, 1 + (base == "off"), files="v")

    def locate(wave: Wave) -> tuple[np.ndarray, np.ndarray]:
        lanes = _active(wave)
        return lanes, (each(wave)[lanes] + np.uint64((start(wave) + offset) % (1 << 64))).view(np.int64)

    return locate


def _buffer(d: Decoder, vector: Operand, descriptor: Operand, soffset: Operand, size: int) -> Addressing:
    offset = d.immediate(d.modifiers.get("offset", 0), 0, 4095, "offset")
    if (vector == "off") == ("offen" in d.modifiers):
        raise Fault("syntax", "A buffer access takes either an offset register and `offen`, or `off`.")
    row = None if vector == "off" else d.rows(vector, 1, files="v").start
    first, extra = d.register(descriptor, "s", 4).first, d.scalar(soffset)

    def locate(wave: Wave) -> tuple[np.ndarray, np.ndarray]:
        low, high, length, format_ = wave.s[first : first + 4]
        if high >> 16 or format_ != RAW_BUFFER:
            raise Fault("range", f"s[{first}:{first + 3}] is no raw buffer: stride 0, and {RAW_BUFFER:#x} at the end.")
        lanes = _active(wave)
        offsets = (0 * lanes if row is None else wave.v[row, lanes].astype(np.int64)) + offset
        if offsets.size and offsets.max() + extra(wave) + size > length:
            inside = offsets < length
            if (inside & (offsets + extra(wave) + size > length)).any() or ((offsets & WORD) < offset).any():
                raise Fault(
                    "range",
                    "A lane straddles the buffer's end, passes it only through soffset, or wraps round 2³². Sources "
                    "disagree on what happens then: keep each lane wholly inside or outside by its own offset.",
                )
            lanes, offsets = lanes[inside], offsets[inside]
        return lanes, offsets + ((low | high << 32) + extra(wave))

    return locate


def _operands(d: Decoder, size: int, *, takes: bool, gives: bool) -> tuple[Addressing, slice, slice]:
    """Where an access goes, the registers that it takes, and those that it gives."""
    d.step.unit, length, nothing = "vmem", max(size // 4, 1), slice(0, 0)
    cache = ("glc", "slc") if d.arch == "gfx90a" else ("sc0", "sc1", "nt")
    if d.opcode.startswith("buffer"):
        data, vector, descriptor, soffset = d.expect(4, "offset", "offen", *cache)
        to, locate, exempt = data, _buffer(d, vector, descriptor, soffset, size), isinstance(soffset, Register)
    else:
        operands = d.expect(2 + takes + gives, "offset", *cache)
        to, data, locate, exempt = operands[0], operands[-2], _global(d, operands[gives], operands[-1]), False
    taken = d.rows(data, length, role="wide data" if size > 8 and not exempt else "") if takes else nothing
    return locate, taken, d.rows(to, length, write=True) if gives else nothing


def _issue(wave: Wave, registers: int, line: int, then: Callable[[], None] | None = None) -> None:
    wave.issue("vmem", registers, line, wave.launch.chance.randrange(*LATENCY), then)


def _one_word(cells: np.ndarray) -> bool:
    return cells.shape[1] == 4 and cells[0, 0] == cells[-1, 0] and bool((cells == cells[0]).all())


def _receive(wave: Wave, buffer: MappedArray, cell: int) -> Callable[[], None]:
    """What a wave learns from a flag, once it has waited for the value."""
    clock, time = wave.launch.coherence.message(buffer, cell)
    wave.time = max(wave.time, time)
    return partial(merge, wave.known, clock)


def _poll(wave: Wave) -> None:
    """A wave that is back at a poll with nothing changed, in itself or in any flag, sleeps until a flag does change."""
    state = (wave.launch.coherence.changes, tuple(wave.s), wave.v[: wave.vgprs].tobytes())
    if wave.polls.get(wave.pc) == state:
        wave.state = "spinning"
    wave.polls[wave.pc] = state


def _load(d: Decoder) -> Action:
    size, step = LOADS[d.opcode.split("_", 2)[2]], d.step
    locate, _, rows = _operands(d, size, takes=False, gives=True)
    coherent = "sc1" in d.modifiers or "glc" in d.modifiers

    def run(wave: Wave) -> None:
        (lanes, addresses), then = locate(wave), None
        if lanes.size:
            buffer, cells = wave.launch.memory.find(addresses, size)
            flag = buffer.writable and _one_word(cells)
            wave.launch.coherence.load(wave, buffer, cells, coherent=coherent, flag=flag)
            if flag:
                _poll(wave)
                then = _receive(wave, buffer, int(cells[0, 0])) if coherent else None
        if lanes.size < LANES:
            wave.set_rows(rows, np.zeros(1, np.uint32))
        if lanes.size:
            wave.v[rows, lanes] = from_cells(buffer.cells.take(cells))
        _issue(wave, step.writes, step.line, then)

    return run


def _store(d: Decoder) -> Action:
    size, line, high = STORES[d.opcode.split("_", 2)[2]], d.step.line, d.opcode.endswith("_hi")
    locate, rows, _ = _operands(d, size, takes=True, gives=False)
    cached = d.arch != "gfx90a" and "sc1" not in d.modifiers

    def run(wave: Wave) -> None:
        (lanes, addresses), coherence = locate(wave), wave.launch.coherence
        if lanes.size:
            buffer, cells = wave.launch.memory.find(addresses, size)
            word = _one_word(cells)
            coherence.store(wave, buffer, cells, line, cached=cached, flag=word and not cached)
            buffer.cells[cells] = to_cells(wave.v[rows, lanes], size, high=high)
            coherence.changes += word
            if word and not cached:
                coherence.publish(wave, buffer, int(cells[0, 0]), keep=False)
        _issue(wave, 0, line)

    return run


def _atomic(d: Decoder) -> Action:
    apply, step = ATOMICS[d.opcode.split("_")[2]], d.step
    returns = "sc0" in d.modifiers or "glc" in d.modifiers
    locate, data, to = _operands(d, 4, takes=True, gives=returns)

    def run(wave: Wave) -> None:
        coherence, lessons = wave.launch.coherence, []
        for lane, address in zip(*locate(wave), strict=True):
            buffer, cells = wave.launch.memory.find(np.array([address]), 4)
            coherence.load(wave, buffer, cells, coherent=True, flag=True)
            coherence.store(wave, buffer, cells, step.line, cached=False, flag=True)
            old, cell = int(from_cells(buffer.cells[cells])[0, 0]), int(cells[0, 0])
            new = apply(old, int(wave.v[data.start, lane])) & WORD
            buffer.cells[cells], wave.v[to, lane] = list(new.to_bytes(4, "little")), old
            if returns:
                lessons.append(_receive(wave, buffer, cell))
            coherence.publish(wave, buffer, cell, keep=True)
            coherence.changes += new != old
            if new == old:
                _poll(wave)

        def learn() -> None:
            for lesson in lessons:
                lesson()

        _issue(wave, step.writes, step.line, learn)

    return run


def _cache_control(d: Decoder) -> Action:
    """Below agent scope (`sc1`) these do nothing for other workgroups."""
    if d.opcode != "buffer_wbl2":
        d.only_on(*(("gfx942", "gfx950") if d.opcode == "buffer_inv" else ("gfx90a",)))
    d.expect(0, *(() if d.arch == "gfx90a" else ("sc0", "sc1")))
    line, agent = d.step.line, d.arch == "gfx90a" or "sc1" in d.modifiers

    def write_back(wave: Wave) -> None:
        written = {(number, True): wave.known.get((number, False), 0) for number in wave.neighbours}
        written[wave.number, True] = wave.upcoming("vmem")  # a wave's own operations stay in order
        _issue(wave, 0, line, partial(merge, wave.known, written if agent else {}))

    def invalidate(wave: Wave) -> None:
        wave.acquired = dict(wave.known) if agent else wave.acquired

    return write_back if d.opcode == "buffer_wbl2" else invalidate


def _scalar_load(d: Decoder) -> Action:
    length, step = int(d.opcode.partition("x")[2] or 1), d.step
    to, base, offset = d.expect(3, "offset")
    first, start, extra = d.register(to, "s", length, write=True).first, d.scalar(base, 2), d.scalar(offset)
    step.unit, more = "smem", d.immediate(d.modifiers.get("offset", 0), 0, (1 << 20) - 1, "offset")

    def run(wave: Wave) -> None:
        address = (start(wave) + extra(wave) + more) % (1 << 63) & ~3
        buffer, cells = wave.launch.memory.find(np.array([address]), 4 * length)
        wave.launch.coherence.scalar_load(buffer, cells)
        wave.s[first : first + length] = buffer.cells[cells[0]].view(np.uint32).tolist()
        wave.issue("smem", step.writes, step.line, SMEM_CYCLES)

    return run


INSTRUCTIONS: dict[str, Decode] = {
    **{
        f"{space}_{verb}_{name}": decode
        for space in ("buffer", "global")
        for verb, names, decode in (("load", LOADS, _load), ("store", STORES, _store), ("atomic", ATOMICS, _atomic))
        for name in names
    },
    **dict.fromkeys(("buffer_wbl2", "buffer_inv", "buffer_wbinvl1", "buffer_wbinvl1_vol"), _cache_control),
    **{f"s_load_dword{width}": _scalar_load for width in ("", "x2", "x4", "x8", "x16")},
}
