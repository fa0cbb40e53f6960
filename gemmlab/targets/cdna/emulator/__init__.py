"""An emulator for CDNA assembly text. It computes what a listing computes, and refuses what is only right by luck."""

from gemmlab.targets.cdna.emulator.machine import Result as Result
from gemmlab.targets.cdna.emulator.machine import run as run
from gemmlab.targets.cdna.emulator.memory import Memory as Memory
from gemmlab.targets.cdna.emulator.syntax import Fault as Fault
