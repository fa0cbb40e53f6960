"""The decoder, which turns a statement into a step: a function of a wave, with the registers that it uses."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gemmlab.targets.cdna.emulator.syntax import FILES, SPECIAL, Fault, Label, Operand, Register, Statement
from gemmlab.targets.cdna.emulator.wave import WORD, Wave, unpack
from gemmlab.text import counted

Action = Callable[[Wave], Any]
TYPES: dict[str, Any] = {"u": np.uint32, "i": np.int32, "f": np.float32}


@dataclass(slots=True)
class Step:
    line: int
    text: str
    opcode: str
    unit: str = ""  # salu, valu, mfma, lds, vmem or smem
    run: Action = lambda wave: None
    reads: int = 0
    writes: int = 0
    loads: bool = False  # from global memory
    cycles: int = 4
    states: int = 1  # how many wait states it counts for
    roles: dict[str, int] = field(default_factory=dict)  # registers by the part that they play in hazards
    shadows: list[tuple[str, int, int]] = field(default_factory=list)  # role, registers, wait states


def special(name: str) -> Register:
    return Register("s", *SPECIAL[name])


class Decoder:
    """Hands out a statement's operands, checks their kinds, and notes on the step which registers they are."""

    def __init__(self, statement: Statement, arch: str, limits: dict[str, int], *, flushes: bool) -> None:
        self.opcode, self.operands, self.modifiers = statement.opcode, statement.operands, statement.modifiers
        self.arch, self.limits, self.flushes = arch, limits, flushes
        self.step = Step(statement.line, statement.text, statement.opcode)

    def expect(self, count: int, *modifiers: str) -> tuple[Operand, ...]:
        if len(self.operands) != count:
            raise Fault("syntax", f"{self.opcode} takes {count} operands here, not {len(self.operands)}.")
        for name in self.modifiers:
            if name not in modifiers:
                raise Fault("syntax", f"The emulator has no modifier {name[:40]!r} for {self.opcode} on {self.arch}.")
        return self.operands

    def only_on(self, *archs: str) -> None:
        if self.arch not in archs:
            raise Fault("syntax", f"{self.arch} has no {self.opcode}.")

    def immediate(self, operand: Operand, least: int, most: int, what: str) -> int:
        if not isinstance(operand, int) or not least <= operand <= most:
            raise Fault("syntax", f"{what} must be a whole number from {least} to {most}.")
        return operand

    def register(self, operand: Operand, files: str, length: int, *, write: bool = False, role: str = "") -> Register:
        if not isinstance(operand, Register) or operand.file not in files or operand.length != length:
            wanted = counted(length, f"{' or '.join(files)} register")
            raise Fault("syntax", f"An operand must be {wanted}.")
        if operand.negated:
            raise Fault("syntax", "Only a source of f32 arithmetic can be negated.")
        file, last = operand.file, operand.first + length - 1
        if last >= self.limits[file] and not (file == "s" and last > 101):
            raise Fault(
                "range",
                f"The descriptor gives this kernel {self.limits[file]} {file} registers, so {file}{last} is not its "
                "own. Raise .amdhsa_next_free_sgpr, .amdhsa_accum_offset or .amdhsa_next_free_vgpr.",
            )
        self.step.writes |= operand.bits if write else 0
        self.step.reads |= 0 if write else operand.bits
        if role:
            self.step.roles[role] = self.step.roles.get(role, 0) | operand.bits
        return operand

    def rows(self, operand: Operand, length: int, *, write: bool = False, role: str = "", files: str = "va") -> slice:
        register = self.register(operand, files, length, write=write, role=role)
        return slice(FILES[register.file] + register.first, FILES[register.file] + register.first + length)

    def scalar(self, operand: Operand, length: int = 1, *, role: str = "") -> Callable[[Wave], int]:
        if not isinstance(operand, Register):
            value = self._constant(operand, length)
            return lambda wave: value
        first = self.register(operand, "s", length, role=role).first
        if length == 1:
            return lambda wave: wave.s[first]
        return lambda wave: wave.s[first] | wave.s[first + 1] << 32

    def scalar_result(self, operand: Operand, length: int = 1) -> Callable[[Wave, int], None]:
        first = self.register(operand, "s", length, write=True).first
        return lambda wave, value: wave.set_scalar(first, length, value)

    def vector(self, operand: Operand, kind: str, files: str = "v") -> Callable[[Wave], np.ndarray]:
        """A value per lane, or one for all. The kinds are u, i and f of 32 bits, q of 64, and m for a lane mask."""
        if kind == "m":
            mask = self.scalar(operand, 2)
            return lambda wave: unpack(mask(wave))
        if kind == "f" and isinstance(operand, Register) and operand.negated:
            positive = self.vector(operand._replace(negated=False), kind)
            return lambda wave: -positive(wave)
        if isinstance(operand, Register) and operand.file != "s":
            row = self.rows(operand, 1 + (kind == "q"), files=files).start
            if kind == "q":
                return lambda wave: wave.v[row] | wave.v[row + 1].astype(np.uint64) << 32
            return lambda wave: wave.views[kind][row]
        scalar = self.scalar(operand, 1 + (kind == "q"))
        if kind == "q":
            return lambda wave: np.array([scalar(wave)], np.uint64)
        return lambda wave: np.array([scalar(wave)], np.uint32).view(TYPES[kind])

    def _constant(self, operand: Operand, length: int) -> int:
        if isinstance(operand, Label):
            operand = operand.distance
        if isinstance(operand, float) and length == 1 and abs(operand) <= float(np.finfo(np.float32).max):
            return int(np.float32(operand).view(np.uint32))
        if not isinstance(operand, int) or not -(1 << 31) <= operand <= WORD:
            raise Fault("syntax", "An operand must be a register or a constant of 32 bits.")
        return operand % (1 << 32 * length)


Decode = Callable[[Decoder], Action]
