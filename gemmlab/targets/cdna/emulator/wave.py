"""The state of a wave and of its workgroup."""

import random
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gemmlab.targets.cdna.emulator.syntax import EXEC, SCC

if TYPE_CHECKING:
    from gemmlab.targets.cdna.emulator.coherence import Coherence
    from gemmlab.targets.cdna.emulator.hazards import Shadow
    from gemmlab.targets.cdna.emulator.lds import Lds
    from gemmlab.targets.cdna.emulator.memory import Memory

LANES = 64
ALL_LANES = (1 << LANES) - 1
WORD = 0xFFFFFFFF
GARBAGE = 0x7FC07FC0  # a NaN as f32, f16 and bf16, and far out of range as an offset
Clock = dict[tuple[int, bool], int]  # see coherence.py


@dataclass
class Launch:
    """What all the workgroups share."""

    memory: "Memory"
    coherence: "Coherence"
    chance: random.Random
    units: int
    megahertz: int
    code_length: int
    lds_accesses: int = 0
    conflicts: Counter[int] = field(default_factory=Counter)


@dataclass
class Workgroup:
    number: int
    lds: "Lds"
    waves: list["Wave"] = field(default_factory=list)  # those that have not ended


class Outstanding(NamedTuple):
    """A memory operation that s_waitcnt has not yet covered."""

    registers: int  # that it will write
    line: int
    ready: int  # the time
    then: Callable[[], None] | None = None


class Wave:
    def __init__(self, launch: Launch, group: Workgroup, index: int, number: int, registers: dict[str, int]) -> None:
        self.launch, self.group, self.index, self.number = launch, group, index, number
        self.neighbours = range(number - index, number - index + len(group.lds.lines))  # the workgroup, by number
        self.vgprs = registers["v"]
        self.v = np.empty((512, LANES), np.uint32)
        self.v[: registers["v"]] = self.v[256 : 256 + registers["a"]] = GARBAGE
        self.views = {"u": self.v, "i": self.v.view(np.int32), "f": self.v.view(np.float32)}
        self.s = [GARBAGE] * (SCC + 1)
        self.lanes: np.ndarray | None = None  # EXEC, or None while every lane is on
        self.unwritten = -1  # a set of registers
        self.pc = self.time = self.issued = 0  # `issued` counts wait states
        self.state = "ready"  # or "barrier", "spinning", "ended"
        self.shadows: list[Shadow] = []
        self.clause = ("", 0, 0, 0)  # the run of loads: its unit, when it ended, what it read and wrote
        self.loading = 0  # the registers of everything outstanding
        self.queues: dict[str, deque[Outstanding]] = {"vmem": deque(), "lds": deque(), "smem": deque()}
        self.retired = dict.fromkeys(self.queues, 0)
        self.known: Clock = {}
        self.acquired: Clock = {}
        self.polls: dict[int, Any] = {}  # this wave's state when it last polled at each place

    def set_scalar(self, first: int, length: int, value: int) -> None:
        self.s[first] = value & WORD
        if length == 2:
            self.s[first + 1] = value >> 32 & WORD
        if first in (EXEC, EXEC + 1):
            self.lanes = None if self.exec == ALL_LANES else unpack(self.exec)

    @property
    def exec(self) -> int:
        return self.s[EXEC] | self.s[EXEC + 1] << 32

    def set_rows(self, rows: slice | int, values: np.ndarray) -> None:
        if self.lanes is None:
            self.v[rows] = values
        else:
            np.copyto(self.v[rows], values, where=self.lanes)

    def upcoming(self, queue: str) -> int:
        """The number, counted from 1, that this wave's next operation of a kind will have."""
        return self.retired[queue] + len(self.queues[queue]) + 1

    def issue(self, queue: str, registers: int, line: int, delay: int, then: Callable[[], None] | None = None) -> None:
        self.queues[queue].append(Outstanding(registers, line, self.time + delay, then))
        self.loading |= registers

    def wait(self, queue: str, left: int) -> None:
        operations = self.queues[queue]
        while len(operations) > left:
            done = operations.popleft()
            self.loading &= ~done.registers
            self.time = max(self.time, done.ready)
            self.retired[queue] += 1
            if done.then:
                done.then()


def unpack(mask: int) -> np.ndarray:
    return np.unpackbits(np.frombuffer(mask.to_bytes(8, "little"), np.uint8), bitorder="little").view(bool)


def pack(lanes: np.ndarray) -> int:
    return int.from_bytes(np.packbits(np.broadcast_to(lanes, LANES), bitorder="little").tobytes(), "little")
