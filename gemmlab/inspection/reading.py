"""A listing as numbered rows, and the questions that a reader asks of it."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, Self

from gemmlab.inspection.opcodes import KINDS, explain
from gemmlab.kernels.listing import Line, Section

_NUMBERED = re.compile(r"([vsa])(?:(\d+)|\[(\d+):(\d+)\])")  # AMD's registers and their ranges
_ARM_LANES = re.compile(r"\bv\d+\.(4s|2d)\b")  # only an Arm listing has these, and there s3 is part of v3
_WORD = re.compile(r"[vsa]\[\d+:\d+\]|%?[A-Za-z_]\w*")


class Row(NamedTuple):
    kind: str  # section, comment, instruction, label or directive
    depth: int
    op: str  # or the section's name
    operands: str = ""  # or the section's fork parameters
    note: str = ""
    guard: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.guard and f"@{self.guard}", self.op, self.operands)))


class Reading:
    """Rows are numbered from 0. A section is its heading's row, and reaches to just before `ends[row]`."""

    def __init__(self, listing: Section) -> None:
        self.rows: list[Row] = []
        self.ends: dict[int, int] = {}
        self.homes: dict[str, str] = getattr(listing, "registers", {})
        self._shaped: dict[str, list[range]] = {}
        self._add(listing, 0)

    @classmethod
    def of_text(cls, source: str) -> Self:
        """A listing that a user edited. Its text keeps the sections' names, and not their nesting."""
        root = section = Section("edited listing")
        for text in source.splitlines():
            code, _, note = (part.strip() for part in text.partition("//"))
            if not code and (heading := re.fullmatch(r"---- (.*?)(?:  \[(.*)\])?", note)):
                root.items.append(section := Section(heading[1], forks=tuple(re.findall(r"\w+", heading[2] or ""))))
            elif code.endswith(":"):
                section.items.append(Line(code[:-1], note=note, kind="label"))
            elif parts := re.fullmatch(r"(?:@(\S+)\s+)?((?:lock )?[a-z][^\s;]*)\s*(.*?);?", code):
                section.items.append(Line(parts[2], (parts[3],), note, guard=parts[1] or ""))
            elif code:
                section.items.append(Line(code, note=note, kind="directive"))
            elif note:
                section.note += note + "\n"
        return cls(root)

    def _add(self, section: Section, depth: int) -> None:
        rows, first = self.rows, len(self.rows)
        rows.append(Row("section", depth, section.name, ", ".join(section.forks)))
        rows += [Row("comment", depth + 1, "", note=sentence) for sentence in section.note.splitlines()]
        for item in section.items:
            if not isinstance(item, Section):
                for fork in item.forks:
                    self._shaped.setdefault(fork, []).append(range(len(rows), len(rows) + 1))
                rows.append(Row(item.kind, depth + 1, item.op, ", ".join(item.operands), item.note, item.guard))
            elif item.items:
                self._add(item, depth + 1)
        self.ends[first] = len(rows)
        for fork in section.forks:
            self._shaped.setdefault(fork, []).append(range(first, len(rows)))

    def sections(self, name: str) -> list[int]:
        return sorted(row for row in self.ends if self.rows[row].op == name)

    def children(self, section: int) -> Iterator[int]:
        depth = self.rows[section].depth + 1
        return (
            row for row in sorted(self.ends) if section < row < self.ends[section] and self.rows[row].depth == depth
        )

    @property
    def opening(self) -> int:
        """Where to begin reading: the persistent loop, or the work item of a kernel that has no loop."""
        return next(iter(self.sections("Persistent loop") + self.sections("Work item")), 0)

    @property
    def forks(self) -> list[str]:
        return sorted(self._shaped)

    def shaped_by(self, fork: str) -> list[int]:
        return sorted({row for rows in self._shaped.get(fork, ()) for row in rows})

    def search(self, text: str) -> list[int]:
        wanted = " ".join(text.lower().split())
        return [number for number, row in enumerate(self.rows) if wanted and wanted in f"{row} {row.note}".lower()]

    def uses(self, name: str) -> list[int]:
        """The rows that name a register or a label, in any of its widths or within a range."""
        cells = _arm_cells if any(_ARM_LANES.search(row.operands) for row in self.rows) else _cells
        wanted, known = cells(name), dict[str, bool]()

        def names_it(text: str) -> bool:
            if text not in known:
                known[text] = any(wanted & cells(word) for word in _WORD.findall(text))
            return known[text]

        texts = (row.op if row.kind == "label" else f"{row.guard} {row.operands}" for row in self.rows)
        return [number for number, text in enumerate(texts) if number not in self.ends and names_it(text)]

    def main_loop(self) -> list[Row]:
        """The instructions of the main loop with the most multiplies, and of those the shortest: the steady state."""
        bodies = [self.rows[first : self.ends[first]] for first in self.sections("Main loop")]
        loops = [[row for row in body if row.kind == "instruction"] for body in bodies]
        return max(loops, key=lambda loop: (_kinds(loop)["multiply"], -len(loop)), default=[])

    def mix(self) -> dict[str, int]:
        """The main loop's instructions, by kind of work."""
        counts = _kinds(self.main_loop())
        return {kind: counts[kind] for kind in KINDS if counts[kind]}


def _kinds(rows: list[Row]) -> Counter[str]:
    return Counter(explain(row.op).kind for row in rows)


def _cells(word: str) -> set[str]:
    """The physical registers behind a name: xmm3 is part of zmm3, and v[4:7] is four of them."""
    if match := _NUMBERED.fullmatch(word):
        first, last = int(match[2] or match[3]), int(match[2] or match[4])
        return {f"{match[1]}{number}" for number in range(first, min(last, first + 512) + 1)}
    return {re.sub(r"^[xy](?=mm\d+$)", "z", word)}


def _arm_cells(word: str) -> set[str]:
    """s3, d3, q3 and v3.4s are all v3, and w3 is part of x3."""
    return {re.sub(r"^w(?=\d+$)", "x", re.sub(r"^[sdqv](\d+)(\..*)?$", r"v\1", word))}
