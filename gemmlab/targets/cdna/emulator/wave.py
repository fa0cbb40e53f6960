"""The state of a wave and of its workgroup."""

import random
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gemmlab.targets.cdna.emulator.coherence import Coherence, Observer
from gemmlab.targets.cdna.emulator.memory import GARBAGE, Lds, Memory
from gemmlab.targets.cdna.emulator.syntax import EXEC, SCC

LANES = 64
ALL_LANES = (1 << LANES) - 1
WORD = 0xFFFFFFFF


@dataclass
class Grid:
    """What all the workgroups share."""

    memory: Memory
    coherence: Coherence
    chance: random.Random
    units: int
    megahertz: int
    code_length: int
    lds_accesses: int = 0
    conflicts: Counter[int] = field(default_factory=Counter)


@dataclass
class Workgroup:
    number: int
    lds: Lds
    waves: list["Wave"] = field(default_factory=list)  # those that have not ended


class Shadow(NamedTuple):
    """The wait states after an instruction in which its registers may not be used in some role. See hazards.py."""

    ends: int  # in the wave's count of wait states
    role: str
    registers: int
    states: int
    line: int  # of the instruction that cast it
    opcode: str


class Wave(Observer):
    def __init__(self, launch: Grid, group: Workgroup, index: int, number: int, registers: dict[str, int]) -> None:
        super().__init__(number, group.number)
        self.launch, self.group, self.index = launch, group, index
        self.neighbours = range(number - index, number - index + len(group.lds.lines))  # the workgroup, by number
        self.vgprs = registers["v"]
        self.v = np.empty((512, LANES), np.uint32)
        self.v[: registers["v"]] = self.v[256 : 256 + registers["a"]] = GARBAGE
        self.views = {"u": self.v, "i": self.v.view(np.int32), "f": self.v.view(np.float32)}
        self.s = [GARBAGE] * (SCC + 1)
        self.lanes: np.ndarray | None = None  # EXEC, or None while every lane is on
        self.unwritten = -1  # a set of registers
        self.pc = self.issued = 0  # `issued` counts wait states
        self.state = "ready"  # or "barrier", "spinning", "ended"
        self.shadows: list[Shadow] = []
        self.clause = ("", 0, 0, 0)  # the run of loads: its unit, when it ended, what it read and wrote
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


def unpack(mask: int) -> np.ndarray:
    return np.unpackbits(np.frombuffer(mask.to_bytes(8, "little"), np.uint8), bitorder="little").view(bool)


def pack(lanes: np.ndarray) -> int:
    return int.from_bytes(np.packbits(np.broadcast_to(lanes, LANES), bitorder="little").tobytes(), "little")
