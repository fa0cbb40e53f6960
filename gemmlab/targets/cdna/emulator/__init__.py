"""An emulator for CDNA assembly text. It computes what a listing computes, and refuses what is only right by luck."""

from gemmlab.targets.cdna.emulator.faults import Fault
from gemmlab.targets.cdna.emulator.machine import Result, run
from gemmlab.targets.cdna.emulator.memory import Memory

__all__ = ["Fault", "Memory", "Result", "run"]
