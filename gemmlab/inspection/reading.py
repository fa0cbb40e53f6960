"""A listing as numbered rows, and the questions that a reader asks of it."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

from gemmlab.caching import cached_property
from gemmlab.inspection.opcodes import KINDS, explain
from gemmlab.inspection.registers import NAME, Registers
from gemmlab.kernels.listing import Line, Section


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
        self._declared: dict[str, str] = getattr(listing, "registers", {})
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
        """Where to begin reading: the main loop, which is where the time goes."""
        return self._main_section or 0

    @cached_property
    def _main_section(self) -> int | None:
        """The main loop with the most multiplies, and of those the shortest: the steady state."""

        def merit(section: int) -> tuple[int, int]:
            loop = self._instructions(section)
            return _kinds(loop)["multiply"], -len(loop)

        return max(self.sections("Main loop"), key=merit, default=None)

    def _instructions(self, section: int) -> list[Row]:
        return [row for row in self.rows[section : self.ends[section]] if row.kind == "instruction"]

    @cached_property
    def _registers(self) -> Registers:
        directives = (row.op for row in self.rows if row.kind == "directive")
        return Registers(directives, {row.operands for row in self.rows if row.kind == "instruction"})

    @cached_property
    def homes(self) -> dict[str, str]:
        """Where each symbol in the operands lives, or its type if the assembler decides that."""
        names = set(re.findall(NAME, "\n".join({row.operands for row in self.rows if row.kind == "instruction"})))
        return self._declared | {name: home for name in names if (home := self._registers.home(name))}

    @property
    def forks(self) -> list[str]:
        return sorted(self._shaped)

    def find(self, question: Callable[["Reading"], list[int]]) -> list[int]:
        return question(self)

    def shaped_by(self, fork: str) -> list[int]:
        return sorted({row for rows in self._shaped.get(fork, ()) for row in rows})

    def search(self, text: str) -> list[int]:
        wanted = " ".join(text.lower().split())
        return [number for number, row in enumerate(self.rows) if wanted and wanted in f"{row} {row.note}".lower()]

    def uses(self, name: str) -> list[int]:
        """The rows that name a label or a register, in any of its widths, within a range or by a symbol."""
        wanted = self._registers.meant_by(name)
        texts = {number: _names_of(row) for number, row in enumerate(self.rows) if row.kind in ("label", "instruction")}
        names = {text: re.findall(NAME, text) for text in set(texts.values())}
        found = {each for each in set().union(*names.values()) if wanted & self._registers.touched_by(each)}
        return [number for number, text in texts.items() if found.intersection(names[text])]

    def main_loop(self) -> list[Row]:
        """Its instructions."""
        return [] if self._main_section is None else self._instructions(self._main_section)

    def mix(self) -> dict[str, int]:
        """The main loop's instructions, by kind of work."""
        counts = _kinds(self.main_loop())
        return {kind: counts[kind] for kind in KINDS if counts[kind]}


def _kinds(rows: list[Row]) -> Counter[str]:
    return Counter(explain(row.op).kind for row in rows)


def _names_of(row: Row) -> str:
    return row.op if row.kind == "label" else f"{row.guard} {row.operands}"
