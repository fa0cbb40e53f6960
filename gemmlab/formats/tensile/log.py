"""What a Tensile run prints about each solution: why it was not built, or how the client fared with it."""

import ast
import csv
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gemmlab.text import without_codes

_REJECTED = re.compile(r"rejecting solution (.*)")
_OVERFLOWED = re.compile(r'(\S+) overflowed resources\..*?msg="([^"]*)"(.*)')
_WRITTEN = re.compile(r"Actual Solutions: (\d{1,9}) / (\d{1,9}) after KernelWriter")
_UNLISTED = re.compile(r"Invalid parameter (?:name: '?(\w+)|value: (\w+) = (.*))")
_NO_SOLUTION = re.compile(r"\b0 valid sol?u")  # one of its two messages spells it "soultion"
_CLIENT_FAILED = re.compile(r"Process exited with code|clientExit=\d+ \(ERROR\)")
_COMPLAINT = re.compile(r"FATAL|\w*(Error|Exception)\b|\berror:|fault\b|Abort|Killed|terminate called|not found")
_ROW = re.compile(r"\s*\d+,\d+/\d+,(\d{1,9})/\d+,")  # the run, the problem's progress and the solution's
_LONGEST_LINE = 20_000  # a rejected solution's name has about 1,000 letters, and its mapping 6,000


class Refusal(NamedTuple):
    """A solution that was not built. Releases print it as a name or as a mapping, and the writer may print neither."""

    solution: str | Mapping[str, Any] | None
    reason: str


class ClientRow(NamedTuple):
    size: tuple[int, ...]
    solution: int  # its SolutionIndex
    validation: str
    us: float
    gflops: float


@dataclass
class Log:
    rejected: list[Refusal] = field(default_factory=list)  # by the rules, in the order of the candidates
    dropped: list[Refusal] = field(default_factory=list)  # by the kernel writer
    lost_in_writing: int | None = None  # how many solutions that was, if the log says
    unlisted: tuple[str, str | None] | None = None  # the parameter, and its value, at which the run ended
    no_solution: bool = False
    client_began: bool = False
    client_failed: bool = False
    rows: list[ClientRow] = field(default_factory=list)
    complaint: str = ""  # the line that most likely says what went wrong
    last_line: str = ""
    _reasons: list[str] = field(default_factory=list)
    _columns: list[str] = field(default_factory=list)

    @property
    def is_tensiles(self) -> bool:
        """Whether it says anything of solutions. A batch job's own output does not."""
        return bool(self.client_began or self.unlisted or self.no_solution or self.lost_in_writing is not None)

    def feed(self, lines: Iterable[str]) -> None:
        for line in lines:
            if line := without_codes(line[:_LONGEST_LINE]).strip():
                self.last_line = line
                if not self._take_client_line(line) and not self._take_refusal(line):
                    self._take_verdict(line)

    def _take_client_line(self, line: str) -> bool:
        if "problem-sizes" in line and "validation" in line:
            self._columns, self.client_began = [name.strip() for name in line.split(",")], True
            return True
        if not (self._columns and (progress := _ROW.match(line))):
            return False
        cells = dict(zip(self._columns, map(str.strip, next(csv.reader([line]))), strict=False))
        if size := re.search(r"\d{1,18}(, ?\d{1,18})+", cells.get("problem-sizes", "")):  # of a group, its first
            extents, timing = tuple(map(int, size[0].split(","))), (cells.get("time-us"), cells.get("gflops"))
            self.rows.append(ClientRow(extents, int(progress[1]), cells.get("validation", ""), *map(_number, timing)))
        return True

    def _take_refusal(self, line: str) -> bool:
        if line.startswith("reject:"):
            self._reasons.append(re.sub(r"^(reject:\s*)+", "", line))
        elif found := _REJECTED.search(line):
            self.rejected.append(Refusal(_solution(found[1]), "; ".join(dict.fromkeys(self._reasons))))
            self._reasons = []
        elif found := _OVERFLOWED.search(line):
            self.dropped.append(Refusal(found[1], f"{found[2]}{found[3]}"))
        elif line.startswith("Generating asm kernel error"):
            self.dropped.append(Refusal(None, line.partition(":")[2].strip().rstrip(".") or line))
        else:
            return False
        return True

    def _take_verdict(self, line: str) -> None:
        if found := _WRITTEN.search(line):
            self.lost_in_writing = int(found[2]) - int(found[1])
        elif found := _UNLISTED.search(line):
            self.unlisted = found[1] or found[2], found[3]
        self.no_solution |= bool(_NO_SOLUTION.search(line))
        if _CLIENT_FAILED.search(line):
            self.client_failed = True
        elif _COMPLAINT.search(line) and "WARNING" not in line and not self.client_failed:
            self.complaint = line  # what follows a client's death is only about its missing results


def _solution(text: str) -> str | Mapping[str, Any]:
    """A name, or the plain values of a printed mapping, which also holds objects."""
    if not text.startswith("{"):
        return text
    values = {}
    for name, value in re.findall(r"'(\w+)': (\[[^\[\]]*\]|'[^']*'|[-\w.]+)(?=[,}])", text):
        with suppress(ValueError, SyntaxError):
            values[name] = ast.literal_eval(value)
    return values


def _number(cell: str | None) -> float:
    try:
        return float(cell or "")
    except ValueError:
        return math.nan
